"""The containers among the arguments of a compiled function."""

import dataclasses
from collections import UserDict

import numpy as np
from numpy.testing import assert_array_equal

import hotgraph as hg

X = np.arange(4, dtype=np.float32)


@dataclasses.dataclass
class State:
    total: object
    history: list
    named: dict


def advance(x, state):
    state.total = state.total + x
    state.history.append(state.total * 2)
    state.named["oldest"] = state.history.pop(0)
    state.named.pop("unused", None)
    return -state.total


def test_changes_to_containers_reach_the_caller_in_every_call(runtime):
    step = runtime.compile(advance)
    expected = State(X, [X + 1, X + 2], {"unused": 1})
    state = State(runtime.tensor(X), [runtime.tensor(x) for x in expected.history], {"unused": 1})
    for _ in range(4):
        history, kept = state.history, state.history[1]
        assert_array_equal(step(runtime.tensor(X), state).numpy(), advance(X, expected))
        assert state.history is history
        assert history[0] is kept
        assert list(state.named) == ["oldest"]
        assert_array_equal(state.named["oldest"].numpy(), expected.named["oldest"])
        assert_array_equal(history[1].numpy(), expected.history[1])
    assert [info.name for info in step.outputs] == ["output"]


def test_a_function_may_only_change_its_arguments(runtime):
    @runtime.compile
    def grow(cache, x):
        cache[0] = hg.ops.cat([cache[0], x])

    cache = [X[:0]]
    for count in range(1, 4):
        assert grow(cache, X) is None
        assert_array_equal(cache[0], np.tile(X, count))


def test_the_items_of_a_user_dict_are_inputs(runtime):
    traces = []

    @runtime.compile
    def double(batch):
        traces.append(type(batch))
        return batch["x"] * 2

    batch = UserDict()
    for offset in range(3):
        batch["x"] = X + offset
        assert_array_equal(double(batch), (X + offset) * 2)
    assert traces == [UserDict]


def test_the_weights_of_a_runtime_are_one_signature_until_they_change(device):
    traces = []

    def scale(x, weights):
        traces.append(len(weights))
        return x * weights["model.gain"]

    with hg.DeviceRuntime(device) as runtime:
        step = runtime.compile(scale)
        for gain in (X + 1, X + 2):
            runtime.weights.load({"gain": gain}, namespace="model")
            for _ in range(3):
                assert_array_equal(step(X, runtime.weights), X * gain)
            runtime.weights.release("model")
    assert traces == [1, 1]

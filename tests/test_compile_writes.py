"""Writes in place under a trace. NumPy runs the same functions for reference."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from test_eager import KEYS, A


def copy(x):
    return x.copy() if isinstance(x, np.ndarray) else x.clone()


def shift(x):
    x[1:] = copy(x[:-1])
    return x[2]


def read_before_and_after(x):
    before = x[1] * 2
    view = x[:, 2]
    x[1] = -1
    return before + x[1] + view[1]


def write_and_restore(x):
    old = copy(x[:2])
    x[:2] = 0
    total = x + x
    x[:2] = old
    return total


def swap(x):
    x[0], x[3] = copy(x[3]), copy(x[0])
    return x


def through_other_shapes(x):
    x.reshape(10, 12)[3:5, 4:] += 100
    x.T[1, ::2] = 5
    return x.T[1:3]


def into_an_intermediate(x):
    y = x + 1
    row = y[0]
    y[:, 1:3] *= 2
    return row


def at_indices(x):
    x[1][:, np.array([5, 0])] = copy(x[0, :, :2])
    x[:, np.array([2])] += 1
    return x[1]


FUNCTIONS = [
    shift,
    read_before_and_after,
    write_and_restore,
    swap,
    through_other_shapes,
    into_an_intermediate,
    at_indices,
]


@pytest.mark.parametrize("closed_over", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_later_reads_see_a_write(runtime, function, closed_over):
    x, want = runtime.tensor(A), A.copy()
    step = runtime.compile((lambda _: function(x)) if closed_over else function)
    for _ in range(3):
        assert_array_equal(step(None if closed_over else x).numpy(), function(want))
        assert_array_equal(x.numpy(), want)


@pytest.mark.parametrize("how", ["whole argument", "view as argument", "closed-over view"])
@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_write_changes_only_its_view(runtime, key, how):
    def bump(part):
        part += 1000

    x, want = runtime.tensor(A), A.copy()
    if how == "whole argument":
        runtime.compile(lambda whole: bump(whole[key]))(x)
    elif how == "view as argument":
        runtime.compile(bump)(x[key])
    else:
        runtime.compile(lambda: bump(x[key]))()
    want[key] += 1000
    assert_array_equal(x.numpy(), want)


def test_random_writes_and_reads(runtime):
    def key(rng, sizes):
        starts = [rng.integers(extent - size + 1) for extent, size in zip(A.shape, sizes, strict=True)]
        return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))

    def function(x, seed):
        rng, kept = np.random.default_rng(seed), []
        for _ in range(4):
            sizes = [rng.choice([extent, rng.integers(1, extent)]) for extent in A.shape]
            kept.append(copy(x[key(rng, sizes)]))
            x[key(rng, sizes)] = kept[-1] if rng.random() < 0.5 else -kept[-1]
        return [part for part in kept if rng.random() < 0.3]

    step = runtime.compile(function)
    for seed in range(60):
        x, want = runtime.tensor(A), A.copy()
        for got, expected in zip(step(x, seed), function(want, seed), strict=True):
            assert_array_equal(got.numpy(), expected)
        assert_array_equal(x.numpy(), want)


@pytest.mark.parametrize("position", [7, np.array([7])], ids=["slice", "tensor"])
def test_a_write_into_a_cache_costs_only_the_slice(runtime, position):
    want = np.zeros((3, 2, 4, 256, 8), np.float32)
    cache = runtime.tensor(want)

    def function(cache, new, position):
        for layer in cache:
            layer[:, :, slice(position, position + 1) if isinstance(position, int) else position] = new
            new = layer.sum(2)[:, :, None] + 1
        return new

    new = np.ones((2, 4, 1, 8), np.float32)
    step = runtime.compile(lambda new, position: function(cache, new, position))
    assert_array_equal(step(new, position), function(want, new, position))
    assert_array_equal(cache.numpy(), want)
    plan = step.explain()
    assert plan.arena_bytes < want[0].nbytes / 8
    assert all("256" not in step.result or step.op.startswith("Scatter") for step in plan.steps)


def test_a_call_that_writes_runs_exactly_once(runtime):
    count = runtime.tensor(np.zeros((), np.int64))
    step = runtime.compile(lambda x: count.copy_from(count + 1))
    step.explain({"x": [1]})
    assert count.item() == 0
    step(A)
    bound = step.bind({"x": A})
    step.explain()
    assert count.item() == 2
    bound.run()
    step.run({"x": A})
    assert count.item() == 4


def test_one_function_serves_the_caches_of_many_layers(runtime):
    def add(cache, x):
        cache[1] += x

    caches, step = [runtime.tensor(np.zeros((2, 3), np.float32)) for _ in range(3)], runtime.compile(add)
    for _ in range(3):
        for index, cache in enumerate(caches):
            step(cache, np.full(3, index, np.float32))
    assert [cache.tolist() for cache in caches] == [[[0] * 3, [3 * index] * 3] for index in range(3)]


def test_arguments_that_share_memory_see_each_others_writes(runtime):
    def function(a, b):
        a += 1
        return b * 2

    x, step = runtime.tensor(A), runtime.compile(function)
    assert_array_equal(step(x, x[1:]).numpy(), 2 * (A[1:] + 1))
    assert_array_equal(runtime.compile(lambda a: function(a, x))(x).numpy(), 2 * (A + 2))
    assert_array_equal(x.numpy(), A + 2)


def test_one_function_sees_what_another_wrote(runtime):
    x = runtime.tensor(A)
    read = runtime.compile(lambda: x + x)
    assert_array_equal(read().numpy(), 2 * A)
    runtime.compile(lambda y: y.copy_from(-y))(x)
    assert_array_equal(read().numpy(), -2 * A)


def test_a_tensor_made_inside_the_function_starts_afresh(runtime):
    def function(x):
        total = runtime.tensor(np.ones_like(A))
        total[1:] += x[1:]
        return total

    step, want = runtime.compile(function), np.concatenate([np.ones_like(A[:1]), A[1:] + 1])
    for _ in range(2):
        assert_array_equal(step(A), want)


def test_a_host_argument_is_not_changed(runtime):
    array = A.copy()
    assert_array_equal(runtime.compile(swap)(array), swap(A.copy()))
    assert_array_equal(array, A)


def test_a_write_cannot_be_read_back_while_tracing(runtime):
    x = runtime.tensor(A)
    with pytest.raises(hg.InputError, match="has written to"):
        runtime.compile(lambda: (x.copy_from(-A), x.numpy()))()
    assert_array_equal(x.numpy(), A)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_empty_slice_can_be_assigned(runtime, compiled):
    def clear(x):
        x[:, 1:1] = 0
        x[:, :, 9:] += 1

    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x = runtime.tensor(values)
    (runtime.compile(clear) if compiled else clear)(x)
    assert_array_equal(x.numpy(), values)

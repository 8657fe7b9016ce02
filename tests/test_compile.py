"""DeviceRuntime.compile: signatures, the session's methods, closed-over tensors, and errors."""

import dataclasses
import gc
import traceback
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hotgraph as hg
from support import ON_METAL

RNG = np.random.default_rng(0)
X, W, B = (RNG.standard_normal(shape, np.float32) for shape in ((5, 32), (48, 32), (48,)))


def layer(x, w, b):
    return hg.ops.relu(hg.ops.linear(x, w, b))


def reference(x, w=W):
    return np.maximum(x.astype(np.float64) @ w.T + B, 0)


@pytest.fixture
def step(own_runtime):
    w, b = own_runtime.tensor(W), own_runtime.tensor(B)
    return own_runtime.compile(lambda x: layer(x, w, b))


def test_results_stay_on_the_side_of_the_arguments(own_runtime, step):
    on_host, on_device = step(X), step(x=own_runtime.tensor(X))
    assert (type(on_host), type(on_device)) == (np.ndarray, hg.GpuTensor)
    assert_allclose(on_host, reference(X), atol=1e-4)
    assert_array_equal(on_device.numpy(), on_host)


def test_new_shapes_share_the_packed_weights(own_runtime, step):
    step(X)
    packed = own_runtime.stats()["weights_packed"]
    for rows in (4, 3, 5, 0):
        assert_allclose(step(X[:rows]), reference(X[:rows]), atol=1e-4)
    assert own_runtime.stats()["weights_packed"] == packed


def test_a_warm_call_is_one_submission(own_runtime, step):
    x = own_runtime.tensor(X)
    first, _ = step(x), step(x)
    before = own_runtime.stats()
    step(x[::-1].contiguous())
    after = own_runtime.stats()
    assert after["plans_compiled"] == before["plans_compiled"]
    assert after["launches"] + after["replays"] == before["launches"] + before["replays"] + 1
    assert_allclose(first.numpy(), reference(X), atol=1e-4)


def test_it_is_a_session(own_runtime, step):
    assert isinstance(step, hg.GraphSession)
    (only,) = step.explain({"x": [2, 32]}).steps
    assert (only.result, only.sources) == ("float32[2, 48]", (f"test_compile.py:{layer.__code__.co_firstlineno + 1}",))
    assert_allclose(step.run({"x": X})["output"], reference(X), atol=1e-4)
    assert [(info.name, info.shape) for info in step.inputs + step.outputs] == [("x", (5, 32)), ("output", (5, 48))]
    assert step.explain().steps[0].result == "float32[5, 48]"

    bound = step.bind({"x": X})
    bound.inputs["x"].copy_from(-X)
    bound.run()
    assert_allclose(bound.outputs["output"].numpy(), reference(-X), atol=1e-4)

    with pytest.raises(hg.InputError, match="do not fit the parameters"):
        step.run({"y": X})
    with pytest.raises(hg.InputError, match="unknown output 'y'"):
        step.run({"x": X}, outputs=["y"])
    with step:
        pass
    for call in (lambda: step(X), bound.run):
        with pytest.raises(hg.DeviceError, match="closed"):
            call()


def test_other_arguments_are_static(runtime):
    seen = []

    @runtime.compile(fuse=False)
    def scaled(x, factor=2, *, negate=False):
        seen.append(factor)
        return -(x * factor) if negate else x * factor

    x = np.array([1, 2])
    results = [scaled(x, factor) for factor in (1, 1.0, True, 1, 1.0)]
    assert [str(result.dtype) for result in results] == ["int64", "float32", "int64", "int64", "float32"]
    assert list(map(repr, seen)) == ["1", "1.0", "True"]
    assert scaled(x, negate=True).tolist() == [-2, -4]


def test_arguments_and_results_nest(runtime):
    Pair = namedtuple("Pair", "low high")

    @dataclasses.dataclass
    class Batch:
        rows: object
        label: str

    @runtime.compile
    def function(batch, extras):
        total = batch.rows + extras["terms"][0] + extras["terms"][1]
        return {"pair": Pair(total, batch.rows), "list": [total, None], "label": batch.label}

    result = function(Batch(X, "first"), {"terms": (X, X)})
    assert (result["label"], result["list"][1], type(result["pair"])) == ("first", None, Pair)
    assert_allclose(result["pair"].low, 3 * X, rtol=1e-6)
    assert_array_equal(result["pair"].high, X)
    assert not np.shares_memory(result["pair"].low, result["list"][0])

    names = [info.name for info in function.inputs]
    assert names == ["batch.rows", "extras.terms.0", "extras.terms.1"]
    assert list(function.run(dict.fromkeys(names, X))) == ["pair.low", "pair.high", "list.0"]


def test_compiled_functions_inline_and_can_be_methods(runtime):
    class Model:
        offset = 1

        @runtime.compile
        def shifted(self, x):
            return x + self.offset

    model = Model()
    twice = runtime.compile(lambda x: model.shifted(model.shifted(x) * 2))
    assert_allclose(twice(X), 2 * X + 3, atol=1e-5)
    assert len(twice.explain().steps) == 1


def test_results_follow_a_closed_over_tensor_that_is_written(own_runtime):
    w, b = own_runtime.tensor(W), own_runtime.tensor(B)
    step = own_runtime.compile(lambda x: layer(x, w, b))
    bound = step.bind({"x": X})
    output = bound.outputs["output"]
    plans = []
    for scale in (2, 3, 4):
        w[:] = scale * W
        bound.run()
        assert_allclose(output.numpy(), reference(X, scale * W), atol=1e-3)
        assert_allclose(step(X), reference(X, scale * W), atol=1e-3)
        plans.append(own_runtime.stats()["plans_compiled"])
    assert len(set(plans)) == 1


def test_results_follow_writes_by_other_libraries_and_sessions(runtime):
    torch = pytest.importorskip("torch")
    shared = runtime.tensor(X)
    bound = runtime.compile(lambda x: x + x).bind({"x": X})
    produced = bound.outputs["output"]
    step = runtime.compile(lambda: shared + produced)
    assert_allclose(step().numpy(), 3 * X, rtol=1e-6)
    if ON_METAL:  # Its memory is never shared.
        shared.copy_from(np.zeros_like(X))
    else:
        torch.from_dlpack(shared).zero_()
    bound.inputs["x"].copy_from(-X)
    bound.run()
    assert_array_equal(step().numpy(), -2 * X)


def test_a_function_that_looked_at_a_tensor_is_traced_again_when_that_changes(own_runtime):
    for length in own_runtime.tensor(np.array(2)), own_runtime.weights.load({"n": np.array(2)})["n"]:
        step = own_runtime.compile(lambda x, length=length: x[:length])
        assert_array_equal(step(X), X[:2])
        length += 1
        own_runtime.weights.evict()
        assert_array_equal(step(X), X[:3])


def test_a_closed_over_batch_is_computed_on_the_device(runtime):
    x, w, b = map(runtime.tensor, (X, W, B))
    step = runtime.compile(lambda: layer(x, w, b))
    assert_allclose(step().numpy(), reference(X), atol=1e-4)
    assert step.explain().steps[0].op.startswith("MatMul")


@pytest.mark.parametrize(
    "read",
    [hg.GpuTensor.numpy, bool, float, int, hg.GpuTensor.item, np.asarray, np.sum, np.from_dlpack],
    ids=lambda function: function.__name__,
)
def test_reading_a_traced_value_fails_at_its_line(runtime, read):
    def function(x):
        read(x[0, 0])

    with pytest.raises(hg.InputError, match="cannot read a traced tensor") as caught:
        runtime.compile(function)(X)
    assert "read(x[0, 0])" in "".join(traceback.format_tb(caught.tb))


def test_a_bad_shape_fails_at_its_line_and_the_function_stays_usable(runtime):
    step = runtime.compile(lambda x, y: x + y)
    with pytest.raises(hg.InputError, match=r"add: .*\[5, 32\].*\[48\]") as caught:
        step(X, B)
    assert "x + y" in "".join(traceback.format_tb(caught.tb))
    assert_array_equal(step(X, X), 2 * X)


def test_a_traced_tensor_is_of_no_use_outside_its_trace(runtime):
    kept = []
    runtime.compile(kept.append)(X)
    (escaped,) = kept
    uses = escaped.numpy, lambda: escaped + 1, lambda: escaped[0], lambda: runtime.compile(lambda x: x + escaped)(X)
    for use in (*uses, lambda: runtime.compile(abs)(escaped)):
        with pytest.raises(hg.InputError, match="has escaped"):
            use()


def test_tensors_of_another_runtime_are_refused(runtime, own_runtime):
    foreign = own_runtime.tensor(X)
    for call in (lambda: runtime.compile(lambda x: x + foreign)(X), lambda: runtime.compile(abs)(foreign)):
        with pytest.raises(hg.InputError, match="one runtime"):
            call()


def test_threads_trace_and_run_at_once(own_runtime, step):
    def work(rows):
        x = np.resize(X, (rows, 32))
        eager = own_runtime.tensor(x) * 1
        return np.abs(step(eager).numpy() - reference(x)).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(work, [*range(1, 9)] * 3)) < 1e-4


def test_all_memory_comes_back_with_the_function(own_runtime):
    def use():
        w, b = own_runtime.tensor(W), own_runtime.tensor(B)
        step = own_runtime.compile(lambda x: layer(x, w, b) @ w)
        for _ in range(3):
            step(X)
        assert own_runtime.stats()["weight_bytes"] >= W.nbytes

    use()
    gc.collect()
    stats = own_runtime.stats()
    assert (stats["weight_bytes"], stats["arena_bytes"], stats["tensor_bytes"]) == (0, 0, 0)

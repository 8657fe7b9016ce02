"""DeviceRuntime.weights: loading, sharing, and giving memory back."""

import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hotgraph as hg
from llm_support import Weight, write_gguf, write_safetensors
from support import relative_error

RNG = np.random.default_rng(0)
X = RNG.standard_normal((3, 256), np.float32)
ARRAYS = {f"layers.{index}.weight": RNG.standard_normal((256, 256), np.float32) / 16 for index in (1, 10)}
FIRST, SECOND = ARRAYS
MATRIX_BYTES = ARRAYS[FIRST].nbytes


def forward(x, weights):
    for weight in weights.values():
        x = hg.ops.linear(x, weight)
    return x


def reference(arrays=ARRAYS):
    return np.linalg.multi_dot([X.astype(np.float64), *(array.T for array in arrays.values())])


def matrices_held(runtime):
    return round(runtime.stats()["weight_bytes"] / MATRIX_BYTES)


def stored(*names):
    return {name: Weight.of(ARRAYS[name]) for name in names}


def single_file(folder):
    write_safetensors(folder / "model.safetensors", stored(*ARRAYS), misalignment=1)
    return folder / "model.safetensors"


def sharded_index(folder):
    shards = {name: f"part-{index}.safetensors" for index, name in enumerate(ARRAYS)}
    for name, file in shards.items():
        write_safetensors(folder / file, stored(name))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder / "model.safetensors.index.json"


@pytest.mark.parametrize(
    "source",
    [
        lambda _: ARRAYS,
        single_file,
        sharded_index,
        lambda folder: str(single_file(folder).parent),
        lambda folder: sharded_index(folder).parent,
        lambda folder: write_gguf(folder / "model.gguf", "test", {}, stored(*ARRAYS)),
    ],
)
def test_sources(own_runtime, tmp_path, source):
    weights = own_runtime.weights.load(source(tmp_path), namespace="net")
    assert (list(weights), list(own_runtime.weights)) == (list(ARRAYS), [f"net.{name}" for name in ARRAYS])
    assert matrices_held(own_runtime) == 2
    assert_array_equal(own_runtime.weights[f"net.{FIRST}"].numpy(), ARRAYS[FIRST])
    assert_allclose(forward(own_runtime.tensor(X), weights).numpy(), reference(), atol=1e-4)


def test_arrays_are_copied_and_floats_converted(own_runtime):
    arrays = {"w": X.copy(), "ids": np.arange(3), "empty": np.zeros((0, 2), np.float32)}
    weights = own_runtime.weights.load(arrays, dtype="float16")
    arrays["w"][:] = 0
    own_runtime.weights.evict()
    assert [str(weight.dtype) for weight in weights.values()] == ["float16", "int64", "float16"]
    assert_array_equal(weights["w"].numpy(), X.astype(np.float16))
    assert_array_equal(weights["w"].T[1:5].clone().numpy(), X.astype(np.float16).T[1:5])


@pytest.mark.parametrize(("name", "torch_name"), [("F8_E4M3", "float8_e4m3fn"), ("F8_E5M2", "float8_e5m2")])
def test_8_bit_floats_widen_exactly(own_runtime, tmp_path, name, torch_name):
    torch = pytest.importorskip("torch")
    bits = np.arange(256, dtype=np.uint8)
    write_safetensors(tmp_path / "w.safetensors", {"w": Weight(name, bits)})
    got = own_runtime.weights.load(tmp_path / "w.safetensors")["w"].numpy()
    assert got.dtype == np.float16
    assert_array_equal(got, torch.from_numpy(bits).view(getattr(torch, torch_name)).float().numpy())


@pytest.mark.parametrize("format", ["Q8_0", "Q4_K"])
def test_quantized_weights_stay_quantized(own_runtime, tmp_path, format):
    matrix = Weight.random(RNG, 256, 256, format, 0.06)
    w = own_runtime.weights.load(write_gguf(tmp_path / "q.gguf", "test", {}, {"w": matrix}))["w"]
    assert (w.shape, w.dtype, w.quantization, w.T.quantization) == ((256, 256), np.float32, format, None)
    x, ids, values = own_runtime.tensor(X), np.array([[3, 200]]), matrix.values()
    for run in (lambda function: function, own_runtime.compile):
        assert relative_error(run(lambda x: hg.ops.linear(x, w))(x).numpy(), X @ values.T) < 2e-2
    assert own_runtime.stats()["weight_bytes"] < MATRIX_BYTES / 2
    assert_allclose(hg.ops.embedding(own_runtime.tensor(ids), w).numpy(), values[ids], atol=1e-6)
    assert_allclose((x + w[5]).numpy(), X + values[5], atol=1e-5)
    assert_allclose(w.numpy(), values, atol=1e-6)
    with pytest.raises(hg.InputError, match="is quantized"):
        w[0] = 0


def test_every_user_shares_one_packed_form(own_runtime):
    weights = own_runtime.weights.load(ARRAYS)
    results = [
        own_runtime.compile(lambda x: forward(x, weights))(X),
        own_runtime.compile(forward)(X, weights).numpy(),
        forward(own_runtime.tensor(X), weights).numpy(),
    ]
    for result in results:
        assert_allclose(result, reference(), atol=1e-4)
    assert (own_runtime.stats()["weights_packed"], matrices_held(own_runtime)) == (2, 2)


def test_an_evicted_weight_comes_back_for_every_user(own_runtime):
    weights, x = own_runtime.weights.load(ARRAYS, namespace="net"), own_runtime.tensor(X)
    step = own_runtime.compile(lambda x: forward(x, weights))
    bound = step.bind({"x": x})
    output = bound.outputs["output"]

    def rerun():
        output[...] = 0
        bound.run()
        return output

    for use in (lambda: step(x), lambda: forward(x, weights), rerun):
        queued = [use() for _ in range(3)][-1]
        packed = own_runtime.stats()["weights_packed"]
        assert own_runtime.weights.evict("net.layers.1") == 1
        assert matrices_held(own_runtime) == 1
        assert_allclose(queued.numpy(), reference(), atol=1e-4)
        assert_allclose(use().numpy(), reference(), atol=1e-4)
        assert (own_runtime.stats()["weights_packed"], matrices_held(own_runtime)) == (packed + 1, 2)


def test_ensure_and_protect(own_runtime):
    weights = own_runtime.weights
    weights.protect("net.layers.10")
    weights.load(ARRAYS, namespace="net")
    assert (weights.evict("net"), matrices_held(own_runtime)) == (1, 1)
    weights.ensure("net")
    assert matrices_held(own_runtime) == 2
    weights.unprotect("net")
    assert (weights.evict(), matrices_held(own_runtime)) == (2, 0)
    for method in (weights.evict, weights.ensure, weights.unprotect):
        with pytest.raises(hg.InputError, match="'vae'"):
            method("vae")


def test_release_tries_every_namespace(own_runtime):
    loaded = {name: own_runtime.weights.load(ARRAYS, namespace=name) for name in ("a", "kept", "b")}
    step, x = own_runtime.compile(lambda x: forward(x, loaded["a"])), own_runtime.tensor(X)
    uses = step.bind({"x": x}).run, lambda: step(x), lambda: forward(x, loaded["a"]), loaded["a"][FIRST].numpy
    for use in uses:
        use()
    own_runtime.weights.protect("kept")
    with pytest.raises(hg.InputError, match="no namespace 'absent'; 'kept' holds protected weights"):
        own_runtime.weights.release("a", "absent", "kept", "b")
    assert (matrices_held(own_runtime), len(own_runtime.weights)) == (2, 2)
    own_runtime.weights.load(ARRAYS, namespace="a")
    for use in uses:
        with pytest.raises(hg.InputError, match=r"'a\.layers\.1\.weight' has been released"):
            use()


def test_a_written_weight_keeps_its_new_value(own_runtime):
    weights, x = own_runtime.weights.load(ARRAYS), own_runtime.tensor(X)
    step = own_runtime.compile(lambda x: forward(x, weights))
    step(x), forward(x, weights)
    weights[FIRST] *= 2
    for _ in range(2):
        for result in (step(x), forward(x, weights)):
            assert_allclose(result.numpy(), 2 * reference(), atol=1e-4)
        assert matrices_held(own_runtime) == 2
        own_runtime.weights.evict()


def test_a_model_larger_than_the_limit_loads_and_streams(device):
    arrays = {str(index): ARRAYS[FIRST] + np.float32(index / 4096) for index in range(12)}
    with hg.DeviceRuntime(device, memory_limit=5 * MATRIX_BYTES) as runtime:
        weights = runtime.weights.load(arrays, namespace="net")
        assert matrices_held(runtime) == 5
        with pytest.raises(hg.OutOfMemoryError):
            runtime.weights.ensure("net")
        step = runtime.compile(lambda x: forward(x, weights), stream_weights=True)
        for rows in (3, 2, 3):
            assert relative_error(step(X[:rows]), reference(arrays)[:rows]) < 1e-4
        runtime.weights.release("net")
        assert matrices_held(runtime) == 0


def test_a_function_that_did_not_fit_leaves_the_runtime_usable(device):
    with hg.DeviceRuntime(device, memory_limit=5 * MATRIX_BYTES) as runtime:
        weights = runtime.weights.load({str(index): ARRAYS[FIRST] for index in range(8)})
        with pytest.raises(hg.OutOfMemoryError, match="stream_weights"):
            runtime.compile(lambda x: forward(x, weights))(X)
        assert runtime.tensor(np.ones(MATRIX_BYTES, np.float32)).shape == (MATRIX_BYTES,)


def test_a_failed_load_leaves_nothing_behind(own_runtime, tmp_path):
    cut = single_file(tmp_path)
    cut.write_bytes(cut.read_bytes()[:-1])
    (tmp_path / "empty").mkdir()
    for source, error, message in (
        (cut, hg.ModelError, "cut off"),
        (tmp_path / "absent.safetensors", hg.ModelError, "absent.safetensors"),
        (tmp_path / "empty", hg.ModelError, "found none"),
        ({**ARRAYS, "text": "abc"}, hg.InputError, "weight 'text'"),
        (3, hg.InputError, "expected a path"),
    ):
        with pytest.raises(error, match=message):
            own_runtime.weights.load(source, namespace="net")
    assert (len(own_runtime.weights), own_runtime.stats()["weight_bytes"]) == (0, 0)
    own_runtime.weights.load(ARRAYS, namespace="net")
    with pytest.raises(hg.InputError, match="'net' is in use"):
        own_runtime.weights.load(ARRAYS, namespace="net")


def test_evicting_while_other_threads_run(own_runtime):
    weights, x = own_runtime.weights.load(ARRAYS), own_runtime.tensor(X)
    step, done = own_runtime.compile(lambda x: forward(x, weights)), threading.Event()

    def evict():
        while not done.wait(0.001):
            own_runtime.weights.evict()

    def worst_error(use):
        return max(relative_error(use().numpy(), reference()) for _ in range(40))

    with ThreadPoolExecutor(4) as pool:
        evicting = pool.submit(evict)
        try:
            assert max(pool.map(worst_error, [lambda: step(x), lambda: step(x), lambda: forward(x, weights)])) < 1e-4
        finally:
            done.set()
        evicting.result()
    own_runtime.weights.evict()
    gc.collect()
    assert own_runtime.stats()["weight_bytes"] == 0

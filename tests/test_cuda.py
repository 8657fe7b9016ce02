"""What only the CUDA back end does. Collected when HOTGRAPH_TEST_DEVICE names it."""

import importlib.metadata
import math

import ml_dtypes
import numpy as np
import pytest

import hotgraph as hg
from support import load_checked, make_model, node, relative_error

BOUNDS = {None: 1e-5, "tf32": 5e-3, "f16": 5e-3, "bf16": 4e-2}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def run(model, runtime, feeds, **options):
    """Gives y and the names of the kernels, after checking that replays repeat the direct run bit for bit."""
    with load_checked(model, runtime, **options) as session:
        direct, *replays = (session.run(feeds)["y"] for _ in range(3))
        kernels = [step.kernel for step in session.explain().steps]
    for replay in replays:
        assert replay.tobytes() == direct.tobytes()
    return direct, kernels


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


# ---- Dependent launch


@pytest.mark.parametrize("precision", [None, "f16"])
@pytest.mark.parametrize("rows", [3, 700])
def test_dependent_launch_changes_no_bit(device, monkeypatch, rows, precision):
    """Many short kernels that reuse one another's memory, so that a read or write ahead of a wait would show."""
    width, layers = 96, 12
    weight, gain, bias = normal(width, width) / 10, normal(width, seed=1), normal(width, seed=2)
    order = np.random.default_rng(0).permutation(rows)
    nodes = []
    for i in range(layers):
        nodes += [
            node("MatMul", f"x{i} weight", f"product{i}"),
            node("Softmax", f"product{i}", f"weights{i}"),
            node("ReduceMax", f"product{i} first", f"largest{i}"),
            node("Gather", f"x{i} order", f"moved{i}"),
            node("Mul", f"weights{i} largest{i}", f"scaled{i}"),
            node("Add", f"scaled{i} moved{i}", f"sum{i}"),
            node("LayerNormalization", f"sum{i} gain bias", f"x{i + 1}" if i + 1 < layers else "y"),
        ]
    constants = {"weight": weight, "gain": gain, "bias": bias, "order": order, "first": np.array([0])}
    feeds = [{"x0": normal(rows, width, seed=seed)} for seed in range(20)]
    model = make_model(nodes, feeds[0], "y", constants).SerializeToString()

    results = {}
    for setting in "01":
        monkeypatch.setenv("HOTGRAPH_CUDA_PDL", setting)
        with hg.DeviceRuntime(device) as runtime, hg.load(model, device=runtime, precision=precision) as session:
            results[setting] = np.stack([session.run(feed)["y"] for feed in feeds])
    assert np.isfinite(results["0"]).all()
    np.testing.assert_array_equal(results["1"], results["0"])


# ---- cuBLASLt

ACTIVATIONS = {
    "none": ("Identity", {}, lambda x: x),
    "relu": ("Relu", {}, lambda x: np.maximum(x, 0)),
    "gelu_tanh": (
        "Gelu",
        {"approximate": "tanh"},
        lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    ),
    "sigmoid": ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
}


@pytest.fixture(scope="module")
def runtime_without_libraries(device):
    try:
        importlib.metadata.version("nvidia-cublas")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("cuBLASLt is optional, and nvidia-cublas is not installed")
    with hg.DeviceRuntime(device, vendor_libraries=False) as own:
        yield own


def check_with_and_without_cublaslt(runtimes, model, feeds, want, precision, *, by_library=True):
    for runtime, expected in zip(runtimes, (by_library, False), strict=True):
        got, kernels = run(model, runtime, feeds, precision=precision)
        assert any(name.startswith("cublaslt") for name in kernels) == expected, kernels
        assert relative_error(got, want) < BOUNDS[precision]


@pytest.mark.parametrize(
    ("precision", "activation", "residual"),
    [
        (None, "none", "before"),
        (None, "relu", "before"),
        (None, "gelu_tanh", "after"),
        (None, "sigmoid", "before"),
        ("tf32", "relu", "after"),
        ("f16", "relu", "before"),
        ("f16", "sigmoid", "after"),
        ("bf16", "gelu_tanh", "before"),
    ],
)
def test_large_product_with_epilogue(runtime, runtime_without_libraries, precision, activation, residual):
    m, k, n = 2051, 2040, 1032
    feeds = {"x": normal(m, k), "residual": normal(m, n)}
    constants = {"weight": normal(k, n) / 45, "bias": normal(n), "half": np.float32(0.5)}
    op, attributes, activate = ACTIVATIONS[activation]
    nodes = [
        node("MatMul", "x weight", "product"),
        node("Mul", "product half", "scaled"),
        node("Add", "scaled bias", "sum"),
    ]
    total = feeds["x"].astype(np.float64) @ constants["weight"] * 0.5 + constants["bias"]
    if residual == "before":
        nodes += [node("Add", "sum residual", "joined"), node(op, "joined", "y", **attributes)]
        want = activate(total + feeds["residual"])
    else:
        nodes += [node(op, "sum", "active", **attributes), node("Add", "active residual", "y")]
        want = activate(total) + feeds["residual"]
    model = make_model(nodes, feeds, "y", constants)
    # Hopper's own kernel is quicker than the library and a second pass.
    ours = (precision, activation) == ("f16", "sigmoid") and "sm_90" in runtime.description
    runtimes = (runtime, runtime_without_libraries)
    check_with_and_without_cublaslt(runtimes, model, feeds, want, precision, by_library=not ours)


@pytest.mark.parametrize(("shape", "centre"), [((70001, 24), True), ((3, 8001, 64), False), ((4300, 256), True)])
def test_norm_of_many_short_rows(runtime, shape, centre):
    x, gain = normal(*shape) + 3, normal(shape[-1])
    nodes = [node("LayerNormalization" if centre else "RMSNormalization", "x gain", "y", epsilon=1e-5)]
    got, kernels = run(make_model(nodes, {"x": x}, "y", {"gain": gain}, opset=23), runtime, {"x": x})
    wide = x.astype(np.float64)
    wide -= wide.mean(-1, keepdims=True) * centre
    assert relative_error(got, wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 1e-5) * gain) < BOUNDS[None]
    assert (kernels == ["norm x8 of 4 rows"]) == runtime.device.startswith("cuda")


def test_large_product_in_a_float16_file(runtime, runtime_without_libraries):
    feeds = {"x": normal(2051, 2040).astype(np.float16), "residual": normal(2051, 1032).astype(np.float16)}
    weight, bias = (normal(1032, 2040) / 45).astype(np.float16), normal(1032).astype(np.float16)
    nodes = [node("Gemm", "x weight bias", "sum", transB=1), node("Add", "sum residual", "y")]
    model = make_model(nodes, feeds, "y", {"weight": weight, "bias": bias})
    want = feeds["x"].astype(np.float64) @ weight.T + bias + feeds["residual"]
    check_with_and_without_cublaslt((runtime, runtime_without_libraries), model, feeds, want, "f16")


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)], ids=["plain", "transposed"])
def test_large_batched_product(runtime, runtime_without_libraries, order):
    a, b = normal(4, 1032, 1024), normal(4, 1024, 1016)
    feeds = {"a": a.transpose(order).copy(), "b": b.transpose(order).copy()}
    nodes = [node("Transpose", name, f"{name}_view", perm=order) for name in feeds]
    model = make_model([*nodes, node("MatMul", "a_view b_view", "y")], feeds, "y")
    check_with_and_without_cublaslt((runtime, runtime_without_libraries), model, feeds, a.astype(np.float64) @ b, None)


# ---- Kernel variants that only certain sizes select


@pytest.mark.parametrize("precision", [None, "f16"])
@pytest.mark.parametrize(
    "shape",
    [(5, 8), (7, 384), (3, 768), (2, 1000), (3, 4096), (3, 4104), (2, 16392), (9, 3), (5, 1500), (2, 4099),
     (20001, 64), (9001, 136), (1501, 768)],
    ids=str,
)  # fmt: skip
def test_rows_of_every_width(runtime, shape, precision):
    x, gain, bias = normal(*shape) + 1, normal(shape[1], seed=1), normal(shape[1], seed=2)
    nodes = [node("LayerNormalization", "x gain bias", "normed"), node("Softmax", "normed", "y")]
    got, _ = run(make_model(nodes, {"x": x}, "y", {"gain": gain, "bias": bias}), runtime, {"x": x}, precision=precision)
    assert relative_error(got, softmax(layer_norm(x.astype(np.float64), gain, bias))) < BOUNDS[precision]


@pytest.mark.parametrize(
    ("shape", "axis"), [((300001,), 0), ((3, 70001), 1), ((20001, 5), 0), ((49, 2048), 0), ((70001, 3), 1)], ids=str
)
def test_long_reductions(runtime, shape, axis):
    """Whole numbers make the sums exact, and give ArgMin many ties."""
    x = np.round(normal(*shape))
    total = make_model([node("ReduceSum", "x axis", "y")], {"x": x}, "y", {"axis": np.array([axis])})
    np.testing.assert_array_equal(run(total, runtime, {"x": x})[0], x.sum(axis, np.float64, keepdims=True))
    x = np.maximum(x, -3)
    least = make_model([node("ArgMin", "x", "y", axis=axis)], {"x": x}, "y")
    np.testing.assert_array_equal(run(least, runtime, {"x": x})[0], x.argmin(axis, keepdims=True))


@pytest.mark.parametrize("width", [8, 33, 2500])
def test_running_sums(runtime, width):
    x = np.random.default_rng(0).integers(-(2**40), 2**40, (3, width))
    model = make_model([node("CumSum", "x axis", "y")], {"x": x}, "y", {"axis": np.array(1)})
    np.testing.assert_array_equal(run(model, runtime, {"x": x})[0], x.cumsum(1))


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_colliding_updates_apply_in_order(runtime, reduction):
    indices = np.random.default_rng(0).integers(-7, 7, (2, 333))
    feeds = {"data": normal(2, 7), "indices": indices, "updates": normal(2, 333)}
    want = feeds["data"].copy()
    for (row, i), index in np.ndenumerate(indices):
        want[row, index] = feeds["updates"][row, i] + (want[row, index] if reduction == "add" else np.float32(0))
    model = make_model([node("ScatterElements", "data indices updates", "y", axis=1, reduction=reduction)], feeds, "y")
    np.testing.assert_array_equal(run(model, runtime, feeds)[0], want)


@pytest.mark.parametrize("precision", [None, "f16"])
@pytest.mark.parametrize(("key_size", "value_size"), [(7, 5), (72, 100), (130, 257), (512, 512)])
def test_attention_with_unusual_heads(runtime, key_size, value_size, precision):
    q, k, v = normal(2, 2, 37, key_size), normal(2, 2, 131, key_size), normal(2, 2, 131, value_size, seed=1)
    feeds = {"q": q, "k": k, "v": v}
    model = make_model([node("Attention", "q k v", "y")], feeds, "y", opset=23)
    got, kernels = run(model, runtime, feeds, precision=precision)
    assert any("attention" in name for name in kernels), kernels
    want = softmax(q.astype(np.float64) @ k.swapaxes(2, 3) / math.sqrt(key_size)) @ v
    assert relative_error(got, want) < BOUNDS[precision]


# ---- Pooling


@pytest.mark.parametrize("stored", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("size", "strides", "pads"),
    [((3, 3), (2, 2), (1, 1, 1, 1)), ((2, 2), (2, 2), (0, 0, 1, 0)), ((5, 7), (1, 3), (4, 0, 2, 6))],
)
def test_max_pool_of_narrow_floats_is_exact(runtime, size, strides, pads, stored):
    x = (normal(2, 24, 19, 23) - 3).astype(stored)
    x[0, 3, 4, 5], x[1, 9, 0, 0], x[1, 2] = np.nan, np.inf, -np.inf
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[0::2], pads[1::2]], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, (2, 3))
    model = make_model([node("MaxPool", "x", "y", kernel_shape=size, strides=strides, pads=pads)], {"x": x}, "y")
    got, kernels = run(model, runtime, {"x": x})
    np.testing.assert_array_equal(got.astype(np.float64), windows[:, :, :: strides[0], :: strides[1]].max((4, 5)))
    assert "max pool of pairs" in kernels

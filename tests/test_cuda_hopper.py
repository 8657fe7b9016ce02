"""Problems large enough for Hopper's own kernels. Any other GPU must give the same values by its other kernels."""

import itertools
import math
import re

import ml_dtypes
import numpy as np
import pytest

import hotgraph as hg
from hotgraph import ops
from support import make_model, node, relative_error
from test_cuda import ACTIVATIONS, BOUNDS, normal, run, softmax

_GRID = np.linspace(-8, 8, 16001)
_NORMAL_CDF = [math.erfc(-x / 2**0.5) / 2 for x in _GRID]


@pytest.fixture(scope="module")
def runtime(device):
    with hg.DeviceRuntime(device, vendor_libraries=False) as without_libraries:
        yield without_libraries


def check(runtime, model, feeds, want, precision, kernel):
    got, kernels = run(model, runtime, feeds, precision=precision)
    assert relative_error(got, want) < BOUNDS[precision]
    assert np.abs(got - want).max() < 8 * BOUNDS[precision] * np.abs(want).max()
    assert any(re.match(kernel, name) for name in kernels) == ("sm_90" in runtime.description), kernels


def product_case(m, n, k, activation, stored=np.float32):
    name, attributes, function = ACTIVATIONS[activation]
    feeds = {"x": normal(m, k).astype(stored), "skip": normal(m, n).astype(stored)}
    weight, bias = (normal(k, n) / k**0.5).astype(stored), normal(n).astype(stored)
    nodes = [
        node("Gemm", "x weight bias", "product"),
        node(name, "product", "active", **attributes),
        node("Add", "active skip", "y"),
    ]
    model = make_model(nodes, feeds, "y", {"weight": weight, "bias": bias})
    return model, feeds, function(feeds["x"].astype(np.float64) @ weight + bias) + feeds["skip"]


@pytest.mark.parametrize(
    ("m", "n", "k", "precision", "stored", "activation", "form"),
    [
        (4100, 1000, 1032, "f16", np.float32, "gelu_tanh", r"128x256x\d$"),
        (6300, 2040, 4104, "f16", np.float16, "none", r"128x\d+x\d.* paired"),
        (4100, 760, 1032, "bf16", np.float32, "none", "128x192"),
        (1500, 1400, 520, "f16", np.float16, "gelu_tanh", r"128x128x\d$"),
        (250, 4088, 776, "f16", np.float16, "gelu_tanh", "128x64"),
        (40001, 376, 200, "f16", np.float16, "relu", r"128x128x\d in turns"),
        (33700, 124, 4104, "bf16", np.float32, "none", "128x128"),
        (170003, 60, 264, "f16", np.float32, "sigmoid", "256x64"),
        (2001, 253, 3080, "f16", np.float32, "relu", "(128|64)x64"),
        (100, 760, 1160, "f16", np.float16, "gelu_tanh", r"64x64x\d+ split 2"),
        (100, 764, 3080, "f16", np.float32, "none", r"64x64x\d+ split 4"),
    ],
)
def test_products(runtime, m, n, k, precision, stored, activation, form):
    check(runtime, *product_case(m, n, k, activation, stored), precision, f"hopper gemm {precision} {form}")


@pytest.mark.parametrize(("m", "n", "k"), [(100, 320, 200), (1500, 1344, 520), (40001, 448, 136), (70003, 64, 136)])
@pytest.mark.parametrize(
    ("activation", "residual", "stored"),
    [
        *((name, False, np.float16) for name in ("none", "relu", "gelu", "gelu_tanh", "silu")),
        *((name, True, np.float16) for name in ("none", "relu")),
        *(("none", residual, np.float32) for residual in (False, True)),
    ],
)
def test_usual_epilogues(runtime, m, n, k, activation, residual, stored):
    """These have code of their own where the columns come in whole pieces. The bias spreads the sums over ±12."""
    exact = {
        "none": lambda x: x,
        "relu": lambda x: np.maximum(x, 0),
        "gelu": lambda x: x * np.interp(x, _GRID, _NORMAL_CDF),
        "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        "silu": lambda x: x / (1 + np.exp(-x)),
    }[activation]
    ours = {"none": lambda x: x, "gelu_tanh": lambda x: ops.gelu(x, approximate="tanh")}.get(activation) or getattr(
        ops, activation
    )
    arrays = [normal(m, k), normal(m, n, seed=1), normal(n, k, seed=2) / k**0.5, np.linspace(-12, 12, n)]
    arrays = [x.astype(np.float16).astype(stored) for x in arrays]
    x, skip, weight, bias = map(runtime.tensor, arrays)

    def function(x, skip):
        sums = ops.linear(x, weight, bias)
        return ours(sums + skip if residual else sums)

    with runtime.compile(function, precision="f16") as compiled:
        got = compiled(x, skip).numpy()
    x, skip, weight, bias = (array.astype(np.float64) for array in arrays)
    np.testing.assert_allclose(got, exact(x @ weight.T + bias + skip * residual), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("stored", [np.float16, np.float32])
@pytest.mark.parametrize("pixels", [(), (1, 1)], ids=["Gemm", "Conv"])
@pytest.mark.parametrize("n", [1, 4, 6, 10, 67])
def test_a_single_row_ends_where_it_should(runtime, n, pixels, stored):
    """The Softmax keeps it in the arena, where guard bytes follow it."""
    x, weight = normal(1, 96, *pixels).astype(stored), (normal(n, 96, *pixels) / 10).astype(stored)
    product = node("Conv", "x weight", "sums") if pixels else node("Gemm", "x weight", "sums", transB=1)
    model = make_model([product, node("Softmax", "sums", "y", axis=1)], {"x": x}, "y", {"weight": weight})
    want = softmax(x.reshape(1, 96).astype(np.float64) @ weight.reshape(n, 96).T)
    check(runtime, model, {"x": x}, want.reshape(1, n, *pixels), "f16", "hopper (conv|gemm)")


def test_tuning_remembers_its_choice(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("HOTGRAPH_CACHE_DIR", str(tmp_path))
    model, feeds, want = product_case(300, 520, 776, "gelu_tanh", np.float16)

    def tuned():
        got, kernels = run(model, runtime, feeds, tune=True)
        assert relative_error(got, want) < BOUNDS["f16"]
        return kernels, {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.bin")}

    first = tuned()
    assert len(first[1]) == (1 if runtime.device.startswith("cuda") else 0)
    assert tuned() == first
    for file in first[1]:
        file.write_bytes(file.read_bytes()[:-3])
    assert tuned()[1].keys() == first[1].keys()


def convolve(x, weight, strides, dilations, pads):
    rank = x.ndim - 2
    x = np.pad(np.moveaxis(x, 1, -1).astype(np.float64), [(0, 0), *zip(pads[:rank], pads[rank:], strict=True), (0, 0)])
    total = 0
    for tap in itertools.product(*map(range, weight.shape[2:])):
        window = [
            slice(at * dilation, extent - (size - 1 - at) * dilation, stride)
            for at, dilation, extent, size, stride in zip(
                tap, dilations, x.shape[1:-1], weight.shape[2:], strides, strict=True
            )
        ]
        total = total + np.tensordot(x[(slice(None), *window)], weight[(..., *tap)].astype(np.float64), (-1, 1))
    return np.moveaxis(total, -1, 1)


@pytest.mark.parametrize(
    ("shape", "filters", "size", "strides", "dilations", "pads", "shuffle", "precision"),
    [
        ((1, 64, 255, 250), 64, (3, 3), (1, 1), (2, 2), (2, 2, 2, 2), 1, "f16"),
        ((1, 64, 255, 250), 3, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 1, "f16"),
        ((3, 72, 141, 99), 136, (3, 5), (2, 1), (1, 3), (0, 4, 2, 1), 1, "bf16"),
        ((200, 128, 7, 7), 256, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 1, "f16"),
        ((43, 256, 55, 56), 384, (1, 1), (2, 3), (1, 1), (0, 0, 0, 0), 1, "f16"),
        ((2, 192, 90, 75), 288, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 2, "f16"),
        ((2, 64, 40, 48), 256, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 2, "f16"),
        ((1, 256, 14, 14), 264, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 1, "f16"),
        ((2, 64, 90, 75), 279, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 3, "f16"),
        ((2, 96, 20001), 96, (7,), (1,), (9,), (30, 24), 1, "f16"),
        ((2, 48, 17, 61, 40), 80, (3, 2, 4), (1, 2, 1), (2, 1, 1), (2, 0, 1, 1, 1, 3), 1, "f16"),
        ((9, 3, 224, 219), 64, (7, 7), (2, 2), (1, 1), (3, 3, 3, 3), 1, "f16"),
        ((5, 5, 130, 171), 40, (3, 6), (1, 1), (2, 1), (1, 0, 2, 4), 1, "bf16"),
        ((2, 3, 9, 90, 101), 72, (3, 5, 5), (1, 2, 2), (1, 1, 1), (1, 2, 2, 1, 2, 2), 1, "f16"),
        ((3, 7, 90001), 64, (15,), (2,), (1,), (7, 3), 1, "f16"),
    ],
)
def test_convolutions(runtime, shape, filters, size, strides, dilations, pads, shuffle, precision):
    case = convolution_case(shape, filters, size, strides, dilations, pads, shuffle)
    check(runtime, *case, precision, "hopper (conv|gemm)")


@pytest.mark.parametrize(
    ("shape", "filters", "size", "dilations", "pads", "shuffle", "precision"),
    [
        ((1, 64, 270, 256), 64, (3, 3), (1, 1), (1, 1, 1, 1), 1, "f16"),
        ((3, 40, 150, 157), 56, (3, 3), (2, 7), (2, 0, 1, 9), 1, "bf16"),
        ((2, 72, 180, 190), 3, (3, 3), (1, 2), (1, 2, 1, 2), 1, "f16"),
        ((2, 64, 130, 254), 12, (3, 3), (1, 1), (1, 1, 1, 1), 2, "f16"),
        ((2, 136, 17, 20, 253), 64, (2, 3, 2), (1, 1, 3), (1, 1, 2, 0, 1, 1), 1, "f16"),
        ((2, 128, 140, 128), 128, (3, 3), (1, 1), (1, 1, 1, 1), 1, "f16"),
        ((2, 128, 131, 125), 248, (3, 3), (1, 1), (1, 1, 1, 1), 1, "f16"),
        ((1, 128, 130, 250), 128, (3, 3), (1, 1), (1, 1, 1, 1), 2, "f16"),
        ((3, 128, 30001), 64, (3,), (5,), (5, 5), 1, "f16"),
    ],
)
def test_windows_that_slide_over_a_stage(runtime, shape, filters, size, dilations, pads, shuffle, precision):
    case = convolution_case(shape, filters, size, [1] * len(size), dilations, pads, shuffle)
    check(runtime, *case, precision, "hopper conv .* sliding")


def convolution_case(shape, filters, size, strides, dilations, pads, shuffle):
    x, bias = normal(*shape), normal(filters)
    weight = normal(filters, shape[1], *size) / (shape[1] * np.prod(size)).item() ** 0.5
    want = convolve(x, weight, strides, dilations, pads) + bias.reshape(-1, *[1] * len(size))
    nodes = [node("Conv", "x weight bias", "sums", strides=strides, dilations=dilations, pads=pads)]
    if shuffle > 1:
        batch, _, height, width = want.shape
        want = want.reshape(batch, -1, shuffle, shuffle, height, width).transpose(0, 1, 4, 2, 5, 3)
        want = want.reshape(batch, -1, height * shuffle, width * shuffle)
        nodes += [node("DepthToSpace", "sums", "image", blocksize=shuffle, mode="CRD")]
    feeds = {"x": x, "skip": normal(*want.shape, seed=1)}

    nodes += [node("Add", [nodes[-1].output[0], "skip"], "y")]
    model = make_model(nodes, feeds, "y", {"weight": weight, "bias": bias})
    return model, feeds, want + feeds["skip"]


@pytest.mark.parametrize(
    ("heads", "groups", "queries", "keys", "size", "value_size", "causal", "precision"),
    [
        (12, 12, 384, 1024, 128, 128, False, "f16"),
        (40, 8, 500, 300, 128, 96, False, "bf16"),
        (30, 30, 300, 260, 72, 128, False, "f16"),
        (12, 3, 333, 333, 64, 64, True, "f16"),
        (6, 6, 777, 777, 80, 72, True, "bf16"),
        (16, 16, 700, 600, 72, 72, False, "f16"),
        (16, 4, 390, 390, 96, 88, True, "f16"),
        (16, 16, 300, 260, 40, 96, False, "bf16"),
        (18, 1, 257, 515, 40, 40, False, "f16"),
        (40, 40, 100, 100, 32, 32, False, "bf16"),
    ],
)
def test_attention(runtime, heads, groups, queries, keys, size, value_size, causal, precision):
    feeds = {
        "q": normal(2, heads, queries, size) * 2,
        "k": normal(2, groups, keys, size, seed=1),
        "v": normal(2, groups, keys, value_size, seed=2),
    }
    q, k, v = (np.repeat(x.astype(np.float64), heads // x.shape[1], 1) for x in feeds.values())
    scores = q @ k.swapaxes(2, 3) / size**0.5
    want = softmax(np.where(np.tri(queries, keys, 0 if causal else keys, bool), scores, -np.inf)) @ v
    model = make_model([node("Attention", "q k v", "y", is_causal=int(causal))], feeds, "y", opset=23)
    check(runtime, model, feeds, want, precision, "hopper attention")


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("rise", [0.3, 2, 7, 40])
def test_attention_to_scores_that_keep_rising(runtime, size, rise):
    """By `rise` in each 128 keys for some queries. For the others they fall."""
    q, k, v = (normal(1, 36, length, size, seed=i).astype(np.float16) for i, length in enumerate([256, 1100, 1100]))
    q[..., 0] = np.where(np.arange(256) % 37 == 0, 8, -8)
    k[..., 0] = np.arange(1100) * rise * size**0.5 / 1024
    want = softmax(q.astype(np.float64) @ k.swapaxes(2, 3) / size**0.5) @ v
    feeds = {"q": q, "k": k, "v": v}
    check(
        runtime, make_model([node("Attention", "q k v", "y")], feeds, "y", opset=23), feeds, want, "f16", "hopper att"
    )


def test_a_querys_bits_do_not_depend_on_its_neighbours(runtime):
    q, k, v = (normal(1, 36, length, 128, seed=i).astype(np.float16) for i, length in enumerate([256, 700, 700]))
    loud = q.copy()
    loud[:, :, ::16] *= 30
    with runtime.compile(ops.attention) as attend:
        first, second = (attend(*map(runtime.tensor, (x, k, v))).numpy()[:, :, 1::16] for x in (q, loud))
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize(("keys", "mask_rows", "precision"), [(128, 1, "f16"), (391, 1, "bf16"), (260, 77, "f16")])
def test_attention_with_a_mask(runtime, keys, mask_rows, precision):
    """The first sample's mask hides a whole turn of keys. The second's hides all, so its rows are uniform."""
    lowest = np.finfo(np.float32).min
    mask = np.where(normal(6, 1, mask_rows, keys) > 0.5, lowest, normal(6, 1, mask_rows, keys, seed=3))
    mask[0, ..., :128] = mask[1] = lowest
    feeds = {"q": normal(6, 8, 77, 64), "k": normal(6, 8, keys, 64, seed=1), "v": normal(6, 8, keys, 64, seed=2)}
    q, k, v = (x.astype(np.float64) for x in feeds.values())
    want = softmax(q @ k.swapaxes(2, 3) / 8 + mask) @ v
    feeds["mask"] = mask
    model = make_model([node("Attention", "q k v mask", "y")], feeds, "y", opset=23)
    check(runtime, model, feeds, want, precision, "hopper attention")


def rounded_to_fp8(rows):
    largest = np.maximum(np.abs(rows).max(1, keepdims=True), np.float32(1e-30))
    return (rows * (np.float32(448) / largest)).astype(ml_dtypes.float8_e4m3fn).astype(np.float64) * largest / 448


@pytest.mark.parametrize(("m", "n", "k"), [(128, 64, 8), (1030, 1001, 2056), (4100, 1024, 4096)])
def test_fp8_scales_each_row(runtime, m, n, k):
    """Rows and columns differ in scale by far more than FP8's range, and one of each is all zeros."""
    x = (normal(m, k) * np.geomspace(1e-3, 1e3, m, dtype=np.float32)[:, None]).astype(np.float16).astype(np.float32)
    weight = normal(k, n) * np.geomspace(1e3, 1e-3, n, dtype=np.float32)
    x[5], weight[:, 7] = 0, 0
    model = make_model([node("MatMul", "x weight", "y")], {"x": x}, "y", {"weight": weight})
    got, kernels = run(model, runtime, {"x": x}, precision="fp8")

    scale = np.maximum(np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(weight, axis=0)), 1e-30)
    assert relative_error(got / scale, x.astype(np.float64) @ weight / scale) < 5e-2
    if "sm_90" in runtime.description:
        assert kernels[-1].startswith("hopper gemm fp8")
        assert relative_error(got / scale, rounded_to_fp8(x) @ rounded_to_fp8(weight.T).T / scale) < 5e-3

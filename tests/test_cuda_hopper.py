"""Problems large enough for Hopper's own kernels. Any other GPU must give the same values by its other kernels."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import hotgraph as hg
from support import make_model, node, relative_error
from test_cuda import ACTIVATIONS, BOUNDS, normal, run, softmax


@pytest.fixture(scope="module")
def runtime(device):
    with hg.DeviceRuntime(device, vendor_libraries=False) as without_libraries:
        yield without_libraries


def check(runtime, model, feeds, want, precision, kernel):
    got, kernels = run(model, runtime, feeds, precision=precision)
    assert relative_error(got, want) < BOUNDS[precision]
    assert np.abs(got - want).max() < 8 * BOUNDS[precision] * np.abs(want).max()
    assert any(name.startswith(kernel) for name in kernels) == ("sm_90" in runtime.description), kernels


@pytest.mark.parametrize(
    ("m", "n", "k", "precision", "activation", "tile"),
    [
        (4100, 1000, 1032, "f16", "gelu_tanh", "128x256"),
        (33700, 124, 4104, "bf16", "none", "256x128"),
        (40001, 380, 200, "f16", "relu", "128x128"),
        (170003, 60, 264, "f16", "sigmoid", "256x64"),
    ],
)
def test_products(runtime, m, n, k, precision, activation, tile):
    name, attributes, function = ACTIVATIONS[activation]
    feeds = {"x": normal(m, k), "skip": normal(m, n)}
    weight, bias = normal(k, n) / k**0.5, normal(n)
    nodes = [
        node("Gemm", "x weight bias", "product"),
        node(name, "product", "active", **attributes),
        node("Add", "active skip", "y"),
    ]
    model = make_model(nodes, feeds, "y", {"weight": weight, "bias": bias})
    want = function(feeds["x"].astype(np.float64) @ weight + bias) + feeds["skip"]
    check(runtime, model, feeds, want, precision, f"hopper gemm {precision} {tile}")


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
        ((2, 64, 90, 75), 288, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 2, "f16"),
        ((2, 64, 90, 75), 279, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 3, "f16"),
        ((2, 96, 20001), 96, (7,), (1,), (9,), (30, 24), 1, "f16"),
        ((2, 48, 17, 61, 40), 80, (3, 2, 4), (1, 2, 1), (2, 1, 1), (2, 0, 1, 1, 1, 3), 1, "f16"),
    ],
)
def test_convolutions(runtime, shape, filters, size, strides, dilations, pads, shuffle, precision):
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
    residual = filters // shuffle % 4 == 0
    nodes += [node("Add" if residual else "Sub", [nodes[-1].output[0], "skip"], "y")]
    model = make_model(nodes, feeds, "y", {"weight": weight, "bias": bias})
    check(runtime, model, feeds, want + feeds["skip"] * (1 if residual else -1), precision, "hopper conv")


@pytest.mark.parametrize(
    ("heads", "groups", "queries", "keys", "size", "value_size", "causal", "precision"),
    [
        (12, 12, 384, 1024, 128, 128, False, "f16"),
        (12, 3, 333, 333, 64, 64, True, "f16"),
        (6, 6, 777, 777, 80, 72, True, "bf16"),
        (18, 1, 257, 515, 40, 40, False, "f16"),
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

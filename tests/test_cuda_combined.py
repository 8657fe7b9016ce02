"""Pairs of steps that the CUDA back end runs as one, and look-alikes that it must leave apart."""

import numpy as np
import pytest

import hotgraph as hg
from formulas import Formula
from hotgraph import ops
from support import relative_error
from test_cuda import BOUNDS, normal
from test_cuda_hopper import convolve


@pytest.fixture(scope="module")
def runtime(device):
    with hg.DeviceRuntime(device, vendor_libraries=False) as without_libraries:
        yield without_libraries


def check(runtime, function, feeds, wanted, precision, word, count, **options):
    """On an H100, `count` of the kernels' names end with the word."""
    bound = 5e-2 if precision == "fp8" else BOUNDS[precision]
    with runtime.compile(function, precision=precision, **options) as compiled:
        tensors = [runtime.tensor(x) for x in feeds]
        direct, *replays = ([y.numpy() for y in compiled(*tensors)] for _ in range(3))
        kernels = [step.kernel for step in compiled.explain().steps]
    if "sm_90" in runtime.description:
        assert sum(name.endswith(word) for name in kernels) == count, kernels
    for got, want in zip(direct, wanted, strict=True):
        assert relative_error(got, want) < bound
        assert np.abs(got - want).max() < 8 * bound * np.abs(want).max()
    for replay in replays:
        assert [y.tobytes() for y in replay] == [y.tobytes() for y in direct]


def wide(*arrays):
    return (x.astype(np.float64) for x in arrays)


def rms_norm(x, axis=-1):
    return x / np.sqrt((x * x).mean(axis, keepdims=True) + 1e-6)


def silu(x):
    return x / (1 + np.exp(-x))


# ---- A product with a gate and a residual


@pytest.mark.parametrize(
    ("samples", "rows", "n", "k", "gates", "stored", "precision", "count"),
    [
        (1, 4100, 1000, 1032, "one", np.float32, "f16", 1),
        (1, 4100, 1000, 1032, "one", np.float16, "f16", 1),
        (3, 1367, 760, 520, "each sample", np.float32, "bf16", 1),
        (211, 197, 376, 200, "each sample", np.float16, "f16", 1),
        (2, 20001, 56, 136, "each sample", np.float32, "f16", 1),
        (2, 2050, 1024, 1024, "each sample", np.float32, "fp8", 1),
        (1, 4100, 1004, 520, "one", np.float32, "f16", 0),
        (2, 2050, 512, 520, "each row", np.float32, "f16", 0),
        (1, 1, 512, 520, "one", np.float32, "f16", 0),
        (1, 70, 768, 3072, "one", np.float32, "f16", 0),
    ],
)
def test_gated_products(runtime, samples, rows, n, k, gates, stored, precision, count):
    """The gate is a slice of a wider tensor, as a modulation gives it."""
    lead = {"one": (1, 1), "each sample": (samples, 1), "each row": (samples, rows)}[gates]
    feeds = [
        x.astype(stored) for x in (normal(samples, rows, k), normal(samples, rows, n, seed=1), normal(*lead, 3 * n))
    ]
    weight, bias = (normal(n, k) / k**0.5).astype(stored), normal(n).astype(stored)
    w, b = runtime.tensor(weight), runtime.tensor(bias)
    x, skip, modulation = wide(*feeds)
    want = skip + modulation[..., n : 2 * n] * (x @ weight.T + bias)

    def function(x, skip, modulation):
        return [skip + modulation[..., n : 2 * n] * ops.linear(x, w, b)]

    check(runtime, function, feeds, [want], precision, "gated", count)


@pytest.mark.parametrize(
    ("formula", "count"),
    [
        (lambda x, p, g, relu: [p * g + x], 1),
        (lambda x, p, g, relu: [x + g * p, p], 0),
        (lambda x, p, g, relu: [x - g * p], 0),
        (lambda x, p, g, relu: [p + g * x], 0),
        (lambda x, p, g, relu: [p + g * p], 0),
        (lambda x, p, g, relu: [x + g * relu(p)], 0),
        (lambda x, p, g, relu: [x[:1] + g * p], 0),
    ],
)
def test_what_looks_like_a_gated_product(runtime, formula, count):
    feeds, weight = [normal(2, 2050, 512), normal(2, 1, 512)], normal(512, 512) / 23
    w = runtime.tensor(weight)
    x, gate = wide(*feeds)
    wanted = formula(x, x @ weight.T, gate, lambda y: np.maximum(y, 0))
    check(runtime, lambda x, g: formula(x, ops.linear(x, w), g, ops.relu), feeds, wanted, "f16", "gated", count)


def test_a_tuned_gated_product_that_is_joined_to_more(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("HOTGRAPH_CACHE_DIR", str(tmp_path))
    feeds, weight = [normal(2, 2050, 512), normal(2, 1, 512)], normal(512, 512) / 23
    w = runtime.tensor(weight)
    x, gate = wide(*feeds)
    want = np.concatenate([x, x + gate * (x @ weight.T)], -1)

    def function(x, gate):
        return [ops.cat([x, x + gate * ops.linear(x, w)], -1)]

    check(runtime, function, feeds, [want], "f16", "gated", 1, tune=True)


# ---- A convolution with a norm over its channels


@pytest.mark.parametrize(
    ("shape", "filters", "parts", "precision", "count"),
    [
        ((1, 64, 255, 250), 64, "bias gain silu", "f16", 1),
        ((1, 64, 255, 250), 40, "bias residual gain silu", "f16", 1),
        ((2, 64, 141, 99), 128, "bias gain silu", "bf16", 1),
        ((2, 64, 141, 199), 104, "gain", "f16", 1),
        ((3, 64, 90, 75), 184, "bias silu", "f16", 1),
        ((1, 128, 127, 130), 256, "bias gain silu", "f16", 1),
        ((2, 64, 141, 99), 128, "bias residual gain", "f16", 0),
        ((2, 64, 90, 75), 264, "bias gain", "f16", 0),
        ((2, 64, 90, 75), 60, "bias gain", "f16", 0),
        ((2, 64, 141, 99), 64, "bias relu gain", "f16", 0),
        ((2, 64, 141, 99), 64, "bias gain sums", "f16", 0),
    ],
)
def test_normed_convolutions(runtime, shape, filters, parts, precision, count):
    parts = parts.split()
    feeds = [normal(*shape), normal(shape[0], filters, *shape[2:], seed=1)]
    weight = normal(filters, shape[1], 3, 3) / (9 * shape[1]) ** 0.5
    bias, gain = normal(filters), normal(filters, seed=1)
    w, b, g = (runtime.tensor(x) for x in (weight, bias, gain))

    def finish(sums, skip, relu, norm, activate):
        sums = sums + skip if "residual" in parts else sums
        y = norm(relu(sums) if "relu" in parts else sums)
        return [activate(y) if "silu" in parts else y, *([sums] if "sums" in parts else [])]

    def function(x, skip):
        sums = ops.conv2d(x, w, b if "bias" in parts else None, padding=2, dilation=2)
        return finish(sums, skip, ops.relu, lambda y: ops.channel_norm(y, g if "gain" in parts else None), ops.silu)

    sums = convolve(feeds[0], weight, (1, 1), (2, 2), (2, 2, 2, 2)) + (bias[:, None, None] if "bias" in parts else 0)
    scale = gain[:, None, None] if "gain" in parts else 1
    wanted = finish(sums, feeds[1], lambda y: np.maximum(y, 0), lambda y: rms_norm(y, 1) * scale, silu)
    check(runtime, function, feeds, wanted, precision, "normed", count)


# ---- A norm with a rotation


def rotate(x, cos, sin, interleaved):
    half = x.shape[-1] // 2
    first, second = (np.s_[..., 0::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :half], np.s_[..., half:])
    (c1, c2), (s1, s2) = ((t, t) if t.shape[-1] == half else (t[first], t[second]) for t in (cos, sin))
    y = np.empty_like(x)
    y[first], y[second] = x[first] * c1 - x[second] * s1, x[second] * c2 + x[first] * s2
    return y


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("batch", "tokens", "heads", "size", "table", "centre", "stored", "precision"),
    [
        (1, 517, 6, 128, (517, 128), False, np.float32, "f16"),
        (2, 33, 5, 64, (33, 32), False, np.float32, None),
        (3, 7, 2, 96, (3, 1, 7, 96), True, np.float32, None),
        (2, 301, 3, 80, (301, 80), True, np.float16, "f16"),
        (2, 301, 16, 72, (301, 72), False, np.float32, "f16"),
        (2, 35, 7, 72, (35, 36), True, np.float16, "f16"),
        (1, 9, 2, 8, (9, 4), False, np.float32, None),
        (2, 9, 3, 248, (2, 3, 9, 124), False, np.float32, None),
        (1, 1, 1, 16, (1, 8), False, np.float32, None),
        (2, 19, 4, 256, (2, 4, 19, 128), False, np.float32, "bf16"),
    ],
)
def test_rotated_norms(runtime, batch, tokens, heads, size, table, centre, stored, precision, interleaved):
    """The heads are a slice of a projection. The tables are random, so the members of a pair have different entries."""
    feeds = [
        x.astype(stored) for x in (normal(batch, tokens, 3, heads, size) + 1, normal(*table), normal(*table, seed=1))
    ]
    gain, bias = normal(size).astype(stored), normal(size, seed=1).astype(stored)
    g, b = runtime.tensor(gain), runtime.tensor(bias)

    def function(qkv, cos, sin):
        k = qkv[:, :, 1].transpose(1, 2)
        k = ops.layer_norm(k, size, g, b, 1e-6) if centre else ops.rms_norm(k, size, g, 1e-6)
        return [ops.rope(k, cos, sin, interleaved=interleaved)]

    qkv, cos, sin = wide(*feeds)
    k = qkv[:, :, 1].swapaxes(1, 2)
    k = rms_norm(k - k.mean(-1, keepdims=True)) * gain + bias if centre else rms_norm(k) * gain
    check(runtime, function, feeds, [rotate(k, cos, sin, interleaved)], precision, "rotated", 1)


def test_rotated_keys_that_join_earlier_ones(runtime):
    feeds = [normal(2, 3, 9, 64), normal(2, 3, 5, 64, seed=1), normal(9, 64), normal(9, 64, seed=1)]

    def function(k, past, cos, sin):
        return [ops.cat([past, ops.rope(ops.rms_norm(k, 64, eps=1e-6), cos, sin)], 2)]

    k, past, cos, sin = wide(*feeds)
    want = np.concatenate([past, rotate(rms_norm(k), cos, sin, False)], 2)
    check(runtime, function, feeds, [want], None, "rotated", 1)


@pytest.mark.parametrize(("size", "second_reader"), [(64, True), (20, False), (512, False)])
def test_rotations_that_stay_apart(runtime, size, second_reader):
    feeds = [normal(2, 3, 9, size), normal(9, size), normal(9, size, seed=1)]

    def function(x, cos, sin):
        x = ops.rms_norm(x, size, eps=1e-6)
        return [ops.rope(x, cos, sin), x][: 1 + second_reader]

    x, cos, sin = wide(*feeds)
    wanted = [rotate(rms_norm(x), cos, sin, False), rms_norm(x)][: 1 + second_reader]
    check(runtime, function, feeds, wanted, None, "rotated", 0)


@pytest.mark.parametrize("negated", ["high", "low", "neither"])
def test_a_rotation_as_exporters_write_it(runtime, negated):
    f = Formula()
    x = f.input(2, 3, 9, 64).LayerNormalization(f.weight(64), f.weight(64))
    low, high = x.Slice([0], [32], [-1]), x.Slice([32], [64], [-1])
    turned = (high.Neg() if negated == "high" else high).Concat(low.Neg() if negated == "low" else low, axis=-1)
    steps = f.check(runtime, x * f.input(9, 64) + turned * f.input(9, 64)).steps
    if runtime.device.startswith("cuda"):
        assert any(step.kernel.endswith("rotated") for step in steps) == (negated == "high")

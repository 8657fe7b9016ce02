"""Norms with all that they absorb, and what lies between them and attention. The reference is NumPy in float64."""

import numpy as np
import pytest
from onnx import TensorProto

import hotgraph as hg
from formulas import Formula, mean
from support import load_checked, refused_on_metal, relative_error

LIMITS = {None: 2e-5, "f16": 3e-3}
PRECISIONS = pytest.mark.parametrize("precision", LIMITS, ids=["f32", "f16"])


@pytest.fixture
def f():
    return Formula()


def rms_norm(x, axis=-1, epsilon=1e-6):
    return x * (mean(x.Pow(2), axis) + epsilon).Sqrt().Reciprocal()


def silu(x):
    return x * x.Sigmoid()


def normalized(x, axes, centre=True):
    x = x.astype(np.float64)
    x = x - x.mean(axes, keepdims=True) if centre else x
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


def run(f, runtime, y, **options):
    """The result, and the ops of its plan."""
    with load_checked(f.model(y), runtime, **options) as session:
        return session.run(f.feeds)[y.name], [step.op for step in session.explain().steps]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 17001, 64), (1, 6007, 200), (2, 200, 3072), (1, 2, 20000)], ids=str)
def test_a_channel_norm_with_silu_is_one_step(f, runtime, shape, dtype):
    x, gain = (f.random(*shape) * 30).astype(dtype), f.random(shape[-1], 1).astype(dtype)
    wide = f.feed(x).Transpose(perm=[0, 2, 1]).Cast(to=TensorProto.FLOAT)
    y = rms_norm(wide, 1, 1e-5).Cast(to=TensorProto.FLOAT if dtype == np.float32 else TensorProto.FLOAT16) * gain
    got, ops = run(f, runtime, silu(y).Transpose(perm=[0, 2, 1]))
    want = normalized(x, -1, centre=False) * gain[:, 0]
    assert relative_error(got, want / (1 + np.exp(-want))) < (2e-6 if dtype == np.float32 else 5e-4)
    assert ops == ["Norm rms silu +gain"]


def test_nothing_joins_a_norm_after_its_activation(f, runtime):
    y = (rms_norm(f.input(9, 24)).Tanh() * f.weight(24) + f.weight(24)).Relu()
    assert f.ops(runtime, y) == ["Norm rms tanh", "Map mul add relu"]


@PRECISIONS
@pytest.mark.parametrize("affine", [False, True], ids=["plain", "affine"])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_modulated_norm_reads_its_tensor_once(f, runtime, batch, affine, precision):
    modulation = (f.input(batch, 8) @ f.weight(8, 80)).Unsqueeze([1])
    scale, shift = modulation.Slice([0], [40], [2]), modulation.Slice([40], [80], [2])
    parameters = (f.weight(40), f.weight(40)) if affine else (np.ones(40, np.float32),)
    y = f.input(batch, 9, 40).LayerNormalization(*parameters) * (1 + scale) + shift
    steps = f.check(runtime, y, limit=LIMITS[precision], precision=precision).steps
    assert [step.op for step in steps if "9, 40" in step.result] == ["Norm layer +gain +bias"]


def rotate_halves(x):
    return x.Slice([8], [16], [3]).Neg().Concat(x.Slice([0], [8], [3]), axis=3)


def rotate_strided(x):
    even, odd = (x.Slice([start], [16], [3], [2]) for start in (0, 1))
    return odd.Neg().Unsqueeze([4]).Concat(even.Unsqueeze([4]), axis=4).Reshape([0, 0, 0, 16])


def rotate_unbound(x):
    pairs = x.Reshape([0, 0, 0, 8, 2])
    even, odd = (pairs.Gather(np.int64(index), axis=4) for index in (0, 1))
    return odd.Neg().Unsqueeze([4]).Concat(even.Unsqueeze([4]), axis=4).Reshape([0, 0, 0, 16])


@PRECISIONS
@pytest.mark.parametrize("rotate", [rotate_halves, rotate_strided, rotate_unbound])
def test_heads_are_normalized_and_rotated_where_they_lie(f, runtime, rotate, precision):
    x, cos, sin = f.input(2, 11, 48), f.input(11, 16), f.input(11, 16)
    q, k, v = ((x @ f.weight(48, 48)).Reshape([2, 11, 3, 16]).Transpose(perm=[0, 2, 1, 3]) for _ in range(3))
    q, k = (rms_norm(t) * f.weight(16) for t in (q, k))
    q, k = (t * cos + rotate(t) * sin for t in (q, k))
    heads = (q @ k.Transpose(perm=[0, 1, 3, 2])).Softmax() @ v
    y = x + f.input(2, 1, 48) * (heads.Transpose(perm=[0, 2, 1, 3]).Reshape([2, 11, 48]) @ f.weight(48, 48))
    *steps, last = f.check(runtime, y, limit=LIMITS[precision], precision=precision).steps

    kinds = [step.op.split()[0] for step in steps if step.result != "float16[2, 11, 48]" or step.op != "Map copy"]
    rotations = [] if runtime.device.startswith("cuda") else ["Map", "Map"]  # There, they are part of their norms.
    assert sorted(kinds) == ["Attention", *rotations, "MatMul", "MatMul", "Norm", "Norm"]
    assert len({step.result.partition("[")[0] for step in steps}) == 1
    assert last.op == "Map mul add"


def test_halves_that_keep_their_places_are_not_swapped(f, runtime):
    x = f.input(3, 16)
    low, high = x.Slice([0], [8], [1]), x.Slice([8], [16], [1])
    f.check(runtime, low.Neg().Concat(high, axis=1), high.Neg().Concat(low, axis=0), high.Concat(low.Neg(), axis=1))


def test_elementwise_work_fuses_through_views(f, runtime):
    x = (f.input(4, 6, 10).Tanh() * f.input(6, 1)).Reshape([24, 10]) + f.input(10)
    y = (x.Exp().Reshape([4, 6, 2, 5]) * f.input(2, 1)).Transpose(perm=[2, 0, 1, 3]).Sin()
    assert f.ops(runtime, y) == ["Map tanh mul add exp mul sin"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [((2, 5, 3, 6), 2), ((1, 90, 91, 128), 32), ((3, 9, 7, 320), 32), ((2, 1, 70, 37), 37), ((1, 3, 2, 2560), 1)],
    ids=str,
)
def test_a_group_norm_of_channels_last_data_is_one_step(f, runtime, shape, groups, dtype):
    batch, height, width, channels = shape
    x = (f.random(*shape) + f.random(channels) + 50).astype(dtype)
    gain, bias = (f.random(channels, 1, 1).astype(dtype) for _ in range(2))
    rows = f.feed(x).Transpose(perm=[0, 3, 1, 2]).Reshape([batch, groups, -1])
    rows = rows.InstanceNormalization(np.ones(groups, dtype), np.zeros(groups, dtype))
    y = silu(rows.Reshape([batch, channels, height, width]) * gain + bias)
    got, ops = run(f, runtime, y.Transpose(perm=[0, 2, 3, 1]))
    want = normalized(x.reshape(batch, height * width, groups, -1), (1, 3)).reshape(shape) * gain.ravel() + bias.ravel()
    assert relative_error(got, want / (1 + np.exp(-want))) < (1e-5 if dtype == np.float32 else 5e-4)
    assert ops == [f"Norm layer groups={groups} silu +gain +bias"]


@pytest.mark.parametrize("spatial", [(11,), (5, 4)], ids=["1d", "2d"])
def test_an_instance_norm_between_convolutions_moves_no_data(f, runtime, spatial):
    point = [1] * len(spatial)
    x = f.input(2, 1, *spatial).Conv(f.weight(72, 1, *point)).InstanceNormalization(f.weight(72), f.weight(72))
    ops = f.ops(runtime, x.Relu().Conv(f.weight(1, 72, *point)))
    assert ops[1:-1] == ["Norm layer groups=72 relu +gain +bias"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("head", [136, 512])
def test_attention_with_one_wide_head(f, runtime, head, dtype):
    q, k, v = ((f.random(1, 1, 264, head) * 2).astype(dtype) for _ in range(3))
    scores = f.feed(q) @ f.feed(k).Transpose(perm=[0, 1, 3, 2]) * dtype(0.0625)
    got, _ = run(f, runtime, scores.Softmax() @ f.feed(v))
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / 16)
    assert relative_error(got, weights / weights.sum(-1, keepdims=True) @ v) < (1e-5 if dtype == np.float32 else 5e-4)


@pytest.mark.parametrize(
    ("dtype", "limit"), [(np.float16, 1e-3), pytest.param(np.float64, 1e-7, marks=refused_on_metal)], ids=["f16", "f64"]
)
def test_wide_heads_keep_their_masks_and_groups(f, runtime, dtype, limit):
    q, k, v = (f.random(1, heads, 260, 160).astype(dtype) for heads in (4, 2, 2))
    allowed = f.random(260, 260) > -1
    allowed[:, 0] = True
    tensors = map(runtime.tensor, (q, k, v, allowed))
    got = hg.ops.attention(*tensors, is_causal=True, scale=0.125, enable_gqa=True).numpy()
    weights = np.exp(q.astype(np.float64) @ k.repeat(2, 1).swapaxes(2, 3) / 8) * np.tril(allowed)
    assert relative_error(got, weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 1)) < limit

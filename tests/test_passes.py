"""What the passes make of a graph. Every plan is also run, and compared with ONNX Runtime."""

import math

import numpy as np
import pytest

from formulas import Formula, mean

LOWEST = float(np.finfo(np.float32).min)
TANH_FACTOR = math.sqrt(2 / math.pi)


@pytest.fixture
def f():
    return Formula()


ACTIVATIONS = {
    "gelu": ("gelu", lambda x: x * ((x / math.sqrt(2)).Erf() + 1) * 0.5),
    "gelu, halved first": ("gelu", lambda x: (0.5 * x) * (1 + (math.sqrt(0.5) * x).Erf())),
    "gelu, halved inside": ("gelu", lambda x: x * (0.5 * (1 + (x / math.sqrt(2)).Erf()))),
    "tanh gelu": ("gelu_tanh", lambda x: 0.5 * x * (1 + (TANH_FACTOR * (x + 0.044715 * x.Pow(3))).Tanh())),
    "fast gelu": ("gelu_tanh", lambda x: 0.5 * x * (1 + (x * TANH_FACTOR * (1 + 0.044715 * x * x)).Tanh())),
    "silu": ("silu", lambda x: x.Sigmoid() * x),
    "relu6": ("clamp", lambda x: x.Clip(0, 6)),
    "hard swish": ("hard_swish", lambda x: x.HardSwish()),
    "hard swish by its gate": ("hard_swish", lambda x: x.HardSigmoid(alpha=1 / 6) * x),
    "hard swish by relu6": ("hard_swish", lambda x: x * (x + 3).Clip(0, 6) / 6),
    "leaky relu": ("leaky_relu", lambda x: x.LeakyRelu(alpha=0.2)),
    "leaky relu by a choice": ("leaky_relu", lambda x: x.Greater(0).Where(x, x * 0.3)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_joins_the_epilogue(f, runtime, name):
    activation, spell = ACTIVATIONS[name]
    y = spell(f.input(2, 5, 24) @ f.weight(24, 80) * 4 + f.weight(80)) + f.input(2, 5, 80)
    assert f.ops(runtime, y) == [f"MatMul scale=4 {activation} +bias +residual"]


def test_another_constant_is_not_gelu(f, runtime):
    x = f.input(3, 40)
    assert f.ops(runtime, x * ((x / 1.414).Erf() + 1) * 0.5) == ["Map div erf add mul mul"]


NEAR_MISSES = {
    "another gate": lambda x: x.HardSigmoid() * x,
    "a gate that is read twice": lambda x: (lambda gate: gate * x - gate)(x.HardSigmoid(alpha=1 / 6)),
    "a sum that is read again": lambda x: x.LeakyRelu() - x,
    "the larger of x and twice x": lambda x: x.Max(x * 2),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_only_resembles_an_activation_stays_a_map(f, runtime, name):
    product, rest = f.ops(runtime, NEAR_MISSES[name](f.input(5, 24) @ f.weight(24, 80)))
    assert (product, rest.split()[0]) == ("MatMul", "Map")


def test_layer_norm_spelled_out(f, runtime):
    x = f.input(2, 7, 96) + 3
    centred = x - mean(x)
    y = centred / (mean(centred.Pow(2)) + 1e-5).Sqrt() * f.weight(96) + f.weight(96)
    assert f.ops(runtime, y) == ["Map add", "Norm layer +gain +bias"]


@pytest.mark.parametrize("inverse_root", [lambda v: v.Sqrt().Reciprocal(), lambda v: v.Pow(-0.5)], ids=["sqrt", "pow"])
def test_rms_norm_spelled_out(f, runtime, inverse_root):
    x = f.input(9, 96)
    assert f.ops(runtime, f.weight(96) * (x * inverse_root(mean(x * x) + 1e-6))) == ["Norm rms +gain"]


def test_norms_over_other_axes(f, runtime):
    x = f.input(2, 6, 5, 4)
    results = [x / (mean(x * x, *axes) + 1e-6).Sqrt() for axes in ([1], [2, 3], [0, 2])]
    assert sum(op.startswith("Norm") for op in f.ops(runtime, *results)) == 2


def test_a_channel_norm_between_convolutions_moves_no_data(f, runtime):
    x = f.input(1, 8, 6, 6).Conv(f.weight(16, 8, 3, 3))
    x = x / (mean(x * x, 1) + 1e-6).Sqrt() * f.weight(1, 16, 1, 1)
    y = x.Conv(f.weight(8, 16, 3, 3)).GlobalAveragePool()
    assert f.ops(runtime, y) == ["Map copy", "Conv 3x3", "Norm rms +gain", "Conv 3x3", "Reduce mean"]


def test_batch_norm_residual_and_relu_fold_into_a_convolution(f, runtime):
    def block(x):
        statistics = f.weight(72), f.weight(72), f.weight(72), f.random(72) ** 2 + np.float32(0.5)
        return x.Conv(f.weight(72, 72, 1, 1), f.weight(72)).BatchNormalization(*statistics)

    x = block(f.input(2, 72, 5, 5)).Relu()
    y = (block(x) + x).Relu().MaxPool(kernel_shape=[5, 5])
    assert f.ops(runtime, y) == ["Map copy", "Conv 1x1 relu +bias", "Conv 1x1 relu +bias +residual", "Pool max 5x5"]


def test_an_epilogue_reaches_through_a_permute(f, runtime):
    x = f.input(2, 9, 16)
    y = x.Transpose(perm=[0, 2, 1]).Conv(f.weight(16, 16, 3), pads=[1, 1]).Transpose(perm=[0, 2, 1])
    assert f.ops(runtime, (y * f.weight(16) + f.weight(16)).Relu() + x) == ["Conv 3 pad=1,1 relu +bias +residual"]


def masked(how, f, scores):
    keep = np.arange(10) < np.array([10, 6]).reshape(2, 1, 1, 1)
    if how == "added":
        return scores + f.feed(np.where(keep, 0, LOWEST).astype(np.float32))
    if how == "filled":
        return f.feed(~keep).Where(LOWEST, scores)
    if how == "both":
        return f.feed(keep).Where(f.input(1, 4, 10, 10) + scores, -math.inf)
    return scores


@pytest.mark.parametrize("guard", [False, True], ids=["plain", "guarded"])
@pytest.mark.parametrize("mask", ["none", "added", "filled", "both"])
def test_a_transformer_layer_is_three_launches(f, runtime, mask, guard):
    x = f.input(2, 10, 64)

    def heads(projected):
        return projected.Reshape([2, 10, 4, 16]).Transpose(perm=[0, 2, 1, 3])

    q, k, v = (
        heads((x @ f.weight(64, 64) + f.weight(64)) * 0.5),
        heads(x @ f.weight(64, 64)),
        heads(x @ f.weight(64, 64)),
    )
    keys = k.Reshape([8, 10, 16]).Transpose(perm=[0, 2, 1]).Reshape([2, 4, 16, 10]) * 0.25
    weights = masked(mask, f, q @ keys / 2).Softmax()
    if guard:
        weights = weights.IsNaN().Where(0, weights)
    y = (weights @ v).Transpose(perm=[0, 2, 1, 3]).Reshape([20, 64]).Gemm(f.weight(64, 64), f.weight(64), transB=1)
    steps = f.check(runtime, y.Reshape([2, 10, 64]) + x).steps

    attention = "Attention" + " guarded" * guard + " +mask" * (mask != "none")
    heavy = [step for step in steps if "where" not in step.op]
    assert [step.op for step in heavy] == ["MatMul +bias", attention, "MatMul +bias +residual"]
    assert heavy[0].result == "float32[2, 10, 192]"
    assert any("softmax" in source for source in heavy[1].sources)


def test_attention_with_heads_in_the_batch(f, runtime):
    scores = (f.input(6, 9, 8) @ f.input(6, 11, 8).Transpose(perm=[0, 2, 1])).Reshape([2, 3, 9, 11]) + f.input(
        2, 1, 9, 11
    )
    assert f.ops(runtime, scores.Reshape([6, 9, 11]).Softmax() @ f.input(6, 11, 8)) == ["Attention +mask"]


def test_attention_whose_weights_are_an_output_stays_apart(f, runtime):
    weights = (f.input(2, 3, 9, 8) @ f.input(2, 3, 8, 9)).Softmax()
    assert f.ops(runtime, weights @ f.input(2, 3, 9, 8), weights) == ["MatMul", "Softmax", "MatMul"]


def test_a_fill_that_scores_could_outweigh_is_not_a_mask(f, runtime):
    scores = f.feed(f.random(9, 9) > 0).Where(-2, f.input(2, 9, 8) @ f.input(2, 8, 9))
    assert "Softmax" in f.ops(runtime, scores.Softmax() @ f.input(2, 9, 8))


def test_a_value_with_a_second_reader_is_kept(f, runtime):
    product = f.input(4, 8) @ f.weight(8, 16)
    assert f.ops(runtime, product.Relu() + product) == ["MatMul", "Map relu add"]


def test_repeated_and_constant_work_is_dropped(f, runtime):
    x = f.input(70, 3)
    table = (f.weight(3, 70).Transpose() * f.weight(3)).Tanh()
    assert f.ops(runtime, (x.Exp() + x.Exp() * 1 + 0) * table) == ["Map exp add mul"]


def test_a_long_chain_is_cut_into_maps_that_fit(f, runtime):
    x = f.input(5, 7)
    for _ in range(40):
        x = (x + f.input(7)).Tanh()
    assert 4 <= len(f.ops(runtime, x)) <= 5


def test_sixteen_bit_precision_spares_masks_and_positions(f, runtime):
    positions = f.feed(np.arange(5000, 5012).reshape(1, 12, 1)).Cast(to=1)
    angles = (positions @ f.weight(1, 1, 8)).Sin()
    x = f.input(1, 12, 16) / 2
    mask = np.zeros((12, 12), np.float32)
    mask[3] = LOWEST
    weights = (x @ x.Transpose(perm=[0, 2, 1]) + f.feed(mask)).Softmax()
    f.check(runtime, angles, weights, weights @ x, limit=2e-3, precision="f16")


def random_step(f, x, shape, earlier):
    """One operator applied to x, and the shape that it gives."""
    rng, rank = f.rng, len(shape)
    axis = int(rng.integers(rank))
    kind = rng.choice(["permute", "reshape", "slice", "join", "binary", "vector", "unary", "reduce", "heavy", "rows"])
    alike = [y for y, other in earlier if other == shape]
    resized = lambda size, at=axis: (*shape[:at], size, *shape[at + 1 :])  # noqa: E731
    if kind == "permute":
        order = rng.permutation(rank).tolist()
        return x.Transpose(perm=order), tuple(shape[i] for i in order)
    if kind == "reshape":
        new = tuple(int(size) for size in rng.permutation(shape))
        new = (new[0] * new[1], *new[2:]) if rank == 4 else (*new[:axis], 1, *new[axis:])
        return x.Reshape(list(new)), new
    if kind == "slice":
        start, end, step = [(1, 99, 2), (-1, -99, -1)][int(rng.integers(2)) if shape[axis] > 1 else 1]
        return x.Slice([start], [end], [axis], [step]), resized(len(range(shape[axis])[start:end:step]))
    if kind == "join":
        return x.Concat(alike[0], axis=axis), resized(2 * shape[axis])
    if kind == "binary":
        return x + alike[int(rng.integers(len(alike)))] * 0.5, shape
    if kind == "vector":
        vector = f.weight(shape[axis], *[1] * (rank - axis - 1))
        return (x * (vector + 1) if rng.integers(2) else x + vector), shape
    if kind == "unary":
        return (x.Relu() + 0.5 if rng.integers(2) else x.Tanh()), shape
    if kind == "reduce":
        return x + x.ReduceMax([axis]), shape
    if kind == "rows":
        return x.Softmax(axis=axis), shape
    if rng.integers(2):
        return x @ f.weight(shape[-1], 8), resized(8, rank - 1)
    window = [3] * (rank - 2)
    return x.Conv(f.weight(8, shape[1], *window), pads=[1] * 2 * len(window)), resized(8, 1)


@pytest.mark.parametrize(("precision", "limit"), [(None, 1e-4), ("f16", 2e-2)], ids=["f32", "f16"])
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_keep_their_meaning(runtime, seed, precision, limit):
    f = Formula(seed)
    values = [(f.input(2, 8, 3, 4), (2, 8, 3, 4))]
    for _ in range(14):
        x, shape = values[-min(len(values), int(f.rng.geometric(0.7)))]
        values.append(random_step(f, x, shape, values))
    results = [values[-1][0], values[-2][0], values[int(f.rng.integers(1, 12))][0]]
    f.check(runtime, *results, limit=limit, precision=precision)


@pytest.mark.parametrize("shape", [(), (1, 1, 1, 1), (5,)])
def test_a_repeated_factor_after_a_bias(f, runtime, shape):
    f.check(runtime, f.input(1, 3, 5, 5).Conv(f.weight(4, 3, 1, 1), f.weight(4)) * np.full(shape, 2, np.float32))


def test_factors_whose_product_overflows_stay_apart(f, runtime):
    f.check(runtime, (f.feed(f.random(3, 8) * np.float32(1e-30)) @ f.weight(8, 8)) * 1e25 * 1e25)


def test_small_factors_are_not_folded_into_sixteen_bit_weights(f, runtime):
    x, weight = (f.random(4, 64) * 300).astype(np.float16), (f.random(64, 16) / 50).astype(np.float16)
    factors = (f.rng.uniform(1, 2, 16) * 1e-5).astype(np.float16)
    f.check(runtime, f.feed(x) @ weight * factors, limit=2e-3)


def test_zero_padding_joins_the_convolution(f, runtime):
    x = f.input(1, 1, 6, 7)
    padded = [x.Pad([0, 0, 0, 2, 0, 0, 1, 1], fill).Conv(f.weight(1, 1, 3, 3), strides=[2, 2]) for fill in (0, 1)]
    assert f.ops(runtime, padded[0]) == ["Conv 3x3 stride=2,2 pad=0,2,1,1"]
    f.check(runtime, padded[1])


def test_attention_over_one_token(f, runtime):
    assert f.ops(runtime, (f.input(2, 3, 1, 8) @ f.input(2, 3, 8, 1)).Softmax() @ f.input(2, 3, 1, 8)) == ["Attention"]


def test_a_mask_that_becomes_a_bias_keeps_its_range(f, runtime):
    mask = np.where(np.arange(16) < 9, 0, LOWEST).astype(np.float32)
    scores = f.input(1, 2, 5, 8) @ f.input(1, 2, 8, 16) + f.feed(mask.reshape(1, 1, 1, 16))
    f.check(runtime, scores.ReduceMin([-1]), precision="f16")


def test_a_summary_of_each_layer_does_not_keep_the_layers_alive(f, runtime):
    x, summaries = f.input(64, 256), []
    for _ in range(12):
        x = (x @ f.weight(256, 256) / 4).Tanh()
        summaries.append(mean(x, 0))
    plan = f.check(runtime, x.Softmax(), summaries[0].Concat(*summaries[1:], axis=0), limit=1e-4)
    assert plan.arena_bytes < 2.5 * 64 * 256 * 4

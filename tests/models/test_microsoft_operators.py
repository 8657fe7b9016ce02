"""The operators of com.microsoft, which ONNX Runtime defines, against it on seeded inputs."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper

import hotgraph as hg
from support import load_checked, make_model, node, relative_error

RNG = np.random.default_rng(0)
CASES = {}


class Stored:
    """An input that is an initializer."""

    def __init__(self, value):
        self.value = value


def normal(*shape, scale=1.0):
    return (RNG.standard_normal(shape) * scale).astype(np.float32)


def weight(*shape, scale=0.3):
    return Stored(normal(*shape, scale=scale))


def codes(dtype, *shape, bound=None):
    info = ml_dtypes.iinfo(dtype)
    return RNG.integers(*((-bound, bound) if bound else (info.min, info.max + 1)), shape).astype(dtype)


def scales(*shape, around=0.02):
    return Stored(RNG.uniform(around / 2, around, shape).astype(np.float32))


def quantized(dtype, *shape):
    return [codes(dtype, *shape), scales(around=0.05), Stored(codes(dtype))]


def ints(*values):
    return np.array(values, np.int32)


def case(title, inputs, outputs="y", domain="com.microsoft", **attributes):
    """The operator is the title's first word. None is an input that is left out."""
    assert title not in CASES
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    constants = {name: value.value for name, value in given.items() if isinstance(value, Stored)}
    feeds = {name: np.asarray(value) for name, value in given.items() if name not in constants}
    CASES[title] = (node(title.split()[0], names, outputs, domain=domain, **attributes), feeds, constants)


def model_and_results(title):
    only, feeds, constants = CASES[title]
    names = [name for name in only.output if name]
    model = make_model([only], feeds, dict.fromkeys(names, np.float32(0)), constants, opset=21)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for output in model.graph.output:
        output.ClearField("type")
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(names, feeds)
    results = dict(zip(names, results, strict=True))
    return make_model([only], feeds, results, constants, opset=21), feeds, results


# ---- Fused float operators

case("Gelu", [normal(3, 17)])
case("BiasGelu", [normal(2, 3, 17), weight(17)])
case("FastGelu", [normal(3, 17)])
case("FastGelu biased", [normal(2, 3, 17), weight(17)])
case("QuickGelu", [normal(3, 17)])
case("QuickGelu as SiLU", [normal(3, 17)], alpha=1.0)
case("SimplifiedLayerNormalization", [normal(2, 3, 24), weight(24)], domain="", epsilon=0.1)
case("SkipLayerNormalization", [normal(2, 3, 24), normal(2, 3, 24), weight(24)])
case(
    "SkipLayerNormalization whole", [normal(2, 3, 24), normal(3, 24), *map(weight, [24] * 3)], "y _ _ sum", epsilon=0.1
)
case("SkipSimplifiedLayerNormalization", [normal(2, 3, 24), normal(2, 3, 24), weight(24), weight(24)], "y _ _ sum")

IDS, SEGMENTS, MASK = ints([4, 9, 1], [0, 7, 2]), ints([0, 0, 1], [0, 1, 1]), ints([1, 1, 1], [1, 1, 0])
TABLES = [(10, 24), (8, 24), (2, 24), (24,), (24,)]
case("EmbedLayerNormalization", [IDS, SEGMENTS, *(weight(*shape) for shape in TABLES), MASK], "y lengths sum")
case(
    "EmbedLayerNormalization positions",
    [IDS, None, weight(10, 24), weight(8, 24), None, weight(24), weight(24), None, ints([5, 1, 7])],
    "y lengths",
)
case(
    "QEmbedLayerNormalization",
    [
        *(IDS, SEGMENTS, *(Stored(codes(np.uint8, *shape)) for shape in TABLES), MASK),
        *(scales() for _ in TABLES),
        *(Stored(codes(np.uint8)) for _ in TABLES),
    ],
    "y lengths",
)

case("FusedMatMul", [normal(2, 5, 3), normal(2, 7, 5)], transA=1, transB=1, alpha=0.25)
case("FusedMatMul batches", [normal(3, 2, 4, 5), normal(7, 2, 4, 5)], transBatchA=1, transBatchB=1, transB=1)
for activation, parameters in [("Relu", []), ("Clip", [-0.5, 1.0]), ("LeakyRelu", [0.1]), ("HardSigmoid", [0.3, 0.4])]:
    case(
        f"FusedConv {activation}",
        [normal(1, 3, 6, 6), weight(4, 3, 3, 3), weight(4), normal(1, 4, 6, 6)],
        pads=[1] * 4,
        activation=activation,
        **({"activation_params": parameters} if parameters else {}),
    )
case("FusedGemm", [normal(3, 5), weight(7, 5), weight(7)], transB=1, beta=2.0, activation="Tanh")
case("FusedGemm leaky", [normal(3, 5), weight(5, 7)], activation="LeakyRelu", activation_alpha=0.2)

# ---- Quantized operators. Weights stay within 64, where ONNX Runtime's sums cannot saturate.

for dtype in (np.uint8, np.int8):
    name, result = dtype.__name__, [scales(around=0.1), Stored(codes(dtype))]
    unit = [Stored(np.float32(1 / 256)), Stored(dtype(np.iinfo(dtype).min))]
    case(f"QLinearAdd {name}", [*quantized(dtype, 9, 40), *quantized(dtype, 40), *result])
    case(f"QLinearMul {name}", [*quantized(dtype, 9, 40), *quantized(dtype, 9, 1), *result])
    case(f"QLinearSigmoid {name}", [*quantized(dtype, 9, 40), *unit])
    case(f"QLinearLeakyRelu {name}", [*quantized(dtype, 9, 40), *result], alpha=0.2)
    for opset in (11, 13):
        case(f"QLinearSoftmax {name} {opset}", [*quantized(dtype, 20, 4, 3), *unit], axis=1, opset=opset)
    case(f"QLinearConcat {name}", [*result, *quantized(dtype, 9, 4), *quantized(dtype, 9, 30)], axis=-1)
    case(f"QLinearWhere {name}", [normal(9, 40) > 0, *quantized(dtype, 9, 40), *quantized(dtype, 40), *result])
    for last in (0, 1):
        image = [*quantized(dtype, 2, 9, 7, 8), *result]
        case(f"QLinearGlobalAveragePool {name} {last}", image, channels_last=last)
        case(f"QLinearAveragePool {name} {last}", image, channels_last=last, kernel_shape=[3, 2], pads=[1, 0, 1, 1])
    case(f"QuantizeLinear {name}", [normal(9, 40), scales(40), Stored(codes(dtype, 40))], axis=1)
    case(f"DequantizeLinear {name}", quantized(dtype, 9, 40))


def matrix(*shape, columns):
    return [
        Stored(codes(np.int8, *shape, bound=64)),
        scales(*columns, around=0.002),
        Stored(codes(np.int8, *columns, bound=9)),
    ]


OFFSETS, RESULT = Stored(codes(np.int32, 21, bound=9999)), [scales(around=0.1), Stored(np.uint8(120))]
case("QGemm", [*quantized(np.uint8, 9, 40), *matrix(21, 40, columns=[21]), OFFSETS, *RESULT], transB=1, alpha=0.5)
case("QGemm to float", [*quantized(np.uint8, 40, 9), *matrix(40, 21, columns=[]), OFFSETS], transA=1)
case(
    "QLinearConv",
    [*quantized(np.uint8, 1, 7, 6, 5), *matrix(21, 5, 3, 3, columns=[]), *RESULT, OFFSETS],
    channels_last=1,
)
case("DynamicQuantizeMatMul", [normal(2, 9, 40), *matrix(40, 21, columns=[21]), weight(21)])
(a, a_scale, a_zero), (b, b_scale, b_zero) = quantized(np.uint8, 2, 9, 40), matrix(40, 24, columns=[24])
case("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, weight(24)])
case("QAttention", [a, b, weight(24), a_scale, b_scale, ints(9, 5), a_zero, b_zero], num_heads=2)

for bits in (2, 4, 8):
    blocks = [Stored(codes(np.uint8, 21, 3, 4 * bits)), scales(21, 3), Stored(codes(np.uint8, 21, -(-3 * bits // 8)))]
    case(f"MatMulNBits {bits}", [normal(2, 3, 90), *blocks], K=90, N=21, bits=bits, block_size=32)
    table = [Stored(codes(np.uint8, 10, 6 * bits)), IDS, scales(10, 3)]
    case(f"GatherBlockQuantized {bits}", table, bits=bits, block_size=16)
    zeros = Stored(codes(np.uint8, 10, -(-3 * bits // 8)))
    case(f"GatherBlockQuantized {bits} with zeros", [*table, zeros], bits=bits, block_size=16)
for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
    table = [Stored(codes(dtype, 10, 40)), IDS, scales(10, 3), Stored(codes(dtype, 10, 3))]
    case(f"GatherBlockQuantized {dtype.__name__}", table, block_size=16)
    table = [Stored(codes(dtype, 40, 10)), IDS, scales(3, 10)]
    case(f"GatherBlockQuantized {dtype.__name__} columns", table, block_size=16, gather_axis=1, quantize_axis=0)

# ---- Attention: 2 sequences of 5 tokens, and 4 heads of 16

PROJECTED = [normal(2, 5, 24), weight(24, 192), weight(192)]
for title, mask in {
    "none": None,
    "lengths": ints(5, 2),
    "ranges": ints(5, 4, 1, 2),
    "keys": ints([1, 1, 0, 1, 1], [0, 1, 1, 1, 0]),
    "pairs": (normal(2, 5, 5) > -0.5).astype(np.int32),
}.items():
    case(f"Attention mask of {title}", [*PROJECTED, mask], num_heads=4)
case("Attention biased", [*PROJECTED, None, None, normal(1, 4, 5, 5)], num_heads=4, scale=0.1)
case("Attention past", [*PROJECTED, None, normal(2, 2, 4, 3, 16)], "y present", num_heads=4, unidirectional=1)
case("Attention uneven", [normal(2, 5, 24), weight(24, 160), weight(160)], num_heads=4, qkv_hidden_sizes=[64, 64, 32])

Q, K, V = normal(2, 5, 64), normal(2, 5, 64), normal(2, 5, 64)
case("MultiHeadAttention", [Q, K, V, weight(192), ints(5, 3), normal(2, 1, 5, 5)], num_heads=4)
case("MultiHeadAttention cross", [Q, normal(2, 7, 64), normal(2, 7, 32), weight(160)], num_heads=4, scale=0.1)
case("MultiHeadAttention one query", [Q[:, :1], K, V], num_heads=4, unidirectional=1)
case("MultiHeadAttention cached cross", [Q, normal(2, 4, 7, 16), normal(2, 4, 7, 16), weight(192)], num_heads=4)
case(
    "MultiHeadAttention past",
    [Q, K, V, None, ints([1] * 8, [0] + [1] * 7), None, normal(2, 4, 3, 16), normal(2, 4, 3, 16)],
    "y keys values",
    num_heads=4,
    unidirectional=1,
)


def angles(pairs):
    turns = normal(20, pairs, scale=3)
    return [Stored(np.cos(turns)), Stored(np.sin(turns))]


case("RotaryEmbedding", [Q, RNG.integers(0, 20, (2, 5)), *angles(8)])
case("RotaryEmbedding from an offset", [normal(2, 4, 5, 16), np.array([7]), *angles(8)], interleaved=1)
case("RotaryEmbedding in part", [Q, np.array([2]), *angles(4)], num_heads=4, rotary_embedding_dim=8)


def grouped(title, count, stored, lengths, extra=(), packed=False, **attributes):
    """`count` new tokens, a past with room for `stored`, and each sequence's length afterwards."""
    batch = len(lengths)
    new = [normal(batch, count, 128), None, None] if packed else [normal(batch, count, n) for n in (64, 32, 32)]
    past = [normal(batch, 2, stored, 16) for _ in "kv"]
    for cache in past:
        for row, length in zip(cache, lengths, strict=True):
            row[:, max(length - count, 0) :] = 0
    inputs = [*new, *past, ints(*lengths) - 1, np.int32(max(lengths)), *extra]
    case(f"GroupQueryAttention {title}", inputs, "y keys values", num_heads=4, kv_num_heads=2, **attributes)


for step, sizes in {
    "prompt": (5, 0, [5, 5]),
    "prompt with room": (5, 9, [5]),
    "token": (1, 6, [7, 7]),
    "uneven token": (1, 6, [7, 4]),
    "token with room": (1, 12, [7, 3]),
    "second prompt": (3, 4, [7]),
}.items():
    grouped(step, *sizes)
    grouped(f"{step}, rotated", *sizes, angles(8), packed=True, do_rotary=1)
    grouped(f"{step}, in a window", *sizes, local_window_size=3, scale=0.5)
    grouped(f"{step}, capped", *sizes, softcap=1.5)
    grouped(f"{step}, with sinks", *sizes, [None] * 4 + [weight(4, scale=2)])
grouped("interleaved", 3, 4, [7], [*angles(8), np.array([[9, 2, 4]])], do_rotary=1, rotary_interleaved=1)
grouped("at given positions", 3, 0, [3, 3], [*angles(8), np.array([[9, 2, 4], [1, 1, 5]])], do_rotary=1)
grouped("biased", 3, 4, [7], [None] * 3 + [normal(1, 4, 3, 7)], softcap=2.0)
grouped("smooth", 3, 4, [7], smooth_softmax=1)
grouped("unset options", 3, 4, [7], smooth_softmax=-1, local_window_size=-1, softcap=0.0)
grouped("both ways", 3, 4, [7], causal=0)


@pytest.mark.parametrize("title", CASES)
def test_matches_onnx_runtime(runtime, title):
    model, feeds, expected = model_and_results(title)
    with load_checked(model, runtime) as session:
        results = session.run(feeds)
    for name, want in expected.items():
        got = results[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            assert relative_error(got, want) < 1e-5, name
        else:
            # A value within float32's error of a tie may round either way.
            difference = np.abs(got.astype(np.int64) - want)
            assert difference.max() <= (want.itemsize == 1)
            assert difference.mean() < 0.01


@pytest.mark.parametrize("length", [0, 9])
def test_a_sequence_length_that_cannot_be_is_an_error(runtime, length):
    model, feeds, _ = model_and_results("GroupQueryAttention token")
    with load_checked(model, runtime) as session, pytest.raises(hg.InputError, match="x5"):
        session.run(feeds | {"x5": ints(6, length - 1)})


def test_causal_attention_to_another_sequence_is_refused(runtime):
    only, feeds, _ = CASES["MultiHeadAttention one query"]
    feeds = feeds | {"x0": Q[:, :2]}
    with pytest.raises(hg.UnsupportedError, match="as many new keys as queries"):
        load_checked(make_model([only], feeds, {"y": Q}), runtime).run(feeds)

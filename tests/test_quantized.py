"""Quantized graphs: which kernels they take, what their weights cost, the narrow types, and what is refused."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import hotgraph as hg
from hotgraph._selftest.cases import CASES
from hotgraph._selftest.cases.quantized import MICROSOFT, dequantize
from hotgraph._selftest.checks import CHECKS
from support import load_checked, make_model, node, relative_error
from test_cpu import ISAS, open_cpu

FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float4_e2m1fn,
]
INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]


def run(runtime, nodes, feeds, constants):
    with load_checked(make_model(nodes, feeds, {"y": np.float32(0)}, constants, opset=25), runtime) as session:
        return session.run(feeds)["y"]


def products_of(session):
    return [step.op for step in session.explain().steps if not step.op.startswith("Map")]


@pytest.mark.parametrize("isa", ISAS)
def test_every_instruction_set_gives_the_same_integers(isa):
    families = (
        "MatMulInteger",
        "ConvInteger",
        "QLinear",
        "MatMulNBits",
        "DynamicQuantize",
        "dynamic-int8",
        "QuantizeLinear",
        "static",
    )
    with open_cpu(isa, threads=3) as cpu:
        for name in (name for name in CASES if name.startswith(families)):
            CHECKS[f"{name}-fused"].run(cpu)


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("dynamic-int8-gelu-last", ["Calibrate", "IntegerProduct gelu +bias +residual"]),
        ("QDQ-uint8-per-tensor", ["IntegerProduct"]),
        ("QDQ-int8-transposed", ["IntegerProduct"]),
        ("QDQ-Conv-12x8x3x3", ["IntegerProduct 3x3 pad=1,1,1,1 relu"]),
        ("QDQ-int16-by-columns", ["BlockProduct bits=8 block=48"]),
        ("QDQ-uint8-in-blocks", ["BlockProduct bits=8 block=16"]),
        ("QDQ-uint8-transposed-blocks", ["BlockProduct bits=8 block=32"]),
        ("MatMulNBits-epilogue-1", ["BlockProduct bits=4 block=32 gelu +bias +residual"]),
    ],
)
def test_a_product_reads_the_codes_and_holds_its_epilogue(runtime, name, ops):
    with load_checked(CASES[name].build()[0], runtime) as session:
        assert products_of(session) == ops


@pytest.mark.parametrize("name", ["dynamic-int8-relu-first", "dynamic-int8-conv-1"])
def test_dynamic_quantization_adds_two_steps_to_a_product(runtime, name):
    with load_checked(CASES[name].build()[0], runtime) as session:
        steps = [step.op.split()[0] for step in session.explain().steps if step.op != "Map copy"]
    assert steps == ["Calibrate", "Map", "IntegerProduct"]


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("uint8-residual", "quantize conv_int8 conv_int8 conv_depthwise_int8 conv_int8 quantize"),
        ("int8-residual", "quantize conv_int8 conv_int8 conv_depthwise_int8 conv_int8 quantize"),
        ("uint8-pool-and-join", "conv_int8 pool_uint8 quantize quantize"),
        ("uint8-table-and-gate", "conv_depthwise_int8 code_table conv_depthwise_int8 quantize quantize"),
        ("uint8-table-sum-and-slice", "conv_depthwise_int8 code_table quantize quantize"),
    ],
)
def test_activations_stay_bytes_on_the_cpu(name, kernels):
    with open_cpu() as cpu, load_checked(CASES[f"static-{name}"].build()[0], cpu) as session:
        steps = [step for step in session.explain().steps if step.kernel != "map"]
    assert sorted(step.kernel for step in steps) == sorted(kernels.split())
    assert all(step.result.startswith("uint8") for step in steps)


def weight_forms():
    """Nodes that read 2^18 weights, their constants, and the bits that each weight may take with its scales."""
    rng = np.random.default_rng(0)
    whole = rng.integers(-8, 8, (512, 512))
    scales = rng.uniform(0.01, 0.02, (512, 8)).astype(np.float32)
    packed = rng.integers(0, 256, (512, 256), np.uint8)
    dequantized = node("DequantizeLinear", "q s", "w")
    in_blocks = node("DequantizeLinear", "q s", "w", axis=0, block_size=64)
    matmul = node("MatMul", "x w", "y")
    ids = node("Cast", "x", "ids", to=TensorProto.INT64)
    gather = node("GatherBlockQuantized", "q ids s", "y", block_size=64, **MICROSOFT)
    return {
        "int8": ([dequantized, matmul], {"q": whole.astype(np.int8), "s": scales[:, 0]}, 8.5),
        "int8 table": (
            [dequantized, ids, node("Gather", "w ids", "y")],
            {"q": whole.astype(np.int8), "s": scales[0, 0]},
            8.5,
        ),
        "int4": ([in_blocks, matmul], {"q": whole.astype(ml_dtypes.int4), "s": scales.T}, 4.75),
        "int4 table": ([ids, gather], {"q": whole.astype(ml_dtypes.int4), "s": scales}, 4.75),
        "nbits": (
            [node("MatMulNBits", "x q s", "y", K=512, N=512, block_size=64, **MICROSOFT)],
            {"q": packed, "s": scales},
            4.75,
        ),
    }


@pytest.mark.parametrize("form", weight_forms())
def test_weights_stay_as_small_as_they_are_stored(own_runtime, form):
    nodes, constants, bits = weight_forms()[form]
    feeds = {"x": np.ones((1, 512), np.float32)}
    model = make_model(nodes, feeds, {"y": np.float32(0)}, constants, opset=21, dims={"x": ["rows", 512]})
    with load_checked(model, own_runtime) as session:
        for rows in (1, 40):
            session.run({"x": np.ones((rows, 512), np.float32)})
        assert 0 < own_runtime.stats()["weight_bytes"] <= 2**18 * bits / 8


# ---- Types that are carried in wider ones


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_every_code_of_a_narrow_initializer(runtime, dtype):
    bits = (ml_dtypes.finfo if dtype in FLOATS else ml_dtypes.iinfo)(dtype).bits
    stored = (np.arange(257) % 2**bits).astype(np.uint8).view(dtype)
    got = run(runtime, [node("DequantizeLinear", "q s", "y")], {"s": np.float32(0.5)}, {"q": stored})
    np.testing.assert_array_equal(got, stored.astype(np.float32) / 2)


def test_a_narrow_initializer_without_raw_data(runtime):
    values = [-8, 7, -1, 0, 3]
    constant = node("Constant", "", "q", value=helper.make_tensor("q", TensorProto.INT4, [5], values))
    assert run(runtime, [constant, node("Cast", "q", "y", to=TensorProto.FLOAT)], {}, {}).tolist() == values


@pytest.mark.parametrize("saturate", [1, 0])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_pair_rounds_to_a_narrow_float(runtime, dtype, saturate):
    # Every value and every tie of these types is a float16.
    x = np.arange(2**16).astype(np.uint16).view(np.float16).astype(np.float32)
    x = x[~np.isnan(x)]
    nodes = [node("QuantizeLinear", "x s z", "q", saturate=saturate), node("DequantizeLinear", "q s z", "y")]
    got = run(runtime, nodes, {"x": x}, {"s": np.float32(1), "z": np.zeros((), dtype)})
    most = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            got, (np.clip(x, -most, most) if saturate else x).astype(dtype).astype(np.float32)
        )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_pair_saturates_at_a_narrow_integer(runtime, dtype):
    x = np.arange(-40, 40, dtype=np.float32) / 2
    info, code = ml_dtypes.iinfo(dtype), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    constants = {"s": np.float32(1), "z": np.ones((), dtype)}
    by_zero = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "y")]
    assert np.array_equal(run(runtime, by_zero, {"x": x}, constants), np.clip(np.rint(x) + 1, info.min, info.max) - 1)
    by_name = [node("QuantizeLinear", "x s", "q", output_dtype=code), node("DequantizeLinear", "q s", "y")]
    assert np.array_equal(run(runtime, by_name, {"x": x}, constants), np.clip(np.rint(x), info.min, info.max))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_product_with_narrow_weights_in_blocks(runtime, dtype):
    rng, info = np.random.default_rng(1), ml_dtypes.iinfo(dtype)
    q, zeros = (rng.integers(info.min, info.max + 1, (rows, 19)) for rows in (70, 3))
    scales, x = rng.uniform(0.1, 1, (3, 19)).astype(np.float32), rng.standard_normal((4, 70), np.float32)
    nodes = [node("DequantizeLinear", "q s z", "w", axis=0, block_size=32), node("MatMul", "x w", "y")]
    got = run(runtime, nodes, {"x": x}, {"q": q.astype(dtype), "s": scales, "z": zeros.astype(dtype)})
    assert relative_error(got, x @ dequantize(q, scales, zeros, axis=0, block_size=32)) < 1e-5


def test_a_narrow_initializer_that_another_operator_reads_is_refused(runtime):
    with pytest.raises(hg.UnsupportedError, match="int4"):
        run(runtime, [node("CastLike", "x q", "y")], {"x": np.float32(1)}, {"q": np.zeros(3, ml_dtypes.int4)})


# ---- Errors


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "named"),
    [
        ("MatMulNBits", "x x x _ x", {}, "g_idx"),
        ("MatMulNBits", "x x x", {"bits": 3}, "bits=3"),
        ("MatMulNBits", "x x x", {"weight_prepacked": 1}, "weight_prepacked"),
        ("Attention", "x x x", {"do_rotary": 1}, "do_rotary"),
        ("Attention", "x x x", {"past_present_share_buffer": 1}, "past_present_share_buffer"),
        ("MultiHeadAttention", "x x x _ _ _ x x x", {}, "past_sequence_length"),
        ("GroupQueryAttention", "x x x x x x x", {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        ("GroupQueryAttention", "x x x x x x x", {"an_attribute_to_come": 2}, "an_attribute_to_come"),
        ("RotaryEmbedding", "x x x x", {"is_packed_batching": 1}, "is_packed_batching"),
        ("FusedConv", "x x", {"activation": "Selu"}, "Selu"),
    ],
)
def test_a_form_that_is_lacking_is_refused_by_name(runtime, op, inputs, attributes, named):
    model = make_model([node(op, inputs, "y", **attributes, **MICROSOFT)], {"x": np.float32(0)}, {"y": np.float32(0)})
    with pytest.raises(hg.UnsupportedError, match=f"{op}.*{named}"):
        load_checked(model, runtime)


@pytest.mark.parametrize(
    ("only", "constants", "message"),
    [
        (node("QuantizeLinear", "x s", "y"), {"s": np.ones(3, np.float32)}, r"the scale is float32\[3\].*needs \[32\]"),
        (node("MatMulInteger", "x x", "y"), {}, "expected int8 or uint8, found float32"),
        (
            node("MatMulNBits", "x q s", "y", K=32, N=4, block_size=16, **MICROSOFT),
            {"q": np.ones((4, 2, 7), np.uint8), "s": np.ones(8, np.float32)},
            r"the weights are uint8\[4, 2, 7\]",
        ),
    ],
)
def test_parameters_that_do_not_fit_are_named(runtime, only, constants, message):
    with pytest.raises(hg.Error, match=message):
        run(runtime, [only], {"x": np.ones((2, 32), np.float32)}, constants)

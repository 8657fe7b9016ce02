"""What is particular to the CPU back end: its instruction sets, threads, blocking and vector math."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import onnx
import pytest

import hotgraph as hg
from hotgraph._selftest.cases import formulas
from hotgraph._selftest.cases.windows import convolve
from llm_checks import assert_logits, opened, some_ids
from llm_support import BLOCK_FORMATS, SCALE_FIELDS, SeededModel, Sizes, Weight
from support import load_checked, make_model, node, relative_error, run_python

pytestmark = pytest.mark.skipif(os.environ.get("HOTGRAPH_TEST_DEVICE", "cpu") != "cpu", reason="tests another device")


def open_cpu(isa="", threads=0):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTGRAPH_CPU_ISA", isa)
        return hg.DeviceRuntime("cpu", threads=threads or None)


def is_available(isa):
    try:
        open_cpu(isa).close()
    except hg.DeviceError:
        return False
    return True


KNOWN_ISAS = ("portable", "neon", "neon_dotprod", "avx2", "avx2_vnni", "avx512", "avx512_vnni")
ISAS = [isa for isa in KNOWN_ISAS if is_available(isa)]


@pytest.fixture(scope="module", params=ISAS)
def cpu(request):
    with open_cpu(request.param, threads=3) as runtime:
        yield runtime


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def exact(array):
    return array.astype(np.float64)


def evaluate(runtime, nodes, feeds, constants=None, opset=20):
    """The output y, and the names of the kernels that made it."""
    with load_checked(make_model(nodes, feeds, "y", constants, opset), runtime) as session:
        return session.run(feeds)["y"], {step.kernel for step in session.explain().steps}


# ---- Instruction sets


def test_the_widest_instruction_set_is_the_default():
    with open_cpu(threads=3) as runtime:
        assert f"({ISAS[-1]}, 3 threads)" in runtime.description


@pytest.mark.parametrize("isa", ["sse9", "avx2" if "neon" in ISAS else "neon"])
def test_an_instruction_set_that_cannot_be_had_is_an_error(isa):
    with pytest.raises(hg.DeviceError, match=f"HOTGRAPH_CPU_ISA is '{isa}'.*portable"):
        open_cpu(isa)


@pytest.mark.parametrize("isa", ISAS[:-1])
@pytest.mark.parametrize(
    "subject", ["ops", *(f"language_model_{part}" for part in ("weights", "attention", "sampling"))]
)
def test_the_tests_of_kernels_pass_with_the_narrower_instruction_sets(isa, subject):
    tests = Path(__file__).with_name(f"test_{subject}.py")
    # The CPU computes in float32 whatever the precision, so those cases would only repeat the others.
    options = ["-q", "-p", "no:cacheprovider", "-k", "not lower_precision"]
    result = run_python("-m", "pytest", *options, tests, HOTGRAPH_CPU_ISA=isa, PYTEST_ADDOPTS="")
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr


# ---- Vector math

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 3.4e38, -3.4e38, 88.72, 88.73, -103.9, -104.1]
MAGNITUDES = np.concatenate(
    [np.linspace(0, 110, 100_001), np.geomspace(1e-37, 1e38, 20_001), np.linspace(0, 7, 70_001)]
)
ARGUMENTS = np.concatenate([MAGNITUDES, -MAGNITUDES, SPECIAL]).astype(np.float32)

# The nodes, the definition, and the absolute error allowed on top of a relative one of 1e-6.
FUNCTIONS = {
    "exp": ([node("Exp", "x", "y")], np.exp, 3e-45),
    "log": ([node("Log", "x", "y")], np.log, 0),
    "sin": ([node("Sin", "x", "y")], np.sin, 0),
    "cos": ([node("Cos", "x", "y")], np.cos, 0),
    "tanh": ([node("Tanh", "x", "y")], np.tanh, 3e-45),
    "erf": ([node("Erf", "x", "y")], formulas.erf, 3e-45),
    "sigmoid": ([node("Sigmoid", "x", "y")], formulas.sigmoid, 2e-38),
    "silu": ([node("Sigmoid", "x", "s"), node("Mul", "x s", "y")], lambda x: x * formulas.sigmoid(x), 2e-36),
    "gelu": ([node("Gelu", "x", "y")], formulas.gelu, 1e-7),
    "gelu_tanh": ([node("Gelu", "x", "y", approximate="tanh")], formulas.gelu_tanh, 1e-7),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vector_math_is_accurate_over_the_whole_range(cpu, name):
    nodes, definition, absolute = FUNCTIONS[name]
    got, _ = evaluate(cpu, nodes, {"x": ARGUMENTS})
    with np.errstate(all="ignore"):
        want = definition(exact(ARGUMENTS)).astype(np.float32)
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=absolute)


@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_the_functions_that_spare_a_one_are_accurate_over_the_whole_range(cpu, name):
    got = getattr(hg.ops, name)(cpu.tensor(ARGUMENTS)).numpy()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, getattr(np, name)(exact(ARGUMENTS)).astype(np.float32), rtol=3e-7)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ArgMax", "ArgMin"])
def test_a_long_row_gives_its_first_extreme_or_its_first_nan(cpu, op):
    x = np.rint(normal(40, 1301))
    x[:3] = [[np.inf], [-np.inf], [0]]
    for row, columns in enumerate([0, 1300, 256, (511, 512), (700, 1100)], start=3):
        x[row, columns] = np.nan
    reduction = node(op, "x", "found", axis=1) if "Arg" in op else node(op, "x", "found", axes=[1])
    got, _ = evaluate(cpu, [reduction, node("Cast", "found", "y", to=onnx.TensorProto.FLOAT)], {"x": x}, opset=17)
    np.testing.assert_array_equal(got, getattr(np, op.lower().removeprefix("reduce"))(x, axis=1, keepdims=True))


@pytest.mark.parametrize(("op", "definition"), [("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.rint)])
def test_rounding_is_exact(cpu, op, definition):
    x = np.concatenate([ARGUMENTS, np.arange(-40, 40) / 2, 2**23 + np.arange(-8, 8) / 2]).astype(np.float32)
    got, _ = evaluate(cpu, [node(op, "x", "y")], {"x": x})
    np.testing.assert_array_equal(got, definition(x))
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(x[got == 0]))


@pytest.mark.parametrize(
    ("code", "dtype"), [(onnx.TensorProto.FLOAT16, np.float16), (onnx.TensorProto.BFLOAT16, ml_dtypes.bfloat16)]
)
def test_casts_to_16_bits_round_to_nearest_even(cpu, code, dtype):
    with np.errstate(all="ignore"):
        every = exact(np.arange(2**16, dtype=np.uint16).view(dtype))
        x = np.concatenate([every, (every[1:] + every[:-1]) / 2, ARGUMENTS]).astype(np.float32)
        want = x.astype(dtype).astype(np.float32)
    nodes = [node("Cast", "x", "narrow", to=code), node("Cast", "narrow", "y", to=onnx.TensorProto.FLOAT)]
    got, _ = evaluate(cpu, nodes, {"x": x})
    np.testing.assert_array_equal(got, want)


# ---- Problems that span several blocks. Each gives nodes, feeds, constants, the exact result and the kernel's name.


def matmul(m, k, n, constant=True, transposed=False):
    a, b, bias, skip = normal(m, k), normal(k, n, seed=1) / np.float32(np.sqrt(k)), normal(n), normal(m, n, seed=2)
    gemm = node("Gemm", "a b bias", "sum", transA=int(transposed), transB=int(transposed))
    nodes = [gemm, node("Gelu", "sum", "active"), node("Add", "active skip", "y")]
    stored_a, stored_b = (a.T.copy(), b.T.copy()) if transposed else (a, b)
    feeds, constants = {"a": stored_a, "skip": skip}, {"bias": bias}
    (constants if constant else feeds)["b"] = stored_b
    want = formulas.gelu(exact(a) @ exact(b) + exact(bias)) + exact(skip)
    return nodes, feeds, constants, want, "gemm_packed" if constant else "gemm"


def matvec(m, k, n, transposed):
    a, b, bias = normal(m, k), normal(k, n, seed=1), normal(n)
    feeds = {"a": a, "b": b.T.copy() if transposed else b}
    nodes = [node("Gemm", "a b bias", "sum", transB=int(transposed)), node("Relu", "sum", "y")]
    return nodes, feeds, {"bias": bias}, formulas.relu(exact(a) @ exact(b) + exact(bias)), "gemv"


def conv(kernel, shape, outputs, size, constant=True, stride=1, padding=1, dilation=1, groups=1):
    rank = len(shape) - 2
    x, w, bias = normal(*shape), normal(outputs, shape[1] // groups, *[size] * rank, seed=1), normal(outputs)
    window = {"strides": [stride] * rank, "pads": [padding] * 2 * rank, "dilations": [dilation] * rank}
    total = convolve(exact(x), exact(w), exact(bias), group=groups, **window)
    feeds, constants = {"x": x, "skip": normal(*total.shape, seed=2)}, {"bias": bias}
    (constants if constant else feeds)["w"] = w
    nodes = [
        node("Conv", "x w bias", "sum", group=groups, **window),
        node("Add", "sum skip", "joined"),
        node("Relu", "joined", "y"),
    ]
    return nodes, feeds, constants, formulas.relu(total + exact(feeds["skip"])), kernel


def attention(queries, keys, head_dim, masked_keys=0, shared_mask=False):
    q, k, v = (
        normal(2, 3, queries, head_dim),
        normal(2, 3, keys, head_dim, seed=1),
        normal(2, 3, keys, head_dim, seed=2),
    )
    mask = normal(2, 1, 1 if shared_mask else queries, keys, seed=3)
    mask[..., :masked_keys] = -np.inf
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "scores"),
        node("Mul", "scores scale", "scaled"),
        node("Add", "scaled mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    want = formulas.softmax(exact(q) @ exact(k).swapaxes(2, 3) * 0.25 + mask) @ exact(v)
    return nodes, {"q": q, "k": k, "v": v, "mask": mask}, {"scale": np.float32(0.25)}, want, "attention"


def transposing_map(shape, order):
    x = normal(*shape)
    moved = exact(x).transpose(order)
    feeds = {"x": x, "row": normal(moved.shape[-1])}
    nodes = [node("Transpose", "x", "moved", perm=order), node("Mul", "moved row", "y")]
    return nodes, feeds, {}, moved * exact(feeds["row"]), "map"


def scaled_rows(shape):
    feeds = {"x": normal(*shape), "gate": normal(shape[0], 1, shape[2]), "row": normal(shape[2])}
    nodes = [node("Mul", "x gate", "gated"), node("Add", "gated row", "y")]
    return nodes, feeds, {}, exact(feeds["x"]) * feeds["gate"] + feeds["row"], "map"


def reduce_sum(shape, axes):
    x = normal(*shape) + 1
    return (
        [node("ReduceSum", "x axes", "y")],
        {"x": x},
        {"axes": np.array(axes)},
        exact(x).sum(tuple(axes), keepdims=True),
        "reduce",
    )


def layer_norm(rows, length):
    x, gain = normal(rows, length) + 3, normal(length)
    want = formulas.standardize(exact(x)) * gain
    return [node("LayerNormalization", "x gain", "y", epsilon=formulas.EPSILON)], {"x": x}, {"gain": gain}, want, "norm"


def softmax(rows, length):
    x = normal(rows, length) * 4
    return [node("Softmax", "x", "y")], {"x": x}, {}, formulas.softmax(exact(x)), "softmax"


case = functools.partial
PROBLEMS = {
    "one row": case(matmul, 1, 2000, 1001),
    "one column": case(matmul, 777, 300, 1),
    "deep": case(matmul, 53, 1700, 139),
    "tall": case(matmul, 611, 33, 77),
    "wide, transposed": case(matmul, 29, 130, 903, transposed=True),
    "fed weights": case(matmul, 205, 801, 150, constant=False),
    "fed weights, transposed": case(matmul, 67, 801, 150, constant=False, transposed=True),
    "few rows by fed weights": case(matvec, 3, 301, 603, transposed=False),
    "one row by fed weights, transposed": case(matvec, 1, 4201, 263, transposed=True),
    "stem": case(conv, "conv_gemm", (2, 3, 61, 47), 40, 7, stride=2, padding=3),
    "pointwise": case(conv, "conv_gemm", (1, 100, 30, 23), 70, 1, stride=2, padding=0),
    "deep window": case(conv, "conv_gemm", (1, 300, 13, 17), 230, 3, stride=2),
    "dilated groups": case(conv, "conv_gemm", (2, 30, 19, 17), 51, 3, dilation=2, groups=3),
    "volume": case(conv, "conv_gemm", (1, 5, 9, 10, 11), 19, 3),
    "fed filters": case(conv, "conv_gemm", (1, 35, 12, 13), 37, 3, constant=False),
    "depthwise": case(conv, "conv_depthwise", (2, 91, 29, 31), 91, 5, stride=2, padding=2, groups=91),
    **{
        f"depthwise {size} by {stride}": case(
            conv, "conv_depthwise", (1, 35, 9, 21), 35, size, stride=stride, groups=35
        )
        for size, stride in [(3, 1), (3, 2), (3, 3), (4, 1), (5, 1), (7, 1), (7, 2)]
    },
    "depthwise, three outputs each": case(conv, "conv_depthwise", (2, 13, 40, 19), 39, 3, stride=2, groups=13),
    "depthwise, few channels": case(conv, "conv_depthwise", (2, 3, 17, 19), 3, 3, groups=3),
    "depthwise, padded wide": case(conv, "conv_depthwise", (1, 16, 2, 1), 16, 3, padding=12, groups=16),
    "depthwise signal": case(conv, "conv_depthwise", (2, 40, 901), 40, 5, stride=2, padding=2, groups=40),
    "depthwise signal, dilated": case(conv, "conv_depthwise", (1, 24, 300), 24, 3, padding=9, dilation=9, groups=24),
    "depthwise, dilated far": case(conv, "conv_depthwise", (1, 16, 23, 7), 16, 3, padding=11, dilation=11, groups=16),
    "one long filter": case(conv, "conv_depthwise", (1, 1, 2000), 1, 601, padding=300),
    "depthwise volume": case(conv, "conv_depthwise", (2, 17, 5, 6, 11), 17, 3, groups=17),
    "winograd": case(conv, "conv_winograd", (1, 256, 14, 14), 256, 3),
    "winograd in chunks": case(conv, "conv_winograd", (3, 35, 61, 58), 45, 3),
    "winograd, fewest channels": case(conv, "conv_winograd", (1, 16, 45, 50), 17, 3),
    "winograd, wide": case(conv, "conv_winograd", (1, 300, 11, 15), 230, 3),
    "winograd, wide in chunks": case(conv, "conv_winograd", (2, 1100, 30, 26), 61, 3),
    "too few pixels for a wide winograd": case(conv, "conv_gemm", (1, 300, 4, 4), 230, 3),
    "winograd unpadded": case(conv, "conv_winograd", (2, 40, 3, 12), 33, 3, padding=0),
    "winograd padded wide": case(conv, "conv_winograd", (1, 32, 2, 1), 32, 3, padding=4),
    "attention": case(attention, 53, 601, 20),
    "attention, first piece masked": case(attention, 7, 530, 72, masked_keys=300),
    "attention, one mask for all": case(attention, 211, 300, 32, masked_keys=260, shared_mask=True),
    "attention, few queries": case(attention, 2, 601, 91, masked_keys=300),
    "rows that repeat": case(scaled_rows, (5, 333, 40)),
    "long rows that repeat": case(scaled_rows, (2, 9, 4001)),
    "transpose": case(transposing_map, (3, 301, 203), [0, 2, 1]),
    "short inner axes": case(transposing_map, (2, 9001, 3, 2), [1, 3, 0, 2]),
    "sum of rows": case(reduce_sum, (37, 5003), [1]),
    "sum of columns": case(reduce_sum, (301, 1100), [0]),
    "sum of columns around an axis": case(reduce_sum, (3, 5, 70, 39), [0, 2]),
    "sum of all": case(reduce_sum, (1200, 1001), [0, 1]),
    "sum around an axis": case(reduce_sum, (41, 67, 53), [0, 2]),
    "long norm": case(layer_norm, 5, 100_003),
    "long softmax": case(softmax, 5, 100_003),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_blocked_kernels_match_float64(cpu, name):
    nodes, feeds, constants, want, kernel = PROBLEMS[name]()
    got, kernels = evaluate(cpu, nodes, feeds, constants)
    assert kernel in kernels
    assert relative_error(got, want) < 2e-6


# ---- Language models


@pytest.mark.parametrize("format", BLOCK_FORMATS)
def test_the_largest_codes_and_activations_overflow_no_sum(cpu, format):
    # A row's bytes change once, at each place in turn, which pairs extreme codes with extreme scales in any layout.
    elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format]]
    before = np.tri(size, dtype=bool)
    blocks = np.concatenate([np.where(before, *fills) for fills in [(0, 255), (255, 0), (128, 127)]]).astype(np.uint8)
    for at in SCALE_FIELDS[format]:
        blocks[:, at : at + 2] = np.float16([0.01]).view(np.uint8)
    seeded = SeededModel(Sizes(layers=1, width=elements, vocabulary=len(blocks)))
    for name in ("blk.0.attn_output.weight", "blk.0.ffn_down.weight"):
        seeded.weights[name].data[:] = 0
    seeded.weights["token_embd.weight"].data[:2] = [[1], [-1]]
    seeded.weights["output_norm.weight"].data[:] = 1
    seeded.weights["output.weight"] = Weight(format, blocks)
    with opened(seeded, cpu) as model:
        assert_logits(model, [0, 1], seeded.logits([0, 1]), 1e-5)


# ---- Threads


@pytest.fixture(scope="module")
def thread_counts():
    with open_cpu(threads=1) as one, open_cpu(threads=2) as two, open_cpu(threads=7) as seven:
        yield one, two, seven


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_number_of_threads_changes_no_bit(thread_counts, name):
    nodes, feeds, constants, _, _ = PROBLEMS[name]()
    first, *others = (evaluate(runtime, nodes, feeds, constants)[0] for runtime in thread_counts)
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("format", ["F16", "Q4_K"])
def test_the_number_of_threads_changes_no_logit(thread_counts, format):
    seeded, ids = SeededModel(Sizes(layers=1), format), some_ids(400)
    results = []
    for runtime in thread_counts:
        with opened(seeded, runtime) as model:
            results.append([model._logits(ids, chunk) for chunk in (1, 0)])
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])


def test_callers_that_share_the_pool_each_get_their_own_result(thread_counts):
    b = normal(300, 200)
    inputs = [normal(100, 300, seed=seed) for seed in range(4)] * 25
    model = make_model([node("MatMul", "a b", "y")], {"a": inputs[0], "b": b}, "y")
    with load_checked(model, thread_counts[-1]) as session, ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda a: session.run({"a": a, "b": b})["y"], inputs))
    for a, got in zip(inputs, results, strict=True):
        assert relative_error(got, a.astype(np.float64) @ b) < 2e-6


FORKING = """
import os, sys
import numpy as np
import hotgraph as hg

x = np.ones((256, 256), np.float32)
runtime = hg.DeviceRuntime("cpu", threads=3)
session = hg.load(sys.argv[1], device=runtime)
session.run({"x": x})
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(session.run({"x": x})["y"].mean())
"""


def test_a_forked_child_can_run_and_exit(tmp_path):
    onnx.save(make_model([node("MatMul", "x x", "y")], {"x": normal(256, 256)}, "y"), tmp_path / "square.onnx")
    result = run_python("-c", FORKING, tmp_path / "square.onnx")
    assert (result.returncode, result.stdout) == (0, "256.0\n"), result.stderr

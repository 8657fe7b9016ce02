"""Where a result is rounded to integers, the scales are powers of two, so that float32 meets the same ties."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hotgraph._selftest.onnx_writer import Node, node
from hotgraph._types import Array

from .formulas import EPILOGUES, epilogue, relu
from .table import Formula, Operand, coarse, constant, fed, graph, integers, label, normal, single, uniform, weight
from .windows import convolve

# The rows below differ in their types.
layout: Any
left: Any
right: Any
operands: Any
window: Any
zeros: Any
x: Any
w: Any
rows: Any

MICROSOFT = {"domain": "com.microsoft"}


def codes(dtype: DTypeLike, *shape: int, bound: int | None = None) -> Operand:
    info = np.iinfo(dtype)
    return integers(*((-bound, bound + 1) if bound else (info.min, info.max + 1)), *shape, dtype=dtype)


def powers(low: int, high: int, *shape: int) -> Operand:
    return constant(Operand(lambda rng: 2.0 ** rng.integers(low, high + 1, shape)))


def saturate(x: Array, zero: Array | np.uint8) -> Array:
    info = np.iinfo(zero.dtype)
    return np.clip(np.rint(x) + zero, info.min, info.max).astype(zero.dtype)


def centred(x: Array, zero: Array | int = 0) -> Array:
    return x.astype(np.float64) - zero


def spread(parameter: Array, x: Array, axis: int = 1, block_size: int = 0) -> Array:
    if block_size:
        return np.repeat(parameter, block_size, axis).take(range(x.shape[axis]), axis)
    return np.expand_dims(parameter, [i for i in range(x.ndim) if i != axis % x.ndim]) if parameter.ndim else parameter


def quantize(x: Array, scale: Array, zero: Array, **layout: Any) -> Array:
    return saturate(x / spread(scale, x, **layout), spread(zero, x, **layout))


def dequantize(x: Array, scale: Array, zero: Array | None = None, **layout: Any) -> Array:
    return centred(x, 0 if zero is None else spread(zero, x, **layout)) * spread(scale, x, **layout)


for dtype, shape, layout in [
    (np.uint8, (), {}),
    (np.int8, (7,), {}),
    (np.int16, (37,), {"axis": -1}),
    (np.uint16, (), {}),
    (np.uint8, (3, 7, 5), {"axis": 2, "block_size": 8}),
    (np.int8, (3, 1, 37), {"block_size": 7}),
]:
    title = label(dtype, shape, layout)
    zero = constant(codes(dtype, *shape))
    operands = [coarse(3, 7, 37), powers(-6, 0, *shape), zero]
    single(f"QuantizeLinear {title}", operands, partial(quantize, **layout), layout, opset=21, file_types=[np.float16])
    operands = [codes(dtype, 3, 7, 37), constant(uniform(0.01, 0.1, *shape)), zero]
    single(f"DequantizeLinear {title}", operands, partial(dequantize, **layout), layout, opset=21)

single("DequantizeLinear int32", [integers(-(2**30), 2**30, 9, dtype=np.int32), 1e-6], dequantize)
single("QuantizeLinear int32", [fed([-np.inf, -3e9, -2.5, 7.5, 2e9, 2.0**31]), 1.0, np.int32(3)], quantize, MICROSOFT)
single("QuantizeLinear extremes", [fed([-np.inf, -1e30, 0.5, 1.5, 1e10, np.inf]), 1.0, np.int8(1)], quantize)


def quantize_dynamically(x: Array) -> tuple[Array, np.float64, Array]:
    x = x.astype(np.float32)
    least, most = x.min(initial=0), x.max(initial=0)
    scale = (most - least) / np.float32(255) or np.float32(1)
    zero = saturate(-least / scale, np.uint8(0))
    return saturate(x / scale, zero), np.float64(scale), zero


for title, x in {
    "mixed": normal(5, 77),
    "large": normal(700, 401),
    "positive": uniform(1, 2, 3),
    "negative": uniform(-2, -1, 33),
    "zeros": fed([0.0, 0.0]),
}.items():
    single(f"DynamicQuantizeLinear {title}", [x], quantize_dynamically, outputs="y scale zero")

# ---- Integer products


def matmul_integer(a: Array, b: Array, a_zero: Any = 0, b_zero: Array | int = 0) -> Array:
    a_zero = a_zero[:, None] if np.ndim(a_zero) == 1 else a_zero
    return (centred(a, a_zero) @ centred(b, b_zero)).astype(np.int32)


for (m, k, n), left, right, bound in [
    ((1, 1, 1), np.uint8, np.int8, None),
    ((3, 7, 5), np.int8, np.uint8, None),
    ((1, 384, 130), np.uint8, np.int8, 64),
    ((6, 66, 19), np.uint8, np.int8, 65),
    ((37, 80, 72), np.int8, np.int8, None),
    ((129, 1552, 200), np.uint8, np.int8, 64),
    ((2100, 48, 24), np.uint8, np.uint8, None),
]:
    operands = [codes(left, m, k), constant(codes(right, k, n, bound=bound)), codes(left)]
    single(f"MatMulInteger {label((m, k, n), left, right)}", operands, matmul_integer)
    single(f"MatMulInteger {label((m, k, n))} by columns", [*operands, constant(codes(right, n))], matmul_integer)

for left, right, zeros in [
    ((2, 3, 5, 32), (2, 3, 32, 9), [(), ()]),
    ((5, 9), (4, 9, 3), []),
    ((2, 5, 9), (1, 9, 3), [(), (3,)]),
    ((5, 9), (9, 3), [(5,), ()]),
    ((2, 5, 9), (2, 9, 3), [(2, 5, 1), (2, 1, 3)]),
    ((9,), (9, 3), [(), ()]),
]:
    operands = [codes(np.uint8, *shape) for shape in (left, right, *zeros)]
    single(f"MatMulInteger {label(left, right, *zeros)}", operands, matmul_integer)

# Pairs of these just fit 16 bits, or just do not.
for value in (-128, -65, -64, 64, 65, 127):
    operands = [fed(np.full((2, 64), 255, np.uint8)), np.full((64, 3), value, np.int8)]
    single(f"MatMulInteger all {value}", operands, matmul_integer)


def bell(width: float, *shape: int) -> Operand:
    return Operand(lambda rng: rng.normal(0, width, shape).clip(-128, 127).astype(np.int8))


# These widths mix quads that fit 16 bits two at a time, alone, and not at all.
for width in (22, 36):
    operands = [integers(250, 256, 11, 404, dtype=np.uint8), constant(bell(width, 404, 75))]
    single(f"MatMulInteger bell of {width}", operands, matmul_integer)


def qlinear_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, y_scale: Array, y_zero: Array
) -> Array:
    return saturate(matmul_integer(a, b, a_zero, b_zero) * (a_scale * b_scale / y_scale), y_zero)


for dtype, columns in [(np.uint8, ()), (np.int8, (21,))]:
    left = [codes(dtype, 2, 5, 40), powers(-4, -4), codes(dtype)]
    right = [constant(codes(np.int8, 40, 21)), powers(-7, -5, *columns), constant(codes(np.int8, *columns, bound=9))]
    single(f"QLinearMatMul {label(dtype)}", [*left, *right, 1.0, constant(codes(dtype))], qlinear_matmul)


def conv_integer(x: Array, w: Array, x_zero: Array | int = 0, w_zero: Array | int = 0, **window: Any) -> Array:
    w_zero = np.reshape(w_zero, [-1] + [1] * (w.ndim - 1))
    return convolve(centred(x, x_zero), centred(w, w_zero), **window).astype(np.int32)


def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array,
    **window: Any,
) -> Array:
    sums = np.moveaxis(conv_integer(x, w, x_zero, w_zero, **window), 1, -1) + bias
    return np.moveaxis(saturate(sums * (x_scale * w_scale / y_scale), y_zero), -1, 1)


for image, filters, window in [
    ((2, 3, 13, 11), (20, 3, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    ((1, 32, 9, 9), (40, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((2, 16, 5, 5), (24, 16, 1, 1), {}),
    ((1, 32, 19), (12, 16, 5), {"group": 2, "dilations": [2], "pads": [4, 3]}),
    ((2, 19, 8, 7), (19, 1, 3, 3), {"group": 19, "pads": [1, 1, 1, 1], "strides": [1, 2]}),
    ((1, 70, 37, 66), (70, 1, 5, 3), {"group": 70, "pads": [5, 1, 2, 0], "dilations": [2, 1], "strides": [2, 1]}),
    ((2, 5, 4, 5, 6), (5, 1, 3, 2, 3), {"group": 5, "pads": [1, 0, 4, 2, 1, 1], "dilations": [2, 1, 3]}),
    ((1, 3, 6, 6), (6, 1, 2, 2), {"group": 3}),
    ((1, 2, 310), (2, 1, 300), {"group": 2}),
    ((1, 2, 4, 5, 6), (5, 2, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1]}),
]:
    title, count = label(image, filters), filters[0]
    operands = [codes(np.uint8, *image), codes(np.uint8, *filters), codes(np.uint8), codes(np.uint8, count)]
    single(f"ConvInteger {title}", operands, partial(conv_integer, **window), window)
    x = [codes(np.int8, *image), powers(-4, -4), constant(codes(np.int8))]
    w = [constant(codes(np.int8, *filters)), powers(-7, -5, count), np.zeros(count, np.int8)]
    bias = constant(integers(-9999, 9999, count, dtype=np.int32))
    single(f"QLinearConv {title}", [*x, *w, 1.0, np.int8(-3), bias], partial(qlinear_conv, **window), window)

# ---- What quantizers write

DYNAMIC_PRODUCT = [
    node("DynamicQuantizeLinear", "x", "q q_scale q_zero"),
    node("MatMulInteger", "q w q_zero", "whole"),
    node("Cast", "whole", "real", to=1),
    node("Mul", "q_scale w_scale", "scale"),
    node("Mul", "real scale", "product"),
    node("Add", "bias product", "sum"),
]


def dynamic_product(finish: Formula, x: Array, w: Array, w_scale: Array, bias: Array, r: Array) -> Array:
    q, scale, zero = quantize_dynamically(x)
    return finish(matmul_integer(q, w, zero) * scale * w_scale + bias, r)


for activation, residual in EPILOGUES:
    nodes, finish = epilogue(activation, residual)
    weights = {"w": constant(codes(np.int8, 48, 37)), "w_scale": constant(uniform(1e-3, 3e-3, 37)), "bias": weight(37)}
    operands = {"x": normal(2, 5, 48), **weights, "r": normal(2, 5, 37)}
    graph(f"dynamic-int8-{activation}-{residual}", DYNAMIC_PRODUCT + nodes, partial(dynamic_product, finish), operands)


def dynamic_conv(x: Array, w: Array, w_scale: Array, **window: Any) -> Array:
    q, scale, zero = quantize_dynamically(x)
    return conv_integer(q, w, zero, **window) * scale * w_scale


for filters, group in [((6, 4, 3, 3), 1), ((4, 1, 3, 3), 4)]:
    window = {"pads": [1, 1, 1, 1], "group": group}
    nodes = [DYNAMIC_PRODUCT[0], node("ConvInteger", "q w q_zero", "whole", **window), *DYNAMIC_PRODUCT[2:5]]
    operands = {"x": normal(2, 4, 5, 6), "w": constant(codes(np.int8, *filters)), "w_scale": 0.003}
    graph(f"dynamic-int8-conv-{group}", nodes, partial(dynamic_conv, **window), operands, outputs="product")


def dequantized(
    name: str,
    dtype: DTypeLike,
    shape: Sequence[int],
    parameters: Sequence[int] = (),
    stored: bool = True,
    **layout: Any,
) -> tuple[Node, dict[str, Operand]]:
    """The node that gives `name`, and its operands."""
    values = codes(dtype, *shape)
    operands = {
        f"{name}_codes": constant(values) if stored else values,
        f"{name}_scale": constant(uniform(0.002, 0.01, *parameters)),
        f"{name}_zero": constant(codes(dtype, *parameters)),
    }
    return node("DequantizeLinear", list(operands), name, **layout), operands


def after_dequantizing(
    title: str, nodes: Sequence[Node], formula: Formula, x: tuple[Any, Any], w: tuple[Any, ...]
) -> None:
    """x and w are the arguments of `dequantized`, which end with the layout."""
    (x_node, x_operands), (w_node, w_operands) = dequantized("x", *x, stored=False), dequantized("w", *w[:-1], **w[-1])

    def reference(*values: Array) -> Array:
        return formula(dequantize(*values[:3]), dequantize(*values[3:], **w[-1]))

    operands = x_operands | w_operands
    graph(f"QDQ-{title}", [x_node, w_node, *nodes], reference, operands, opset=21, heavy=True, file_types=[np.float16])


MATMUL, GEMM = [node("MatMul", "x w", "y")], [node("Gemm", "x w", "y", transB=1)]
for dtype in (np.uint8, np.int8, np.int16):
    x = (dtype, (5, 40))
    for title, nodes, w in [
        ("per-tensor", MATMUL, (np.uint8, (40, 21), (), {})),
        ("by-columns", MATMUL, (np.int8, (40, 21), (21,), {})),
        ("by-rows", MATMUL, (np.int8, (40, 21), (40,), {"axis": 0})),
        ("in-blocks", MATMUL, (np.int8, (40, 21), (3, 21), {"axis": 0, "block_size": 16})),
        ("in-blocks-of-columns", MATMUL, (np.int8, (40, 21), (40, 2), {"block_size": 16})),
        ("transposed", GEMM, (np.int8, (21, 40), (21,), {"axis": 0})),
        ("transposed-blocks", GEMM, (np.uint8, (21, 40), (21, 2), {"block_size": 32})),
    ]:
        formula = np.matmul if nodes is MATMUL else np.inner
        after_dequantizing(f"{label(dtype)}-{title}", nodes, formula, x, w)

for filters, group in [((12, 8, 3, 3), 1), ((8, 1, 3, 3), 8)]:
    window = {"pads": [1, 1, 1, 1], "group": group}
    after_dequantizing(
        f"Conv-{label(filters)}",
        [node("Conv", "x w", "h", **window), node("Relu", "h", "y")],
        lambda x, w, window=window: relu(convolve(x, w, **window)),
        (np.uint8, (2, 8, 7, 9)),
        (np.int8, filters, filters[:1], {"axis": 0}),
    )

table, operands = dequantized("table", np.uint8, (50, 12))
graph(
    "QDQ-Gather",
    [table, node("Gather", "table ids", "y")],
    lambda table, scale, zero, ids: dequantize(table, scale, zero)[ids],
    operands | {"ids": integers(0, 50, 2, 7)},
)

# ---- MatMulNBits


def unpack(packed: Array, bits: int) -> Array:
    fields = packed[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return fields.reshape(len(packed), -1)


def matmul_nbits(
    bits: int, block: int, x: Array, packed: Array, scales: Array, zeros: Array | None = None, bias: Array | float = 0
) -> Array:
    if zeros is None:
        zeros = np.full(scales.shape, 1 << bits - 1)
    elif zeros.dtype == np.uint8:
        zeros = unpack(zeros, bits)[:, : scales.shape[1]]
    w = dequantize(unpack(packed, bits), scales, zeros, block_size=block)
    return np.inner(x, w[:, : x.shape[-1]]) + bias


for rows, k, n, bits, block, zeros in [
    ((), 16, 1, 4, 16, "none"),
    ((1,), 384, 130, 4, 32, "none"),
    ((2, 1), 100, 37, 4, 32, "packed"),
    ((3,), 1100, 70, 4, 128, "float"),
    ((2, 19), 640, 200, 4, 256, "packed"),
    ((400,), 33, 24, 4, 16, "none"),
    ((1,), 77, 19, 8, 64, "packed"),
    ((21,), 96, 40, 8, 32, "none"),
    ((2,), 80, 33, 2, 16, "packed"),
    ((18,), 64, 16, 2, 32, "float"),
]:
    blocks = -(-k // block)
    operands = [
        normal(*rows, k),
        constant(codes(np.uint8, n, blocks, block * bits // 8)),
        constant(uniform(0.1 / 2**bits, 0.5 / 2**bits, n, blocks)),
    ]
    if zeros == "packed":
        operands += [constant(codes(np.uint8, n, -(-blocks * bits // 8))), None, weight(n)]
    if zeros == "float":
        operands += [constant(uniform(0, 2**bits, n, blocks))]
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block}
    single(
        f"MatMulNBits {label(rows, attributes, zeros)}",
        operands,
        partial(matmul_nbits, bits, block),
        attributes | MICROSOFT,
        heavy=True,
        file_types=[np.float16],
    )

single(
    "MatMulNBits fed",
    [normal(3, 32), codes(np.uint8, 5, 2, 8), uniform(0.1, 0.2, 5, 2)],
    partial(matmul_nbits, 4, 16),
    {"K": 32, "N": 5, "block_size": 16} | MICROSOFT,
)

for rows in (1, 20):
    nodes, finish = epilogue("gelu", "last")
    graph(
        f"MatMulNBits-epilogue-{rows}",
        [node("MatMulNBits", "x w s _ _ b", "sum", K=64, N=24, block_size=32, **MICROSOFT), *nodes],
        lambda x, w, s, b, r, finish=finish: finish(matmul_nbits(4, 32, x, w, s, None, b), r),
        {
            "x": normal(rows, 64),
            "w": constant(codes(np.uint8, 24, 2, 16)),
            "s": constant(uniform(0.01, 0.05, 24, 2)),
            "b": weight(24),
            "r": normal(rows, 24),
        },
        heavy=True,
    )

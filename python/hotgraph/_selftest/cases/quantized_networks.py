"""Layers between quantizing and dequantizing, as static quantizers write them. Every value is exact in float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hotgraph._selftest.onnx_writer import Node, node
from hotgraph._types import Array

from .formulas import relu
from .quantized import codes, dequantize, powers, quantize
from .table import Formula, Operand, coarse, constant, fed, graph, integers, label
from .windows import convolve, pool


class Layers:
    """A graph in which each value is a name, with a formula of the operands."""

    def __init__(self, dtype: type[np.integer], *shape: int) -> None:
        self.dtype = dtype
        self.nodes: list[Node] = []
        self.operands: dict[str, Operand] = {}
        self.formulas: dict[str, Callable[[dict[str, Array]], Array]] = {}
        self.x = self.rounded(self.operand(coarse(*shape)), 1 / 16, 100)

    def operand(self, operand: Operand) -> str:
        name = f"operand{len(self.operands)}"
        self.operands[name], self.formulas[name] = operand, lambda given: given[name]
        return name

    def number(self, value: Any) -> str:
        return self.operand(constant(fed(value)))

    def apply(self, operator: str, formula: Formula, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(node(operator, list(inputs), name, **attributes))
        self.formulas[name] = lambda given: formula(*(self.formulas[x](given) for x in inputs))
        return name

    def quantized(self, x: str, scale: float, zero: int) -> tuple[str, str, str]:
        """The codes and their parameters. The zero point counts from the type's least value."""
        parameters = self.number(scale), self.number(self.dtype(zero + np.iinfo(self.dtype).min))
        return self.apply("QuantizeLinear", quantize, x, *parameters), *parameters

    def rounded(self, x: str, scale: float, zero: int) -> str:
        return self.apply("DequantizeLinear", dequantize, *self.quantized(x, scale, zero))

    def conv(self, x: str, *filters: int, **window: Any) -> str:
        count = filters[0]
        stored = constant(codes(np.int8, *filters)), powers(-9, -8, count), constant(codes(np.int8, count, bound=2))
        w = self.apply("DequantizeLinear", partial(dequantize, axis=0), *map(self.operand, stored), axis=0)
        whole = self.operand(constant(integers(-500, 500, count, dtype=np.int32)))
        bias = self.apply("DequantizeLinear", dequantize, whole, self.number(1 / 256))
        return self.apply("Conv", partial(convolve, **window), x, w, bias, **window)

    def add_case(self, title: str, x: str, scale: float, zero: int) -> None:
        """Its result is the codes of x, channels-last as a next layer would take them."""
        order = [0, 2, 3, 1]
        y = self.apply("Transpose", lambda x: x.transpose(order), self.quantized(x, scale, zero)[0], perm=order)

        def reference(*values: Array) -> Array:
            return self.formulas[y](dict(zip(self.operands, values, strict=True)))

        graph(f"static-{label(self.dtype)}-{title}", self.nodes, reference, self.operands, outputs=y, narrow=False)


for dtype in (np.uint8, np.int8):
    net = Layers(dtype, 2, 3, 41, 75)
    stem = net.rounded(net.apply("Relu", relu, net.conv(net.x, 24, 3, 3, 3, strides=[2, 2], pads=[1] * 4)), 1 / 32, 7)
    wide = net.apply("Clip", np.clip, net.conv(stem, 70, 24, 1, 1), net.number(-0.3125), net.number(6.0))
    wide = net.rounded(net.conv(net.rounded(wide, 1 / 8, 21), 70, 1, 3, 3, group=70, pads=[1] * 4), 1 / 16, 128)
    total = net.apply("Add", np.add, net.rounded(net.conv(wide, 24, 70, 1, 1), 1 / 4, 131), stem)
    net.add_case("residual", net.apply("Relu", relu, total), 1 / 8, 3)

    net = Layers(dtype, 2, 19, 9, 12)
    window: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    pooled = net.apply("MaxPool", partial(pool, combine=np.nanmax, **window), net.x, **window)
    other = net.rounded(net.conv(net.x, 8, 19, 1, 1, strides=[2, 2]), 1 / 8, 120)
    joined = net.apply("Concat", lambda *parts: np.concatenate(parts, 1), pooled, other, axis=1)
    net.add_case("pool-and-join", joined, 1 / 4, 99)

    net = Layers(dtype, 2, 37, 11, 13)
    y = net.rounded(net.conv(net.x, 37, 1, 1, 1, group=37), 1 / 128, 128)
    y = net.rounded(net.apply("Mul", np.multiply, y, net.rounded(net.apply("Abs", np.abs, y), 1 / 32, 0)), 1 / 128, 130)
    y = net.rounded(net.conv(y, 37, 1, 1, 1, group=37), 1 / 256, 128)
    gate = net.rounded(net.operand(coarse(2, 37, 1, 1)), 1 / 4, 16)
    net.add_case("table-and-gate", net.apply("Mul", np.multiply, y, gate), 1 / 32, 127)

    net = Layers(dtype, 1, 40, 7, 9)
    y = net.rounded(net.conv(net.x, 40, 1, 1, 1, group=40), 1 / 64, 128)
    y = net.rounded(net.apply("Mul", np.multiply, y, net.rounded(net.apply("Abs", np.abs, y), 1 / 32, 0)), 1 / 64, 130)
    y = net.rounded(net.apply("Add", np.add, y, net.x), 1 / 16, 127)
    half = net.apply("Slice", lambda x, *_: x[:, 20:], y, *(net.number(np.array([i])) for i in (20, 40, 1)))
    net.add_case("table-sum-and-slice", half, 1 / 8, 90)

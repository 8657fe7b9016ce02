"""Rules that add elementwise work and reductions. Each gives None for a value that it cannot take."""

import math

import numpy as np
from onnx import TensorProto

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


FUNCTIONS = {
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x: np.where(x < 0, x / 100, x),
    "Sigmoid": sigmoid,
    "Tanh": np.tanh,
    "Gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sin": np.sin,
}
EXACT = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum}
COMPARISONS = {"Equal": np.equal, "Less": np.less, "GreaterOrEqual": np.greater_equal}
LOGIC = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}
REDUCTIONS = {"ReduceSum": np.sum, "ReduceMean": np.mean, "ReduceMax": np.max, "ReduceMin": np.min}
CASTS = {TensorProto.FLOAT: np.float64, TensorProto.INT64: np.int64, TensorProto.BOOL: np.bool_}


def activation(g, x):
    if x.kind is not float:
        return None
    match g.pick([*FUNCTIONS, "Relu", "clip", "silu", "gelu"]):
        case "clip":
            return g.apply("Clip", [x, g.pick([0.0, -1.0]), g.pick([6.0, 1.0])], np.clip, True)
        case "silu":
            return g.multiply(x, g.apply("Sigmoid", [x], sigmoid))
        case "gelu":
            gate = g.add(g.apply("Erf", [g.apply("Div", [x, math.sqrt(2)], np.divide)], erf), 1.0)
            return g.multiply(g.multiply(x, gate), 0.5) if g.chance() else g.multiply(g.multiply(x, 0.5), gate)
        case name:
            return g.apply(name, [x], FUNCTIONS[name], name == "Relu")


def unary(g, x):
    name, function = ("Not", np.logical_not) if x.kind is bool else g.pick([("Neg", np.negative), ("Abs", np.abs)])
    return g.apply(name, [x], function, True)


def binary(g, x):
    table = LOGIC if x.kind is bool else EXACT
    name = g.pick([*table, *(["Add", "Mul"] if table is EXACT else [])])
    operands = [x, g.partner(x)]
    return g.apply(name, operands if g.chance() else operands[::-1], table[name], name in ("Max", "Min"))


def divide(g, x):
    if x.kind is bool:
        return None
    divisor = g.add(g.apply("Abs", [g.partner(x)], np.abs), x.kind(1))
    return g.apply("Div", [x, divisor], lambda a, b: (a / b).astype(a.dtype))


def compare(g, x):
    other = g.partner(x)
    if x.kind is bool or not (x.exact and other.exact):
        return None
    name = g.pick([*COMPARISONS])
    return g.apply(name, [x, other], COMPARISONS[name])


def select(g, x):
    if x.kind is bool:
        return g.apply("Where", [x, g.partner(x, float), g.partner(x, float)], np.where, True)
    return g.apply("Where", [g.partner(x, bool), x, g.partner(x)], np.where, True)


def cast(g, x):
    to = g.pick([*CASTS]) if x.exact and g.chance() else TensorProto.FLOAT
    return g.apply("Cast", [x], lambda x: x.astype(CASTS[to]), True, to=to)


def reduced(g, name, x, axes, keep=True):
    def reference(x, axes):
        return REDUCTIONS[name](x, tuple(axes), keepdims=keep)

    return g.apply(name, [x, g.integers(axes)], reference, name in ("ReduceMax", "ReduceMin"), keepdims=int(keep))


def reduce(g, x):
    name = g.pick([*REDUCTIONS])
    if x.rank == 0 or x.kind is bool or (name == "ReduceMean" and x.kind is int):
        return None
    axes = sorted({g.axis(x.shape) % x.rank for _ in range(g.pick([1, 1, 2, 3]))})
    if name != "ReduceSum" and any(x.shape[axis] == 0 for axis in axes):
        return None
    return reduced(g, name, x, axes, g.chance())


def along_an_axis(g, x):
    if x.rank == 0 or x.kind is bool:
        return None
    axis = g.axis(x.shape)
    if x.exact and x.shape[axis] > 0 and g.chance(0.3):
        return g.apply("ArgMax", [x], lambda x: x.argmax(axis, keepdims=True), axis=axis)
    if x.kind is float and g.chance(0.7):
        return g.apply("Softmax", [x], lambda x: softmax(x, axis), axis=axis)
    return g.apply("CumSum", [x, axis], lambda x, axis: x.cumsum(int(axis)))


RULES = [activation, activation, unary, binary, binary, binary, divide, compare, select, cast, reduce, along_an_axis]

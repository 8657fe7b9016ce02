"""Element types, and PyTorch's rules for the type of a result."""

import functools
from typing import Any

import numpy as np

from hotgraph._errors import InputError
from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit
from hotgraph._types import NATIVE_DTYPES
from hotgraph.ops._arguments import Number, Operand, tensor, unfit

# Here a type is its name, which NumPy's types and "bfloat16" have in common.
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
_NAMES = {dtype.name for dtype in NATIVE_DTYPES} | {"bfloat16"}
_OF_NUMBERS = {bool: "bool", int: "int64", float: "float32"}


def type_named(dtype: Any, default: str | None = None) -> str:
    """Takes a name, a NumPy type or a PyTorch type."""
    if dtype is None and default is not None:
        return default
    name = str(dtype).removeprefix("torch.")
    if name not in _NAMES and dtype is not None:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            name = ""
    if name not in _NAMES:
        raise unfit("dtype", "a bool, integer or float type", dtype)
    return name


def type_of(operand: object) -> str:
    if isinstance(operand, GpuTensor):
        return str(operand.dtype)
    if type(operand) not in _OF_NUMBERS:
        raise InputError(f"expected a tensor or a number, given {operand!r}")
    return _OF_NUMBERS[type(operand)]


def _kind(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def _common(a: str, b: str) -> str:
    if a == b or _kind(a) != _kind(b):
        return max(a, b, key=_kind)
    if a in FLOATS:
        return "float64" if "float64" in (a, b) else "float32"
    common = np.promote_types(a, b).name
    if common in FLOATS:
        raise InputError(f"no integer type holds both {a} and {b}")
    return common


def result_type(*operands: Operand) -> str:
    """Numbers yield to tensors of rank 0, and those to the others, unless they are of a higher kind."""
    by_strength: list[list[str]] = [[], [], []]
    for operand in operands:
        by_strength[int(operand.ndim == 0) if isinstance(operand, GpuTensor) else 2].append(type_of(operand))
    return max((functools.reduce(_common, types) for types in by_strength if types), key=_kind)


def as_float(dtype: str) -> str:
    return dtype if dtype in FLOATS else "float32"


def wide(dtype: str) -> str:
    """The type for intermediate values that 16-bit floats would round badly."""
    return "float32" if dtype in HALVES else dtype


def holds(dtype: str, value: Number) -> bool:
    """Whether converting the number changes nothing that arithmetic in the type would notice."""
    if dtype in HALVES:
        with np.errstate(over="ignore"):
            if dtype == "float16":
                return float(np.float16(value)) == value
            return float(np.float32(value)) == value and not np.float32(value).tobytes()[:2].strip(b"\0")
    return _kind(dtype) != 1 or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def converted(operand: Operand, dtype: str) -> GpuTensor:
    if isinstance(operand, GpuTensor):
        return operand if type_of(operand) == dtype else emit("cast", operand, dtype)
    type_of(operand)
    return emit("scalar", float(operand) if dtype in FLOATS else operand, dtype)


def element(name: str, value: Operand, dtype: str) -> GpuTensor:
    """A value to be stored in a tensor of this type, which a number must not overflow."""
    if not isinstance(value, GpuTensor | int | float):
        raise unfit(name, "a number or a tensor", value)
    if not isinstance(value, GpuTensor) and dtype not in FLOATS and not holds(dtype, value):
        raise unfit(name, f"a number that {dtype} holds", value)
    return converted(value, dtype)


def widened(x: GpuTensor) -> GpuTensor:
    return converted(x, wide(type_of(x)))


def floats(name: str, value: object, least_rank: int = 0, most_rank: int | None = None) -> GpuTensor:
    x = tensor(name, value, least_rank, most_rank)
    if type_of(x) not in FLOATS:
        raise unfit(name, "a tensor of floats", x)
    return x


def indices(name: str, value: object, least_rank: int = 0, most_rank: int | None = None) -> GpuTensor:
    x = tensor(name, value, least_rank, most_rank)
    if _kind(type_of(x)) != 1:
        raise unfit(name, "a tensor of integers", x)
    return converted(x, "int64")


def of_type(name: str, value: GpuTensor, dtype: str) -> GpuTensor:
    if type_of(tensor(name, value)) != dtype:
        raise unfit(name, f"a tensor of {dtype}", value)
    return value


def apply(function: str, *operands: Operand, dtype: str | None = None) -> GpuTensor:
    """One scalar function of the engine's, on operands that are converted to `dtype`, or else promoted."""
    dtype = dtype or result_type(*operands)
    return emit("map", function, [converted(operand, dtype) for operand in operands])

"""Writes in place: `x[key] = values` and `x += y`."""

from typing import Any

import numpy as np

from hotgraph import _views
from hotgraph._errors import InputError
from hotgraph._tensor import GpuTensor
from hotgraph._trace import op, tracing
from hotgraph.ops._indexing import _as_array, _is_mask, index_put
from hotgraph.ops._promotion import FLOATS, element


@op
def _assignment(x: GpuTensor, values: Any) -> GpuTensor:
    return element("values", values, str(x.dtype))


@op
def _setitem(x: GpuTensor, key: tuple[Any, ...], values: Any) -> tuple[()]:
    x.copy_from(index_put(x, key, values))
    return ()


def _store(x: GpuTensor, values: Any) -> None:
    if not isinstance(values, GpuTensor) or values.dtype != x.dtype:
        values = _assignment(x, values)
    while values.ndim > x.ndim and values.shape[0] == 1:
        values = values.squeeze(0)
    try:
        values = values if values.shape == x.shape else values.expand(x.shape)
    except InputError:
        raise InputError(f"cannot write values of shape {list(values.shape)} into {list(x.shape)}") from None
    x.copy_from(values)


def assign(x: GpuTensor, key: tuple[Any, ...], values: Any) -> None:
    """x[key] = values"""
    values = np.asarray(values) if isinstance(values, list | tuple) else values
    key = tuple(map(_as_array, key))
    if _views.is_basic(key):
        _store(_views.subscript(x, key), values)
    elif tracing() or type(x) is not GpuTensor or any(map(_is_mask, key)) or _overlaps(x, (*key, values)):
        # A mask must be counted first, and a part of x must be read before x changes.
        _store(x, index_put(x, key, values))
    else:
        _setitem(x, key, values)


def _overlaps(x: GpuTensor, operands: tuple[Any, ...]) -> bool:
    return any(type(operand) is GpuTensor and operand._native.shares_memory(x._native) for operand in operands)


def update(name: str, x: GpuTensor, result: GpuTensor) -> None:
    """Stores the result of an operator in its first operand."""
    kinds = [(str(tensor.dtype) in FLOATS, str(tensor.dtype) != "bool") for tensor in (x, result)]
    if result.shape != x.shape or kinds[1] > kinds[0]:
        raise InputError(f"{name}: cannot write a result of {result._type()} in place into {x._type()}")
    _store(x, result)

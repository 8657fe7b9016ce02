"""Makes the operators of GpuTensor, which forward to hotgraph.ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

import hotgraph

if TYPE_CHECKING:
    from hotgraph._tensor import GpuTensor

Unary = Callable[["GpuTensor"], "GpuTensor"]
Binary = Callable[["GpuTensor", Any], "GpuTensor"]


def _is_operand(value: object) -> bool:
    return isinstance(value, (float, int, np.generic)) or hasattr(value, "__dlpack__")


def unary(name: str) -> Unary:
    def method(x: GpuTensor) -> Any:
        return getattr(hotgraph.ops, name)(x)

    return method


def binary(name: str) -> Binary:
    def method(x: GpuTensor, other: Any) -> Any:
        if type(other) is type(x) or _is_operand(other):
            return getattr(hotgraph.ops, name)(x, other)
        return NotImplemented

    return method


def arithmetic(name: str) -> tuple[Binary, Binary, Binary]:
    """The operator, its reflection, and its form that writes in place."""

    def reflected(x: GpuTensor, other: Any) -> Any:
        return getattr(hotgraph.ops, name)(other, x) if _is_operand(other) else NotImplemented

    def in_place(x: GpuTensor, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        hotgraph._assignment.update(name, x, getattr(hotgraph.ops, name)(x, other))
        return x

    return binary(name), reflected, in_place

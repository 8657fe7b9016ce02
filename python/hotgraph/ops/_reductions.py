"""Reductions, running sums and sorting. `dim` is an axis, several, or None for all."""

import builtins
import math
from typing import Any, NamedTuple

from hotgraph._arguments import integer
from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import Integers, axes_of, axis_of, flag, number, tensor, unfit
from hotgraph.ops._arithmetic import maximum, minimum
from hotgraph.ops._promotion import FLOATS, apply, as_float, converted, floats, type_named, type_of, wide, widened


class Ranked(NamedTuple):
    """Some elements, and their int64 positions along an axis."""

    values: GpuTensor
    indices: GpuTensor


def _kept(result: GpuTensor, axes: tuple[int, ...], keepdim: bool) -> GpuTensor:
    if flag("keepdim", keepdim):
        return result
    return result.reshape([size for axis, size in enumerate(result.shape) if axis not in axes])


def _reduce(kind: str, x: GpuTensor, dim: Integers | None, keepdim: bool) -> GpuTensor:
    axes = axes_of(x, dim)
    return _kept(emit("reduce", kind, x, axes), axes, keepdim)


def _summands(input: GpuTensor, dtype: Any) -> GpuTensor:
    given = type_of(tensor("input", input))
    return converted(input, type_named(dtype, given if given in (*FLOATS, "uint64") else "int64"))


@op
def sum(input: GpuTensor, dim: Integers | None = None, keepdim: bool = False, *, dtype: Any = None) -> GpuTensor:
    """The sum. That of bool or integers is int64."""
    return _reduce("sum", _summands(input, dtype), dim, keepdim)


@op
def prod(input: GpuTensor, dim: Integers | None = None, keepdim: bool = False, *, dtype: Any = None) -> GpuTensor:
    """The product. That of bool or integers is int64."""
    return _reduce("product", _summands(input, dtype), dim, keepdim)


@op
def mean(input: GpuTensor, dim: Integers | None = None, keepdim: bool = False, *, dtype: Any = None) -> GpuTensor:
    """The mean of floats."""
    return _reduce("mean", floats("input", input if dtype is None else _summands(input, dtype)), dim, keepdim)


@op
def cumsum(input: GpuTensor, dim: int, *, dtype: Any = None) -> GpuTensor:
    """The running sum. That of bool or integers is int64."""
    x = _summands(input, dtype)
    return emit("running_sum", x.reshape(x.shape or (1,)), axis_of(x, dim)).reshape(x.shape)


@op
def any(input: GpuTensor, dim: Integers | None = None, keepdim: bool = False) -> GpuTensor:
    """Whether some element is nonzero."""
    x = converted(tensor("input", input), "bool")
    return _reduce("max", x, dim, keepdim)


@op
def all(input: GpuTensor, dim: Integers | None = None, keepdim: bool = False) -> GpuTensor:
    """Whether every element is nonzero."""
    return ~any(~converted(tensor("input", input), "bool"), dim, keepdim)


def _extreme(kind: str, input: GpuTensor, dim: Integers | None, keepdim: bool) -> GpuTensor:
    if 0 in (tensor("input", input).shape[axis] for axis in axes_of(tensor("input", input), dim)):
        raise unfit("input", "elements to choose from", input)
    return _reduce(kind, input, dim, keepdim)


@op
def amax(input: GpuTensor, dim: Integers | None = None, keepdim: bool = False) -> GpuTensor:
    """The largest element, or NaN if there is one."""
    return _extreme("max", input, dim, keepdim)


@op
def amin(input: GpuTensor, dim: Integers | None = None, keepdim: bool = False) -> GpuTensor:
    """The least element, or NaN if there is one."""
    return _extreme("min", input, dim, keepdim)


def _position(kind: str, input: GpuTensor, dim: int | None, keepdim: bool) -> GpuTensor:
    axis = axis_of(tensor("input", input), 0 if dim is None else dim)
    if dim is None or input.ndim == 0:
        return _extreme(kind, input.flatten(), 0, keepdim).reshape([1] * input.ndim if keepdim else [])
    return _extreme(kind, input, axis, keepdim)


@op
def argmax(input: GpuTensor, dim: int | None = None, keepdim: bool = False) -> GpuTensor:
    """The position of the first largest element, along an axis or in the flattened tensor."""
    return _position("argmax", input, dim, keepdim)


@op
def argmin(input: GpuTensor, dim: int | None = None, keepdim: bool = False) -> GpuTensor:
    """The position of the first least element, along an axis or in the flattened tensor."""
    return _position("argmin", input, dim, keepdim)


@op
def max(input: GpuTensor, dim: int | GpuTensor | None = None, keepdim: bool = False) -> Any:
    """The largest element; with an axis, (values, indices) along it; with a second tensor, `maximum`."""
    if isinstance(dim, GpuTensor):
        return maximum(input, dim)
    values = _extreme("max", input, dim, keepdim)
    return values if dim is None else Ranked(values, _position("argmax", input, dim, keepdim))


@op
def min(input: GpuTensor, dim: int | GpuTensor | None = None, keepdim: bool = False) -> Any:
    """The least element; with an axis, (values, indices) along it; with a second tensor, `minimum`."""
    if isinstance(dim, GpuTensor):
        return minimum(input, dim)
    values = _extreme("min", input, dim, keepdim)
    return values if dim is None else Ranked(values, _position("argmin", input, dim, keepdim))


def _variance(
    input: GpuTensor, dim: Integers | None, unbiased: bool, keepdim: bool, correction: float | None
) -> GpuTensor:
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        return _variance(input, None, dim, keepdim, correction)
    x = widened(floats("input", input))
    axes = axes_of(x, dim)
    lost = flag("unbiased", unbiased) if correction is None else number("correction", correction)
    deviation = x - emit("reduce", "mean", x, axes)
    freedom = builtins.max(math.prod(x.shape[axis] for axis in axes) - lost, 0)
    return _reduce("sum", deviation * deviation, dim, keepdim) / freedom


@op
def var(
    input: GpuTensor,
    dim: Integers | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> GpuTensor:
    """The variance. The divisor is the count less `correction`, which is 1 if `unbiased` and otherwise 0."""
    return converted(_variance(input, dim, unbiased, keepdim, correction), type_of(input))


@op
def std(
    input: GpuTensor,
    dim: Integers | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> GpuTensor:
    """The square root of `var`."""
    return converted(apply("sqrt", _variance(input, dim, unbiased, keepdim, correction)), type_of(input))


@op
def logsumexp(input: GpuTensor, dim: Integers | None = None, keepdim: bool = False) -> GpuTensor:
    """log(sum(exp(x))), without overflow."""
    dtype, axes = as_float(type_of(tensor("input", input))), axes_of(input, dim)
    return _kept(converted(emit("log_sum_exp", converted(input, wide(dtype)), axes), dtype), axes, keepdim)


@op
def norm(input: GpuTensor, p: float | str = 2, dim: Integers | None = None, keepdim: bool = False) -> GpuTensor:
    """The p-norm of the elements along some axes, taken as one vector."""
    x = apply("abs", widened(floats("input", input)))
    order = 2 if p == "fro" else number("p", p)
    if math.isinf(order):
        result = _extreme("max" if order > 0 else "min", x, dim, keepdim)
    elif order == 0:
        result = sum(x != 0, dim, keepdim)
    else:
        result = sum(x**order, dim, keepdim) ** (1 / order)
    return converted(result, type_of(input))


# ---- Sorting. Equal elements always keep their order, and NaN is larger than any number.


def _ranked(input: GpuTensor, dim: int, count: int | None, largest: bool) -> Ranked:
    x, axis = input.reshape(tensor("input", input).shape or (1,)), axis_of(input, dim)
    count = x.shape[axis] if count is None else integer("k", count, 0, x.shape[axis])
    indices = emit("sort", x.transpose(axis, -1), count, largest)
    best = emit("gather", x.transpose(axis, -1), indices, -1, True), indices
    return Ranked(*(part.transpose(axis, -1) if input.ndim or not count else part.reshape(()) for part in best))


@op
def topk(input: GpuTensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    """The k largest or least elements along an axis, the best first."""
    flag("sorted", sorted)
    return _ranked(input, dim, integer("k", k, 0), flag("largest", largest))


@op
def sort(input: GpuTensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Ranked:
    """The elements in order along an axis, and where they came from."""
    flag("stable", stable)
    return _ranked(input, dim, None, flag("descending", descending))


@op
def argsort(input: GpuTensor, dim: int = -1, descending: bool = False, stable: bool = False) -> GpuTensor:
    """The indices of `sort`."""
    return sort(input, dim, descending, stable).indices

"""The methods of GpuTensor that share its memory, and basic indexing."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hotgraph._arguments import INT64_MAX
from hotgraph._core import ViewKind
from hotgraph._errors import InputError

if TYPE_CHECKING:
    from hotgraph._tensor import GpuTensor

Integers = int | Sequence[int]


class IndexOutOfRangeError(InputError, IndexError):
    """Both what hotgraph raises for an argument and what Python does for a subscript."""


def _integer(name: str, value: Any) -> int:
    try:
        if not isinstance(value, bool) and abs(number := operator.index(value)) <= INT64_MAX:
            return number
    except TypeError:
        pass
    raise InputError(f"{name}: expected an integer, given {value!r}")


def _integers(name: str, values: Sequence[Any]) -> list[int]:
    """Reads both f(1, 2) and f((1, 2))."""
    if len(values) == 1 and isinstance(values[0], Sequence | np.ndarray):
        values = values[0]  # type: ignore[assignment]
    return [_integer(name, value) for value in values]


def _axis(name: str, dim: Any, rank: int) -> int:
    """As in PyTorch, a tensor of rank 0 has the axes 0 and -1."""
    axes = max(rank, 1)
    if not -axes <= (axis := _integer(name, dim)) < axes:
        raise InputError(f"{name}: expected an axis from {-axes} to {axes - 1}, given {dim}")
    return axis % axes


def _resolved(name: str, sizes: list[int], shape: Sequence[int]) -> list[int]:
    """Works out the size that is -1."""
    count, known = math.prod(shape), math.prod(size for size in sizes if size != -1)
    resolved = [count // known if size == -1 and known > 0 else size for size in sizes]
    if sizes.count(-1) > 1 or min(resolved, default=0) < 0 or math.prod(resolved) != count:
        raise InputError(f"{name}: cannot give the {count} elements of {list(shape)} the shape {sizes}")
    return resolved


def _sliced(x: GpuTensor, axis: int, start: int, count: int, step: int = 1) -> GpuTensor:
    return x._view(ViewKind.slice, [axis, start, count, step] if count > 1 else [axis, start * count, count, 1])


def reshape(x: GpuTensor, *shape: Integers) -> GpuTensor:
    """The elements in another shape, of which one size may be -1. It copies where no view can have that shape."""
    return x._view(ViewKind.reshape, _resolved("reshape", _integers("reshape", shape), x.shape))


def permute(x: GpuTensor, *axes: Integers, dims: Integers = ()) -> GpuTensor:
    """Axis i of the result is axis dims[i] of this tensor."""
    rank, given = x.ndim, _integers("permute", axes or [dims])
    order = [_axis("permute", dim, rank) for dim in given]
    if sorted(order) != list(range(rank)):
        raise InputError(f"permute: expected each of the {rank} axes of {list(x.shape)} once, given {given}")
    return x._view(ViewKind.permute, order)


def transpose(x: GpuTensor, dim0: int, dim1: int) -> GpuTensor:
    """Swaps two axes."""
    rank = x.ndim
    first, second = _axis("transpose", dim0, rank), _axis("transpose", dim1, rank)
    return x._view(ViewKind.permute, [{first: second, second: first}.get(axis, axis) for axis in range(rank)])


def squeeze(x: GpuTensor, dim: Integers | None = None) -> GpuTensor:
    """Drops those of the given axes, or of all, that have size 1."""
    shape = x.shape
    axes = range(len(shape)) if dim is None else [_axis("squeeze", d, len(shape)) for d in _integers("squeeze", [dim])]
    return x._view(ViewKind.reshape, [size for axis, size in enumerate(shape) if size != 1 or axis not in axes])


def unsqueeze(x: GpuTensor, dim: int) -> GpuTensor:
    """Inserts an axis of size 1."""
    shape = list(x.shape)
    shape.insert(_axis("unsqueeze", dim, len(shape) + 1), 1)
    return x._view(ViewKind.reshape, shape)


def expand(x: GpuTensor, *sizes: Integers) -> GpuTensor:
    """Repeats axes of size 1, and adds leading ones, without a copy. -1 keeps a size."""
    shape, wanted = x.shape, _integers("expand", sizes)
    added = len(wanted) - len(shape)
    result = [shape[axis - added] if size == -1 and axis >= added >= 0 else size for axis, size in enumerate(wanted)]
    if (
        added < 0
        or min(result, default=0) < 0
        or any(a not in (1, b) for a, b in zip(shape, result[added:], strict=True))
    ):
        raise InputError(f"expand: cannot broadcast {list(shape)} to {wanted}")
    return x._view(ViewKind.broadcast, result)


def flatten(x: GpuTensor, start_dim: int = 0, end_dim: int = -1) -> GpuTensor:
    """Merges a range of axes."""
    shape = x.shape
    first, last = _axis("flatten", start_dim, len(shape)), _axis("flatten", end_dim, len(shape))
    if first > last:
        raise InputError(f"flatten: expected start_dim no later than end_dim, given {start_dim} and {end_dim}")
    return x._view(ViewKind.reshape, [*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]])


def existing_axis(name: str, dim: Any, shape: Sequence[int]) -> int:
    if not shape:
        raise InputError(f"{name}: expected a tensor with an axis, given one of rank 0")
    return _axis(name, dim, len(shape))


def unflatten(x: GpuTensor, dim: int, sizes: Sequence[int]) -> GpuTensor:
    """Splits one axis into several, of which one size may be -1."""
    shape = x.shape
    axis = existing_axis("unflatten", dim, shape)
    parts = _resolved("unflatten", _integers("unflatten", [sizes]), shape[axis : axis + 1])
    return x._view(ViewKind.reshape, [*shape[:axis], *parts, *shape[axis + 1 :]])


def narrow(x: GpuTensor, dim: int, start: int, length: int) -> GpuTensor:
    """A range of one axis."""
    axis = existing_axis("narrow", dim, x.shape)
    size, first, count = x.shape[axis], _integer("narrow", start), _integer("narrow", length)
    first += size if first < 0 else 0
    if not 0 <= first <= first + count <= size:
        raise InputError(f"narrow: cannot take {length} elements from {start} on axis {axis} of {list(x.shape)}")
    return _sliced(x, axis, first, count)


def split(x: GpuTensor, split_size_or_sections: Integers, dim: int = 0) -> tuple[GpuTensor, ...]:
    """Cuts an axis into parts of one size, but for the last, or of the listed sizes."""
    axis = existing_axis("split", dim, x.shape)
    size, sizes = x.shape[axis], _integers("split", [split_size_or_sections])
    if not isinstance(split_size_or_sections, Sequence | np.ndarray) and sizes[0] > 0:
        sizes = [min(sizes[0], size - start) for start in range(0, max(size, 1), sizes[0])]
    if sum(sizes) != size or min(sizes, default=0) < 0:
        raise InputError(f"split: cannot cut axis {axis} of {list(x.shape)} into parts of {split_size_or_sections}")
    parts, start = [], 0
    for count in sizes:
        parts.append(_sliced(x, axis, start, count))
        start += count
    return tuple(parts)


def chunk(x: GpuTensor, chunks: int, dim: int = 0) -> tuple[GpuTensor, ...]:
    """Cuts an axis into at most `chunks` parts of one size, but for the last."""
    size = x.shape[existing_axis("chunk", dim, x.shape)]
    if _integer("chunk", chunks) < 1:
        raise InputError(f"chunk: expected one or more chunks, given {chunks}")
    return split(x, -(-size // chunks) if size else [0] * chunks, dim)


def flip(x: GpuTensor, *given: Integers, dims: Integers = ()) -> GpuTensor:
    """A copy with some axes reversed."""
    shape = x.shape
    axes = [_axis("flip", dim, len(shape)) for dim in _integers("flip", given or [dims])]
    if len(set(axes)) != len(axes):
        raise InputError(f"flip: expected each axis at most once, given {axes}")
    return subscript(x, tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(len(shape)))).clone()


def is_basic(items: tuple[Any, ...]) -> bool:
    """Whether a subscript makes a view. NumPy's scalars do, although from NumPy 2.6 on they have `__dlpack__`."""
    others = (item for item in items if not isinstance(item, np.generic))
    return not any(isinstance(item, list | tuple | range) or hasattr(item, "__dlpack__") for item in others)


def subscript(x: GpuTensor, items: tuple[Any, ...]) -> GpuTensor:
    """Integers, slices, None and Ellipsis."""
    shape = x.shape
    ellipses = sum(item is Ellipsis for item in items)
    named = sum(item is not None for item in items) - ellipses
    if ellipses > 1:
        raise InputError("index: expected at most one Ellipsis")
    if named > len(shape):
        raise IndexOutOfRangeError(f"index: expected at most {len(shape)} indices for {list(shape)}, given {named}")
    axis, result = 0, []
    for item in items:
        if item is None:
            result.append(1)
            continue
        if item is Ellipsis:
            result += shape[axis : axis + len(shape) - named]
            axis += len(shape) - named
            continue
        picked = _positions(item, axis, shape)
        if isinstance(item, slice):
            result.append(len(picked))
        if picked != range(shape[axis]):
            x = _sliced(x, axis, picked.start, len(picked), picked.step)
        axis += 1
    return x._view(ViewKind.reshape, [*result, *shape[axis:]])


def _positions(item: Any, axis: int, shape: Sequence[int]) -> range:
    size = shape[axis]
    if isinstance(item, slice):
        try:
            return range(*item.indices(size))
        except (TypeError, ValueError):
            raise InputError(f"index: expected a slice of integers whose step is not 0, given {item}") from None
    index = _integer("index", item)
    if not -size <= index < size:
        raise IndexOutOfRangeError(f"index {index} is out of range for axis {axis} of {list(shape)}")
    return range(index % size, index % size + 1)

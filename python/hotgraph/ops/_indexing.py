"""Reading and writing at positions that tensors hold. A negative one counts from the end."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from hotgraph._arguments import integer
from hotgraph._errors import InputError
from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import (
    Number,
    Operand,
    along,
    axis_of,
    expanded,
    flag,
    one_of,
    resized,
    shaped,
    tensor,
    unfit,
)
from hotgraph.ops._arithmetic import div, where
from hotgraph.ops._creation import positions
from hotgraph.ops._movement import movedim, stack
from hotgraph.ops._promotion import FLOATS, converted, element, of_type, type_of
from hotgraph.ops._promotion import indices as as_indices
from hotgraph.ops._reductions import sum as sum_of

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


@op
def gather(input: GpuTensor, dim: int, index: GpuTensor) -> GpuTensor:
    """One element along `dim` for each index. On the other axes `index` may be shorter than the input."""
    axis = axis_of(tensor("input", input, 1), dim)
    return emit("gather_elements", input, as_indices("index", index, input.ndim, input.ndim), axis)


@op
def take_along_dim(input: GpuTensor, indices: GpuTensor, dim: int | None = None) -> GpuTensor:
    """Like `gather`, but the other axes broadcast. Without `dim`, both are flattened."""
    if dim is None:
        return gather(tensor("input", input).flatten(), 0, tensor("indices", indices).flatten())
    axis = axis_of(tensor("input", input, 1), dim)
    index = as_indices("indices", indices, input.ndim, input.ndim)
    shape = [wanted if given == 1 else given for given, wanted in zip(input.shape, index.shape, strict=True)]
    data = input.expand(resized(shape, axis, input.shape[axis]))
    return gather(data, axis, expanded("indices", index, resized(shape, axis, index.shape[axis])))


@op
def index_select(input: GpuTensor, dim: int, index: GpuTensor) -> GpuTensor:
    """The slices along `dim` that a vector lists."""
    return emit(
        "gather", input, as_indices("index", index, 0, 1).flatten(), axis_of(tensor("input", input, 1), dim), False
    )


@op
def embedding(input: GpuTensor, weight: GpuTensor, padding_idx: int | None = None, max_norm: None = None) -> GpuTensor:
    """The rows of `weight`, which may be quantized. As in PyTorch, `padding_idx` matters only to training."""
    one_of("max_norm", max_norm, None)
    ids = as_indices("input", input)
    if tensor("weight", weight, 2, 2).quantization:
        return emit("quantized_lookup", weight, ids)
    return emit("gather", weight, ids, 0, False)


@op
def one_hot(input: GpuTensor, num_classes: int) -> GpuTensor:
    """int64 rows that are 1 at each index."""
    classes = positions(integer("num_classes", num_classes, 1))
    # Looking an index up reports one that is out of range.
    return converted(emit("gather", classes, as_indices("input", input), 0, False)[..., None] == classes, "int64")


# ---- Writing. Each gives a new tensor. Updates of one element apply in order.


def _scatter(input: GpuTensor, dim: int, index: GpuTensor, src: Operand, kind: str) -> GpuTensor:
    axis, dtype = axis_of(tensor("input", input, 1), dim), type_of(input)
    index = as_indices("index", index, input.ndim, input.ndim)
    if not isinstance(src, GpuTensor):
        src = element("value", src, dtype).expand(index.shape)
    if src.ndim != index.ndim or any(given < wanted for given, wanted in zip(src.shape, index.shape, strict=True)):
        raise unfit("src", f"a tensor no smaller than the index, {list(index.shape)}", src)
    updates = of_type("src", src, dtype)[tuple(slice(size) for size in index.shape)]
    return emit("scatter_elements", input, index, updates, axis, kind)


@op
def scatter(
    input: GpuTensor,
    dim: int,
    index: GpuTensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: Literal["add", "multiply"] | None = None,
) -> GpuTensor:
    """The reverse of `gather`: puts the elements of `src`, or one value, at the indices."""
    one_of("reduce", reduce, None, "add", "multiply")
    updates = value if src is None else src
    if updates is None or (src is not None and value is not None):
        raise InputError("expected either src or value")
    return _scatter(input, dim, index, updates, {None: "replace", "add": "add", "multiply": "mul"}[reduce])


@op
def scatter_add(input: GpuTensor, dim: int, index: GpuTensor, src: GpuTensor) -> GpuTensor:
    """Adds the elements of `src` at the indices."""
    return _scatter(input, dim, index, src, "add")


@op
def scatter_reduce(
    input: GpuTensor,
    dim: int,
    index: GpuTensor,
    src: GpuTensor,
    reduce: Literal["sum", "prod", "mean", "amax", "amin"],
    *,
    include_self: bool = True,
) -> GpuTensor:
    """Combines the elements of `src` at the indices, with or without what is there."""
    one_of("reduce", reduce, *_REDUCTIONS)
    start = input
    if not flag("include_self", include_self):
        start = _scatter(input, dim, index, src if reduce in ("amax", "amin") else int(reduce == "prod"), "replace")
    result = _scatter(start, dim, index, src, _REDUCTIONS[reduce])
    if reduce != "mean":
        return result
    counts = _scatter(converted(int(include_self), "int64").expand(input.shape), dim, index, 1, "add")
    rounding: Literal["floor"] | None = None if type_of(input) in FLOATS else "floor"
    return converted(div(result, where(counts == 0, 1, counts), rounding_mode=rounding), type_of(input))


def _scatter_slices(input: GpuTensor, dim: int, index: GpuTensor, source: GpuTensor, kind: str) -> GpuTensor:
    axis, index = axis_of(tensor("input", input, 1), dim), as_indices("index", index, 0, 1)
    source = shaped("source", source, resized(input.shape, axis, index.numel()))
    return _scatter(input, axis, along(index, axis, input.ndim).expand(source.shape), source, kind)


@op
def index_copy(input: GpuTensor, dim: int, index: GpuTensor, source: GpuTensor) -> GpuTensor:
    """The reverse of `index_select`."""
    return _scatter_slices(input, dim, index, source, "replace")


@op
def index_add(input: GpuTensor, dim: int, index: GpuTensor, source: GpuTensor, *, alpha: Number = 1) -> GpuTensor:
    """Adds alpha times the slices of `source` to those that a vector lists."""
    return _scatter_slices(input, dim, index, source if alpha == 1 else source * alpha, "add")


# ---- Subscripts that hold tensors or lists


@op
def _first_nonzero(input: GpuTensor, count: int) -> tuple[GpuTensor, ...]:
    flat = emit("sort", converted(input, "bool").flatten(), count, True)
    coordinates: list[GpuTensor] = []
    for size in reversed(input.shape):
        coordinates.insert(0, flat % max(size, 1))
        flat = flat // max(size, 1)
    return tuple(coordinates)


def nonzero(input: GpuTensor, *, as_tuple: bool = False) -> Any:
    """The coordinates of the nonzero elements. It waits for their number, so it cannot be traced."""
    count = int(sum_of(tensor("nonzero: input", input, 1) != 0).numpy())
    coordinates = _first_nonzero(input, count)
    return coordinates if as_tuple else stack(coordinates, 1)


def _as_array(item: Any) -> Any:
    if not isinstance(item, list | tuple | range):
        return item
    try:
        return np.asarray(item, np.int64 if len(item) == 0 else None)
    except (TypeError, ValueError):
        raise unfit("index", "integers or bools in a regular shape", item) from None


def _is_mask(item: Any) -> bool:
    return isinstance(item, GpuTensor | np.ndarray) and str(item.dtype) == "bool"


def _split_key(x: GpuTensor, key: Any) -> tuple[tuple[Any, ...], tuple[int, ...], list[Any]]:
    """Gives a key that makes a view, the axes of that view that have arrays of indices, and those arrays."""
    items = [_as_array(item) for item in (key if isinstance(key, tuple) else (key,))]
    named = sum(item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in items)
    if named > x.ndim:
        raise InputError(f"index: expected at most {x.ndim} indices for shape {list(x.shape)}, given {named}")
    basic: list[Any] = []
    axes: list[int] = []
    arrays = []
    source = place = 0
    for item in items:
        if not isinstance(item, GpuTensor | np.ndarray):
            basic.append(item)
            span = x.ndim - named if item is Ellipsis else 1
            source += 0 if item is None else span
            place += span if item is None or item is Ellipsis or isinstance(item, slice) else 0
            continue
        parts = [item]
        if _is_mask(item):
            if item.ndim == 0 or item.shape != x.shape[source : source + item.ndim]:
                raise InputError(
                    f"index: a mask of shape {list(item.shape)} does not fit {list(x.shape)} at axis {source}"
                )
            parts = list(nonzero(item, as_tuple=True) if isinstance(item, GpuTensor) else item.nonzero())
        basic += [slice(None)] * len(parts)
        axes += range(place, place + len(parts))
        arrays += parts
        source, place = source + len(parts), place + len(parts)
    return tuple(basic), tuple(axes), arrays


def _tuples(arrays: Sequence[GpuTensor]) -> GpuTensor:
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        raise InputError(f"indices of shapes {[list(array.shape) for array in arrays]} do not broadcast") from None
    return stack([as_indices("index", array).expand(shape) for array in arrays], -1)


def _place_of(axes: Sequence[int], arrays: Sequence[GpuTensor]) -> int:
    """The indices' own axes replace the indexed ones if those are neighbours, and otherwise come first.

    As in PyTorch, an index of rank 0 counts as an integer, whose axis is already gone.
    """
    places = {axis - before for before, axis in enumerate(axes) if arrays[before].ndim or len(axes) == 1}
    return places.pop() if len(places) == 1 else 0


def _moved(x: GpuTensor, count: int, source: int, destination: int) -> GpuTensor:
    return movedim(x, list(range(source, source + count)), list(range(destination, destination + count)))


@op
def getitem(x: GpuTensor, axes: tuple[int, ...], arrays: list[GpuTensor]) -> GpuTensor:
    if len(axes) == 1:
        return emit("gather", x, as_indices("index", arrays[0]), axes[0], False)
    tuples = _tuples(arrays)
    picked = emit("gather_nd", movedim(x, axes, list(range(len(axes)))), tuples)
    return _moved(picked, tuples.ndim - 1, 0, _place_of(axes, arrays))


@op
def setitem(x: GpuTensor, axes: tuple[int, ...], arrays: list[GpuTensor], values: Operand, kind: str) -> GpuTensor:
    tuples, place = _tuples(arrays), _place_of(axes, arrays)
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    shape = (*rest[:place], *tuples.shape[:-1], *rest[place:])
    updates = element("values", values, type_of(x))
    while updates.ndim > len(shape) and updates.shape[0] == 1:
        updates = updates.squeeze(0)
    updates = expanded("values", updates, shape)
    if len(axes) == 1:
        return _scatter_slices(
            x, place, tuples.flatten(), updates.reshape(resized(x.shape, place, tuples.numel())), kind
        )
    leading = list(range(len(axes)))
    result = emit("scatter_nd", movedim(x, axes, leading), tuples, _moved(updates, tuples.ndim - 1, place, 0), kind)
    return movedim(result, leading, axes)


def index(x: GpuTensor, key: Any) -> GpuTensor:
    """x[key]"""
    basic, axes, arrays = _split_key(x, key)
    return getitem(x[basic], axes, arrays)


def index_put(input: GpuTensor, indices: Any, values: Operand, accumulate: bool = False) -> GpuTensor:
    """A copy of the input after `input[indices] = values`, or with `accumulate`, after adding each of them."""
    x, key = tensor("index_put: input", input), indices if isinstance(indices, tuple) else (indices,)
    kind = "add" if flag("index_put: accumulate", accumulate) else "replace"
    if len(key) == 1 and _is_mask(key[0]) and key[0].shape == x.shape[: key[0].ndim] and np.ndim(values) == 0:
        return _fill(x, key[0], values, kind)
    basic, axes, arrays = _split_key(x, key)
    if not arrays:
        raise unfit("index_put: indices", "a tensor among them", indices)
    if all(item is Ellipsis or item == slice(None) for item in basic):
        return setitem(x, axes, arrays, values, kind)
    result = x.clone()
    result[basic] = setitem(x[basic], axes, arrays, values, kind)
    return result


@op
def _fill(x: GpuTensor, mask: GpuTensor, value: Operand, kind: str) -> GpuTensor:
    """One value needs no count of the mask, so this can be traced."""
    update = element("values", value, type_of(x))
    return where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), x + update if kind == "add" else update, x)

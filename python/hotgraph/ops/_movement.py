"""Views, and ops that only move elements."""

from collections.abc import Sequence
from typing import Literal

from hotgraph._arguments import INT64_MAX, integer
from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import Integers, Number, axes_of, axis_of, integers, one_of, tensor, tensor_list, unfit
from hotgraph.ops._arithmetic import where
from hotgraph.ops._creation import positions
from hotgraph.ops._promotion import converted, element, result_type, type_of

# ---- Views. An eager one shares its input's memory.


def reshape(input: GpuTensor, shape: Sequence[int]) -> GpuTensor:
    """The elements in another shape, of which one size may be -1. It copies where no view can have that shape."""
    return tensor("reshape: input", input).reshape(shape)


def permute(input: GpuTensor, dims: Sequence[int]) -> GpuTensor:
    """Axis i of the result is axis dims[i] of the input."""
    return tensor("permute: input", input).permute(dims)


def transpose(input: GpuTensor, dim0: int, dim1: int) -> GpuTensor:
    """Swaps two axes."""
    return tensor("transpose: input", input).transpose(dim0, dim1)


def movedim(input: GpuTensor, source: Integers, destination: Integers) -> GpuTensor:
    """Moves some axes to new places. The others keep their order."""
    sources = axes_of(tensor("movedim: input", input), source, "movedim: source")
    destinations = axes_of(input, destination, "movedim: destination")
    if len(sources) != len(destinations):
        raise unfit("movedim: destination", f"{len(sources)} axes", destination)
    order = [axis for axis in range(input.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return input.permute(order)


def squeeze(input: GpuTensor, dim: Integers | None = None) -> GpuTensor:
    """Drops those of the given axes, or of all, that have size 1."""
    return tensor("squeeze: input", input).squeeze(dim)


def unsqueeze(input: GpuTensor, dim: int) -> GpuTensor:
    """Inserts an axis of size 1."""
    return tensor("unsqueeze: input", input).unsqueeze(dim)


def broadcast_to(input: GpuTensor, size: Sequence[int]) -> GpuTensor:
    """Repeats axes of size 1, and adds leading ones, without a copy."""
    return tensor("broadcast_to: input", input).expand(size)


def flatten(input: GpuTensor, start_dim: int = 0, end_dim: int = -1) -> GpuTensor:
    """Merges a range of axes."""
    return tensor("flatten: input", input).flatten(start_dim, end_dim)


def unflatten(input: GpuTensor, dim: int, sizes: Sequence[int]) -> GpuTensor:
    """Splits one axis into several."""
    return tensor("unflatten: input", input).unflatten(dim, sizes)


def narrow(input: GpuTensor, dim: int, start: int, length: int) -> GpuTensor:
    """A range of one axis."""
    return tensor("narrow: input", input).narrow(dim, start, length)


def split(input: GpuTensor, split_size_or_sections: Integers, dim: int = 0) -> tuple[GpuTensor, ...]:
    """Cuts an axis into parts of one size, or of the listed sizes."""
    return tensor("split: input", input).split(split_size_or_sections, dim)


def chunk(input: GpuTensor, chunks: int, dim: int = 0) -> tuple[GpuTensor, ...]:
    """Cuts an axis into at most `chunks` parts of one size, but for the last."""
    return tensor("chunk: input", input).chunk(chunks, dim)


def unbind(input: GpuTensor, dim: int = 0) -> tuple[GpuTensor, ...]:
    """The slices along an axis, without that axis."""
    axis = axis_of(tensor("unbind: input", input, 1), dim, "unbind: dim")
    return tuple(input.narrow(axis, index, 1).squeeze(axis) for index in range(input.shape[axis]))


def flip(input: GpuTensor, dims: Integers) -> GpuTensor:
    """Reverses some axes."""
    return tensor("flip: input", input).flip(dims)


# ---- Copies


@op
def cat(tensors: Sequence[GpuTensor], dim: int = 0) -> GpuTensor:
    """Joins tensors along an axis, in their common type."""
    parts = [tensor("tensors", part, 1) for part in tensor_list("tensors", tensors)]
    dtype = result_type(*parts)
    # As in PyTorch, an empty vector may start a concatenation of any rank.
    parts = [part for part in parts if part.shape != (0,)] or parts
    return emit("concat", [converted(part, dtype) for part in parts], axis_of(parts[0], dim))


@op
def stack(tensors: Sequence[GpuTensor], dim: int = 0) -> GpuTensor:
    """Joins tensors of one shape along a new axis."""
    parts = tensor_list("tensors", tensors)
    for index, part in enumerate(parts):
        if part.shape != parts[0].shape:
            raise unfit(f"tensors[{index}]", f"the shape of the first, {list(parts[0].shape)}", part)
    return cat([part.unsqueeze(dim) for part in parts], dim)


@op
def roll(input: GpuTensor, shifts: Integers, dims: Integers | None = None) -> GpuTensor:
    """Shifts elements along axes, round the ends. Without `dims`, it shifts the flattened tensor."""
    x = tensor("input", input).flatten() if dims is None else tensor("input", input, 1)
    axes = [axis_of(x, dim, "dims") for dim in integers("dims", 0 if dims is None else dims)]
    if len(integers("shifts", shifts)) != len(axes):
        raise unfit("shifts", f"{len(axes)} of them, one for each axis", shifts)
    for shift, axis in zip(integers("shifts", shifts), axes, strict=True):
        if cut := -shift % max(x.shape[axis], 1):
            x = cat([x.narrow(axis, cut, x.shape[axis] - cut), x.narrow(axis, 0, cut)], axis)
    return x.reshape(input.shape)


@op
def repeat(input: GpuTensor, *repeats: Integers) -> GpuTensor:
    """Repeats the whole tensor along each axis, and along new leading ones."""
    counts = integers("repeats", repeats[0] if len(repeats) == 1 else repeats, least=0)
    if len(counts) < tensor("input", input).ndim:
        raise unfit("repeats", f"{input.ndim} or more of them", counts)
    x = input.reshape((1,) * (len(counts) - input.ndim) + input.shape)
    for axis, count in reversed(list(enumerate(counts))):
        x = emit("repeat", x, axis, count, True)
    return x


@op
def tile(input: GpuTensor, dims: Integers) -> GpuTensor:
    """Like `repeat`, but too few counts apply to the last axes."""
    counts = integers("dims", dims, least=0)
    return repeat(input, (1,) * (tensor("input", input).ndim - len(counts)) + counts)


@op
def repeat_interleave(
    input: GpuTensor, repeats: int | GpuTensor, dim: int | None = None, *, output_size: int | None = None
) -> GpuTensor:
    """Repeats each element along an axis, or of the flattened tensor. A tensor of counts needs `output_size`."""
    x = tensor("input", input).flatten() if dim is None else tensor("input", input, 1)
    axis = axis_of(x, dim or 0)
    if not isinstance(repeats, GpuTensor):
        one_of("output_size", output_size, None, x.shape[axis] * integer("repeats", repeats, 0))
        return emit("repeat", x, axis, repeats, False)
    size = integer("output_size", output_size, 0, expected="the sum of the repeats, an integer")
    ends = emit("running_sum", converted(tensor("repeats", repeats, 0, 1).expand((x.shape[axis],)), "int64"), 0)
    # Each run that ends at or before a place moves its source on by one.
    marks = converted(0, "int64").expand((size + 1,))
    marks = emit("scatter", marks, ends, converted(1, "int64").expand(ends.shape), 0, "add")
    return emit("gather", x, emit("running_sum", marks[:size], 0), axis, False)


@op
def pad(
    input: GpuTensor,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: Number | None = None,
) -> GpuTensor:
    """Pads the last axes. `pad` lists (before, after) from the last axis backwards, and a negative amount crops."""
    x, amounts = tensor("input", input), integers("pad", pad)
    one_of("mode", mode, "constant", "reflect", "replicate", "circular")
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise unfit("pad", f"a pair of amounts for each of up to {x.ndim} axes", pad)
    if mode != "constant":
        one_of("value", value, None, 0)
    fill = element("value", 0 if value is None else value, type_of(x))
    for axis, before, after in zip(reversed(range(x.ndim)), amounts[::2], amounts[1::2], strict=False):
        most = {"reflect": max(x.shape[axis] - 1, 0), "circular": x.shape[axis]}.get(mode, INT64_MAX)
        if max(before, after) > most:
            raise unfit("pad", f"at most {most} for {mode} padding of an axis of size {x.shape[axis]}", pad)
        if mode in ("reflect", "replicate"):
            # What one end crops may still be mirrored at the other.
            x = emit("pad", x, axis, max(before, 0), max(after, 0), mode, None)
            x = emit("pad", x, axis, min(before, 0), min(after, 0), "constant", None)
        else:
            x = emit("pad", x, axis, before, after, mode, fill)
    return x


def _diagonals(x: GpuTensor) -> GpuTensor:
    rows, columns = tensor("input", x, 2).shape[-2:]
    return positions(columns) - positions(rows)[:, None]


@op
def tril(input: GpuTensor, diagonal: int = 0) -> GpuTensor:
    """Zeroes what lies above a diagonal of the last two axes."""
    return where(_diagonals(input) <= integer("diagonal", diagonal, -INT64_MAX), input, False)


@op
def triu(input: GpuTensor, diagonal: int = 0) -> GpuTensor:
    """Zeroes what lies below a diagonal of the last two axes."""
    return where(_diagonals(input) >= integer("diagonal", diagonal, -INT64_MAX), input, False)

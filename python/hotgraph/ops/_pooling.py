"""Pooling. The input is [N, C, spatial...], or has no batch axis."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit
from hotgraph.ops._arguments import Integers, along, batched, flag, integers, one_of, unfit
from hotgraph.ops._arithmetic import where
from hotgraph.ops._creation import positions
from hotgraph.ops._families import of_rank
from hotgraph.ops._promotion import apply, converted, floats, type_of, widened

OutputSize: TypeAlias = int | Sequence[int | None]


def _pool(
    kind: str,
    rank: int,
    input: GpuTensor,
    kernel_size: Integers,
    stride: Integers | None,
    padding: Integers,
    dilation: Integers,
    ceil_mode: bool,
    count_padding: bool,
) -> GpuTensor:
    size, pads = integers("kernel_size", kernel_size, rank, 1), integers("padding", padding, rank, 0)
    if any(amount > extent // 2 for amount, extent in zip(pads, size, strict=True)):
        raise unfit("padding", f"at most half of the kernel, {list(size)}", padding)
    strides = size if stride in (None, (), []) else integers("stride", stride, rank, 1)
    window = size, strides, integers("dilation", dilation, rank, 1), pads, pads
    y = emit(
        "pool",
        kind,
        batched(input, rank),
        *window,
        flag("ceil_mode", ceil_mode),
        flag("count_include_pad", count_padding),
    )
    return y if y.ndim == input.ndim else y.squeeze(0)


def _pool_unevenly(kind: str, x: GpuTensor, axis: int, count: int) -> GpuTensor:
    """Window i covers [floor(i * size / count), ceil((i + 1) * size / count)). The shorter ones repeat their end."""
    size = x.shape[axis]
    starts, ends = positions(count) * size // count, ((positions(count) + 1) * size + count - 1) // count
    places = starts + positions((size + count - 1) // count + 1)[:, None]
    taps = emit("gather", x, apply("min", places, ends - 1), axis, False)
    if kind == "max":
        return emit("reduce", "max", taps, [axis]).squeeze(axis)
    inside = (places < ends).reshape(places.shape + (1,) * (x.ndim - 1 - axis))
    return emit("reduce", "sum", where(inside, taps, 0), [axis]).squeeze(axis) / along(ends - starts, axis, x.ndim)


def pool_to_size(kind: str, rank: int, input: GpuTensor, output_size: OutputSize) -> GpuTensor:
    x = batched(floats("input", input), rank)
    if 0 in x.shape[2:]:
        raise unfit("input", "no empty spatial axis", input)
    if isinstance(output_size, list | tuple) and len(output_size) == rank:
        output_size = [
            size if wanted is None else wanted for size, wanted in zip(x.shape[2:], output_size, strict=True)
        ]
    counts = integers("output_size", output_size, rank, 1)
    if math.prod(counts) == 1:
        y = emit("reduce", "max" if kind == "max" else "mean", x, list(range(2, x.ndim)))
    elif not any(size % count for size, count in zip(x.shape[2:], counts, strict=True)):
        window = [size // count for size, count in zip(x.shape[2:], counts, strict=True)]
        y = _pool(kind, rank, x, window, None, 0, 1, False, False)
    else:
        y = widened(x)
        for axis, count in enumerate(counts, 2):
            y = y if count == y.shape[axis] else _pool_unevenly(kind, y, axis, count)
    return converted(y, type_of(x)).reshape(input.shape[:-rank] + counts)


def _max_pool(
    rank: int,
    input: GpuTensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> GpuTensor:
    """The largest element of each window."""
    one_of("return_indices", return_indices, False)
    return _pool("max", rank, input, kernel_size, stride, padding, dilation, ceil_mode, False)


def _avg_pool(
    rank: int,
    input: GpuTensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: None = None,
) -> GpuTensor:
    """The mean of each window."""
    one_of("divisor_override", divisor_override, None)
    return _pool("average", rank, input, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)


def _adaptive_max_pool(rank: int, input: GpuTensor, output_size: OutputSize, return_indices: bool = False) -> GpuTensor:
    """The largest element of each of `output_size` windows that cover the spatial axes."""
    one_of("return_indices", return_indices, False)
    return pool_to_size("max", rank, input, output_size)


def _adaptive_avg_pool(rank: int, input: GpuTensor, output_size: OutputSize) -> GpuTensor:
    """The mean of each of `output_size` windows that cover the spatial axes."""
    return pool_to_size("average", rank, input, output_size)


max_pool1d, max_pool2d, max_pool3d = (of_rank(rank, _max_pool) for rank in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (of_rank(rank, _avg_pool) for rank in (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    of_rank(rank, _adaptive_max_pool) for rank in (1, 2, 3)
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    of_rank(rank, _adaptive_avg_pool) for rank in (1, 2, 3)
)

"""Resizing and sampling images."""

import math
from collections.abc import Sequence

import numpy as np

from hotgraph._arguments import integer, real
from hotgraph._errors import InputError
from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import Integers, flag, integers, one_of, tensor, unfit
from hotgraph.ops._pooling import pool_to_size
from hotgraph.ops._promotion import floats

_LINEAR = ("linear", "bilinear", "trilinear")
_MOST_BLOCK = 2**20


def _factors(scale_factor: float | Sequence[float], rank: int) -> list[float]:
    factors = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * rank
    if len(factors) != rank:
        raise unfit("scale_factor", f"a number, or {rank} of them", scale_factor)
    return [real("scale_factor", factor, lambda value: 0 < value < math.inf, "a positive number") for factor in factors]


@op
def interpolate(
    input: GpuTensor,
    size: Integers | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> GpuTensor:
    """Resizes the spatial axes of [N, C, spatial...], to a size or by a factor.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
    """
    extents = tensor("input", input, 3, 5).shape[2:]
    rank = len(extents)
    one_of("mode", mode, "nearest", "nearest-exact", "area", _LINEAR[rank - 1], *["bicubic"] * (rank == 2))
    if (size is None) == (scale_factor is None):
        raise InputError("expected either size or scale_factor")
    factors = None if scale_factor is None else _factors(scale_factor, rank)
    if factors:
        size = [math.floor(extent * factor) for extent, factor in zip(extents, factors, strict=True)]
    sizes = integers("size", size, rank, 1)
    # How far the input moves on for each element of the result.
    steps = [extent / count for extent, count in zip(extents, sizes, strict=True)]
    if factors and not recompute_scale_factor:
        steps = [1 / factor for factor in factors]

    if mode in _LINEAR:
        steps = [1.0 if extent == count else step for extent, count, step in zip(extents, sizes, steps, strict=True)]
    if mode in (*_LINEAR, "bicubic"):
        transform = "align_corners" if flag("align_corners", align_corners or False) else "half_pixel"
        if flag("antialias", antialias) and align_corners:
            # PyTorch then takes the step from the corners, and still samples at half pixels.
            transform, steps = (
                "half_pixel",
                [(n - 1) / (m - 1) if m > 1 else 0.0 for n, m in zip(extents, sizes, strict=True)],
            )
        return emit("resize", input, sizes, steps, "cubic" if mode == "bicubic" else "linear", transform, antialias)

    one_of("align_corners", align_corners, None)
    one_of("antialias", antialias, False)
    if mode == "area":
        return pool_to_size("average", rank, input, sizes)
    # PyTorch picks pixels with a float32 step, which now and then falls on the other side of an edge.
    steps = [float(np.float32(step)) for step in steps]
    return emit("resize", input, sizes, steps, "nearest", "asymmetric" if mode == "nearest" else "centres", False)


@op
def grid_sample(
    input: GpuTensor,
    grid: GpuTensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> GpuTensor:
    """Reads [N, C, H, W] at a grid [N, H', W', 2] of (x, y) from -1 to 1, or a volume at one of (x, y, z).

    `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` is "zeros", "border" or "reflection".
    """
    one_of("mode", mode, "bilinear", "nearest", "bicubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    how = mode.removeprefix("bi"), padding_mode, flag("align_corners", align_corners or False)
    return emit("grid_sample", floats("input", input, 4, 5), floats("grid", grid), *how)


def _move_blocks(function: str, input: GpuTensor, block: int) -> GpuTensor:
    leading = tensor("input", input, 3).shape[:-3]
    y = emit(function, input.reshape((math.prod(leading), *input.shape[-3:])), block)
    return y.reshape(leading + y.shape[1:])


@op
def pixel_shuffle(input: GpuTensor, upscale_factor: int) -> GpuTensor:
    """From [..., C * r * r, H, W] to [..., C, H * r, W * r]."""
    return _move_blocks("pixel_shuffle", input, integer("upscale_factor", upscale_factor, 1, _MOST_BLOCK))


@op
def pixel_unshuffle(input: GpuTensor, downscale_factor: int) -> GpuTensor:
    """From [..., C, H * r, W * r] to [..., C * r * r, H, W]."""
    return _move_blocks("pixel_unshuffle", input, integer("downscale_factor", downscale_factor, 1, _MOST_BLOCK))

"""Convolutions. The input is [N, C, spatial...], or has no batch axis."""

from typing import Literal, TypeAlias

from hotgraph._arguments import integer
from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import Integers, along, batched, integers, one_of, shaped, unfit
from hotgraph.ops._families import of_rank
from hotgraph.ops._movement import pad
from hotgraph.ops._products import linear
from hotgraph.ops._promotion import apply, converted, floats, indices, of_type, type_of

Padding: TypeAlias = Integers | Literal["same", "valid"]
_NEIGHBORS = 27


def _weight(weight: GpuTensor, x: GpuTensor) -> GpuTensor:
    if 0 in floats("weight", weight, x.ndim, x.ndim).shape:
        raise unfit("weight", "no empty axis", weight)
    return converted(weight, type_of(x)) if weight.quantization else of_type("weight", weight, type_of(x))


def _finished(y: GpuTensor, bias: GpuTensor | None, input: GpuTensor) -> GpuTensor:
    if bias is not None:
        y = y + along(converted(shaped("bias", bias, y.shape[1:2]), type_of(y)), 1, y.ndim)
    return y if y.ndim == input.ndim else y.squeeze(0)


def _conv(
    rank: int,
    input: GpuTensor,
    weight: GpuTensor,
    bias: GpuTensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: int = 1,
) -> GpuTensor:
    """Convolves [N, C, spatial...], or one sample of that, with a weight of [O, C / groups, size...]."""
    x = batched(floats("input", input), rank)
    w = _weight(weight, x)
    strides, dilations = integers("stride", stride, rank, 1), integers("dilation", dilation, rank, 1)
    if isinstance(padding, str):
        one_of("padding", padding, "same", "valid")
        if padding == "same" and max(strides) > 1:
            raise unfit("stride", "1 for padding='same'", stride)
        totals = [step * (size - 1) * (padding == "same") for step, size in zip(dilations, w.shape[2:], strict=True)]
    else:
        totals = [2 * amount for amount in integers("padding", padding, rank, 0)]
    before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return _finished(emit("conv", x, w, strides, dilations, before, after, integer("groups", groups, 1)), bias, input)


def _conv_transpose(
    rank: int,
    input: GpuTensor,
    weight: GpuTensor,
    bias: GpuTensor | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    output_padding: Integers = 0,
    groups: int = 1,
    dilation: Integers = 1,
) -> GpuTensor:
    """The transpose of a convolution, with a weight of [C, O / groups, size...]."""
    x = batched(floats("input", input), rank)
    strides, dilations = integers("stride", stride, rank, 1), integers("dilation", dilation, rank, 1)
    before, extra = integers("padding", padding, rank, 0), integers("output_padding", output_padding, rank, 0)
    if any(more >= max(steps) for more, *steps in zip(extra, strides, dilations, strict=True)):
        raise unfit("output_padding", "less than the stride or the dilation", output_padding)
    after = [amount - more for amount, more in zip(before, extra, strict=True)]
    y = emit("conv_transpose", x, _weight(weight, x), strides, dilations, before, after, integer("groups", groups, 1))
    return _finished(y, bias, input)


conv1d, conv2d, conv3d = (of_rank(rank, _conv) for rank in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (of_rank(rank, _conv_transpose) for rank in (1, 2, 3))


@op
def deform_conv2d(
    input: GpuTensor,
    offset: GpuTensor,
    weight: GpuTensor,
    bias: GpuTensor | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    mask: GpuTensor | None = None,
) -> GpuTensor:
    """A convolution whose taps are moved and, with a mask, scaled. The shapes imply both kinds of groups.

    Args:
        offset: [N, offset_groups * taps * 2, H', W'], as (down, right) in pixels.
        mask: [N, offset_groups * taps, H', W'].
    """
    w = _weight(weight, floats("input", input, 4, 4))
    pairs = 2 * w.shape[2] * w.shape[3]
    offset_groups, rest = divmod(floats("offset", offset, 4, 4).shape[1], pairs)
    if rest or not offset_groups:
        raise unfit("offset", f"a multiple of {pairs} channels", offset)
    window = integers("stride", stride, 2, 1), integers("dilation", dilation, 2, 1), integers("padding", padding, 2, 0)
    mask = None if mask is None else floats("mask", mask)
    y = emit("deform_conv", input, w, offset, mask, *window, max(input.shape[1] // w.shape[1], 1), offset_groups)
    return _finished(y, bias, input)


@op
def sparse_conv3d(
    input: GpuTensor, neighbors: GpuTensor, weight: GpuTensor, bias: GpuTensor | None = None
) -> GpuTensor:
    """A 3x3x3 convolution of the occupied voxels of a grid. It gives [M, O].

    Args:
        input: [N, C], a row for each occupied voxel.
        neighbors: [M, 27], the row of `input` under each tap of each result, or -1 where there is none. Taps are in
            the row-major order of a dense kernel.
        weight: [O, C, 3, 3, 3] as for `conv3d`, or [27, C, O].
    """
    channels = floats("input", input, 2, 2).shape[1]
    if indices("neighbors", neighbors, 2, 2).shape[1] != _NEIGHBORS:
        raise unfit("neighbors", f"{_NEIGHBORS} columns", neighbors)
    if floats("weight", weight).shape[1:] == (channels, 3, 3, 3):
        matrix = weight.permute((0, 2, 3, 4, 1)).flatten(1)
    elif weight.ndim == 3 and weight.shape[:2] == (_NEIGHBORS, channels):
        matrix = weight.flatten(0, 1).transpose(0, 1)
    else:
        raise unfit("weight", f"a shape of [O, {channels}, 3, 3, 3] or [{_NEIGHBORS}, {channels}, O]", weight)
    # A first row of zeros stands for every missing neighbour, and a row beyond the last is still reported.
    rows = apply("max", indices("neighbors", neighbors) + 1, 0)
    return linear(emit("gather", pad(input, (0, 0, 1, 0)), rows, 0, False).flatten(1), matrix, bias)

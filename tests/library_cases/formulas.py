"""Definitions, in PyTorch's terms, of the ops that it lacks."""

import itertools

import torch
from torch.nn import functional


def attend(q, k, v, seen=None, bias=0.0):
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
    if seen is not None:
        scores = scores.masked_fill(~seen, -torch.inf)
    return scores.softmax(-1).nan_to_num() @ v


def band(queries, keys, low, high):
    """Whether key - query lies from low to high."""
    return torch.ones(queries, keys, dtype=torch.bool).triu(low).tril(high)


def turn(x, cos, sin, interleaved=False):
    """As a product of complex numbers."""
    count = 2 * cos.shape[-1]
    head, rest = x[..., :count].double(), x[..., count:]
    pairs = head.unflatten(-1, (-1, 2)) if interleaved else head.unflatten(-1, (2, -1)).mT
    turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * torch.complex(cos.double(), sin.double()))
    return torch.cat([(turned if interleaved else turned.mT).flatten(-2).to(x.dtype), rest], -1)


def angle_tables(positions, size, base):
    angles = positions.double()[..., None] / base ** (torch.arange(0, size, 2).double() / size)
    return angles.cos().float(), angles.sin().float()


def deform(x, offset, w, bias=None, stride=(1, 1), padding=(0, 0), dilation=(1, 1), mask=None):
    """Each tap is a sum over all pixels, weighted by a tent around its place."""
    height, width = offset.shape[2:]
    offset = offset.unflatten(1, (-1, *w.shape[2:], 2))
    groups = offset.shape[1]
    y = 0
    for i, j in itertools.product(*map(range, w.shape[2:])):
        rows = (torch.arange(height) * stride[0] - padding[0] + i * dilation[0])[:, None] + offset[:, :, i, j, 0]
        columns = torch.arange(width) * stride[1] - padding[1] + j * dilation[1] + offset[:, :, i, j, 1]
        down = (1 - (rows[..., None] - torch.arange(x.shape[2])).abs()).relu()
        across = (1 - (columns[..., None] - torch.arange(x.shape[3])).abs()).relu()
        tap = torch.einsum("ngpqh,ngpqw,ngchw->ngcpq", down, across, x.unflatten(1, (groups, -1)))
        if mask is not None:
            tap = tap * mask.unflatten(1, (groups, *w.shape[2:]))[:, :, None, i, j]
        y = y + functional.conv2d(tap.flatten(1, 2), w[:, :, i, j, None, None], groups=x.shape[1] // w.shape[1])
    return y if bias is None else y + bias[:, None, None]


def through_dense_grid(x, occupied, w, bias=None):
    grid = x.new_zeros(*occupied.shape, x.shape[1])
    grid[occupied] = x
    return functional.conv3d(grid.movedim(-1, 0), w, bias, padding=1).movedim(0, -1)[occupied]

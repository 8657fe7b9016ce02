"""Runs an image network on overlapping tiles, and fades each into the next, as diffusers does."""

from collections.abc import Callable

from hotgraph import ops
from hotgraph._tensor import GpuTensor

_ROWS, _COLUMNS = 2, 3


def _fade_in(before: GpuTensor, tile: GpuTensor, axis: int, overlap: int) -> GpuTensor:
    size = tile.shape[axis]
    overlap = min(overlap, before.shape[axis], size)
    share = (ops.arange(overlap) / overlap).reshape((-1, 1) if axis == _ROWS else (-1,))
    faded = ops.lerp(before.narrow(axis, before.shape[axis] - overlap, overlap), tile.narrow(axis, 0, overlap), share)
    return ops.cat([faded, tile.narrow(axis, overlap, size - overlap)], axis)


def in_tiles(
    network: Callable[[GpuTensor], GpuTensor], x: GpuTensor, cells: int, cell_in: int, cell_out: int
) -> GpuTensor:
    """A tile is `cells` wide and high, and a quarter of it overlaps the next.

    A cell spans `cell_in` positions of x along each axis, and `cell_out` of the network's result.
    """
    size, step = cells * cell_in, cells * 3 // 4
    if max(x.shape[_ROWS:]) <= size:
        return network(x)
    kept, overlap = step * cell_out, (cells - step) * cell_out
    tops, lefts = (range(0, extent - cell_in + 1, step * cell_in) for extent in x.shape[_ROWS:])

    strips: list[GpuTensor] = []
    above: list[GpuTensor] = []
    for top in tops:
        row: list[GpuTensor] = []
        for left in lefts:
            tile = network(x[:, :, top : top + size, left : left + size])
            if above:
                tile = _fade_in(above[len(row)], tile, _ROWS, overlap)
            row.append(_fade_in(row[-1], tile, _COLUMNS, overlap) if row else tile)
        strips.append(ops.cat([tile[:, :, :kept, :kept] for tile in row], _COLUMNS))
        above = row
    return ops.cat(strips, _ROWS)

"""Rules that move elements about. Each gives None for a value that it cannot take."""

import math

import numpy as np


def transpose(g, x):
    return g.transpose(x, g.random.permutation(x.rank)) if x.rank > 0 else None


def reshape(g, x):
    """Merges two axes, splits one, or adds one of size 1."""
    shape, at = list(x.shape), g.pick(range(x.rank + 1))
    if at + 1 < x.rank and (x.rank > 4 or g.chance()):
        shape[at : at + 2] = [shape[at] * shape[at + 1]]
    elif x.rank > 4:
        return None
    elif at < x.rank and shape[at] > 0:
        factor = g.pick([n for n in range(1, 9) if shape[at] % n == 0])
        shape[at : at + 1] = [factor, shape[at] // factor]
    else:
        shape.insert(at, 1)
    return g.reshape(x, shape)


def sliced(g, x, axis, start, stop, step=1):
    index = (slice(None),) * (axis % x.rank) + (slice(start, stop, step),)
    return g.apply("Slice", [x, *(g.integers([n]) for n in (start, stop, axis, step))], lambda x, *_: x[index], True)


def take_slice(g, x):
    if x.rank == 0:
        return None
    axis = g.axis(x.shape)
    start = g.pick(range(max(x.shape[axis], 1)))
    if g.chance(0.25):
        return sliced(g, x, axis, start, -(2**62), g.pick([-1, -2]))
    return sliced(g, x, axis, start, start + g.pick(range(0 if g.chance(0.2) else 1, 9)), g.pick([1, 1, 2, 3]))


def expand(g, x):
    shape = [g.pick([1, 2, 3, 8]) if size == 1 else size for size in (1, *x.shape)[int(x.rank > 3 or g.chance()) :]]
    return g.apply("Expand", [x, g.integers(shape)], lambda x, _: np.broadcast_to(x, shape), True)


def concatenate(g, x):
    if x.rank == 0:
        return None
    axis, shape = g.axis(x.shape), list(x.shape)
    shape[axis] = g.pick([0, 1, 3, 4])
    alike = [term for term in g.terms if (term.shape, term.kind) == (x.shape, x.kind)]
    parts = [x, g.pick([*alike, x]), g.operand(shape, x.kind)]
    parts = [parts[i] for i in g.random.permutation(g.pick([2, 3]))]
    return g.apply("Concat", parts, lambda *parts: np.concatenate(parts, axis), True, axis=axis)


def gather(g, x):
    if x.rank == 0 or x.shape[axis := g.axis(x.shape)] == 0:
        return None
    shape = g.pick([(), (1,), (5,), *([(2, 3)] if x.rank < 5 else [])])
    indices = g.given(g.random.integers(-x.shape[axis], x.shape[axis], shape), g.chance())
    return g.apply("Gather", [x, indices], lambda x, indices: x.take(indices, axis), True, axis=axis)


def pad(g, x):
    if x.value.size == 0 or x.rank == 0:
        return None
    widths = g.random.integers(0, 3, (x.rank, 2))
    widths[: g.pick([0, 2, 2])] = 0
    mode = g.pick(["constant", "constant", "edge"])
    return g.apply("Pad", [x, g.integers(widths.T.ravel())], lambda x, _: np.pad(x, widths, mode), True, mode=mode)


def shuffle(g, x):
    """Pixel shuffle or unshuffle as exporters spell them, and at times a permutation that only resembles them."""
    if x.rank != 4:
        return None
    n, c, h, w = x.shape
    if c % 4 == 0 and g.chance(0.7):
        split, order = g.pick(
            [([n, c // 4, 2, 2, h, w], [0, 1, 4, 2, 5, 3]), ([n, 2, 2, c // 4, h, w], [0, 3, 4, 1, 5, 2])]
        )
        shape = [n, c // 4, 2 * h, 2 * w]
    elif h % 2 == w % 2 == 0:
        split, order = [n, c, h // 2, 2, w // 2, 2], g.pick([[0, 1, 3, 5, 2, 4], [0, 3, 5, 1, 2, 4]])
        shape = [n, 4 * c, h // 2, w // 2]
    else:
        return None
    return g.reshape(g.transpose(g.reshape(x, split), g.random.permutation(6) if g.chance(0.2) else order), shape)


def flatten_by_shape(g, x):
    """A reshape whose target is computed from the shape."""
    if x.rank < 2 or x.value.size == 0:
        return None
    first = sliced(g, g.apply("Shape", [x], lambda x: np.array(x.shape)), 0, 0, 1)
    target = g.apply("Concat", [first, g.integers([-1])], lambda *parts: np.concatenate(parts), axis=0)
    return g.apply("Reshape", [x, target], lambda x, _: x.reshape(len(x), math.prod(x.shape[1:])), True)


RULES = [
    transpose,
    transpose,
    reshape,
    reshape,
    take_slice,
    expand,
    concatenate,
    gather,
    pad,
    shuffle,
    flatten_by_shape,
]

"""Small seeded ONNX graphs, each with the results that float64 NumPy gives for it."""

import numpy as np

from . import arithmetic, layers, movement
from .graph import Graph

RULES = [*arithmetic.RULES, *layers.RULES, *movement.RULES]
# Sizes of 1 and 0 are where rules go wrong, and multiples of 4 are what heads, groups and shuffles need.
SIZES = [1, 1, 1, 2, 2, 3, 4, 4, 4, 5, 6, 8, 8, 12, 16, 17]
MOST_ELEMENTS = 20_000


def random_graph(seed):
    """Gives the model, its feeds, and the expected outputs."""
    g = Graph(seed)
    shape = [g.pick(SIZES) for _ in range(g.pick([0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5]))]
    while np.prod(shape) > 2000:
        shape[np.argmax(shape)] //= 2
    if shape and g.chance(0.05):
        shape[g.axis(shape)] = 0
    terms = [g.operand(shape, g.pick([float] * 7 + [int]), fed=True)]
    for _ in range(g.pick(range(1, 11))):
        x = terms[-1] if g.chance(0.75) else g.pick(terms)
        while (y := g.pick(RULES)(g, x)) is None:
            pass
        if y.value.size <= MOST_ELEMENTS:
            terms.append(g.bounded(y))
    # Any value may be an output too, also one from the middle of a pattern.
    return g.finish([terms[-1], *(term for term in g.terms if g.chance(0.05))])

"""A graph under construction, in which every value is known."""

from dataclasses import dataclass

import numpy as np

from support import make_model, node

STORED = {"f": np.float32, "i": np.int64, "b": np.bool_}


@dataclass(frozen=True, eq=False)
class Term:
    name: str
    value: np.ndarray
    exact: bool  # Whether float32 arithmetic gives this very value, so that comparing or rounding it is safe.

    @property
    def shape(self):
        return self.value.shape

    @property
    def rank(self):
        return self.value.ndim

    @property
    def kind(self):
        return {"f": float, "i": int, "b": bool}[self.value.dtype.kind]

    @property
    def stored(self):
        return self.value.astype(STORED[self.value.dtype.kind])


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.feeds, self.constants, self.terms = [], {}, {}, []

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def axis(self, shape):
        return self.pick(range(-len(shape), len(shape)))

    def given(self, value, fed=False):
        """An initializer or an input with these values."""
        name, value = f"given{len(self.feeds) + len(self.constants)}", np.asarray(value)
        term = Term(name, value.astype(np.float32).astype(np.float64) if value.dtype.kind == "f" else value, True)
        (self.feeds if fed else self.constants)[name] = term.stored
        return term

    def integers(self, values):
        return self.given(np.array(values, np.int64))

    def operand(self, shape, kind=float, scale=1.0, fed=None):
        """Floats are quarters before they are scaled, so that they tie often."""
        values = self.random.integers(-8, 9, tuple(shape))
        values = values * (scale / 4) if kind is float else values > 0 if kind is bool else values
        return self.given(values, self.chance(0.25) if fed is None else fed)

    def partner(self, x, kind=None):
        """Something that broadcasts to x: a value of the graph, a number, a vector along an axis, or a tensor."""
        kind = kind or x.kind
        earlier = [term for term in self.terms if term.kind is kind and _broadcasts_to(term.shape, x.shape)]
        if earlier and self.chance(0.4):
            return self.pick(earlier)
        if x.rank == 0 or self.chance(0.25):
            return self.given(kind(self.pick([0, 1, 1, 2, -1, 0.5]))) if self.chance() else self.operand((), kind)
        if self.chance():
            axis = self.axis(x.shape) % x.rank
            return self.operand([x.shape[axis]] + [1] * (x.rank - axis - 1), kind)
        return self.operand([size if self.chance(0.8) else 1 for size in x.shape], kind)

    def apply(self, op, inputs, reference, exact=False, **attributes):
        """Adds a node. Inputs may be numbers, or None. `exact` says that the operator itself does not round."""
        inputs = [x if x is None or isinstance(x, Term) else self.given(x) for x in inputs]
        value = np.asarray(reference(*(None if x is None else x.value for x in inputs)))
        exact = value.dtype.kind != "f" or (exact and all(x is None or x.exact for x in inputs))
        self.terms.append(Term(f"{op}{len(self.nodes)}", value, exact))
        self.nodes.append(node(op, [x.name if x else "" for x in inputs], [self.terms[-1].name], **attributes))
        return self.terms[-1]

    def add(self, a, b):
        return self.apply("Add", [a, b] if self.chance() else [b, a], np.add)

    def multiply(self, a, b):
        return self.apply("Mul", [a, b] if self.chance() else [b, a], np.multiply)

    def reshape(self, x, shape):
        return self.apply("Reshape", [x, self.integers(shape)], np.reshape, True, allowzero=1)

    def transpose(self, x, order):
        return self.apply("Transpose", [x], lambda x: x.transpose(order), True, perm=[int(axis) for axis in order])

    def bounded(self, x):
        """Keeps magnitudes near 1, so that one tolerance serves every graph."""
        largest = np.abs(x.value).max(initial=0) if x.kind is not bool else 0
        if x.kind is int and largest > 20:
            return self.apply("Mod", [x, 7], np.mod)
        return self.multiply(x, 2.0 ** -int(np.log2(largest))) if x.kind is float and largest > 8 else x

    def finish(self, outputs):
        declared = {term.name: term.stored for term in outputs}
        model = make_model(self.nodes, self.feeds, declared, self.constants)
        return model, self.feeds, {term.name: term.value for term in outputs}


def _broadcasts_to(shape, target):
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))

"""Small models that the tests of the API share, with their results in NumPy."""

import numpy as np

import hotgraph as hg
from support import make_model, node

WIDTH, CLASSES, VOCABULARY = 24, 10, 50

_random = np.random.default_rng(0)
WEIGHT = _random.standard_normal((WIDTH, CLASSES), np.float32)
BIAS = _random.standard_normal(CLASSES, np.float32)
TABLE = _random.standard_normal((VOCABULARY, WIDTH), np.float32)


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)


def dense_model():
    """x [batch, WIDTH] gives y = relu(x WEIGHT + BIAS), and total = the sum of each row of x."""
    nodes = [
        node("MatMul", "x weight", "product", name="project"),
        node("Add", "product bias", "shifted", name="shift"),
        node("Relu", "shifted", "y", name="rectify"),
        node("ReduceSum", "x last", "total", keepdims=0, name="add_up"),
    ]
    constants = {"weight": WEIGHT, "bias": BIAS, "last": np.array([1])}
    return make_model(nodes, {"x": rows(1)}, "y total", constants, dims={"x": ["batch", WIDTH]}).SerializeToString()


def dense(x):
    return np.maximum(np.asarray(x, np.float64) @ WEIGHT + BIAS, 0)


def embedding_model():
    """ids and mask [batch, length] give y = TABLE[ids], with zeros where mask is 0."""
    nodes = [
        node("Gather", "table ids", "vectors", name="look_up"),
        node("Cast", "mask", "keep", to=1),
        node("Unsqueeze", "keep last", "column"),
        node("Mul", "vectors column", "y"),
    ]
    feeds = dict.fromkeys(("ids", "mask"), np.zeros((1, 1), np.int64))
    dims = dict.fromkeys(feeds, ("batch", "length"))
    return make_model(nodes, feeds, "y", {"table": TABLE, "last": np.array([2])}, dims=dims).SerializeToString()


def load_identity(runtime, example):
    """x gives y = x, in the type and shape of the example."""
    model = make_model([node("Identity", "x", "y")], {"x": example}, "y")
    return hg.load(model.SerializeToString(), device=runtime)


class Foreign:
    """An array of some other library, which speaks only DLPack."""

    def __init__(self, array, device=None):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device or self.array.__dlpack_device__()

"""Work that would hold the GPU for long is cut into several dispatches. On the emulator, that is from 20 MFLOP on."""

from functools import partial

import numpy as np
import pytest

import hotgraph as hg
from hotgraph._selftest.cases.attention import attend
from hotgraph._selftest.cases.windows import convolve
from hotgraph._selftest.compare import assert_close
from metal import emulator
from support import load_checked, make_model, node

PADS = {"pads": [1, 1, 1, 1]}
HEADS = (1, 4, 205, 64)
EARLIER = np.where(np.tri(205), 0, -np.inf)


def normal(shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def assert_is_cut(runtime, operator, attributes, formula, arrays, dtype=np.float32):
    """Gives the plan as text."""
    feeds = dict(zip("abc", arrays, strict=False))
    model = make_model([node(operator, " ".join(feeds), "y", **attributes)], feeds, "y", opset=23)
    with load_checked(model, runtime) as session:
        assert_close(session.run(feeds)["y"], np.dtype(dtype), formula(*map(np.float64, arrays)), 1e-5)
    with hg.load(model.SerializeToString(), device=runtime) as session:
        session.run(feeds)
        with emulator.counting() as counts:
            session.run(feeds)
        assert counts.dispatches >= len(session.explain().steps) + 2
        assert counts.command_buffers == 1
        return str(session.explain())


@pytest.mark.parametrize(
    ("operator", "attributes", "formula", "shapes"),
    [
        pytest.param("MatMul", {}, np.matmul, [(2, 333, 250), (2, 250, 130)], id="product"),
        pytest.param("MatMul", {}, np.matmul, [(75, 8200), (8200, 37)], id="split product"),
        pytest.param("Conv", PADS, partial(convolve, **PADS), [(2, 40, 23, 29), (43, 40, 3, 3)], id="convolution"),
        pytest.param("Attention", {}, attend, [HEADS] * 3, id="attention"),
        pytest.param("Attention", {"is_causal": 1}, partial(attend, mask=EARLIER), [HEADS] * 3, id="causal"),
    ],
)
def test_the_pieces_make_the_whole(runtime, operator, attributes, formula, shapes):
    assert_is_cut(runtime, operator, attributes, formula, normal(shapes))


@pytest.mark.parametrize(
    ("kernel", "groups", "shapes"),
    [
        ("direct", 3, [(3, 9, 57, 61), (9, 3, 3, 3)]),
        ("depthwise", 23, [(3, 23, 57, 61), (23, 1, 3, 3)]),
        ("patch", 1, [(3, 40, 57, 61), (7, 40, 3, 3)]),
    ],
)
def test_every_kind_of_convolution_is_cut(runtime, kernel, groups, shapes):
    attributes = {**PADS, "group": groups}
    assert kernel in assert_is_cut(runtime, "Conv", attributes, partial(convolve, **attributes), normal(shapes))


@pytest.mark.parametrize(
    ("kernel", "operator", "attributes", "dtype", "shapes"),
    [
        ("integer matmul", "MatMul", {}, np.int32, [(2, 101, 150), (150, 103)]),
        ("int8 direct", "ConvInteger", {**PADS, "group": 3}, np.int8, [(3, 9, 57, 61), (9, 3, 3, 3)]),
    ],
)
def test_integer_products_are_cut(runtime, kernel, operator, attributes, dtype, shapes):
    formula = partial(convolve, **attributes) if attributes else np.matmul
    arrays = [(20 * array).astype(dtype) for array in normal(shapes)]
    assert kernel in assert_is_cut(runtime, operator, attributes, formula, arrays, np.int32)

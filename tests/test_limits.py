"""Small files that ask for huge things, and large graphs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from support import load_checked, make_model, node
from test_ml_operators import model_of, old_forest

X = np.ones(1, np.float32)
HUGE = np.array([1 << 16, 1 << 16])


EXPANSIONS = {
    "fill": ([node("ConstantOfShape", "shape", "large")], {"shape": HUGE}),
    "expand": ([node("Expand", "w shape", "large")], {"w": X, "shape": HUGE}),
    "tile": ([node("Tile", "w shape", "large")], {"w": np.ones((1, 1), np.float32), "shape": HUGE}),
    "pad": ([node("Pad", "w pads", "large")], {"w": X, "pads": [0, 1 << 32]}),
    "range": ([node("Range", "zero end one", "large")], {"zero": X[0] - 1, "end": X[0] * 2**32, "one": X[0]}),
    "outer product": ([node("MatMul", "a b", "large")], {"a": X.repeat(1 << 16)[:, None], "b": [X.repeat(1 << 16)]}),
}


@pytest.mark.parametrize(("nodes", "constants"), EXPANSIONS.values(), ids=EXPANSIONS)
@pytest.mark.parametrize(
    "reader", [[node("Add", "x large", "y")], [node("ReduceSum", "large", "y")]], ids=["add", "sum"]
)
def test_a_constant_out_of_all_proportion_is_refused(runtime, nodes, constants, reader):
    with pytest.raises(hg.ModelError, match=r"would be made from only \d+ stored elements"):
        load_checked(make_model(nodes + reader, {"x": X}, {"y": X}, constants), runtime)


def test_a_shape_is_not_computed_from_a_huge_constant(runtime):
    nodes = [node("Shape", "x", "shape"), node("Expand", "one shape", "ones"), node("Cast", "ones", "counts", to=7)]
    nodes += [node("ReduceSum", "counts", "total"), node("Reshape", "x total", "y")]
    model = make_model(nodes, {"x": X}, {"y": X}, {"one": X}, dims={"x": [1 << 32]})
    with pytest.raises(hg.ModelError, match="would be made from only"):
        load_checked(model, runtime)


def test_tensors_past_the_largest_rank_or_size_are_refused(runtime):
    for shape, message in (([1] * 13, "more than 12 axes"), ([1 << 24, 1 + (1 << 24)], "too many elements")):
        declared = make_model([node("Relu", "x", "y")], {"x": X}, {"y": X}, dims={"x": shape})
        computed = make_model([node("Expand", "x shape", "y")], {"x": X}, {"y": X}, {"shape": shape})
        for model in (declared, computed):
            with pytest.raises((hg.ModelError, hg.UnsupportedError), match=message):
                load_checked(model, runtime)


def test_hundreds_of_tensors_alive_at_once_share_a_tight_arena(runtime):
    """Each second sum waits until the end, while the first sums between them come and go."""
    random = np.random.default_rng(0)
    x = random.integers(0, 9, 1000)
    lengths = random.integers(1, 1000, 300)
    nodes, constants = [], {"zero": [0], "axis": np.int64(0)}
    for i, length in enumerate(lengths):
        constants[f"length{i}"] = [length]
        nodes += [node("Slice", f"x zero length{i}", f"part{i}"), node("CumSum", f"part{i} axis", f"once{i}")]
        nodes.append(node("CumSum", f"once{i} axis", f"twice{i}"))
    nodes.append(node("Concat", [f"twice{i}" for i in range(len(lengths))], "y", axis=0))
    session = load_checked(make_model(nodes, {"x": x}, {"y": x}, constants), runtime)
    assert_array_equal(session.run({"x": x})["y"], np.concatenate([x[:n].cumsum().cumsum() for n in lengths]))
    (plan,) = session.explain().segments
    assert plan.peak_live_bytes <= plan.arena_bytes <= 1.05 * plan.peak_live_bytes


def test_filters_with_too_many_taps_are_refused(runtime):
    size = [1, 1, 1025, 1024]
    model = make_model([node("Conv", "x w", "y")], {"x": X, "w": X}, {"y": X}, dims={"x": size, "w": size})
    with pytest.raises(hg.ModelError, match="more than 1048576 taps"):
        load_checked(model, runtime)


def test_a_forest_with_too_many_targets_is_refused(runtime):
    forest = old_forest(n_targets=1 << 30)
    with pytest.raises(hg.UnsupportedError, match="105 nodes with 1073741824 targets"):
        load_checked(model_of("TreeEnsembleRegressor", [np.ones((1, 5), np.float32)], forest)[0], runtime)

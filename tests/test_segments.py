"""Shapes and branches that depend on values."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import hotgraph as hg
from support import load_checked, make_model, node

X = np.arange(12, dtype=np.float32) - 5
YES, NO = np.array(True), np.array(False)


def branch(nodes, outputs, **constants):
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    return helper.make_graph(nodes, "branch", [], results, weights)


def choose(condition, outputs, then_branch, else_branch):
    return node("If", condition, outputs, then_branch=then_branch, else_branch=else_branch)


def assert_gives(session, feeds, **expected):
    """Runs often enough to cover a replay too."""
    for _ in range(3):
        results = session.run(feeds)
        for name, want in expected.items():
            np.testing.assert_array_equal(results[name], want, strict=True)


def plans_compiled(runtime):
    return runtime.stats()["plans_compiled"]


def test_if_on_an_input_needs_one_plan_for_each_branch(own_runtime):
    nodes = [choose("c", "y", branch([node("Neg", "x", "a")], "a"), branch([node("Add", "x x", "a")], "a"))]
    session = load_checked(make_model(nodes, {"c": YES, "x": X}, {"y": X}), own_runtime)
    for shift in range(2):
        assert_gives(session, {"c": YES, "x": X + shift}, y=-(X + shift))
        assert_gives(session, {"c": NO, "x": X + shift}, y=2 * (X + shift))
    assert plans_compiled(own_runtime) == 2


def test_if_on_a_computed_value_is_keyed_by_the_condition_alone(own_runtime):
    nodes = [
        node("ReduceSum", "x", "total", keepdims=0),
        node("Greater", "total zero", "c"),
        choose("c", "y z", branch([node("Mul", "x total", "a")], "a x"), branch([], "own total", own=np.float32([7]))),
    ]
    session = load_checked(make_model(nodes, {"x": X}, {"y": X, "z": X}, {"zero": np.float32(0)}), own_runtime)
    for x in (X, X + 1):
        assert_gives(session, {"x": x}, y=x * x.sum(), z=x)
        assert_gives(session, {"x": -x}, y=np.float32([7]), z=-x.sum())
    assert plans_compiled(own_runtime) == 3


def test_if_on_a_shape_needs_no_second_segment(own_runtime):
    """This is how x.squeeze(1) is exported for a dynamic axis. The branch that is not taken could not be traced."""
    nodes = [
        node("Shape", "x", "channels", start=1, end=2),
        node("Equal", "channels one", "mono"),
        choose("mono", "y", branch([node("Squeeze", "x one", "a")], "a"), branch([node("Identity", "x", "b")], "b")),
        node("Shape", "y", "shape"),
    ]
    model = make_model(nodes, {"x": X}, {"y": X, "shape": np.int64(0)}, {"one": [1]}, dims={"x": [2, "channels", None]})
    session = load_checked(model, own_runtime)
    assert_gives(session, {"x": X.reshape(2, 1, 6)}, y=X.reshape(2, 6), shape=np.array([2, 6]))
    assert_gives(session, {"x": X.reshape(2, 2, 3)}, y=X.reshape(2, 2, 3), shape=np.array([2, 2, 3]))
    assert plans_compiled(own_runtime) == 2


def test_if_on_a_constant(runtime):
    nodes = [choose("c", "y", branch([node("Reshape", "w bad", "a")], "a"), branch([node("Add", "x w", "b")], "b"))]
    model = make_model(nodes, {"x": X}, {"y": X}, {"c": NO, "w": X, "bad": [5]})
    assert_gives(load_checked(model, runtime), {"x": X}, y=2 * X)


def test_nested_if_with_nonzero_inside(runtime):
    positives = branch(
        [
            node("Relu", "doubled", "kept"),
            node("NonZero", "kept", "places"),
            node("Gather", "doubled places", "picked"),
        ],
        "picked",
    )
    outer = branch(
        [
            node("Add", "x x", "doubled"),
            node("ReduceMax", "doubled", "largest", keepdims=0),
            node("Greater", "largest zero", "any"),
            choose("any", "inner", positives, branch([], "largest")),
        ],
        "inner",
    )
    nodes = [choose("c", "chosen", outer, branch([], "x")), node("Neg", "chosen", "y")]
    session = load_checked(make_model(nodes, {"c": YES, "x": X}, {"y": X}, {"zero": np.float32(0)}), runtime)
    for x in (X, X[::-1] - 3):
        assert_gives(session, {"c": YES, "x": x}, y=-2 * x[x > 0][None])
        assert_gives(session, {"c": NO, "x": x}, y=-x)
        assert_gives(session, {"c": YES, "x": x - 9}, y=-2 * (x - 9).max())


def test_reshape_fed_by_an_input_follows_its_value(own_runtime):
    nodes = [node("Reshape", "x shape", "r"), node("Transpose", "r", "y")]
    session = load_checked(make_model(nodes, {"x": X, "shape": np.array([3, 4])}, {"y": X}), own_runtime)
    for shape in ([3, 4], [2, 6], [3, 4]):
        assert_gives(session, {"x": X, "shape": np.array(shape)}, y=X.reshape(shape).T)
    assert plans_compiled(own_runtime) == 2
    with pytest.raises(hg.InputError, match=r"Reshape.*\[12\].*\[5, 5\]"):
        session.run({"x": X, "shape": np.array([5, 5])})
    assert_gives(session, {"x": X, "shape": np.array([-1, 1])}, y=X[None])


def test_nonzero_is_keyed_by_its_count(own_runtime):
    session = load_checked(make_model([node("NonZero", "x", "y")], {"x": X[:4]}, "y"), own_runtime)
    for values in ([1, 0, 0, 2], [0, 3, 4, 0], [0, 0, 0, 0], [5, 6, 0, 0]):
        assert_gives(session, {"x": np.float32(values)}, y=np.array(np.nonzero(values)))
    assert plans_compiled(own_runtime) == 3


def test_independent_reads_share_a_segment(own_runtime):
    nodes = [
        node("NonZero", "x", "a"),
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "b"),
        node("Concat", "a b", "y", axis=1),
    ]
    session = load_checked(make_model(nodes, {"x": X}, "y"), own_runtime)
    assert_gives(session, {"x": X}, y=np.hstack([np.nonzero(X), np.nonzero(X > 0)]))
    assert plans_compiled(own_runtime) == 2


def test_shapes_cross_segments(runtime):
    """The target mixes an earlier segment's shape with a computed value, and `spread` is too long to fold at once."""
    nodes = [
        node("Shape", "x", "length"),
        node("Expand", "length hundred", "spread"),
        node("Cast", "rows", "count", to=TensorProto.INT64),
        node("Reshape", "x open", "column"),
        node("Tile", "count one", "again"),
        node("ConstantOfShape", "again", "zeros"),
        node("Shape", "zeros", "width"),
        node("ReduceMax", "spread", "longest"),
        node("Concat", "longest width", "target", axis=0),
        node("Expand", "column target", "y"),
    ]
    constants = {"hundred": [100], "open": [-1, 1], "one": [1]}
    model = make_model(nodes, {"x": X, "rows": X[:1]}, {"y": X}, constants, dims={"x": ["n"]})
    session = load_checked(model, runtime)
    for x, count in ((X, 2), (X[:5], 2), (X, 3)):
        assert_gives(session, {"x": x, "rows": np.float32([count])}, y=np.tile(x[:, None], count))


def test_outputs_that_are_not_asked_for_are_not_computed(runtime):
    nodes = [node("Neg", "x", "y"), node("NonZero", "x", "places"), node("Reshape", "places bad", "z")]
    session = load_checked(make_model(nodes, {"x": X}, {"y": X, "z": np.int64(0)}, {"bad": [5]}), runtime)
    np.testing.assert_array_equal(session.run({"x": X}, outputs=["y"])["y"], -X)
    with pytest.raises(hg.InputError, match="Reshape"):
        session.run({"x": X})


def test_an_initializer_that_is_an_input_is_a_default(runtime):
    w = X.reshape(4, 3)
    nodes = [node("Transpose", "w", "t"), node("MatMul", "x t", "y")]
    session = load_checked(make_model(nodes, {"x": X[:3], "w": w}, {"y": X}, {"w": w}), runtime)
    for _ in range(2):
        assert_gives(session, {"x": X[:3]}, y=w @ X[:3])
        assert_gives(session, {"x": X[:3], "w": w + 1}, y=(w + 1) @ X[:3])

"""A model's own functions."""

import numpy as np
import pytest
from onnx import AttributeProto, helper

import hotgraph as hg
from control_support import NO, YES, assert_agrees, assert_same, graph, model_of
from support import load_checked, node

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 4 - 3


def function(name, inputs, nodes, outputs, *attributes, opset=20, overload=None, **defaults):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    protos = [helper.make_attribute(key, value) for key, value in defaults.items()]
    arguments = ("local", name, inputs.split(), outputs.split(), nodes, imports, attributes, protos)
    return helper.make_function(*arguments, overload=overload)


def call(name, inputs, outputs, overload="", **attributes):
    return node(name, inputs, outputs, domain="local", overload=overload, **attributes)


def referring(inner, **references):
    """Gives a node float attributes that stand for its function's."""
    for name, outer in references.items():
        inner.attribute.add(name=name, ref_attr_name=outer, type=AttributeProto.FLOAT)
    return inner


def calling(nodes, outputs, *functions):
    return model_of(graph("x:float[2,3,4]", nodes, outputs), functions=functions)


def test_attributes_pass_through_calls_and_have_defaults(runtime):
    leaky = function("Leaky", "x", [referring(node("LeakyRelu", "x", "y"), alpha="slope")], "y", "slope")
    nodes = [
        referring(call("Leaky", "x", "a"), slope="first"),
        referring(node("Constant", "", "b"), value_float="shift"),
    ]
    outer = function("Outer", "x", [*nodes, node("Add", "a b", "y")], "y", "first", shift=5.0)
    calls = [call("Outer", "x", "p", first=0.5, shift=1.0), call("Outer", "x", "q", first=2.0), call("Leaky", "x", "r")]
    assert_agrees(calling(calls, "p:float q:float r:float", leaky, outer), runtime, {"x": X})


def test_a_reference_inside_a_branch(runtime):
    then = graph("", [referring(node("Elu", "x", "a"), alpha="alpha")], "a:float")
    otherwise = graph("", [node("Neg", "x", "b")], "b:float")
    either = function("Either", "c x", [node("If", "c", "y", then_branch=then, else_branch=otherwise)], "y", "alpha")
    calls = [call("Either", "c v", "w", alpha=3.0), call("Either", "c w", "z", alpha=0.5)]
    model = model_of(graph("c:bool[] v:float", calls, "z:float"), functions=[either])
    assert_agrees(model, runtime, {"c": YES, "v": X}, {"c": NO, "v": X})


def test_overloads_and_inputs_and_outputs_that_are_left_out(runtime):
    clip = function("F", "x low high", [node("Clip", "x low high", "y"), node("Neg", "y", "z")], "y z", overload="clip")
    square = function("F", "x", [node("Mul", "x x", "y")], "y")
    calls = [
        node("ReduceMean", "x", "mean", keepdims=0),
        call("F", "x _ mean", "_ a", "clip"),
        call("F", "x mean", "b", "clip"),
    ]
    session = load_checked(calling([*calls, call("F", "x", "c")], "a b c", clip, square), runtime)
    assert_same(list(session.run({"x": X}).values()), [-np.minimum(X, X.mean()), np.maximum(X, X.mean()), X * X])


def test_a_function_has_its_own_opset(runtime):
    """Until opset 13, Softmax took all the axes from `axis` on."""
    old = function("Old", "x", [node("Softmax", "x", "y")], "y", opset=11)
    session = load_checked(calling([call("Old", "x", "a"), node("Softmax", "x", "b")], "a b", old), runtime)
    expected = [np.exp(X) / np.exp(X).sum(axes, keepdims=True) for axes in ((1, 2), 2)]
    assert_same(list(session.run({"x": X}).values()), expected)


def test_a_node_is_named_after_its_call(runtime):
    lacking = function("F", "x", [node("Frobnicate", "x", "y", name="inner")], "y")
    calls = [helper.make_node("F", ["x"], ["y"], name="block", domain="local")]
    with pytest.raises(hg.UnsupportedError, match=r"Frobnicate.*node 'block/inner'"):
        load_checked(calling(calls, "y", lacking), runtime)


def chain(length, calls):
    """Each function calls the next several times."""
    functions = [
        function(f"F{level}", "v0", [call(f"F{level + 1}", f"v{i}", f"v{i + 1}") for i in range(calls)], f"v{calls}")
        for level in range(length)
    ]
    return [*functions, function(f"F{length}", "x", [node("Neg", "x", "y")], "y")]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([*chain(2, 1)[:2], function("F2", "x", [call("F1", "x", "y")], "y")], "the function 'F1' calls itself"),
        (chain(40, 2), "expand to more than 1048576 nodes"),
        (chain(100, 1), "nested more than 64 deep"),
        ([function("F0", "", [], "y")], "wrong number of inputs"),
        ([function("F0", "v", [node("Add", "v x", "y")], "y")], "'x' is undefined"),
    ],
)
def test_functions_that_are_refused(runtime, functions, message):
    with pytest.raises(hg.ModelError, match=message):
        load_checked(calling([call("F0", "x", "y")], "y", *functions), runtime)


def test_many_nested_calls(runtime):
    assert_same(load_checked(calling([call("F0", "x", "y")], "y", *chain(3, 3)), runtime).run({"x": X})["y"], -X)

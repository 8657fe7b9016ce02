"""Sequences and optional values."""

import json

import numpy as np
import pytest
from onnx import helper

import hotgraph as hg
from control_support import NO, YES, assert_agrees, assert_same, declare, graph, model_of
from hotgraph._cli import main as command
from support import load_checked, node

X = np.arange(70, dtype=np.float32).reshape(2, 7, 5)
RAGGED = [X[:, :2], X[:, 2:4], X[:, :0], X[:, 4:]]


@pytest.mark.parametrize(
    ("split", "attributes"),
    [
        (None, {}),
        (None, {"axis": -2, "keepdims": 0}),
        (3, {"axis": 1}),
        (9, {"axis": 1}),
        ([2, 2, 0, 3], {"axis": 1}),
    ],
)
def test_split_to_sequence(runtime, split, attributes):
    constants = {} if split is None else {"split": split}
    main = graph("x:float", [node("SplitToSequence", ["x", *constants], "y", **attributes)], "y:float*", **constants)
    assert_agrees(model_of(main), runtime, {"x": X})


@pytest.mark.parametrize(
    ("items", "attributes"),
    [(RAGGED, {"axis": 1}), ([X, -X, X + 1], {"axis": -1}), ([X, -X], {"axis": -2, "new_axis": 1}), ([X], {"axis": 0})],
)
def test_concat_from_sequence(runtime, items, attributes):
    main = graph("xs:float*", [node("ConcatFromSequence", "xs", "y", **attributes)], "y:float")
    assert_agrees(model_of(main), runtime, {"xs": [np.ascontiguousarray(item) for item in items]})


def editing():
    """Three edits of one sequence, which must not see each other."""
    nodes = [
        node("SequenceInsert", "xs w", "base"),
        node("SequenceInsert", "base x", "a"),
        node("SequenceInsert", "base w at", "b"),
        node("SequenceErase", "base at", "c"),
        node("SequenceInsert", "base w", "d"),
        node("SequenceErase", "a", "e"),
        node("SequenceAt", "a at", "item"),
        node("SequenceLength", "c", "length"),
    ]
    outputs = "base:float* a:float* b:float* c:float* d:float* e:float* item:float length:int64"
    return model_of(graph("xs:float* x:float at:int64[]", nodes, outputs, w=-X))


def test_edits(runtime):
    cases = [([X[0], X[1]], 1), ([X[0], X[1]], -3), ([], 0)]
    assert_agrees(editing(), runtime, *({"xs": xs, "x": X[0, 0], "at": np.array(at)} for xs, at in cases))


def test_a_sequence_on_the_device_gives_copies(runtime):
    item = runtime.tensor(X[0])
    results = load_checked(editing(), runtime).run({"xs": (item, X[1].T), "x": X[0, 0], "at": 0})
    item.copy_from(-X[0])
    assert_same([tensor.numpy() for tensor in results["base"]], [X[0], X[1].T, -X])
    assert_same(results["item"].numpy(), X[0])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"xs": [X], "at": 3}, "position 3 is out of range for a sequence of 2"),
        ({"xs": [X], "at": -4}, "position -4 is out of range"),
        ({"xs": X, "at": 0}, "'xs': expected a list of float32.*given ndarray"),
        ({"xs": [X.astype(int)], "at": 0}, "'xs': expected a sequence of float32, given one with int64"),
        ({"at": 0}, "missing input 'xs'"),
    ],
)
def test_unfit_sequences(runtime, feeds, message):
    with pytest.raises(hg.InputError, match=message):
        load_checked(editing(), runtime).run({"x": X, **feeds})


def test_declarations(runtime):
    session = load_checked(editing(), runtime)
    assert [info.is_sequence for info in session.inputs + session.outputs[-3:]] == [
        True,
        False,
        False,
        True,
        False,
        False,
    ]
    with pytest.raises(hg.InputError, match="bind has no fixed buffers for a sequence"):
        session.bind({"xs": [X], "x": X, "at": 0})


def test_the_command_feeds_one_tensor_and_lists_each_result(device, tmp_path, capsys):
    main = graph("xs:float[2]* x:float[3]", [node("SequenceInsert", "xs x", "ys")], "ys:float*")
    (tmp_path / "model.onnx").write_bytes(model_of(main).SerializeToString())
    assert command(["run", str(tmp_path / "model.onnx"), "--device", device, "--json"]) == 0
    outputs = json.loads(capsys.readouterr().out)["outputs"]
    assert [(output["name"], output["shape"]) for output in outputs] == [("ys[0]", [2]), ("ys[1]", [3])]


def test_a_sequence_is_no_tensor(runtime):
    with pytest.raises(hg.ModelError, match=r"Relu.*takes tensors, but is given a sequence"):
        load_checked(model_of(graph("xs:float*", [node("Relu", "xs", "y")], "y")), runtime)
    with pytest.raises(hg.InputError, match="needs a sequence, but is given a tensor"):
        load_checked(model_of(graph("x:float", [node("SequenceLength", "x", "y")], "y")), runtime).run({"x": X})


def test_a_list_that_a_loop_fills_in_a_branch(runtime):
    keep = graph("", [node("SequenceInsert", "list row", "longer")], "longer:float*")
    skip = graph("", [node("Identity", "list", "same")], "same:float*")
    nodes = [
        node("SequenceAt", "rows i", "row"),
        node("ReduceMax", "row", "peak", keepdims=0),
        node("Greater", "peak bound", "high"),
        node("If", "high", "next", then_branch=keep, else_branch=skip),
        node("Identity", "go", "again"),
    ]
    body = graph("i:int64[] go:bool[] list:float*", nodes, "again:bool[] next:float*")
    main_nodes = [
        node("SplitToSequence", "x", "rows", axis=1),
        node("SequenceLength", "rows", "n"),
        node("SequenceEmpty", "", "none"),
        node("Loop", "n yes none", "kept", body=body),
        node("ConcatFromSequence", "kept", "y", axis=1),
    ]
    model = model_of(graph("x:float bound:float[]", main_nodes, "y:float", yes=YES))
    session = assert_agrees(model, runtime, *({"x": X, "bound": np.array(b, np.float32)} for b in (0, 55)))
    with pytest.raises(hg.InputError, match="the sequence is empty"):
        session.run({"x": X, "bound": 99})


@pytest.mark.parametrize("end", [0, -1])
def test_a_queue_and_a_stack(runtime, end):
    nodes = [
        node("Cast", "i", "item", to=1),
        node("SequenceErase", "list end", "shorter"),
        node("SequenceInsert", "shorter item", "next"),
        node("Identity", "go", "again"),
    ]
    body = graph("i:int64[] go:bool[] list:float*", nodes, "again:bool[] next:float*", end=end)
    main = graph("xs:float*", [node("Loop", "n yes xs", "y", body=body)], "y:float* xs:float*", n=9, yes=YES)
    assert_agrees(model_of(main), runtime, {"xs": list(X[0])})


def test_sequence_map(runtime):
    nodes = [node("Mul", "a b", "ab"), node("Add", "ab c", "sum"), node("Shape", "a", "shape")]
    body = graph("a:float b:float c:float", nodes, "sum:float shape:int64")
    main = graph(
        "xs:float* z:float", [node("SequenceMap", "xs z xs", "ys shapes", body=body)], "ys:float* shapes:int64*"
    )
    items = [np.ascontiguousarray(item) for item in RAGGED]
    assert_agrees(model_of(main), runtime, {"xs": items, "z": X[0, 0]}, {"xs": [], "z": X[0, 0]})


@pytest.mark.parametrize(("kind", "value"), [("float", X), ("float*", [X, X[0]]), ("float*", [])])
def test_optional_inputs_and_outputs(runtime, kind, value):
    full = graph("", [node("OptionalGetElement", "x", "inside"), node("Optional", "inside", "again")], "again")
    empty = graph("", [helper.make_node("Optional", [], ["none"], type=declare(f"x:{kind}").type)], "none")
    nodes = [
        node("OptionalHasElement", "x", "has"),
        node("If", "has", "y", then_branch=full, else_branch=empty),
        node("Identity", "x", "z"),
    ]
    session = load_checked(model_of(graph(f"x:{kind}?", nodes, f"has:bool y:{kind}? z:{kind}?")), runtime)
    assert session.inputs[0].is_optional
    assert_same(list(session.run({"x": value}).values()), [YES, value, value])
    for feeds in ({"x": None}, {}):
        assert_same(list(session.run(feeds).values()), [NO, None, None])


def test_an_optional_that_a_loop_fills(runtime):
    add = graph("", [node("OptionalGetElement", "sum", "so_far"), node("Add", "so_far x", "more")], "more")
    nodes = [
        node("OptionalHasElement", "sum", "has"),
        node("If", "has", "next", then_branch=add, else_branch=graph("", [], "x")),
    ]
    loop = node("Loop", "n _ none", "total", body=graph("i go sum:float?", nodes, "go next"))
    main_nodes = [node("Optional", "", "none"), loop, node("OptionalGetElement", "total", "y")]
    session = load_checked(model_of(graph("n:int64[] x:float", main_nodes, "y:float")), runtime)
    assert_same(session.run({"n": 3, "x": X})["y"], 3 * X)
    with pytest.raises(hg.InputError, match="the optional value is empty"):
        session.run({"n": 0, "x": X})


def test_a_run_that_gives_no_tensor_still_waits_and_reports_its_fault():
    nodes = [
        node("Gather", "x at", "row"),
        node("SequenceConstruct", "row", "rows"),
        node("SequenceErase", "rows", "y"),
    ]
    model = model_of(graph("x:float[2,7,5] at:int64[3]", nodes, "y:float*"))
    with hg.DeviceRuntime("_stand-in") as runtime, hg.load(model.SerializeToString(), device=runtime) as session:
        with pytest.raises(hg.InputError, match="index 9 is out of range"):
            session.run({"x": X, "at": np.array([0, 9, 1])})
        assert session.run({"x": X, "at": np.array([0, 1, 1])}) == {"y": []}

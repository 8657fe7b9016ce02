"""Paths, declarations and defaults as people's files have them."""

import os

import numpy as np
import onnx
import pytest

import hotgraph as hg
from control_support import YES, assert_same, graph, model_of
from hotgraph._cli import main as command
from samples import dense, dense_model, rows
from support import load_checked, node, relative_error

X = np.arange(16, dtype=np.float32)


@pytest.mark.parametrize("form", [str, lambda path: path], ids=["str", "path"])
def test_spaces_accents_and_capitals(runtime, device, tmp_path, form):
    path = tmp_path / "mes modèles" / "réseau 模型.ONNX"
    path.parent.mkdir()
    model = onnx.load_from_string(dense_model())
    onnx.save(model, path, "protobuf", save_as_external_data=True, location="poids été.bin", size_threshold=0)
    assert relative_error(hg.load(form(path), device=runtime).run({"x": rows(2)})["y"], dense(rows(2))) < 1e-6
    assert command(["run", os.fspath(path), "--device", device]) == 0


def test_a_named_dimension_is_no_formula(runtime):
    """Nothing checks that 8*h is eight times h, and a wrong name on an output sizes nothing."""
    main = graph("a:float[h] b:float[8*h]", [node("Concat", "a b", "y", axis=0)], "y:float[h]")
    assert_same(load_checked(model_of(main), runtime).run({"a": X[:3], "b": X[3:]})["y"], X)


def test_wrong_declarations_inside_a_loop(runtime):
    body = graph(
        "i:float[3] go:int8 v:int64[1,1]", [node("Concat", "v v", "next", axis=0)], "go:bool next:int8[2] i:bool[9]"
    )
    main = graph("x:float[16]", [node("Loop", "two _ x", "y turns", body=body)], "y:float[16] turns:int64[1]", two=2)
    assert_same(list(load_checked(model_of(main), runtime).run({"x": X}).values()), [np.tile(X, 4), np.arange(2)])


def test_defaults_that_decide_shapes_and_trip_counts(runtime):
    """Before IR version 4, every initializer had to be listed as an input."""
    body = graph("i go v", [node("Add", "v w", "next")], "go next")
    nodes = [node("Loop", "n yes x", "sum", body=body), node("Reshape", "sum shape", "y")]
    inputs = "x:float[16] w:float[16] n:int64[] yes:bool[] shape:int64[2]"
    session = load_checked(model_of(graph(inputs, nodes, "y:float", w=X, n=2, yes=YES, shape=[2, 8])), runtime)
    assert [info.name for info in session.inputs if not info.has_default] == ["x"]
    assert_same(session.run({"x": X})["y"], 3 * X.reshape(2, 8))
    assert_same(session.run({"x": X, "n": 3, "w": -X, "shape": [4, 4]})["y"], -2 * X.reshape(4, 4))

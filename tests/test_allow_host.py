"""Splitting a graph between a device and the CPU. The device is a stand-in that refuses the ops and types named."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotgraph as hg
from control_support import YES, assert_agrees, assert_same, graph, model_of
from hotgraph._cli import main as command
from support import load_checked, node

X = np.arange(64, dtype=np.float32).reshape(8, 8) / 32 - 1
W = np.cos(X * 9)


@pytest.fixture
def stand_in():
    with hg.DeviceRuntime("_stand-in:scan,gather,float64") as runtime:
        yield runtime


def model(nodes, outputs="y:float", inputs="x:float[8,8]"):
    return model_of(graph(inputs, nodes, outputs, w=W, zero=0, yes=YES))


def product(x, y):
    return node("MatMul", f"{x} w", y)


def refused(x, y):
    return node("CumSum", f"{x} zero", y, name=f"sum_{y}")


def transfers(session):
    return [(step.kernel, step.result) for step in session.explain().steps if step.op == "Transfer"]


def assert_splits(source, runtime, expected):
    """The transfers that explain() shows are those that a run makes."""
    assert_agrees(source, runtime, {"x": X}, tolerance=1e-4, allow_host=True)
    session = hg.load(source.SerializeToString(), device=runtime, allow_host=True)  # Checks would upload poison.
    before = runtime.stats()
    session.run({"x": X})
    made = {key: runtime.stats()[key] - before[key] for key in ("uploads", "downloads", "plans_compiled")}
    kinds = [kind for kind, _ in transfers(session)]
    assert kinds == expected.split()
    assert made == {"uploads": kinds.count("upload"), "downloads": kinds.count("download"), "plans_compiled": 0}
    return session


SANDWICH = [product("x", "a"), refused("a", "b"), node("Tanh", "b", "c"), refused("c", "d"), product("d", "y")]


def test_without_the_option_all_refused_nodes_are_listed(stand_in):
    with pytest.raises(hg.UnsupportedError, match=r"(?s)sum_b: Scan.*sum_d: Scan.*allow_host"):
        load_checked(model(SANDWICH), stand_in)


def test_light_work_between_refused_nodes_stays_on_the_host(stand_in):
    session = assert_splits(model(SANDWICH), stand_in, "upload download upload download")
    places = {
        source: step.device for step in session.explain().steps if step.op != "Transfer" for source in step.sources
    }
    assert [places[name] for name in ("MatMul:a", "sum_b", "Tanh:c", "MatMul:y")] == [
        stand_in.device,
        "cpu",
        "cpu",
        stand_in.device,
    ]
    assert session._host_nodes() == ["sum_b", "sum_d"]
    assert f"{stand_in.device} -> cpu" in str(session.explain())


def test_the_cut_goes_where_one_value_crosses(stand_in):
    """Node by node, three values would go to the host, and three would come back."""
    nodes = [product("x", "a")]
    for op in ("Sin", "Cos", "Abs"):
        nodes += [node(op, "a", op), refused(op, f"summed_{op}")]
    nodes += [node("Sum", "summed_Sin summed_Cos summed_Abs", "b"), product("b", "y")]
    assert_splits(model(nodes), stand_in, "upload download upload download")


def test_among_equal_cuts_the_smallest_wins(stand_in):
    nodes = [
        node("Tile", "x times", "tall"),
        product("tall", "a"),
        node("ReduceMax", "a axes", "row"),
        refused("row", "b"),
        node("Add", "b w", "c"),
        product("c", "y"),
    ]
    source = model_of(graph("x:float[8,8]", nodes, "y:float", w=W, zero=0, times=[40, 1], axes=[0]))
    session = assert_splits(source, stand_in, "upload download upload download")
    assert {result for _, result in transfers(session)[1:3]} <= {"float32[1, 8]", "float32[8, 1]"}


def test_the_cut_knows_where_inputs_and_results_are(stand_in):
    source = model(
        [node("Neg", "x", "a"), refused("a", "b"), node("Abs", "b", "y"), node("Sin", "b", "z")], "y:float z:float"
    )
    session = assert_splits(source, stand_in, "")
    results = session.run({"x": stand_in.tensor(X)})
    assert_same(results["y"].numpy(), np.abs(X.cumsum(0)))
    assert [kind for kind, _ in transfers(session)] == ["download", "upload"]


def test_a_type_that_the_device_lacks(stand_in):
    nodes = [
        product("x", "a"),
        node("Cast", "a", "wide", to=11),
        node("MatMul", "wide wide", "square"),
        node("Transpose", "square", "z"),
        node("Cast", "z", "narrow", to=1),
        product("narrow", "y"),
    ]
    assert_splits(model(nodes, "y:float z:double"), stand_in, "upload download upload download")


def test_results_share_no_memory(stand_in):
    nodes = [refused("x", "y"), node("Identity", "y", "same"), product("y", "z")]
    session = load_checked(model(nodes, "y same z x w"), stand_in, allow_host=True)
    results = session.run({"x": X})
    assert_same(list(results.values()), [X.cumsum(0), X.cumsum(0), X.cumsum(0) @ W, X, W], 1e-5)
    assert not np.shares_memory(results["y"], results["same"])
    assert not np.shares_memory(results["x"], X)


def test_loops_new_shapes_and_threads(stand_in):
    nodes = [product("v", "a"), refused("a", "b"), node("Tanh", "b", "next"), node("Identity", "go", "again")]
    body = graph("i:int64[] go:bool[] v:float", nodes, "again:bool[] next:float b:float")
    source = model([node("Loop", "n yes x", "y all", body=body)], "y:float all:float", "n:int64[] x:float[rows,8]")
    cases = [{"n": np.array(3), "x": X[:rows]} for rows in (8, 3)]
    session = assert_agrees(source, stand_in, *cases, tolerance=1e-3, allow_host=True)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feeds: session.run(feeds)["all"], cases * 8))
    assert_same(results, results[:2] * 8, 0)


def test_bound_runs(stand_in):
    bound = load_checked(model(SANDWICH), stand_in, allow_host=True).bind({"x": X})
    bound.inputs["x"].copy_from(-X)
    bound.run()
    assert_same(bound.outputs["y"].numpy(), np.tanh((-X @ W).cumsum(0)).cumsum(0) @ W, 1e-4)


def test_a_fault_on_the_host_names_its_input(stand_in):
    source = model([node("Gather", "w ids", "a"), product("a", "y")], inputs="ids:int64[2]")
    session = load_checked(source, stand_in, allow_host=True)
    with pytest.raises(hg.InputError, match=r"input 'ids'.*index 8 is out of range"):
        session.run({"ids": [1, 8]})
    assert_same(session.run({"ids": [1, 7]})["y"], W[[1, 7]] @ W, 1e-5)


def test_nothing_moves_where_nothing_is_refused(runtime):
    session = hg.load(model(SANDWICH).SerializeToString(), device=runtime, allow_host=True)
    assert {step.device for step in session.explain().steps} == {runtime.device}
    assert session._host_nodes() == []


def test_the_command(tmp_path, capsys):
    (tmp_path / "model.onnx").write_bytes(model(SANDWICH).SerializeToString())
    line = ["inspect", str(tmp_path / "model.onnx"), "--plan", "--device", "_stand-in:scan"]
    assert command(line) == 1
    assert command([*line, "--allow-host"]) == 0
    assert "Transfer" in capsys.readouterr().out

"""Loop and Scan."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotgraph as hg
from control_support import NO, YES, assert_agrees, assert_same, graph, model_of
from support import load_checked, node

X = np.arange(24, dtype=np.float32).reshape(4, 6) / 8 - 1
TURN = "i:int64[] go:bool[]"


def row_sums():
    """Adds the rows of x in turn, round and round, and gives the total and each partial one."""
    nodes = [
        node("Mod", "i rows", "row"),
        node("Gather", "x row", "item"),
        node("Add", "sum item", "next"),
        node("Identity", "next", "partial"),
        node("Identity", "go", "again"),
    ]
    body = graph(f"{TURN} sum:float[6]", nodes, "again:bool[] next:float[6] partial:float[6]", rows=4)
    loop = node("Loop", "n start zeros", "total partials", body=body)
    main = graph("n:int64[] start:bool[] x:float[4,6]", [loop], "total:float partials:float", zeros=0 * X[0])
    return model_of(main)


def test_counted_loop_with_a_scan_output(runtime):
    cases = [(5, YES), (1, YES), (0, YES), (-3, YES), (5, NO)]
    assert_agrees(row_sums(), runtime, *({"n": np.array(n), "start": start, "x": X} for n, start in cases))


def test_a_long_loop_has_one_plan_and_flat_memory(own_runtime):
    body = graph(f"{TURN} v", [node("Cast", "i", "step", to=1), node("Max", "v step", "next")], "go next")
    main = graph("n:int64[] x:float[4,6]", [node("Loop", "n yes x", "y", body=body)], "y:float", yes=YES)
    session = hg.load(model_of(main).SerializeToString(), device=own_runtime)
    assert_same(session.run({"n": 8, "x": X})["y"], np.maximum(X, 7))
    before = own_runtime.stats()
    assert_same(session.run({"n": 10_000, "x": X})["y"], np.maximum(X, 9999))
    after = own_runtime.stats()
    assert [after[key] - before[key] for key in ("plans_compiled", "allocations")] == [0, 0]
    assert len(session.explain().segments) <= 3


def test_a_loop_that_only_counts_reads_nothing_back():
    with hg.DeviceRuntime("_stand-in") as runtime:
        results = hg.load(row_sums().SerializeToString(), device=runtime).run({"n": 100, "start": True, "x": X})
        assert runtime.stats()["downloads"] == len(results)


def test_a_large_tensor_from_outside_is_read_in_place(runtime):
    """The second array has another address, which the first one's link must not serve."""
    body = graph(f"{TURN} v", [node("Gather", "x i", "row"), node("Add", "v row", "next")], "go next")
    main = graph("x:float[300,256] v:float[256]", [node("Loop", "n _ v", "y", body=body)], "y:float", n=300)
    session = load_checked(model_of(main), runtime)
    arrays = [np.resize(X + shift, (300, 256)) for shift in range(2)]
    for x, tensor in [(x, runtime.tensor(x)) for x in arrays]:
        assert_same(session.run({"x": x, "v": x[0]})["y"], x[0] + x.sum(0))
        assert_same(session.run({"x": tensor, "v": x[0]})["y"].numpy(), x[0] + x.sum(0))


def test_condition_on_data_and_state_that_grows(runtime):
    nodes = [
        node("Mul", "v factor", "scaled"),
        node("Concat", "v scaled", "next", axis=0),
        node("ReduceMax", "next", "peak", keepdims=0),
        node("Less", "peak bound", "again"),
    ]
    body = graph(f"{TURN} v:float", nodes, "again:bool[] next:float peak:float[]", factor=np.float32(3))
    main = graph(
        "x:float[2] bound:float[]", [node("Loop", "_ yes x", "y peaks", body=body)], "y:float peaks:float", yes=YES
    )
    cases = [{"x": np.float32([1, 2]), "bound": np.array(bound, np.float32)} for bound in (0, 100, 20)]
    assert_agrees(model_of(main), runtime, *cases)


def test_a_loop_with_only_a_count_ignores_its_condition(runtime):
    body = graph(f"{TURN} v", [node("Add", "v v", "next")], "no next", no=NO)
    main = graph("x:float", [node("Loop", "three _ x", "y", body=body)], "y:float", three=3)
    assert_same(load_checked(model_of(main), runtime).run({"x": X})["y"], 8 * X)


def test_state_is_replaced_all_at_once(runtime):
    body = graph(f"{TURN} a b c", [], "go b a x")
    loop = node("Loop", "n yes x w w", "p q r", body=body)
    session = load_checked(model_of(graph("n:int64[] x:float", [loop], "p q r", yes=YES, w=np.tile(X, 4))), runtime)
    assert_same(list(session.run({"n": 3, "x": X}).values()), [np.tile(X, 4), X, X])
    results = session.run({"n": 0, "x": X})
    assert_same(list(results.values()), [X, np.tile(X, 4), np.tile(X, 4)])
    assert not np.shares_memory(results["p"], X)
    assert not np.shares_memory(results["q"], results["r"])


def test_a_counter_that_decides_a_shape(runtime):
    nodes = [
        node("Unsqueeze", "i zero", "end"),
        node("Slice", "x zero end", "head"),
        node("Concat", "v head", "next", axis=0),
        node("Identity", "go", "again"),
    ]
    body = graph(f"{TURN} v:float", nodes, "again:bool[] next:float", zero=[0])
    main = graph("x:float[4,6]", [node("Loop", "four yes x", "y", body=body)], "y:float", four=4, yes=YES)
    assert_agrees(model_of(main), runtime, {"x": X})


@pytest.mark.parametrize(
    ("reach", "steps"), [([3, 9], [1, 1]), ([-5, -(2**62)], [-2, -1]), ([2**62, 1], [4, 2**63 - 1])]
)
def test_a_slice_that_moves(runtime, reach, steps):
    """Its start goes from before the first element to past the last."""
    nodes = [
        node("Sub", "i offsets", "starts"),
        node("Add", "starts reach", "ends"),
        node("Slice", "x starts ends axes steps", "window"),
        node("SequenceInsert", "list window", "next"),
        node("Identity", "go", "again"),
    ]
    constants = {"offsets": [8, 6], "reach": reach, "axes": [-1, 0], "steps": steps}
    body = graph(f"{TURN} list:float*", nodes, "again:bool[] next:float*", **constants)
    loop = node("Loop", "n yes none", "y", body=body)
    main = graph("x:float[4,6]", [node("SequenceEmpty", "", "none"), loop], "y:float*", n=17, yes=YES)
    assert_agrees(model_of(main), runtime, {"x": X})


def test_a_slice_that_moves_is_keyed_by_its_size(own_runtime):
    nodes = [node("Add", "i zero", "start"), node("Add", "start two", "end"), node("Slice", "x start end", "pair")]
    loop = node("Loop", "n _", "y", body=graph(TURN, nodes, "go pair", zero=[0], two=[2]))
    session = load_checked(model_of(graph("x:float[300]", [loop], "y:float", n=299)), own_runtime)
    x = np.arange(300, dtype=np.float32)
    assert_same(session.run({"x": x})["y"], np.stack([x[:-1], x[1:]], axis=1))
    assert own_runtime.stats()["plans_compiled"] == 4


def test_loops_and_branches_nest(runtime):
    """The inner loop reads both counters and the model's input, lies in a branch, and holds a NonZero."""
    inner_nodes = [
        node("Add", "i j", "both"),
        node("Cast", "both", "level", to=1),
        node("Greater", "x level", "above"),
        node("NonZero", "above", "places"),
        node("Size", "places", "size"),
        node("Add", "count size", "more"),
        node("Identity", "on", "still"),
    ]
    inner = graph("j:int64[] on:bool[] count:int64[]", inner_nodes, "still:bool[] more:int64[]")
    then = graph("", [node("Loop", "i go total", "counted", body=inner)], "counted:int64[]")
    otherwise = graph("", [node("Neg", "total", "negated")], "negated:int64[]")
    nodes = [
        node("Mod", "i two", "odd"),
        node("Cast", "odd", "is_odd", to=9),
        node("If", "is_odd", "next", then_branch=then, else_branch=otherwise),
        node("Identity", "next", "seen"),
        node("Identity", "go", "again"),
    ]
    outer = graph(f"{TURN} total:int64[]", nodes, "again:bool[] next:int64[] seen:int64[]", two=2)
    main = graph("n:int64[] x:float[4,6]", [node("Loop", "n yes n", "y all", body=outer)], "y:int64 all:int64", yes=YES)
    assert_agrees(model_of(main), runtime, {"n": np.array(6), "x": 4 * X}, {"n": np.array(4), "x": -9 * X})


def test_tensors_on_the_device_and_bound_runs(runtime):
    session = load_checked(row_sums(), runtime)
    transposed = runtime.tensor(np.ascontiguousarray(X.T).T)
    results = session.run({"n": 4, "start": True, "x": transposed})
    assert_same(results["partials"].numpy(), X.cumsum(0))
    bound = session.bind({"n": 2, "start": True, "x": X})
    bound.inputs["n"].copy_from(3)
    bound.run()
    assert_same(bound.outputs["partials"].numpy(), X[:3].cumsum(0))


def test_threads_share_a_loop(runtime):
    session = load_checked(row_sums(), runtime)

    def check(n):
        assert_same(session.run({"n": n, "start": True, "x": n * X})["partials"], np.resize(n * X, (n, 6)).cumsum(0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [7, 30, 12, 21] * 4))


def test_explain_ends_a_loop_that_zeros_would_not(runtime):
    body = graph(f"{TURN} v", [node("Add", "v v", "next"), node("Less", "next ten", "again")], "again next", ten=10)
    session = load_checked(model_of(graph("x:int64[]", [node("Loop", "_ _ x", "y", body=body)], "y:int64")), runtime)
    assert any("Add:next" in step.sources for step in session.explain().steps)
    assert session.run({"x": 3})["y"] == 12


def test_scan_outputs_must_keep_their_shape(runtime):
    body = graph(f"{TURN} v", [node("Concat", "v v", "next", axis=0)], "go next next")
    main = graph("x:float[4,6]", [node("Loop", "two _ x", "y all", body=body, name="grow")], "all:float", two=2)
    with pytest.raises(hg.InputError, match=r"grow.*\[8, 6\] and \[16, 6\] cannot be stacked"):
        load_checked(model_of(main), runtime).run({"x": X})


@pytest.mark.parametrize(
    ("inputs", "outputs", "body", "message"),
    [
        ("n _ x", "y", graph(TURN, [], "go x"), "body has 2 inputs, but the node gives it 3"),
        ("n _ x", "y", graph(f"{TURN} v", [], "go"), "body has 1 outputs, but the node needs 2"),
        ("n _ x", "y z", graph(f"{TURN} v", [], "go v"), "expected at most 1, found 2"),
        ("n _ _", "y", graph(f"{TURN} v", [], "go v"), "input 2 is missing"),
        ("n _ x", "y", graph(f"{TURN} v", [], "go y"), "cycle"),
    ],
)
def test_malformed_loop(runtime, inputs, outputs, body, message):
    with pytest.raises(hg.ModelError, match=message):
        load_checked(model_of(graph("n:int64[] x:float", [node("Loop", inputs, outputs, body=body)], "y")), runtime)


def scan_of(inputs, **attributes):
    nodes = [node("Mul", "a b", "product"), node("Add", "s product", "next"), node("Neg", "next", "item")]
    body = graph("s:float a:float b:float", nodes, "next:float[n] item:float[n] product:float[n]")
    scan = node("Scan", inputs, "last items products", body=body, num_scan_inputs=2, **attributes)
    return graph("state:float x:float z:float", [scan], "last:float items:float products:float")


@pytest.mark.parametrize(
    ("attributes", "z"),
    [
        ({}, X + 1),
        ({"scan_input_axes": [0, -1], "scan_output_axes": [1, -2]}, X.T + 1),
        ({"scan_input_directions": [1, 0], "scan_output_directions": [0, 1], "scan_output_axes": [0, 1]}, X + 1),
    ],
)
def test_scan(runtime, attributes, z):
    assert_agrees(model_of(scan_of("state x z", **attributes)), runtime, {"state": X[0], "x": X, "z": z})


def test_scan_of_opset_8_has_a_batch_axis(runtime):
    feeds = {"state": X[:2, :3], "x": X.reshape(2, 4, 3), "z": X.reshape(2, 4, 3) + 1}
    assert_agrees(model_of(scan_of("_ state x z", directions=[0, 1]), opset=8), runtime, feeds)


def test_a_scan_of_any_length_shares_the_plan_of_its_body(own_runtime):
    session = hg.load(model_of(scan_of("state x z")).SerializeToString(), device=own_runtime)
    for length in (3, 3000):
        x = np.resize(X, (length, 6))
        assert_same(session.run({"state": 0 * X[0], "x": x, "z": x})["items"], -(x * x).cumsum(0))
    assert own_runtime.stats()["plans_compiled"] <= 5
    empty = session.run({"state": X[0], "x": X[:0], "z": X[:0]})
    assert_same(empty["last"], X[0])
    assert len(empty["items"]) == 0
    with pytest.raises(hg.InputError, match="differ in length: 4 and 3"):
        session.run({"state": X[0], "x": X, "z": X[:3]})
    hollow = np.empty((2**40, 0), np.float32)
    with pytest.raises(hg.InputError, match="more than 16777216 tensors"):
        session.run({"state": hollow[0], "x": hollow, "z": hollow})

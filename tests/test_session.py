"""Loading, running, binding, explaining and closing."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from samples import CLASSES, WIDTH, dense, dense_model, rows
from support import make_model, node, relative_error


@pytest.mark.parametrize("kind", ["str", "path", "bytes", "bytearray", "memoryview"])
def test_loads_from(runtime, tmp_path, kind):
    data, path = dense_model(), tmp_path / "modèle 1.onnx"
    path.write_bytes(data)
    source = {
        "str": str(path),
        "path": path,
        "bytes": data,
        "bytearray": bytearray(data),
        "memoryview": memoryview(data),
    }
    with hg.load(source[kind], device=runtime) as session:
        assert relative_error(session.run({"x": rows(3)})["y"], dense(rows(3))) < 1e-6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": 3}, "model: .* given int"),
        ({"model": "a\0b.onnx"}, "null character"),
        ({"precision": "fp16"}, "precision: .*'f16'.* given 'fp16'"),
        ({"device": 0}, "device: .* given int"),
    ],
)
def test_refuses_bad_arguments(runtime, arguments, message):
    with pytest.raises(hg.InputError, match=message):
        hg.load(**{"model": dense_model(), "device": runtime, **arguments})


def test_a_missing_file_is_named(runtime, tmp_path):
    with pytest.raises(hg.ModelError, match=r"absent\.onnx"):
        hg.load(tmp_path / "absent.onnx", device=runtime)


def test_declares_inputs_and_outputs(dense_session):
    assert dense_session.inputs == [hg.TensorInfo("x", np.dtype("float32"), ("batch", WIDTH))]
    assert [(info.name, info.dtype, info.shape) for info in dense_session.outputs] == [
        ("y", np.float32, ("batch", CLASSES)),
        ("total", np.float32, ("batch",)),
    ]


def test_unknown_dimensions_and_ranks_are_none(runtime):
    feeds = {"a": rows(1), "b": rows(1)}
    model = make_model([node("Add", "a b", "y")], feeds, {"y": rows(1)}, dims={"a": [None, WIDTH], "b": None})
    with hg.load(model.SerializeToString(), device=runtime) as session:
        assert [info.shape for info in session.inputs] == [(None, WIDTH), None]


def test_an_input_with_a_default_may_be_left_out(runtime):
    model = make_model([node("Add", "a b", "y")], {"a": rows(1), "b": rows(1)}, "y", {"b": rows(1, seed=1)})
    with hg.load(model.SerializeToString(), device=runtime) as session:
        assert [info.has_default for info in session.inputs] == [False, True]
        assert_array_equal(session.run({"a": rows(1)})["y"], rows(1) + rows(1, seed=1))
        assert_array_equal(session.run({"a": rows(1), "b": rows(1)})["y"], 2 * rows(1))


def test_names_that_are_not_utf8_go_both_ways(runtime):
    model = make_model([node("Relu", "in@put", "out@put")], {"in@put": rows(1)}, "out@put").SerializeToString()
    with hg.load(model.replace(b"@put", b"\xffput"), device=runtime) as session:
        result = session.run({session.inputs[0].name: rows(1)}, outputs=[session.outputs[0].name])
        assert_array_equal(result["out\udcffput"], np.maximum(rows(1), 0))


@pytest.mark.parametrize("count", [0, 1, 7])
def test_host_arrays_give_numpy_arrays(dense_session, count):
    results = dense_session.run({"x": rows(count)})
    assert list(results) == ["y", "total"]
    assert all(type(array) is np.ndarray and array.flags.writeable for array in results.values())
    assert relative_error(results["y"], dense(rows(count))) < 1e-6
    assert relative_error(results["total"], rows(count).sum(1, np.float64)) < 1e-6


def test_one_device_tensor_gives_device_tensors(embedding_session, runtime):
    ids = np.array([[3, 1, 4]])
    result = embedding_session.run({"ids": ids, "mask": runtime.tensor(ids % 2)})["y"]
    assert isinstance(result, hg.GpuTensor)
    assert result.device == runtime.device
    assert_array_equal(result.numpy(), embedding_session.run({"ids": ids, "mask": ids % 2})["y"])


def test_computes_only_the_chosen_outputs(dense_session):
    everything = dense_session.run({"x": rows(2)})
    for chosen in (["total"], ["total", "y"]):
        results = dense_session.run({"x": rows(2)}, outputs=chosen)
        assert list(results) == chosen
        assert all(np.array_equal(results[name], everything[name]) for name in chosen)


@pytest.mark.parametrize(
    ("outputs", "message"), [(["z"], "'z'"), ("y", "list of"), ([], "one or more"), ([0], "names")]
)
def test_refuses_a_bad_choice_of_outputs(dense_session, outputs, message):
    with pytest.raises(hg.InputError, match=message):
        dense_session.run({"x": rows(2)}, outputs=outputs)


@pytest.mark.parametrize("on_device", [False, True])
def test_later_runs_overwrite_no_result(dense_session, runtime, on_device):
    inputs = [rows(4, seed) for seed in range(6)]
    results = [dense_session.run({"x": runtime.tensor(x) if on_device else x})["y"] for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        assert relative_error(y, dense(x)) < 1e-6


@pytest.mark.parametrize("on_device", [False, True])
def test_results_share_memory_with_no_input_constant_or_other_result(runtime, on_device):
    nodes = [node("Identity", "x", "same"), node("Identity", "x", "twin"), node("Identity", "c", "constant")]
    model = make_model(nodes, {"x": rows(2)}, "same twin constant", {"c": rows(2)})
    x = runtime.tensor(rows(2)) if on_device else rows(2)
    with hg.load(model.SerializeToString(), device=runtime) as session:
        for _ in range(3):
            for result in session.run({"x": x}).values():
                assert_array_equal(result, rows(2))
                (result.copy_from if on_device else result.__imul__)(np.zeros((2, WIDTH), np.float32))
    assert_array_equal(x, rows(2))


def test_results_outlive_their_session_and_runtime(device):
    runtime = hg.DeviceRuntime(device)
    session = hg.load(dense_model(), device=runtime)
    results = [session.run({"x": x})["y"] for x in (rows(5), runtime.tensor(rows(5)))]
    del session, runtime
    gc.collect()
    assert all(relative_error(y, dense(rows(5))) < 1e-6 for y in results)


@pytest.mark.parametrize(("precision", "limit"), [("f16", 2e-3), ("bf16", 2e-2), ("tf32", 2e-3)])
def test_a_lower_precision_keeps_the_declared_types(runtime, precision, limit):
    with hg.load(dense_model(), device=runtime, precision=precision) as session:
        y = session.run({"x": rows(9)})["y"]
    assert y.dtype == np.float32
    assert relative_error(y, dense(rows(9))) < limit


def test_a_bound_run_reads_and_writes_fixed_buffers(dense_session):
    x = rows(3)
    bound = dense_session.bind({"x": x}, outputs=["y"])
    assert (list(bound.inputs), list(bound.outputs)) == (["x"], ["y"])
    y = bound.outputs["y"]
    x[:] = 0
    bound.run()
    assert relative_error(y, dense(rows(3))) < 1e-6
    for seed in range(1, 4):
        bound.inputs["x"].copy_from(rows(3, seed))
        bound.run()
        assert relative_error(y, dense(rows(3, seed))) < 1e-6


def test_a_bound_run_uses_a_device_tensor_in_place(dense_session, runtime):
    x = runtime.tensor(rows(3))
    bound = dense_session.bind({"x": x})
    x.copy_from(rows(3, seed=1))
    bound.run()
    assert relative_error(bound.outputs["y"], dense(rows(3, seed=1))) < 1e-6


def test_a_bound_run_is_not_disturbed_by_other_runs(runtime):
    session = hg.load(dense_model(), device=runtime)
    first, second = (session.bind({"x": rows(3, seed)}) for seed in (0, 1))
    for count in (3, 3, 500):
        first.run()
        second.run()
        session.run({"x": rows(count, seed=2)})
        assert relative_error(first.outputs["y"], dense(rows(3))) < 1e-6
    del session
    gc.collect()
    second.run()
    assert relative_error(second.outputs["y"], dense(rows(3, seed=1))) < 1e-6


@pytest.mark.parametrize("way", ["host", "device", "bound"])
def test_a_warm_run_decides_and_allocates_nothing(own_runtime, way):
    session = hg.load(dense_model(), device=own_runtime)
    feeds = {"x": rows(3) if way == "host" else own_runtime.tensor(rows(3))}
    call = session.bind(feeds).run if way == "bound" else lambda: session.run(feeds)

    def stats_after(runs):
        for _ in range(runs):
            call()
            own_runtime.synchronize()
        return own_runtime.stats()

    before, after = stats_after(3), stats_after(5)
    if way == "bound" or own_runtime.device != "cpu":  # On the CPU a launch is only a call, so `run` links nothing.
        assert (after["replays"], after["launches"]) == (before["replays"] + 5, before["launches"])
    assert all(after[key] == before[key] for key in ("allocations", "plans_compiled", "weights_packed"))


def test_explain_lists_the_steps(dense_session, runtime):
    plan = dense_session.explain({"x": (5, WIDTH)})
    (step,) = (step for step in plan.steps if step.op.startswith("MatMul"))
    assert step.result == f"float32[5, {CLASSES}]"
    assert step.device == runtime.device
    assert set(step.sources) == {"project", "shift", "rectify"}
    assert plan.steps == plan.segments[0].steps
    (line,) = (line for line in str(plan).splitlines() if "rectify" in line)
    assert all(text in line for text in (step.op, step.kernel, step.device, step.result))


def test_explain_follows_the_last_run(runtime):
    with hg.load(dense_model(), device=runtime) as session:
        assert f"[1, {CLASSES}]" in str(session.explain())
        session.run({"x": rows(6)})
        assert f"[6, {CLASSES}]" in str(session.explain())


def test_without_fusion_each_operator_is_a_step(runtime):
    with hg.load(dense_model(), device=runtime, fuse=False) as session:
        assert relative_error(session.run({"x": rows(2)})["y"], dense(rows(2))) < 1e-6
        sources = {step.sources for step in session.explain().steps}
    assert sources >= {("project",), ("shift",), ("rectify",)}


@pytest.mark.parametrize("shapes", [{"z": (1, WIDTH)}, {"x": (1, 2)}, {"x": (-1, WIDTH)}, {"x": "1x24"}, [1, WIDTH]])
def test_explain_refuses_bad_shapes(dense_session, shapes):
    with pytest.raises(hg.InputError):
        dense_session.explain(shapes)


def test_a_closed_session_frees_its_memory_and_refuses_work(own_runtime):
    with hg.load(dense_model(), device=own_runtime) as session:
        bound = session.bind({"x": rows(2)})
        assert own_runtime.stats()["weight_bytes"] > 0
    session.close()
    for call in (lambda: session.run({"x": rows(2)}), session.explain, bound.run):
        with pytest.raises(hg.Error, match="closed"):
            call()
    assert relative_error(bound.outputs["y"], dense(rows(2))) < 1e-6
    del bound, call
    own_runtime.synchronize()
    assert (own_runtime.stats()["weight_bytes"], own_runtime.stats()["arena_bytes"]) == (0, 0)


def test_overwriting_the_file_spares_known_shapes_and_is_an_error_for_new_ones(runtime, tmp_path):
    table = np.arange(4000, dtype=np.float32).reshape(1000, 4)
    ids = np.array([999, 3, 500])
    model = make_model(
        [node("Gather", "table ids", "rows")], {"ids": ids}, "rows", {"table": table}, dims={"ids": ["n"]}
    )
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    with hg.load(path, device=runtime) as session:
        session.run({"ids": ids})
        path.write_bytes(b"")
        np.testing.assert_array_equal(session.run({"ids": ids})["rows"], table[ids])
        with pytest.raises(hg.ModelError, match="overwritten"):
            session.run({"ids": ids[:2]})


def test_explain_carries_a_named_size_over_and_shows_all_outputs(runtime):
    feeds = {name: np.ones((2, 9), np.float32) for name in "ab"}
    nodes = [node("Add", "a b", "sum"), node("Softmax", "a", "soft")]
    model = make_model(nodes, feeds, "sum soft", dims={name: ["batch", "length"] for name in feeds})
    with hg.load(model.SerializeToString(), device=runtime) as session:
        assert [step.result for step in session.explain({"a": (3, 7)}).steps] == ["float32[3, 7]"] * 2
        session.run(feeds, outputs=["sum"])
        assert [step.result for step in session.explain().steps] == ["float32[2, 9]"] * 2

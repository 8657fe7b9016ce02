"""The `hotgraph` command."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from hotgraph import _core
from hotgraph._cli import main
from samples import CLASSES, TABLE, WIDTH, dense, dense_model, embedding_model, rows
from support import make_model, node, relative_error, run_python


@pytest.fixture
def cli(device, tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds the sample models, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("dense.onnx").write_bytes(dense_model())
    Path("embedding.onnx").write_bytes(embedding_model())
    np.save("x.npy", rows(3))

    def call(line, status=0):
        command, *rest = line.split()
        try:
            ended = main([command, *([] if command == "devices" else ["--device", device]), *rest])
        except SystemExit as stop:
            ended = stop.code
        out, err = capsys.readouterr()
        assert ended == status, err
        assert (out if status else err) == ""
        return err if status else json.loads(out) if "--json" in rest else out

    return call


def test_runs_as_a_module(device, tmp_path):
    assert run_python("-m", "hotgraph", "--version").stdout == f"hotgraph {hg.__version__}\n"
    done = run_python("-m", "hotgraph", "run", tmp_path / "absent.onnx", "--device", device)
    assert done.returncode == 1
    assert done.stderr.startswith("hotgraph: error: ")
    assert done.stderr.count("\n") == 1


def test_devices(cli):
    found = hg.devices()
    assert [(row["name"], row["usable"]) for row in cli("devices --json")] == [(d.name, d.usable) for d in found]
    for line, device in zip(cli("devices").splitlines(), found, strict=True):
        assert line.startswith(device.name)
        assert device.reason in line


@pytest.mark.parametrize("source", ["x.npy", "x=x.npy", "all.npz", "x=all.npz"])
def test_run_reads_and_saves_arrays(cli, source):
    np.savez("all.npz", x=rows(3))
    assert f"float32[3, {CLASSES}]" in cli(f"run dense.onnx -i {source} -o out.npz --threads 1")
    with np.load("out.npz") as saved:
        assert list(saved) == ["y", "total"]
        assert relative_error(saved["y"], dense(rows(3))) < 1e-6


def test_run_summarizes_in_json(cli, runtime):
    report = cli("run dense.onnx -i x.npy --json")
    want = dense(rows(3))
    assert report["device"] == runtime.device
    assert report["outputs"][0] == {
        "name": "y",
        "dtype": "float32",
        "shape": [3, CLASSES],
        **{key: pytest.approx(getattr(want, key)(), rel=1e-5) for key in ("min", "mean", "max")},
    }
    assert cli(f"run dense.onnx --shapes x:0x{WIDTH} --json")["outputs"][0]["mean"] is None


def test_generated_tokens_are_valid_and_a_named_dimension_carries_over(cli):
    cli("run embedding.onnx --shapes ids:2x7 -o y.npy")
    assert_array_equal(np.load("y.npy"), TABLE[np.ones((2, 7), int)])


def test_generates_bfloat16_and_scalars_under_awkward_names(cli):
    feeds = {"in:0": np.zeros(3, ml_dtypes.bfloat16), "flag": np.array(False)}
    nodes = [node("Identity", "in:0", "file"), node("Identity", "flag", "\x1b[2J")]
    Path("odd.onnx").write_bytes(
        make_model(nodes, feeds, ["file", "\x1b[2J"], dims={"in:0": ["n"]}).SerializeToString()
    )
    assert "\x1b" not in cli("run odd.onnx --shapes in:0:5,flag: -o out.npz")
    with np.load("out.npz") as saved:
        assert saved["file"].shape == (5,)
        assert ((saved["file"] > 0) & (saved["file"] < 1)).all()


def test_bench(cli):
    report = cli("bench embedding.onnx --shapes ids:2x7 -r 3 --precision f16 --json")
    assert (report["shapes"], report["repetitions"]) == ({"ids": [2, 7], "mask": [2, 7]}, 3)
    assert all(report[way]["min_ms"] <= report[way]["median_ms"] <= report[way]["max_ms"] for way in ("run", "bound"))
    assert "median ms" in cli("bench dense.onnx -r 1")


def test_inspect(cli):
    assert f"float32[batch, {WIDTH}]" in cli("inspect dense.onnx")
    report = cli("inspect dense.onnx --json")
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", WIDTH], "has_default": False}]
    assert report["operators"] == {"Add": 1, "MatMul": 1, "ReduceSum": 1, "Relu": 1}


@pytest.mark.parametrize("phase", _core.phases())
def test_inspect_shows_the_graph_after_each_phase(cli, phase):
    assert f"[5, {CLASSES}]" in cli(f"inspect dense.onnx --shapes x:5x{WIDTH} --after {phase} --json")["graph"]


def test_inspect_shows_the_plan(cli, dense_session):
    line = f"inspect dense.onnx --shapes x:5x{WIDTH} --plan"
    plan = dense_session.explain({"x": (5, WIDTH)})
    assert str(plan) in cli(line)
    assert [step["op"] for step in cli(f"{line} --json")["plan"]["segments"][0]["steps"]] == [s.op for s in plan.steps]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("run absent.onnx", 1, "absent.onnx"),
        ("run x.npy", 1, "x.npy"),
        ("run dense.onnx --device abacus", 1, "abacus"),
        ("run dense.onnx --shapes z:1x2", 1, "unknown input 'z'"),
        ("run dense.onnx --shapes x:1x2", 1, f"[batch, {WIDTH}]"),
        ("run dense.onnx --shapes x:99999999999999999999x24", 1, "cannot have shape"),
        ("run dense.onnx --shapes x:2x24 -i x.npy", 1, "its file [3, 24]"),
        ("run dense.onnx -i absent.npy", 1, "absent.npy"),
        ("run dense.onnx -i dense.onnx", 1, "not a whole .npy"),
        ("run embedding.onnx -i x.npy", 1, "NAME=x.npy"),
        ("run dense.onnx -o out.npy", 1, "use .npz"),
        ("run dense.onnx -o absent/out.npz", 1, "absent/out.npz"),
        ("run dense.onnx --shapes 1x24", 2, "NAME:1x3x224x224"),
        ("bench dense.onnx -r 0", 2, "positive"),
        ("inspect dense.onnx --after lunch", 2, "lunch"),
    ],
)
def test_an_error_is_one_message(cli, line, status, words):
    assert words in cli(line, status).splitlines()[-1]

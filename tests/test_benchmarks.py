"""How the GPU benchmarks share out their work and report it, tried with a tiny model on the device under test."""

import functools
import os
import threading

import numpy as np
import pytest

from benchmarks import cuda, floors, workers
from benchmarks.common import Settings
from support import make_model, node


def prepare(fate):
    if fate == "raises":
        raise ValueError("no such file")
    if fate == "hangs":
        threading.Event().wait()
    return {"row": functools.partial(os._exit, 3) if fate == "dies" else lambda: {"answer": 42}}


def test_a_worker_that_fails_costs_only_its_own_rows():
    fates = ("hangs", "raises", "dies", "works")
    with workers.started({fate: functools.partial(prepare, fate) for fate in fates}) as started:
        for fate, worker in started.items():
            worker.await_ready(fate, 0 if fate == "hangs" else None)
        assert [worker.measure("row") for worker in started.values()] == [
            {"workload": "row", "failed": "it was not ready within 0 s"},
            {"workload": "row", "failed": "ValueError: no such file"},
            {"workload": "row", "failed": "its process ended with status 3"},
            {"workload": "row", "answer": 42},
        ]


def row_of_a_tiny_model(name, device, tmp_path):
    export = tmp_path / name
    export.mkdir()
    x = np.linspace(-1, 1, 64, dtype=np.float32)
    model = make_model([node("Softmax", "x", "shares"), node("Neg", "shares", "y")], {"x": x}, "y")
    (export / "model.onnx").write_bytes(model.SerializeToString())
    np.savez(export / "inputs.npz", x=x)
    np.save(export / "reference.npy", -np.exp(x) / np.exp(x).sum())
    (row,) = cuda.run([name], Settings(device, 1, tmp_path, None, vendor_libraries=True, pytorch=False))
    assert "failed" not in row
    return row


def test_a_row_of_another_size_has_no_recorded_time_and_no_floor(device, tmp_path):
    row = row_of_a_tiny_model("sized-bert-1x19", device, tmp_path)
    assert row.keys() & {"bound_us", "recorded_us", "floor_us"} == {"bound_us"}


def test_a_graph_row_gives_its_ratios_and_its_share_of_the_floor(device, tmp_path):
    row = row_of_a_tiny_model("bert-b1", device, tmp_path)
    assert row["recorded_ratio"] == row["own_recorded_ratio"] == 448 / row["bound_us"]
    assert row["floor_share"] == pytest.approx(85.1e6 * 2 / 3.19e6 / row["bound_us"])


def test_floors():
    assert floors.graph_us("dit-4096") == pytest.approx(4536e9 / 701e6)
    assert floors.decode_rate("8b", "Q4_K_M", 0) == pytest.approx(657)
    assert floors.decode_rate("8b", "Q4_K_M", 8192) == pytest.approx(1 / (1 / 657 + 2**30 / 3.19e12))
    # The layers of Llama 3.1 8B hold 6.98 billion weights, and attention adds a hundredth.
    assert floors.prefill_rate("8b", "F16", 512) == pytest.approx(701e12 / (2 * 6.98e9 * 1.01), rel=0.002)

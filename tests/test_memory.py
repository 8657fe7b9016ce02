"""Closing gives all memory back, and a long life does not make it grow."""

import ctypes
import gc
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import hotgraph as hg
from samples import TABLE, WEIGHT, rows
from support import make_model, node
from workloads import assert_encodes, encoder_model, held_bytes, summing_model, tokens

ENCODER, SUMMING = encoder_model(), summing_model()
KILOBYTE, MEGABYTE = 1 << 10, 1 << 20


class HeapFigures(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "f", "g", "allocated", "i", "j")
    )


def heap_bytes():
    """What malloc has handed out, which shows far smaller leaks than the resident size. Only glibc tells."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if mallinfo is None:
        return 0
    mallinfo.restype = HeapFigures
    figures = mallinfo()
    return figures.allocated + figures.mapped


def resident_bytes():
    if sys.platform == "linux":
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) * KILOBYTE


@dataclass
class Footprint:
    device: int
    pinned: int
    heap: int
    resident: int
    objects: int

    @classmethod
    def of(cls, runtime):
        gc.collect()
        runtime.synchronize()
        runtime.trim()
        device, pinned = sum(held_bytes(runtime).values()), runtime.stats()["pinned_bytes"]
        return cls(device, pinned, heap_bytes(), resident_bytes(), sys.getallocatedblocks())


def assert_flat(runtime, step, warm_up, count):
    """Once `warm_up` steps have filled the caches, `count` more add nothing."""
    for turn in range(warm_up):
        step(turn)
    before = Footprint.of(runtime)
    for turn in range(warm_up, warm_up + count):
        step(turn)
    after = Footprint.of(runtime)
    assert after.device <= before.device, (before, after)
    assert after.pinned <= before.pinned, (before, after)
    assert after.heap < before.heap + 128 * KILOBYTE, (before, after)
    assert after.resident < before.resident + 8 * MEGABYTE, (before, after)
    assert after.objects < before.objects + 150, (before, after)


def test_a_thousand_shapes(own_runtime):
    """They come in rounds of the same lengths, from the largest batch down, so the first needs the most."""
    session = hg.load(ENCODER, device=own_runtime)

    def step(turn):
        ids = tokens(42 - turn // 32, 33 - turn % 32)
        for _ in range(2):  # The second run links the plan.
            y = session.run({"ids": ids})["y"]
        assert_encodes(ids[-1:], y[-1:])

    session.run({"ids": tokens(2, 2)})  # So few rows have a kernel of their own, which Metal compiles on first use.
    assert_flat(own_runtime, step, 288, 1024)
    assert own_runtime.stats()["plans_compiled"] >= 288 + 1024


@pytest.mark.parametrize(("compiled", "cached"), [(False, 4096), (True, 128)], ids=["eager", "compiled"])
def test_a_thousand_shapes_of_a_function(own_runtime, compiled, cached):
    function = own_runtime.compile(hg.ops.relu) if compiled else hg.ops.relu
    x = np.linspace(-1, 1, 8000, dtype=np.float32)

    def step(turn):
        part = x[turn:]
        y = function(own_runtime.tensor(part))
        assert turn % 100 or np.array_equal(y.numpy(), np.maximum(part, 0))

    assert_flat(own_runtime, step, max(cached, 256) + 16, 1000)


def use_session(runtime, _):
    session = hg.load(ENCODER, device=runtime)
    ids = tokens(2, 9)
    for _turn in range(2):
        assert_encodes(ids, session.run({"ids": ids})["y"].copy())
    return session


def use_threads_of_a_session(runtime, _):
    session = hg.load(SUMMING, device=runtime, state={"sum": "next"})
    results = [session.run_async({"x": np.ones(4, np.float32)}) for _ in range(3)]
    assert [result.result()["y"][0] for result in results] == [1, 2, 3]
    return session


def use_function(runtime, _):
    function = runtime.compile(lambda x: x @ WEIGHT)
    assert function(rows(2)).shape == (2, WEIGHT.shape[1])
    return function


def use_language_model(runtime, file):
    model = hg.LanguageModel(file, device=runtime)
    assert len(list(model.generate_ids([1, 2, 3], max_tokens=3))) == 3
    return model


USES = [use_session, use_threads_of_a_session, use_function, use_language_model]


@pytest.mark.parametrize("use", USES)
def test_two_hundred_times_loading_and_closing(own_runtime, decoder_file, use):
    assert_flat(own_runtime, lambda _: use(own_runtime, decoder_file).close(), 10, 200)


@pytest.mark.parametrize("closed", ["itself", "its runtime"])
@pytest.mark.parametrize("use", USES)
def test_closing_gives_everything_back_while_the_object_lives(any_device, decoder_file, use, closed):
    with hg.DeviceRuntime(any_device) as runtime:
        user = use(runtime, decoder_file)
        gc.collect()
        assert held_bytes(runtime)
        with user if closed == "itself" else runtime:
            pass
        assert held_bytes(runtime) == {}


def test_a_bound_run_keeps_only_its_own_tensors_past_the_session(own_runtime):
    ids = tokens(2, 9)
    with hg.load(ENCODER, device=own_runtime) as session:
        bound = session.bind({"ids": ids})
    assert list(held_bytes(own_runtime)) == ["tensor"]
    assert_encodes(ids, bound.outputs["y"].numpy())
    with pytest.raises(hg.DeviceError, match="closed"):
        bound.run()


def test_the_names_of_closed_models_are_forgotten_and_those_of_open_ones_are_not(own_runtime):
    def step(turn):
        nodes = [node("Gather", f"v{i} ids", f"v{i + 1}", name=f"lookup {i} of model {turn}") for i in range(64)]
        feeds = {"v0": TABLE[0], "ids": np.arange(3)}
        hg.load(make_model(nodes, feeds, {"v64": TABLE}).SerializeToString(), device=own_runtime).close()

    session = use_session(own_runtime, None)
    assert_flat(own_runtime, step, 24, 48)
    with pytest.raises(hg.InputError, match=r"look_up.*index 999 "):
        session.run({"ids": np.full((2, 9), 999)})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("shift", range(2))
def test_packed_weights_leave_no_pages_of_the_file_resident(runtime, tmp_path, shift):
    feeds, weight = {"x": np.ones((1, 2048), np.float32)}, np.ones((2048, 2048), np.float32).cumsum(1)
    model = make_model([node("MatMul", "x w", "y")], feeds, "y", {"w": weight})
    # The producer's name comes before the graph, and moves the weight to an aligned place or just past one.
    model.producer_name = "x"
    model.producer_name += "x" * ((shift - model.SerializeToString().find(weight.tobytes())) % 4)
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    with hg.load(path, device=runtime) as session, open("/proc/self/smaps") as mappings:
        np.testing.assert_array_equal(session.run(feeds)["y"][0], 2048 * weight[0])
        resident = mappings.read().partition(str(path))[2].partition("Rss:")[2].split()[0]
    assert int(resident) * KILOBYTE < weight.nbytes / 4

"""Weights that are large enough for several threads to pack them in parts, through a ring that turns many times."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotgraph as hg
from hotgraph import _core
from llm_checks import INT8_LIMIT, assert_matches
from llm_support import SeededModel, Sizes
from support import make_model, node, relative_error
from workloads import held_bytes

ROWS, WIDTH, HIDDEN = 4099, 1031, 777


@pytest.fixture(scope="module")
def table():
    return np.random.default_rng(0).integers(-(1 << 31), 1 << 31, (ROWS, WIDTH), np.int32)


def lookup_model(table, *before):
    nodes = [*before, node("Gather", f"{'rows' if before else 'table'} ids", "y")]
    return make_model(nodes, {"ids": np.zeros(1, np.int64)}, "y", {"table": table}, dims={"ids": ["count"]})


@pytest.mark.parametrize("threads", [1, 5])
def test_every_byte_arrives(any_device, table, threads):
    with hg.DeviceRuntime(any_device, threads=threads) as runtime:
        for before, expected in ((), table), ((node("Transpose", "table", "rows"),), table.T):
            session = hg.load(lookup_model(table, *before).SerializeToString(), device=runtime)
            assert_array_equal(session.run({"ids": np.arange(len(expected))})["y"], expected)


@pytest.mark.parametrize("precision", [None, "f16"])
def test_a_product_has_the_same_bits_with_any_threads(any_device, precision):
    random = np.random.default_rng(1)
    x, up, down = (random.standard_normal(s, np.float32) / 32 for s in ((3, WIDTH), (WIDTH, ROWS), (ROWS, HIDDEN)))
    nodes = [node("Gemm", "x up", "h"), node("Gemm", "h down", "y", transB=1)]
    model = make_model(nodes, {"x": x}, "y", {"up": up, "down": down.T.copy()}).SerializeToString()
    results = []
    for threads in 1, 4:
        with hg.DeviceRuntime(any_device, threads=threads) as runtime:
            results.append(hg.load(model, device=runtime, precision=precision).run({"x": x})["y"])
    assert_array_equal(*results)
    assert relative_error(results[0], x.astype(np.float64) @ up @ down) < (2e-3 if precision else 1e-5)


def test_a_weight_is_rounded_to_float16_as_numpy_does_it(any_runtime):
    """Every finite float16, the tie above it, and that tie's neighbours. The CPU rounds nothing."""
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    weight = np.stack([halves[1:], -ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))])
    x = np.eye(4, dtype=np.float32)
    model = make_model([node("MatMul", "x weight", "y")], {"x": x}, "y", {"weight": weight}).SerializeToString()
    y = hg.load(model, device=any_runtime, precision="f16").run({"x": x})["y"]
    assert_array_equal(y, weight if any_runtime.device == "cpu" else weight.astype(np.float16))


def test_a_failure_at_any_call_leaks_nothing(any_device, table, monkeypatch):
    failures, bits = _core.Failures(), table[:2100]
    monkeypatch.setattr(_core, "Runtime", lambda name, options: _core.open_failing(name, options, failures))
    model = lookup_model(bits).SerializeToString()
    with hg.DeviceRuntime(any_device, threads=3) as runtime:
        for number in itertools.count():
            failures.arm(number, 1 << 40, False)
            try:
                session = hg.load(model, device=runtime)
                break
            except (hg.OutOfMemoryError, hg.DeviceError):
                runtime.trim()
                assert held_bytes(runtime) == {}, f"call {number}"
        failures.arm(0, 0, False)
        assert number > (1 if any_device == "cpu" else 20)
        assert_array_equal(session.run({"ids": np.arange(len(bits))})["y"], bits)


def test_quantized_matrices_of_many_parts(any_runtime):
    """The last group of rows is not full."""
    seeded = SeededModel(Sizes(layers=1, vocabulary=30_003), "Q8_0", token_embd="Q6_K", output="Q4_K")
    assert_matches(seeded, any_runtime, [0, 4_001, 17_777, 30_002], INT8_LIMIT, context=16)

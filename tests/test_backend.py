"""hotgraph.backend, as onnx's tools and their users call it."""

import unittest

import ml_dtypes
import numpy as np
import onnx.backend.test
import pytest

import hotgraph as hg
import node_suite
from hotgraph import backend
from support import ON_CUDA, make_model, node

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
W = np.float32([1, 10, 100])


def scaled():
    """Its first input has a default."""
    return make_model([node("Mul", "x w", "y"), node("Neg", "x", "minus/x")], {"w": W, "x": X}, "y minus/x", {"w": W})


@pytest.mark.parametrize("inputs", [X, [X], (W, X), {"x": X}], ids=["alone", "required", "all", "by name"])
def test_inputs_in_any_form_and_outputs_by_position_or_name(runtime, inputs):
    outputs = backend.prepare(scaled(), runtime).run(inputs)
    np.testing.assert_array_equal(outputs[0], X * W)
    np.testing.assert_array_equal(outputs["minus/x"], -X)


def test_the_wrong_number_of_inputs(runtime):
    with pytest.raises(hg.InputError, match=r"one value for each of \['x'\], given 3"):
        backend.run_model(scaled(), [X, X, X], runtime)


def test_run_node_in_a_chosen_opset(runtime):
    x = np.zeros((1, 2, 4), np.float32)
    softmax = node("Softmax", "x", "y", axis=1)
    np.testing.assert_allclose(backend.run_node(softmax, [x], runtime)[0], x + 1 / 2)
    np.testing.assert_allclose(backend.run_node(softmax, [x], runtime, opset_version=11)[0], x + 1 / 8)


def test_run_node_with_an_input_left_out_and_in_bfloat16(runtime):
    (y,) = backend.run_node(
        node("Clip", "x _ high", "y"), [X.astype(ml_dtypes.bfloat16), ml_dtypes.bfloat16(1)], runtime
    )
    assert y.dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(y.astype(np.float32), np.minimum(X, 1))


def test_what_is_supported(device):
    assert backend.supports_device(device.upper())
    assert not backend.supports_device("TPU")
    assert backend.is_compatible(scaled(), device.upper())
    assert not backend.is_compatible(make_model([node("Frobnicate", "x", "y")], {"x": X}, {"y": X}), device.upper())


def test_options_go_to_load(runtime):
    with pytest.raises(hg.InputError, match="precision"):
        backend.prepare(scaled(), runtime, precision="f4")


def test_onnxs_own_runner_takes_the_module(monkeypatch):
    """It knows no device but the CPU and CUDA."""
    relu = [case for case in node_suite.cases() if case.name == "test_relu"]
    monkeypatch.setattr(onnx.backend.test.runner, "load_model_tests", lambda kind: relu if kind == "node" else [])
    runner = onnx.backend.test.BackendTest(backend, __name__).include("_cuda$" if ON_CUDA else "_cpu$")
    result, passed = unittest.TestResult(), []
    monkeypatch.setattr(result, "addSuccess", passed.append)
    runner.test_suite.run(result)
    assert (len(passed), result.errors, result.failures) == (1, [], [])

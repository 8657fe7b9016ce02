"""Graphs inside graphs, and ONNX Runtime's word on them."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from support import load_checked

YES, NO = np.array(True), np.array(False)


def declare(text):
    """Reads "x:float", "x:float[2,3]", "xs:float*" for a sequence, and a trailing "?" for an optional."""
    name, _, kind = text.partition(":")
    if not kind:
        return helper.make_empty_tensor_value_info(name)
    element, bracket, sizes = kind.rstrip("*?").partition("[")
    shape = [int(size) if size.isdigit() else size for size in sizes[:-1].split(",") if size] if bracket else None
    declared = helper.make_tensor_type_proto(TensorProto.DataType.Value(element.upper()), shape)
    if kind.rstrip("?").endswith("*"):
        declared = helper.make_sequence_type_proto(declared)
    return helper.make_value_info(name, helper.make_optional_type_proto(declared) if "?" in kind else declared)


def graph(inputs, nodes, outputs, **constants):
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    return helper.make_graph(nodes, "graph", [*map(declare, inputs.split())], [*map(declare, outputs.split())], weights)


def model_of(main, opset=20, functions=()):
    imports = [helper.make_opsetid("", opset), *([helper.make_opsetid("local", 1)] if functions else [])]
    return helper.make_model(main, opset_imports=imports, ir_version=10, functions=functions)


def assert_same(got, want, tolerance=1e-6):
    """For arrays, lists of them, and None."""
    if want is None or isinstance(want, list):
        assert type(got) is type(want)
        for pair in zip(got or [], want or [], strict=True):
            assert_same(*pair, tolerance)
    else:
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


def assert_agrees(model, runtime, *cases, tolerance=1e-6, **options):
    """Runs each set of feeds often enough to cover a replay, and gives the session."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    peer = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    session = load_checked(model, runtime, **options)
    for feeds in cases:
        expected = peer.run(None, feeds)
        for _ in range(3):
            assert_same(list(session.run(feeds).values()), expected, tolerance)
    return session

"""Building small ONNX models, and comparing results."""

import os
import subprocess
import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hotgraph._session import open_session


def load_checked(model, runtime, **options):
    """Loads a ModelProto or a file with the verifier, a poisoned arena and guard bytes on."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return open_session(source, runtime, checks=True, **options)


def _names(names):
    return ["" if name in ("_", "-") else name for name in names.split()] if isinstance(names, str) else list(names)


def node(op, inputs, outputs, **attributes):
    """Names come as a list, or in one string where `_` stands for an optional one that is left out."""
    attributes = {
        key: numpy_helper.from_array(np.asarray(value)) if isinstance(value, np.ndarray) else value
        for key, value in attributes.items()
    }
    return helper.make_node(op, _names(inputs), _names(outputs), **attributes)


def _declare(name, example, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.asarray(example).dtype), shape)


def make_model(nodes, feeds, outputs, constants=None, opset=20, dims=None):
    """A model whose inputs have the types and shapes of the arrays in `feeds`.

    `outputs` is either names, whose types ONNX infers, or a mapping of names to arrays of the right types.
    `dims` declares other shapes by name, such as {"x": ["batch", 3]}.
    """
    dims = dims or {}
    inputs = [_declare(name, value, dims.get(name, np.shape(value))) for name, value in feeds.items()]
    if isinstance(outputs, dict):
        results = [_declare(name, value, dims.get(name)) for name, value in outputs.items()]
    else:
        results = [helper.make_empty_tensor_value_info(name) for name in _names(outputs)]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    imports = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph(nodes, "test", inputs, results, weights),
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports, ignore_unknown=True),
    )
    model.ir_version = max(model.ir_version, 4)  # Before 4, each initializer had to be an input too.
    if not isinstance(outputs, dict):
        inferred = onnx.shape_inference.infer_shapes(model).graph
        types = {
            value.name: value.type
            for value in [*inferred.output, *inferred.value_info, *inputs]
            if value.type.ListFields()
        }
        for result in model.graph.output:
            if result.name in types:
                result.type.CopyFrom(types[result.name])
    return model


def relative_error(got, want):
    """The relative L2 error. It is NaN, and so passes no bound, if either side holds a NaN."""
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    assert got.shape == want.shape
    return float(np.linalg.norm((got - want).ravel()) / max(np.linalg.norm(want.ravel()), 1e-30))


def assert_close(got, dtype, want, bound):
    assert (got.dtype, got.shape) == (dtype, want.shape)
    if dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    got, want = got[finite].astype(np.float64), want[finite].astype(np.float64)
    assert relative_error(got, want) <= bound
    # In a large tensor, the norm alone would hide a few wrong elements at the edge of a tile.
    np.testing.assert_allclose(got, want, rtol=0, atol=4 * bound * np.abs(want).max(initial=0))


def run_python(*arguments, **environment):
    """Runs a new interpreter with some more environment variables, and captures its output."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300, check=False
    )

"""Each operator has the meaning of the file's opset. The node tests try only the newest, so here they are restated."""

import copy
import functools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import hotgraph as hg
import node_suite
from support import load_checked, make_model, node

X = np.arange(6, dtype=np.float32).reshape(2, 3)

# Where ONNX Runtime cannot be the judge.
UNJUDGED = (
    *("bernoulli", "training_dropout"),  # Random.
    *("scatter_elements_mean", "scatternd_mean"),  # It ignores a reduction that it does not know.
    "averagepool_1d_dilations_same",  # It pads as if there were no dilation.
    "mvn_zero_variance",  # It has no epsilon.
    *("onehot_negative", "onehot_out_of_range"),  # It counts from the end before opset 11 too.
    "sce_small_loss",  # It rounds the loss to 0.
    "attention",  # It writes the lowest float for -inf, and the old forms lack only attributes.
)


def restated(case, opset):
    """The case's node and feeds in an older opset, with the inputs that were then attributes moved there."""
    only = copy.deepcopy(case.model.graph.node[0])
    old, new = onnx.defs.get_schema(only.op_type, opset), onnx.defs.get_schema(only.op_type)
    values = node_suite.values_of(case.data_sets[0][0])
    feeds = {declared.name: np.asarray(value) for declared, value in zip(case.model.graph.input, values, strict=True)}
    while len(only.input) > old.max_input:
        name = new.inputs[len(only.input) - 1].name.lower().removeprefix("constant_")
        value = feeds.pop(only.input.pop(), None)
        if value is not None:
            is_list = name in old.attributes and old.attributes[name].type.name.endswith("S")
            if not value.size or not (is_list or value.size == 1):
                return None
            only.attribute.append(helper.make_attribute(name, value.ravel().tolist() if is_list else value.item()))
    return make_model([only], feeds, list(filter(None, only.output)), opset=opset), feeds


def judged(model, feeds):
    """ONNX Runtime's results, or None if the form did not exist or is one that it lacks."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(
            None, feeds
        )
    except Exception:  # Its errors share no other base.
        return None


@functools.cache
def plain_cases():
    """Those of one standard node on ordinary tensors."""
    return [
        case
        for case in node_suite.cases()
        if len(case.model.graph.node) == 1
        and not case.model.graph.node[0].domain
        and case.model.graph.node[0].op_type not in node_suite.REFUSED_OPERATORS
        and case.name not in node_suite.REFUSED_FORMS
        and not any(attribute.HasField("g") for attribute in case.model.graph.node[0].attribute)
        and not any(part in case.name for part in UNJUDGED)
        and all(
            declared.type.tensor_type.elem_type in node_suite.ELEMENT_TYPES - {onnx.TensorProto.BFLOAT16}
            for declared in [*case.model.graph.input, *case.model.graph.output]
        )
    ]


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13, 16, 18])
def test_forms_that_were_later_replaced_agree_with_onnx_runtime(runtime, opset):
    first_in_force = {s.name for s in onnx.defs.get_all_schemas_with_history() if max(s.since_version, 7) == opset}
    compared = 0
    for case in plain_cases():
        name = case.model.graph.node[0].op_type
        if name not in first_in_force or onnx.defs.get_schema(name).since_version <= opset:
            continue
        if (form := restated(case, opset)) and (expected := judged(*form)):
            with load_checked(form[0], runtime) as session:
                for got, want in zip(session.run(form[1]).values(), expected, strict=True):
                    assert (got.dtype, got.shape) == (want.dtype, want.shape), case.name
                    np.testing.assert_allclose(got, want, rtol=2e-3, atol=1e-4, err_msg=case.name)
            compared += 1
    assert compared >= 20


# ---- Opsets that are newer than hotgraph


def test_a_newer_opset_keeps_the_newest_meaning(runtime):
    model = make_model([node("Flatten", "x", "y", axis=0)], {"x": X}, {"y": X})
    model.opset_import[0].version = 99
    np.testing.assert_array_equal(load_checked(model, runtime).run({"x": X})["y"], X.reshape(1, 6))


@pytest.mark.parametrize("operator", ["Relu", "Flatten"])
def test_an_attribute_of_a_newer_opset_is_not_ignored(runtime, operator):
    model = make_model([node(operator, "x", "y", ax=1)], {"x": X}, {"y": X})
    model.opset_import[0].version = 99
    with pytest.raises(hg.UnsupportedError, match="the attribute 'ax' of opset 99, which is newer than 29"):
        load_checked(model, runtime)


def test_the_attributes_of_the_node_tests_are_known_in_a_newer_opset(runtime):
    forms = {
        (c.model.graph.node[0].op_type, *(a.name for a in c.model.graph.node[0].attribute)): c for c in plain_cases()
    }
    for (name, *attributes), case in forms.items():
        schema = onnx.defs.get_schema(name)
        if attributes and set(attributes) <= set(schema.attributes) and not schema.deprecated:
            model = copy.deepcopy(case.model)
            model.opset_import[0].version = 99
            load_checked(model, runtime).close()

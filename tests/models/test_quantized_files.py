"""A published quantized model, and the files that ONNX Runtime's own tools make."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from catalog import model_file, padded_pairs
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer

import hotgraph as hg
from hotgraph._hub import fetch
from support import load_checked, make_model, node, relative_error

SIZES = [(1, 128), (3, 19), (8, 45)]


def reference(path, feeds, *, as_written=False):
    """Rewritten, a QDQ graph may have its sums saturate and its activations rounded further."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    if as_written:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"]).run(None, feeds)[0]


def products_of(session):
    kinds = [step.op.split()[0] for step in session.explain().steps]
    return Counter(kind for kind in kinds if kind in ("MatMul", "Conv", "IntegerProduct", "BlockProduct"))


def mean_pooled_cosine(session, path):
    cosines = []
    for size in SIZES:
        feeds = padded_pairs(*size)
        states = session.run(feeds)["last_hidden_state"], reference(path, feeds)
        got, want = ((state * feeds["attention_mask"][..., None]).sum(1) for state in states)
        cosines += list((got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1))
    return np.mean(cosines)


def assert_exact_between_ties(session, path):
    """One value that rounds the other way moves all later layers, but most short inputs have none."""
    batches = [padded_pairs(1, length) for length in range(2, 9)]
    # With the same first tokens, they would all share one tie.
    for seed, feeds in enumerate(batches):
        feeds["input_ids"] = np.random.default_rng(seed).integers(1000, 2000, feeds["input_ids"].shape)
    errors = [relative_error(session.run(feeds)["last_hidden_state"], reference(path, feeds)) for feeds in batches]
    assert np.median(errors) < 1e-5
    assert max(errors) < 0.1


def test_the_published_quantized_minilm(own_runtime):
    path = fetch("hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx")
    with hg.load(path, device=own_runtime) as session:
        assert mean_pooled_cosine(session, path) > 0.998
        assert_exact_between_ties(session, path)
        assert products_of(session) == {"IntegerProduct": 36}
        assert own_runtime.stats()["weight_bytes"] < 1.05 * onnx.load(path).ByteSize()


@pytest.fixture(scope="module")
def optimized_minilm(tmp_path_factory):
    path = tmp_path_factory.mktemp("optimized") / "model.onnx"
    fused = optimizer.optimize_model(str(model_file("minilm", "trained")), num_heads=12, hidden_size=384, opt_level=0)
    fused.save_model_to_file(str(path))
    return path


def operators_of(path):
    return {entry.op_type for entry in onnx.load(path).graph.node}


def assert_close_in_float(runtime, path):
    with hg.load(path, device=runtime) as session:
        for size in [(1, 2), *SIZES]:
            feeds = padded_pairs(*size)
            want = reference(path, feeds, as_written=True)
            assert relative_error(session.run(feeds)["last_hidden_state"], want) < 1e-4
        return products_of(session)


def test_the_transformer_optimizer(runtime, optimized_minilm):
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= operators_of(optimized_minilm)
    assert_close_in_float(runtime, optimized_minilm)


def test_dynamic_quantization_after_the_optimizer(runtime, optimized_minilm, tmp_path):
    path = tmp_path / "model.onnx"
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(optimized_minilm, path, per_channel=True, reduce_range=True, extra_options=options)
    assert "QAttention" in operators_of(path)
    with hg.load(path, device=runtime) as session:
        assert_exact_between_ties(session, path)


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_the_4_bit_quantizer(runtime, form, tmp_path):
    path = tmp_path / "model.onnx"
    model = onnx.version_converter.convert_version(onnx.load(model_file("minilm", "trained")), 21)
    model.ir_version = 10
    operators = ("MatMul", "Gather") if form == QuantFormat.QOperator else ("MatMul",)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, quant_format=form, op_types_to_quantize=operators)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    assert assert_close_in_float(runtime, path)["BlockProduct"] == 36


# ---- A small image classifier with each operator that has a quantized form


def image_batch(seed):
    return {"x": np.random.default_rng(seed).standard_normal((4, 3, 20, 20), np.float32)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = map(image_batch, range(4))

    def get_next(self):
        return next(self.batches, None)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    nodes = [
        node("Conv", "x stem stem_bias", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "c depthwise", "d", pads=[1] * 4, group=16),
        node("LeakyRelu", "d", "e", alpha=0.1),
        node("Conv", "e pointwise", "f"),
        node("Sigmoid", "f", "g"),
        node("Mul", "f g", "h"),
        node("Add", "h c", "i"),
        node("Concat", "i e", "j", axis=1),
        node("AveragePool", "j", "k", kernel_shape=[2, 2]),
        node("GlobalAveragePool", "k", "l"),
        node("Flatten", "l", "m"),
        node("Gemm", "m hidden hidden_bias", "n", transB=1),
        node("MatMul", "n classes", "y"),
    ]
    shapes = {"stem": (16, 3, 3, 3), "stem_bias": (16,), "depthwise": (16, 1, 3, 3), "pointwise": (16, 16, 1, 1)}
    shapes |= {"hidden": (24, 32), "hidden_bias": (24,), "classes": (24, 50)}
    rng = np.random.default_rng(0)
    weights = {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    path = tmp_path_factory.mktemp("classifier") / "model.onnx"
    onnx.save(make_model(nodes, image_batch(0), "y", weights, opset=21), path)
    return path


def assert_classifies_alike(runtime, path):
    """Results a step of 8 bits apart differ by about 1%, and few are."""
    with load_checked(path, runtime) as session:
        assert relative_error(session.run(image_batch(9))["y"], reference(path, image_batch(9), as_written=True)) < 0.01
        return set(products_of(session))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt4),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
    ],
)
def test_static_quantization(runtime, classifier, tmp_path, form, activations, weights, per_channel):
    path = tmp_path / "model.onnx"
    quantization.quantize_static(
        classifier,
        path,
        Calibration(),
        quant_format=form,
        activation_type=activations,
        weight_type=weights,
        per_channel=per_channel,
        reduce_range=form == QuantFormat.QOperator,
    )
    assert assert_classifies_alike(runtime, path) == {"IntegerProduct"}


def test_static_quantization_to_16_bits(runtime, classifier, tmp_path):
    path = tmp_path / "model.onnx"
    quantization.quantize_static(classifier, path, Calibration(), activation_type=QuantType.QUInt16)
    assert assert_classifies_alike(runtime, path) == {"Conv", "BlockProduct"}


def test_dynamic_quantization(runtime, classifier, tmp_path):
    path = tmp_path / "model.onnx"
    quantization.quantize_dynamic(classifier, path, weight_type=QuantType.QUInt8)
    assert assert_classifies_alike(runtime, path) == {"IntegerProduct"}

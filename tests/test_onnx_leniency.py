"""Files and feeds that lie outside the standard, and that work in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import hotgraph as hg
import hotgraph.ort as drop_in
from support import load_checked, make_model, node

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 3, 5, 7), np.float32)


def model_of(only, feeds, constants=None, opset=11, dims=None):
    model = make_model([only], feeds, dict.fromkeys(only.output, X), constants, opset, dims)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def assert_agrees(runtime, model, feeds):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    with load_checked(model, runtime) as session:
        for got, want in zip(session.run(feeds).values(), expected, strict=True):
            assert got.shape == want.shape
            np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    "only",
    [
        node("Affine", "x", "y", alpha=2.0, beta=-0.5),
        node("ScaledTanh", "x", "y", alpha=2.0, beta=0.5),
        node("ParametricSoftplus", "x", "y", alpha=2.0, beta=0.5),
        node("ImageScaler", "x", "y", scale=0.5, bias=[1.0, -2.0, 3.0]),
        node("Crop", "x", "y", border=[2, 1, 3, 0]),
        node("Crop", "x", "y", border=[2, 1, 0, 0], scale=[3, 4]),
        node("DynamicSlice", "x starts ends axes", "y"),
        node("Trilu", "x", "y", upper=0, domain="com.microsoft"),
        node("GridSample", "x grid", "y", align_corners=1, domain="com.microsoft"),
    ],
    ids=lambda only: only.op_type,
)
def test_operators_from_before_the_standard(runtime, only):
    constants = {"starts": [1, -3], "ends": [4, 99], "axes": [3, 2], "grid": X[:, :, :, :2]}
    used = {name: value for name, value in constants.items() if name in only.input}
    assert_agrees(runtime, model_of(only, {"x": X}, used, opset=9), {"x": X})


def test_a_crop_outside_the_image_is_refused(runtime):
    with pytest.raises(hg.Error, match="the crop does not fit"):
        load_checked(model_of(node("Crop", "x", "y", border=[4, 0, 4, 0]), {"x": X}, opset=9), runtime).run({"x": X})


@pytest.mark.parametrize("rounding", ["ceil", "round_prefer_ceil"])
def test_tensorflows_centres_leave_the_batch_and_the_channels_alone(runtime, rounding):
    only = node(
        "Resize", "x roi scales", "y", coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode=rounding
    )
    constants = {"roi": np.zeros(0, np.float32), "scales": np.float32([1, 1, 2, 2])}
    assert_agrees(runtime, model_of(only, {"x": X}, constants), {"x": X})


def test_an_empty_past_of_another_batch(runtime):
    feeds = {"past": np.zeros((1, 3, 0, 7), np.float32), "x": X}
    dims = {"past": [None, 3, None, 7], "x": [None, 3, None, 7]}
    assert_agrees(runtime, model_of(node("Concat", "past x", "y", axis=-2), feeds, dims=dims), feeds)


def test_a_scalar_input_takes_one_element_in_any_shape(runtime):
    model = model_of(node("Neg", "x", "y"), {"x": np.float32(0)})
    assert_agrees(runtime, model, {"x": np.float32([2])})
    with pytest.raises(hg.InputError, match=r"expected float32\[\], given float32\[2\]"):
        load_checked(model, runtime).run({"x": np.float32([1, 2])})


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_quantized_lstm_is_the_lstm_of_its_dequantized_weights(runtime, dtype, per_column):
    feeds = {"x": X[0], "lengths": np.int32([3, 1, 2, 3, 2])}
    attributes = {"hidden_size": 4, "direction": "bidirectional"}
    quantized = {"b": RNG.standard_normal((2, 32), np.float32)}
    floats = dict(quantized)
    for name, rows in {"w": 7, "r": 4}.items():
        codes = RNG.integers(0, 64, (2, rows, 16)).astype(dtype)
        scale = RNG.uniform(0.005, 0.01, (2, 16) if per_column else 2).astype(np.float32)
        zero = np.full(scale.shape, 32 if dtype is np.uint8 else 0, dtype)
        quantized |= {name: codes, f"{name}_scale": scale, f"{name}_zero": zero}
        values = (codes.astype(np.float32) - zero.reshape(2, 1, -1)) * scale.reshape(2, 1, -1)
        floats[name] = values.swapaxes(1, 2)
    inputs = "x w r b lengths _ _ _ w_scale w_zero r_scale r_zero"
    model = model_of(
        node("DynamicQuantizeLSTM", inputs, "y h c", domain="com.microsoft", **attributes), feeds, quantized
    )
    exact = model_of(node("LSTM", "x w r b lengths", "y h c", **attributes), feeds, floats)
    results = load_checked(model, runtime).run(feeds).values()
    for judge, tolerance in (exact, 1e-5), (model, 5e-2):  # ONNX Runtime also rounds the input and the state.
        expected = onnxruntime.InferenceSession(judge.SerializeToString()).run(None, feeds)
        for got, want in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, want, atol=tolerance)


@pytest.mark.parametrize("ort", [onnxruntime, drop_in], ids=["real", "drop-in"])
def test_an_output_listed_twice_and_none_for_an_absent_input(ort):
    model = model_of(node("Neg", "x", "y"), {"x": X})
    model.graph.output.append(model.graph.output[0])
    results = ort.InferenceSession(model.SerializeToString()).run(None, {"x": X, "token_type_ids": None})
    np.testing.assert_array_equal(results, [-X, -X])

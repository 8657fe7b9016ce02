"""Operators whose meaning is easily got wrong, and rewrites that must not fire."""

import numpy as np
from onnx import TensorProto

from support import node

from .table import (
    F32,
    F64,
    I64_MAX,
    I64_MIN,
    batchnorm,
    case,
    centres,
    conv,
    deconv,
    ints,
    model_of,
    pad,
    pool,
    sample,
    sigmoid,
    sixteenths,
)

# ---- Resize -------------------------------------------------------------------------------


@case()
def resize_linear_half_pixel_up_and_down(rng):
    x = sixteenths(rng, 1, 2, 5, 9)
    y = sample(x, centres(8, 8 / 5), centres(4, 4 / 9))
    return model_of(
        13, [node("Resize", "x _ _ size", "y", mode="linear")], {"x": x}, {"y": y}, {"size": ints(1, 2, 8, 4)}
    )


@case()
def resize_align_corners_opset11_empty_roi_and_scales(rng):
    x = sixteenths(rng, 1, 2, 3, 4)
    only = node("Resize", "x none none size", "y", mode="linear", coordinate_transformation_mode="align_corners")
    y = sample(x, np.linspace(0, 2, 7), np.linspace(0, 3, 6))
    return model_of(11, [only], {"x": x}, {"y": y}, {"none": np.zeros(0, F32), "size": ints(1, 2, 7, 6)})


@case(0, 0)
def resize_nearest_floor_fractional_scale(rng):
    x = np.arange(15, dtype=F32).reshape(1, 1, 3, 5)
    only = node(
        "Resize", "x _ s", "y", mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    )
    y = x[:, :, np.arange(7) * 2 // 5][..., np.arange(7) * 2 // 3]
    return model_of(13, [only], {"x": x}, {"y": y}, {"s": F32([1, 1, 2.5, 1.5])})


@case(variants={"linear": "linear", "cubic": "cubic"})
def resize_pytorch_half_pixel_to_one_row(rng, mode):
    """An axis of output length 1 samples coordinate 0, whatever PyTorch itself does."""
    x = sixteenths(rng, 1, 2, 5, 4)
    only = node("Resize", "x _ _ size", "y", mode=mode, coordinate_transformation_mode="pytorch_half_pixel")
    y = sample(x, [0.0], centres(6, 6 / 4), cubic=mode == "cubic")
    return model_of(13, [only], {"x": x}, {"y": y}, {"size": ints(1, 2, 1, 6)})


# ---- Slice and shapes ---------------------------------------------------------------------


def _slices(x, specs):
    """One Slice of the last axis per entry: name -> (start, end, step, expected)."""
    nodes, consts = [], {"axis": ints(-1)}
    for k, (start, end, step, _) in specs.items():
        consts.update({f"{k}_a": ints(start), f"{k}_b": ints(end), f"{k}_s": ints(step)})
        nodes.append(node("Slice", f"x {k}_a {k}_b axis {k}_s", k))
    return model_of(13, nodes, {"x": x}, {k: v[3] for k, v in specs.items()}, consts, dims={"x": [2, "n"]})


@case(0, 0)
def slice_backwards_to_the_front(rng):
    x = np.arange(14, dtype=F32).reshape(2, 7)
    return _slices(
        x,
        {
            "flip": (-1, I64_MIN, -1, x[:, ::-1]),
            "flip_neg_max": (-1, -I64_MAX, -1, x[:, ::-1]),
            "thirds": (I64_MAX, I64_MIN, -3, x[:, ::-3]),
            "keep_off_first": (5, 0, -2, x[:, [5, 3, 1]]),
        },
    )


@case(0, 0)
def slice_backwards_with_int64_max_end_is_empty(rng):
    x = np.arange(14, dtype=F32).reshape(2, 7)
    return _slices(x, {"y": (-1, I64_MAX, -1, x[:, :0])})


@case(0, 0)
def expand_broadcasts_both_ways(rng):
    x = sixteenths(rng, 3, 1)
    return model_of(
        13, [node("Expand", "x shape", "y")], {"x": x}, {"y": np.broadcast_to(x, (2, 3, 4))}, {"shape": ints(2, 1, 4)}
    )


@case(0, 0, variants={"first": (3, 4), "second": (2, 6)}, one_session=True)
def shape_depends_on_input_values(rng, shape):
    """Input shapes never change, so a plan cached by input shape goes stale."""
    x = np.arange(12, dtype=F32)
    return model_of(
        17,
        [node("Reshape", "x shape", "r"), node("Transpose", "r", "y")],
        {"x": x, "shape": ints(*shape)},
        {"y": x.reshape(shape).T},
    )


# ---- pooling and convolution --------------------------------------------------------------


@case(0, 0)
def maxpool_ceil_mode_drops_window_in_padding(rng):
    """The bare formula gives 4x5. The rule that drops the last window is only written down
    from opset 22; PyTorch, which exported such files, has always applied it."""
    x = sixteenths(rng, 1, 1, 5, 7)
    only = node("MaxPool", "x", "y", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    y = pool(pad(x, (1, 1), (1, 1), constant_values=-np.inf), 2, 2, (3, 4), np.max)
    return model_of(17, [only], {"x": x}, {"y": y})


@case(variants={"opset17": 17, "opset19": 19})
def avgpool_ceil_mode_counts_pad_but_not_overhang(rng, opset):
    """PyTorch and onnxruntime give this answer. onnx 1.24's reference, and the conformance test
    it generates (averagepool_3d_dilations_large, both flags on), divide by the whole kernel."""
    x = sixteenths(rng, 1, 2, 6, 8) + 3
    only = node(
        "AveragePool", "x", "y", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1
    )
    y = pool(pad(x, (1, 1), (1, 1)), 3, 2, (4, 5), np.mean)
    return model_of(opset, [only], {"x": x}, {"y": y})


@case()
def conv_same_upper_and_lower_stride2(rng):
    x, w = sixteenths(rng, 1, 2, 6, 7), sixteenths(rng, 3, 2, 3, 3)
    nodes = [
        node("Conv", "x w", "upper", strides=[2, 2], auto_pad="SAME_UPPER"),
        node("Conv", "x w", "lower", strides=[2, 2], auto_pad="SAME_LOWER"),
    ]
    outs = {"upper": conv(pad(x, (0, 1), (1, 1)), w, 2), "lower": conv(pad(x, (1, 0), (1, 1)), w, 2)}
    return model_of(11, nodes, {"x": x}, outs, {"w": w})


@case()
def conv1d_same_upper_dilated(rng):
    x, w = sixteenths(rng, 1, 2, 11), sixteenths(rng, 3, 2, 4)
    only = node("Conv", "x w", "y", dilations=[3], auto_pad="SAME_UPPER")
    return model_of(17, [only], {"x": x}, {"y": conv(pad(x, (4, 5)), w, 1, 3)}, {"w": w})


@case()
def convtranspose1d_grouped_with_output_padding(rng):
    x, w, b = sixteenths(rng, 2, 4, 5), sixteenths(rng, 4, 3, 5), sixteenths(rng, 6)
    only = node("ConvTranspose", "x w b", "y", strides=[3], pads=[2, 2], output_padding=[1], group=2)
    full = np.concatenate([deconv(x[:, g : g + 2], w[g : g + 2], 3) for g in (0, 2)], 1)
    return model_of(17, [only], {"x": x}, {"y": full[..., 2:-1] + b[:, None]}, {"w": w, "b": b})


# ---- rewrites that must not fire ----------------------------------------------------------


@case(0, 0)
def zero_pad_then_maxpool_of_negatives(rng):
    """Explicit zeros take part in the maximum; a pool's own padding does not."""
    x = sixteenths(rng, 1, 2, 5, 5) - 3
    nodes = [node("Pad", "x pads", "p"), node("MaxPool", "p", "y", kernel_shape=[3, 3], strides=[2, 2])]
    y = pool(pad(x, (1, 1), (1, 1)), 3, 2, (3, 3), np.max)
    return model_of(13, nodes, {"x": x}, {"y": y}, {"pads": ints(0, 0, 1, 1, 0, 0, 1, 1)})


@case(atol=1e-4)
def conv_bn_relu_with_second_consumer(rng):
    x, w = sixteenths(rng, 1, 2, 4, 4), sixteenths(rng, 3, 2, 3, 3)
    c = conv(x, w)
    consts, names, bn = batchnorm(rng, "bn", c)
    nodes = [
        node("Conv", "x w", "c"),
        node("BatchNormalization", f"c {names}", "b"),
        node("Relu", "b", "r"),
        node("Add", "r c", "y"),
    ]
    return model_of(15, nodes, {"x": x}, {"y": np.maximum(bn, 0) + c}, {"w": w, **consts})


@case()
def fusable_intermediates_are_graph_outputs(rng):
    x, w, b = sixteenths(rng, 2, 3, 4), sixteenths(rng, 4, 5), sixteenths(rng, 5)
    nodes = [
        node("MatMul", "x w", "m"),
        node("Add", "m b", "h"),
        node("Sigmoid", "h", "gate"),
        node("Mul", "h gate", "y"),
    ]
    m = x.astype(F64) @ w
    outs = {"y": (m + b) * sigmoid(m + b), "gate": sigmoid(m + b), "m": m}
    return model_of(17, nodes, {"x": x}, outs, {"w": w, "b": b})


@case()
def matmul_then_add_that_grows_the_result(rng):
    x, w, b = sixteenths(rng, 5, 4), sixteenths(rng, 4, 1), sixteenths(rng, 1, 6)
    return model_of(
        13,
        [node("MatMul", "x w", "m"), node("Add", "m b", "y")],
        {"x": x},
        {"y": x.astype(F64) @ w + b},
        {"w": w, "b": b},
    )


@case(0, 0)
def cast_through_integer_and_bool(rng):
    x = F32([-3.75, -0.5, 0, 0.25, 6.5])
    nodes = [
        node("Cast", "x", "i", to=TensorProto.INT64),
        node("Cast", "i", "whole", to=TensorProto.FLOAT),
        node("Cast", "x", "b", to=TensorProto.BOOL),
        node("Cast", "b", "mask", to=TensorProto.FLOAT),
    ]
    return model_of(13, nodes, {"x": x}, {"whole": F32([-3, 0, 0, 0, 6]), "mask": F32([1, 1, 0, 1, 1])})

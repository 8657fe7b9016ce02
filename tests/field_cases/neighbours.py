"""The same kinds of fault as in the other two files, in the operators next to theirs."""

import numpy as np
from onnx import TensorProto

from support import node

from .table import F16, F32, F64, I64, I64_MAX, I64_MIN, case, conv, ints, model_of, pad, pool, sixteenths, standardize

# ---- Integers that no float holds

LARGE = np.array([[2**53 + 1, 2**53, -(2**60) - 1, 3], [2**60 + 1, 2**60 + 3, 2**60 + 2, -1]], I64)


@case()
def int64_comparisons_beyond_float(rng):
    nodes = [
        node("ArgMax", "a", "best", axis=1, keepdims=0),
        node("TopK", "a two", "top where"),
        node("ReduceMin", "a", "least", keepdims=0),
        node("Clip", "a low high", "clipped"),
        node("Greater", "a low", "above"),
        node("Max", "a low", "raised"),
    ]
    low, high = I64(2**53), I64(2**60 + 2)
    outs = {
        "best": ints(0, 1),
        "where": ints([0, 1], [1, 2]),
        "least": LARGE.min(),
        "clipped": LARGE.clip(low, high),
        "above": low < LARGE,
        "raised": np.maximum(LARGE, low),
    }
    return model_of(18, nodes, {"a": LARGE}, outs, {"two": ints(2), "low": low, "high": high})


@case()
def int64_products_and_fills_beyond_float(rng):
    w, far = ints([1, 0], [-1, 2], [0, 1], [5, 7]), I64(2**60 + 1)
    nodes = [
        node("MatMul", "a w", "product"),
        node("Einsum", "a w", "summed", equation="ij,jk->k"),
        node("ReduceL1", "a last", "norm"),
        node("Pow", "three power", "raised"),
        node("Range", "far end three", "range"),
        node("Pad", "a pads far", "padded"),
        node("Cast", "a", "unsigned", to=TensorProto.UINT64),
    ]
    outs = {
        "product": LARGE @ w,
        "summed": (LARGE @ w).sum(0),
        "norm": abs(LARGE).sum(1, keepdims=True),
        "raised": I64(3**39),
        "range": far + ints(0, 3, 6),
        "padded": np.pad(LARGE, [(0, 0), (1, 0)], constant_values=far),
        "unsigned": LARGE.astype(np.uint64),
    }
    consts = {"w": w, "last": ints(1), "three": I64(3), "far": far, "end": far + 7, "pads": ints(0, 1, 0, 0)}
    return model_of(18, nodes, {"a": LARGE, "power": np.array(39, I64)}, outs, consts)


@case(0, 0)
def slice_with_the_most_extreme_steps(rng):
    x = sixteenths(rng, 5)
    nodes = [node("Slice", "x least most axis most", "first"), node("Slice", "x most least axis least", "last")]
    consts = {"least": ints(I64_MIN), "most": ints(I64_MAX), "axis": ints(0)}
    return model_of(13, nodes, {"x": x}, {"first": x[:1], "last": x[-1:]}, consts)


# ---- Statistics that cancel or overflow


def _norms(x):
    nodes = [
        node("InstanceNormalization", "x one zero", "instance"),
        node("GroupNormalization", "x one zero", "group", num_groups=1),
        node("MeanVarianceNormalization", "x", "plain", axes=[2]),
    ]
    outs = {
        "instance": standardize(x),
        "group": standardize(x.reshape(2, -1)).reshape(x.shape),
        "plain": standardize(x),
    }
    consts = {"one": np.ones(3, x.dtype), "zero": np.zeros(3, x.dtype)}
    return model_of(21, nodes, {"x": x}, {name: y.astype(x.dtype) for name, y in outs.items()}, consts)


@case(rtol=0, atol=5e-3)
def other_norms_large_mean_small_spread(rng):
    return _norms(sixteenths(rng, 2, 3, 50) + F32([3000, -5000])[:, None, None])


@case(rtol=4e-3, atol=4e-3)
def other_norms_fp16_squares_overflow(rng):
    return _norms((sixteenths(rng, 2, 3, 50) * 8192).astype(F16))


@case(rtol=4e-3, atol=0)
def fp16_sums_overflow_on_the_way_to_a_mean(rng):
    x = (sixteenths(rng, 1, 2, 4, 4) * 1024 + 40000).astype(F16)
    wide = x.astype(F64)
    nodes = [
        node("GlobalAveragePool", "x", "global"),
        node("AveragePool", "x", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Mean", "x x x", "mean"),
        node("ReduceL2", "x channels", "length"),
        node("RMSNormalization", "x gain", "rms"),
    ]
    outs = {
        "global": wide.mean((2, 3), keepdims=True),
        "pooled": pool(wide, 2, 2, (2, 2), np.mean),
        "mean": wide,
        "length": np.linalg.norm(wide, axis=1, keepdims=True),
        "rms": wide / np.sqrt((wide**2).mean(-1, keepdims=True)),
    }
    consts = {"channels": ints(1), "gain": np.ones(4, F16)}
    return model_of(23, nodes, {"x": x}, {name: y.astype(F16) for name, y in outs.items()}, consts)


# ---- Rewrites that must not fire


@case(atol=1e-4)
def padding_that_is_not_zero_before_a_convolution(rng):
    x, w = sixteenths(rng, 1, 2, 5, 5), sixteenths(rng, 3, 2, 3, 3)
    nodes = [
        node("Pad", "x pads", "mirrored", mode="reflect"),
        node("Conv", "mirrored w", "a"),
        node("Pad", "x pads one", "filled"),
        node("Conv", "filled w", "b"),
    ]
    outs = {
        "a": conv(pad(x, (1, 1), (1, 1), mode="reflect"), w),
        "b": conv(pad(x, (1, 1), (1, 1), constant_values=1), w),
    }
    return model_of(13, nodes, {"x": x}, outs, {"w": w, "pads": ints(0, 0, 1, 1, 0, 0, 1, 1), "one": F32(1)})


@case()
def zero_pad_then_average_pool_counts_the_zeros(rng):
    x = sixteenths(rng, 1, 2, 5, 5) + 3
    nodes = [node("Pad", "x pads", "p"), node("AveragePool", "p", "y", kernel_shape=[3, 3], strides=[2, 2])]
    y = pool(pad(x, (1, 1), (1, 1)), 3, 2, (3, 3), np.mean)
    return model_of(13, nodes, {"x": x}, {"y": y}, {"pads": ints(0, 0, 1, 1, 0, 0, 1, 1)})


@case(0, 0)
def cast_through_narrower_types(rng):
    x, n = F32([1 + 2**-12, 1e5, -1e-9, 2049]), ints(127, 128, 2**32 + 5, -129)
    nodes = [
        node("Cast", "x", "half", to=TensorProto.FLOAT16),
        node("Cast", "half", "rounded", to=TensorProto.FLOAT),
        node("Cast", "n", "byte", to=TensorProto.INT8),
        node("Cast", "byte", "wrapped", to=TensorProto.INT64),
    ]
    outs = {"rounded": F32([1, np.inf, 0, 2048]), "wrapped": ints(127, -128, 5, 127)}
    return model_of(13, nodes, {"x": x, "n": n}, outs)


# ---- No elements, and more than 65535 of something


@case(atol=1e-4, variants={"none": 0, "many": 66_001}, one_session=True)
def any_number_of_regions(rng, count):
    """A detector's second stage. Each box is one pixel."""
    x, corner = sixteenths(rng, 1, 2, 3, 3), rng.randint(0, 3, (count, 2))
    nodes = [
        node("RoiAlign", "x boxes images", "pixels"),
        node("LRN", "pixels", "same", size=1, alpha=0.0),
        node("MaxPool", "same", "pooled places", kernel_shape=[1, 1]),
        node("Flatten", "pooled", "rows"),
        node("CumSum", "rows one", "sums"),
        node("TopK", "rows k", "best where"),
    ]
    feeds = {"x": x, "boxes": np.hstack([corner, corner + 1]).astype(F32), "images": np.zeros(count, I64)}
    rows = x[0][:, corner[:, 1], corner[:, 0]].T
    outs = {
        "sums": rows.cumsum(1),
        "best": rows.max(1, keepdims=True),
        "places": np.arange(2 * count).reshape(count, 2, 1, 1),
    }
    return model_of(18, nodes, feeds, outs, {"one": I64(1), "k": ints(1)}, dims={"boxes": ["n", 4], "images": ["n"]})


@case(0, 0)
def reductions_over_an_empty_axis(rng):
    nodes = [node(f"Reduce{kind}", "x axis", kind, keepdims=0) for kind in ("Sum", "Prod", "Max", "LogSumExp")]
    outs = {"Sum": np.zeros(3), "Prod": np.ones(3), "Max": np.full(3, -np.inf), "LogSumExp": np.full(3, -np.inf)}
    return model_of(18, nodes, {"x": np.zeros((3, 0), F32)}, outs, {"axis": ints(1)})

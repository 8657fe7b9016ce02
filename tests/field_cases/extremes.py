"""Numbers, sizes, graphs and feeds at the edge of what is usual."""

import itertools

import numpy as np
from onnx import TensorProto, helper

from support import node

from .table import (
    F16,
    F32,
    I32,
    I64,
    case,
    conv,
    declare,
    ints,
    model_of,
    sigmoid,
    sixteenths,
    softmax,
    standardize,
)

# ---- numerics -----------------------------------------------------------------------------


@case(variants={"opset11": 11, "opset13": 13})
def softmax_over_channels(rng, opset):
    """Before opset 13, everything from `axis` onwards is one row."""
    x = sixteenths(rng, 2, 3, 2, 4)
    y = softmax(x.reshape(2, -1)).reshape(x.shape) if opset < 13 else softmax(x.swapaxes(1, 3)).swapaxes(1, 3)
    return model_of(opset, [node("Softmax", "x", "y", axis=1)], {"x": x}, {"y": y})


@case(rtol=0, atol=5e-3)
def layernorm_large_mean_small_spread(rng):
    """mean(x*x) - mean(x)**2 cancels in float32. The last row is constant."""
    x = sixteenths(rng, 3, 32) + F32([[3000], [-5000], [0]])
    x[2] = 768
    return model_of(
        17, [node("LayerNormalization", "x g", "y")], {"x": x}, {"y": standardize(x)}, {"g": np.ones(32, F32)}
    )


@case(rtol=4e-3, atol=4e-3)
def layernorm_fp16_squares_overflow(rng):
    """stash_type defaults to float32, so the statistics must not be held in fp16."""
    x = (sixteenths(rng, 2, 16) * 8192).astype(F16)
    return model_of(
        17,
        [node("LayerNormalization", "x g", "y")],
        {"x": x},
        {"y": standardize(x).astype(F16)},
        {"g": np.ones(16, F16)},
    )


@case(variants={"lowest_is_uniform": "lowest", "inf_is_nan": "inf", "inf_guarded_is_zero": "guard"})
def attention_fully_masked_row(rng, how):
    """A left-padded causal batch. Three spellings of it have three different answers."""
    q, k, v = (sixteenths(rng, 2, 2, 4, 8) for _ in range(3))
    keep = np.tril(np.ones((4, 4), bool)) & np.array([[1, 1, 1, 1], [0, 0, 1, 1]], bool)[:, None, None]
    mask = np.where(keep, 0, np.finfo(F32).min if how == "lowest" else -np.inf).astype(F32)
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "qk"),
        node("Mul", "qk scale", "s"),
        node("Add", "s mask", "sm"),
        node("Softmax", "sm", "p"),
    ]
    consts = {"scale": F32(0.25)}
    p = softmax(q @ k.swapaxes(2, 3) * F32(0.25) + mask)
    if how == "guard":
        nodes += [node("IsNaN", "p", "bad"), node("Where", "bad zero p", "safe")]
        consts["zero"], p = F32(0), np.nan_to_num(p)
    nodes.append(node("MatMul", f"{nodes[-1].output[0]} v", "y"))
    return model_of(17, nodes, {"q": q, "k": k, "v": v, "mask": mask}, {"y": p @ v}, consts)


@case()
def int64_arithmetic_beyond_float(rng):
    a = ints(2**24 + 1, 2**31 + 3, 2**53 + 1, -(2**53) - 3, 2**60 + 7)
    nodes = [
        node("Add", "a one", "next"),
        node("Sub", "a one", "prev"),
        node("Equal", "a prev", "same"),
        node("Div", "a three", "q"),
        node("Mod", "a three", "r"),
    ]
    outs = {"next": a + 1, "same": np.zeros(5, bool), "q": np.sign(a) * (abs(a) // 3), "r": a % 3}
    return model_of(14, nodes, {"a": a}, outs, {"one": I64(1), "three": I64(3)})


@case()
def int64_reductions_beyond_float(rng):
    a = np.array([[2**24, 1, 2, 2], [2**53, 2**53 + 1, 5, 1]], I64)
    nodes = [node("ReduceSum", "a last", "sum"), node("ReduceMax", "a last", "max"), node("CumSum", "a one", "run")]
    outs = {"sum": a.sum(1, keepdims=True), "max": a.max(1, keepdims=True), "run": a.cumsum(1)}
    return model_of(18, nodes, {"a": a}, outs, {"last": ints(-1), "one": I64(1)})


@case()
def matmulinteger_u8_s8_does_not_saturate(rng):
    """Neighbouring products sum past int16."""
    a = rng.randint(200, 256, (3, 16)).astype(np.uint8)
    w = (rng.randint(100, 128, (16, 4)) * [1, -1, 1, -1]).astype(np.int8)
    return model_of(
        13,
        [node("MatMulInteger", "a w zero", "y")],
        {"a": a},
        {"y": (a.astype(I32) - 7) @ w.astype(I32)},
        {"w": w, "zero": np.uint8(7)},
    )


@case(0, 0)
def topk_and_argmax_ties_take_the_lower_index(rng):
    x = np.zeros((1, 1500), F32)
    x[0, [1400, 40, 700]], x[0, 900] = 2, 1
    nodes = [node("TopK", "x k", "top where"), node("ArgMax", "x", "best", axis=1, keepdims=0)]
    outs = {"top": F32([[2, 2, 2, 1, 0, 0]]), "where": ints([40, 700, 1400, 900, 0, 1]), "best": ints(40)}
    return model_of(11, nodes, {"x": x}, outs, {"k": ints(6)})


# ---- tensors with no elements -------------------------------------------------------------


@case(variants={"empty": 0, "filled": 3}, one_session=True)
def decode_step_with_kv_cache(rng, past):
    old, new = sixteenths(rng, 1, 2, past, 4), sixteenths(rng, 1, 2, 1, 4)
    nodes = [
        node("Concat", "old new", "kv", axis=2),
        node("Transpose", "kv", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "new kt", "s"),
        node("Softmax", "s", "p"),
        node("MatMul", "p kv", "y"),
    ]
    kv = np.concatenate([old, new], 2)
    return model_of(
        17,
        nodes,
        {"old": old, "new": new},
        {"y": softmax(new @ kv.swapaxes(2, 3)) @ kv, "kv": kv},
        dims={"old": [1, 2, "past", 4]},
    )


@case(variants={"two_boxes": (0.5, [2, 0]), "no_boxes": (0.95, [])}, one_session=True)
def detector_head(rng, variant):
    threshold, kept = variant
    boxes = F32([[[0, 0, 2, 2], [0, 0, 2, 2.25], [5, 5, 6, 7], [8, 8, 9, 9]]])
    w, b = sixteenths(rng, 3, 4), sixteenths(rng, 3)
    nodes = [
        node("NonMaxSuppression", "boxes scores most iou threshold", "picked"),
        node("Gather", "picked two", "index", axis=1),
        node("Squeeze", "boxes first", "flat"),
        node("Gather", "flat index", "kept"),
        node("Gemm", "kept w b", "logits", transB=1),
        node("Softmax", "logits", "p"),
        node("ReduceMax", "p", "best", axes=[1], keepdims=0),
    ]
    feeds = {"boxes": boxes, "scores": F32([[[0.8, 0.7, 0.9, 0.1]]]), "threshold": F32([threshold])}
    chosen = boxes[0][ints(*kept)]
    consts = {"most": ints(10), "iou": F32([0.5]), "two": I64(2), "first": ints(0), "w": w, "b": b}
    return model_of(16, nodes, feeds, {"kept": chosen, "best": softmax(chosen @ w.T + b).max(1)}, consts)


@case(0, 0)
def matmul_over_empty_inner_axis_is_zero(rng):
    return model_of(
        13,
        [node("MatMul", "a b", "y")],
        {"a": np.zeros((3, 0), F32), "b": np.zeros((0, 5), F32)},
        {"y": np.zeros((3, 5))},
        dims={"a": [3, "k"], "b": ["k", 5]},
    )


# ---- graph structure and feeds ------------------------------------------------------------


@case(variants={"left_alone": False, "overridden": True}, one_session=True)
def initializer_also_an_input(rng, override):
    x, w, other = sixteenths(rng, 2, 3), sixteenths(rng, 4, 3), sixteenths(rng, 4, 3)
    feeds = {"x": x, "w": other} if override else {"x": x}
    return model_of(
        13,
        [node("Transpose", "w", "wt"), node("MatMul", "x wt", "y")],
        feeds,
        {"y": x @ feeds.get("w", w).T},
        {"w": w},
        also_inputs=["w"],
    )


@case(0, 0)
def outputs_that_are_an_input_and_an_initializer(rng):
    x, state, anchors = sixteenths(rng, 2, 3), sixteenths(rng, 4), sixteenths(rng, 3, 2)
    return model_of(
        18,
        [node("Relu", "x", "y")],
        {"x": x, "state": state},
        {"anchors": anchors, "y": np.maximum(x, 0), "state": state, "x": x},
        {"anchors": anchors},
    )


@case(0, 0)
def one_output_name_listed_twice(rng):
    x = sixteenths(rng, 2, 3)
    model, feeds, want = model_of(13, [node("Neg", "x", "y")], {"x": x}, {"y": -x})
    model.graph.output.append(declare("y", x.dtype, [None, None]))
    return model, feeds, want * 2


@case(0, 0)
def feeds_that_are_not_contiguous(rng):
    """BGR to RGB then HWC to CHW; every second column; a read-only broadcast view."""
    feeds = {
        "image": sixteenths(rng, 4, 5, 3)[..., ::-1].transpose(2, 0, 1),
        "stepped": sixteenths(rng, 3, 4, 10)[..., 1::2],
        "spread": np.broadcast_to(sixteenths(rng, 3, 1, 1), (3, 4, 5)),
    }
    nodes = [node("Sub", "image spread", "d"), node("Add", "d stepped", "y")]
    return model_of(14, nodes, feeds, {"y": feeds["image"] - feeds["spread"] + feeds["stepped"]})


@case(0, 0, variants={"squeezed": 1, "unchanged": 2}, one_session=True)
def if_branches_of_different_rank(rng, channels):
    """How x.squeeze(1) is exported for a dynamic axis. Both branches read the outer scope."""
    x = sixteenths(rng, 2, channels, 3)

    def branch(only):
        out = helper.make_tensor_value_info(only.output[0], TensorProto.FLOAT, None)
        return helper.make_graph([only], only.output[0], [], [out])

    nodes = [
        node("Shape", "x", "dims"),
        node("Gather", "dims one", "c"),
        node("Equal", "c one", "mono"),
        node(
            "If",
            "mono",
            "z",
            then_branch=branch(node("Squeeze", "x one", "thin")),
            else_branch=branch(node("Identity", "x", "same")),
        ),
        node("Shape", "z", "shape"),
        node("Flatten", "z", "y"),
    ]
    shape = ints(2, 3) if channels == 1 else ints(*x.shape)
    return model_of(
        16, nodes, {"x": x}, {"shape": shape, "y": x.reshape(2, -1)}, {"one": ints(1)}, dims={"x": [2, "channels", 3]}
    )


# ---- recurrent layers ---------------------------------------------------------------------


@case(variants={"full_length": None, "ragged": (4, 2)})
def lstm_bidirectional(rng, lengths):
    """With sequence_lens the reverse pass starts at each row's own end, and Y is zero past it.
    The zeros are convention (PyTorch, onnxruntime): the operator's text does not state them."""
    steps, batch, size = 4, 2, 3
    x = sixteenths(rng, steps, batch, 5)
    w, r, b = sixteenths(rng, 2, 12, 5) / 4, sixteenths(rng, 2, 12, size) / 4, sixteenths(rng, 2, 24) / 4
    y, last = np.zeros((steps, 2, batch, size)), np.zeros((2, batch, size))
    for d, n in itertools.product(range(2), range(batch)):
        h = c = np.zeros(size)
        for t in range(lengths[n] if lengths else steps)[:: -1 if d else 1]:
            i, o, f, g = np.split(w[d] @ x[t, n] + r[d] @ h + b[d, :12] + b[d, 12:], 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = y[t, d, n] = last[d, n] = sigmoid(o) * np.tanh(c)
    feeds = {"x": x, "lens": I32(lengths)} if lengths else {"x": x}
    only = node("LSTM", "x w r b lens" if lengths else "x w r b", "y last", hidden_size=size, direction="bidirectional")
    return model_of(14, [only], feeds, {"y": y, "last": last}, {"w": w, "r": r, "b": b})


# ---- more than 65535 of something (CUDA's grid y and z limit) -----------------------------

_MANY = 66_001


@case(atol=1e-4)
def many_rows_gather_layernorm_softmax(rng):
    table, ids = sixteenths(rng, 9, 4) + F32([0, 5, 10, 15]), rng.randint(-9, 9, _MANY).astype(I64)
    nodes = [node("Gather", "table ids", "e"), node("LayerNormalization", "e g", "z"), node("Softmax", "z", "y")]
    return model_of(
        17, nodes, {"ids": ids}, {"y": softmax(standardize(table[ids]))}, {"table": table, "g": np.ones(4, F32)}
    )


@case()
def many_images_conv_pool(rng):
    x, w = sixteenths(rng, _MANY, 1, 3, 3), sixteenths(rng, 2, 1, 2, 2)
    return model_of(
        13,
        [node("Conv", "x w", "c"), node("GlobalAveragePool", "c", "y")],
        {"x": x},
        {"y": conv(x, w).mean((2, 3), keepdims=True)},
        {"w": w},
    )

"""Operands and attributes that do not fit an operator get an error that names the node and the cause."""

import numpy as np
import pytest
from onnx import TensorProto

import hotgraph as hg
from support import load_checked, make_model, node


def zeros(*shape):
    return np.zeros(shape, np.float32)


def ints(values):
    return np.array(values, np.int64)


HEADS = [zeros(1, 2, 3, 4)] * 3
ONE_HEAD = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"}

CASES = [
    ("AffineGrid", [zeros(1, 2, 3), ints([1, 1, 2, 2, 2])], {}, "do not fit images of size"),
    ("Attention", [zeros(1, 3, 3, 4), *HEADS[:2]], {"softcap": 1.0}, "do not fit"),
    ("Attention", [*HEADS, None, None, None, ints([1, 2])], {}, "does not fit a batch of 1"),
    ("Attention", HEADS, {"qk_matmul_output_mode": 4}, "qk_matmul_output_mode=4"),
    ("BitCast", [zeros(2)], {"to": TensorProto.INT64}, "cannot read the bits"),
    ("CausalConvWithState", [zeros(1, 2, 5), zeros(2, 1, 3), None, zeros(1, 2, 3)], {}, "past_state must have shape"),
    ("CenterCropPad", [zeros(2, 2), ints([1])], {}, "1 sizes for 2 axes"),
    ("Col2Im", [zeros(1, 4, 5), ints([3, 3]), ints([2, 2])], {}, r"is not \[2, 2\] blocks"),
    ("Col2Im", [zeros(1, 4, 1), ints([1, 3]), ints([2, 2])], {}, "does not fit in"),
    ("DFT", [zeros(1, 4, 3)], {}, "last axis of 1"),
    ("DFT", [zeros(1, 4, 2), None, ints(-1)], {}, "cannot be transformed"),
    ("DFT", [zeros(1, 4, 2), ints(0)], {}, "the length of the transform must be from 1"),
    ("DequantizePacked", [np.zeros(33, np.uint8)], {"format": "gguf:q8_0", "shape": [32]}, "is not the Q8_0 blocks"),
    ("DequantizePacked", [np.zeros(66, np.uint8)], {"format": "gguf:tq2_0", "shape": [256]}, "format='gguf:tq2_0'"),
    ("Det", [zeros(2, 3)], {}, "square"),
    ("GroupedMatMul", [zeros(2, 3), zeros(2, 3, 4), ints([[0], [2]])], {}, "index 2 is out of range"),
    ("LinearAttention", [zeros(1, 2, 4), zeros(1, 3, 4), zeros(1, 3, 4)], ONE_HEAD, "the batch and the length"),
    ("MaxUnpool", [zeros(1, 1, 2), ints([[[0, 4]]])], {"kernel_shape": [2], "strides": [2]}, "index 4 is out of range"),
    ("NegativeLogLikelihoodLoss", [zeros(2, 3), ints([0, 3])], {}, "index 3 is out of range"),
    ("Pack", [np.zeros(3, np.uint8)], {"radix": 256, "group_size": 8}, "do not fit in 63 bits"),
    ("ReverseSequence", [zeros(3, 2), ints([1, 4])], {}, "out of range"),
    ("RoiAlign", [zeros(2, 1, 4, 4), zeros(1, 4), ints([2])], {}, "index 2 is out of range"),
    ("RoiAlign", [zeros(2, 1, 4, 4), zeros(1, 5), ints([0])], {}, "cannot pool the boxes"),
    ("STFT", [zeros(1, 5, 1), ints(1), zeros(8)], {}, "shorter than a frame of 8"),
    ("STFT", [zeros(1, 9, 1), ints(0), zeros(8)], {}, "frame_step must be from 1"),
    ("SwiGLU", [zeros(2, 3), zeros(3)], {}, "does not fit"),
    ("TensorScatter", [zeros(1, 4, 2), zeros(1, 2, 2), ints([3])], {}, "index 4 is out of range"),
    ("Unpack", [np.zeros(3, np.uint8), ints(9)], {"bits": 3}, "does not hold 9 codes"),
]


@pytest.mark.parametrize(("operator", "values", "attributes", "cause"), CASES, ids=[case[0] for case in CASES])
def test_what_does_not_fit(runtime, operator, values, attributes, cause):
    names = ["" if value is None else f"x{index}" for index, value in enumerate(values)]
    feeds = {name: value for name, value in zip(names, values, strict=True) if name}
    model = make_model([node(operator, names, "y", name="culprit", **attributes)], feeds, {"y": zeros()}, opset=29)
    with pytest.raises(hg.Error, match=cause) as raised:
        load_checked(model, runtime).run(feeds)
    assert "culprit" in str(raised.value)

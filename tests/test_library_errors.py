"""What hg.ops refuses, and how it says so."""

import re

import numpy as np
import pytest

import hotgraph as hg

SHAPES = {"x": (2, 4, 5, 6), "w": (3, 4, 3, 3), "v": (6,), "m": (5, 7)}

REFUSALS = {
    "add(x, m)": "[5, 7]",
    "add(x, 'one')": "expected a tensor or a number, given 'one'",
    "add(i, i, alpha=0.5)": "alpha: expected an integer",
    "div(x, x, rounding_mode='up')": "expected None or 'trunc' or 'floor', given 'up'",
    "pow(i, -1)": "no negative power of integers",
    "bitwise_and(x, x)": "not defined for float32",
    "clamp(x)": "given neither",
    "where(x, x, x)": "condition: expected a tensor of bool, given float32[2, 4, 5, 6]",
    "masked_fill(i, i > 0, -1e30)": "a number that int64 holds",
    "masked_fill(x, x > 0, None)": "value: expected a number or a tensor",
    "cast(x, 'complex64')": "dtype: expected a bool, integer or float type",
    "relu(x, inplace=True)": "inplace: expected False, given True",
    "gelu(i)": "expected a tensor of floats, given int64[3]",
    "gelu(x, 'fast')": "approximate: expected 'none' or 'tanh'",
    "glu(m)": "an even size on axis -1",
    "snake(x, v)": "alpha: expected one value, or one for each channel",
    "softmax(x, 4)": "dim: expected an axis of float32[2, 4, 5, 6] from -4 to 3, given 4",
    "sum(x, (1, -3))": "no axis twice",
    "mean(i)": "expected a tensor of floats",
    "amax(x[:0])": "elements to choose from",
    "topk(v, 7)": "k: expected an integer from 0 to 6, given 7",
    "arange(0, 5, -1, device=runtime)": "a step that leads from 0 to 5",
    "zeros(2, -1, device=runtime)": "size: expected an integer from 0",
    "cat([])": "a list of one or more tensors",
    "cat([x, w])": "float32[3, 4, 3, 3]",
    "stack([m, v])": "tensors[1]: expected the shape of the first, [5, 7]",
    "roll(x, (1, 2), 0)": "one for each axis",
    "repeat_interleave(i, i)": "output_size: expected the sum of the repeats",
    "pad(x, (1, 2, 3))": "a pair of amounts",
    "pad(x, (6, 0), 'reflect')": "at most 5 for reflect padding",
    "pad(x, (1, 0), 'replicate', 2)": "value: expected None or 0",
    "gather(x, 0, i)": "index: expected a tensor of rank 4",
    "index_select(x, 0, v)": "index: expected a tensor of integers",
    "embedding(i, m, max_norm=1.0)": "max_norm: expected None",
    "scatter(v, 0, i, v[:2])": "no smaller than the index",
    "linear(x, m)": "weight: expected 6 columns for an input of shape [2, 4, 5, 6], given float32[5, 7]",
    "linear(m, m.to('float16'))": "weight: expected a tensor of float32, given float16[5, 7]",
    "linear(m, m, v)": "bias: expected a tensor that broadcasts to [5, 5]",
    "linear(m, m, precision='int4')": "precision: expected None or 'fp8'",
    "matmul(x, m)": "float32[5, 7]",
    "einsum('ij,jk', m)": "does not have 1 operands",
    "einsum('i?', m)": "malformed",
    "layer_norm(x, 5)": "a shape that ends in [5]",
    "layer_norm(x, 6, i)": "weight: expected a tensor of shape [6]",
    "rms_norm(x, 6, scale=m)": "scale: expected a tensor that broadcasts to [2, 4, 5, 6]",
    "head_norm(x, 4)": "makes 4 heads",
    "group_norm(x, 3)": "do not make 3 groups",
    "channel_norm(x, v)": "one value for each of 4 channels",
    "batch_norm(x, v[:4], v[:4], training=True)": "training: expected False",
    "conv2d(m, w)": "input: expected a tensor of rank 3 or 4",
    "conv2d(x, w, groups=2)": "in 2 groups",
    "conv2d(x, w, v)": "bias: expected a tensor of shape [3]",
    "conv2d(x, w, stride=0)": "stride: expected an integer from 1",
    "conv2d(x, w, stride=2, padding='same')": "1 for padding='same'",
    "conv2d(x, w, dilation=(1, 2, 3))": "an integer, or 2 of them",
    "conv_transpose2d(x, w)": "a weight for 3 channels",
    "conv_transpose2d(x[:, :3], w, output_padding=1)": "less than the stride or the dilation",
    "deform_conv2d(x, x, w)": "offset: expected a multiple of 18 channels",
    "deform_conv2d(x, repeat(x[:, :1], 1, 18, 1, 1), w)": "must have shape [2, 18, 3, 4]",
    "sparse_conv3d(m, i[None], w)": "neighbors: expected 27 columns",
    "max_pool2d(x, 2, padding=2)": "at most half of the kernel",
    "max_pool2d(x, 2, return_indices=True)": "return_indices: expected False",
    "avg_pool2d(x, 9)": "smaller than the window",
    "interpolate(x)": "either size or scale_factor",
    "interpolate(x, 3, mode='trilinear')": "mode: expected",
    "interpolate(x, 3, align_corners=True)": "align_corners: expected None",
    "grid_sample(x, x)": "float32[2, 4, 5, 6]",
    "pixel_shuffle(x, 3)": "do not make blocks of 3 by 3",
    "pixel_unshuffle(x, 2)": "do not make blocks of 2 by 2",
    "attention(x, x[:, :3], x[:, :3])": "where G divides H",
    "attention(x, x, x, m)": "attn_mask: expected a tensor that broadcasts to [2, 4, 5, 5]",
    "attention(x, x, x, dropout_p=0.1)": "dropout_p: expected 0",
    "attention(x, x, x, window=0)": "window: expected an integer from 1",
    "rope(x, m, m)": "cos: expected a last axis of 3 or 6",
}


@pytest.fixture
def names(own_runtime):
    tensors = {name: own_runtime.tensor(np.ones(shape, np.float32)) for name, shape in SHAPES.items()}
    return vars(hg.ops) | tensors | {"i": own_runtime.tensor(np.array([0, 1, 6])), "runtime": own_runtime}


@pytest.mark.parametrize("call", REFUSALS)
def test_a_refusal_names_the_op_and_the_cause(names, call):
    with pytest.raises(hg.InputError, match=f"^{call.partition('(')[0]}: .*{re.escape(REFUSALS[call])}"):
        eval(call, names)


@pytest.mark.parametrize(
    "call", ["x[i]", "x[i[:2], i[1:]]", "embedding(i, m)", "one_hot(i, 6)", "scatter(v, 0, i, 1.0)"]
)
def test_an_index_out_of_range_is_reported_at_the_next_wait(names, call):
    with pytest.raises(hg.InputError, match="index 6 is out of range"):
        eval(call, names).numpy()
    assert hg.ops.sum(names["v"]).numpy() == 6

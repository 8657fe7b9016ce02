"""Compositions of hg.ops leave as few steps as they should."""

import numpy as np
import pytest

import hotgraph as hg

FED = {"x": (1, 32, 9, 9), "q": (2, 4, 33, 64), "t": (2, 33, 64), "m": (2, 1, 64)}
CLOSED_OVER = {"w": (32, 32, 3, 3), "b": (32,), "l": (64, 64), "g": (64,), "c": (33, 32)}

# An image takes one step to become channels-last, and one to come back.
MOST_STEPS = {
    "x + conv2d(silu(channel_norm(conv2d(x, w, b, padding=1), b)), w, b, padding=1)": 5,
    "conv2d(silu(group_norm(conv2d(x, w, b), 8, b, b)), w, b)": 5,
    "relu(batch_norm(conv2d(pad(x, (0, 1, 0, 1)), w, stride=2), b, b * b, b, b))": 3,
    "conv_transpose2d(x, w, b, 2, 1, 1)": 3,
    "t + linear(gelu(linear(t, l, g)), l, g)": 2,
    "layer_norm(t, 64, shift=m, scale=m)": 2,
    "head_norm(t, 2, b)": 1,
    "rope(q, c, c)": 1,
    "rope(q, c, c, interleaved=True)": 1,
    "attention(q, q, q, is_causal=True)": 1,
    "snake(x, b)": 1,
}


@pytest.mark.parametrize("expression", MOST_STEPS)
def test_steps(runtime, expression):
    rng = np.random.default_rng(0)
    tensors = {name: runtime.tensor(rng.random(shape, np.float32)) for name, shape in (FED | CLOSED_OVER).items()}
    step = runtime.compile(lambda *given: eval(expression, vars(hg.ops) | tensors | dict(zip(FED, given, strict=True))))
    step(*(tensors[name] for name in FED))
    explanation = step.explain()
    assert sum(len(segment.steps) for segment in explanation.segments) <= MOST_STEPS[expression], explanation

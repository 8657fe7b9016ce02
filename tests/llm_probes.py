"""Models that show a wrong weight in a quantized matrix.

Rounding activations to 8 bits costs a few percent, which could hide a wrong scale. A probe avoids that: the matrices
under test only see vectors of zeros and one other magnitude, which 8 bits hold exactly. A one-hot vector reads out one
column, so that each weight is compared by itself.
"""

import numpy as np

from llm_checks import BFLOAT16_LIMIT, FLOAT16_LIMIT, INT8_LIMIT
from llm_support import BLOCK_FORMATS, SeededModel, Sizes, Weight

WIDTH = 256
PROBE = Sizes(layers=1, width=WIDTH, ffn=WIDTH, heads=2, kv_heads=1, head_size=32, vocabulary=WIDTH + 15)
PROBE_IDS = list(range(PROBE.vocabulary))


def probe(sizes=PROBE, **formats):
    """A model in which the named matrices see exact inputs, and the float32 ones pass their results to the logits."""
    seeded = SeededModel(sizes, **formats)
    rng = np.random.default_rng(1)
    tokens = rng.integers(0, 2, (sizes.vocabulary, sizes.width))
    if sizes.vocabulary > sizes.width:
        tokens[: sizes.width] = np.eye(sizes.width)
    plain = {
        "token_embd": tokens,
        "attn_output": np.zeros((sizes.width, sizes.heads * sizes.head_size)),
        "ffn_gate": np.eye(sizes.ffn, sizes.width),
        "ffn_up": np.eye(sizes.ffn, sizes.width),
        "ffn_down": np.eye(sizes.width, sizes.ffn) * ("ffn_gate" in formats),
        "output": np.eye(sizes.vocabulary, sizes.width),
    } | dict.fromkeys(["attn_norm", "ffn_norm", "output_norm"], np.ones(sizes.width))
    if "attn_v" in formats:
        del plain["attn_output"]
    for name in seeded.weights:
        if (kind := name.split(".")[-2]) in plain and kind not in formats:
            seeded.weights[name] = Weight.of(plain[kind])
    return seeded


def probe_limit(*formats):
    return BFLOAT16_LIMIT if "BF16" in formats else FLOAT16_LIMIT


def model_limit(*formats):
    return INT8_LIMIT if set(formats) & set(BLOCK_FORMATS) else probe_limit(*formats)

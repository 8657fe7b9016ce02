"""The least time that one H100 80GB HBM3 could take for each workload, from what that card was measured to do."""

from benchmarks import random_llama

FLOPS = 701e12  # A large float16 product by cuBLAS.
BYTES_PER_SECOND = 3.19e12  # A kernel that only reads.

# GFLOP, and the millions of weights that a run reads, which leaves out embedding tables.
GRAPHS = {
    "minilm-b1": (2.9, 10.6),
    "bert-b1": (22.3, 85.1),
    "vit-b1": (35.1, 86.6),
    "resnet50-b1": (8.2, 25.6),
    "whisper-encoder": (344, 87.0),
    "bert-b64": (1430, 85.1),
    "resnet50-b64": (523, 25.6),
    "vae-decode-1024": (1396, 9.3),
    "dit-4096": (4536, 679.7),
}
# Tokens a second of a CUDA graph that only reads the weights, in five dependent kernels a layer.
READING_RATES = {
    ("1b", "Q4_K_M"): 3598,
    ("1b", "Q8_0"): 2251,
    ("8b", "Q4_K_M"): 657,
    ("8b", "Q8_0"): 393,
    ("8b", "F16"): 210,
}


def graph_us(name: str) -> float:
    """The longer of the arithmetic and of reading the weights as float16."""
    gigaflop, millions = GRAPHS[name]
    return max(gigaflop * 1e9 / FLOPS, 2 * millions * 1e6 / BYTES_PER_SECOND) * 1e6


def decode_rate(shape: str, recipe: str, depth: int) -> float:
    """Each token reads the weights, and the keys and values of the `depth` tokens before the reply."""
    return 1 / (1 / READING_RATES[shape, recipe] + random_llama.SHAPES[shape].cache_bytes(depth) / BYTES_PER_SECOND)


def prefill_rate(shape: str, recipe: str, tokens: int) -> float:
    """By the longer of the arithmetic in float16 and of reading the weights once."""
    return tokens / max(random_llama.SHAPES[shape].prefill_flops(tokens) / FLOPS, 1 / READING_RATES[shape, recipe])

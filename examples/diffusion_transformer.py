"""One step of a diffusion transformer, written over hotgraph.ops. It runs with random weights, and prints its plan.

usage: python examples/diffusion_transformer.py [TOKENS [PRECISION]]
"""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hotgraph as hg
from hotgraph import GpuTensor, ops

Weights = Mapping[str, GpuTensor]


def block(w: Weights, name: str, x: GpuTensor, condition: GpuTensor, cos: GpuTensor, sin: GpuTensor) -> GpuTensor:
    """Modulated norms, attention with normalized and rotated heads, an MLP, and gated residuals."""
    width, head_size = x.shape[-1], cos.shape[-1]

    def linear(layer: str, h: GpuTensor) -> GpuTensor:
        return ops.linear(h, w[f"{name}.{layer}.weight"], w[f"{name}.{layer}.bias"])

    def rotated(layer: str, h: GpuTensor) -> GpuTensor:
        return ops.rope(ops.rms_norm(h, head_size, w[f"{name}.{layer}.weight"], eps=1e-6), cos, sin)

    shift1, scale1, gate1, shift2, scale2, gate2 = linear("modulation", ops.silu(condition))[:, None].chunk(6, -1)
    h = ops.layer_norm(x, width, shift=shift1, scale=scale1)
    q, k, v = (t.unflatten(-1, (-1, head_size)).transpose(1, 2) for t in linear("qkv", h).chunk(3, -1))
    h = ops.attention(rotated("q_norm", q), rotated("k_norm", k), v)
    x = ops.gated_residual(x, linear("out", h.transpose(1, 2).flatten(2)), gate1)

    h = ops.gelu(linear("mlp.0", ops.layer_norm(x, width, shift=shift2, scale=scale2)), approximate="tanh")
    return ops.gated_residual(x, linear("mlp.2", h), gate2)


def step(w: Weights, x: GpuTensor, condition: GpuTensor, cos: GpuTensor, sin: GpuTensor, blocks: int = 4) -> GpuTensor:
    """x is [batch, tokens, width], the condition [batch, width], and the tables [tokens, head size]."""
    for index in range(blocks):
        x = block(w, f"blocks.{index}", x, condition, cos, sin)
    return x


def random_weights(width: int, head_size: int, blocks: int = 4) -> dict[str, NDArray[Any]]:
    rng = np.random.default_rng(0)
    widths = {"modulation": (6, 1), "qkv": (3, 1), "out": (1, 1), "mlp.0": (4, 1), "mlp.2": (1, 4)}
    weights: dict[str, NDArray[Any]] = {}
    for name in (f"blocks.{index}" for index in range(blocks)):
        weights |= {f"{name}.{layer}.weight": np.ones(head_size, np.float32) for layer in ("q_norm", "k_norm")}
        for layer, (outputs, inputs) in widths.items():
            matrix = rng.standard_normal((outputs * width, inputs * width), np.float32)
            weights[f"{name}.{layer}.weight"] = matrix / (inputs * width) ** 0.5
            weights[f"{name}.{layer}.bias"] = np.zeros(outputs * width, np.float32)
    return weights


def main() -> None:
    tokens = int(sys.argv[1]) if sys.argv[1:] else 1024
    precision: Any = sys.argv[2] if sys.argv[2:] else "f16"
    width, head_size = 512, 128
    rt = hg.DeviceRuntime()
    weights = rt.weights.load(random_weights(width, head_size), namespace="dit")
    denoise = rt.compile(lambda *inputs: step(weights, *inputs), precision=precision)

    rng = np.random.default_rng(1)
    x, condition = (rt.tensor(rng.standard_normal(shape, np.float32)) for shape in ((1, tokens, width), (1, width)))
    cos, sin = (ops.cat([half, half], -1) for half in ops.rope_tables(ops.arange(tokens, device=rt), head_size))
    y = denoise(x, condition, cos, sin).numpy()
    print(denoise.explain(), f"result {y.shape}, deviation {y.std():.2f}", sep="\n\n")


if __name__ == "__main__":
    main()

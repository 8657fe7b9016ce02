"""A VAE of dilated convolutions, written over hotgraph.ops. It runs with random weights, and prints its plans.

usage: python examples/dilated_vae.py [SIZE]

The weights have the names that a torch.nn.Sequential of the same layers gives them.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hotgraph as hg
from hotgraph import GpuTensor, ops

Weights = Mapping[str, GpuTensor]


def conv(w: Weights, layer: int | str, x: GpuTensor, dilation: int = 1) -> GpuTensor:
    return ops.conv2d(x, w[f"{layer}.weight"], w[f"{layer}.bias"], padding=dilation, dilation=dilation)


def norm_silu(w: Weights, layer: int | str, x: GpuTensor) -> GpuTensor:
    return ops.silu(ops.channel_norm(x, w[f"{layer}.gain"]))


def stage(w: Weights, first: int, x: GpuTensor) -> GpuTensor:
    """Two residual blocks, of which the second is dilated."""
    for layer, dilation in ((first, 1), (first + 1, 2)):
        h = conv(w, f"{layer}.body.1", norm_silu(w, f"{layer}.body.0", x), dilation)
        x = x + conv(w, f"{layer}.body.3", norm_silu(w, f"{layer}.body.2", h))
    return x


def encode(w: Weights, image: GpuTensor, stages: int = 4) -> GpuTensor:
    x = stage(w, 1, conv(w, 0, image))
    for layer in range(3, 4 * stages - 1, 4):
        x = stage(w, layer + 2, conv(w, layer + 1, ops.pixel_unshuffle(x, 2)))
    return conv(w, 4 * stages, norm_silu(w, 4 * stages - 1, x))


def decode(w: Weights, latents: GpuTensor, stages: int = 4) -> GpuTensor:
    x = stage(w, 1, conv(w, 0, latents))
    for layer in range(3, 4 * stages - 1, 4):
        x = stage(w, layer + 2, ops.pixel_shuffle(conv(w, layer, x), 2))
    return conv(w, 4 * stages, norm_silu(w, 4 * stages - 1, x))


def random_weights(inputs: int, widths: Sequence[int], outputs: int, *, decoder: bool) -> dict[str, NDArray[Any]]:
    last = 4 * len(widths)
    convs, norms = {"0": (widths[0], inputs), f"{last}": (outputs, widths[-1])}, {f"{last - 1}": widths[-1]}
    for index, width in enumerate(widths):
        for block in (4 * index + 1, 4 * index + 2):
            norms |= {f"{block}.body.{part}": width for part in (0, 2)}
            convs |= {f"{block}.body.{part}": (width, width) for part in (1, 3)}
        if index > 0 and decoder:
            convs[f"{4 * index - 1}"] = (4 * width, widths[index - 1])
        elif index > 0:
            convs[f"{4 * index}"] = (width, 4 * widths[index - 1])

    rng = np.random.default_rng(0)
    weights: dict[str, NDArray[Any]] = {f"{name}.gain": np.ones(width, np.float32) for name, width in norms.items()}
    for name, shape in convs.items():
        weights[f"{name}.weight"] = rng.standard_normal((*shape, 3, 3), np.float32) / (9 * shape[1]) ** 0.5
        weights[f"{name}.bias"] = rng.standard_normal(shape[0], np.float32) / 10
    return weights


def main() -> None:
    size = int(sys.argv[1]) if sys.argv[1:] else 256
    widths = (64, 128, 256, 256)
    rt = hg.DeviceRuntime()
    encoder_weights = rt.weights.load(random_weights(3, widths, 16, decoder=False), namespace="encoder")
    decoder_weights = rt.weights.load(random_weights(16, widths[::-1], 3, decoder=True), namespace="decoder")
    encoder = rt.compile(lambda image: encode(encoder_weights, image), precision="f16")
    decoder = rt.compile(lambda latents: decode(decoder_weights, latents), precision="f16")

    latents = encoder(rt.tensor(np.random.default_rng(1).standard_normal((1, 3, size, size), np.float32)))
    image = decoder(latents).numpy()
    print(encoder.explain(), decoder.explain(), f"latents {latents.shape}, image {image.shape}", sep="\n\n")


if __name__ == "__main__":
    main()

"""Encodes a picture with a Stable Diffusion VAE, decodes it again, and writes the result as a PNG. Needs Pillow."""

import argparse
import sys

import numpy as np
from PIL import Image, ImageOps

import hotgraph as hg
from hotgraph.models import AutoencoderKL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    parser.add_argument("output", nargs="?", default="round_trip.png")
    parser.add_argument("--model", default="hf:stabilityai/sd-vae-ft-mse", help="a diffusers folder, or hf:org/repo")
    parser.add_argument("--precision", help="such as f16")
    parser.add_argument("--tiled", action="store_true", help="for a picture that is too large for the memory")
    arguments = parser.parse_args()

    with Image.open(arguments.picture) as file:
        picture = np.asarray(ImageOps.exif_transpose(file).convert("RGB"), np.float32)
    height, width, _ = picture.shape

    with AutoencoderKL(arguments.model, precision=arguments.precision) as vae:
        spare = [(0, -size % vae.config.downscale) for size in (height, width)]
        pixels = vae.runtime.tensor(np.pad(picture, [*spare, (0, 0)], mode="edge"))
        latents = vae.encode(pixels.permute(2, 0, 1)[None] / 127.5 - 1, tiled=arguments.tiled).mean
        decoded = vae.decode(latents, tiled=arguments.tiled)[0, :, :height, :width]
        result = ((decoded.permute(1, 2, 0) + 1) * 127.5).round().clamp(0, 255).to("uint8").numpy()

    Image.fromarray(result).save(arguments.output, "PNG")
    error = np.abs(result - picture).mean()
    print(f"{arguments.output}: {width}x{height} through latents {list(latents.shape)}, off by {error:.1f} of 255")


if __name__ == "__main__":
    try:
        main()
    except (hg.Error, OSError) as error:
        sys.exit(f"error: {error}")

"""The models under test, their inputs, and the cache of their exports.

usage: catalog.py {seeded,trained}...     exports whatever is missing, side by side

The cache is the folder that HOTGRAPH_TEST_MODELS names, or else build/models.
"""

import fcntl
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent


def padded_text(batch, length):
    """Each row after the first is shorter than the one before."""
    mask = (np.arange(length) < np.linspace(length, length // 3, batch)[:, None]).astype(np.int64)
    return {"input_ids": np.random.default_rng(1).integers(1000, 2000, (batch, length)) * mask, "attention_mask": mask}


def padded_pairs(batch, length):
    feeds = padded_text(batch, length)
    return {**feeds, "token_type_ids": feeds["attention_mask"] * (np.arange(length) >= length // 2)}


def images(batch, height, width):
    return {"pixel_values": np.random.default_rng(2).standard_normal((batch, 3, height, width), np.float32)}


def spectrograms(batch):
    return {"input_features": np.random.default_rng(3).uniform(-1, 1, (batch, 80, 3000)).astype(np.float32)}


@dataclass(frozen=True)
class Model:
    architecture: str
    checkpoint: str
    feeds: Callable
    sizes: tuple  # Arguments for `feeds`. The model is exported at the first.
    axes: dict  # The dynamic axes of every input.
    output: str = "last_hidden_state"
    dynamo: bool = True


TEXT = {"sizes": ((3, 19), (1, 128), (2, 70)), "axes": {0: "batch", 1: "sequence"}}
DISTILBERT = Model("distilbert", "distilbert/distilbert-base-uncased", padded_text, **TEXT)
MODELS = {
    "minilm": Model("bert", "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx", padded_pairs, **TEXT),
    "distilbert-dynamo": DISTILBERT,
    "distilbert-torchscript": replace(DISTILBERT, dynamo=False),
    "resnet50": Model(
        "resnet",
        "microsoft/resnet-50",
        images,
        sizes=((2, 160, 192), (1, 224, 224)),
        axes={0: "batch", 2: "height", 3: "width"},
        output="logits",
    ),
    "dinov2": Model(
        "dinov2",
        "facebook/dinov2-small",
        images,
        sizes=((2, 98, 126), (1, 224, 224)),
        axes={0: "batch", 2: "height", 3: "width"},
    ),
    "whisper-encoder": Model("whisper", "openai/whisper-tiny", spectrograms, sizes=((2,), (1,)), axes={0: "batch"}),
}


def cache_folder():
    return Path(os.environ.get("HOTGRAPH_TEST_MODELS", HERE.parents[1] / "build" / "models"))


def model_file(name, weights):
    """The ONNX file, exported first if need be. Any number of processes may ask at once."""
    checkpoint = MODELS[name].checkpoint
    if weights == "trained" and checkpoint.startswith("hf:"):
        from hotgraph._hub import fetch

        return Path(fetch(checkpoint))
    cache = cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / f"{name}-{weights}"
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                command = [sys.executable, HERE / "architectures.py", name, weights, draft / "model.onnx"]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                if done.returncode:
                    raise RuntimeError(f"exporting {name} failed:\n{done.stderr[-4000:]}")
                draft.rename(folder)
    return folder / "model.onnx"


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for path in pool.map(lambda pair: model_file(*pair), itertools.product(MODELS, sys.argv[1:])):
            print(path)

"""The cache of workloads as float32 ONNX files, each with its inputs and PyTorch's float32 result.

usage: python -m benchmarks.exports NAME FOLDER
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.common import Feeds, text_feeds

ANY_LENGTH_MINILM = "minilm-any-length"


@dataclass(frozen=True)
class Export:
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def feeds(self) -> Feeds:
        with np.load(self.folder / "inputs.npz") as arrays:
            return dict(arrays)

    def reference(self) -> NDArray[Any]:
        return np.asarray(np.load(self.folder / "reference.npy"))


def _write(name: str, export: Export) -> None:
    import torch

    from benchmarks.workloads import build

    torch.set_num_threads(2)
    module, inputs = build(name)
    names, dynamic = [f"input_{index}" for index in range(len(inputs))], None
    if name == ANY_LENGTH_MINILM:
        names, dynamic = list(text_feeds(1)), (({1: torch.export.Dim.DYNAMIC},) * len(inputs),)
    torch.onnx.export(
        module, inputs, export.model, input_names=names, dynamic_shapes=dynamic, dynamo=True, verbose=False
    )
    np.savez(export.folder / "inputs.npz", **{key: x.numpy() for key, x in zip(names, inputs, strict=True)})

    torch.backends.cudnn.allow_tf32 = False
    device = "cuda" if torch.cuda.is_available() else "cpu"
    np.save(export.folder / "reference.npy", module.to(device)(*(x.to(device) for x in inputs)).cpu().numpy())


def find(name: str, cache: Path) -> Export:
    """Exports the workload first if the cache lacks it, in a process of its own so that this one never loads torch."""
    export = Export(cache / name)
    if not export.folder.exists():
        print(f"exporting {name} to {export.folder}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch, name).resolve()
            draft.mkdir()
            command = [sys.executable, "-m", "benchmarks.exports", name, str(draft)]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise RuntimeError(f"the export failed:\n{done.stderr[-2000:]}")
            draft.rename(export.folder)
    return export


if __name__ == "__main__":
    _write(sys.argv[1], Export(Path(sys.argv[2])))

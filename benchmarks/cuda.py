"""Graphs on a GPU: float32 files run with precision="f16", with inputs and outputs on the GPU."""

import functools
from collections.abc import Sequence

import hotgraph as hg
from benchmarks import exports, workers
from benchmarks.common import (
    Row,
    Settings,
    arena_over_peak,
    failure,
    judged,
    median_us,
    new_length_cost,
    relative_error,
)

# Microseconds on one H100 80GB HBM3 for PyTorch 2.11, set up as in pytorch_peer.py.
RECORDED_PYTORCH_US = {
    "minilm-b1": 159,
    "bert-b1": 448,
    "vit-b1": 569,
    "resnet50-b1": 422,
    "whisper-encoder": 1611,
    "bert-b64": 3506,
    "resnet50-b64": 2674,
    "vae-decode-1024": 4101,
    "dit-4096": 8332,
}
NEW_LENGTH = "minilm-new-length"
WORKLOADS = [*RECORDED_PYTORCH_US, NEW_LENGTH]
ERROR_LIMIT = 5e-3
LEGEND = """\
bound_us, run_us: median wall time of bound.run() and of session.run(), each with its wait.
recorded_us: compiled PyTorch 2.11 in a CUDA graph, as recorded on one H100 80GB HBM3, and not measured in this run.
pytorch_us: the same, measured in this run (--pytorch). A ratio is PyTorch's time over bound_us; higher is better.
error: relative L2 against PyTorch in float32."""


def _prepare(name: str, export: exports.Export, settings: Settings) -> workers.Measure:
    runtime = settings.runtime()
    if name == NEW_LENGTH:
        minilm = hg.load(settings.minilm or export.model, device=runtime, precision="f16")
        return lambda: [new_length_cost(minilm)]

    session = hg.load(export.model, device=runtime, precision="f16")
    feeds = {key: runtime.tensor(array) for key, array in export.feeds().items()}
    bound = session.bind(feeds)
    runtime.synchronize()
    time_pytorch = None
    if settings.pytorch:
        from benchmarks import pytorch_peer

        time_pytorch = pytorch_peer.prepare(name, runtime.device, settings.cache / "cudnn.lock")

    def measure() -> list[Row]:
        bound_us = median_us(bound.run, runtime.synchronize)
        row: Row = {"workload": name, "bound_us": bound_us}
        row["run_us"] = median_us(lambda: session.run(feeds), runtime.synchronize)
        row |= {"recorded_us": RECORDED_PYTORCH_US[name], "recorded_ratio": RECORDED_PYTORCH_US[name] / bound_us}
        if time_pytorch:
            pytorch_us = time_pytorch()
            row |= {"pytorch_us": pytorch_us, "pytorch_ratio": pytorch_us / bound_us}
        (result,) = bound.outputs.values()
        row["error"] = relative_error(result.numpy(), export.reference())
        row |= {"steps": len(session.explain().steps), "arena_over_peak": arena_over_peak(session)}
        return [judged(row, ERROR_LIMIT)]

    return measure


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    files = [exports.ANY_LENGTH_MINILM if name == NEW_LENGTH else name for name in names]
    rows = []
    jobs: dict[tuple[str, ...], workers.Prepare] = {}
    for name, export in zip(names, exports.find_all(files, settings.cache).values(), strict=True):
        if isinstance(export, BaseException):
            rows.append(failure(name, export))
        else:
            jobs[name,] = functools.partial(_prepare, name, export, settings)
    return rows + workers.run(jobs)

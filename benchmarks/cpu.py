"""Graphs on the CPU: hotgraph and ONNX Runtime take turns, with the same number of threads."""

import functools
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import hotgraph as hg
from benchmarks import exports
from benchmarks.common import (
    PUBLISHED_MINILM,
    Feeds,
    Row,
    Settings,
    arena_over_peak,
    attempt,
    judged,
    new_length_cost,
    relative_error,
    seconds,
    take_turns,
    text_feeds,
)

ERROR_LIMIT = 1e-4
# Each layer rounds its input to 8 bits, so one sum's last bit can move many later values by a step.
INT8_ERROR_LIMIT = 0.2
LEGEND = """\
Times are medians. ratio: ONNX Runtime's time over hotgraph's; higher is better.
error: relative L2 against ONNX Runtime."""

_FIRST_RESULT = """
import sys
import numpy as np
path, threads = sys.argv[1], int(sys.argv[2])
ones = np.ones((1, 128), np.int64)
feeds = {"input_ids": ones, "attention_mask": ones, "token_type_ids": 0 * ones}
"""
_FIRST_RESULT_OURS = f"""{_FIRST_RESULT}
import hotgraph as hg
session = hg.load(path, device=hg.DeviceRuntime("cpu", threads=threads))
session.run(feeds)
print(flush=True)
"""
_FIRST_RESULT_PEER = f"""{_FIRST_RESULT}
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
session.run(None, feeds)
print(flush=True)
"""


def _published(file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(PUBLISHED_MINILM, f"onnx/{file}.onnx"))


def _minilm(settings: Settings) -> Path:
    return settings.minilm or _published("model")


def _take_turns(ours: Callable[[], float], peer: Callable[[], float], turns: int, calls: int) -> Row:
    ours_ms, peer_ms = (median * 1e3 for median in take_turns(ours, peer, turns, calls))
    return {"hotgraph_ms": ours_ms, "onnxruntime_ms": peer_ms, "ratio": peer_ms / ours_ms}


def _warm_runs(model: Path, feeds: Feeds, settings: Settings, error_limit: float = ERROR_LIMIT) -> Row:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    peer = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    with settings.runtime() as runtime, hg.load(model, device=runtime) as session:
        row = _take_turns(
            lambda: seconds(lambda: session.run(feeds)),
            lambda: seconds(lambda: peer.run(None, feeds)),
            turns=12,
            calls=5,
        )
        row["error"] = relative_error(session.run(feeds)[session.outputs[0].name], peer.run(None, feeds)[0])
        row |= {"steps": len(session.explain().steps), "arena_over_peak": arena_over_peak(session)}
    return judged(row, error_limit)


def _resnet50(settings: Settings) -> Row:
    export = exports.find("resnet50-b1", settings.cache)
    return _warm_runs(export.model, export.feeds(), settings)


def _first_result(settings: Settings) -> Row:
    arguments = [str(_minilm(settings)), str(settings.threads)]

    def until_printed(script: str) -> float:
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE) as process:
            assert process.stdout
            process.stdout.readline()
            elapsed = time.perf_counter() - start
        if process.returncode:
            raise RuntimeError(f"a new process ended with status {process.returncode}")
        return elapsed

    return _take_turns(
        lambda: until_printed(_FIRST_RESULT_OURS), lambda: until_printed(_FIRST_RESULT_PEER), turns=7, calls=1
    )


def _new_length(settings: Settings) -> Row:
    with settings.runtime() as runtime, hg.load(_minilm(settings), device=runtime) as session:
        return new_length_cost(session)


_MEASURES: dict[str, Callable[[Settings], Row]] = {
    "minilm-b1": lambda settings: _warm_runs(_minilm(settings), text_feeds(128), settings),
    "minilm-int8-b1": lambda settings: _warm_runs(
        _published("model_quantized"), text_feeds(128), settings, INT8_ERROR_LIMIT
    ),
    "resnet50-b1": _resnet50,
    "minilm-first-result": _first_result,
    "minilm-new-length": _new_length,
}
WORKLOADS = list(_MEASURES)


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    return [attempt(name, functools.partial(_MEASURES[name], settings)) for name in names]

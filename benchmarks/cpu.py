"""Graphs on the CPU: hotgraph and ONNX Runtime take turns, with the same number of threads."""

import functools
import importlib.metadata
import math
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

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
from benchmarks.networks import NETWORKS, mobilenet_v2, resnet50, unet
from benchmarks.programs import VOICE

ERROR_LIMIT = 1e-4
# As for the whole program. A voice amplifies rounding, also between ONNX Runtime's own settings.
SPEECH_ERROR_LIMIT = 1e-3
# Each layer rounds its input to 8 bits, so one sum's last bit can move many later values by a step.
INT8_ERROR_LIMIT = 0.2
LEGEND = """\
Times are medians. ratio: ONNX Runtime's time over hotgraph's; higher is better.
of_limit: the sum of the times that the measured FMA peak or memory bandwidth allows each step, over hotgraph's time.
It counts the multiply-adds of the definitions, so Winograd's convolutions can take it above 1.
error: relative L2 against ONNX Runtime. times_as_long: a batch of ten over a batch of one."""
# A side's turn lasts about this long, or one call.
TURN_SECONDS = 0.1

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


def _timed(session: hg.GraphSession, feeds: Feeds) -> Callable[[], float]:
    return lambda: seconds(lambda: session.run(feeds))


def _limit_ms(session: hg.GraphSession, feeds: Feeds) -> float:
    return sum(step.share * step.seconds for step in session.profile(feeds, repetitions=1).steps) * 1e3


def _warm_runs(model: Path | bytes, feeds: Feeds, settings: Settings, error_limit: float = ERROR_LIMIT) -> Row:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    with settings.runtime() as runtime, hg.load(model, device=runtime) as session:
        error = relative_error(session.run(feeds)[session.outputs[0].name], peer.run(None, feeds)[0])
        ours = _timed(session, feeds)
        calls = math.ceil(TURN_SECONDS / ours())
        row = _take_turns(ours, lambda: seconds(lambda: peer.run(None, feeds)), turns=10, calls=calls)
        row |= {"of_limit": _limit_ms(session, feeds) / row["hotgraph_ms"], "error": error}
        row |= {"steps": len(session.explain().steps), "arena_over_peak": arena_over_peak(session)}
    return judged(row, error_limit)


def _exported(name: str, settings: Settings) -> Row:
    export = exports.find(name, settings.cache)
    return _warm_runs(export.model, export.feeds(), settings)


def _network(name: str, settings: Settings) -> Row:
    return _warm_runs(*NETWORKS[name](), settings)


def _piper(settings: Settings) -> Row:
    from huggingface_hub import hf_hub_download

    phonemes = np.random.default_rng(0).integers(14, 60, (1, 100))
    without_noise = np.array([0, 1, 0], np.float32)
    feeds: Feeds = {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": without_noise}
    return _warm_runs(Path(hf_hub_download(*VOICE)), feeds, settings, SPEECH_ERROR_LIMIT)


def _silero_vad(settings: Settings) -> Row:
    model = importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    chunk = np.random.default_rng(0).standard_normal((1, 576), np.float32) / 10
    feeds: Feeds = {"input": chunk, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
    return _warm_runs(Path(str(model)), feeds, settings)


def _batch_scaling(model: Path | bytes, feeds: Feeds, settings: Settings) -> Row:
    tenfold = {name: x.repeat(10, axis=0) for name, x in feeds.items()}
    with settings.runtime() as runtime, hg.load(model, device=runtime) as session:
        one, ten = take_turns(_timed(session, feeds), _timed(session, tenfold), turns=5, calls=2)
    return {"batch_1_ms": one * 1e3, "batch_10_ms": ten * 1e3, "times_as_long": ten / one}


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
    **{name: functools.partial(_exported, name) for name in ("resnet50-b1", "distilbert-b1", "whisper-tiny-encoder")},
    **{name: functools.partial(_network, name) for name in NETWORKS},
    "piper-b1": _piper,
    "silero-vad-b1": _silero_vad,
    "resnet50-batches": lambda settings: _batch_scaling(*resnet50(), settings),
    "unet-batches": lambda settings: _batch_scaling(*unet(), settings),
    "minilm-batches": lambda settings: _batch_scaling(_minilm(settings), text_feeds(128), settings),
    "mobilenet-v2-batches": lambda settings: _batch_scaling(*mobilenet_v2(), settings),
    "minilm-first-result": _first_result,
    "minilm-new-length": _new_length,
}
WORKLOADS = list(_MEASURES)


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    return [attempt(name, functools.partial(_MEASURES[name], settings)) for name in names]

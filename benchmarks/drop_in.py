"""Whole programs on the CPU, through ONNX Runtime and through the drop-in in turn.

No timed call has a length that its session has seen, so planning counts. silero-vad has only one length.
"""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks import programs
from benchmarks.common import Row, Settings, attempt, judged, relative_error
from benchmarks.programs import Array, Program, Setup, Side

LEGEND = """\
Times are means over calls of new lengths: a sentence, a chunk of audio, a text or a token, with all that the program
does around the model. time_ratio: hotgraph's time over ONNX Runtime's; lower is better.
error: the worst relative L2 against ONNX Runtime; for the quantized MiniLM, 1 less the mean cosine."""


def _spoken_sentences(peer: Side) -> list[str]:
    texts = ["This warms up.", *(text for text in programs.sentences() if len(text) < 140)]
    return list({peer.call(programs.phoneme_count, text)[0]: text for text in texts}.values())


def _audio(peer: Side) -> list[Array]:
    return [programs.at_vad_rate([peer.call(programs.piper, text)[0]]) for text in programs.sentences()[:12]]


def _texts(peer: Side) -> list[list[str]]:
    words = " ".join(programs.sentences()).split()
    return [[" ".join(words[:count])] for count in np.random.default_rng(0).permutation(np.arange(4, 100, 2))]


def _prompts(peer: Side) -> list[list[int]]:
    """Each starts beyond the lengths that the one before reaches."""
    return [list(range(1000, 1000 + length)) for length in range(4, 150, programs.NEW_TOKENS + 1)]


def _worst(ours: list[Any], peers: list[Any]) -> float:
    return max(map(relative_error, ours, peers))


def _worst_probabilities(ours: list[Any], peers: list[Any]) -> float:
    return _worst(*([probabilities for _, probabilities in side] for side in (ours, peers)))


def _cosine_gap(ours: list[Any], peers: list[Any]) -> float:
    a, b = np.concatenate(ours), np.concatenate(peers)
    return float(1 - np.mean((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))


@dataclass(frozen=True)
class Workload:
    program: Program
    arguments: Callable[[Side], Sequence[Any]]
    """Makes them with the help of ONNX Runtime's side. The first warms up."""
    error: Callable[[list[Any], list[Any]], float]
    error_limit: float
    units: Callable[[Any], int] = lambda result: 1
    """How many chunks or tokens a result stands for."""


WORKLOADS = {
    "drop-in-piper": Workload(programs.piper, _spoken_sentences, _worst, 1e-3),
    "drop-in-silero-vad": Workload(programs.silero_vad, _audio, _worst_probabilities, 1e-4, lambda r: 2 * r[1].size),
    "drop-in-fastembed": Workload(programs.fastembed, _texts, _worst, 1e-4),
    "drop-in-minilm-quantized": Workload(programs.quantized_minilm, _texts, _cosine_gap, 2e-3),
    "drop-in-distilgpt2": Workload(programs.distilgpt2, _prompts, _worst, 1e-4, len),
}


def _measure(workload: Workload, ours: Side, peer: Side) -> Row:
    results: tuple[list[Any], list[Any]] = ([], [])
    times: tuple[list[float], list[float]] = ([], [])
    for argument in workload.arguments(peer):
        for side, side_results, side_times in zip((ours, peer), results, times, strict=True):
            time.sleep(0.05)  # The side that has just run stops spinning.
            result, seconds = side.call(workload.program, argument)
            side_results.append(result)
            side_times.append(seconds / workload.units(result))
    ours_us, peer_us = (statistics.mean(side_times[1:]) * 1e6 for side_times in times)
    row = {"calls": len(times[0]) - 1, "hotgraph_us": ours_us, "onnxruntime_us": peer_us}
    return judged({**row, "time_ratio": ours_us / peer_us, "error": workload.error(*results)}, workload.error_limit)


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    setup = Setup(settings.cache, settings.threads)
    with contextlib.closing(Side(setup, "cpu")) as ours, contextlib.closing(Side(setup)) as peer:
        return [attempt(name, functools.partial(_measure, WORKLOADS[name], ours, peer)) for name in names]

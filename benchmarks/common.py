"""What the suites share: their settings, timing, and the measures that apply to any device."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import hotgraph as hg

Row = dict[str, Any]
Feeds = dict[str, NDArray[Any]]

PUBLISHED_MINILM = "Xenova/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Settings:
    device: str
    threads: int
    cache: Path
    minilm: Path | None
    vendor_libraries: bool
    pytorch: bool
    pytorch_limit_s: float | None = None

    def runtime(self) -> hg.DeviceRuntime:
        return hg.DeviceRuntime(self.device, threads=self.threads, vendor_libraries=self.vendor_libraries)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def failure(workload: str, reason: object) -> Row:
    text = f"{type(reason).__name__}: {reason}" if isinstance(reason, Exception) else str(reason)
    return {"workload": workload, "failed": text}


def attempt(workload: str, measure: Callable[[], Row]) -> Row:
    try:
        return {"workload": workload, **measure()}
    except Exception as error:
        return failure(workload, error)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_us(call: Callable[[], object], wait: Callable[[], object]) -> float:
    """The median wall time of one call and its wait, over at least 20 calls and 0.7 s, after 10 to warm up."""
    for _ in range(10):
        call()
    wait()
    times: list[float] = []
    stop = time.perf_counter() + 0.7
    while len(times) < 20 or time.perf_counter() < stop:
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def take_turns(ours: Callable[[], float], peer: Callable[[], float], turns: int, calls: int) -> tuple[float, float]:
    """The medians of what each side measures of itself. A first turn warms up."""
    records: tuple[list[float], list[float]] = ([], [])
    for _ in range(1 + turns):
        for side, record in zip((ours, peer), records, strict=True):
            record += [side() for _ in range(calls)]
            time.sleep(0.02)  # The side that has just run stops spinning.
    return statistics.median(records[0][calls:]), statistics.median(records[1][calls:])


def relative_error(got: ArrayLike, want: ArrayLike) -> float:
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    if got.shape != want.shape:
        raise ValueError(f"expected a result of shape {want.shape}, given {got.shape}")
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def judged(row: Row, error_limit: float) -> Row:
    """A time counts only if the result is right."""
    return row if row["error"] < error_limit else {**row, "failed": f"the error is not under {error_limit}"}


def memory_columns(kind: str, used_bytes: int, file: Path, cache_bytes: int) -> Row:
    """A language model may take its file and its KV cache, plus 15% and 300 MB."""
    return {f"{kind}_mb": used_bytes / 1e6, "bound_mb": 1.15 * (file.stat().st_size + cache_bytes) / 1e6 + 300}


def arena_over_peak(session: hg.GraphSession) -> float:
    plan = session.explain()
    return plan.arena_bytes / plan.peak_live_bytes


def uses_cublaslt(plan: hg.Explanation) -> bool:
    return any("cublaslt" in step.kernel for step in plan.steps)


def text_feeds(length: int) -> Feeds:
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def new_length_cost(session: hg.GraphSession) -> Row:
    """What MiniLM's first run at a sequence length costs beyond a warm run at that length, on host arrays."""

    def milliseconds(feeds: Feeds, runs: int) -> list[float]:
        return [seconds(lambda: session.run(feeds)) * 1e3 for _ in range(runs)]

    milliseconds(text_feeds(128), 3)
    lengths = np.random.default_rng(0).permutation([length for length in range(8, 257) if length != 128])[:32]
    extra = []
    for length in lengths:
        first, _, *warm = milliseconds(text_feeds(int(length)), 7)  # The second run is the one that is captured.
        extra.append(first - statistics.median(warm))
    return {
        "workload": "minilm-new-length",
        "lengths": len(extra),
        "median_extra_ms": statistics.median(extra),
        "max_extra_ms": max(extra),
        "arena_over_peak": arena_over_peak(session),
    }

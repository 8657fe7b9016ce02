"""Language models on a GPU: files of random weights, read and continued as `hotgraph bench` does it."""

import functools
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import hotgraph as hg
from benchmarks import random_llama, workers
from benchmarks.common import Row, Settings, attempt, failure, judged, memory_columns, relative_error
from hotgraph._llm import speed

PROMPT, REPLY, REPETITIONS = 512, 128, 5


@dataclass(frozen=True)
class Workload:
    shape: str
    recipe: str
    phase: str
    # Tokens a second on one H100 80GB HBM3, from `llama-bench -ngl 99 -fa 1 -p 512 -n 128 -r 5` as shipped in
    # llama-cpp-python 0.3.38.
    recorded: int
    depth: int = 0

    @property
    def name(self) -> str:
        return f"{self.shape}-{self.recipe.lower()}-{self.phase}{f'-{self.depth}' if self.depth else ''}"


_WORKLOADS = [
    Workload("1b", "Q4_K_M", "decode", 892),
    Workload("1b", "Q8_0", "decode", 787),
    Workload("8b", "Q4_K_M", "decode", 256),
    Workload("8b", "Q8_0", "decode", 220),
    Workload("8b", "F16", "decode", 170),
    Workload("8b", "Q4_K_M", "decode", 229, depth=8192),
    Workload("1b", "Q4_K_M", "prefill", 39900),
    Workload("8b", "Q4_K_M", "prefill", 10050),
    Workload("8b", "F16", "prefill", 22800),
]
WORKLOADS = [workload.name for workload in _WORKLOADS]
ERROR_LIMIT = 0.2
LEGEND = f"""\
hotgraph_tps: median tokens a second, in a prompt of {PROMPT} or in {REPLY} greedy tokens from the Python iterator.
recorded_tps: llama.cpp without sampling, as recorded on one H100 80GB HBM3, and not measured in this run.
error: relative L2 between the logits of decoding and of prefill, which take different kernels.
device_mb: weights, KV cache, arena and cached blocks. bound_mb: the file and the KV cache, plus 15% and 300 MB."""


def _prepare(workloads: Sequence[Workload], file: Path, settings: Settings) -> workers.Measure:
    """The workloads have the same file and depth."""
    runtime = settings.runtime()
    model = hg.LanguageModel(file, device=runtime, context=max(4096, workloads[0].depth + 2 * REPLY))
    cache_bytes = random_llama.SHAPES[workloads[0].shape].cache_bytes(model.context)

    def measure(workload: Workload) -> Row:
        rates, tokens = (speed.decode_rates, REPLY) if workload.phase == "decode" else (speed.prefill_rates, PROMPT)
        rate = statistics.median(rates(model, tokens, depth=workload.depth, repetitions=REPETITIONS))
        stats = runtime.stats()
        held = sum(stats[f"{kind}_bytes"] for kind in ("weight", "arena", "tensor", "cached"))
        row = {"hotgraph_tps": rate, "recorded_tps": workload.recorded, "recorded_ratio": rate / workload.recorded}
        row["steps"] = len(model.explain(1 if workload.phase == "decode" else PROMPT).steps)
        return row | memory_columns("device", held, file, cache_bytes)

    def measure_all() -> list[Row]:
        rows = [attempt(workload.name, functools.partial(measure, workload)) for workload in workloads]
        ids = list(range(1000, 1064))
        error = relative_error(model._logits(ids, 1), model.logits(ids))
        return [row if "failed" in row else judged(row | {"error": error}, ERROR_LIMIT) for row in rows]

    return measure_all


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    groups: dict[tuple[str, str, int], list[Workload]] = {}
    for workload in _WORKLOADS:
        if workload.name in names:
            groups.setdefault((workload.shape, workload.recipe, workload.depth), []).append(workload)
    with ThreadPoolExecutor() as pool:
        files = {key: pool.submit(random_llama.find, *key, settings.cache) for key in {key[:2] for key in groups}}

    rows = []
    jobs: dict[tuple[str, ...], workers.Prepare] = {}
    for key, group in groups.items():
        file, group_names = files[key[:2]], tuple(workload.name for workload in group)
        if error := file.exception():
            rows += [failure(name, error) for name in group_names]
        else:
            jobs[group_names] = functools.partial(_prepare, group, file.result(), settings)
    return sorted(rows + workers.run(jobs), key=lambda row: WORKLOADS.index(row["workload"]))

"""Language models on a GPU: files of random weights, read and continued as `hotgraph bench` does it."""

import functools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

import hotgraph as hg
from benchmarks import floors, random_llama, workers
from benchmarks.common import Row, Settings, judged, memory_columns, relative_error, uses_cublaslt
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
        return f"{self.file}-{self.phase}{f'-{self.depth}' if self.depth else ''}"

    @property
    def file(self) -> str:
        return f"{self.shape}-{self.recipe.lower()}"

    def floor(self) -> float:
        if self.phase == "decode":
            return floors.decode_rate(self.shape, self.recipe, self.depth)
        return floors.prefill_rate(self.shape, self.recipe, PROMPT)

    def rate(self, model: hg.LanguageModel) -> float:
        rates, tokens = (speed.decode_rates, REPLY) if self.phase == "decode" else (speed.prefill_rates, PROMPT)
        return statistics.median(rates(model, tokens, depth=self.depth, repetitions=REPETITIONS))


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
own_*: without cuBLASLt. Decoding whose plan has no step of cuBLASLt's is timed only once.
floor_share: hotgraph_tps over floor_tps, the most that an H100 could give, as in benchmarks/floors.py.
error: relative L2 between the logits of decoding and of prefill, which take different kernels.
device_mb: weights, KV cache, arena and cached blocks. bound_mb: the file and the KV cache, plus 15% and 300 MB."""


def _error(model: hg.LanguageModel) -> float:
    ids = list(range(1000, 1064))
    return relative_error(model._logits(ids, 1), model.logits(ids))


def _prepare(workloads: Sequence[Workload], settings: Settings) -> workers.Measures:
    """For the workloads of one file."""
    file = random_llama.find(workloads[0].shape, workloads[0].recipe, settings.cache)

    @functools.cache
    def loaded(depth: int, vendor_libraries: bool) -> hg.LanguageModel:
        runtime = replace(settings, vendor_libraries=vendor_libraries).runtime()
        return hg.LanguageModel(file, device=runtime, context=max(4096, depth + 2 * REPLY))

    def measure(workload: Workload, usual: hg.LanguageModel, own: hg.LanguageModel) -> Row:
        rate = workload.rate(usual)
        stats = usual.runtime.stats()
        held = sum(stats[f"{kind}_bytes"] for kind in ("weight", "arena", "tensor", "cached"))
        own_rate = rate if own is usual else workload.rate(own)
        row = {"hotgraph_tps": rate, "recorded_tps": workload.recorded, "recorded_ratio": rate / workload.recorded}
        row |= {"own_tps": own_rate, "own_recorded_ratio": own_rate / workload.recorded}
        row |= {"floor_tps": workload.floor(), "floor_share": rate / workload.floor()}
        row["steps"] = len(usual.explain(1 if workload.phase == "decode" else PROMPT).steps)
        row |= memory_columns("device", held, file, random_llama.SHAPES[workload.shape].cache_bytes(usual.context))
        row["error"] = float(np.max([_error(model) for model in {usual, own}]))  # It keeps a NaN.
        return judged(row, ERROR_LIMIT)

    measures = {}
    for workload in workloads:
        usual = loaded(workload.depth, settings.vendor_libraries)
        # A step of prefill is several products, and names only the first.
        may_differ = workload.phase == "prefill" or uses_cublaslt(usual.explain(1))
        own = loaded(workload.depth, False) if may_differ else usual
        measures[workload.name] = functools.partial(measure, workload, usual, own)
    return measures


def run(names: Sequence[str], settings: Settings) -> Iterator[Row]:
    chosen = [workload for workload in _WORKLOADS if workload.name in names]
    groups: dict[str, list[Workload]] = {}
    for workload in chosen:
        groups.setdefault(workload.file, []).append(workload)
    with workers.started(
        {file: functools.partial(_prepare, group, settings) for file, group in groups.items()}
    ) as ours:
        for file, worker in ours.items():
            worker.await_ready(file)
        for workload in chosen:
            yield ours[workload.file].measure(workload.name)

"""Graphs on a GPU: float32 files run with precision="f16", with inputs and outputs on the GPU."""

import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

import hotgraph as hg
from benchmarks import exports, floors, with_ops, workers
from benchmarks.common import (
    Row,
    Settings,
    arena_over_peak,
    judged,
    median_us,
    new_length_cost,
    relative_error,
    uses_cublaslt,
)
from hotgraph._load import Precision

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
# The same networks at other sizes, which have no recorded time and no floor.
OTHER_SIZES = [
    "sized-minilm-32x77",
    "sized-bert-1x19",
    "sized-bert-8x384",
    "sized-bert-large-1x512",
    "sized-vit-16x384",
    "sized-resnet50-8x300",
    "sized-vae-720x400",
    "sized-dit-2x1024x1152",
    "sized-dit-1x2500x1536",
]
NEW_LENGTH = "minilm-new-length"
ERROR_LIMITS = {"f16": 5e-3, "fp8": 5e-2}
# A longer row may be bound by the card's power, and one turn's time then moves by a few percent.
LONG_US, LONG_TURNS = 1000, 3
LEGEND = """\
bound_us, run_us: median wall time of bound.run() and of session.run(), each with its wait.
recorded_us: compiled PyTorch 2.11 in a CUDA graph, as recorded on one H100 80GB HBM3, and not measured in this run.
pytorch_us: the same in this run (--pytorch), as the mean of its times just before and just after ours. Rows of over
  a millisecond then take three turns, and bound_us and own_us are their means too.
A ratio is PyTorch's time over bound_us; higher is better.
own_*: bound_us and its ratios without cuBLASLt. A plan that has no step of cuBLASLt's is timed only once.
floor_share: floor_us over bound_us. The floor is that of an H100 in float16, as in benchmarks/floors.py.
error: relative L2 against PyTorch in float32.
-ops: written with hotgraph.ops, as in examples/. -fp8: with precision="fp8", while PyTorch's time stays that of f16."""


@dataclass(frozen=True)
class Form:
    """One way to run an exported workload."""

    export: str
    precision: Precision = "f16"
    with_ops: bool = False


FORMS = {
    **{name: Form(name) for name in [*RECORDED_PYTORCH_US, *OTHER_SIZES]},
    **{f"{name}-ops": Form(name, with_ops=True) for name in with_ops.FUNCTIONS},
    "dit-4096-fp8": Form("dit-4096", "fp8"),
    "dit-4096-ops-fp8": Form("dit-4096", "fp8", with_ops=True),
    NEW_LENGTH: Form(exports.ANY_LENGTH_MINILM),
}
WORKLOADS = list(FORMS)


class _Loaded:
    """One form, bound to its inputs on a runtime of its own."""

    def __init__(self, form: Form, export: exports.Export, settings: Settings) -> None:
        self.export, self.runtime = export, settings.runtime()
        if form.with_ops:
            self.session = with_ops.compiled(form.export, self.runtime, form.precision)
        else:
            self.session = hg.load(export.model, device=self.runtime, precision=form.precision)
        self.feeds = {key: self.runtime.tensor(array) for key, array in export.feeds().items()}
        self.bound = self.session.bind(self.feeds)
        self.bound.run()
        self.runtime.synchronize()

    def bound_us(self) -> float:
        return median_us(self.bound.run, self.runtime.synchronize)

    def run_us(self) -> float:
        return median_us(lambda: self.session.run(self.feeds), self.runtime.synchronize)

    def error(self) -> float:
        (result,) = self.bound.outputs.values()
        return relative_error(result.numpy(), self.export.reference())


def _prepare_form(name: str, export: exports.Export, settings: Settings) -> workers.Measures:
    if name == NEW_LENGTH:
        minilm = hg.load(settings.minilm or export.model, device=settings.runtime(), precision="f16")
        return {name: lambda: new_length_cost(minilm)}

    form = FORMS[name]
    usual = _Loaded(form, export, settings)
    plan = usual.session.explain()
    own = _Loaded(form, export, replace(settings, vendor_libraries=False)) if uses_cublaslt(plan) else None

    def turn() -> Row:
        bound_us = usual.bound_us()
        return {"bound_us": bound_us, "own_us": own.bound_us() if own else bound_us}

    def measure() -> Row:
        row = turn() | {"run_us": usual.run_us()}
        row["error"] = float(np.max([loaded.error() for loaded in (usual, own) if loaded]))  # It keeps a NaN.
        row |= {"steps": len(plan.steps), "arena_over_peak": arena_over_peak(usual.session)}
        return judged(row, ERROR_LIMITS[form.precision])

    return {name: measure, f"{name} again": turn}


def _prepare(export: str, names: Sequence[str], settings: Settings) -> workers.Measures:
    """For the forms of one export."""
    with ThreadPoolExecutor() as pool:
        found = pool.submit(exports.find, export, settings.cache)
        if any(FORMS[name].with_ops for name in names):
            with_ops.weights_of(export)
    return {key: measure for name in names for key, measure in _prepare_form(name, found.result(), settings).items()}


def _prepare_pytorch(export: str, settings: Settings) -> workers.Measures:
    from benchmarks import pytorch_peer

    settings.cache.mkdir(parents=True, exist_ok=True)
    time_us = pytorch_peer.prepare(export, settings.device, settings.cache / "cudnn.lock")
    return {export: lambda: {"pytorch_us": time_us()}}


def _in_turns(
    name: str, ours: Callable[[str], Row], time_peer: Callable[[], Row], before: Row
) -> tuple[Row, list[Row]]:
    """Our row and PyTorch's turns. A card slows as it heats, so those lie on both sides of each of ours."""
    row, theirs = ours(name), [before, time_peer()]
    if "failed" in row or row.get("bound_us", 0) <= LONG_US or "pytorch_us" not in theirs[-1]:
        return row, theirs
    turns = [row]
    for _ in range(LONG_TURNS - 1):
        again = ours(f"{name} again")
        if "failed" in again:
            return again | {"workload": name}, theirs
        turns.append(again)
        theirs.append(time_peer())
    return row | {key: statistics.mean(turn[key] for turn in turns) for key in ("bound_us", "own_us")}, theirs


def _mean_of(turns: Sequence[Row]) -> Row:
    """Of the times before and after each of our turns."""
    if any("pytorch_us" not in turn for turn in turns):
        return turns[-1]
    return {"pytorch_us": statistics.mean(turn["pytorch_us"] for turn in [*turns[:-1], *turns[1:]])}


def _compared(row: Row, export: str, pytorch: Row) -> Row:
    """A failure of PyTorch's leaves our own figures standing."""
    if "bound_us" not in row:
        return row
    added: Row = {}
    for peer, peer_us in ("recorded", RECORDED_PYTORCH_US.get(export)), ("pytorch", pytorch.get("pytorch_us")):
        if peer_us:
            added[f"{peer}_us"] = peer_us
            added |= {f"{peer}_ratio": peer_us / row["bound_us"], f"own_{peer}_ratio": peer_us / row["own_us"]}
    if export in floors.GRAPHS:
        added |= {"floor_us": floors.graph_us(export), "floor_share": floors.graph_us(export) / row["bound_us"]}
    if "failed" in pytorch and "failed" not in row:
        added["failed"] = f"PyTorch: {pytorch['failed']}"
    return row | added


def _run_together(names: Sequence[str], settings: Settings) -> Iterator[Row]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(FORMS[name].export, []).append(name)
    jobs = {export: functools.partial(_prepare, export, group, settings) for export, group in groups.items()}
    compiled = [export for export in groups if settings.pytorch and export != exports.ANY_LENGTH_MINILM]
    peer_jobs = {export: functools.partial(_prepare_pytorch, export, settings) for export in compiled}

    with workers.started(jobs) as ours, workers.started(peer_jobs) as peers:
        for export, worker in ours.items():
            worker.await_ready(export)
        for export, worker in peers.items():
            worker.await_ready(f"PyTorch's {export}", settings.pytorch_limit_s)
        for export, group in groups.items():
            time_peer = functools.partial(peers[export].measure, export) if export in peers else dict
            before = time_peer()
            for name in group:
                row, theirs = _in_turns(name, ours[export].measure, time_peer, before)
                yield _compared(row, export, _mean_of(theirs))
                before = theirs[-1]


def run(names: Sequence[str], settings: Settings) -> Iterator[Row]:
    """In two lots, since all of a lot's models are in memory at once."""
    yield from _run_together([name for name in names if name not in OTHER_SIZES], settings)
    yield from _run_together([name for name in names if name in OTHER_SIZES], settings)

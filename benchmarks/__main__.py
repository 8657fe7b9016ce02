"""Times hotgraph on one device, beside compiled PyTorch on a GPU, ONNX Runtime on the CPU, and llama.cpp on both."""

import argparse
import dataclasses
import fnmatch
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import hotgraph as hg
from benchmarks import (
    cpu,
    cpu_llm,
    cpu_overheads,
    cpu_quantized,
    cuda,
    cuda_latency,
    cuda_llm,
    drop_in,
    eager,
    serving,
    startup,
)
from benchmarks.common import PUBLISHED_MINILM, Row, Settings, usable_cores
from hotgraph._text import table

CPU_SUITES = [cpu, cpu_quantized, cpu_overheads, cpu_llm, drop_in, eager, startup]
CUDA_SUITES = [cuda, cuda_llm, cuda_latency, eager, serving]


def _workloads(suites: list[ModuleType]) -> list[str]:
    return [name for suite in suites for name in suite.WORKLOADS]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"On CUDA: {', '.join(_workloads(CUDA_SUITES))}. On the CPU: {', '.join(_workloads(CPU_SUITES))}.",
    )
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help="names, or patterns such as '8b-*' (default: all)"
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--threads",
        type=int,
        action="append",
        help="CPU threads, for both sides; repeat it for several counts (default: all cores, and on the CPU also one)",
    )
    parser.add_argument("--cache", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    parser.add_argument(
        "--minilm",
        type=Path,
        metavar="FILE",
        help=f"the MiniLM of any length (default: {PUBLISHED_MINILM} on the CPU, an export on CUDA)",
    )
    parser.add_argument("--pytorch", action="store_true", help="on CUDA, also measure compiled PyTorch in this run")
    parser.add_argument(
        "--pytorch-limit", type=float, metavar="SECONDS", help="go on without a peer that takes longer to compile"
    )
    parser.add_argument("--no-vendor-libraries", action="store_true", help="on CUDA, use only hotgraph's own kernels")
    parser.add_argument(
        "--json", nargs="?", const="-", metavar="FILE.json", help="print JSON, or keep it in a file as the rows finish"
    )
    return parser


def _cell(column: str, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return format(value, ".1e" if column == "error" else ".1f" if column.endswith(("_us", "_tps", "_mb")) else ".2f")


def _tables(rows: list[Row]) -> list[str]:
    """Rows with the same columns share a table. Failures come last."""
    groups: dict[tuple[str, ...], list[list[str]]] = {}
    for row in rows:
        cells = {column: _cell(column, value) for column, value in row.items() if column != "failed"}
        if set(cells) - {"workload", "threads"}:
            groups.setdefault(tuple(cells), []).append(list(cells.values()))
    sections = [table([columns, *group]) for columns, group in groups.items()]
    return sections + [f"{row['workload']} FAILED: {row['failed']}" for row in rows if "failed" in row]


def _for_each_count(suite: ModuleType, names: list[str], settings: Settings, counts: list[int]) -> Iterator[Row]:
    return (
        {"workload": row["workload"], "threads": threads, **row}
        for threads in counts
        for row in suite.run(names, dataclasses.replace(settings, threads=threads))
    )


def _save(file: Path, report: Row) -> None:
    """A run that is stopped at any moment leaves a whole file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(report, indent=2) + "\n")
    draft.replace(file)


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.json not in (None, "-") and not arguments.json.endswith(".json"):  # As in `--json bert-b1`.
        arguments.workloads, arguments.json = [arguments.json, *arguments.workloads], "-"
    try:
        with hg.DeviceRuntime(arguments.device, threads=min(arguments.threads or [usable_cores()])) as runtime:
            device, description = runtime.device, runtime.description
    except hg.Error as error:
        parser.error(str(error))
    suites = CPU_SUITES if device == "cpu" else CUDA_SUITES
    known = _workloads(suites)
    matches = {pattern: fnmatch.filter(known, pattern) for pattern in arguments.workloads or ["*"]}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        parser.error(f"unknown workloads {unknown}: on {device} there are {known}")
    chosen = {name for names in matches.values() for name in names}

    counts = arguments.threads or sorted({1 if device == "cpu" else usable_cores(), usable_cores()})
    settings = Settings(
        device=device,
        threads=counts[-1],
        cache=arguments.cache,
        minilm=arguments.minilm,
        vendor_libraries=not arguments.no_vendor_libraries,
        pytorch=arguments.pytorch,
        pytorch_limit_s=arguments.pytorch_limit,
    )
    option = {"threads": counts} if device == "cpu" else {"vendor_libraries": settings.vendor_libraries}
    setup = {"device": device, "description": description, **option}
    rows: list[Row] = []
    sections = []
    for suite in suites:
        if not (names := [name for name in suite.WORKLOADS if name in chosen]):
            continue
        first = len(rows)
        for row in _for_each_count(suite, names, settings, counts) if device == "cpu" else suite.run(names, settings):
            rows.append(row)
            print(*(f"{column}={_cell(column, value)}" for column, value in row.items()), file=sys.stderr)
            if arguments.json not in (None, "-"):
                _save(Path(arguments.json), {**setup, "rows": rows})
        sections += [*_tables(rows[first:]), suite.LEGEND]
    if arguments.json == "-":
        print(json.dumps({**setup, "rows": rows}, indent=2))
    else:
        print(table(list(setup.items())), *sections, sep="\n\n")
    return 1 if any("failed" in row for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())

"""Times hotgraph on one device: beside compiled PyTorch on a GPU, and beside ONNX Runtime on the CPU."""

import argparse
import itertools
import json
import sys
from pathlib import Path

import hotgraph as hg
from benchmarks import cpu, cuda
from benchmarks.common import PUBLISHED_MINILM, Row, Settings, usable_cores
from hotgraph._text import table


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"Workloads on CUDA: {', '.join(cuda.WORKLOADS)}. On the CPU: {', '.join(cpu.WORKLOADS)}.",
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all of the device's")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=usable_cores(), help="CPU threads, for both sides")
    parser.add_argument("--cache", type=Path, default=Path("build/benchmarks"), help="where exports are kept")
    parser.add_argument(
        "--minilm",
        type=Path,
        metavar="FILE",
        help=f"the MiniLM of any length (default: {PUBLISHED_MINILM} on the CPU, an export on CUDA)",
    )
    parser.add_argument("--pytorch", action="store_true", help="on CUDA, also measure compiled PyTorch in this run")
    parser.add_argument("--no-vendor-libraries", action="store_true", help="on CUDA, use only hotgraph's own kernels")
    parser.add_argument("--json", action="store_true")
    return parser


def _cell(column: str, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return format(value, ".1e" if column == "error" else ".1f" if column.endswith("_us") else ".2f")


def _tables(rows: list[Row]) -> list[str]:
    """Neighbours with the same columns share a table. Failures come last."""
    measured = [{column: value for column, value in row.items() if column != "failed"} for row in rows]
    sections = [
        table([columns, *([_cell(*item) for item in row.items()] for row in group)])
        for columns, group in itertools.groupby((row for row in measured if len(row) > 1), key=list)
    ]
    return sections + [f"{row['workload']} FAILED: {row['failed']}" for row in rows if "failed" in row]


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    try:
        with hg.DeviceRuntime(arguments.device, threads=arguments.threads) as runtime:
            device, description = runtime.device, runtime.description
    except hg.Error as error:
        parser.error(str(error))
    suite = cpu if device == "cpu" else cuda
    names = list(dict.fromkeys(arguments.workloads or suite.WORKLOADS))
    if unknown := [name for name in names if name not in suite.WORKLOADS]:
        parser.error(f"unknown workloads {unknown}: on {device} there are {suite.WORKLOADS}")

    settings = Settings(
        device=device,
        threads=arguments.threads,
        cache=arguments.cache,
        minilm=arguments.minilm,
        vendor_libraries=not arguments.no_vendor_libraries,
        pytorch=arguments.pytorch,
    )
    rows = suite.run(names, settings)
    option = {"threads": settings.threads} if suite is cpu else {"vendor_libraries": settings.vendor_libraries}
    setup = {"device": device, "description": description, **option}
    if arguments.json:
        print(json.dumps({**setup, "rows": rows}, indent=2))
    else:
        print(table(list(setup.items())), *_tables(rows), suite.LEGEND, sep="\n\n")
    return 1 if any("failed" in row for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())

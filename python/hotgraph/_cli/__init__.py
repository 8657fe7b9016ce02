"""The `hotgraph` command."""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence

import hotgraph as hg
from hotgraph import _core
from hotgraph._cli import commands
from hotgraph._cli.feeds import parse_shapes
from hotgraph._session import PRECISIONS


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, given {text!r}")
    return int(text)


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file, or hf:org/repo/path/model.onnx")
    parser.add_argument("--device", default="auto", help="auto (the default), gpu, cuda, cuda:N, metal or cpu")
    parser.add_argument("--precision", choices=list(PRECISIONS), help="permit narrower arithmetic than float32")
    parser.add_argument("--threads", type=_positive, metavar="N", help="CPU threads (default: one for each core)")
    parser.add_argument(
        "--shapes",
        type=parse_shapes,
        action="extend",
        default=[],
        metavar="NAME:1x3x224x224[,...]",
        help="input shapes; a named dimension carries over to the other inputs, and any left open is 1",
    )


def _add_input_options(parser: argparse.ArgumentParser) -> None:
    _add_model_options(parser)
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="an input from a .npy file, or several from a .npz file; the others are generated",
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hotgraph", description=hg.__doc__)
    parser.add_argument("--version", action="version", version=f"hotgraph {hg.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], commands.Report]) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        subparser.add_argument("--json", action="store_true", help="print JSON")
        subparser.set_defaults(command=command)
        return subparser

    add(commands.devices)

    run = add(commands.run)
    _add_input_options(run)
    run.add_argument("-o", "--output", metavar="FILE", help="save the outputs as .npz, or the only one as .npy")

    bench = add(commands.bench)
    _add_input_options(bench)
    bench.add_argument("-r", "--repetitions", type=_positive, default=50, metavar="N", help="timed runs (default: 50)")

    inspect = add(commands.inspect)
    _add_model_options(inspect)
    inspect.add_argument("--after", choices=_core.phases(), help="also show the graph after this phase")
    inspect.add_argument("--plan", action="store_true", help="also show the plan, step by step")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 0, with 1 after an error, or with 2 after a mistake in the usage."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"hotgraph: warning: {message}", file=sys.stderr)
            report = arguments.command(arguments)
        print(json.dumps(report.data, indent=2) if arguments.json else report.text, flush=True)
    except BrokenPipeError:  # As under `| head`. Python flushes stdout once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (hg.Error, OSError, MemoryError) as error:
        print(f"hotgraph: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0

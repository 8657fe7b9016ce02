"""Times the loading of graphs of several forms, each at one length and at ten times that."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

import hotgraph as hg
from hotgraph._text import table

WIDTH = 16


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"value{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def weight(self, *shape: int) -> str:
        values = self.random.standard_normal(shape, np.float32)
        self.weights.append(numpy_helper.from_array(values, f"weight{len(self.weights)}"))
        return str(self.weights[-1].name)

    def file(self, outputs: Sequence[str]) -> bytes:
        x, *results = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("x", *outputs))
        x.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [WIDTH, WIDTH]))
        graph = helper.make_graph(self.nodes, "scaling", [x], results, self.weights)
        return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString())


def chain(g: Graph, count: int, layer: Callable[[str], str], start: str = "x") -> list[str]:
    """Layers up to about `count` nodes, and the result of each."""
    values, end = [start], len(g.nodes) + count
    while len(g.nodes) < end:
        values.append(layer(values[-1]))
    return values[1:]


def elementwise(g: Graph, count: int) -> list[str]:
    return chain(g, count, lambda x: g.add("Tanh", g.add("Relu", x)))[-1:]


def initializers(g: Graph, count: int) -> list[str]:
    return chain(g, count, lambda x: g.add("Add", x, g.weight(WIDTH)))[-1:]


def perceptron(g: Graph, count: int) -> list[str]:
    return chain(g, count, lambda x: g.add("Relu", g.add("Gemm", x, g.weight(WIDTH, WIDTH), g.weight(WIDTH))))[-1:]


def views(g: Graph, count: int) -> list[str]:
    return chain(g, count, lambda x: g.add("Transpose", g.add("Softmax", x)))[-1:]


def skips(g: Graph, count: int) -> list[str]:
    """Every result of the first half stays alive until the second half reads it, as in a U-Net."""
    down = chain(g, count // 3, lambda x: g.add("Softmax", x))
    return chain(g, 2 * (len(down) - 1), lambda x: g.add("Softmax", g.add("Add", x, down.pop())), down.pop())[-1:]


def branches(g: Graph, count: int) -> list[str]:
    parts = chain(g, count, lambda _: g.add("Softmax", g.add("MatMul", "x", g.weight(WIDTH, WIDTH))))
    return [g.add("Concat", *parts, axis=0)]


def outputs(g: Graph, count: int) -> list[str]:
    return chain(g, count, lambda x: g.add("Softmax", x))


FORMS = {form.__name__: form for form in (elementwise, initializers, perceptron, views, skips, branches, outputs)}


def load_ms(path: Path, device: str) -> float:
    """The processor time of a load in a new process, so that neither length finds the other's memory ready."""
    command = [sys.executable, "-m", "benchmarks.load_scaling", "--device", device, "--file", str(path)]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def time_one_load(path: Path, device: str) -> None:
    with hg.DeviceRuntime(device, threads=1) as runtime:
        start = time.process_time()
        with hg.load(path, device=runtime):
            print((time.process_time() - start) * 1e3)


def measure(name: str, count: int, device: str, repetitions: int) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        paths = {Path(folder, f"{nodes}.onnx"): nodes for nodes in (count, 10 * count)}
        for path, nodes in paths.items():
            graph = Graph()
            path.write_bytes(graph.file(FORMS[name](graph, nodes)))
        short, long = np.min([[load_ms(path, device) for path in paths] for _ in range(repetitions)], axis=0)
    return name, f"{short:.1f}", f"{long:.1f}", f"{long / short:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load_scaling", description=__doc__)
    parser.add_argument("forms", nargs="*", metavar="FORM", help=f"some of {', '.join(FORMS)} (default: all)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("-n", "--nodes", type=int, default=2000, help="the shorter length")
    parser.add_argument("-r", "--repetitions", type=int, default=3)
    parser.add_argument("--file", type=Path, help="only print the milliseconds that this model takes to load")
    arguments = parser.parse_args()
    if arguments.file:
        time_one_load(arguments.file, arguments.device)
        return
    rows = [
        measure(name, arguments.nodes, arguments.device, arguments.repetitions) for name in arguments.forms or FORMS
    ]
    print(table([("form", f"{arguments.nodes} nodes, ms", f"{10 * arguments.nodes} nodes, ms", "ratio"), *rows]))


if __name__ == "__main__":
    main()

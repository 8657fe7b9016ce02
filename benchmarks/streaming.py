"""Times a model whose runtime may hold 40% of its weights, beside the resident model and a copy of all the weights."""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import hotgraph as hg
from benchmarks.common import seconds
from hotgraph._text import table

SHARE = 0.4
FEATURES = 64
# Width, layers, and the rows at which an H100 is bound by the copies, by both, and by its kernels.
MODELS = {"16 MB layers": (2048, 48, (1, 1536, 4096)), "1 MB layers": (512, 256, (1, 1024, 4096))}


def perceptron(width: int, layers: int) -> tuple[bytes, int]:
    """A float32 model of rectified layers, and the bytes of its weights."""
    pool = np.random.default_rng(0).standard_normal(width * width + layers + 2, np.float32)
    sizes = [FEATURES, *[width] * (layers + 1), FEATURES]
    nodes, weights = [], []
    for i in range(layers + 2):
        matrix = pool[i : i + sizes[i] * sizes[i + 1]].reshape(sizes[i + 1], sizes[i]) * np.float32(2 / sizes[i]) ** 0.5
        weights += [numpy_helper.from_array(matrix, f"w{i}"), numpy_helper.from_array(matrix[:, 0], f"b{i}")]
        nodes.append(helper.make_node("Gemm", [f"h{i}", f"w{i}", f"b{i}"], [f"s{i}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"s{i}"], [f"h{i + 1}"]))
    x, y = (helper.make_tensor_value_info(f"h{i}", TensorProto.FLOAT, ["rows", FEATURES]) for i in (0, layers + 2))
    model = helper.make_model(
        helper.make_graph(nodes, "perceptron", [x], [y], weights), opset_imports=[helper.make_opsetid("", 20)]
    )
    return model.SerializeToString(), sum(4 * (wide + 1) * tall for wide, tall in pairwise(sizes))


def median_ms(call: Callable[[], object], repetitions: int) -> float:
    return statistics.median([seconds(call) for _ in range(2 + repetitions)][2:]) * 1e3


def copy_ms(size: int, device: str, repetitions: int) -> float:
    """On a GPU, one copy from pinned memory by PyTorch."""
    if device == "cpu":
        source, destination = np.ones(size, np.uint8), np.ones(size, np.uint8)
        return median_ms(lambda: np.copyto(destination, source), repetitions)
    import torch

    pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    on_device = torch.empty(size, dtype=torch.uint8, device=device)
    return median_ms(lambda: on_device.copy_(pinned), repetitions)


def measure(name: str, device: str, repetitions: int) -> list[tuple[str, ...]]:
    width, layers, counts = MODELS[name]
    model, size = perceptron(width, layers)
    rows = []
    with hg.DeviceRuntime(device) as roomy, hg.DeviceRuntime(device, memory_limit=int(size * SHARE)) as limited:
        sessions = hg.load(model, device=roomy), hg.load(model, device=limited, stream_weights=True)
        copy = copy_ms(size, roomy.device, repetitions)
        for count in counts if roomy.device != "cpu" else (1, 64):
            feeds = {"h0": np.random.default_rng(count).standard_normal((count, FEATURES), np.float32)}
            resident, streamed = (median_ms(partial(session.run, feeds), repetitions) for session in sessions)
            before = limited.stats()["streamed_bytes"]
            want, got = (session.run(feeds)[f"h{layers + 2}"] for session in sessions)
            fetched = (limited.stats()["streamed_bytes"] - before) / size
            figures = (resident, copy, streamed, streamed / max(resident, copy), fetched)
            equal = np.array_equal(got, want) and want.any()
            rows.append((name, str(count), *(f"{figure:.2f}" for figure in figures), "yes" if equal else "NO"))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("-r", "--repetitions", type=int, default=9)
    arguments = parser.parse_args()
    rows = [row for name in MODELS for row in measure(name, arguments.device, arguments.repetitions)]
    columns = ("model", "rows", "resident_ms", "copy_ms", "streamed_ms", "over the larger", "share fetched", "equal")
    print(table([columns, *rows]))
    return 0 if all(row[-1] == "yes" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The host's time for one warm eager call, on tensors so small that the device keeps up."""

import functools
import statistics
from collections.abc import Callable, Sequence

import numpy as np

import hotgraph as hg
from benchmarks.common import Row, Settings, attempt, seconds

Call = Callable[[], object]

WORKLOADS = [f"eager-{name}" for name in ("silu", "add", "scale", "layer-norm", "linear", "conv2d", "compiled")]
LEGEND = "host_us: median wall time of one call without its wait, from batches of 200 calls."
CALLS_IN_BATCH = 200  # Few enough that a GPU's queue never fills.


def calls(runtime: hg.DeviceRuntime) -> dict[str, Call]:
    x, image = (runtime.tensor(np.ones(shape, np.float32)) for shape in ((4, 64), (1, 8, 4, 4)))
    shapes = {"gain": (64,), "matrix": (64, 64), "filters": (8, 8, 3, 3)}
    gain, matrix, filters = runtime.weights.load({n: np.ones(s, np.float32) for n, s in shapes.items()}).values()
    image = hg.ops.conv2d(image, filters, padding=1)
    step = runtime.compile(lambda x: hg.ops.silu(hg.ops.linear(x, matrix)))
    return {
        "eager-silu": lambda: hg.ops.silu(x),
        "eager-add": lambda: x + x,
        "eager-scale": lambda: x * 0.5,
        "eager-layer-norm": lambda: hg.ops.layer_norm(x, (64,), gain),
        "eager-linear": lambda: hg.ops.linear(x, matrix),
        "eager-conv2d": lambda: hg.ops.conv2d(image, filters, padding=1),
        "eager-compiled": lambda: step(x),
    }


def measure(call: Call, runtime: hg.DeviceRuntime) -> Row:
    def batch() -> None:
        for _ in range(CALLS_IN_BATCH):
            call()

    times = []
    for _ in range(21):
        times.append(seconds(batch))
        runtime.synchronize()
    return {"host_us": statistics.median(times[1:]) / CALLS_IN_BATCH * 1e6}


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    with settings.runtime() as runtime:
        table = calls(runtime)
        return [attempt(name, functools.partial(measure, table[name], runtime)) for name in names]

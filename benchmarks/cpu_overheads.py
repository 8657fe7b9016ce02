"""What a session on the CPU costs beside its arithmetic: a call, a turn of a loop, memory, and time while it idles."""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import hotgraph as hg
from benchmarks import cpu, exports
from benchmarks.common import Feeds, Row, Settings, attempt, judged, relative_error, seconds, take_turns
from benchmarks.cpu_llm import peak_resident_bytes
from benchmarks.networks import OPSET, Network, mobilenet_v2

TURNS, WIDTH = 200, 16
LEGEND = f"""\
tiny-*: the median time of a call. The loops have {TURNS} turns of a cell {WIDTH} wide.
*-memory: the peak resident size of a new process that loads the file and runs it three times.
idle: the processor time of all threads in the second that starts 10 ms after a run.
ratio: ONNX Runtime's over hotgraph's; higher is better."""

_THREE_RUNS = """
import sys
import numpy as np
side, path, threads = sys.argv[1], sys.argv[2], int(sys.argv[3])
if side == "hotgraph":
    import hotgraph as hg
    session = hg.load(path, device=hg.DeviceRuntime("cpu", threads=threads))
    names, run = [x.name for x in session.inputs], session.run
else:
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names, run = [x.name for x in session.get_inputs()], lambda feeds: session.run(None, feeds)
for _ in range(3):
    run(dict.fromkeys(names, np.ones((1, 128), np.int64) if len(names) > 1 else np.ones((1, 3, 224, 224), np.float32)))
"""


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 5


def _perceptron() -> tuple[bytes, Feeds]:
    net = Network(1, 32)
    hidden = net.relu(net.linear(net.relu(net.linear("x", 64)), 64))
    return net.finish(net.apply("Softmax", net.linear(hidden, 10)))


def _parsed(graph: str, feeds: Feeds, **weights: Any) -> tuple[bytes, Feeds]:
    from onnx import numpy_helper, parser

    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : {OPSET}]> tiny {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model.SerializeToString(), feeds


def _lstm_step() -> tuple[bytes, Feeds]:
    graph = """(float[1, 1, 32] x, float[1, 1, 64] h, float[1, 1, 64] c) => (float[1, 1, 64] h2, float[1, 1, 64] c2) {
        y, h2, c2 = LSTM <hidden_size = 64> (x, w, r, b, "", h, c)
    }"""
    feeds = {"x": _normal(1, 1, 32), "h": _normal(1, 1, 64), "c": _normal(1, 1, 64)}
    return _parsed(graph, feeds, w=_normal(1, 256, 32), r=_normal(1, 256, 64), b=_normal(1, 512))


_ROW, _ROWS = f"float[1, {WIDTH}]", f"float[{TURNS}, 1, {WIDTH}]"
_CELL = "product = MatMul(state, w) total = Add(product, item) next = Tanh(total) out = Identity(next)"


def _scan() -> tuple[bytes, Feeds]:
    graph = f"""({_ROW} start, {_ROWS} items) => ({_ROWS} states) {{
        last, states = Scan <num_scan_inputs = 1,
            body = cell ({_ROW} state, {_ROW} item) => ({_ROW} next, {_ROW} out) {{ {_CELL} }}> (start, items)
    }}"""
    return _parsed(graph, {"start": _normal(1, WIDTH), "items": _normal(TURNS, 1, WIDTH)}, w=_normal(WIDTH, WIDTH))


def _loop() -> tuple[bytes, Feeds]:
    graph = f"""({_ROW} start, {_ROW} item) => ({_ROWS} states) {{
        last, states = Loop <body = cell (int64 turn, bool on, {_ROW} state) => (bool still, {_ROW} next, {_ROW} out) {{
            still = Identity(on) {_CELL}
        }}> (turns, yes, start)
    }}"""
    feeds = dict.fromkeys(["start", "item"], _normal(1, WIDTH))
    return _parsed(graph, feeds, w=_normal(WIDTH, WIDTH), turns=np.array(TURNS), yes=np.array(True))


def _calls(make: Callable[[], tuple[bytes, Feeds]], settings: Settings) -> Row:
    import onnxruntime

    model, feeds = make()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    with settings.runtime() as runtime, hg.load(model, device=runtime) as session:
        error = relative_error(session.run(feeds)[session.outputs[0].name], peer.run(None, feeds)[0])
        ours, theirs = take_turns(
            lambda: seconds(lambda: session.run(feeds)),
            lambda: seconds(lambda: peer.run(None, feeds)),
            turns=8,
            calls=60,
        )
    row = {"hotgraph_us": ours * 1e6, "onnxruntime_us": theirs * 1e6, "ratio": theirs / ours, "error": error}
    return judged(row, cpu.ERROR_LIMIT)


def _memory(model: Path, settings: Settings) -> Row:
    ours, theirs = (
        peak_resident_bytes(_THREE_RUNS, side, model, settings.threads) / 1e6 for side in ("hotgraph", "onnxruntime")
    )
    return {"hotgraph_mb": ours, "onnxruntime_mb": theirs, "ratio": theirs / ours}


def _idle(settings: Settings) -> Row:
    model, feeds = mobilenet_v2()
    with settings.runtime() as runtime, hg.load(model, device=runtime) as session:
        session.run(feeds)
        time.sleep(0.01)
        start = time.process_time()
        time.sleep(1)
        return {"processor_ms": (time.process_time() - start) * 1e3}


_MEASURES: dict[str, Callable[[Settings], Row]] = {
    "tiny-perceptron": functools.partial(_calls, _perceptron),
    "tiny-lstm-step": functools.partial(_calls, _lstm_step),
    "tiny-scan": functools.partial(_calls, _scan),
    "tiny-loop": functools.partial(_calls, _loop),
    "minilm-memory": lambda settings: _memory(cpu._minilm(settings), settings),
    "resnet50-memory": lambda settings: _memory(exports.find("resnet50-b1", settings.cache).model, settings),
    "idle": _idle,
}
WORKLOADS = list(_MEASURES)


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    return [attempt(name, functools.partial(_MEASURES[name], settings)) for name in names]

"""What a GPU's users wait for besides a warm run: a new process, a large file, and lengths that keep changing."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import hotgraph as hg
from benchmarks import exports, random_llama
from benchmarks.common import Row, Settings, attempt, seconds, text_feeds

REQUESTS = 2000
LEGEND = f"""\
empty_cache_s, warm_cache_s: from starting Python to one result, without compiled kernels, and the median of 3 with.
warm_exit_s: the same to the process's exit. load_s: of a file in the page cache, with the GPU already open.
minilm-stream: {REQUESTS} requests of 8 to 256 tokens from host arrays, counted from a new session's first."""

_FIRST_RESULT = """
import sys, numpy, hotgraph
runtime = hotgraph.DeviceRuntime(sys.argv[1], vendor_libraries=sys.argv[2] == "True")
session = hotgraph.load(sys.argv[3], device=runtime, precision="f16")
session.run(dict(numpy.load(sys.argv[4])))
print("done", flush=True)
"""


def _start(command: Sequence[str], kernel_cache: str) -> tuple[float, float]:
    """The seconds to a process's first line, and to its exit."""
    start = time.perf_counter()
    environment = os.environ | {"HOTGRAPH_CACHE_DIR": kernel_cache, "CUDA_CACHE_PATH": kernel_cache}  # NVIDIA's too.
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        result_s = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command[0])
    return result_s, time.perf_counter() - start


def _first_result(settings: Settings) -> Row:
    export = exports.find("bert-b1", settings.cache)
    arguments = [settings.device, settings.vendor_libraries, export.model, export.folder / "inputs.npz"]
    command = [sys.executable, "-c", _FIRST_RESULT, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as cache:
        empty, *warm = (_start(command, cache) for _ in range(4))
    result_s, exit_s = map(statistics.median, zip(*warm, strict=True))
    return {"empty_cache_s": empty[0], "warm_cache_s": result_s, "warm_exit_s": exit_s}


def _load(files: Sequence[Path], load: Callable[[hg.DeviceRuntime], object], settings: Settings) -> Row:
    buffer = bytearray(1 << 22)
    for file in files:
        with file.open("rb") as stream:
            while stream.readinto(buffer):
                pass
    with settings.runtime() as runtime:
        start = time.perf_counter()
        _model = load(runtime)  # It is freed after the clock has stopped.
        runtime.synchronize()
        return {"load_s": time.perf_counter() - start}


def _load_llama(settings: Settings) -> Row:
    file = random_llama.find("8b", "Q4_K_M", settings.cache)
    return _load([file], lambda runtime: hg.LanguageModel(file, device=runtime, context=4096), settings)


def _load_dit(settings: Settings) -> Row:
    export = exports.find("dit-4096", settings.cache)
    files = list(export.folder.glob("model.*"))
    return _load(files, lambda runtime: hg.load(export.model, device=runtime, precision="f16"), settings)


def _stream(settings: Settings) -> Row:
    model = settings.minilm or exports.find(exports.ANY_LENGTH_MINILM, settings.cache).model
    requests = [text_feeds(int(length)) for length in np.random.default_rng(0).integers(8, 257, REQUESTS)]
    with settings.runtime() as runtime, hg.load(model, device=runtime, precision="f16") as session:
        times = [seconds(functools.partial(session.run, feeds)) * 1e6 for feeds in requests]
    return {"median_us": float(np.median(times)), "p99_us": float(np.percentile(times, 99)), "first_us": times[0]}


_MEASURES = {
    "bert-first-result": _first_result,
    "8b-q4_k_m-load": _load_llama,
    "dit-4096-load": _load_dit,
    "minilm-stream": _stream,
}
WORKLOADS = list(_MEASURES)


def run(names: Sequence[str], settings: Settings) -> Iterator[Row]:
    return (attempt(name, functools.partial(_MEASURES[name], settings)) for name in names)

"""SmolLM2-135M on the CPU: hotgraph and llama.cpp take turns, with the same number of threads."""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import hotgraph as hg
from benchmarks import smollm2
from benchmarks.common import Row, Settings, attempt, judged, memory_columns, relative_error, seconds, take_turns
from hotgraph._llm import speed

TOKENS, CONTEXT = 128, 4096
CACHE_BYTES = 30 * 2 * 3 * 64 * 2 * CONTEXT  # Layers, keys and values, their heads, a head's size, float16.
LAYER_WEIGHTS = 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536)
ERROR_LIMIT = 0.1
LEGEND = f"""\
Median tokens a second over {TOKENS} tokens. Only hotgraph samples. ratio: hotgraph over llama.cpp; higher is better.
of_limit: for decode, the file's bytes a second over those that a copy reads and writes; for prefill, the layers'
multiply-adds over the measured peak of 8-bit products.
error: relative L2 against llama.cpp's logits after the prompt.
resident_mb: the peak of a new process that loads the file, reads {4 * TOKENS} tokens and generates {TOKENS}.
bound_mb: the file and the KV cache, plus 15% and 300 MB."""

_GENERATE = f"""
import sys
import hotgraph as hg
model = hg.LanguageModel(sys.argv[1], device=hg.DeviceRuntime("cpu", threads=int(sys.argv[2])), context={CONTEXT})
list(model.generate_ids(range({4 * TOKENS}), max_tokens={TOKENS}, ignore_eos=True))
"""
# The maximum that getrusage gives would start from this process's size on Linux, so there the kernel's own is read.
_PRINT_PEAK_RESIDENT = r"""
import pathlib, re, resource, sys
if sys.platform == "linux":
    print(1024 * int(re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@functools.cache
def peak_resident_bytes(script: str, *arguments: object) -> int:
    """Of a new process that runs the script."""
    return int(subprocess.check_output([sys.executable, "-c", script + _PRINT_PEAK_RESIDENT, *map(str, arguments)]))


def _most_tokens_per_second(file: Path, phase: str, runtime: hg.DeviceRuntime) -> float:
    """A profile of any integer product tells the device's limits."""
    from onnx import parser

    graph = "product (uint8[4, 4] x, int8[4, 4] w) => (int32[4, 4] y) { y = MatMulInteger(x, w) }"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}').SerializeToString()
    with hg.load(model, device=runtime) as session:
        step = session.profile({"x": np.ones((4, 4), np.uint8), "w": np.ones((4, 4), np.int8)}).steps[-1]
    return step.peak_bytes / file.stat().st_size if phase == "decode" else step.peak_flops / (2 * LAYER_WEIGHTS)


def _measure(recipe: str, phase: str, settings: Settings) -> Row:
    import llama_cpp

    file, threads = smollm2.gguf_file(recipe, settings.cache), settings.threads
    ids = np.random.default_rng(0).integers(100, 20000, TOKENS).tolist()
    batches = [[token] for token in ids] if phase == "decode" else [ids]
    rates = speed.decode_rates if phase == "decode" else speed.prefill_rates
    peer = llama_cpp.Llama(
        str(file), n_ctx=CONTEXT, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
    )

    def peer_rate() -> float:
        peer.reset()
        return TOKENS / seconds(lambda: [peer.eval(batch) for batch in batches])

    with (
        contextlib.closing(peer),
        settings.runtime() as runtime,
        hg.LanguageModel(file, device=runtime, context=CONTEXT) as model,
    ):
        ours, theirs = take_turns(lambda: rates(model, TOKENS, repetitions=1)[0], peer_rate, turns=5, calls=1)
        want = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(peer.ctx, -1), [model.vocabulary_size])
        error = relative_error(model._logits(ids, len(batches[0]))[-1], want)
        of_limit = ours / _most_tokens_per_second(file, phase, runtime)
    row = {"hotgraph_tps": ours, "llama_cpp_tps": theirs, "ratio": ours / theirs, "of_limit": of_limit, "error": error}
    row |= memory_columns("resident", peak_resident_bytes(_GENERATE, file, threads), file, CACHE_BYTES)
    return judged(row, ERROR_LIMIT)


_WORKLOADS = {
    f"smollm2-{recipe.lower()}-{phase}": (recipe, phase)
    for phase in ("decode", "prefill")
    for recipe in ("Q4_K_M", "Q8_0")
}
WORKLOADS = list(_WORKLOADS)


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    return [attempt(name, functools.partial(_measure, *_WORKLOADS[name], settings)) for name in names]

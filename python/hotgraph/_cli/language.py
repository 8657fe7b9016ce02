"""The commands for language models."""

import argparse
import contextlib
import importlib
import io
import os
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import hotgraph as hg
from hotgraph import _hub
from hotgraph._cli.report import Report, heading
from hotgraph._llm import speed
from hotgraph._text import table, terminal_text

_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed", "stop")


def is_language_model(name: str) -> bool:
    if name.lower().endswith((".gguf", ".safetensors")) or os.path.isdir(name):
        return True
    if name.startswith(_hub.PREFIX):
        return name.count("/") == 1 or "." not in os.path.basename(name)
    if not os.path.isfile(name):
        return False
    with open(name, "rb") as file:
        return file.read(4) == b"GGUF"


def _given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


@contextlib.contextmanager
def _model(arguments: argparse.Namespace, context: int | None = None) -> Iterator[hg.LanguageModel]:
    options: dict[str, Any] = {"context": context} | _given(
        arguments, ("context", "quantize", "kv_dtype", "stream_weights")
    )
    runtime = hg.DeviceRuntime(arguments.device, threads=arguments.threads, memory_limit=arguments.memory_limit)
    with runtime, hg.LanguageModel(arguments.model, device=runtime, **options) as model:
        yield model


def _show(pieces: Iterable[str]) -> Iterator[str]:
    """Prints the pieces as they pass, and ends the line however they end."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        for piece in pieces:
            print(terminal_text(piece), end="", flush=True)
            yield piece
    finally:
        print(flush=True)


def _expect_any_bytes() -> None:
    """Bytes that are not text then reach the tokenizer, which says where they are."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")


def generate(arguments: argparse.Namespace) -> Report | None:
    """Continue a text with a language model."""
    prompt = arguments.text if arguments.prompt is None else arguments.prompt
    if prompt is None:
        if sys.stdin.isatty():
            raise hg.InputError("give a prompt as an argument, or on standard input")
        _expect_any_bytes()
        prompt = sys.stdin.read()
    with _model(arguments) as model:
        pieces = model.generate(prompt, max_tokens=arguments.max_tokens, **_given(arguments, _SAMPLING))
        text = "".join(pieces if arguments.json else _show(pieces))
        if max(model._cached_tokens + 1, len(model.tokenize(prompt))) >= model.context:
            print("hotgraph: the context is full: -c makes it larger", file=sys.stderr)
    return Report(text, {"device": model.runtime.device, "text": text}) if arguments.json else None


def _lines(interactive: bool) -> Iterator[str]:
    _expect_any_bytes()
    if interactive:
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # Gives input() line editing and a history.
    with contextlib.suppress(EOFError):
        while (line := input("> " if interactive else "").strip()) != "/exit":
            if line:
                yield line


def chat(arguments: argparse.Namespace) -> None:
    """Talk with a language model, one message to a line. /reset starts again, and /exit or Ctrl-D ends it."""
    interactive = sys.stdin.isatty()
    opening = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
    with _model(arguments) as model:
        options = {"max_tokens": arguments.max_tokens or model.context, **_given(arguments, _SAMPLING)}
        # What is wrong with the options or the template is told before the user has typed anything.
        model.chat([*opening, {"role": "user", "content": "Hi"}], **options)
        if interactive:
            print(f"{heading(model.runtime)}\nCtrl-C stops a reply, /reset starts again, and /exit or Ctrl-D ends.")
        history = opening
        for line in _lines(interactive):
            if line == "/reset":
                history = opening
                continue
            asked, reply = [*history, {"role": "user", "content": line}], []
            try:
                for piece in _show(model.chat(asked, **options)):
                    reply.append(piece)
            except (KeyboardInterrupt, hg.InputError) as error:
                if not interactive:
                    raise
                if isinstance(error, hg.InputError):
                    print(f"hotgraph: error: {error} (/reset starts again)", file=sys.stderr)
                if not reply:
                    continue
            history = [*asked, {"role": "assistant", "content": "".join(reply)}]
            if model._cached_tokens + 1 >= model.context:
                print("hotgraph: the context is full: /reset starts again, and -c makes it larger", file=sys.stderr)


def bench(arguments: argparse.Namespace, repetitions: int) -> Report:
    prompts, replies, depths = arguments.n_prompt or [512], arguments.n_gen or [128], arguments.n_depth or [0]
    kinds = (("pp", speed.prefill_rates, prompts), ("tg", speed.decode_rates, replies))
    tests = [(kind, rate, n, depth) for depth in depths for kind, rate, counts in kinds for n in counts if n]
    if not tests:
        raise hg.InputError("there is nothing to measure: -p and -n are both 0")
    start = time.perf_counter()
    records: list[dict[str, Any]] = []
    with _model(arguments, speed.context_needed(prefill=max(prompts), decode=max(replies), depth=max(depths))) as model:
        load_ms = (time.perf_counter() - start) * 1e3
        for kind, rate, tokens, depth in tests:
            samples = rate(model, tokens, depth=depth, repetitions=repetitions)
            records.append(
                {
                    "test": f"{kind}{tokens}" + (f" @ d{depth}" if depth else ""),
                    "tokens": tokens,
                    "depth": depth,
                    "tokens_per_second": statistics.mean(samples),
                    "deviation": statistics.stdev(samples) if repetitions > 1 else 0.0,
                    "samples": samples,
                }
            )
    rows = [(r["test"], f"{r['tokens_per_second']:.1f}", f"{r['deviation']:.1f}") for r in records]
    lines = [
        heading(model.runtime),
        f"load {load_ms:.1f} ms, context {model.context}",
        table([(f"{repetitions} runs", "tokens/s", "deviation"), *rows]),
    ]
    data = {"device": model.runtime.device, "context": model.context, "repetitions": repetitions}
    return Report("\n".join(lines), {**data, "load_ms": load_ms, "tests": records})

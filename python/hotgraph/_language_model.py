"""Language models: text or token ids in, and a stream of them out."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from hotgraph import _core, _hub
from hotgraph._arguments import integer, native_path
from hotgraph._errors import InputError
from hotgraph._explain import Explanation, explanation
from hotgraph._llm import codec
from hotgraph._llm.options import chat_messages, generation_options, load_options, stop_strings, token_ids
from hotgraph._progress import byte_progress
from hotgraph._runtime import DeviceRuntime, runtime_for
from hotgraph._types import Array


def _tokens(generation: _core.Generation) -> Iterator[int]:
    # The loop is in Python so that Ctrl-C is seen between tokens, even under list().
    step = generation.next
    while (token := step()) is not None:
        yield token


class LanguageModel:
    """A decoder with its KV cache. Calls from several threads take turns.

    A model runs one generation at a time: starting one, `logits` and `reset` each end the one before. The part of a
    prompt that the cache already holds, such as a chat's earlier turns, is not computed again.

    Args:
        model: A GGUF file, a folder with config.json and safetensors, "hf:org/repo" or "hf:org/repo/file.gguf". The
            files are mapped, and must not change while the model lives.
        device: A runtime, or a device's name, which means one shared runtime for that device.
        context: The most tokens that a prompt and its reply may have together. By default 4,096, or the model's own
            limit if that is less.
        quantize: Quantizes, while loading, the matrices that are stored as floats.
        kv_dtype: The type of the KV cache.
        stream_weights: As in `load`. Each token then fetches the weights that are not resident.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        device: DeviceRuntime | str = "auto",
        context: int | None = None,
        quantize: Literal["q8_0", "q4_0"] | None = None,
        kv_dtype: Literal["f16", "bf16", "f32"] = "f16",
        stream_weights: bool = False,
    ) -> None:
        options = load_options(context, quantize, kv_dtype)
        options.stream_weights = bool(stream_weights)
        self._load(model, device, options)

    @property
    def runtime(self) -> DeviceRuntime:
        return self._runtime

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its reply may have together."""
        return self._info.context

    @property
    def vocabulary_size(self) -> int:
        return self._info.vocabulary

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int = 128,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
    ) -> Iterator[str]:
        """Continues a text, in pieces of whole characters that are computed as they are asked for.

        It ends after `max_tokens`, at a token that ends a text or a turn, before a stop string, or when the context is
        full. Control tokens give no text.

        Args:
            prompt: Read as by `tokenize`. One that is longer than the context is an error.
            max_tokens: The most tokens to generate.
            temperature: 0 always takes the likeliest token.
            top_k: Samples from this many of the likeliest tokens, or with 0 from all.
            top_p: Samples from the fewest tokens whose probabilities add up to this.
            min_p: Leaves out the tokens that are less likely than this share of the likeliest.
            repetition_penalty: Above 1, makes the tokens of the prompt and of the reply less likely.
            seed: Makes sampling repeatable on the same device.
            stop: One string or several. None of them is ever given out.
        """
        options = generation_options(max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed)
        stops = stop_strings(stop)
        return self._codec.decode(self._start(self.tokenize(prompt), options), stops, starts_text=not prompt)

    def chat(
        self,
        messages: Iterable[Mapping[str, Any]],
        *,
        max_tokens: int = 128,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
    ) -> Iterator[str]:
        """Gives the assistant's reply to messages such as {"role": "user", "content": "Hi"}, as `generate` would.

        The model's chat template lays out the prompt. A control token that is spelled out in a message counts as one.
        """
        options = generation_options(max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed)
        stops, turns = stop_strings(stop), chat_messages(messages)
        return self._codec.decode(self._start(self._codec.encode_chat(turns), options), stops, starts_text=True)

    def generate_ids(
        self,
        ids: Iterable[int],
        *,
        max_tokens: int = 128,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        ignore_eos: bool = False,
    ) -> Iterator[int]:
        """`generate` on token ids, which needs no tokenizer.

        Unless `ignore_eos` is set, it ends before an end token that the GGUF file or the model's configuration names.
        """
        options = generation_options(max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed)
        options.ignore_eos = bool(ignore_eos)
        return self._start(token_ids(ids, self.vocabulary_size), options)

    def tokenize(self, text: str) -> list[int]:
        """The ids of a text, behind one BOS token if the model takes one. Control tokens may be spelled out in it."""
        if not isinstance(text, str):
            raise InputError(f"expected text as a str, given {type(text).__name__}")
        return self._codec.encode(text)

    def logits(self, ids: Iterable[int]) -> Array:
        """float32 [len(ids), vocabulary_size]: the scores of what follows each token."""
        return self._logits(ids, 0)

    def reset(self) -> None:
        """Forgets the cached prefix."""
        self._native.reset()

    def explain(self, tokens: int = 1) -> Explanation:
        """The plan of a step that reads this many tokens and samples the next."""
        return explanation([self._native.explain(integer("tokens", tokens, 1, self.context))])

    def close(self) -> None:
        """Gives back the weights, the cache and the plans, and refuses new work."""
        self._native.close()

    def __enter__(self) -> LanguageModel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hotgraph.LanguageModel {self._info.architecture}, context {self.context}, on {self._runtime.device}>"

    def _load(
        self, model: str | os.PathLike[str], device: DeviceRuntime | str, options: _core.LanguageModelOptions
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"model: expected a path or 'hf:org/repo', given {type(model).__name__}")
        self._runtime = runtime_for(device)
        from_hub = isinstance(model, str) and model.startswith(_hub.PREFIX)
        path = native_path(_hub.fetch_language_model(str(model)) if from_hub else model)
        with byte_progress("loading") as on_progress:
            self._native = _core.load_language_model(path, self._runtime._native, options, on_progress)
        self._info = self._native.info()
        self._path = Path(os.fsdecode(path)).absolute()  # The tokenizer is read later, perhaps after a chdir.

    @functools.cached_property
    def _codec(self) -> codec.Codec:
        if metadata := self._native.metadata():
            return codec.from_gguf(metadata, repr(str(self._path)))
        return codec.from_folder(self._path if self._path.is_dir() else self._path.parent)

    @property
    def _cached_tokens(self) -> int:
        return self._native.cached_tokens()

    def _start(self, ids: list[int], options: _core.GenerationOptions) -> Iterator[int]:
        return _tokens(self._native.generate(ids, options))

    def _logits(self, ids: Iterable[int], chunk: int) -> Array:
        """Reads `chunk` tokens at a time, or with 0 as many as a prompt is read with."""
        return self._native.logits(token_ids(ids, self.vocabulary_size), chunk)


def open_checked(
    model: str | os.PathLike[str],
    *,
    device: DeviceRuntime | str = "auto",
    context: int | None = None,
    quantize: str | None = None,
    kv_dtype: str = "f16",
    fuse: bool = True,
) -> LanguageModel:
    """A model with the verifier after each phase and a poisoned, guarded arena."""
    options = load_options(context, quantize, kv_dtype)
    options.fuse, options.checks = fuse, True
    checked = LanguageModel.__new__(LanguageModel)
    checked._load(model, device, options)
    return checked

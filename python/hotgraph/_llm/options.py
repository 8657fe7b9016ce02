"""Checks the arguments of a language model's methods, and gives them their native form."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from hotgraph import _core
from hotgraph._arguments import integer, optional_count, real
from hotgraph._errors import InputError

QUANTIZATIONS = ("q8_0", "q4_0")
KV_DTYPES = {"f16": _core.DType.float16, "bf16": _core.DType.bfloat16, "f32": _core.DType.float32}

_INT32_MAX = 2**31 - 1
_FLOAT32_MIN, _FLOAT32_MAX = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def load_options(context: object, quantize: str | None, kv_dtype: str) -> _core.LanguageModelOptions:
    if quantize not in (None, *QUANTIZATIONS):
        raise InputError(f"quantize: expected None or one of {list(QUANTIZATIONS)}, given {quantize!r}")
    if kv_dtype not in list(KV_DTYPES):
        raise InputError(f"kv_dtype: expected one of {list(KV_DTYPES)}, given {kv_dtype!r}")
    options = _core.LanguageModelOptions()
    options.context = optional_count("context", context, _INT32_MAX)
    options.quantize = quantize or ""
    options.kv_dtype = KV_DTYPES[kv_dtype]
    return options


def generation_options(
    max_tokens: int,
    temperature: float,
    top_k: int,
    top_p: float,
    min_p: float,
    repetition_penalty: float,
    seed: int | None,
) -> _core.GenerationOptions:
    options = _core.GenerationOptions()
    options.max_tokens = integer("max_tokens", max_tokens, 0)
    options.temperature = real("temperature", temperature, lambda t: 0 <= t <= _FLOAT32_MAX, "a finite number from 0")
    options.top_k = integer("top_k", top_k, 0, _INT32_MAX)
    options.top_p = real("top_p", top_p, lambda p: _FLOAT32_MIN <= p <= 1, "a number above 0 and up to 1")
    options.min_p = real("min_p", min_p, lambda p: 0 <= p <= 1, "a number from 0 to 1")
    options.repetition_penalty = real(
        "repetition_penalty", repetition_penalty, lambda r: _FLOAT32_MIN <= r <= _FLOAT32_MAX, "a finite number above 0"
    )
    if seed is not None:
        options.seed = integer("seed", seed, 0, 2**64 - 1, expected="None or an integer")
    return options


def token_ids(ids: Any, vocabulary: int) -> list[int]:
    given = ids.tolist() if hasattr(ids, "tolist") else ids
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping | Set):
        raise InputError(f"ids: expected a sequence of token ids, given {reprlib.repr(ids)}")
    last = vocabulary - 1
    return [
        token
        if type(token) is int and 0 <= token <= last
        else integer(f"ids[{at}]", token, 0, last, expected="a token id")
        for at, token in enumerate(given)
    ]


def stop_strings(stop: object) -> list[str]:
    if stop is None:
        return []
    strings: list[Any] = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str | bytes) else [stop]
    if not all(isinstance(string, str) and string for string in strings):
        raise InputError(f"stop: expected None, a string or a list of strings, none of them empty, given {stop!r}")
    return strings


def chat_messages(messages: object) -> list[dict[str, Any]]:
    form = "{'role': 'user', 'content': 'Hi'}"
    if not isinstance(messages, Iterable) or isinstance(messages, str | bytes | Mapping) or not (given := [*messages]):
        raise InputError(f"messages: expected a list of one or more such as {form}, given {reprlib.repr(messages)}")
    for index, message in enumerate(given):
        has_role = isinstance(message, Mapping) and isinstance(message.get("role"), str)
        if not has_role or not (isinstance(message.get("content"), str | list) or message.get("tool_calls")):
            raise InputError(f"messages[{index}]: expected a message such as {form}, given {reprlib.repr(message)}")
    return [dict(message) for message in given]

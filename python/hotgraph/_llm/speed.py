"""Tokens per second, measured as llama-bench does: on random tokens, once to warm up and then once for each figure."""

import time

import numpy as np

from hotgraph._errors import InputError
from hotgraph._language_model import LanguageModel


def context_needed(*, prefill: int = 0, decode: int = 0, depth: int = 0) -> int:
    """A prefill samples one token, and decoding starts from the token that follows a prompt of at least one."""
    return max(depth + prefill, max(depth, 1) + decode) + 1


def _random_ids(model: LanguageModel, count: int, needed: int) -> list[int]:
    if needed > model.context:
        raise InputError(f"the test needs a context of {needed} tokens, but the model's holds {model.context}")
    return [int(token) for token in np.random.default_rng(0).integers(model.vocabulary_size, size=count)]


def _read(model: LanguageModel, ids: list[int]) -> None:
    next(model.generate_ids(ids, max_tokens=1, ignore_eos=True))


def prefill_rates(model: LanguageModel, tokens: int, *, depth: int = 0, repetitions: int = 5) -> list[float]:
    """From a prompt of `tokens` to the first token of its reply, when the cache holds only `depth` earlier tokens."""
    ids = _random_ids(model, depth + tokens, context_needed(prefill=tokens, depth=depth))
    rates = []
    model.reset()
    for _ in range(1 + repetitions):
        if depth:
            _read(model, ids[:depth])  # Cuts the cache back.
        else:
            model.reset()
        model.runtime.synchronize()
        start = time.perf_counter()
        _read(model, ids)
        rates.append(tokens / (time.perf_counter() - start))
    return rates[1:]


def decode_rates(model: LanguageModel, tokens: int, *, depth: int = 0, repetitions: int = 5) -> list[float]:
    """Through `generate_ids`, greedy sampling included, from the first token after `depth` to `tokens` more."""
    ids = _random_ids(model, max(depth, 1), context_needed(decode=tokens, depth=depth))
    rates = []
    for _ in range(1 + repetitions):
        reply = model.generate_ids(ids, max_tokens=1 + tokens, ignore_eos=True)
        next(reply)
        start = time.perf_counter()
        count = len(list(reply))
        rates.append(count / (time.perf_counter() - start))
    return rates[1:]

"""The token loop: what it gives, when it ends, and what it keeps in the cache."""

import json

import numpy as np
import pytest

import hotgraph as hg
from llm_checks import FLOAT16_LIMIT, assert_logits, opened, some_ids
from llm_support import SeededModel, Sizes

SIZES = Sizes(width=64, ffn=128, head_size=32, context=2048)
SEEDED = SeededModel(SIZES)
PROMPT = some_ids(23)


@pytest.fixture(scope="module")
def loaded(runtime):
    with opened(SEEDED, runtime) as model:
        yield model


@pytest.fixture
def model(loaded):
    loaded.reset()
    return loaded


def greedy(model, prompt, count):
    """Generates, and checks that each token is the best in float64, or as near to it as rounding can confuse."""
    reply = list(model.generate_ids(prompt, max_tokens=count))
    assert len(reply) == count
    logits = SEEDED.logits(prompt + reply[:-1])[-count:]
    assert (logits.max(-1) - logits[np.arange(count), reply]).max() < 0.02
    return reply


@pytest.mark.parametrize("length", [1, 2, 3, 16, 17, 100, 513, 1100])
def test_greedy_tokens_follow_a_prompt_of_any_length(model, length):
    assert len(set(greedy(model, some_ids(length), 20))) > 3


@pytest.mark.parametrize("format", ["F16", "Q4_K"])
def test_greedy_tokens_are_the_argmax_of_the_logits(runtime, format):
    with opened(SeededModel(Sizes(), format), runtime) as model:
        reply = list(model.generate_ids([7], max_tokens=60))
        assert model._logits([7, *reply[:-1]], 1).argmax(-1).tolist() == reply


def test_logits_are_float32_for_each_token(model):
    logits = model.logits(PROMPT)
    assert (logits.dtype, logits.shape) == (np.float32, (len(PROMPT), SIZES.vocabulary))
    kept = logits.copy()
    model.logits(PROMPT[::-1])
    np.testing.assert_array_equal(logits, kept)


@pytest.mark.parametrize("count", [0, 1, 2, 9])
def test_max_tokens(model, count):
    assert list(model.generate_ids(PROMPT, max_tokens=count)) == greedy(model, PROMPT, 10)[:count]


NEXT_PROMPTS = {
    "the next turn": lambda reply: PROMPT + reply + some_ids(9, seed=1),
    "the same": lambda reply: PROMPT,
    "all that was cached": lambda reply: PROMPT + reply,
    "part of the reply": lambda reply: PROMPT + reply[:4],
    "shorter": lambda reply: PROMPT[:11],
    "changed in the middle": lambda reply: [*PROMPT[:11], 300, *PROMPT[12:], *reply],
    "changed at the start": lambda reply: [300, *PROMPT[1:]],
}


@pytest.mark.parametrize("case", NEXT_PROMPTS)
def test_a_cached_prefix_gives_the_same_tokens(model, case):
    prompt = NEXT_PROMPTS[case](greedy(model, PROMPT, 12))
    assert model._cached_tokens >= len(PROMPT) + 11
    reusing = greedy(model, prompt, 12)
    model.reset()
    assert model._cached_tokens == 0
    assert greedy(model, prompt, 12) == reusing


def test_a_cached_prefix_is_not_computed_again(model, runtime):
    def work(prompt):
        before = runtime.stats()
        greedy(model, prompt, 1)
        after = runtime.stats()
        return sum(after[key] - before[key] for key in ("launches", "replays"))

    long = some_ids(2000)
    first, again = work(long), work([*long, 5])
    model.reset()
    assert 0 < again < min(first, work([*long, 5]))


def test_logits_and_generations_may_alternate(model):
    reply = greedy(model, PROMPT, 8)
    other = some_ids(30, seed=2)
    assert_logits(model, other, SEEDED.logits(other), FLOAT16_LIMIT)
    greedy(model, [*other, 1], 8)
    assert greedy(model, PROMPT, 8) == reply


@pytest.mark.parametrize("taken", [0, 1, 5])
def test_a_new_generation_ends_the_one_before(model, taken):
    old = model.generate_ids(PROMPT, max_tokens=100)
    begun = [next(old) for _ in range(taken)]
    new = model.generate_ids([*PROMPT, *begun, 3], max_tokens=8)
    first = next(new)
    assert list(old) == []
    reply = [first, *new]
    model.reset()
    assert greedy(model, [*PROMPT, *begun, 3], 8) == reply


def test_two_models_take_turns_on_one_runtime(model, runtime):
    with opened(SEEDED, runtime) as other:
        prompts = PROMPT, PROMPT[::-1]
        turns = zip(
            *(m.generate_ids(p, max_tokens=10) for m, p in zip((model, other), prompts, strict=True)), strict=True
        )
        replies = [list(reply) for reply in zip(*turns, strict=True)]
    assert replies == [greedy(model, prompt, 10) for prompt in prompts]


def first_new_token(reply, start):
    return next(i for i in range(start, len(reply)) if reply[i] not in reply[:i])


@pytest.mark.parametrize("key", ["eos_token_id", "eot_token_id", "eom_token_id"])
@pytest.mark.parametrize("start", [0, 5])
def test_an_end_token_ends_the_reply_and_is_not_given(model, runtime, key, start):
    reply = greedy(model, PROMPT, 20)
    end = first_new_token(reply, start)
    with opened(SEEDED, runtime, {f"tokenizer.ggml.{key}": reply[end]}) as ending:
        assert list(ending.generate_ids(PROMPT, max_tokens=20)) == reply[:end]
        assert list(ending.generate_ids(PROMPT, max_tokens=20, ignore_eos=True)) == reply
        # An end token in the prompt ends nothing.
        assert next(ending.generate_ids(PROMPT + reply[: end + 1], max_tokens=1)) == reply[end + 1]


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_any_of_a_folders_end_tokens_ends_the_reply(runtime, tmp_path, file):
    SEEDED.write_safetensors(tmp_path)
    with hg.LanguageModel(tmp_path, device=runtime) as model:
        reply = greedy(model, PROMPT, 20)
    end = first_new_token(reply, 5)
    unused = min(set(range(SIZES.vocabulary)) - set(reply))
    settings = json.loads((tmp_path / file).read_text()) if (tmp_path / file).exists() else {}
    (tmp_path / file).write_text(json.dumps(settings | {"eos_token_id": [unused, reply[end]]}))
    with hg.LanguageModel(tmp_path, device=runtime) as model:
        assert list(model.generate_ids(PROMPT, max_tokens=20)) == reply[:end]


@pytest.mark.parametrize("length", [1, 23, 36, 37])
def test_a_reply_ends_when_the_context_is_full(runtime, length):
    prompt = some_ids(length)
    with opened(SEEDED, runtime, context=37) as model:
        reply = list(model.generate_ids(prompt, max_tokens=1000))
        assert len(reply) == 37 - length
        if reply:
            assert greedy(model, prompt, len(reply)) == reply
        greedy(model, PROMPT[::-1], 5)


def test_a_prompt_longer_than_the_context_is_an_error(runtime):
    with opened(SEEDED, runtime, context=37) as model:
        with pytest.raises(hg.InputError, match=r"38.*37|37.*38"):
            list(model.generate_ids(some_ids(38)))
        with pytest.raises(hg.InputError, match=r"38.*37|37.*38"):
            model.logits(some_ids(38))
        greedy(model, PROMPT, 5)


@pytest.mark.parametrize("token", [-1, SIZES.vocabulary, 2**32 + 1])
def test_a_token_outside_the_vocabulary_is_an_error(model, token):
    with pytest.raises(hg.InputError, match=str(token)):
        list(model.generate_ids([*PROMPT, token, 1]))
    with pytest.raises(hg.InputError, match=str(token)):
        model.logits([token])
    greedy(model, PROMPT, 5)


def test_an_empty_prompt_is_an_error(model):
    with pytest.raises(hg.InputError):
        list(model.generate_ids([]))


def test_a_closed_model_refuses_work(runtime):
    with opened(SEEDED, runtime) as model:
        next(model.generate_ids(PROMPT))
    with pytest.raises(hg.Error, match="closed"):
        model.logits(PROMPT)

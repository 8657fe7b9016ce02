"""Which tokens are drawn and how often, against NumPy, from models whose logits are the same at every step."""

import numpy as np
import pytest

import hotgraph as hg
from llm_checks import opened
from llm_support import SeededModel, Sizes, Weight

WIDTH = 32


def constant_model(logits):
    sizes = Sizes(
        layers=1, width=WIDTH, ffn=32, heads=1, kv_heads=1, head_size=32, vocabulary=len(logits), epsilon=1e-9
    )
    seeded = SeededModel(sizes)
    seeded.weights |= {
        "token_embd.weight": Weight.of(np.ones((len(logits), WIDTH))),
        "blk.0.attn_output.weight": Weight.of(np.zeros((WIDTH, 32))),
        "blk.0.ffn_down.weight": Weight.of(np.zeros((WIDTH, 32))),
        "output_norm.weight": Weight.of(np.ones(WIDTH)),
        "output.weight": Weight.of(np.pad(np.reshape(logits, (-1, 1)), ((0, 0), (0, WIDTH - 1)))),
    }
    return seeded


def zipf_logits(vocabulary):
    """A few likely tokens of either sign and a long tail, scattered over the vocabulary."""
    return np.random.default_rng(0).permutation(2.5 - 1.4 * np.log(np.arange(1, vocabulary + 1)))


def probabilities(logits, seen, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, repetition_penalty=1.0):
    logits, seen = logits.copy(), np.unique(seen)
    logits[seen] *= np.where(logits[seen] > 0, 1 / repetition_penalty, repetition_penalty)
    if temperature == 0:
        return (np.arange(len(logits)) == logits.argmax()).astype(float)
    weights = np.exp((logits - logits.max()) / temperature)
    if 0 < top_k < len(logits):
        weights[weights < np.sort(weights)[-top_k]] = 0
    if top_p < 1:
        descending = np.sort(weights)[::-1]
        weights[weights < descending[np.searchsorted(descending.cumsum(), top_p * weights.sum())]] = 0
    weights[weights < min_p] = 0
    return weights / weights.sum()


def assert_distributed(model, logits, prompt, settings, replies, length):
    """Counts the 20 best tokens one by one, and the rest in groups that double in size."""
    counts, expected = np.zeros(len(logits)), np.zeros(len(logits))
    chances = probabilities(logits, prompt, **settings)
    for seed in range(replies):
        reply = list(model.generate_ids(prompt, max_tokens=length, seed=seed, **settings))
        assert len(reply) == length
        for step, token in enumerate(reply):
            if "repetition_penalty" in settings:
                chances = probabilities(logits, prompt + reply[:step], **settings)
            assert chances[token] > 0, f"seed {seed}, step {step}"
            counts[token] += 1
            expected += chances
    starts = [start for start in [*range(20), *(20 * 2**i for i in range(16))] if start < len(logits)]
    counts, expected = (np.add.reduceat(values[np.argsort(-logits)], starts) for values in (counts, expected))
    deviation = np.sqrt(expected * np.maximum(1 - expected / expected.sum(), 0))
    assert (np.abs(counts - expected) <= 4.5 * deviation + 2).all(), (counts, expected.round())
    assert counts[expected > 12].all()


LOGITS = zipf_logits(1003)
RANKED = np.argsort(-LOGITS).tolist()


@pytest.fixture(scope="module")
def model(runtime):
    with opened(constant_model(LOGITS), runtime) as loaded:
        yield loaded


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.0},
        {"temperature": 0.5},
        {"temperature": 3.0},
        {"temperature": 1e-6},
        {"temperature": 1.0, "top_k": 1},
        {"temperature": 1.0, "top_k": 7},
        {"temperature": 2.0, "top_k": 300},
        {"temperature": 1.0, "top_k": 5000},
        {"temperature": 1.0, "top_p": 0.7},
        {"temperature": 1.0, "top_p": 0.01},
        {"temperature": 2.0, "top_p": 0.5},
        {"temperature": 1.0, "min_p": 0.05},
        {"temperature": 2.0, "min_p": 0.2},
        {"temperature": 1.0, "min_p": 1.0},
        {"temperature": 1.0, "top_k": 10, "top_p": 0.8},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.7, "min_p": 0.1},
        {"temperature": 1.0, "repetition_penalty": 1.8},
        {"temperature": 1.0, "repetition_penalty": 0.6},
        {"temperature": 0.8, "top_k": 6, "top_p": 0.9, "repetition_penalty": 2.5},
        {"temperature": 0.0, "repetition_penalty": 3.7},
        {"temperature": 0.0, "top_k": 5, "top_p": 0.5},
    ],
    ids=lambda settings: "-".join(f"{key}={value}" for key, value in settings.items()),
)
def test_support_and_frequencies(model, settings):
    prompt = [
        RANKED[0],
        RANKED[2],
        RANKED[0],
        RANKED[0],
        RANKED[7],
    ]  # A token is penalized once, however often it came.
    assert_distributed(model, LOGITS, prompt, settings, replies=100, length=16)


def test_a_vocabulary_as_large_as_a_real_models(runtime):
    logits = zipf_logits(151_937)
    logits[[-1, logits.argmax()]] = logits[[logits.argmax(), -1]]
    with opened(constant_model(logits), runtime) as model:
        assert list(model.generate_ids([0], max_tokens=3)) == [len(logits) - 1] * 3
        for settings in ({}, {"top_k": 5}, {"top_p": 0.6}, {"min_p": 0.1}, {"repetition_penalty": 2.0}):
            assert_distributed(model, logits, [0], {"temperature": 1.0, **settings}, replies=5, length=20)
        assert_distributed(model, logits, [0], {"temperature": 5.0}, replies=5, length=20)


def test_ties_are_kept_together(runtime):
    logits = np.full(2051, -4.0)
    logits[[2050, 1030, 40]], logits[[5, 700]] = 2, 1
    with opened(constant_model(logits), runtime) as model:
        assert list(model.generate_ids([0], max_tokens=3)) == [40] * 3
        for settings in ({"top_k": 1}, {"top_k": 4}, {"top_p": 0.05}):
            assert_distributed(model, logits, [0], {"temperature": 1.0, **settings}, replies=10, length=30)


def test_a_logit_that_is_not_a_number_is_never_drawn(runtime):
    logits = np.array([np.nan, 1, np.nan, 2, -np.inf, 0, np.nan])
    with opened(constant_model(logits), runtime) as model:
        assert list(model.generate_ids([1], max_tokens=3)) == [3] * 3
        for settings in ({}, {"top_k": 5}, {"top_p": 0.99}):
            assert set(model.generate_ids([1], max_tokens=200, temperature=2.0, seed=0, **settings)) == {1, 3, 5}
    with opened(constant_model(np.full(7, np.nan)), runtime) as model:
        for temperature in (0.0, 1.0):
            assert set(model.generate_ids([1], max_tokens=5, temperature=temperature)) <= set(range(7))


def test_a_seed_repeats_its_tokens(model):
    def reply(seed, prompt=(1, 2), count=40):
        return list(model.generate_ids(list(prompt), max_tokens=count, temperature=1.5, top_p=0.95, seed=seed))

    first = reply(5)
    others = [reply(seed) for seed in (0, 6, 5 + 2**32, None, None)]
    assert len({tuple(tokens) for tokens in [first, *others]}) == 6
    assert reply(5) == first
    assert reply(0) == others[0]
    model.reset()
    assert reply(5, [1, 2, *first[:15]], 25) == first[15:]


def test_the_penalty_forgets_an_earlier_prompt(model):
    options = {"max_tokens": 1, "repetition_penalty": 100.0}
    assert list(model.generate_ids([RANKED[50], *RANKED[:3]], **options)) == [RANKED[3]]
    assert list(model.generate_ids([RANKED[50]], **options)) == [RANKED[0]]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1.0),
        ("temperature", float("nan")),
        ("top_k", -1),
        ("top_p", 1.5),
        ("min_p", -0.1),
        ("repetition_penalty", 0.0),
        ("max_tokens", -1),
    ],
)
def test_a_setting_out_of_range_is_an_error(model, name, value):
    with pytest.raises(hg.InputError, match=name):
        list(model.generate_ids([1], **{name: value}))

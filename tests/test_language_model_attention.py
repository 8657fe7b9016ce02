"""Attention over the cache, and the plans of a decoder, against float64 arithmetic."""

from dataclasses import replace

import numpy as np
import pytest

from llm_checks import (
    BFLOAT16_LIMIT,
    FLOAT16_LIMIT,
    FLOAT32_LIMIT,
    INT8_LIMIT,
    assert_logits,
    assert_matches,
    opened,
    some_ids,
    worst_error,
)
from llm_support import SeededModel, Sizes, Weight

SMALL = Sizes(layers=1, width=64, ffn=64, heads=4, kv_heads=2, head_size=32)
ARCHITECTURES = ["llama", "qwen2", "qwen3"]


def assert_sizes_work(sizes, runtime, tokens, chunks=(1, 0), **options):
    assert_matches(SeededModel(sizes), runtime, some_ids(tokens), FLOAT16_LIMIT, chunks, **options)


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
@pytest.mark.parametrize("head_size", [8, 32, 40, 64, 80, 96, 128, 160, 256])
def test_head_sizes(runtime, head_size, architecture):
    assert_sizes_work(replace(SMALL, head_size=head_size, architecture=architecture), runtime, 150, (1, 67, 0))


@pytest.mark.parametrize("head_size", [64, 128])
@pytest.mark.parametrize(("group", "kv_heads"), [(1, 5), (3, 3), (4, 8), (7, 2), (8, 1), (12, 1), (20, 2)])
def test_query_heads_that_share_keys(runtime, group, kv_heads, head_size):
    sizes = replace(SMALL, heads=group * kv_heads, kv_heads=kv_heads, head_size=head_size)
    assert_sizes_work(sizes, runtime, 100, (1, 67, 0))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("format", "limit"), [("F16", FLOAT16_LIMIT), ("Q4_K", INT8_LIMIT)])
def test_the_size_of_a_chunk_does_not_matter(runtime, format, limit, architecture):
    seeded, ids = SeededModel(Sizes(architecture=architecture), format), some_ids(151)
    with opened(seeded, runtime) as model:
        assert_logits(model, ids, seeded.logits(ids), limit, (1, 2, 5, 17, 70, len(ids), 0))
        assert_logits(model, ids, model._logits(ids, 1), limit, (2, 5, 17, 70, len(ids), 0))


@pytest.mark.parametrize("window", [1, 2, 16, 33, 64, 129])
def test_windows(runtime, window):
    assert_sizes_work(replace(SMALL, window=window), runtime, 200, (1, 5, 70, 0))


@pytest.mark.parametrize("window", [0, 1000])
def test_a_long_context_to_its_last_token(runtime, window):
    seeded = SeededModel(replace(SMALL, heads=2, kv_heads=1, head_size=64, window=window, context=3001))
    # With wide scores a few keys decide each result, so one that is skipped does not vanish in the average.
    queries = seeded.weights["blk.0.attn_q.weight"]
    seeded.weights["blk.0.attn_q.weight"] = Weight.of(2 * queries.values())
    ids = some_ids(3001)
    with opened(seeded, runtime) as model:
        assert_logits(model, ids, seeded.logits(ids), FLOAT16_LIMIT, (1, 700, 0))


def test_scores_too_large_for_a_plain_exponential(runtime):
    seeded, ids = SeededModel(SMALL), some_ids(300)
    queries = seeded.weights["blk.0.attn_q.weight"]
    seeded.weights["blk.0.attn_q.weight"] = Weight.of(60 * queries.values())
    with opened(seeded, runtime, kv_dtype="f32") as model:
        want = seeded.logits(ids)
        assert_logits(model, ids, want, 60 * FLOAT32_LIMIT, [1])
        assert_logits(model, ids, want, 60 * FLOAT16_LIMIT, [0])


@pytest.mark.parametrize("head_size", [64, 80, 128, 256])
@pytest.mark.parametrize(
    ("kv_dtype", "decoding", "reading"),
    [
        ("f32", FLOAT32_LIMIT, FLOAT16_LIMIT),
        ("f16", FLOAT16_LIMIT, FLOAT16_LIMIT),
        ("bf16", BFLOAT16_LIMIT, BFLOAT16_LIMIT),
    ],
)
def test_each_type_of_cache(runtime, kv_dtype, decoding, reading, head_size):
    seeded, ids = SeededModel(replace(SMALL, layers=2, head_size=head_size)), some_ids(150)
    want = seeded.logits(ids)
    with opened(seeded, runtime, kv_dtype=kv_dtype) as model:
        assert_logits(model, ids, want, decoding, [1])
        assert_logits(model, ids, want, reading, [17, 0])


@pytest.mark.parametrize("context", [1, 2, 7, 65])
def test_a_short_context_to_its_last_token(runtime, context):
    assert_sizes_work(SMALL, runtime, context, context=context)


def test_what_the_cache_held_before_does_not_show(runtime):
    seeded, ids = SeededModel(SMALL), some_ids(45, vocabulary=300)
    seeded.weights["token_embd.weight"].data[300] = np.nan
    with opened(seeded, runtime) as model:
        assert np.isnan(model.logits([300] * 200)).all()
        assert_logits(model, ids, seeded.logits(ids), FLOAT16_LIMIT, (1, 17, 0))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("format", "limit"), [("F16", FLOAT16_LIMIT), ("Q8_0", INT8_LIMIT)])
def test_fused_agrees_with_unfused(runtime, format, limit, architecture):
    seeded, ids = SeededModel(Sizes(architecture=architecture), format), some_ids(40)
    with opened(seeded, runtime) as fused, opened(seeded, runtime, fuse=False) as unfused:
        assert len(unfused.explain().steps) > len(fused.explain().steps)
        assert_logits(unfused, ids, seeded.logits(ids), limit)
        for chunk in (1, 0):
            assert worst_error(fused._logits(ids, chunk), unfused._logits(ids, chunk)) < limit


@pytest.mark.parametrize(
    "formats", [{"format": "F16"}, {"format": "Q4_K", "attn_v": "Q6_K", "ffn_up": "Q5_0"}], ids=str
)
def test_a_layer_decodes_in_seven_launches_at_most(runtime, formats):
    def launches(layers):
        with opened(SeededModel(Sizes(layers=layers), **formats), runtime) as model:
            plan = model.explain()
        assert len(plan.segments) == 1
        assert {step.device for step in plan.steps} == {runtime.device}
        return len(plan.steps)

    one, three = launches(1), launches(3)
    assert 0 < three - one <= 2 * 7
    assert one <= 7 + 3  # The embedding, the head and the sampler.


def test_one_plan_serves_every_position(own_runtime):
    with opened(SeededModel(SMALL), own_runtime) as model:
        list(model.generate_ids([1], max_tokens=8))
        before = own_runtime.stats()
        assert len(list(model.generate_ids([2], max_tokens=600, temperature=1.0))) == 600
        after = own_runtime.stats()
    assert (after["plans_compiled"], after["allocations"]) == (before["plans_compiled"], before["allocations"])

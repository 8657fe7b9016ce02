"""Every weight format in every place, against the gguf package's dequantization and float64 arithmetic."""

import pytest

from llm_checks import (
    FLOAT16_LIMIT,
    FLOAT32_LIMIT,
    INT8_LIMIT,
    assert_logits,
    assert_matches,
    opened,
    some_ids,
    worst_error,
)
from llm_probes import PROBE_IDS, model_limit, probe, probe_limit
from llm_support import FLOAT_FORMATS, FORMATS, SeededModel, Sizes, Weight

PLACES = {
    "embedding": ["token_embd"],
    "projection": ["attn_q", "attn_k", "attn_v"],
    "gate": ["ffn_gate", "ffn_up"],
    "down": ["ffn_down"],
    "head": ["output"],
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("format", FORMATS)
def test_each_weight_is_read_as_gguf_reads_it(runtime, format, place):
    assert_matches(probe(**dict.fromkeys(PLACES[place], format)), runtime, PROBE_IDS, probe_limit(format), (1, 3, 0))


def test_a_probe_sees_one_scale_that_is_off_by_one():
    seeded = probe(output="Q4_K")
    right = seeded.logits(PROBE_IDS)
    seeded.weights["output.weight"].data[100, 5] ^= 1  # The second sub-block's scale, in one row.
    assert worst_error(seeded.logits(PROBE_IDS), right) > probe_limit("Q4_K")


@pytest.mark.parametrize("first", range(len(FORMATS)), ids=FORMATS)
@pytest.mark.parametrize("place", ["projection", "gate"])
def test_siblings_may_differ_in_format(runtime, place, first):
    formats = {name: FORMATS[(first + 4 * i) % len(FORMATS)] for i, name in enumerate(PLACES[place])}
    assert_matches(probe(**formats), runtime, PROBE_IDS[::4], probe_limit(*formats.values()), (1, 3, 0))


@pytest.mark.parametrize("format", FORMATS)
def test_long_rows(runtime, format):
    width = 17 * 256 if "_K" in format or format == "IQ4_XS" else 17 * 256 + 96
    sizes = Sizes(layers=1, width=width, ffn=32, heads=1, kv_heads=1, head_size=32, vocabulary=67)
    assert_matches(probe(sizes, output=format), runtime, list(range(40)), probe_limit(format), (1, 3, 0))


@pytest.mark.parametrize("format", FORMATS)
def test_a_whole_model_in_one_format(runtime, format):
    seeded = SeededModel(Sizes(ffn=768, tied=True), format)
    assert_matches(seeded, runtime, some_ids(70), model_limit(format))


@pytest.mark.parametrize("format", FLOAT_FORMATS)
def test_decoding_with_float_weights_computes_in_float32(runtime, format):
    assert_matches(SeededModel(Sizes(), format), runtime, some_ids(40), FLOAT32_LIMIT, [1], kv_dtype="f32")


@pytest.mark.parametrize("format", ["F32", "F16", "BF16", "Q4_0", "Q5_1", "Q8_0", "IQ4_NL"])
@pytest.mark.parametrize(("width", "ffn", "vocabulary"), [(96, 160, 33), (576, 1504, 1001), (64, 4128, 5)])
def test_rows_that_are_no_multiple_of_256(runtime, format, width, ffn, vocabulary):
    sizes = Sizes(layers=1, width=width, ffn=ffn, heads=3, kv_heads=1, head_size=32, vocabulary=vocabulary)
    # So few logits may all be small, so the errors of all tokens are measured against one another's logits.
    seeded, ids = SeededModel(sizes, format), some_ids(37, vocabulary)
    want = seeded.logits(ids).reshape(1, -1)
    with opened(seeded, runtime) as model:
        for chunk in (1, 0):
            assert worst_error(model._logits(ids, chunk).reshape(1, -1), want) < model_limit(format), chunk


@pytest.mark.parametrize("format", FLOAT_FORMATS)
def test_float_rows_of_any_length(runtime, format):
    sizes = Sizes(layers=1, width=100, ffn=171, heads=3, kv_heads=1, head_size=24)
    assert_matches(SeededModel(sizes, format), runtime, some_ids(37), model_limit(format))


@pytest.mark.parametrize("ffn", [14336, 45056, 53248])
def test_float_rows_that_nearly_fill_a_gpus_shared_memory(runtime, ffn):
    sizes = Sizes(layers=1, width=32, ffn=ffn, heads=1, kv_heads=1, head_size=32, vocabulary=67)
    assert_matches(SeededModel(sizes, "F16"), runtime, list(range(3)), model_limit("F16"), (1,))


@pytest.mark.parametrize("ffn", [14336, 18944])
def test_a_gate_as_wide_as_a_large_models(runtime, ffn):
    seeded = SeededModel(Sizes(layers=1, ffn=ffn), "Q4_K", ffn_down="Q6_K", attn_v="Q6_K")
    assert_matches(seeded, runtime, some_ids(20), INT8_LIMIT)


@pytest.mark.parametrize("tokens", [5, 200, 509])
@pytest.mark.parametrize(("format", "width"), [("Q4_K", 512), ("Q8_0", 352)])
def test_long_prompts_through_wide_layers(runtime, format, width, tokens):
    """A GPU's blocks take several tiles each, in each of their sizes."""
    sizes = Sizes(layers=1, width=width, ffn=8448, heads=4, vocabulary=1001, context=512)
    assert_matches(SeededModel(sizes, format), runtime, some_ids(tokens), INT8_LIMIT, [0])


def test_a_vocabulary_as_large_as_a_real_models(runtime):
    sizes = Sizes(layers=1, width=32, ffn=32, heads=1, kv_heads=1, head_size=32, vocabulary=151_937, tied=True)
    ids = [0, 65_536, 151_936, *some_ids(17, sizes.vocabulary)]
    assert_matches(SeededModel(sizes, "Q8_0"), runtime, ids, INT8_LIMIT)


@pytest.mark.parametrize("format", ["F16", "Q8_0"])
def test_a_residual_beyond_the_range_of_float16(runtime, format):
    seeded = SeededModel(Sizes(), format)
    for name, weight in seeded.weights.items():
        if kind := {"token_embd": "F32", "attn_output": format, "ffn_down": format}.get(name.split(".")[-2]):
            seeded.weights[name] = Weight.of(weight.values() * 1e5, kind)
    assert_matches(seeded, runtime, some_ids(40), model_limit(format))


@pytest.mark.parametrize("quantize", ["q8_0", "q4_0"])
@pytest.mark.parametrize("stored", FLOAT_FORMATS)
def test_quantizing_at_load_rounds_as_gguf_does(runtime, stored, quantize):
    cases = [(probe(output=stored), PROBE_IDS, FLOAT16_LIMIT), (SeededModel(Sizes(), stored), some_ids(40), INT8_LIMIT)]
    for seeded, ids, limit in cases:
        with opened(seeded, runtime, quantize=quantize) as model:
            for name, weight in seeded.weights.items():
                if weight.data.ndim == 2:
                    seeded.weights[name] = Weight.of(weight.values(), quantize.upper())
            assert_logits(model, ids, seeded.logits(ids), limit)


@pytest.mark.parametrize("format", ["F16", "Q4_0", "Q8_0", "Q4_K", "Q6_K"])
def test_the_device_holds_little_more_than_the_file_and_the_cache(own_runtime, format):
    sizes = Sizes(layers=2, width=512, ffn=1536, heads=8, vocabulary=1001, context=16384)
    seeded = SeededModel(sizes, format)
    stored = sum(weight.data.nbytes for weight in seeded.weights.values())
    cache = sizes.layers * 2 * sizes.kv_heads * sizes.context * sizes.head_size * 2
    with opened(seeded, own_runtime, context=sizes.context) as model:
        assert cache <= own_runtime.stats()["arena_bytes"] <= 1.15 * cache
        for length in (1, 3, 200):
            assert len(list(model.generate_ids(some_ids(length, seed=length), max_tokens=3))) == 3
        stats = own_runtime.stats()
    assert 0 < stats["weight_bytes"] <= 1.15 * stored
    assert stats["arena_bytes"] + stats["tensor_bytes"] + stats["cached_bytes"] <= 1.15 * cache + 300e6

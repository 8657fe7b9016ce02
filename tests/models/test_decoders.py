"""Every architecture and RoPE scaling against transformers, from both formats. Nothing is downloaded."""

import json

import pytest
from decoders import CASES, GGUF_CASES, ORIGINAL_CONTEXT, reference, seeded_model, token_ids, write_as_gguf

from hotgraph._language_model import open_checked
from llm_checks import FLOAT16_LIMIT, FLOAT32_LIMIT, INT8_LIMIT, assert_logits


def assert_matches(name, path, runtime):
    ids, want = token_ids(name), reference(name)
    with open_checked(path, device=runtime, context=CASES[name].context, kv_dtype="f32") as model:
        assert_logits(model, ids, want, FLOAT32_LIMIT, [1])
    with open_checked(path, device=runtime, context=CASES[name].context) as model:
        assert_logits(model, ids, want, FLOAT16_LIMIT, [1, 37, 0])
        assert_logits(model, ids, model._logits(ids, 1), FLOAT16_LIMIT, [0])


@pytest.mark.parametrize("name", CASES)
def test_safetensors(runtime, tmp_path, name):
    seeded_model(name).save_pretrained(tmp_path)
    assert_matches(name, tmp_path, runtime)


@pytest.mark.parametrize("name", GGUF_CASES)
def test_gguf(runtime, tmp_path, name):
    assert_matches(name, write_as_gguf(name, tmp_path / "model.gguf"), runtime)


@pytest.mark.parametrize("name", ["llama-biases", "qwen2", "qwen3", "gemma3", "phi3"])
def test_quantized(runtime, tmp_path, name):
    with open_checked(write_as_gguf(name, tmp_path / "model.gguf", "Q8_0"), device=runtime) as model:
        # The reference's weights are not rounded, and that costs as much again as rounding the activations.
        assert_logits(model, token_ids(name), reference(name), 2 * INT8_LIMIT)


@pytest.mark.parametrize(
    "name", ["llama", "llama-linear", "llama-llama3", "qwen2-yarn", "gemma3-linear", "phi3-longrope-partial"]
)
def test_a_config_as_transformers_4_wrote_it(runtime, tmp_path, name):
    seeded_model(name).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    if "full_attention" in scaling:
        config |= {"rope_local_base_freq": scaling["sliding_attention"]["rope_theta"], "sliding_window_pattern": 6}
        scaling = scaling["full_attention"]
    config.pop("layer_types", None)
    config |= {key: scaling.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in scaling}
    if scaling["rope_type"] in ("yarn", "longrope"):
        scaling["type"] = scaling.pop("rope_type")
    if scaling.get("type") == "longrope":
        del scaling["original_max_position_embeddings"]
    config["rope_scaling"] = None if scaling.get("rope_type") == "default" else scaling
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_matches(name, tmp_path, runtime)


def test_longrope_chooses_by_the_context_and_not_by_the_prompt(runtime, tmp_path):
    name = "phi3-longrope-long"
    seeded_model(name).save_pretrained(tmp_path)
    with open_checked(tmp_path, device=runtime, context=ORIGINAL_CONTEXT + 1) as model:
        assert_logits(model, token_ids(name)[:100], reference(name)[:100], FLOAT16_LIMIT)

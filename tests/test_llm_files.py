"""Language models' files: the forms that they come in, and the errors for those that cannot be run."""

import dataclasses
import json
import struct

import numpy as np
import pytest

import hotgraph as hg
from llm_support import BLOCK_FORMATS, SeededModel, Sizes, Weight
from support import relative_error

TINY = Sizes(layers=1, width=32, ffn=64, heads=2, kv_heads=1, head_size=16, vocabulary=40, context=64)
IDS = [3, 1, 4, 1, 5, 9, 2, 6]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 270885952\n"
QUERY = "blk.0.attn_q.weight"


@pytest.fixture
def model():
    return SeededModel(TINY)


@pytest.fixture
def logits(runtime):
    def run(path, **options):
        return hg.LanguageModel(path, device=runtime, **options).logits(IDS)

    return run


@pytest.fixture
def refusal(runtime):
    def message(path, kind=hg.ModelError, **options):
        with pytest.raises(kind) as caught:
            hg.LanguageModel(path, device=runtime, **options)
        return str(caught.value)

    return message


def patch(path, after, skip, layout, *values):
    """Overwrites the fields that lie `skip` bytes past the first `after`."""
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.index(after.encode()) + len(after) + skip, *values)
    path.write_bytes(data)
    return path


def edit_header(path, name, **fields):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header[name] |= fields
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])


@pytest.mark.parametrize("options", [{}, {"alignment": 8}, {"alignment": 4096}, {"shards": 3}], ids=str)
def test_gguf_layouts(model, logits, tmp_path, options):
    model.write_gguf(tmp_path / "m.gguf", **options)
    for path in tmp_path.iterdir():
        assert relative_error(logits(path), model.logits(IDS)) < 5e-3


def test_gguf_version_2(model, logits, tmp_path):
    path = patch(model.write_gguf(tmp_path / "m.gguf"), "GGUF", 0, "<I", 2)
    assert relative_error(logits(path), model.logits(IDS)) < 5e-3


@pytest.mark.parametrize("options", [{}, {"misalignment": 1}, {"misalignment": 2}, {"shards": 3}], ids=str)
def test_safetensors_by_its_folder_or_any_file(model, logits, tmp_path, options):
    model.write_safetensors(tmp_path, **options)
    for path in [tmp_path, *tmp_path.iterdir()]:
        assert relative_error(logits(path), model.logits(IDS)) < 5e-3


@pytest.mark.parametrize("format", BLOCK_FORMATS)
def test_a_quantized_gain_is_exactly_what_the_gguf_package_decodes(logits, tmp_path, format):
    model = SeededModel(Sizes(layers=1, width=512, ffn=64, heads=2, kv_heads=1, head_size=16, vocabulary=40))
    gain = Weight(format, Weight.random(np.random.default_rng(1), 1, 512, format, 1).data[0])
    model.weights["output_norm.weight"] = gain
    blocks = model.write_gguf(tmp_path / "blocks.gguf")
    model.weights["output_norm.weight"] = Weight.of(gain.values())
    np.testing.assert_array_equal(logits(blocks), logits(model.write_gguf(tmp_path / "floats.gguf")))


@pytest.mark.parametrize("format", ["Q8_0", "Q4_0"])
def test_quantizing_at_load_makes_the_gguf_package_s_blocks(logits, tmp_path, format):
    model = SeededModel(Sizes(layers=1, width=64, ffn=72, heads=2, kv_heads=1, head_size=16, vocabulary=40), "F16")
    model.weights[QUERY].data[0] = 0
    floats = model.write_gguf(tmp_path / "floats.gguf")
    for name, weight in model.weights.items():
        if weight.data.ndim == 2 and weight.data.shape[1] % 32 == 0:
            model.weights[name] = Weight.of(weight.values(), format)
    blocks = model.write_gguf(tmp_path / "blocks.gguf")
    np.testing.assert_array_equal(logits(floats, quantize=format.lower()), logits(blocks))


@pytest.mark.parametrize("stored", ["both", "embedding", "head", "different"])
def test_tied_heads(model, logits, tmp_path, stored):
    if stored != "different":
        model.weights["output.weight"] = model.weights["token_embd.weight"]
    want = model.logits(IDS)
    model.weights.pop({"embedding": "output.weight", "head": "token_embd.weight"}.get(stored), None)
    assert relative_error(logits(model.write_safetensors(tmp_path, {"tie_word_embeddings": True})), want) < 5e-3


SPELLINGS = {
    "BOM and CRLF": lambda text: "\ufeff" + text.replace(", ", ",\r\n\t") + "\r\n",
    "Python's constants": lambda text: '{"a": [NaN, Infinity, -Infinity, 1e999, 123456789012345678901], ' + text[1:],
    "escapes": lambda text: '{"é": "\\ud83d\\ude00\\ud83d\\n", ' + text[1:].replace("llama", "ll\\u0061ma"),
    "nulls": lambda text: '{"rope_scaling": null, "quantization_config": null, "eos_token_id": null, ' + text[1:],
    "a repeated key": lambda text: '{"hidden_size": 7, ' + text[1:],
    "numbers": lambda text: text.replace("10000.0", "1.0E+4").replace("1e-05", "0.00001").replace(": 40,", ": 40.0,"),
    "rope_parameters": lambda text: text.replace('"rope_theta": 10000.0', '"rope_parameters": {"rope_theta": 10000}'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_config_as_people_save_it(model, logits, tmp_path, spelling):
    want = logits(model.write_safetensors(tmp_path))
    config = tmp_path / "config.json"
    config.write_bytes(SPELLINGS[spelling](config.read_text()).encode())
    np.testing.assert_array_equal(logits(tmp_path), want)


@pytest.mark.parametrize("source", ["config", "generation", "tokenizer", "gguf key", "gguf token"])
def test_every_end_token_ends_a_reply(model, runtime, tmp_path, source):
    path = model.write_safetensors(tmp_path)
    (first,) = hg.LanguageModel(path, device=runtime).generate_ids(IDS, max_tokens=1)
    if source == "config":
        model.write_safetensors(tmp_path, {"eos_token_id": [-1, first, 10**6]})
    elif source == "generation":
        (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": first}))
    elif source == "tokenizer":
        added = {"added_tokens_decoder": {first: {"content": "<|im_end|>"}}}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(added))
    elif source == "gguf key":
        path = model.write_gguf(tmp_path / "m.gguf", {"tokenizer.ggml.eot_token_id": first})
    else:
        tokens = ["<|eot_id|>" if i == first else str(i) for i in range(TINY.vocabulary)]
        path = model.write_gguf(tmp_path / "m.gguf", {"tokenizer.ggml.tokens": tokens})
    assert list(hg.LanguageModel(path, device=runtime).generate_ids(IDS, max_tokens=4)) == []


@pytest.mark.parametrize(
    ("options", "cause"), [({"context": -1}, "context"), ({"context": 2**40}, "context"), ({"quantize": "q3"}, "q3")]
)
def test_bad_options(model, refusal, tmp_path, options, cause):
    assert cause in refusal(model.write_gguf(tmp_path / "m.gguf"), hg.InputError, **options)


@pytest.mark.parametrize("name", ["m.gguf", "model.safetensors", "config.json"])
@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (LFS_POINTER, "git lfs pull"), (b"<!DOCTYPE html><html>", "HTML page")]
)
def test_a_failed_download(model, refusal, tmp_path, name, content, cause):
    model.write_safetensors(tmp_path)
    (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path / name)
    assert name in message
    assert cause in message


@pytest.mark.parametrize(
    ("field", "kind", "cause"),
    [
        (("GGUF", 0, "<I", 1), hg.UnsupportedError, "version 1"),
        (("GGUF", 0, ">I", 3), hg.UnsupportedError, "big-endian"),
        (("GGUF", 4, "<Q", 2**63), hg.ModelError, f"claims {2**63} tensors"),
        (("GGUF", 12, "<Q", 2**40), hg.ModelError, f"claims {2**40} keys"),
        (("general.architecture", 0, "<I", 99), hg.ModelError, "unknown type 99"),
        (("general.architecture", 4, "<Q", 2**64 - 1), hg.ModelError, "bytes for a string"),
        (("general.architecture", 0, "<IIQ", 9, 10, 2**61), hg.ModelError, "entries for an array"),
        (("general.architecture", 12, "5s", b"mamba"), hg.UnsupportedError, "architecture 'mamba'"),
        (("general.alignment", 4, "<I", 0), hg.ModelError, "general.alignment"),
        ((QUERY, 0, "<I", 2**31), hg.ModelError, "axes"),
        ((QUERY, 4, "<QQ", 2**32, 2**32), hg.ModelError, "too many elements"),
        ((QUERY, 4, "<QQ", 2**20, 2**20), hg.ModelError, "cut off"),
        ((QUERY, 4, "<QQ", 16, 64), hg.ModelError, "shape [64, 16], but the settings call for [32, 32]"),
        ((QUERY, 20, "<I", 777), hg.UnsupportedError, "unknown type 777"),
        ((QUERY, 20, "<I", 16), hg.UnsupportedError, "IQ2_XXS"),
        ((QUERY, 20, "<I", 26), hg.UnsupportedError, "int32"),
        ((QUERY, 20, "<I", 12), hg.ModelError, "not whole Q4_K blocks"),
        ((QUERY, 24, "<Q", 2**64 - 32), hg.ModelError, "cut off"),
        ((QUERY, 24, "<Q", 1), hg.ModelError, "alignment"),
        ((QUERY, 24, "<Q", 0), hg.ModelError, "overlap"),
    ],
)
def test_a_bad_gguf_field(model, refusal, tmp_path, field, kind, cause):
    assert cause in refusal(patch(model.write_gguf(tmp_path / "m.gguf", alignment=32), *field), kind)


@pytest.mark.parametrize(
    ("key", "value", "kind"),
    [
        ("block_count", None, hg.ModelError),
        ("block_count", 2**32 - 1, hg.ModelError),
        ("attention.head_count", 0, hg.ModelError),
        ("embedding_length", "wide", hg.ModelError),
        ("rope.freq_base", float("nan"), hg.ModelError),
        ("expert_count", 8, hg.UnsupportedError),
        ("final_logit_softcapping", 30.0, hg.UnsupportedError),
        ("attention.causal", False, hg.UnsupportedError),
        ("attention.value_length", 8, hg.UnsupportedError),
        ("attention.head_count_kv", [1], hg.UnsupportedError),
        ("rope.scaling.type", "dynamic", hg.UnsupportedError),
    ],
)
def test_a_gguf_setting_is_refused_by_name(model, refusal, tmp_path, key, value, kind):
    assert f"llama.{key}" in refusal(model.write_gguf(tmp_path / "m.gguf", {f"llama.{key}": value}), kind)


@pytest.mark.parametrize(
    ("config", "kind", "cause"),
    [
        ({"model_type": None}, hg.ModelError, "model_type is missing"),
        ({"hidden_size": "32"}, hg.ModelError, "hidden_size must be an integer"),
        ({"num_hidden_layers": 10**30}, hg.ModelError, "num_hidden_layers"),
        ({"num_attention_heads": 0}, hg.ModelError, "num_attention_heads"),
        ({"num_key_value_heads": 3}, hg.ModelError, "3 key-value heads"),
        ({"rms_norm_eps": float("nan")}, hg.ModelError, "rms_norm_eps"),
        ({"vocab_size": 41}, hg.ModelError, "[41, 32]"),
        ({"attention_bias": True}, hg.ModelError, "q_proj.bias' is missing"),
        ({"rope_scaling": {"type": "linear"}}, hg.ModelError, "rope_scaling.factor is missing"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1]}}, hg.ModelError, "must have 8 entries"),
        ({"model_type": "gpt2"}, hg.UnsupportedError, "'gpt2'"),
        ({"head_dim": 12}, hg.UnsupportedError, "head size of 12"),
        ({"hidden_act": "relu"}, hg.UnsupportedError, "hidden_act is 'relu'"),
        ({"quantization_config": {"bits": 4}}, hg.UnsupportedError, "quantization_config"),
        ({"attn_logit_softcapping": 50.0}, hg.UnsupportedError, "attn_logit_softcapping"),
        ({"use_bidirectional_attention": True}, hg.UnsupportedError, "use_bidirectional_attention"),
        ({"num_local_experts": 8}, hg.UnsupportedError, "num_local_experts"),
        ({"partial_rotary_factor": 0.5}, hg.UnsupportedError, "partial_rotary_factor"),
        ({"layer_types": ["linear_attention"]}, hg.UnsupportedError, "linear_attention"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, hg.UnsupportedError, "'dynamic'"),
    ],
)
def test_a_config_setting_is_refused_by_name(model, refusal, tmp_path, config, kind, cause):
    assert cause in refusal(model.write_safetensors(tmp_path, config), kind)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n "a": 1,\n}', "line 3, column 1"),
        (b'{"a": 01}', "line 1, column 8"),
        (b'{"a": "\\u12', "hexadecimal"),
        (b"{} {}", "the end of the text"),
        (b"[]", "must hold an object"),
        (b"[" * 1000, "nested"),
        ("{}".encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_json(model, refusal, tmp_path, content, cause):
    (model.write_safetensors(tmp_path) / "config.json").write_bytes(content)
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize(
    ("fields", "kind", "cause"),
    [
        ({"dtype": "F8_E4M3"}, hg.UnsupportedError, "F8_E4M3"),
        ({"shape": [2**32, 2**32]}, hg.ModelError, "too many elements"),
        ({"shape": [-1]}, hg.ModelError, "not a size"),
        ({"shape": [33]}, hg.ModelError, "data_offsets"),
        ({"data_offsets": [2**62, 2**62 + 128]}, hg.ModelError, "cut off"),
        ({"data_offsets": [0, 128]}, hg.ModelError, "overlap"),
    ],
)
def test_a_bad_safetensors_entry(model, refusal, tmp_path, fields, kind, cause):
    edit_header(model.write_safetensors(tmp_path) / "model.safetensors", "model.norm.weight", **fields)
    message = refusal(tmp_path, kind)
    assert "model.norm.weight" in message
    assert cause in message


def test_a_missing_or_unexpected_tensor(model, refusal, tmp_path):
    model.weights["output.bias"] = Weight.of(np.ones(TINY.vocabulary))
    assert "'output.bias'" in refusal(model.write_gguf(tmp_path / "extra.gguf"), hg.UnsupportedError)
    assert "'lm_head.bias'" in refusal(model.write_safetensors(tmp_path / "extra"), hg.UnsupportedError)
    del model.weights[QUERY]
    assert f"'{QUERY}' is missing" in refusal(model.write_gguf(tmp_path / "short.gguf"))
    assert "q_proj.weight' is missing" in refusal(model.write_safetensors(tmp_path / "short"))


def test_a_missing_shard(model, refusal, tmp_path):
    first = model.write_gguf(tmp_path / "m.gguf", shards=3)
    model.write_safetensors(tmp_path, shards=3)
    for path, name in ((first, "m-00002-of-00003.gguf"), (tmp_path, "model-00002-of-00003.safetensors")):
        (tmp_path / name).unlink()
        assert f"{name}' is missing" in refusal(path)
    assert "-00001-of-00003.gguf" in refusal(first.rename(tmp_path / "renamed.gguf"))


def test_a_shard_outside_the_folder(model, refusal, tmp_path):
    model.write_safetensors(tmp_path)
    index = model.write_safetensors(tmp_path / "inner", shards=2) / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"model.norm.weight": "../model.safetensors"}}))
    assert "outside the model's folder" in refusal(index.parent)


@pytest.fixture(params=["m.gguf", "model.safetensors", "config.json"])
def each_file(request, model, tmp_path):
    model.write_gguf(tmp_path / "m.gguf")
    return model.write_safetensors(tmp_path) / request.param


def test_a_cut_off_file(each_file, refusal):
    data, rng = each_file.read_bytes(), np.random.default_rng(0)
    for length in [*range(1, 30), *rng.integers(1, min(len(data), 1500), 100), len(data) // 2, len(data) - 1]:
        each_file.write_bytes(data[:length])
        message = refusal(each_file)
        assert each_file.name in message
        assert ("invalid JSON" if each_file.suffix == ".json" else "cut off") in message


def test_changed_bytes_give_an_error_or_a_model(each_file, runtime):
    data, rng, refused = each_file.read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        changed = bytearray(data)
        changed[rng.integers(min(len(data), 1200))] ^= int(rng.integers(1, 256))
        each_file.write_bytes(changed)
        try:
            hg.LanguageModel(each_file, device=runtime, context=16).close()
        except (hg.ModelError, hg.UnsupportedError):
            refused += 1
    assert refused > 100


def test_yarns_attn_factor_multiplies_its_usual_one(model, logits, tmp_path):
    def with_yarn(name, **factors):
        scaling = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, **factors}
        model.write_safetensors(tmp_path / name, {"rope_scaling": scaling})
        return logits(tmp_path / name)

    got = with_yarn("relative", attn_factor=0.5)
    assert relative_error(got, with_yarn("absolute", attention_factor=0.5 * (1 + 0.1 * np.log(4)))) < 1e-3
    assert relative_error(got, with_yarn("usual")) > 1e-2


def test_the_base_survives_rope_scaling_beside_rope_parameters(logits, tmp_path):
    model = SeededModel(dataclasses.replace(TINY, rope_base=30.0))
    config = {
        "rope_theta": None,
        "rope_parameters": {"rope_type": "default", "rope_theta": 30.0},
        "rope_scaling": {"type": "linear", "factor": 1.0},
    }
    model.write_safetensors(tmp_path, config)
    assert relative_error(logits(tmp_path), model.logits(IDS)) < 5e-3


def test_a_key_that_early_converters_wrote_by_default_is_no_refusal(model, logits, tmp_path):
    path = model.write_gguf(tmp_path / "m.gguf", {"llama.use_parallel_residual": True})
    assert relative_error(logits(path), model.logits(IDS)) < 5e-3

"""A trained language model, which comes from the Hugging Face Hub, against transformers in float32."""

import functools
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from catalog import cache_folder

import hotgraph as hg
from benchmarks import smollm2

TOKENS = 512


@functools.cache
def prose():
    text = Path(__file__).with_name("prose.txt").read_text(encoding="utf-8")
    ids = transformers.AutoTokenizer.from_pretrained(smollm2.folder())(text)["input_ids"]
    assert len(ids) >= TOKENS
    return ids[:TOKENS]


@functools.cache
def reference(dequantized=None):
    """The logits with the published weights, or with those of a GGUF file."""
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2.folder(), dtype=torch.float32)
    if dequantized:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
        stored = {tensor.name: tensor for tensor in gguf.GGUFReader(dequantized).tensors}
        for name, parameter in model.named_parameters():
            tensor = stored.pop(names.get_name(name, try_suffixes=(".weight",)))
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            if name.split(".")[-2] in ("q_proj", "k_proj"):
                values = values.reshape(-1, model.config.head_dim // 2, 2, values.shape[1]).swapaxes(1, 2)
            parameter.data = torch.tensor(values.reshape(parameter.shape))
        assert not stored
    with torch.no_grad():
        return model(torch.tensor([prose()])).logits[0].numpy()


def mean_divergence(got, want):
    got, want = (torch.tensor(logits).double().log_softmax(-1) for logits in (got, want))
    return float((want.exp() * (want - got)).sum(-1).mean())


CHUNKS = pytest.mark.parametrize("chunk", [1, 0], ids=["decode", "prefill"])


@CHUNKS
@pytest.mark.parametrize("source", ["safetensors", "F16"])
def test_float_weights(runtime, record_property, source, chunk):
    path = smollm2.folder() if source == "safetensors" else smollm2.gguf_file(source, cache_folder())
    with hg.LanguageModel(path, device=runtime) as model:
        got, want = model._logits(prose(), chunk), reference()
    record_property("divergence", divergence := mean_divergence(got, want))
    assert divergence < 1e-3
    second, best = np.partition(want, -2)[:, -2:].T
    clear = best - second > 0.1
    assert clear.sum() > TOKENS // 2
    np.testing.assert_array_equal(got.argmax(-1)[clear], want.argmax(-1)[clear])


@CHUNKS
@pytest.mark.parametrize("recipe", ["Q8_0", "Q4_K_M"])
def test_quantized_weights(runtime, record_property, recipe, chunk):
    path = smollm2.gguf_file(recipe, cache_folder())
    with hg.LanguageModel(path, device=runtime) as model:
        got = model._logits(prose(), chunk)
    record_property("divergence", divergence := mean_divergence(got, reference(path)))
    assert divergence < 0.01

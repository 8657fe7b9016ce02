"""SmolLM2-135M-Instruct as people have it: the published checkpoint, and GGUF files quantized by llama.cpp."""

import json
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def folder() -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    return Path(snapshot_download(REPOSITORY, allow_patterns=files))


def gguf_file(recipe: str, cache: Path) -> Path:
    """`recipe` is F16, Q8_0 or Q4_K_M. The file is made if the cache lacks it."""
    path = cache / f"smollm2-{recipe.lower()}.gguf"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch, path.name)
            if recipe == "F16":
                _convert(folder(), draft)
            else:
                _quantize(gguf_file("F16", cache), draft, recipe)
            draft.rename(path)
    return path


def _quantize(source: Path, target: Path, recipe: str) -> None:
    """Calls the function that the llama-quantize program calls."""
    import llama_cpp

    llama_cpp._logger.set_verbose(False)
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = gguf.LlamaFileType[f"MOSTLY_{recipe}"]
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), settings):
        raise RuntimeError(f"llama.cpp could not quantize {source} to {recipe}")


def _interleave(weight: NDArray[Any], head_size: int) -> NDArray[Any]:
    """transformers rotates a head's two halves, and GGUF's llama rotates neighbours."""
    return weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _convert(source: Path, target: Path) -> None:
    from safetensors.torch import load_file

    config, tokenizer, tokenizer_config = (
        json.loads((source / f"{name}.json").read_text(encoding="utf-8"))
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    head_size = config["hidden_size"] // config["num_attention_heads"]
    out = gguf.GGUFWriter(target, "llama")
    out.add_name("SmolLM2-135M-Instruct")
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(head_size)
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_vocab_size(config["vocab_size"])

    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocabulary))]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(vocabulary, key=vocabulary.get))
    out.add_token_types(kinds)
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_pad_token_id(config["pad_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(tokenizer_config["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        weight = tensor.float().numpy()
        if name.split(".")[-2] in ("q_proj", "k_proj"):
            weight = _interleave(weight, head_size)
        stored = weight.astype(np.float16) if weight.ndim > 1 else weight
        out.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()

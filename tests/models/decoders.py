"""Small seeded language models of every architecture: transformers' logits, its own files, and GGUF files."""

import functools
import math
from dataclasses import dataclass, field

import gguf
import numpy as np
import torch
import transformers

from llm_support import Weight, write_gguf

VOCABULARY, WIDTH, HEADS, HEAD_SIZE = 203, 128, 4, 32
WINDOW, ORIGINAL_CONTEXT, CONTEXT = 40, 256, 1024
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}


@dataclass(frozen=True)
class Case:
    family: str
    config: dict = field(default_factory=dict)
    gguf: bool = True  # Whether GGUF's keys can say all of the config.
    tokens: int = 300  # Past the window and the original context.
    context: int = CONTEXT


def rope(kind="default", theta=10000.0, **settings):
    return {"rope_type": kind, "rope_theta": theta, **settings}


def stretched(kind, **settings):
    return {"rope_parameters": rope(kind, original_max_position_embeddings=ORIGINAL_CONTEXT, **settings)}


def longrope(share=1.0, **settings):
    pairs = int(HEAD_SIZE * share) // 2
    factors = {"short_factor": np.linspace(1, 1.8, pairs).tolist(), "long_factor": np.geomspace(1.1, 9, pairs).tolist()}
    config = stretched("longrope", partial_rotary_factor=share, **factors, **settings)
    return config | {"original_max_position_embeddings": ORIGINAL_CONTEXT}


def gemma(layers=7, head_dim=64, scaling=None, local_theta=10000.0, **config):
    ropes = {"full_attention": scaling or rope(theta=1e6), "sliding_attention": rope(theta=local_theta)}
    return {
        "num_hidden_layers": layers,
        "head_dim": head_dim,
        "query_pre_attn_scalar": head_dim,
        "sliding_window": WINDOW,
        "rope_parameters": ropes,
        "tie_word_embeddings": True,
    } | config


CASES = {
    "llama": Case("llama", {"rope_parameters": rope(theta=50000.0)}),
    "llama-tied": Case("llama", {"tie_word_embeddings": True, "num_key_value_heads": HEADS}),
    "llama-wide-heads": Case("llama", {"head_dim": 64, "num_key_value_heads": 1}),
    "llama-biases": Case("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": Case("llama", {"rope_parameters": rope("linear", factor=4.0)}),
    "llama-llama3": Case("llama", stretched("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)),
    "llama-yarn": Case("llama", stretched("yarn", factor=4.0)),
    "mistral": Case("mistral", {"sliding_window": None}),
    "mistral-window": Case("mistral", {"sliding_window": WINDOW}, gguf=False),
    "qwen2": Case("qwen2", {"tie_word_embeddings": True, "rms_norm_eps": 1e-6}),
    "qwen2-yarn": Case("qwen2", stretched("yarn", factor=4.0, theta=1e6)),
    "qwen2-window": Case(
        "qwen2", {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}, gguf=False
    ),
    "qwen3": Case("qwen3", {"head_dim": 64}),
    "qwen3-yarn": Case("qwen3", {"head_dim": 64, **stretched("yarn", factor=4.0)}),
    "qwen3-yarn-settings": Case(
        "qwen3",
        {
            "head_dim": 64,
            **stretched("yarn", factor=4.0, beta_fast=8, beta_slow=2, attention_factor=1.3, truncate=False),
        },
        gguf=False,
    ),
    "gemma3": Case("gemma3_text", gemma()),
    "gemma3-linear": Case("gemma3_text", gemma(scaling=rope("linear", theta=1e6, factor=8.0))),
    # GGUF does not store the attention scale. The one model whose scale is not its head size's has 62 layers.
    "gemma3-27b": Case("gemma3_text", gemma(62, 16, query_pre_attn_scalar=WIDTH // HEADS), tokens=50),
    "gemma3-settings": Case(
        "gemma3_text",
        gemma(2, local_theta=500.0, query_pre_attn_scalar=100, layer_types=["full_attention", "sliding_attention"]),
        gguf=False,
    ),
    "phi3": Case("phi3"),
    "phi3-window": Case("phi3", {"sliding_window": WINDOW}),
    "phi3-longrope-short": Case("phi3", longrope(), tokens=ORIGINAL_CONTEXT, context=ORIGINAL_CONTEXT),
    "phi3-longrope-long": Case("phi3", longrope()),
    "phi3-longrope-partial": Case("phi3", longrope(0.75) | {"tie_word_embeddings": True}),
}
GGUF_CASES = [name for name, case in CASES.items() if case.gguf]


def token_ids(name):
    return np.random.default_rng(0).integers(0, VOCABULARY, CASES[name].tokens).tolist()


@functools.cache
def seeded_model(name):
    """Weights are large enough for attention to be selective, and float16 holds them exactly."""
    case = CASES[name]
    config = transformers.AutoConfig.for_model(case.family, **(COMMON | case.config))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager", dtype=torch.float32)
    rng = np.random.default_rng(0)
    for key, parameter in model.named_parameters():
        if parameter.ndim == 2:
            values = rng.normal(0, parameter.shape[1] ** -0.5, parameter.shape)
        elif key.endswith("bias"):
            values = rng.normal(0, 0.3, parameter.shape)
        else:
            values = rng.uniform(0.5, 1.5, parameter.shape)
            if case.family == "gemma3_text":
                # Small updates keep a deep model from magnifying its rounding errors. Gemma stores each gain less 1.
                values = values * (config.num_hidden_layers**-0.5 if "post_" in key else 1) - 1
        parameter.data.copy_(torch.from_numpy(values.astype(np.float16)))
    return model.eval()


@functools.cache
def reference(name):
    with torch.no_grad():
        return seeded_model(name)(torch.tensor([token_ids(name)])).logits[0].numpy()


def _gguf_rope(config, settings):
    """The keys and the tensors in which llama.cpp's files hold a RoPE scaling."""
    kind = settings["rope_type"]
    keys, tensors = {"rope.freq_base": settings["rope_theta"]}, {}
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": settings["factor"]}
    if kind in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = ORIGINAL_CONTEXT
    if kind == "longrope":
        keys["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(CONTEXT / ORIGINAL_CONTEXT, ORIGINAL_CONTEXT))
        tensors = {f"rope_factors_{side}.weight": settings[f"{side}_factor"] for side in ("long", "short")}
    if kind == "llama3":
        scaled, _ = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS[kind](config)
        tensors["rope_freqs.weight"] = settings["rope_theta"] ** -np.linspace(0, 1, len(scaled), False) / scaled.numpy()
    return keys, tensors


def write_as_gguf(name, path, format="F16"):
    """Follows the conventions of the files that llama.cpp's converter makes."""
    model = seeded_model(name)
    config = model.config
    architecture = {"mistral": "llama", "gemma3_text": "gemma3"}.get(config.model_type, config.model_type)
    head_size = getattr(config, "head_dim", None) or HEAD_SIZE
    settings = config.rope_parameters.get("full_attention", config.rope_parameters)
    keys, tensors = _gguf_rope(config, settings)
    keys |= {
        "block_count": config.num_hidden_layers,
        "context_length": CONTEXT,
        "embedding_length": WIDTH,
        "feed_forward_length": config.intermediate_size,
        "vocab_size": VOCABULARY,
        "attention.head_count": HEADS,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
    }
    if head_size != HEAD_SIZE:
        keys |= {"attention.key_length": head_size, "attention.value_length": head_size}
    if architecture in ("llama", "phi3"):
        keys["rope.dimension_count"] = int(head_size * settings.get("partial_rotary_factor", 1))
    if architecture in ("gemma3", "phi3"):
        keys["attention.sliding_window"] = config.sliding_window or 0

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if architecture == "llama" and key.split(".")[-2] in ("q_proj", "k_proj"):
            values = values.reshape(-1, 2, head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if architecture == "gemma3" and values.ndim == 1:
            values = values + 1
        tensors[names.get_name(key, try_suffixes=(".weight", ".bias"))] = values
    weights = {key: Weight.of(values, format if np.ndim(values) == 2 else "F32") for key, values in tensors.items()}
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()} | {"tokenizer.ggml.model": "none"}
    return write_gguf(path, architecture, metadata, weights)

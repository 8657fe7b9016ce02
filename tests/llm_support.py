"""Small seeded language models: their GGUF and safetensors files, and their logits in float64.

model = SeededModel(Sizes(layers=1), "Q4_K", attn_v="Q6_K")
path = model.write_gguf(folder / "model.gguf")
want = model.logits([1, 2, 3])
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

# For each block format, the byte offsets of its float16 fields, and ratios between them that centre the values on 0.
SCALE_FIELDS = {
    "Q4_0": {0: 1},
    "Q4_1": {0: 1, 2: -7.5},
    "Q5_0": {0: 1},
    "Q5_1": {0: 1, 2: -15.5},
    "Q8_0": {0: 1},
    "Q2_K": {80: 1, 82: 1.5},
    "Q3_K": {108: 1},
    "Q4_K": {0: 1, 2: 7.5},
    "Q5_K": {0: 1, 2: 15.5},
    "Q6_K": {208: 1},
    "IQ4_NL": {0: 1},
    "IQ4_XS": {0: 1},
}
FLOAT_FORMATS = ["F32", "F16", "BF16"]
BLOCK_FORMATS = list(SCALE_FIELDS)
FORMATS = FLOAT_FORMATS + BLOCK_FORMATS

SAFETENSORS_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


@dataclass(frozen=True)
class Weight:
    """A tensor as a file holds it: `data` is floats for F32 and F16, and otherwise each row's bytes."""

    format: str
    data: np.ndarray

    @classmethod
    def of(cls, values, format="F32"):
        """Takes the formats that the gguf package can make: floats, and the blocks of 32 other than IQ4_NL."""
        return cls(format, gguf.quantize(np.ascontiguousarray(values, np.float32), Type[format]))

    @classmethod
    def random(cls, rng, rows, columns, format, deviation):
        """Blocks are random bits under scales of either sign, so every field takes all of its values."""
        if format in FLOAT_FORMATS:
            return cls.of(rng.standard_normal((rows, columns), np.float32) * deviation, format)
        elements, size = gguf.GGML_QUANT_SIZES[Type[format]]
        assert columns % elements == 0
        blocks = rng.integers(0, 256, (rows * columns // elements, size), np.uint8)
        signs = rng.choice([-1, 1], (len(blocks), 1))
        fields = {at: ratio * signs * rng.uniform(0.7, 1.3, signs.shape) for at, ratio in SCALE_FIELDS[format].items()}

        def set_scales(factor):
            for at, field in fields.items():
                blocks[:, at : at + 2] = (field * factor).astype(np.float16).view(np.uint8)

        set_scales(1)
        set_scales(deviation / cls(format, blocks[:64]).values().std())
        return cls(format, blocks.reshape(rows, -1))

    def values(self):
        return gguf.dequantize(self.data, Type[self.format]).astype(np.float64)


@dataclass(frozen=True)
class Sizes:
    """`architecture` is llama, qwen2 (with biases) or qwen3 (with norms on the heads of queries and keys)."""

    layers: int = 2
    width: int = 256
    ffn: int = 512
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    vocabulary: int = 301
    context: int = 4096
    tied: bool = False
    window: int = 0  # Only for a llama written as safetensors, which makes it a Mistral.
    rope_base: float = 10000.0
    epsilon: float = 1e-5
    architecture: str = "llama"


def write_gguf(path, architecture, metadata, weights, alignment=None, shards=1):
    """Returns the path, or that of the first shard. A value of None leaves its key out, and integers are uint32."""
    per_shard = -(-len(weights) // shards) if shards > 1 else 0
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=per_shard)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in metadata.items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, weight in weights.items():
        writer.add_tensor(name, weight.data, raw_dtype=Type[weight.format])
    first = writer.format_shard_names(Path(path))[0]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return first


def write_safetensors(path, weights, misalignment=0):
    """The data starts `misalignment` bytes past a multiple of 8."""
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, weight in weights.items():
        *rows, length = weight.data.shape
        shape = [*rows, length // 2 if weight.format == "BF16" else length]
        header[name] = {"dtype": weight.format, "shape": shape, "data_offsets": [offset, offset + weight.data.nbytes]}
        offset += weight.data.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + misalignment)
    Path(path).write_bytes(
        b"".join([len(text).to_bytes(8, "little"), text, *(w.data.tobytes() for w in weights.values())])
    )


class SeededModel:
    """`weights` maps GGUF's names to Weights, and a test may replace them before it writes the model.

    Matrices take `format`, but for those whose kind is named: token_embd, output, attn_q, attn_k, attn_v, attn_output,
    ffn_gate, ffn_up or ffn_down. Logits and attention scores come out near a standard normal distribution.
    """

    def __init__(self, sizes=None, format="F32", *, seed=0, **formats):
        self.sizes = sizes = sizes or Sizes()
        self.weights = {}
        rng = np.random.default_rng(seed)
        queries, keys = sizes.heads * sizes.head_size, sizes.kv_heads * sizes.head_size
        assert formats.keys() <= SAFETENSORS_NAMES.keys()

        def matrix(name, rows, columns):
            stored = formats.get(name.split(".")[-1], format)
            self.weights[f"{name}.weight"] = Weight.random(rng, rows, columns, stored, columns**-0.5)

        def gain(name, length):
            self.weights[f"{name}.weight"] = Weight.of(rng.uniform(0.5, 1.5, length))

        matrix("token_embd", sizes.vocabulary, sizes.width)
        for block in (f"blk.{i}" for i in range(sizes.layers)):
            gain(f"{block}.attn_norm", sizes.width)
            for name, rows in (("attn_q", queries), ("attn_k", keys), ("attn_v", keys)):
                matrix(f"{block}.{name}", rows, sizes.width)
                if sizes.architecture == "qwen2":
                    self.weights[f"{block}.{name}.bias"] = Weight.of(rng.normal(0, 0.5, rows))
                if sizes.architecture == "qwen3" and name != "attn_v":
                    gain(f"{block}.{name}_norm", sizes.head_size)
            matrix(f"{block}.attn_output", sizes.width, queries)
            gain(f"{block}.ffn_norm", sizes.width)
            matrix(f"{block}.ffn_gate", sizes.ffn, sizes.width)
            matrix(f"{block}.ffn_up", sizes.ffn, sizes.width)
            matrix(f"{block}.ffn_down", sizes.width, sizes.ffn)
        gain("output_norm", sizes.width)
        if not sizes.tied:
            matrix("output", sizes.vocabulary, sizes.width)

    def write_gguf(self, path, metadata=None, alignment=None, shards=1):
        """`metadata` adds, replaces or (with None) removes keys. There is no tokenizer unless it gives one."""
        sizes = self.sizes
        assert not sizes.window
        settings = {
            "block_count": sizes.layers,
            "context_length": sizes.context,
            "embedding_length": sizes.width,
            "feed_forward_length": sizes.ffn,
            "vocab_size": sizes.vocabulary,
            "attention.head_count": sizes.heads,
            "attention.head_count_kv": sizes.kv_heads,
            "attention.key_length": sizes.head_size,
            "attention.value_length": sizes.head_size,
            "attention.layer_norm_rms_epsilon": sizes.epsilon,
            "rope.dimension_count": sizes.head_size,
            "rope.freq_base": sizes.rope_base,
        }
        pairs = {f"{sizes.architecture}.{key}": value for key, value in settings.items()}
        pairs |= {"tokenizer.ggml.model": "none"} | (metadata or {})
        return write_gguf(path, sizes.architecture, pairs, self.weights, alignment, shards)

    def write_safetensors(self, folder, config=None, shards=1, misalignment=0):
        """Needs float formats. `config` adds, replaces or (with None) removes the keys of config.json."""
        sizes, folder = self.sizes, Path(folder)
        family = "mistral" if sizes.window else sizes.architecture
        settings = {
            "architectures": [f"{family.capitalize()}ForCausalLM"],
            "model_type": family,
            "num_hidden_layers": sizes.layers,
            "max_position_embeddings": sizes.context,
            "hidden_size": sizes.width,
            "intermediate_size": sizes.ffn,
            "vocab_size": sizes.vocabulary,
            "num_attention_heads": sizes.heads,
            "num_key_value_heads": sizes.kv_heads,
            "head_dim": sizes.head_size,
            "hidden_act": "silu",
            "rms_norm_eps": sizes.epsilon,
            "rope_theta": sizes.rope_base,
            "sliding_window": sizes.window or None,
            "tie_word_embeddings": sizes.tied,
        } | (config or {})
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps({k: v for k, v in settings.items() if v is not None}))

        weights = dict(self._as_safetensors(name, weight) for name, weight in self.weights.items())
        files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
        places = {name: files[i % shards] if shards > 1 else "model.safetensors" for i, name in enumerate(weights)}
        for file in set(places.values()):
            write_safetensors(folder / file, {k: v for k, v in weights.items() if places[k] == file}, misalignment)
        if shards > 1:
            (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
        return folder

    def _as_safetensors(self, name, weight):
        *block, kind, suffix = name.split(".")
        if self.sizes.architecture == "llama" and kind in ("attn_q", "attn_k"):
            # GGUF's llama rotates neighbours, and transformers rotates a head's two halves.
            pairs = weight.data.reshape(-1, self.sizes.head_size // 2, 2, weight.data.shape[1])
            weight = replace(weight, data=pairs.swapaxes(1, 2).reshape(weight.data.shape))
        return f"{f'model.layers.{block[1]}.' if block else ''}{SAFETENSORS_NAMES[kind]}.{suffix}", weight

    def logits(self, ids):
        """float64 [len(ids), vocabulary], from the dequantized weights."""
        sizes = self.sizes
        values = {name.removesuffix(".weight"): weight.values() for name, weight in self.weights.items()}

        def norm(x, name):
            if name not in values:
                return x
            return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + sizes.epsilon) * values[name]

        def project(x, name):
            return x @ values[name].T + values.get(f"{name}.bias", 0)

        def heads(x, name):
            return norm(project(x, name).reshape(len(x), -1, sizes.head_size), f"{name}_norm").swapaxes(0, 1)

        x = values["token_embd"][np.asarray(ids)]
        for block in (f"blk.{i}" for i in range(sizes.layers)):
            normal = norm(x, f"{block}.attn_norm")
            q, k, v = (heads(normal, f"{block}.attn_{part}") for part in "qkv")
            x = x + project(self._attend(self._rotate(q), self._rotate(k), v), f"{block}.attn_output")
            normal = norm(x, f"{block}.ffn_norm")
            gate, up = project(normal, f"{block}.ffn_gate"), project(normal, f"{block}.ffn_up")
            x = x + project(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"{block}.ffn_down")
        return project(norm(x, "output_norm"), "output" if "output" in values else "token_embd")

    def _rotate(self, x):
        """Gives each pair's first elements and then their second, an order which does not change a score."""
        half = self.sizes.head_size // 2
        angles = np.outer(np.arange(x.shape[1]), self.sizes.rope_base ** (-np.arange(half) / half))
        a, b = (x[..., ::2], x[..., 1::2]) if self.sizes.architecture == "llama" else np.split(x, 2, -1)
        return np.concatenate([a * np.cos(angles) - b * np.sin(angles), a * np.sin(angles) + b * np.cos(angles)], -1)

    def _attend(self, q, k, v):
        tokens, group, rows = q.shape[1], len(q) // len(k), []
        k, v = np.repeat(k, group, 0), np.repeat(v, group, 0)
        for start in range(0, tokens, 128):
            end = min(start + 128, tokens)
            age = np.arange(start, end)[:, None] - np.arange(end)
            scores = q[:, start:end] @ k[:, :end].swapaxes(1, 2) / np.sqrt(self.sizes.head_size)
            scores = np.where((age >= 0) & (age < (self.sizes.window or tokens)), scores, -np.inf)
            shares = np.exp(scores - scores.max(-1, keepdims=True))
            rows.append(shares @ v[:, :end] / shares.sum(-1, keepdims=True))
        return np.concatenate(rows, 1).swapaxes(0, 1).reshape(tokens, -1)

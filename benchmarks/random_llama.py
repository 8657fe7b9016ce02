"""GGUF files with the shapes of Llama-3.2-1B and Llama-3.1-8B, seeded random weights, and no tokenizer."""

import functools
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

HEADS, KV_HEADS, VOCABULARY = 32, 8, 128256
# The byte offset and value of each float16 scale in a block, which bring the weights' deviation near 0.02.
_SCALES = {"Q8_0": {0: 2.7e-4}, "Q4_K": {0: 8e-5, 2: 6e-4}, "Q6_K": {208: 1.5e-5}}
_DISTINCT_ROWS = 1021  # Drawing every row would take minutes, and a repeated row costs as much to read.


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    ffn: int
    tied: bool

    def cache_bytes(self, context: int) -> int:
        """Of keys and values in float16."""
        return self.layers * 2 * KV_HEADS * (self.width // HEADS) * context * 2

    def prefill_flops(self, tokens: int) -> int:
        """Of the layers' products, of causal attention, and of the last token's logits."""
        weights = self.width * (2 * self.width + 2 * KV_HEADS * (self.width // HEADS) + 3 * self.ffn)
        return 2 * (self.layers * tokens * (weights + self.width * tokens) + VOCABULARY * self.width)


SHAPES = {"1b": Shape(16, 2048, 8192, tied=True), "8b": Shape(32, 4096, 14336, tied=False)}


def _matrices(shape: Shape, recipe: str) -> Iterator[tuple[str, int, int, str]]:
    """Each one's name, rows, columns and format. Q4_K_M has Q6_K where llama-quantize puts it."""
    base, fine = ("Q4_K", "Q6_K") if recipe == "Q4_K_M" else (recipe, recipe)
    width, kv_width, eighth = shape.width, shape.width // HEADS * KV_HEADS, shape.layers // 8
    yield "token_embd", VOCABULARY, width, fine if shape.tied else base
    for i in range(shape.layers):
        mixed = fine if i < eighth or i >= 7 * eighth or (i - eighth) % 3 == 2 else base
        yield f"blk.{i}.attn_q", width, width, base
        yield f"blk.{i}.attn_k", kv_width, width, base
        yield f"blk.{i}.attn_v", kv_width, width, mixed
        yield f"blk.{i}.attn_output", width, width, base
        yield f"blk.{i}.ffn_gate", shape.ffn, width, base
        yield f"blk.{i}.ffn_up", shape.ffn, width, base
        yield f"blk.{i}.ffn_down", width, shape.ffn, mixed
    if not shape.tied:
        yield "output", VOCABULARY, width, fine


def _random_rows(columns: int, kind: str) -> NDArray[Any]:
    rng = np.random.default_rng(columns)
    if kind == "F16":
        return (rng.standard_normal((_DISTINCT_ROWS, columns), np.float32) * 0.02).astype(np.float16)
    elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    blocks = rng.integers(0, 256, (_DISTINCT_ROWS, columns // elements, size), np.uint8)
    for offset, scale in _SCALES[kind].items():
        blocks[:, :, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.reshape(_DISTINCT_ROWS, -1)


def _write(shape: Shape, recipe: str, path: Path) -> None:
    out = gguf.GGUFWriter(path, "llama")
    out.add_block_count(shape.layers)
    out.add_context_length(131072)
    out.add_embedding_length(shape.width)
    out.add_feed_forward_length(shape.ffn)
    out.add_head_count(HEADS)
    out.add_head_count_kv(KV_HEADS)
    out.add_layer_norm_rms_eps(1e-5)
    out.add_rope_freq_base(500000.0)
    out.add_rope_dimension_count(shape.width // HEADS)
    out.add_vocab_size(VOCABULARY)
    out.add_tokenizer_model("none")

    gain, pool = np.ones(shape.width, np.float32), functools.cache(_random_rows)
    norms = ["output_norm", *(f"blk.{i}.{part}_norm" for i in range(shape.layers) for part in ("attn", "ffn"))]
    for name in norms:
        out.add_tensor_info(f"{name}.weight", gain.shape, gain.dtype, gain.nbytes)
    for name, rows, columns, kind in _matrices(shape, recipe):
        row = pool(columns, kind)[0]
        stored = gguf.GGMLQuantizationType[kind]
        out.add_tensor_info(f"{name}.weight", (rows, len(row)), row.dtype, rows * row.nbytes, stored)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_ti_data_to_file()

    rng = np.random.default_rng(0)
    for _ in norms:
        out.write_tensor_data(gain)
    for _, rows, columns, kind in _matrices(shape, recipe):
        out.write_tensor_data(pool(columns, kind)[rng.integers(0, _DISTINCT_ROWS, rows)])
    out.close()


def find(shape: str, recipe: str, cache: Path) -> Path:
    """`recipe` is F16, Q8_0 or Q4_K_M. The file is written first if the cache lacks it."""
    path = cache / f"llama-{shape}-{recipe.lower()}.gguf"
    if not path.exists():
        print(f"writing {path}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            _write(SHAPES[shape], recipe, Path(scratch, path.name))
            Path(scratch, path.name).rename(path)
    return path

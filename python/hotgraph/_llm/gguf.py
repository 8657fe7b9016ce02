"""Writes the tokenizer that a GGUF file's metadata describes as the text of a tokenizer.json."""

import enum
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from hotgraph._errors import ModelError, UnsupportedError
from hotgraph._llm.splitting import SPLITTINGS

Json = dict[str, Any]
T = TypeVar("T")

_SPACE = "\u2581"  # How SentencePiece spells one.
_SPECIAL_TOKEN_KEYS = {"bos": "bos", "eos": "eos", "eot": "eot", "eom": "eom", "unk": "unknown", "pad": "padding"}
_SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}


class _Kind(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_MATCHED_WHOLE = {_Kind.UNKNOWN, _Kind.CONTROL, _Kind.USER_DEFINED}
# Some files type these as ordinary tokens, which would split every chat prompt's markers into letters.
_TURN_MARKERS = {
    "<start_of_turn>",
    "<end_of_turn>",
    "<|im_start|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
}


def _merges_by_score(scores: Mapping[str, float]) -> list[str]:
    """SentencePiece joins the two neighbours that make the best piece, so every way to cut a piece in two is a merge.

    Among equals it takes the leftmost pair. In a run of one character, that is the pair with the longest left part.
    """
    merges, merge_scores, cuts = [], [], []  # Apart, since half a million tuples keep the garbage collector busy.
    for piece, score in scores.items():
        for cut in range(1, len(piece)):
            if (left := piece[:cut]) in scores and (right := piece[cut:]) in scores:
                merges.append(f"{left} {right}")
                merge_scores.append(score)
                cuts.append(cut)
    order = np.lexsort((np.negative(cuts), np.negative(merge_scores)))
    return [merges[index] for index in order.tolist()]


def _replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def _prepend_token(name: str, token: int) -> Json:
    single = [{"SpecialToken": {"id": name, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {name: {"id": name, "ids": [token], "tokens": [name]}},
    }


class GgufVocabulary:
    """The `tokenizer.*` keys of a file. `source` names it in errors."""

    def __init__(self, metadata: Mapping[str, object], source: str) -> None:
        self._metadata = metadata
        self._source = source
        self._model = self._value("tokenizer.ggml.model", str, "none")
        if self._model in ("none", "no_vocab"):
            raise UnsupportedError(f"{source} has no tokenizer: only generate_ids() and logits() work without one")
        if self._model not in ("gpt2", "llama"):
            raise UnsupportedError(f"{source}: tokenizer.ggml.model is {self._model!r}, expected 'gpt2' or 'llama'")
        self._tokens = self._array("tokens", str)
        self._kinds = self._per_token("token_type", int, _Kind.NORMAL)
        for index, token in enumerate(self._tokens):
            if not token.isprintable():  # It may hold bytes that are not UTF-8.
                token = self._tokens[index] = token.encode(errors="surrogateescape").decode(errors="replace")
            if _SPACE in token and self._kinds[index] == _Kind.USER_DEFINED and self._model == "llama":
                self._tokens[index] = token.replace(_SPACE, " ")  # These are matched before spaces are replaced.

    def chat_template(self) -> str | None:
        return self._value("tokenizer.chat_template", str, "") or None

    def special_tokens(self) -> dict[str, str]:
        """Under the names that chat templates know."""
        ids = {f"{name}_token": self._token_id(key) for name, key in _SPECIAL_TOKEN_KEYS.items()}
        return {name: self._tokens[token] for name, token in ids.items() if token is not None}

    def definition(self) -> str:
        parts, usually_has_bos = self._sentencepiece() if self._model == "llama" else self._byte_level()
        parts["model"] |= {"type": "BPE", "vocab": {token: index for index, token in enumerate(self._tokens)}}
        bos = self._token_id("bos")
        if bos is not None and self._value("tokenizer.ggml.add_bos_token", bool, usually_has_bos):
            parts["post_processor"] = _prepend_token(self._tokens[bos], bos)
        return json.dumps({"version": "1.0", "added_tokens": self._added_tokens(), **parts}, ensure_ascii=False)

    def _added_tokens(self) -> list[Json]:
        # Phi-3's markers swallow the white space after them, and the format has no key to say so.
        strips = self._model == "llama" and self._metadata.get("general.architecture") == "phi3"
        ends = {self._token_id(key) for key in ("bos", "eos", "eot", "eom")}
        ends |= {index for index, token in enumerate(self._tokens) if token in _TURN_MARKERS}
        return [
            {
                "id": index,
                "content": token,
                "special": kind != _Kind.USER_DEFINED,
                "rstrip": strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
                **dict.fromkeys(("lstrip", "single_word", "normalized"), False),
            }
            for index, (token, kind) in enumerate(zip(self._tokens, self._kinds, strict=True))
            if token and (kind in _MATCHED_WHOLE or (index in ends and token.startswith("<") and token.endswith(">")))
        ]

    def _sentencepiece(self) -> tuple[Json, bool]:
        pieces = zip(self._tokens, self._per_token("scores", float, 0.0), self._kinds, strict=True)
        normal = _Kind.NORMAL.value
        merges = _merges_by_score(
            {piece: score for piece, score, kind in pieces if kind == normal and " " not in piece}
        )
        unknown = self.special_tokens().get("unk_token")
        normalizers = [_replace(" ", _SPACE)]
        if self._value("tokenizer.ggml.add_space_prefix", bool, True):
            normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE})
        return {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "model": {"merges": merges, "byte_fallback": True, "unk_token": unknown, "fuse_unk": True},
            "decoder": {"type": "Sequence", "decoders": [_replace(_SPACE, " "), {"type": "ByteFallback"}]},
        }, True

    def _byte_level(self) -> tuple[Json, bool]:
        name = self._value("tokenizer.ggml.pre", str, "")
        if not name:
            message = f"{self._source} lacks tokenizer.ggml.pre, so text may not be split as it was in training"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        splitting = SPLITTINGS.get(name or "default")
        if splitting is None:
            raise UnsupportedError(f"{self._source}: tokenizer.ggml.pre is {name!r}, expected one of {[*SPLITTINGS]}")
        splits = [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
            for pattern in splitting.patterns
        ]
        to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        return {
            "normalizer": {"type": "NFC"} if splitting.composes else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
            "model": {"merges": self._array("merges", str), "ignore_merges": splitting.whole_words},
            "decoder": to_bytes,
        }, splitting.has_bos

    def _value(self, key: str, kind: type[T], default: T) -> T:
        value = self._metadata.get(key, default)
        if not isinstance(value, kind):
            raise ModelError(f"{self._source}: {key}: expected {kind.__name__}, found {type(value).__name__}")
        return value

    def _array(self, name: str, kind: type[T]) -> list[T]:
        """An array's elements all have one type."""
        values = self._metadata.get(f"tokenizer.ggml.{name}")
        if not isinstance(values, list) or (values and not isinstance(values[0], kind)):
            found = "none" if values is None else "another type"
            raise ModelError(
                f"{self._source}: tokenizer.ggml.{name}: expected an array of {kind.__name__}, found {found}"
            )
        return list(values)

    def _per_token(self, name: str, kind: type[T], default: T) -> Sequence[T]:
        count = len(self._tokens)
        values = self._array(name, kind) if f"tokenizer.ggml.{name}" in self._metadata else [default] * count
        if len(values) != count:
            raise ModelError(f"{self._source}: tokenizer.ggml.{name} has {len(values)} entries for {count} tokens")
        return values

    def _token_id(self, name: str) -> int | None:
        default = _SENTENCEPIECE_IDS.get(name, -1) if self._model == "llama" else -1
        token = self._value(f"tokenizer.ggml.{name}_token_id", int, default)
        return token if 0 <= token < len(self._tokens) else None  # Some writers spell "none" as -1 or 2^32 - 1.

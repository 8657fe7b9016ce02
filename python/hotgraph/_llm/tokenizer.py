"""A tokenizer of the `tokenizers` library, with what generation needs of it."""

import re
from collections.abc import Mapping
from typing import Any

from hotgraph._errors import InputError, ModelError, UnsupportedError
from hotgraph._extras import require
from hotgraph._text import printable


def _byte_alphabet() -> dict[str, int]:
    """Byte-level BPE spells a visible Latin-1 byte as itself, and the others, in order, from U+0100 on."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    others = sorted(set(range(256)) - visible)
    return {chr(byte): byte for byte in visible} | {chr(0x100 + index): byte for index, byte in enumerate(others)}


_BYTE_OF = _byte_alphabet()


class Tokenizer:
    """Made from the text of a tokenizer.json. `source` names it in errors."""

    def __init__(self, definition: str, source: str) -> None:
        library = require("tokenizers", "llm", "text for a language model")
        if not library.__version__.startswith("0."):  # Version 1 has another interface.
            raise UnsupportedError(
                f"tokenizers {library.__version__} is not supported: run `pip install 'tokenizers<1'`"
            )
        try:
            self._library: Any = library.Tokenizer.from_str(definition)
            self._library.no_truncation()
            self._library.no_padding()
            sample = self._library.encode("a")
        except BaseException as error:  # The library raises Exception itself, and its panics are not even that.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            raise ModelError(f"{source}: the tokenizer cannot be read: {printable(str(error))}") from error
        self._source = source
        self._added: Mapping[int, Any] = self._library.get_added_tokens_decoder()
        self._byte_level = self._library.decoder is not None and b'"ByteLevel"' in self._library.decoder.__getstate__()
        self._pieces: dict[int, bytes] = {}

        mask = sample.special_tokens_mask
        self._opening: list[int] = sample.ids[: mask.index(0)] if 0 in mask else sample.ids[:1]
        self._sample = self.encode("a")
        self.markers: dict[str, int] = {token.content: index for index, token in self._added.items()}
        """The tokens that are matched whole, before any other splitting."""
        self.adds_space = bool(self._sample) and self.piece(self._sample[0]).startswith(b" ")
        """Whether a text gets a space before it that is not part of it, as with most SentencePiece models."""

    def encode(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"expected valid Unicode, given a lone surrogate at character {error.start}") from None
        try:
            # Only the batch call releases the GIL.
            return list(self._library.encode_batch([text], add_special_tokens=False)[0].ids)
        except Exception as error:
            raise ModelError(f"{self._source}: the tokenizer failed: {printable(str(error))}") from error

    def opened(self, ids: list[int]) -> list[int]:
        """With the BOS token in front, if the model takes one and it is not there yet."""
        return ids if ids[: len(self._opening)] == self._opening else self._opening + ids

    def is_control(self, token: int) -> bool:
        return token in self._added and bool(self._added[token].special)

    def piece(self, token: int) -> bytes:
        """What a token adds to a text, which may be part of a character. A control token adds nothing."""
        piece = self._pieces.get(token)
        if piece is None:
            piece = self._pieces[token] = self._spell(token)
        return piece

    def _spell(self, token: int) -> bytes:
        name: str | None = self._library.id_to_token(token)
        if name is None or self.is_control(token):  # A model's vocabulary is often padded beyond its tokenizer's.
            return b""
        if self._byte_level:
            is_plain = token in self._added or not all(char in _BYTE_OF for char in name)
            return name.encode() if is_plain else bytes(_BYTE_OF[char] for char in name)
        if byte := re.fullmatch("<0x([0-9A-Fa-f]{2})>", name):
            return bytes.fromhex(byte[1])
        # Decoders treat the start of a text specially, so the token is decoded behind others.
        before, after = (self._library.decode(ids, False) for ids in (self._sample, [*self._sample, token]))
        return str(after[len(before) :]).encode()

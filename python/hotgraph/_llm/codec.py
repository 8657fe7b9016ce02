"""Prompts and messages to token ids, and token ids to text, as a model's files define them."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hotgraph._errors import Error, ModelError, UnsupportedError
from hotgraph._extras import require
from hotgraph._llm import stream
from hotgraph._llm.gguf import GgufVocabulary
from hotgraph._llm.tokenizer import Tokenizer

if TYPE_CHECKING:
    from hotgraph._llm.template import ChatTemplate

# Models end on these though their files often name only one of them.
_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>")


class Codec:
    """`source` names the model in errors. With `chat_has_bos`, a chat gets a BOS token that its template leaves out."""

    def __init__(
        self, definition: str, template: object, special_tokens: Mapping[str, str], source: str, *, chat_has_bos: bool
    ) -> None:
        self._tokenizer = Tokenizer(definition, source)
        self._template_text = template
        self._special_tokens = special_tokens
        self._source = source
        self._chat_has_bos = chat_has_bos

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.opened(self._tokenizer.encode(text))

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        ids = self._tokenizer.encode(self.template.render(messages))
        return self._tokenizer.opened(ids) if self._chat_has_bos else ids

    def decode(self, tokens: Iterable[int], stops: Sequence[str] = (), *, starts_text: bool = False) -> Iterator[str]:
        """Ends at an end token or a stop string. `starts_text` tells that the tokens do not continue a prompt."""
        tokenizer = self._tokenizer
        # A control token has no text in which a stop string could be found.
        named = (tokenizer.markers[stop] for stop in stops if stop in tokenizer.markers)
        pieces = stream.decode(tokens, tokenizer.piece, self.end_tokens.union(filter(tokenizer.is_control, named)))
        if starts_text and tokenizer.adds_space:
            pieces = stream.without_first_space(pieces)
        return stream.until_stop(pieces, stops) if stops else pieces

    @functools.cached_property
    def template(self) -> ChatTemplate:
        text = self._template_text
        if isinstance(text, list):
            text = next((t.get("template") for t in text if isinstance(t, dict) and t.get("name") == "default"), None)
        if not text:
            which = "default chat template" if self._template_text else "chat template"
            raise UnsupportedError(f"{self._source} has no {which}: give it a prompt with `generate` instead")
        if not isinstance(text, str):
            raise ModelError(f"{self._source}: chat_template: expected a string, found {type(text).__name__}")
        require("jinja2", "llm", "a chat")
        from hotgraph._llm.template import ChatTemplate

        return ChatTemplate(text, self._special_tokens, self._source)

    @functools.cached_property
    def end_tokens(self) -> frozenset[int]:
        markers = self._tokenizer.markers
        names = [*_USUAL_ENDS, *(self._special_tokens.get(f"{name}_token") for name in ("eos", "eot", "eom"))]
        with contextlib.suppress(Error):  # What is wrong with a template is told when a chat needs it.
            closing = self.template.after_reply().lstrip()
            names.append(max((name for name in markers if closing.startswith(name)), key=len, default=None))
        return frozenset(markers[name] for name in names if name in markers)


def from_gguf(metadata: Mapping[str, object], source: str) -> Codec:
    vocabulary = GgufVocabulary(metadata, source)
    # llama.cpp adds the BOS token to a chat, and so some files have had it taken out of their templates.
    return Codec(
        vocabulary.definition(), vocabulary.chat_template(), vocabulary.special_tokens(), source, chat_has_bos=True
    )


def _read_text(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise ModelError(f"{str(path)!r} cannot be read: {error}") from error


def _read_settings(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        settings = {} if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{str(path)!r} is not JSON: {error}") from error
    if not isinstance(settings, dict):
        raise ModelError(f"{str(path)!r}: expected a JSON object, found {type(settings).__name__}")
    return settings


def from_folder(folder: Path) -> Codec:
    source = repr(str(folder))
    definition = _read_text(folder / "tokenizer.json")
    if definition is None:
        raise UnsupportedError(f"{source} has no tokenizer.json: only generate_ids() and logits() work without one")
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "chat_template.json", "tokenizer_config.json"):
        settings |= {key: value for key, value in _read_settings(folder / name).items() if value is not None}
    tokens = {key: value.get("content") if isinstance(value, dict) else value for key, value in settings.items()}
    special_tokens = {key: value for key, value in tokens.items() if key.endswith("_token") and isinstance(value, str)}
    template = _read_text(folder / "chat_template.jinja") or settings.get("chat_template")
    return Codec(definition, template, special_tokens, source, chat_has_bos=False)

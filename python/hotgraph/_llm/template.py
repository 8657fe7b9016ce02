"""Runs a chat template in Jinja's sandbox, with the extensions that templates written for transformers count on."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from hotgraph._errors import InputError, ModelError
from hotgraph._text import printable


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's text for training, and changes nothing in it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _raise_exception(message: object) -> NoReturn:
    raise InputError(f"messages: the chat template refuses them: {printable(str(message))}")


def _to_json(value: object, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter escapes for HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _strftime_now(pattern: str) -> str:
    return datetime.datetime.now().strftime(pattern)


class ChatTemplate:
    """`special_tokens` are variables such as bos_token. `source` names the model in errors."""

    def __init__(self, text: str, special_tokens: Mapping[str, str], source: str) -> None:
        self._source = source
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(special_tokens, raise_exception=_raise_exception, strftime_now=_strftime_now)
        try:
            self._template = sandbox.from_string(text)
        except (jinja2.TemplateError, SyntaxError, RecursionError, ValueError) as error:
            raise ModelError(f"{source}: the chat template cannot be read: {printable(str(error))}") from error

    def render(self, messages: Sequence[Mapping[str, Any]], *, start_reply: bool = True) -> str:
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=start_reply, tools=None, documents=None
            )
        except InputError:
            raise
        except Exception as error:  # A template is a program, and may fail in any way.
            reason = printable(f"{type(error).__name__}: {error}")
            raise ModelError(f"{self._source}: the chat template failed on these messages: {reason}") from error

    def after_reply(self) -> str:
        """What the template puts behind the assistant's text."""
        reply = "The last words"
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": reply}]
        return self.render(turns, start_reply=False).partition(reply)[2]

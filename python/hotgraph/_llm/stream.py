"""Turns tokens into text as they come."""

import codecs
from collections.abc import Callable, Container, Iterable, Iterator, Sequence


def decode(tokens: Iterable[int], piece: Callable[[int], bytes], ends: Container[int]) -> Iterator[str]:
    """Gives whole characters, as far as the first of `ends`. Bytes that are not UTF-8 become U+FFFD."""
    characters = codecs.getincrementaldecoder("utf-8")("replace").decode
    for token in tokens:
        if token in ends:
            break
        if text := characters(piece(token)):
            yield text
    if text := characters(b"", True):
        yield text


def without_first_space(pieces: Iterator[str]) -> Iterator[str]:
    if first := next(pieces, "").removeprefix(" "):
        yield first
    yield from pieces


def _undecided_from(text: str, stops: Sequence[str]) -> int:
    """Where the longest tail of `text` starts that more text could make into a stop string."""
    earliest = len(text)
    for stop in stops:
        start = text.find(stop[0], max(len(text) - len(stop) + 1, 0), earliest)
        while start >= 0 and not stop.startswith(text[start:]):
            start = text.find(stop[0], start + 1, earliest)
        if start >= 0:
            earliest = start
    return earliest


def until_stop(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """Ends before the first stop string. Text that may be the start of one is held back until that is settled."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        if settled := _undecided_from(held, stops):
            yield held[:settled]
            held = held[settled:]
    if held:
        yield held

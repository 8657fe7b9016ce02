"""What a traced function does to the lists, dicts and dataclasses among its arguments, so that each call can do it."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from hotgraph import _tree

Edits = dict[int, dict[Any, Any]]
"""The new items of each container that has changed, by its place among the parts of the arguments."""


class _Given:
    """An item that was among the arguments, and so is the caller's own object."""

    def __init__(self, place: int) -> None:
        self.place = place


def _parts(value: Any) -> Iterator[Any]:
    yield value
    for child in (_tree.children(value) or {}).values():
        yield from _parts(child)


class Snapshot:
    """The arguments before the function runs."""

    def __init__(self, arguments: Any) -> None:
        self._parts = list(_parts(arguments))
        self._items = [dict(_tree.children(part) or {}) for part in self._parts]

    def edits(self) -> Edits:
        given = {id(part): _Given(place) for place, part in enumerate(self._parts)}
        edits = {}
        for place, (part, before) in enumerate(zip(self._parts, self._items, strict=True)):
            now = _tree.children(part) or {}
            if list(now) != list(before) or any(now[key] is not item for key, item in before.items()):
                edits[place] = {key: given.get(id(item), item) for key, item in now.items()}
        return edits


def apply(edits: Edits, arguments: Any) -> None:
    parts = list(_parts(arguments))
    for place, marked in edits.items():
        container = parts[place]
        items = {key: parts[item.place] if isinstance(item, _Given) else item for key, item in marked.items()}
        if isinstance(container, list):
            container[:] = items.values()
            continue
        if isinstance(container, MutableMapping):
            container.clear()
        _tree.fill(container, items.items())

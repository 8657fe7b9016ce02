"""Nested tuples, lists, dicts and dataclasses, taken apart into their leaves and put together again."""

import dataclasses
from collections import UserDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Structure = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None
"""None for a leaf, and otherwise a container's type, its keys, and the structure of each child. It can be hashed."""


def children(value: Any) -> Mapping[Any, Any] | None:
    """None for a leaf."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict | UserDict):
        return value
    if hasattr(type(value), "__dataclass_fields__"):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def flatten(value: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves to the list."""
    items = children(value)
    if items is None:
        leaves.append(value)
        return None
    return type(value), tuple(items), tuple([flatten(child, leaves) for child in items.values()])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, branches = structure
    items = [unflatten(branch, leaves) for branch in branches]
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(items)
    made = kind.__new__(kind)  # Its constructor may take anything, or check what it is given.
    if isinstance(made, UserDict):
        made.data = {}
    fill(made, zip(keys, items, strict=True))
    return made


def fill(container: Any, items: Iterable[tuple[Any, Any]]) -> None:
    """Sets the items of a dict, or the fields of a dataclass."""
    for key, item in items:
        if isinstance(container, dict | UserDict):
            container[key] = item
        else:
            object.__setattr__(container, key, item)


def paths(structure: Structure, prefix: str) -> Iterator[str]:
    """A name for each leaf, such as "cache.0.keys"."""
    if structure is None:
        yield prefix
        return
    kind, keys, branches = structure
    for key, branch in zip(getattr(kind, "_fields", keys), branches, strict=True):
        yield from paths(branch, f"{prefix}.{key}" if prefix else str(key))

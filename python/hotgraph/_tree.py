"""Nested tuples, lists, dicts and dataclasses, taken apart into their leaves and put together again."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

Structure = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None
"""None for a leaf, and otherwise a container's type, its keys, and the structure of each child. It can be hashed."""


def _children(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    if hasattr(type(value), "__dataclass_fields__"):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def flatten(value: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves to the list."""
    children = _children(value)
    if children is None:
        leaves.append(value)
        return None
    return type(value), tuple(children), tuple([flatten(child, leaves) for child in children.values()])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, branches = structure
    children = [unflatten(branch, leaves) for branch in branches]
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(children)
    made = kind.__new__(kind)  # Its constructor may take anything, or check what it is given.
    for key, child in zip(keys, children, strict=True):
        if isinstance(made, dict):
            made[key] = child
        else:
            object.__setattr__(made, key, child)
    return made


def paths(structure: Structure, prefix: str) -> Iterator[str]:
    """A name for each leaf, such as "cache.0.keys"."""
    if structure is None:
        yield prefix
        return
    kind, keys, branches = structure
    for key, branch in zip(getattr(kind, "_fields", keys), branches, strict=True):
        yield from paths(branch, f"{prefix}.{key}" if prefix else str(key))

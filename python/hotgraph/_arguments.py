"""Checks of the numbers and paths that callers pass."""

import numbers
import os
from collections.abc import Callable
from typing import Any

from hotgraph._errors import InputError

INT64_MAX = 2**63 - 1


def integer(name: str, value: object, least: int, most: int = INT64_MAX, *, expected: str = "an integer") -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name}: expected {expected} from {least} to {most}, given {value!r}")
    return int(value)


def optional_count(name: str, value: object, most: int = INT64_MAX) -> int:
    """Gives 0, the native spelling of "no preference", for None."""
    return 0 if value is None else integer(name, value, 1, most, expected="None or an integer")


def real(name: str, value: object, fits: Callable[[Any], bool], expected: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not fits(value):
        raise InputError(f"{name}: expected {expected}, given {value!r}")
    return float(value)


def native_path(model: str | os.PathLike[str]) -> bytes:
    path = os.fsencode(model)
    if b"\0" in path:
        raise InputError(f"model: expected a path, given {model!r}, which holds a null character")
    return path

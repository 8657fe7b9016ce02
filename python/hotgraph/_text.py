"""Text for people."""

import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escapes control characters and undecodable bytes, which a name from a file may hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def terminal_text(text: str) -> str:
    """Escapes the control characters that could steer a terminal. Lines, tabs and all of Unicode's other text stay."""
    return _CONTROL.sub(lambda found: printable(found[0]), text)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligns rows of equal length in columns."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def byte_size(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def tensor_type(dtype: object, shape: Sequence[int | str | None] | None) -> str:
    """As in "float32[batch, 3, ?]"."""
    if shape is None:
        return f"{dtype} of any shape"
    return f"{dtype}[{', '.join('?' if size is None else printable(str(size)) for size in shape)}]"

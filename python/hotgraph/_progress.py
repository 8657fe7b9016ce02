"""A line of progress, for a terminal only."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hotgraph._text import byte_size

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


@contextmanager
def byte_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to tell the bytes done and their total. Quick work shows nothing, and the line is erased."""
    stream = sys.stderr
    active = hasattr(stream, "isatty") and not stream.closed and stream.isatty()
    due = time.monotonic() + _QUIET_SECONDS
    width = 0

    def update(done: int, total: int) -> None:
        nonlocal due, width
        if active and time.monotonic() >= due:
            line = f"{label}: {100 * done // max(total, 1)}% of {byte_size(total)}"
            due, width = time.monotonic() + _REDRAW_SECONDS, max(width, len(line))
            print(f"\r{line:{width}}", end="", file=stream, flush=True)

    try:
        yield update
    finally:
        active = False
        if width:
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)

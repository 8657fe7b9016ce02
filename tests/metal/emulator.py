"""The Metal emulator's counters and switches, for tests. The back end's module must have been built on it."""

import ctypes
import functools
import os
from contextlib import contextmanager
from pathlib import Path

MODULE = os.environ.get("_HOTGRAPH_METAL_MODULE")
ALTERNATING, FORWARDS, BACKWARDS = range(3)

COUNTERS = ("violations", "command_buffers", "dispatches", "blits", "blit_bytes", "wrapped_bytes", "waits", "libraries")
STATE = ("objects", "allocated_bytes")
MACHINE = ("order", "devices", "gpu_family", "max_buffer_bytes", "pipeline_thread_limit")
FAILURES = ("failing_allocation", "failing_command_buffer", "command_buffer_error")


class Controls(ctypes.Structure):
    """mock/controls.h says what each field means."""

    _fields_ = tuple((name, ctypes.c_int64) for name in COUNTERS + STATE + MACHINE + FAILURES)


def built(name):
    """The path of something that is built beside the module."""
    return Path(MODULE).with_name(name)


@functools.cache
def controls():
    function = ctypes.CDLL(str(built("libmetal_emulator.so"))).emulator_controls
    function.restype = ctypes.POINTER(Controls)
    return function().contents


@contextmanager
def changed(**settings):
    """Sets some fields for a while."""
    before = {name: getattr(controls(), name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(controls(), name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(controls(), name, value)


@contextmanager
def counting():
    """Gives counters that, once the block ends, hold what happened in it."""
    before = Controls.from_buffer_copy(controls())
    counts = Controls()
    yield counts
    for name in COUNTERS + STATE:
        setattr(counts, name, getattr(controls(), name) - getattr(before, name))

"""Finding and choosing devices."""

import functools
import glob
import os
import sys
import warnings
from dataclasses import dataclass

from hotgraph import _core
from hotgraph._errors import InputError


@dataclass(frozen=True)
class DeviceInfo:
    """One device, or a back end that has none."""

    name: str
    description: str
    usable: bool
    reason: str
    """Why it is not usable; empty if it is."""


def nvidia_library_dirs() -> list[str]:
    """The folders into which pip puts NVIDIA's libraries: nvidia/cu13/lib, nvidia/cudnn/lib and so on."""
    roots = (os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    return [folder for root in roots for folder in sorted(glob.glob(f"{glob.escape(root)}/nvidia/*/lib"))]


def default_options() -> _core.RuntimeOptions:
    options = _core.RuntimeOptions()
    options.library_dirs = nvidia_library_dirs()
    return options


def devices() -> list[DeviceInfo]:
    """Every back end and device, usable or not, in the order in which "auto" tries them."""
    return [DeviceInfo(d.name, d.description, d.usable, d.reason) for d in _core.devices(default_options())]


def warn(message: str) -> None:
    """Blames the first caller outside hotgraph."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in (__package__, "contextlib"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


warn_once = functools.cache(warn)


def choose_device(request: object) -> str:
    """Resolves a request such as "auto" or "gpu" to a name such as "cuda:0"."""
    if not isinstance(request, str):
        raise InputError(f"device: expected a name such as 'auto', 'cuda' or 'cpu', given {type(request).__name__}")
    name, warning = _core.choose_device(request, default_options())
    if warning:
        warn_once(warning)
    return name

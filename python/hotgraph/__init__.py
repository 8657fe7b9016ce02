"""Runs trained neural networks with low latency, on CUDA or the CPU."""

from hotgraph import _assignment, _compile, _core, models, ops  # noqa: F401
from hotgraph._devices import DeviceInfo, devices
from hotgraph._errors import (
    DeviceError,
    Error,
    InputError,
    ModelError,
    NumericError,
    OutOfMemoryError,
    UnsupportedError,
)
from hotgraph._explain import Explanation, Segment, Step
from hotgraph._language_model import LanguageModel
from hotgraph._runtime import DeviceRuntime, GpuTensor
from hotgraph._session import BoundRun, GraphSession, load
from hotgraph._types import TensorInfo

__version__: str = _core.version

__all__ = [
    "BoundRun",
    "DeviceError",
    "DeviceInfo",
    "DeviceRuntime",
    "Error",
    "Explanation",
    "GpuTensor",
    "GraphSession",
    "InputError",
    "LanguageModel",
    "ModelError",
    "NumericError",
    "OutOfMemoryError",
    "Segment",
    "Step",
    "TensorInfo",
    "UnsupportedError",
    "devices",
    "load",
    "models",
    "ops",
]

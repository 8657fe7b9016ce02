"""A trace in the making, and the tensors that stand for its values."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hotgraph import _core
from hotgraph._errors import InputError
from hotgraph._tensor import GpuTensor, active
from hotgraph._types import NATIVE_DTYPES, Array, DType, public_dtype

if TYPE_CHECKING:
    from hotgraph._runtime import DeviceRuntime

_PACKAGE = os.path.dirname(__file__)
_OWN_FILES = (os.path.join(_PACKAGE, "_"), os.path.join(_PACKAGE, "ops", ""))


def _users_line() -> str:
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def require_runtime(tensor: GpuTensor, runtime: DeviceRuntime) -> None:
    if tensor._runtime is not runtime:
        raise InputError(
            f"expected tensors of one runtime, given {tensor._type()} of a runtime on {tensor.device} where the others "
            f"belong to another on {runtime.device}; make it with `device=`, or move it with DeviceRuntime.tensor"
        )


class Traced(GpuTensor):
    """A value of a trace. It has a type and a shape, and no elements."""

    __slots__ = ("_dtype", "_handle", "_shape", "_trace")

    def __init__(self, handle: _core.Traced, trace: Trace) -> None:
        self._handle = handle
        self._trace = trace
        self._runtime = trace.runtime
        self._shape = tuple(trace.recording.shape(handle))
        self._dtype = public_dtype(trace.recording.dtype(handle))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def quantization(self) -> str | None:
        return self._current().recording.quantization(self._handle) or None

    @property
    def _native(self) -> NoReturn:  # type: ignore[override]
        self._current()
        raise InputError(
            f"cannot read a traced tensor of {self._type()}: inside a compiled function it has no elements yet. Return "
            "it from the function, or use hotgraph.ops.where in place of a branch"
        )

    def _current(self) -> Trace:
        if self._trace is not active.trace:
            raise InputError(
                f"a traced tensor of {self._type()} has escaped from the compiled function that made it, and has no "
                "elements. Return it from that function, or write it into a tensor with copy_from"
            )
        return self._trace

    def is_contiguous(self) -> bool:
        return self._current().recording.is_dense(self._handle)

    def _view(self, kind: _core.ViewKind, numbers: list[int]) -> GpuTensor:
        trace = self._current()
        trace.note_place()
        return Traced(trace.recording.view(self._handle, kind, numbers), trace)

    def __repr__(self) -> str:
        return f"<hotgraph.GpuTensor {self._type()}, traced>"


class Reading:
    """A tensor whose elements a function looked at while it was traced. The trace holds only while they stay."""

    def __init__(self, held: _core.Tensor | _core.Weight) -> None:
        self._held = held
        held.may_have_changed()  # From now on, it notes writes.
        self._seen = self._elements()

    def _elements(self) -> bytes:
        return self._held.download().numpy().tobytes()

    def is_stale(self) -> bool:
        return self._held.may_have_changed() and self._elements() != self._seen


class Trace:
    """While it is entered, this thread's ops are recorded instead of run."""

    def __init__(self, recording: _core.Recording, runtime: DeviceRuntime) -> None:
        self.recording = recording
        self.runtime = runtime
        self.inside_op = False
        """The place in the user's code is then already known, and the outermost op names any error."""
        self.readings: list[Reading] = []
        self._outer: Trace | None = None

    def __enter__(self) -> Trace:
        self._outer, active.trace = active.trace, self
        return self

    def __exit__(self, *exception: object) -> None:
        active.trace = self._outer
        del self.recording  # A tensor that escapes must not keep what the function closed over.

    def note_place(self) -> None:
        if not self.inside_op:
            self.recording.set_place(_users_line())

    def handle(self, tensor: GpuTensor) -> _core.Traced:
        if isinstance(tensor, Traced):
            tensor._current()
            return tensor._handle
        require_runtime(tensor, self.runtime)
        return self.recording.capture(tensor._held)

    def emit(self, row: str, *arguments: Any) -> GpuTensor:
        self.note_place()
        return Traced(self.recording.emit(row, self._native_arguments(arguments)), self)

    def _native_arguments(self, arguments: Any) -> list[Any]:
        return [self._native_argument(argument) for argument in arguments]

    def _native_argument(self, value: Any) -> Any:
        if isinstance(value, GpuTensor):
            return self.handle(value)
        if isinstance(value, tuple | list | range):
            return self._native_arguments(value)
        if isinstance(value, np.dtype | type):
            return NATIVE_DTYPES[np.dtype(value)]
        if isinstance(value, np.generic):
            return value.item()
        if (
            value is None
            or isinstance(value, float | str | _core.DType)
            or (isinstance(value, int) and abs(value) < 2**1000)
        ):
            return value
        raise InputError(f"expected a tensor, a number or a list of them, given {value!r}")

    def tensor(self, data: object, dtype: DType | None = None) -> GpuTensor:
        """Host memory becomes a literal. Raises UnfitValueError."""
        if isinstance(data, GpuTensor):
            return data
        value = self.runtime._read(data, dtype)
        if isinstance(value, _core.View):
            return Traced(self.recording.literal(value), self)
        return GpuTensor(value, self.runtime)

    def copy(self, tensor: GpuTensor) -> GpuTensor:
        """It costs nothing: it only keeps writes to the two apart."""
        return self.emit("reshape", tensor, tensor.shape)

    def write(self, destination: GpuTensor, source: object) -> None:
        self.note_place()
        self.recording.write(self.handle(destination), self.handle(self.tensor(source, destination.dtype)))

    def read(self, tensor: GpuTensor) -> Array:
        held = tensor._held
        if self.recording.has_written(held):
            raise InputError(
                f"cannot read a tensor of {tensor._type()} that the compiled function has written to: it is being "
                "traced, and the write has not happened yet"
            )
        self.readings.append(Reading(held))
        return held.download().numpy()

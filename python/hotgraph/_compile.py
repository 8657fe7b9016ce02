"""Python functions over hotgraph.ops, traced and replayed."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from hotgraph import _core, _edits, _fork, _tree
from hotgraph._debugging import Comparison
from hotgraph._errors import CancelledError, DeviceError, Error, InputError, UnpicklableError
from hotgraph._explain import Explanation, explanation
from hotgraph._future import RunFuture
from hotgraph._recording import Trace
from hotgraph._runtime import DeviceRuntime
from hotgraph._session import BoundRun, Feeds, GraphSession, Result, Shapes, _read_shapes, _wanted_outputs, asking
from hotgraph._signature import Call, Placeholder
from hotgraph._tensor import GpuTensor, active
from hotgraph._types import TensorInfo

_CACHED_SIGNATURES = 128


class _Variant:
    """The function as it was traced for one signature."""

    def __init__(self, function: Callable[..., Any], family: _core.Function, call: Call) -> None:
        self._structure, self._leaves = call.structure, call.outline()
        self.inputs = [TensorInfo(x.name, x.dtype, x.shape) for x in self._leaves if isinstance(x, Placeholder)]
        recording = call.runtime._workspace.record()
        results: list[Any] = []
        with Trace(recording, call.runtime) as trace:
            trace.note_place()
            args, kwargs = call.traced(trace)
            snapshot = _edits.Snapshot((args, kwargs))
            self._returned = _tree.flatten(function(*args, **kwargs), results)
            paths = _tree.paths(self._returned, "" if _names_its_items(self._returned) else "output")
            self.outputs = [
                TensorInfo(path, x.dtype, x.shape)
                for path, x in zip(paths, results, strict=True)
                if isinstance(x, GpuTensor)
            ]
            self._edits = _tree.flatten(edits, results) if (edits := snapshot.edits()) else None
            # A plan needs a result, even if the function only writes.
            tensors = [x for x in results if isinstance(x, GpuTensor)] or [trace.tensor(np.empty(0))]
            handles = [trace.handle(x) for x in tensors]
        self.readings = trace.readings
        self._fixed = {index: x for index, x in enumerate(results) if not isinstance(x, GpuTensor)}
        self._count = len(results)
        del (
            results,
            tensors,
            snapshot,
            edits,
            args,
            kwargs,
        )  # The recording must see which tensors have outlived the function.
        self.native = family.add(recording, handles)
        self.writes = self.native.writes()

    def run(self, call: Call) -> list[Any]:
        if call.on_host:
            return self.native.run(call.values)
        return [GpuTensor(tensor, call.runtime) for tensor in self.native.enqueue(call.values)]

    def finish(self, tensors: list[Any], arguments: Any) -> Any:
        """Gives what the function returns, and changes the containers among the arguments as it does."""
        given = iter(tensors)
        leaves = (self._fixed[index] if index in self._fixed else next(given) for index in range(self._count))
        returned = _tree.unflatten(self._returned, leaves)
        if self._edits is not None:
            _edits.apply(_tree.unflatten(self._edits, leaves), arguments)
        return returned

    def arguments(self, fill: Callable[[Placeholder], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Those that it was traced with, but for the inputs."""
        leaves = (fill(x) if isinstance(x, Placeholder) else x for x in self._leaves)
        args, kwargs = _tree.unflatten(self._structure, leaves)
        return args, kwargs

    def select(self, outputs: Iterable[str] | None) -> dict[str, int | None]:
        """The place of each among the outputs. A value inside the function has none."""
        places: dict[str, int | None] = {info.name: index for index, info in enumerate(self.outputs)}
        wanted = _wanted_outputs(outputs)
        if inner := [name for name in wanted if name not in places]:
            values = _core.value_names(self.native.session())
            if unknown := [name for name in inner if name not in values]:
                import difflib

                near = " or ".join(map(repr, difflib.get_close_matches(unknown[0], values)))
                expected = f"one of {list(places)}, or a value inside the function"
                hint = f"; did you mean {near}?" if near else ""
                raise InputError(f"unknown output {unknown[0]!r}: expected {expected}{hint}")
        return {name: places.get(name) for name in wanted} or places

    def run_named(self, call: Call, wanted: dict[str, int | None]) -> list[Any]:
        if None not in wanted.values():
            results = self.run(call)
            return [results[index] for index in wanted.values() if index is not None]
        names = _native_names(wanted)
        if call.on_host:
            return self.native.lend(call.values, lambda session, feeds: session.run(feeds, names, None))
        tensors = self.native.lend(call.values, lambda session, feeds: session.enqueue(feeds, names, None))
        return [GpuTensor(tensor, call.runtime) for tensor in tensors]


def _native_names(wanted: dict[str, int | None]) -> list[str]:
    return [name if index is None else f"result {index}" for name, index in wanted.items()]


def _names_its_items(structure: _tree.Structure) -> bool:
    return structure is not None and (not issubclass(structure[0], tuple | list) or hasattr(structure[0], "_fields"))


class _Bound:
    """Gives a bound function the face of a bound session."""

    def __init__(self, native: _core.BoundFunction, inputs: list[str], outputs: dict[str, int]) -> None:
        self.run = native.run
        self.inputs = lambda: list(zip(inputs, native.inputs(), strict=True))
        self.outputs = lambda: [(name, native.outputs()[index]) for name, index in outputs.items()]


class CompiledFunction(GraphSession):
    """A function that is traced once for each signature, made by `DeviceRuntime.compile`. Thread-safe.

    Call it as the function itself. As a session, it names its inputs after the function's parameters, and `inputs`,
    `outputs` and `explain()` describe its last call.
    """

    def __init__(self, function: Callable[..., Any], runtime: DeviceRuntime, options: _core.SessionOptions) -> None:
        if not callable(function):
            raise InputError(f"compile: expected a function, given {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._runtime = runtime
        self._family = runtime._workspace.function(self._name, options)
        self._variants: OrderedDict[Hashable, _Variant] = OrderedDict()
        self._last: _Variant | None = None
        self._closed = False
        self._background: dict[int, ThreadPoolExecutor] = {}
        """By process, since a fork leaves its thread behind."""
        self._lock = _fork.Lock()
        try:
            self._signature = inspect.signature(function)
        except ValueError:
            self._signature = inspect.signature(lambda *args, **kwargs: None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Host arrays give NumPy arrays. With any tensor on the device, or none at all, the results are GpuTensors."""
        if active.trace is not None:
            return self._function(*args, **kwargs)
        variant, call = self._prepare(args, kwargs)
        return variant.finish(variant.run(call), (args, kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self._last.inputs) if self._last else []

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self._last.outputs) if self._last else []

    @property
    def value_names(self) -> list[str]:
        """Those of the last call: its arguments, and each result inside it by line and op, as in "net.py:12:relu"."""
        return _core.value_names(self._last.native.session()) if self._last else []

    def run(
        self,
        feeds: Mapping[str, object],
        *,
        outputs: Iterable[str] | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Any]:
        """Takes the arguments by name. A result is "output", "output.0" and so on, or is named by its key.

        A function may write to tensors, so `cancel` can only keep it from starting.
        """
        if cancel is not None and asking(cancel)():
            raise CancelledError("the run was cancelled before it started")
        variant, call = self._prepare(*self._arguments(feeds))
        wanted = variant.select(outputs)
        return dict(zip(wanted, variant.run_named(call, wanted), strict=True))

    def run_async(self, feeds: Mapping[str, object], *, outputs: Iterable[str] | None = None) -> RunFuture:
        """NumPy arrays are copied, and the call is left to a thread. It can be cancelled until it starts.

        Other tensors are used in place, so a call with any is made at once, which on a GPU only queues it.
        """
        future = RunFuture()
        leaves: list[Any] = []
        structure = _tree.flatten(dict(feeds) if isinstance(feeds, Mapping) else feeds, leaves)
        if any(hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray | np.generic) for x in leaves):
            future._settle(lambda: self.run(feeds, outputs=outputs))
            return future
        copies = _tree.unflatten(structure, (x.copy() if isinstance(x, np.ndarray) else x for x in leaves))
        try:
            future._follow(self._submit(copies, _wanted_outputs(outputs) or None))
        except Error as error:
            future.set_exception(error)
        return future

    def reset_state(self) -> None:
        """Has no effect: a function's state is the tensors that it writes to."""

    def bind(self, feeds: Mapping[str, object], outputs: Iterable[str] | None = None) -> BoundRun:
        variant, call = self._prepare(*self._arguments(feeds))
        wanted = variant.select(outputs)
        names = [info.name for info in variant.inputs]
        if None in wanted.values():
            native = variant.native.bind(call.values, _native_names(wanted))
            places = {name: index for index, name in enumerate(wanted)}
        else:
            native = variant.native.bind(call.values, [])
            places = {name: index for name, index in wanted.items() if index is not None}
        return BoundRun(_Bound(native, names, places), self._runtime)  # type: ignore[arg-type]

    def explain(self, shapes: Shapes | None = None) -> Explanation:
        """The plan of the last call, or of one like it with these shapes. It runs nothing.

        Before the first call, every input needs a shape, and is float32.
        """
        return explanation(self._session(shapes).explain({}))

    def compare(
        self, feeds: Mapping[str, object], *, atol: float | None = None, rtol: float | None = None
    ) -> Comparison:
        found = super().compare(feeds, atol=atol, rtol=rtol)
        named = zip(found.outputs, self.outputs, strict=False)
        return dataclasses.replace(found, outputs=tuple(dataclasses.replace(x, name=info.name) for x, info in named))

    def close(self) -> None:
        """Refuses new work, cancels what has not started, and gives back its own plans, arenas and packed weights."""
        with self._lock:
            self._closed, self._last = True, None
            variants, self._variants = self._variants, OrderedDict()
            thread = self._background.pop(os.getpid(), None)
        if thread is not None:
            thread.shutdown(wait=False, cancel_futures=True)
        self._family.close()
        variants.clear()

    def __repr__(self) -> str:
        return f"<hotgraph.GraphSession of {self._name}{self._signature} on {self._runtime.device}>"

    def _require_origin(self) -> NoReturn:
        raise UnpicklableError(f"cannot pickle the compiled function {self._name}: compile it in the other process")

    def _require_open(self) -> None:
        if self._closed:
            raise DeviceError("the session is closed")

    def _look_ahead(self) -> int:
        return 1

    def _submit(self, feeds: Mapping[str, object], outputs: list[str] | None) -> Future[dict[str, Any]]:
        with self._lock:
            self._require_open()
            thread = self._background.setdefault(os.getpid(), ThreadPoolExecutor(1, "hotgraph"))
            return thread.submit(self.run, feeds, outputs=outputs)

    def _lend(self, feeds: Mapping[str, object], use: Callable[[_core.Session, Feeds], Result]) -> Result:
        variant, call = self._prepare(*self._arguments(feeds))
        return variant.native.lend(call.values, use)

    def _operators(self) -> dict[str, int]:
        return {}

    def _graph_after(self, phase: str, shapes: Shapes | None = None) -> str:
        return self._session(shapes).graph_after(phase, {})

    def _arguments(self, feeds: Mapping[str, object]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Takes the names of parameters, and those of `inputs` for the tensors inside the last call's arguments."""
        if not isinstance(feeds, Mapping) or not all(isinstance(name, str) for name in feeds):
            raise InputError(
                f"feeds: expected a mapping of the parameters {self._signature} to values, given {feeds!r}"
            )
        named = dict(feeds)
        if self._last and any("." in name for name in named) and set(named) == {info.name for info in self.inputs}:
            return self._last.arguments(lambda info: named[info.name])
        args: list[Any] = []
        for name, parameter in self._signature.parameters.items():
            if name not in named or parameter.kind > parameter.VAR_POSITIONAL:
                break
            args += named.pop(name) if parameter.kind is parameter.VAR_POSITIONAL else [named.pop(name)]  # type: ignore[arg-type]
        return tuple(args), named

    def _session(self, shapes: Shapes | None) -> _core.Session:
        sizes = {name: tuple(shape) for name, shape in _read_shapes(shapes).items()}
        if self._last is None:
            if not sizes and any(p.default is p.empty for p in self._signature.parameters.values()):
                raise InputError(f"explain: call {self._name} first, or give the shapes of {self._signature}")
            args, kwargs = self._arguments({n: Placeholder(n, np.dtype(np.float32), s) for n, s in sizes.items()})
        elif not sizes:
            return self._last.native.session()
        else:
            if unknown := sorted(sizes.keys() - (names := [info.name for info in self.inputs])):
                raise InputError(f"unknown input {unknown[0]!r}: expected one of {names}")
            args, kwargs = self._last.arguments(lambda x: Placeholder(x.name, x.dtype, sizes.get(x.name, x.shape)))
        return self._variant(Call(self._runtime, self._signature, args, kwargs)).native.session()

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Variant, Call]:
        if active.trace is not None:
            raise InputError(f"inside a compiled function, call {self._name} as a function")
        call = Call(self._runtime, self._signature, args, kwargs)
        variant = self._variant(call)
        if variant.writes and (entangled := variant.native.entangled(call.values)):
            call = call.closing_over(entangled)
            variant = self._variant(call)
        self._last = variant
        return variant, call

    def _variant(self, call: Call) -> _Variant:
        with self._lock:
            self._require_open()
            known = self._variants.get(call.key)
            if known is not None:
                self._variants.move_to_end(call.key)
        if known is not None and not (known.readings and any(reading.is_stale() for reading in known.readings)):
            return known
        variant = _Variant(self._function, self._family, call)
        with self._lock:
            self._variants[call.key] = variant
            oldest = self._variants.popitem(last=False) if len(self._variants) > _CACHED_SIGNATURES else None
        del oldest  # Freeing may wait for the device, so it comes after the lock.
        return variant

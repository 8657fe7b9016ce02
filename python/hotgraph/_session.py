"""Loading and running a model."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from hotgraph import _core, _hub
from hotgraph._arguments import native_path
from hotgraph._errors import InputError
from hotgraph._explain import Explanation, explanation
from hotgraph._runtime import DeviceRuntime, GpuTensor, runtime_for
from hotgraph._types import TensorInfo, declared_type, tensor_info
from hotgraph._values import UnfitValueError, Value

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview
Precision = Literal["f16", "bf16", "tf32", "fp8"]
Shapes = Mapping[str, Sequence[int]]
Feeds = dict[str, Value | list[Value]]

PRECISIONS = {
    "f16": _core.Precision.f16,
    "bf16": _core.Precision.bf16,
    "tf32": _core.Precision.tf32,
    "fp8": _core.Precision.fp8,
}


class BoundRun:
    """A session tied to fixed buffers, made by `GraphSession.bind`. One thread at a time may use it."""

    __slots__ = ("_native", "_runtime")

    def __init__(self, native: _core.Bound, runtime: DeviceRuntime) -> None:
        self._native = native
        self._runtime = runtime

    def run(self) -> None:
        """Queues one replay, from `inputs` into `outputs`."""
        self._native.run()

    @property
    def inputs(self) -> dict[str, GpuTensor]:
        """The buffers that each run reads. Give them new values with `GpuTensor.copy_from`."""
        return {name: GpuTensor(tensor, self._runtime) for name, tensor in self._native.inputs()}

    @property
    def outputs(self) -> dict[str, GpuTensor]:
        """The buffers that each run overwrites. One whose shape depends on values is replaced when that changes."""
        return {name: GpuTensor(tensor, self._runtime) for name, tensor in self._native.outputs()}


class GraphSession:
    """A loaded model, made by `load`. Thread-safe."""

    def __init__(self, native: _core.Session, runtime: DeviceRuntime) -> None:
        self._native = native
        self._runtime = runtime
        self._inputs = {info.name: tensor_info(info, native) for info in native.inputs()}
        self._outputs = [tensor_info(info, native) for info in native.outputs()]
        self._output_names = [info.name for info in self._outputs]
        self._gives_lists = any(info.is_sequence or info.is_optional for info in self._outputs)

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self._inputs.values())

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self._outputs)

    @property
    def runtime(self) -> DeviceRuntime:
        return self._runtime

    def run(self, feeds: Mapping[str, object], *, outputs: Iterable[str] | None = None) -> dict[str, Any]:
        """Computes the outputs, or only the named ones. No later run overwrites a result.

        Host arrays give NumPy arrays, with bfloat16 widened to float32. If any input is a GpuTensor or on a GPU, the
        results are GpuTensors that may still be queued, and a fault surfaces at the next wait.

        Arrays must have the declared types. Python's numbers and lists take the declared type if they fit in it. A
        sequence is a list, and an optional value that is empty is None.
        """
        values, on_device = self._read_feeds(feeds)
        wanted = _wanted_outputs(outputs)
        results: list[Any]
        if self._gives_lists:
            results = self._run_lists(values, wanted, on_device)
        elif on_device:
            results = [GpuTensor(tensor, self._runtime) for tensor in self._native.enqueue(values, wanted)]
        else:
            results = self._native.run(values, wanted)
        return dict(zip(wanted or self._output_names, results, strict=True))

    def bind(self, feeds: Mapping[str, object], outputs: Iterable[str] | None = None) -> BoundRun:
        """Plans for these inputs and runs once. A tensor on the device is used in place, and a host array is copied."""
        values, _ = self._read_feeds(feeds)
        return BoundRun(self._native.bind(values, _wanted_outputs(outputs)), self._runtime)

    def explain(self, shapes: Shapes | None = None) -> Explanation:
        """The plan for these input shapes, step by step.

        With no shapes, it is the last run's plan. An input left out has its declared shape. There, a named axis has
        the size that it has in a given shape, and another open axis 1 if it is the first, and otherwise 128, or for
        rank 4 those of a 3x224x224 image. Where a value decides a shape, the inputs count as zeros.
        """
        return explanation(self._native.explain(_read_shapes(shapes)))

    def close(self) -> None:
        """Refuses new work, and gives back the weights, plans and arenas that no BoundRun holds."""
        self._native.close()

    def __enter__(self) -> GraphSession:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hotgraph.GraphSession {list(self._inputs)} -> {self._output_names} on {self._runtime.device}>"

    def _operators(self) -> dict[str, int]:
        return self._native.operators()

    def _host_nodes(self) -> list[str]:
        """Under `allow_host`, the nodes that the device has refused in the plans so far."""
        return self._native.host_nodes()

    def _graph_after(self, phase: str, shapes: Shapes | None = None) -> str:
        return self._native.graph_after(phase, _read_shapes(shapes))

    def _run_lists(self, values: Feeds, wanted: list[str], on_device: bool) -> list[Any]:
        lists: list[Any]
        if on_device:
            queued = self._native.enqueue_lists(values, wanted)
            lists = [tensors and [GpuTensor(tensor, self._runtime) for tensor in tensors] for tensors in queued]
        else:
            lists = self._native.run_lists(values, wanted)
        named = zip(wanted or self._output_names, lists, strict=True)
        return [items if items is None or self._native.is_sequence(name) else items[0] for name, items in named]

    def _read_feeds(self, feeds: Mapping[str, object]) -> tuple[Feeds, bool]:
        """Also tells whether the results belong on the device. Names, types and shapes are checked natively."""
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            expected = f"a mapping of the input names {list(self._inputs)} to arrays"
            raise InputError(f"feeds: expected {expected}, given {type(feeds).__name__}")
        values: Feeds = {}
        on_device = False
        for name, data in feeds.items():
            info = self._inputs.get(name)
            if info is None:
                raise InputError(f"unknown input {name!r}: expected one of {list(self._inputs)}")
            if data is None and info.is_optional:
                continue
            try:
                if not info.is_sequence:
                    value = values[name] = self._runtime._read(data, info.dtype)
                    on_device = on_device or type(value) is _core.Tensor or type(data) is GpuTensor
                elif isinstance(data, list | tuple):
                    items = values[name] = [self._runtime._read(item, info.dtype) for item in data]
                    on_device = on_device or any(type(item) in (_core.Tensor, GpuTensor) for item in (*items, *data))
                else:
                    raise UnfitValueError(type(data).__name__)
            except UnfitValueError as given:
                raise given.explained(f"input {name!r}", declared_type(info)) from given.__cause__
        return values, on_device


def _wanted_outputs(outputs: Iterable[str] | None) -> list[str]:
    """An empty list is the native spelling of "all"."""
    if outputs is None:
        return []
    names = list(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"outputs: expected None or a list of one or more names, given {outputs!r}")
    return list(dict.fromkeys(names))


def _read_shapes(shapes: Shapes | None) -> dict[str, list[int]]:
    if shapes is None:
        return {}
    unfit = InputError(f"shapes: expected a mapping of input names to sequences of sizes, given {shapes!r}")
    try:
        sizes = {name: [operator.index(size) for size in shape] for name, shape in shapes.items()}
    except (AttributeError, TypeError):
        raise unfit from None
    if not all(isinstance(name, str) and all(0 <= size < 2**63 for size in shape) for name, shape in sizes.items()):
        raise unfit
    return sizes


def session_options(precision: str | None, fuse: bool, stream_weights: bool) -> _core.SessionOptions:
    if precision not in (None, *PRECISIONS):
        raise InputError(f"precision: expected None or one of {list(PRECISIONS)}, given {precision!r}")
    options = _core.SessionOptions()
    options.precision = _core.Precision.stored if precision is None else PRECISIONS[precision]
    options.fuse, options.stream_weights = bool(fuse), bool(stream_weights)
    return options


def open_session(
    model: ModelSource,
    device: DeviceRuntime | str,
    *,
    precision: str | None = None,
    fuse: bool = True,
    stream_weights: bool = False,
    allow_host: bool = False,
    checks: bool = False,
) -> GraphSession:
    """`load`, and with `checks` also the verifier after each phase and a poisoned, guarded arena."""
    options = session_options(precision, fuse, stream_weights)
    if not isinstance(model, str | os.PathLike | bytes | bytearray | memoryview):
        raise InputError(f"model: expected a path, bytes or 'hf:org/repo/file.onnx', given {type(model).__name__}")
    options.allow_host, options.checks = bool(allow_host), checks
    runtime = runtime_for(device)
    if isinstance(model, bytes | bytearray | memoryview):
        return GraphSession(_core.load_bytes(bytes(model), runtime._native, options), runtime)
    path = native_path(_hub.fetch(model) if isinstance(model, str) and model.startswith(_hub.PREFIX) else model)
    return GraphSession(_core.load_file(path, runtime._native, options), runtime)


def load(
    model: ModelSource,
    *,
    device: DeviceRuntime | str = "auto",
    precision: Precision | None = None,
    fuse: bool = True,
    stream_weights: bool = False,
    allow_host: bool = False,
) -> GraphSession:
    """Loads an ONNX model.

    Args:
        model: A path, the file's bytes, or "hf:org/repo/path/model.onnx" for a file on the Hugging Face Hub. A file is
            mapped, and must not change while the session lives.
        device: A runtime, or a device's name, which means one shared runtime for that device.
        precision: Permits narrower arithmetic in place of float32. Inputs and outputs keep their declared types.
        fuse: If false, each operator runs as written, which helps to tell a fault in a fusion.
        stream_weights: Keeps the weights in host memory, and has each run fetch those for which the device or the
            runtime's memory_limit has no room. The results are the same.
        allow_host: Lets the CPU run the nodes that the device cannot, which are otherwise an error.
    """
    return open_session(
        model, device, precision=precision, fuse=fuse, stream_weights=stream_weights, allow_host=allow_host
    )

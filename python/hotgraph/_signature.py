"""The arguments of one call of a compiled function."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from typing import Any

import numpy as np

from hotgraph import _core, _tree
from hotgraph._errors import InputError
from hotgraph._recording import Trace, Traced, require_runtime
from hotgraph._runtime import DeviceRuntime
from hotgraph._tensor import GpuTensor, Weight
from hotgraph._types import DType, public_dtype
from hotgraph._values import UnfitValueError, Value
from hotgraph._weights import Weights


def _static_key(value: Any) -> tuple[Any, ...]:
    """1, 1.0 and True differ, and so do 0.0 and -0.0. What cannot be hashed counts by its identity."""
    if isinstance(value, float):
        return float, value.hex()
    if isinstance(value, Weight):
        return Weight, value._weight.identity()
    if isinstance(value, Weights):
        return Weights, *((name, weight.identity()) for name, weight in value._all().items())
    if isinstance(value, GpuTensor):
        return GpuTensor, value._native.address, str(value.dtype), value.shape, tuple(value._native.strides)
    if isinstance(value, slice):
        return slice, *map(_static_key, (value.start, value.stop, value.step))
    if isinstance(value, set):
        return set, frozenset(value)
    try:
        hash(value)
    except TypeError:
        return object, id(value)
    return type(value), value


class Placeholder:
    """Stands for an input among the arguments."""

    def __init__(self, name: str, dtype: DType, shape: tuple[int, ...]) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape


class Call:
    """Sorts the leaves of the arguments into inputs, which a run is fed, and static values, which the trace sees.

    Weights are static, so that they can be packed. A call with placeholders can be traced, and not run.
    """

    __slots__ = ("_inputs", "_leaves", "_signature", "key", "on_host", "runtime", "structure", "values")

    def __init__(
        self,
        runtime: DeviceRuntime,
        signature: inspect.Signature,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        closed_over: frozenset[int] = frozenset(),
    ) -> None:
        self.runtime, self._signature = runtime, signature
        self._leaves: list[Any] = []
        self.structure = _tree.flatten((args, kwargs), self._leaves)
        self.values: list[Value] = []
        self._inputs: dict[int, tuple[_core.DType, tuple[Any, ...]]] = {}
        key: list[Hashable] = [self.structure]
        on_device = False
        for index, leaf in enumerate(self._leaves):
            if isinstance(leaf, np.generic):
                leaf = self._leaves[index] = leaf.item()
            if isinstance(leaf, GpuTensor):
                on_device = True
                if leaf._runtime is not runtime:
                    require_runtime(leaf, runtime)
            if isinstance(leaf, Placeholder):
                self._inputs[index] = _core.DType[str(leaf.dtype)], leaf.shape
            elif index not in closed_over and not isinstance(leaf, Weight | type) and hasattr(leaf, "__dlpack__"):
                value = self._read(index, leaf)
                on_device = on_device or type(value) is _core.Tensor
                self._inputs[index] = value.dtype, tuple(value.shape)
                self.values.append(value)
            key.append(self._inputs.get(index) or _static_key(leaf))
        self.key = tuple(key)
        self.on_host = bool(self.values) and not on_device

    def _read(self, index: int, leaf: Any) -> Value:
        try:
            return self.runtime._read(leaf)
        except UnfitValueError as given:
            raise given.explained(f"input {self._names()[index]!r}", "an array of real numbers") from given.__cause__

    def closing_over(self, inputs: list[int]) -> Call:
        """The same call, in which these inputs count as tensors that the function closes over."""
        places = list(self._inputs)
        args, kwargs = _tree.unflatten(self.structure, iter(self._leaves))
        return Call(self.runtime, self._signature, args, kwargs, frozenset(places[index] for index in inputs))

    def _names(self) -> list[str]:
        """For each leaf, the parameter that takes it and the way to it from there."""
        args, kwargs = _tree.unflatten(self.structure, iter(range(len(self._leaves))))
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"the arguments do not fit the parameters {self._signature}: {error}") from None
        named = dict(bound.arguments)
        for name, parameter in self._signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                named |= named.pop(name, {})
        indices: list[int] = []
        paths = dict(zip(indices, _tree.paths(_tree.flatten(named, indices), ""), strict=True))
        return [paths[index] for index in range(len(self._leaves))]

    def outline(self) -> list[Any]:
        """The leaves, with a Placeholder in place of each input."""
        names, leaves = self._names(), list(self._leaves)
        for index, (dtype, shape) in self._inputs.items():
            leaves[index] = Placeholder(names[index], public_dtype(dtype), shape)
        return leaves

    def traced(self, trace: Trace) -> Any:
        """The positional and the keyword arguments, with a traced tensor in place of each input."""
        names, leaves = self._names(), list(self._leaves)
        for index, (dtype, shape) in self._inputs.items():
            leaves[index] = Traced(trace.recording.argument(names[index], dtype, shape), trace)
        return _tree.unflatten(self.structure, iter(leaves))

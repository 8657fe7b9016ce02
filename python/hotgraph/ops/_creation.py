"""New tensors. `device` says where an eager call makes them, and `@op` reads it."""

import math
from typing import Any, TypeAlias

from hotgraph._arguments import integer, real
from hotgraph._runtime import DeviceRuntime
from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import Integers, Number, integers, number, tensor, unfit
from hotgraph.ops._arithmetic import where
from hotgraph.ops._promotion import converted, element, result_type, type_named, type_of

Device: TypeAlias = DeviceRuntime | str | None


def _filled(size: object, value: Number, dtype: str) -> GpuTensor:
    return element("fill_value", value, dtype).expand(integers("size", size, least=0))


@op
def full(size: Integers, fill_value: Number, *, dtype: Any = None, device: Device = None) -> GpuTensor:
    """One value throughout. By default the type is bool, int64 or float32, as the value is."""
    return _filled(size, fill_value, type_named(dtype, type_of(fill_value)))


@op
def zeros(*size: Integers, dtype: Any = None, device: Device = None) -> GpuTensor:
    """Zeros, by default of float32."""
    return _filled(size[0] if len(size) == 1 else size, 0, type_named(dtype, "float32"))


@op
def ones(*size: Integers, dtype: Any = None, device: Device = None) -> GpuTensor:
    """Ones, by default of float32."""
    return _filled(size[0] if len(size) == 1 else size, 1, type_named(dtype, "float32"))


@op
def full_like(input: GpuTensor, fill_value: Number, *, dtype: Any = None, device: Device = None) -> GpuTensor:
    """One value in the shape of `input`, and by default in its type."""
    return _filled(tensor("input", input).shape, fill_value, type_named(dtype, type_of(input)))


@op
def zeros_like(input: GpuTensor, *, dtype: Any = None, device: Device = None) -> GpuTensor:
    """Zeros in the shape of `input`, and by default in its type."""
    return full_like(input, 0, dtype=dtype)


@op
def ones_like(input: GpuTensor, *, dtype: Any = None, device: Device = None) -> GpuTensor:
    """Ones in the shape of `input`, and by default in its type."""
    return full_like(input, 1, dtype=dtype)


def positions(count: int) -> GpuTensor:
    """int64 0, 1, ..., count - 1, for the bodies of ops."""
    return emit("iota", count)


@op
def arange(
    start: Number = 0, end: Number | None = None, step: Number = 1, *, dtype: Any = None, device: Device = None
) -> GpuTensor:
    """start, start + step, ... short of `end`. One number is the end. Integers give int64, and floats float32."""
    if end is None:
        start, end = 0, start
    for name, value in (("start", start), ("end", end), ("step", step)):
        real(name, value, math.isfinite, "a finite number")
    if step == 0 or (end - start) * step < 0:
        raise unfit("step", f"a step that leads from {start} to {end}", step)
    natural = result_type(start, end, step)
    if natural == "int64":
        steps = positions(integer("the number of elements", -((start - end) // step), 0))
    else:
        steps = converted(positions(integer("the number of elements", math.ceil((end - start) / step), 0)), "float64")
    return converted(steps * step + start, type_named(dtype, natural))


@op
def linspace(start: float, end: float, steps: int, *, dtype: Any = None, device: Device = None) -> GpuTensor:
    """`steps` evenly spaced values from `start` to `end`, by default of float32."""
    step = (number("end", end) - number("start", start)) / max(integer("steps", steps, 0) - 1, 1)
    index = converted(positions(steps), "float64")
    values = where(index < steps / 2, start + index * step, end - (steps - 1 - index) * step)
    return converted(values, type_named(dtype, "float32"))


@op
def eye(n: int, m: int | None = None, *, dtype: Any = None, device: Device = None) -> GpuTensor:
    """Ones on the diagonal of an n by m matrix, by default of float32."""
    rows, columns = positions(integer("n", n, 0)), positions(n if m is None else integer("m", m, 0))
    return converted(rows[:, None] == columns, type_named(dtype, "float32"))

"""Activations and gates."""

from typing import Any, Literal

from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import along, axis_of, number, one_of, tensor, unfit
from hotgraph.ops._arithmetic import clamp, where
from hotgraph.ops._promotion import apply, converted, floats, type_named, type_of, widened


def _input(input: GpuTensor, inplace: bool) -> GpuTensor:
    one_of("inplace", inplace, False)
    return floats("input", input)


@op
def relu(input: GpuTensor, inplace: bool = False) -> GpuTensor:
    """max(input, 0)"""
    one_of("inplace", inplace, False)
    return apply("relu", tensor("input", input))


@op
def relu6(input: GpuTensor, inplace: bool = False) -> GpuTensor:
    """clamp(input, 0, 6)"""
    return hardtanh(input, 0, 6, inplace)


@op
def hardtanh(input: GpuTensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> GpuTensor:
    """clamp(input, min_val, max_val)"""
    if number("min_val", min_val) > number("max_val", max_val):
        raise unfit("min_val", f"no more than max_val, {max_val}", min_val)
    one_of("inplace", inplace, False)
    dtype = type_of(tensor("input", input))
    return clamp(input, converted(min_val, dtype), converted(max_val, dtype))


@op
def leaky_relu(input: GpuTensor, negative_slope: float = 0.01, inplace: bool = False) -> GpuTensor:
    """Scales the negative elements."""
    return where(_input(input, inplace) > 0, input, input * number("negative_slope", negative_slope))


def _per_channel(name: str, parameter: GpuTensor, x: GpuTensor) -> GpuTensor:
    """Takes one value, one for each channel, or a tensor of x's rank."""
    if floats(name, parameter).ndim == x.ndim and x.ndim > 1:
        return parameter
    if parameter.numel() == 1:
        return parameter.reshape(())
    if x.ndim < 2 or parameter.numel() != x.shape[1]:
        raise unfit(name, f"one value, or one for each channel of {list(x.shape)}", parameter)
    return along(parameter, 1, x.ndim)


@op
def prelu(input: GpuTensor, weight: GpuTensor) -> GpuTensor:
    """Scales the negative elements of each channel."""
    slope = converted(_per_channel("weight", weight, floats("input", input)), type_of(input))
    return where(input > 0, input, input * slope)


@op
def elu(input: GpuTensor, alpha: float = 1.0, inplace: bool = False) -> GpuTensor:
    """alpha * (exp(x) - 1) for the negative elements."""
    return where(_input(input, inplace) > 0, input, apply("expm1", input) * number("alpha", alpha))


@op
def gelu(input: GpuTensor, approximate: Literal["none", "tanh"] = "none") -> GpuTensor:
    """The Gaussian error linear unit, exact or in its tanh form."""
    one_of("approximate", approximate, "none", "tanh")
    return apply("gelu_tanh" if approximate == "tanh" else "gelu", floats("input", input))


@op
def silu(input: GpuTensor, inplace: bool = False) -> GpuTensor:
    """input * sigmoid(input)"""
    return apply("silu", _input(input, inplace))


@op
def softplus(input: GpuTensor, beta: float = 1.0, threshold: float = 20.0) -> GpuTensor:
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x passes the threshold."""
    x = widened(floats("input", input))
    scaled = x * number("beta", beta)
    smooth = apply("log1p", apply("exp", scaled)) / beta
    return converted(where(scaled > number("threshold", threshold), x, smooth), type_of(input))


@op
def logsigmoid(input: GpuTensor) -> GpuTensor:
    """log(sigmoid(input)), without overflow."""
    return apply("min", floats("input", input), 0) - apply("log1p", apply("exp", -apply("abs", input)))


@op
def mish(input: GpuTensor, inplace: bool = False) -> GpuTensor:
    """input * tanh(softplus(input))"""
    return _input(input, inplace) * apply("tanh", softplus(input))


@op
def hardsigmoid(input: GpuTensor, inplace: bool = False) -> GpuTensor:
    """relu6(input + 3) / 6"""
    return clamp(_input(input, inplace) + 3, 0, 6) / 6


@op
def hardswish(input: GpuTensor, inplace: bool = False) -> GpuTensor:
    """input * hardsigmoid(input)"""
    return _input(input, inplace) * hardsigmoid(input)


@op
def snake(
    input: GpuTensor, alpha: GpuTensor | float, beta: GpuTensor | float | None = None, eps: float = 1e-9
) -> GpuTensor:
    """x + sin(alpha * x) ** 2 / (beta + eps), with `alpha` and `beta` for each channel. `beta` defaults to `alpha`."""
    x = widened(floats("input", input))
    frequency, divisor = (
        converted(_per_channel(name, value, x) if isinstance(value, GpuTensor) else number(name, value), type_of(x))
        for name, value in (("alpha", alpha), ("beta", alpha if beta is None else beta))
    )
    wave = apply("sin", frequency * x)
    return converted(x + wave * wave * (1 / (divisor + number("eps", eps))), type_of(input))


# ---- Gates. Each takes two tensors, or the two halves of one.


def _pair(input: GpuTensor, other: GpuTensor | None, dim: int) -> tuple[GpuTensor, GpuTensor]:
    if other is not None:
        return floats("input", input), floats("other", other)
    axis = axis_of(floats("input", input, 1), dim)
    half, odd = divmod(input.shape[axis], 2)
    if odd:
        raise unfit("input", f"an even size on axis {dim}", input)
    return input.narrow(axis, 0, half), input.narrow(axis, half, half)


@op
def glu(input: GpuTensor, dim: int = -1) -> GpuTensor:
    """first * sigmoid(second), of the halves of one axis."""
    first, second = _pair(input, None, dim)
    return first * apply("sigmoid", second)


@op
def swiglu(input: GpuTensor, other: GpuTensor | None = None, *, dim: int = -1) -> GpuTensor:
    """silu(input) * other. Without `other`, they are the first and the second half of one axis."""
    gate, value = _pair(input, other, dim)
    return silu(gate) * value


@op
def geglu(
    input: GpuTensor, other: GpuTensor | None = None, *, dim: int = -1, approximate: Literal["none", "tanh"] = "none"
) -> GpuTensor:
    """gelu(input) * other. Without `other`, they are the first and the second half of one axis."""
    gate, value = _pair(input, other, dim)
    return gelu(gate, approximate) * value


@op
def tanh_sigmoid_gate(input: GpuTensor, other: GpuTensor | None = None, *, dim: int = 1) -> GpuTensor:
    """tanh(input) * sigmoid(other). Without `other`, they are the first and the second half of the channels."""
    value, gate = _pair(input, other, dim)
    return apply("tanh", value) * apply("sigmoid", gate)


@op
def gated_residual(residual: GpuTensor, update: GpuTensor, gate: GpuTensor) -> GpuTensor:
    """residual + gate * update"""
    return tensor("residual", residual) + gate * tensor("update", update)


# ---- Along an axis


def _over_rows(function: str, input: GpuTensor, dim: int, dtype: Any) -> GpuTensor:
    x = floats("input", converted(tensor("input", input), type_named(dtype, type_of(input))))
    return converted(emit(function, x.reshape(x.shape or (1,)), axis_of(x, dim)), type_of(x)).reshape(x.shape)


@op
def softmax(input: GpuTensor, dim: int = -1, dtype: Any = None) -> GpuTensor:
    """exp(x) / sum(exp(x)) along an axis. The input is first converted to `dtype`, if that is given."""
    return _over_rows("softmax", input, dim, dtype)


@op
def log_softmax(input: GpuTensor, dim: int = -1, dtype: Any = None) -> GpuTensor:
    """log(softmax(x)), without overflow."""
    return _over_rows("log_softmax", input, dim, dtype)

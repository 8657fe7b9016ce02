"""Normalization. Statistics are float32 or wider, and the result has the input's type.

Where a norm takes `shift` and `scale`, they broadcast against its result y, which becomes y * (1 + scale) + shift.
"""

import numpy as np

from hotgraph._arguments import integer, real
from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import Integers, along, expanded, flag, integers, one_of, shaped, tensor, unfit
from hotgraph.ops._movement import movedim
from hotgraph.ops._promotion import apply, converted, floats, type_of, wide, widened
from hotgraph.ops._reductions import norm


def _epsilon(eps: float) -> float:
    return real("eps", eps, lambda value: value >= 0, "a number that is not negative")


@op
def modulate(input: GpuTensor, shift: GpuTensor | None = None, scale: GpuTensor | None = None) -> GpuTensor:
    """input * (1 + scale) + shift"""
    y, dtype = floats("input", input), type_of(input)
    for name, parameter in (("shift", shift), ("scale", scale)):
        if parameter is not None:
            expanded(name, floats(name, parameter), y.shape)
    if scale is not None:
        y = y * (1 + converted(scale, dtype))
    return y if shift is None else y + converted(shift, dtype)


def _normalize_rows(
    x: GpuTensor, normalized_shape: Integers, weight: GpuTensor | None, bias: GpuTensor | None, center: bool, eps: float
) -> GpuTensor:
    row = integers("normalized_shape", normalized_shape, least=0)
    if not row or floats("input", x).shape[-len(row) :] != row:
        raise unfit("input", f"a shape that ends in {list(row)}", x)
    gain, offset = (
        None if parameter is None else floats(name, shaped(name, parameter, row)).flatten()
        for name, parameter in (("weight", weight), ("bias", bias))
    )
    return emit("norm", x.flatten(-len(row)), gain, offset, flag("center", center), _epsilon(eps)).reshape(x.shape)


@op
def layer_norm(
    input: GpuTensor,
    normalized_shape: Integers,
    weight: GpuTensor | None = None,
    bias: GpuTensor | None = None,
    eps: float = 1e-5,
    *,
    shift: GpuTensor | None = None,
    scale: GpuTensor | None = None,
) -> GpuTensor:
    """Gives the last axes mean 0 and variance 1, and applies the weight, the bias and the modulation."""
    return modulate(_normalize_rows(input, normalized_shape, weight, bias, True, eps), shift, scale)


@op
def rms_norm(
    input: GpuTensor,
    normalized_shape: Integers,
    weight: GpuTensor | None = None,
    eps: float | None = None,
    *,
    shift: GpuTensor | None = None,
    scale: GpuTensor | None = None,
) -> GpuTensor:
    """Gives the last axes a mean square of 1. `eps` defaults to the machine epsilon of float32, or of float64."""
    if eps is None:
        eps = float(np.finfo(wide(type_of(floats("input", input)))).eps)
    return modulate(_normalize_rows(input, normalized_shape, weight, None, False, eps), shift, scale)


def _affine(y: GpuTensor, weight: GpuTensor | None, bias: GpuTensor | None) -> GpuTensor:
    if weight is not None:
        y = y * converted(weight, type_of(y))
    return y if bias is None else y + converted(bias, type_of(y))


@op
def head_norm(
    input: GpuTensor,
    num_heads: int,
    weight: GpuTensor | None = None,
    bias: GpuTensor | None = None,
    eps: float = 1e-6,
    *,
    center: bool = False,
    shift: GpuTensor | None = None,
    scale: GpuTensor | None = None,
) -> GpuTensor:
    """RMSNorm, or with `center` LayerNorm, of each head of [..., heads * size].

    The weight and the bias have `size` values that the heads share, or heads * size of them.
    """
    size, rest = divmod(floats("input", input, 1).shape[-1], integer("num_heads", num_heads, 1))
    if rest:
        raise unfit("input", f"a last axis that makes {num_heads} heads", input)
    heads = input.unflatten(-1, (num_heads, size))
    parameters = []
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and floats(name, parameter).shape not in ((size,), heads.shape[-2:], input.shape[-1:]):
            raise unfit(name, f"a shape of {[size]}, {[num_heads, size]} or {[num_heads * size]}", parameter)
        parameters.append(
            parameter if parameter is None or parameter.shape == (size,) else parameter.reshape((-1, size))
        )
    if all(parameter is None or parameter.ndim == 1 for parameter in parameters):
        y = _normalize_rows(heads, size, parameters[0], parameters[1], center, eps)
    else:
        y = _affine(_normalize_rows(heads, size, None, None, center, eps), *parameters)
    return modulate(y.reshape(input.shape), shift, scale)


def _vector(name: str, parameter: GpuTensor, x: GpuTensor) -> GpuTensor:
    """Checkpoints often hold a parameter of the channels as [C, 1, 1] or the like."""
    channels = x.shape[1]
    if floats(name, parameter).numel() != channels or channels not in parameter.shape:
        raise unfit(name, f"one value for each of {channels} channels", parameter)
    return parameter.flatten()


def _per_channel(name: str, parameter: GpuTensor | None, x: GpuTensor) -> GpuTensor | None:
    return None if parameter is None else along(_vector(name, parameter, x), 1, x.ndim)


@op
def channel_norm(
    input: GpuTensor,
    weight: GpuTensor | None = None,
    bias: GpuTensor | None = None,
    eps: float = 1e-6,
    *,
    center: bool = False,
    shift: GpuTensor | None = None,
    scale: GpuTensor | None = None,
) -> GpuTensor:
    """RMSNorm, or with `center` LayerNorm, over the channels of each position of [N, C, ...]."""
    x = floats("input", input, 2)
    gain, offset = (
        None if value is None else _vector(name, value, x) for name, value in (("weight", weight), ("bias", bias))
    )
    return modulate(
        movedim(_normalize_rows(movedim(x, 1, -1), x.shape[1], gain, offset, center, eps), -1, 1), shift, scale
    )


@op
def group_norm(
    input: GpuTensor,
    num_groups: int,
    weight: GpuTensor | None = None,
    bias: GpuTensor | None = None,
    eps: float = 1e-5,
    *,
    shift: GpuTensor | None = None,
    scale: GpuTensor | None = None,
) -> GpuTensor:
    """Gives each group of channels of each sample of [N, C, ...] mean 0 and variance 1."""
    y = emit("normalize_groups", floats("input", input, 2), integer("num_groups", num_groups, 1), _epsilon(eps))
    return modulate(_affine(y, _per_channel("weight", weight, y), _per_channel("bias", bias, y)), shift, scale)


@op
def batch_norm(
    input: GpuTensor,
    running_mean: GpuTensor,
    running_var: GpuTensor,
    weight: GpuTensor | None = None,
    bias: GpuTensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> GpuTensor:
    """Normalizes the channels of [N, C, ...] with stored statistics. `momentum` matters only to training."""
    one_of("training", training, False)
    x = floats("input", input, 2)
    mean, variance = (
        along(converted(_vector(name, value, x), wide(type_of(x))), 1, x.ndim)
        for name, value in (("running_mean", running_mean), ("running_var", running_var))
    )
    factor = _affine(1 / apply("sqrt", variance + _epsilon(eps)), _per_channel("weight", weight, x), None)
    return _affine(x, factor, _affine(-mean * factor, None, _per_channel("bias", bias, x)))


@op
def instance_norm(
    input: GpuTensor,
    running_mean: GpuTensor | None = None,
    running_var: GpuTensor | None = None,
    weight: GpuTensor | None = None,
    bias: GpuTensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> GpuTensor:
    """Normalizes each channel of each sample of [N, C, ...], with its own statistics or with stored ones."""
    if not flag("use_input_stats", use_input_stats):
        stored = tensor("running_mean", running_mean), tensor("running_var", running_var)
        return batch_norm(input, *stored, weight, bias, eps=eps)
    # PyTorch would update them, which is training.
    one_of("running_mean", running_mean, None)
    one_of("running_var", running_var, None)
    return group_norm(input, max(floats("input", input, 3).shape[1], 1), weight, bias, eps)


@op
def normalize(input: GpuTensor, p: float = 2.0, dim: Integers = 1, eps: float = 1e-12) -> GpuTensor:
    """Divides by the p-norm along an axis, or by `eps` if that is larger."""
    x = widened(floats("input", input))
    return converted(x / apply("max", norm(x, p, dim, True), _epsilon(eps)), type_of(input))

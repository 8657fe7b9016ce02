"""Checks of the ops' arguments. `@op` puts the op's name before their messages."""

from collections.abc import Sequence
from typing import TypeAlias

from hotgraph._arguments import INT64_MAX, integer, real
from hotgraph._errors import InputError
from hotgraph._tensor import GpuTensor
from hotgraph._text import tensor_type

Number: TypeAlias = bool | int | float
Operand: TypeAlias = GpuTensor | Number
Integers: TypeAlias = int | Sequence[int]


def described(value: object) -> str:
    return tensor_type(value.dtype, value.shape) if isinstance(value, GpuTensor) else repr(value)


def unfit(name: str, expected: str, given: object) -> InputError:
    return InputError(f"{name}: expected {expected}, given {described(given)}")


def tensor(name: str, value: object, least_rank: int = 0, most_rank: int | None = None) -> GpuTensor:
    if not isinstance(value, GpuTensor):
        raise unfit(name, "a tensor", value)
    if most_rank is None and value.ndim < least_rank:
        raise unfit(name, f"a tensor of rank {least_rank} or more", value)
    if most_rank is not None and not least_rank <= value.ndim <= most_rank:
        raise unfit(name, f"a tensor of rank {' or '.join(map(str, range(least_rank, most_rank + 1)))}", value)
    return value


def shaped(name: str, value: object, shape: Sequence[int]) -> GpuTensor:
    if not isinstance(value, GpuTensor) or value.shape != tuple(shape):
        raise unfit(name, f"a tensor of shape {list(shape)}", value)
    return value


def expanded(name: str, value: GpuTensor, shape: Sequence[int]) -> GpuTensor:
    sizes = zip(reversed(value.shape), reversed(shape), strict=False)
    if value.ndim > len(shape) or any(given not in (1, wanted) for given, wanted in sizes):
        raise unfit(name, f"a tensor that broadcasts to {list(shape)}", value)
    return value.expand(tuple(shape))


def tensor_list(name: str, values: object) -> list[GpuTensor]:
    if not isinstance(values, list | tuple) or not values:
        raise unfit(name, "a list of one or more tensors", values)
    return [tensor(f"{name}[{index}]", value) for index, value in enumerate(values)]


def number(name: str, value: object) -> float:
    return real(name, value, lambda _: True, "a number")


def flag(name: str, value: object) -> bool:
    if value not in (False, True):
        raise unfit(name, "True or False", value)
    return bool(value)


def integers(name: str, value: object, count: int | None = None, least: int = -INT64_MAX) -> tuple[int, ...]:
    """One integer stands for `count` equal ones."""
    values = tuple(value) if isinstance(value, list | tuple) else (value,)
    if count is not None and len(values) not in (1, count):
        raise unfit(name, f"an integer, or {count} of them", value)
    checked = tuple(integer(name, each, least) for each in values)
    return checked * count if count is not None and len(checked) == 1 else checked


def axis_of(x: GpuTensor, dim: object, name: str = "dim") -> int:
    """As in PyTorch, a tensor of rank 0 answers to the axes 0 and -1."""
    rank = max(x.ndim, 1)
    return integer(name, dim, -rank, rank - 1, expected=f"an axis of {described(x)}") % rank


def axes_of(x: GpuTensor, dims: object, name: str = "dim") -> tuple[int, ...]:
    """None and an empty list stand for all axes."""
    axes = () if dims is None else tuple(axis_of(x, dim, name) for dim in integers(name, dims))
    if len(set(axes)) < len(axes):
        raise unfit(name, "no axis twice", dims)
    return axes if axes and x.ndim else tuple(range(x.ndim))


def resized(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """The shape with one axis replaced by none or more."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(vector: GpuTensor, axis: int, rank: int) -> GpuTensor:
    """Shaped to broadcast along one axis of a tensor of this rank."""
    return vector.reshape((vector.numel(), *[1] * (rank - 1 - axis)))


def one_of(name: str, value: object, *choices: object) -> None:
    """With one choice, this refuses an option of PyTorch's that is not offered."""
    if isinstance(value, GpuTensor) or value not in choices:
        raise unfit(name, " or ".join(map(repr, choices)), value)


def batched(input: GpuTensor, rank: int) -> GpuTensor:
    """[N, C, spatial...] with `rank` spatial axes, from that or from [C, spatial...]."""
    return input if tensor("input", input, rank + 1, rank + 2).ndim == rank + 2 else input.unsqueeze(0)

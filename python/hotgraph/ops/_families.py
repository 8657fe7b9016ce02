"""Ops that one definition serves."""

import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from hotgraph._tensor import GpuTensor
from hotgraph._trace import op

Parameters = ParamSpec("Parameters")


def named_op(name: str, meaning: str | None, body: Callable[Parameters, GpuTensor]) -> Callable[Parameters, GpuTensor]:
    body.__name__ = body.__qualname__ = name
    body.__doc__ = meaning
    return op(body)


def of_rank(rank: int, body: Callable[Concatenate[int, Parameters], GpuTensor]) -> Callable[Parameters, GpuTensor]:
    """Makes conv2d of `_conv`, whose first parameter is the number of spatial axes."""

    def function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> GpuTensor:
        return body(rank, *args, **kwargs)

    signature = inspect.signature(body)
    vars(function)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    return named_op(f"{body.__name__.strip('_')}{rank}d", body.__doc__, function)

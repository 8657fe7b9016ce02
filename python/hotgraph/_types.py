"""Element types, and what a model declares of its inputs and outputs."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from hotgraph import _core
from hotgraph._text import tensor_type

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

# NumPy has no bfloat16, so that one type is given by its name. str() of any of them is the name.
DType: TypeAlias = np.dtype[Any] | Literal["bfloat16"]

NATIVE_DTYPES = {np.dtype(native.name): native for native in _core.DType if native is not _core.DType.bfloat16}


def public_dtype(native: _core.DType) -> DType:
    return "bfloat16" if native is _core.DType.bfloat16 else np.dtype(native.name)


@dataclass(frozen=True)
class TensorInfo:
    """A model's input or output, as its file declares it."""

    name: str
    dtype: DType
    """A NumPy dtype, or "bfloat16"."""
    shape: tuple[int | str | None, ...] | None
    """Each dimension is a size, a name such as "batch", or None. The shape is None if not even the rank is declared."""
    has_default: bool = False
    """An input that need not be fed."""
    is_sequence: bool = False
    """It is a list of tensors, which `dtype` and `shape` describe."""
    is_optional: bool = False
    """It may be None."""


def tensor_info(native: _core.TensorInfo, session: _core.Session) -> TensorInfo:
    shape = None if native.shape is None else tuple(native.shape)
    containers = session.is_sequence(native.name), session.is_optional(native.name)
    return TensorInfo(native.name, public_dtype(native.dtype), shape, native.has_default, *containers)


def declared_type(info: TensorInfo) -> str:
    return ("a list of " if info.is_sequence else "") + tensor_type(info.dtype, info.shape)

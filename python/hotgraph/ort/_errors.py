"""ONNX Runtime's exception classes. Each is one of hotgraph's too."""

# ruff: noqa: N818

import contextlib
from collections.abc import Iterator

from hotgraph._errors import DeviceError, Error, InputError, ModelError, OutOfMemoryError, UnsupportedError


class Fail(Error):
    """A failure that has no class of its own."""


class InvalidArgument(InputError):
    """An input, a name or an option does not fit."""


class NoSuchFile(ModelError):
    """The model's file does not exist."""


class InvalidProtobuf(ModelError):
    """The file is not an ONNX model, or is cut off."""


class InvalidGraph(ModelError):
    """The model is inconsistent."""


class NotImplemented(UnsupportedError):
    """The model needs something that hotgraph does not offer."""


class EPFail(DeviceError):
    """A device cannot be had, or has failed."""


class RuntimeException(Error):
    """Memory has run out."""


# Programs name the next seven in `except` clauses. hotgraph raises none of them.


class NoModel(ModelError): ...


class ModelLoaded(Error): ...


class ModelLoadCanceled(Error): ...


class ModelRequiresCompilation(Error): ...


class EngineError(Error): ...


class NotFound(Error): ...


class DeviceReset(DeviceError): ...


class InvalidValue(InvalidArgument, ValueError):
    """Where ONNX Runtime raises ValueError."""


class InvalidType(InvalidArgument, TypeError):
    """Where ONNX Runtime raises TypeError."""


class InvalidUse(InvalidArgument, RuntimeError):
    """Where ONNX Runtime raises RuntimeError."""


class NodeFailed(InvalidArgument, Fail):
    """An operator cannot take its inputs. ONNX Runtime raises either base, depending on the operator."""


class OutOfMemory(RuntimeException, Fail, OutOfMemoryError):
    """ONNX Runtime raises either of the first two bases, depending on the allocator."""


_COUNTERPARTS: dict[type[Error], type[Error]] = {
    InputError: InvalidArgument,
    ModelError: InvalidGraph,
    UnsupportedError: NotImplemented,
    DeviceError: EPFail,
    OutOfMemoryError: OutOfMemory,
}


def counterpart(error: Error) -> Error:
    if type(error).__module__ == __name__:
        return error
    return _COUNTERPARTS.get(type(error), Fail)(*error.args)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """Raises hotgraph's errors as ONNX Runtime's."""
    try:
        yield
    except Error as error:
        raise counterpart(error) from None

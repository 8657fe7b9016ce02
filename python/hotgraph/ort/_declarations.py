"""What an ONNX file says about itself, word for word. The engine keeps only what it needs to run the model."""

from __future__ import annotations

import mmap
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hotgraph.ort._errors import InvalidProtobuf

ELEMENT_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
    *("double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz"),
    *("float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2"),
)
"""By their numbers in TensorProto.DataType."""

Size = int | str | None
Source = bytes | mmap.mmap


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    _shape: tuple[Size, ...]

    @property
    def shape(self) -> list[Size]:
        """Sizes, names and Nones. It is empty for a scalar, and also where the rank is unknown."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _Message:
    """One level of a protobuf message. Its fields go by their numbers in onnx.proto."""

    def __init__(self, source: Source, start: int, end: int) -> None:
        self._source, self._at, self._end = source, start, end
        self._numbers: dict[int, int] = {}
        self._spans: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        while self._at < end:
            field, wire_type = divmod(self._varint(), 8)
            if wire_type == 0:
                self._numbers[field] = self._varint()
                continue
            size = self._varint() if wire_type == 2 else {1: 8, 5: 4}.get(wire_type)
            if size is None or self._at + size > end:
                raise InvalidProtobuf("the file is cut off or damaged")
            self._spans[field].append((self._at, self._at + size))
            self._at += size

    def _varint(self) -> int:
        value = 0
        for shift in range(0, min(70, 7 * (self._end - self._at)), 7):
            byte = self._source[self._at]
            self._at += 1
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise InvalidProtobuf("the file is cut off or damaged")

    def has(self, field: int) -> bool:
        return field in self._numbers or bool(self._spans[field])

    def integer(self, field: int, default: int = 0) -> int:
        return (self._numbers.get(field, default) + 2**63) % 2**64 - 2**63

    def text(self, field: int) -> str:
        start, end = self._last(field)
        return self._source[start:end].decode(errors="backslashreplace")

    def part(self, field: int) -> _Message:
        return _Message(self._source, *self._last(field))

    def parts(self, field: int) -> list[_Message]:
        return [_Message(self._source, *span) for span in self._spans[field]]

    def _last(self, field: int) -> tuple[int, int]:
        return self._spans[field][-1] if self._spans[field] else (0, 0)


def _type_name(declared: _Message) -> str:
    wrappers = ""
    while container := next((field for field in (4, 9) if declared.has(field)), None):
        wrappers += "seq(" if container == 4 else "optional("
        declared = declared.part(container).part(1)
    element = declared.part(1).integer(1)
    name = ELEMENT_NAMES[element if 0 <= element < len(ELEMENT_NAMES) else 0]
    return f"{wrappers}tensor({name}){')' * wrappers.count('(')}"


class Declarations:
    """Reads a whole file. An open dimension takes the size that its name or its denotation is given."""

    def __init__(self, source: Source, by_name: Mapping[str, int], by_denotation: Mapping[str, int]) -> None:
        model = _Message(source, 0, len(source))
        if not model.has(7):
            raise InvalidProtobuf("the file has no graph")
        graph = model.part(7)
        self.metadata = ModelMetadata(
            producer_name=model.text(2),
            graph_name=graph.text(2),
            domain=model.text(4),
            description=model.text(6),
            graph_description=graph.text(10),
            version=model.integer(5, default=2**63 - 1),
            custom_metadata_map={entry.text(1): entry.text(2) for entry in model.parts(14)},
        )
        self.has_overridable_initializers = model.integer(1) >= 4
        """Earlier versions of the format had to list every initializer as an input."""
        self._by_name, self._by_denotation = dict(by_name), by_denotation
        self.inputs = [self._argument(value) for value in graph.parts(11)]
        self.outputs = [self._argument(value) for value in graph.parts(12)]

    def _argument(self, value: _Message) -> NodeArg:
        declared = value.part(2)
        inner = declared.part(9).part(1) if declared.has(9) else declared
        return NodeArg(value.text(1), _type_name(declared), tuple(map(self._size, inner.part(1).part(2).parts(1))))

    def _size(self, dimension: _Message) -> Any:
        if dimension.integer(1, default=-1) >= 0:
            return dimension.integer(1)
        name = dimension.text(2)
        size = self._by_denotation.get(dimension.text(3).lower(), self._by_name.get(name))
        if size is not None and name:
            self._by_name[name] = size
        return (name or None) if size is None else size

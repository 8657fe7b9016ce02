import enum
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from hotgraph._types import Array

version: str

class DType(enum.Enum):
    bool = 0
    uint8 = 1
    int8 = 2
    uint16 = 3
    int16 = 4
    uint32 = 5
    int32 = 6
    uint64 = 7
    int64 = 8
    float16 = 9
    bfloat16 = 10
    float32 = 11
    float64 = 12

class Precision(enum.Enum):
    stored = 0
    tf32 = 1
    f16 = 2
    bf16 = 3
    fp8 = 4

class TensorInfo:
    name: str
    dtype: DType
    shape: list[int | str | None] | None
    has_default: bool

class DeviceInfo:
    name: str
    description: str
    usable: bool
    reason: str

class StepInfo:
    op: str
    kernel: str
    device: str
    result: str
    sources: list[str]

class PlanInfo:
    steps: list[StepInfo]
    arena_bytes: int
    peak_live_bytes: int

class View:
    address: int
    read_only: bool
    @staticmethod
    def of_array(array: Array, dtype: DType, /) -> View: ...
    @staticmethod
    def of_capsule(capsule: object, /) -> View: ...
    @staticmethod
    def of_address(address: int, dtype: DType, shape: list[int], /) -> View: ...
    def numpy(self) -> Array: ...
    def capsule(self, device: tuple[int, int], versioned: bool, copied: bool, /) -> object: ...

class Tensor:
    dtype: DType
    shape: list[int]
    def view(self) -> View: ...
    def download(self) -> View: ...
    def clone(self) -> Tensor: ...
    def order_before(self, stream: int, /) -> None: ...
    def copy_from(self, source: Tensor | View, /) -> None: ...

class RuntimeOptions:
    threads: int
    memory_limit: int
    vendor_libraries: bool
    library_dirs: list[str]

class Runtime:
    device: str
    description: str
    stream: int
    closed: bool
    def __init__(self, device: str, options: RuntimeOptions, /) -> None: ...
    def upload(self, host: View, /) -> Tensor: ...
    def wrap(self, memory: View, /) -> Tensor: ...
    def synchronize(self) -> None: ...
    def stats(self) -> dict[str, int]: ...
    def trim(self) -> None: ...
    def close(self) -> None: ...

class SessionOptions:
    precision: Precision
    fuse: bool
    checks: bool
    stream_weights: bool
    allow_host: bool

class Bound:
    def run(self) -> None: ...
    def inputs(self) -> list[tuple[str, Tensor]]: ...
    def outputs(self) -> list[tuple[str, Tensor]]: ...

_Feeds: TypeAlias = dict[str, View | Tensor | list[View | Tensor]]

class Session:
    def inputs(self) -> list[TensorInfo]: ...
    def outputs(self) -> list[TensorInfo]: ...
    def is_sequence(self, name: str, /) -> bool: ...
    def is_optional(self, name: str, /) -> bool: ...
    def operators(self) -> dict[str, int]: ...
    def run(self, feeds: _Feeds, outputs: Sequence[str], /) -> list[Array]: ...
    def enqueue(self, feeds: _Feeds, outputs: Sequence[str], /) -> list[Tensor]: ...
    def run_lists(self, feeds: _Feeds, outputs: Sequence[str], /) -> list[list[Array] | None]: ...
    def enqueue_lists(self, feeds: _Feeds, outputs: Sequence[str], /) -> list[list[Tensor] | None]: ...
    def bind(self, feeds: _Feeds, outputs: Sequence[str], /) -> Bound: ...
    def explain(self, shapes: Mapping[str, Sequence[int]], /) -> list[PlanInfo]: ...
    def graph_after(self, phase: str, shapes: Mapping[str, Sequence[int]], /) -> str: ...
    def close(self) -> None: ...

class LanguageModelOptions:
    context: int
    quantize: str
    kv_dtype: DType
    fuse: bool
    checks: bool
    stream_weights: bool

class LanguageModelInfo:
    architecture: str
    vocabulary: int
    context: int
    trained_context: int
    end_tokens: list[int]

class GenerationOptions:
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    ignore_eos: bool

class Generation:
    def next(self) -> int | None: ...

class LanguageModel:
    def info(self) -> LanguageModelInfo: ...
    def metadata(self) -> dict[str, object]: ...
    def generate(self, prompt: Sequence[int], options: GenerationOptions, /) -> Generation: ...
    def logits(self, ids: Sequence[int], chunk: int, /) -> Array: ...
    def cached_tokens(self) -> int: ...
    def reset(self) -> None: ...
    def explain(self, tokens: int, /) -> PlanInfo: ...
    def close(self) -> None: ...

def devices(options: RuntimeOptions, /) -> list[DeviceInfo]: ...
def choose_device(request: str, options: RuntimeOptions, /) -> tuple[str, str]: ...
def phases() -> list[str]: ...
def load_file(path: bytes, runtime: Runtime, options: SessionOptions, /) -> Session: ...
def load_bytes(model: bytes, runtime: Runtime, options: SessionOptions, /) -> Session: ...
def load_language_model(
    path: bytes, runtime: Runtime, options: LanguageModelOptions, on_progress: Callable[[int, int], None], /
) -> LanguageModel: ...

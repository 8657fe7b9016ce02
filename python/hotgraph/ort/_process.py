"""ONNX Runtime's settings for the whole process."""

from collections.abc import Mapping

from hotgraph import _core

VERSION = "1.32.0"
"""The version of ONNX Runtime whose interface this is. Programs choose their calls by it."""


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"hotgraph {_core.version}, with the interface of ONNX Runtime {VERSION}"


def has_collective_ops() -> bool:
    return False


def set_default_logger_severity(severity: int, /) -> None:
    """Has no effect: hotgraph logs nothing."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect: hotgraph logs nothing."""


def disable_telemetry_events() -> None:
    """Has no effect: hotgraph sends none."""


def enable_telemetry_events() -> None:
    """Has no effect: hotgraph sends none."""


def set_seed(seed: int, /) -> None:
    """Has no effect: only a node's own `seed` attribute fixes its numbers."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Has no effect: sessions with the same `intra_op_num_threads` share their threads anyway."""


class OrtMemoryInfo:
    """An argument of `create_and_register_allocator`."""

    def __init__(self, name: str, allocator_type: int, device_id: int, memory_type: int, /) -> None:
        self.name, self.allocator_type, self.device_id, self.mem_type = name, allocator_type, device_id, memory_type


class OrtArenaCfg:
    """An argument of `create_and_register_allocator`. It takes four numbers or a dict, and keeps none of them."""

    def __init__(self, *settings: int | Mapping[str, int]) -> None: ...


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Has no effect: the sessions of one runtime share its allocator anyway."""


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """Has no effect: the sessions of one runtime share its allocator anyway."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Has no effect: hotgraph finds NVIDIA's libraries when it needs them."""

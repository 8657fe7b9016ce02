"""From execution providers to devices."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from hotgraph._devices import choose_device, devices, warn_once
from hotgraph._errors import DeviceError
from hotgraph._runtime import DeviceRuntime, runtime_for
from hotgraph.ort._errors import EPFail, InvalidValue

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = dict[str, dict[str, str]]

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_DEVICES = {
    "NvTensorRTRTXExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    CUDA: "cuda",
    "DnnlExecutionProvider": "cpu",
    "XnnpackExecutionProvider": "cpu",
    CPU: "cpu",
}


def get_all_providers() -> list[str]:
    """The providers that stand for one of hotgraph's devices."""
    return list(_DEVICES)


def get_available_providers() -> list[str]:
    """One provider for each kind of device that is usable here, the preferred one first."""
    return [CUDA, CPU] if _has_cuda() else [CPU]


def get_device() -> str:
    return "GPU" if _has_cuda() else "CPU"


@functools.cache
def _has_cuda() -> bool:
    return any(device.usable and device.name.startswith("cuda") for device in devices())


def read_providers(providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None) -> ProviderOptions:
    entries: list[Any] = [providers] if isinstance(providers, str) else list(providers or ())
    if options:
        if len(options) != len(entries):
            raise InvalidValue(f"provider_options: expected one for each of {entries}, given {len(options)}")
        entries = list(zip(entries, options, strict=True))
    listed: ProviderOptions = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as settings):
                listed.setdefault(name, {str(key): str(value) for key, value in settings.items()})
            case _:
                raise InvalidValue(f"providers: expected names or (name, options) pairs, given {entry!r}")
    return listed


def _choose(listed: ProviderOptions) -> str:
    """The first provider that stands for one of our devices decides, and no later one takes its place."""
    if not listed or os.environ.get("HOTGRAPH_DEVICE", "").strip().lower() not in ("", "auto"):
        return choose_device("auto")
    names = list(listed)
    first = next((name for name in names if name in _DEVICES), None)
    if first is None:
        raise EPFail(f"providers: expected one of {list(_DEVICES)}, given {names}")
    if first != names[0]:
        warn_once(f"using {first}, because hotgraph has no device for {names[: names.index(first)]}")
    try:
        return choose_device("cpu" if _DEVICES[first] == "cpu" else f"cuda:{listed[first].get('device_id', 0)}")
    except DeviceError as error:
        raise EPFail(f"{first}: {error}. To run on the CPU, list {CPU} first or set HOTGRAPH_DEVICE=cpu") from error


@functools.cache
def _cpu_runtime(threads: int) -> DeviceRuntime:
    return DeviceRuntime("cpu", threads=threads)


def open_runtime(listed: ProviderOptions, threads: int) -> tuple[DeviceRuntime, ProviderOptions]:
    """Also gives the providers that are then in use."""
    device = _choose(listed)
    if device == "cpu":
        return _cpu_runtime(threads) if threads > 0 else runtime_for(device), {CPU: {}}
    return runtime_for(device), {CUDA: listed.get(CUDA, {}) | {"device_id": device.partition(":")[2]}, CPU: {}}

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
    """Only a provider that the caller listed may stand in for an earlier one, and never without a warning."""
    if not listed or os.environ.get("HOTGRAPH_DEVICE", "").strip().lower() not in ("", "auto"):
        return choose_device("auto")
    reasons = []
    for name, settings in listed.items():
        try:
            if name not in _DEVICES:
                raise DeviceError("hotgraph has no such device")
            device = choose_device("cpu" if _DEVICES[name] == "cpu" else f"cuda:{settings.get('device_id', 0)}")
        except DeviceError as error:
            reasons.append(f"{name}: {error}")
            continue
        if reasons:
            warn_once(f"using {name}, because the providers before it cannot be had. {'; '.join(reasons)}")
        return device
    raise EPFail(f"none of the providers can be had. {'; '.join(reasons)}")


@functools.cache
def _cpu_runtime(threads: int) -> DeviceRuntime:
    return DeviceRuntime("cpu", threads=threads)


def open_runtime(listed: ProviderOptions, threads: int) -> tuple[DeviceRuntime, ProviderOptions]:
    """Also gives the providers that are then in use."""
    device = _choose(listed)
    if device == "cpu":
        return _cpu_runtime(threads) if threads > 0 else runtime_for(device), {CPU: {}}
    return runtime_for(device), {CUDA: listed.get(CUDA, {}) | {"device_id": device.partition(":")[2]}, CPU: {}}

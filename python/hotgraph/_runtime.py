"""A device and the tensors on it."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from hotgraph import _core, _dlpack
from hotgraph._arguments import optional_count
from hotgraph._devices import choose_device, default_options
from hotgraph._text import tensor_type
from hotgraph._types import Array, DType, public_dtype
from hotgraph._values import UnfitValueError, Value, read_value

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_MAX_THREADS = 4096


class DeviceRuntime:
    """One device with its memory and its queue. Thread-safe.

    Args:
        device: "auto", "gpu", "cuda", "cuda:N", "metal" or "cpu". "auto" follows HOTGRAPH_DEVICE if that is set, and
            otherwise takes the first usable entry of `devices()`.
        threads: CPU threads. By default, one for each core that the process may use.
        memory_limit: The most device bytes that the runtime may hold.
        vendor_libraries: Lets cuBLASLt, where it is installed, compete with hotgraph's own kernels.
    """

    def __init__(
        self,
        device: str = "auto",
        *,
        threads: int | None = None,
        memory_limit: int | None = None,
        vendor_libraries: bool = True,
    ) -> None:
        options = default_options()
        options.threads = optional_count("threads", threads, _MAX_THREADS)
        options.memory_limit = optional_count("memory_limit", memory_limit)
        options.vendor_libraries = bool(vendor_libraries)
        self._native = _core.Runtime(choose_device(device), options)

    @property
    def device(self) -> str:
        """The device's name, such as "cpu" or "cuda:0"."""
        return self._native.device

    @property
    def description(self) -> str:
        """The hardware, for people."""
        return self._native.description

    def tensor(self, data: object) -> GpuTensor:
        """Puts an array on the device, keeping its type.

        Host memory is copied. A GpuTensor on the same device, or any DLPack tensor on the same GPU, is shared without
        a copy, and this runtime's later work waits for what its producer has queued so far.
        """
        try:
            value = self._read(data)
        except UnfitValueError as given:
            raise given.explained("data", "an array of real numbers") from given.__cause__
        return GpuTensor(self._native.upload(value) if isinstance(value, _core.View) else value, self)

    def synchronize(self) -> None:
        """Waits for the queued work, and raises any fault that it met."""
        self._native.synchronize()

    def stats(self) -> dict[str, int]:
        """The memory held now, and counts of the work done so far.

        Memory: weight_bytes, arena_bytes, tensor_bytes, cached_bytes, peak_bytes and pinned_bytes. Work: allocations,
        allocator_cache_hits, launches, replays, plans_compiled, plan_cache_hits and weights_packed. Transfers: uploads,
        upload_bytes, downloads, download_bytes and streamed_bytes.
        """
        return self._native.stats()

    def trim(self) -> None:
        """Gives the cached free blocks back to the driver."""
        self._native.trim()

    def close(self) -> None:
        """Waits, trims, and refuses new work. Tensors that are still alive can be read."""
        self._native.close()

    def __enter__(self) -> DeviceRuntime:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hotgraph.DeviceRuntime {self.device}: {self.description}{', closed' if self._native.closed else ''}>"

    def _read(self, data: object, dtype: DType | None = None) -> Value:
        if isinstance(data, GpuTensor):
            if data._runtime is self:
                return data._native
            if data.device == self.device == "cpu":
                return self._native.wrap(_dlpack.consume(data, None))
        return read_value(data, self._native, dtype)


class GpuTensor:
    """A tensor on a runtime's device, the CPU included. `DeviceRuntime.tensor` and sessions make them."""

    __slots__ = ("__weakref__", "_native", "_runtime")

    def __init__(self, native: _core.Tensor, runtime: DeviceRuntime) -> None:
        self._native = native
        self._runtime = runtime

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    @property
    def dtype(self) -> DType:
        """A NumPy dtype, or "bfloat16"."""
        return public_dtype(self._native.dtype)

    @property
    def device(self) -> str:
        return self._runtime.device

    def numpy(self) -> Array:
        """Waits for the queued work and copies the elements to a new array. bfloat16 is widened to float32."""
        return self._native.download().numpy()

    def copy_from(self, source: object) -> None:
        """Overwrites the elements with those of an array or a tensor of the same type and shape."""
        try:
            value = self._runtime._read(source, self.dtype)
        except UnfitValueError as given:
            raise given.explained("source", tensor_type(self.dtype, self.shape)) from given.__cause__
        self._native.copy_from(value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a GpuTensor becomes a NumPy array only by a copy; on the CPU, np.from_dlpack shares it")
        array = self.numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports the tensor. On CUDA the consumer's stream waits for the work queued so far, and the host does not.

        A consumer on any stream but the default one must keep the tensor alive until its own work on it is done.
        """
        return _dlpack.produce(
            self._native, self._runtime._native, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self.device)

    def __repr__(self) -> str:
        return f"<hotgraph.GpuTensor {tensor_type(self.dtype, self.shape)} on {self.device}>"


_shared_runtimes: dict[str, DeviceRuntime] = {}
_shared_runtimes_lock = threading.Lock()


def runtime_for(device: DeviceRuntime | str) -> DeviceRuntime:
    """A device's name means one shared runtime for that device, which is replaced if someone closed it."""
    if isinstance(device, DeviceRuntime):
        return device
    name = choose_device(device)
    with _shared_runtimes_lock:
        if name not in _shared_runtimes or _shared_runtimes[name]._native.closed:
            _shared_runtimes[name] = DeviceRuntime(name)
        return _shared_runtimes[name]

"""PyTorch at its fastest on a GPU: float16, channels-last, frozen weights, torch.compile inside a CUDA graph."""

import fcntl
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.common import median_us
from benchmarks.workloads import build


def prepare(name: str, device: str, lock_file: Path) -> Callable[[], float]:
    """Compiles a workload, and gives the function that times it in microseconds."""
    torch.cuda.set_device(device)
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    module, inputs = build(name)
    module = module.cuda().half().to(memory_format=torch.channels_last)
    arguments = [x.cuda().half() if x.is_floating_point() else x.cuda() for x in inputs]
    arguments = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in arguments]
    if convolutions := [layer for layer in module.modules() if isinstance(layer, torch.nn.Conv1d | torch.nn.Conv2d)]:
        first = convolutions[0]
        first(first.weight.new_zeros(1, first.in_channels, *first.kernel_size))  # Loads cuDNN before the turn.
        with open(lock_file, "w") as lock:  # cuDNN picks its algorithms by timing them, so workloads take turns.
            fcntl.flock(lock, fcntl.LOCK_EX)
            module(*arguments)
            torch.cuda.synchronize()
    compiled = torch.compile(module)
    compiled(*arguments)
    torch.cuda.synchronize()

    def measure() -> float:
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                compiled(*arguments)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            compiled(*arguments)
        return median_us(graph.replay, torch.cuda.synchronize)

    return measure

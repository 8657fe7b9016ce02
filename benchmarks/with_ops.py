"""The workloads that examples/ writes with hotgraph.ops, with the weights of their PyTorch modules."""

import functools
from collections.abc import Callable

import hotgraph as hg
from benchmarks.common import Feeds
from examples import diffusion_transformer, dilated_vae
from hotgraph._load import Precision

FUNCTIONS: dict[str, Callable[..., hg.GpuTensor]] = {
    "vae-decode-1024": dilated_vae.decode,
    "dit-4096": diffusion_transformer.step,
}


@functools.cache
def weights_of(name: str) -> Feeds:
    from benchmarks.workloads import build

    module, _ = build(name)
    return {key: value.numpy() for key, value in module.state_dict().items()}


def compiled(name: str, runtime: hg.DeviceRuntime, precision: Precision) -> hg.GraphSession:
    """Its inputs are named as the export's are."""
    weights = runtime.weights.load(weights_of(name))
    return runtime.compile(lambda **feeds: FUNCTIONS[name](weights, *feeds.values()), precision=precision)

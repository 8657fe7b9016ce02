"""Convolutional networks as ONNX Runtime's own tool quantizes them to int8, in the QDQ form."""

import functools
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import cpu, exports
from benchmarks.common import Feeds, Row, Settings, attempt
from benchmarks.networks import NETWORKS

LEGEND = """\
As above. Activations are uint8, and weights int8 with one scale, or with -channels one for each output.
Without VNNI, ONNX Runtime's sums saturate for large weights, and hotgraph's take more instructions to stay exact."""


def quantized(model: Path | bytes, feeds: Feeds, *, per_channel: bool) -> bytes:
    import onnx
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        batches = iter([feeds])

        def get_next(self) -> Feeds | None:
            return next(self.batches, None)

    logging.disable(logging.WARNING)  # It recommends a step that changes nothing here.
    graph = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        quantization.quantize_static(
            graph, path, Calibration(), per_channel=per_channel, activation_type=quantization.QuantType.QUInt8
        )
        return path.read_bytes()


def _measure(network: str, per_channel: bool, settings: Settings) -> Row:
    model: Path | bytes
    if network in NETWORKS:
        model, feeds = NETWORKS[network]()
    else:
        export = exports.find(f"{network}-b1", settings.cache)
        model, feeds = export.model, export.feeds()
    return cpu._warm_runs(quantized(model, feeds, per_channel=per_channel), feeds, settings, cpu.INT8_ERROR_LIMIT)


_WORKLOADS = {
    f"{network}-qdq{'-channels' * per_channel}": (network, per_channel)
    for network, per_channel in [
        ("resnet50", False),
        ("resnet50", True),
        ("mobilenet-v2", False),
        ("mobilenet-v2", True),
        ("efficientnet", True),
        ("detector", True),
    ]
}
WORKLOADS = list(_WORKLOADS)


def run(names: Sequence[str], settings: Settings) -> list[Row]:
    return [attempt(name, functools.partial(_measure, *_WORKLOADS[name], settings)) for name in names]

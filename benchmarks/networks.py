"""Networks of common kinds as ONNX graphs with seeded weights, which need neither PyTorch nor a download."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.common import Feeds

OPSET = 17


class Network:
    """A graph of one input, which grows a layer at a time. Tensors are their names."""

    def __init__(self, *shape: int) -> None:
        self._random = np.random.default_rng(0)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self.feeds: Feeds = {"x": self._random.standard_normal(shape, np.float32)}
        self.channels = {"x": shape[1]}
        self.spatial_axes = len(shape) - 2

    def constant(self, value: ArrayLike) -> str:
        from onnx import numpy_helper

        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def apply(self, operator: str, *inputs: str, channels: int = 0, **attributes: Any) -> str:
        from onnx import helper

        name = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def _weights(self, shape: Sequence[int], summed: int, outputs: int) -> tuple[str, str]:
        weight = self._random.standard_normal(shape, np.float32) * np.float32(1 / math.sqrt(summed))
        return self.constant(weight), self.constant(self._random.standard_normal(outputs, np.float32) / 10)

    def conv(self, x: str, outputs: int, size: int = 1, *, stride: int = 1, dilation: int = 1, groups: int = 1) -> str:
        axes = self.spatial_axes
        shape = (outputs, self.channels[x] // groups, *[size] * axes)
        weights = self._weights(shape, math.prod(shape[1:]), outputs)
        window = {"strides": [stride] * axes, "dilations": [dilation] * axes, "pads": [size // 2 * dilation] * 2 * axes}
        return self.apply("Conv", x, *weights, channels=outputs, group=groups, **window)

    def transposed_conv(self, x: str, outputs: int, size: int, stride: int) -> str:
        axes, inputs = self.spatial_axes, self.channels[x]
        weights = self._weights((inputs, outputs, *[size] * axes), inputs * (size // stride) ** axes, outputs)
        window = {"strides": [stride] * axes, "pads": [(size - stride) // 2] * 2 * axes}
        return self.apply("ConvTranspose", x, *weights, channels=outputs, **window)

    def linear(self, x: str, outputs: int) -> str:
        weights = self._weights((outputs, self.channels[x]), self.channels[x], outputs)
        return self.apply("Gemm", x, *weights, channels=outputs, transB=1)

    def concat(self, *parts: str) -> str:
        return self.apply("Concat", *parts, channels=sum(self.channels[part] for part in parts), axis=1)

    def relu(self, x: str) -> str:
        return self.apply("Relu", x)

    def relu6(self, x: str) -> str:
        return self.apply("Clip", x, self.constant(np.float32(0)), self.constant(np.float32(6)))

    def silu(self, x: str) -> str:
        return self.apply("Mul", x, self.apply("Sigmoid", x))

    def hard_swish(self, x: str) -> str:
        return self.apply("HardSwish", x)

    def leaky(self, x: str) -> str:
        return self.apply("LeakyRelu", x, alpha=0.1)

    def finish(self, result: str) -> tuple[bytes, Feeds]:
        from onnx import TensorProto, helper

        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *self.feeds["x"].shape[1:]])
        y = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "network", [x], [y], self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)
        return model.SerializeToString(), self.feeds


Activation = Callable[[str], str]


def _inverted_residual(
    net: Network, x: str, wide: int, outputs: int, size: int, stride: int, activate: Activation, gate: str | None = None
) -> str:
    """With a `gate`, which names its last operator, the block has a squeeze and excitation."""
    y = activate(net.conv(x, wide)) if wide != net.channels[x] else x
    y = activate(net.conv(y, wide, size, stride=stride, groups=wide))
    if gate:
        squeezed = net.relu(net.conv(net.apply("GlobalAveragePool", y), -(-wide // 32) * 8))
        y = net.apply("Mul", y, net.apply(gate, net.conv(squeezed, wide)))
    y = net.conv(y, outputs)
    return net.apply("Add", x, y) if stride == 1 and outputs == net.channels[x] else y


def _classify(net: Network, x: str, classes: int = 1000) -> tuple[bytes, Feeds]:
    return net.finish(net.linear(net.apply("Flatten", net.apply("GlobalAveragePool", x)), classes))


def _staged_mobile_net(
    net: Network, stages: Sequence[tuple[int, int, int, int]], activate: Activation, gate: str | None
) -> tuple[bytes, Feeds]:
    """A stage is its outputs, its blocks, the size of their windows, and the first one's stride."""
    x = _inverted_residual(net, activate(net.conv("x", 32, 3, stride=2)), 32, 16, 3, 1, activate, gate)
    for outputs, blocks, size, stride in stages:
        for block in range(blocks):
            x = _inverted_residual(net, x, 6 * net.channels[x], outputs, size, 1 if block else stride, activate, gate)
    return _classify(net, activate(net.conv(x, 1280)))


def mobilenet_v2() -> tuple[bytes, Feeds]:
    net = Network(1, 3, 224, 224)
    stages = [(24, 2, 3, 2), (32, 3, 3, 2), (64, 4, 3, 2), (96, 3, 3, 1), (160, 3, 3, 2), (320, 1, 3, 1)]
    return _staged_mobile_net(net, stages, net.relu6, None)


def efficientnet() -> tuple[bytes, Feeds]:
    """EfficientNet-B0's stages, with wider squeezes."""
    net = Network(1, 3, 224, 224)
    stages = [(24, 2, 3, 2), (40, 2, 5, 2), (80, 3, 3, 2), (112, 3, 5, 1), (192, 4, 5, 2), (320, 1, 3, 1)]
    return _staged_mobile_net(net, stages, net.silu, "Sigmoid")


def mobilenet_v3() -> tuple[bytes, Feeds]:
    """The small one."""
    net = Network(1, 3, 224, 224)
    x = net.hard_swish(net.conv("x", 16, 3, stride=2))
    x = _inverted_residual(net, x, 16, 16, 3, 2, net.relu, "HardSigmoid")
    x = _inverted_residual(net, x, 72, 24, 3, 2, net.relu)
    x = _inverted_residual(net, x, 88, 24, 3, 1, net.relu)
    blocks = [(96, 40, 2), *[(240, 40, 1)] * 2, (120, 48, 1), (144, 48, 1), (288, 96, 2), *[(576, 96, 1)] * 2]
    for wide, outputs, stride in blocks:
        x = _inverted_residual(net, x, wide, outputs, 5, stride, net.hard_swish, "HardSigmoid")
    return _classify(net, net.hard_swish(net.conv(x, 576)))


def resnet50() -> tuple[bytes, Feeds]:
    """For batches of any size, which the export does not take."""
    net = Network(1, 3, 224, 224)
    x = net.apply(
        "MaxPool", net.relu(net.conv("x", 64, 7, stride=2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    for width, blocks, first_stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            stride = 1 if block else first_stride
            branch = net.conv(net.relu(net.conv(net.relu(net.conv(x, width)), width, 3, stride=stride)), 4 * width)
            x = net.relu(net.apply("Add", branch, x if block else net.conv(x, 4 * width, stride=stride)))
    return _classify(net, x)


def detector() -> tuple[bytes, Feeds]:
    """A small YOLO's backbone and the top-down half of its neck."""
    net = Network(1, 3, 320, 320)

    def layer(x: str, outputs: int, size: int = 1, stride: int = 1) -> str:
        return net.silu(net.conv(x, outputs, size, stride=stride))

    def stage(x: str, outputs: int, blocks: int) -> str:
        half = outputs // 2
        both = layer(x, outputs)
        bounds = [(net.constant([start]), net.constant([start + half]), net.constant([1])) for start in (0, half)]
        parts = [net.apply("Slice", both, *part, channels=half) for part in bounds]
        for _ in range(blocks):
            parts.append(net.apply("Add", parts[-1], layer(layer(parts[-1], half, 3), half, 3)))
        return layer(net.concat(*parts), outputs)

    levels = [layer("x", 16, 3, 2)]
    for outputs, blocks in [(32, 1), (64, 2), (128, 2), (256, 1)]:
        levels.append(stage(layer(levels[-1], outputs, 3, 2), outputs, blocks))
    pooled = [layer(levels.pop(), 128)]
    for _ in range(3):
        pooled.append(net.apply("MaxPool", pooled[-1], kernel_shape=[5, 5], pads=[2] * 4))
    x = layer(net.concat(*pooled), 256)
    for skip in (levels[-1], levels[-2]):
        doubled = net.apply("Resize", x, "", net.constant(np.array([1, 1, 2, 2], np.float32)), mode="nearest")
        x = stage(net.concat(doubled, skip), net.channels[skip], 1)
    return net.finish(net.conv(layer(x, 80, 3), 80))


def unet() -> tuple[bytes, Feeds]:
    net = Network(1, 3, 128, 128)

    def pair(x: str, outputs: int) -> str:
        return net.relu(net.conv(net.relu(net.conv(x, outputs, 3)), outputs, 3))

    levels = [pair("x", 16)]
    for outputs in (32, 64, 128):
        levels.append(pair(net.apply("MaxPool", levels[-1], kernel_shape=[2, 2], strides=[2, 2]), outputs))
    x = levels.pop()
    for skip in reversed(levels):
        x = pair(net.concat(net.transposed_conv(x, net.channels[skip], 2, 2), skip), net.channels[skip])
    return net.finish(net.conv(x, 2))


def vocoder() -> tuple[bytes, Feeds]:
    """In the style of HiFi-GAN: 32 frames of a spectrogram become 8,192 samples."""
    net = Network(1, 80, 32)
    x = net.conv("x", 128, 7)
    for outputs, stride in [(64, 8), (32, 8), (16, 2), (8, 2)]:
        x = net.transposed_conv(net.leaky(x), outputs, 2 * stride, stride)
        for size, dilation in [(3, 1), (7, 3), (11, 5)]:
            y = net.conv(net.leaky(x), outputs, size, dilation=dilation)
            x = net.apply("Add", x, net.conv(net.leaky(y), outputs, size))
    return net.finish(net.apply("Tanh", net.conv(net.leaky(x), 1, 7)))


def digits() -> tuple[bytes, Feeds]:
    """So small that the cost of a call counts."""
    net = Network(1, 1, 28, 28)
    x = "x"
    for outputs in (8, 16):
        x = net.apply("MaxPool", net.relu(net.conv(x, outputs, 5)), kernel_shape=[2, 2], strides=[2, 2])
    return net.finish(net.linear(net.apply("Flatten", x, channels=16 * 7 * 7), 10))


NETWORKS = {
    "mobilenet-v2": mobilenet_v2,
    "mobilenet-v3": mobilenet_v3,
    "efficientnet": efficientnet,
    "detector": detector,
    "unet": unet,
    "vocoder": vocoder,
    "digits": digits,
}

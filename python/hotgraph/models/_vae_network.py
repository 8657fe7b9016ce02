"""The layers of AutoencoderKL. Each function takes its weights and gives the layer, a function of one tensor."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from hotgraph import ops
from hotgraph._errors import ModelError
from hotgraph._tensor import GpuTensor
from hotgraph.models._vae_config import AutoencoderConfig

Layer = Callable[[GpuTensor], GpuTensor]

_EPSILON = 1e-6
# Attention's projections, and what early versions of diffusers called them.
_PROJECTIONS = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}


def _in_turn(layers: list[Layer]) -> Layer:
    def run(x: GpuTensor) -> GpuTensor:
        for layer in layers:
            x = layer(x)
        return x

    return run


class Network:
    """Checks the weights against the config as it puts `encode` and `decode` together."""

    def __init__(self, config: AutoencoderConfig, weights: Mapping[str, GpuTensor], file: Path) -> None:
        self._config, self._unused, self._file = config, dict(weights), file
        self.encode = _in_turn(list(self._encoder()))
        self.decode = _in_turn(list(self._decoder()))
        if extra := [name for name in self._unused if name.startswith(("encoder.", "decoder."))]:
            raise ModelError(f"{file}: config.json describes no layer for the weight {min(extra)!r}")

    def _encoder(self) -> Iterable[Layer]:
        config, widths = self._config, self._config.block_out_channels
        width, moments = widths[0], 2 * config.latent_channels
        yield self._conv("encoder.conv_in", config.in_channels, width)
        for stage, next_width in enumerate(widths):
            block = f"encoder.down_blocks.{stage}"
            for index in range(config.layers_per_block):
                yield self._residual(f"{block}.resnets.{index}", width, next_width)
                width = next_width
            if stage + 1 < len(widths):
                yield lambda x: ops.pad(x, (0, 1, 0, 1))
                yield self._conv(f"{block}.downsamplers.0.conv", width, width, stride=2)
        yield from self._middle("encoder.mid_block", width)
        yield from self._head("encoder", width, moments)
        if config.use_quant_conv:
            yield self._conv("quant_conv", moments, moments, size=1)

    def _decoder(self) -> Iterable[Layer]:
        config, widths = self._config, self._config.block_out_channels[::-1]
        width, latents = widths[0], config.latent_channels
        if config.use_post_quant_conv:
            yield self._conv("post_quant_conv", latents, latents, size=1)
        yield self._conv("decoder.conv_in", latents, width)
        yield from self._middle("decoder.mid_block", width)
        for stage, next_width in enumerate(widths):
            block = f"decoder.up_blocks.{stage}"
            for index in range(config.layers_per_block + 1):
                yield self._residual(f"{block}.resnets.{index}", width, next_width)
                width = next_width
            if stage + 1 < len(widths):
                yield lambda x: ops.interpolate(x, scale_factor=2)
                yield self._conv(f"{block}.upsamplers.0.conv", width, width)
        yield from self._head("decoder", width, config.out_channels)

    def _middle(self, name: str, width: int) -> Iterable[Layer]:
        yield self._residual(f"{name}.resnets.0", width, width)
        if self._config.mid_block_add_attention:
            yield self._attention(f"{name}.attentions.0", width)
        yield self._residual(f"{name}.resnets.1", width, width)

    def _head(self, name: str, width: int, outputs: int) -> list[Layer]:
        return [self._norm(f"{name}.conv_norm_out", width), ops.silu, self._conv(f"{name}.conv_out", width, outputs)]

    def _residual(self, name: str, inputs: int, outputs: int) -> Layer:
        activation = getattr(ops, self._config.act_fn.replace("swish", "silu"))
        first = [self._norm(f"{name}.norm1", inputs), activation, self._conv(f"{name}.conv1", inputs, outputs)]
        second = [self._norm(f"{name}.norm2", outputs), activation, self._conv(f"{name}.conv2", outputs, outputs)]
        body = _in_turn(first + second)
        shortcut = _in_turn([self._conv(f"{name}.conv_shortcut", inputs, outputs, size=1)] if inputs != outputs else [])
        return lambda x: body(x) + shortcut(x)

    def _attention(self, name: str, width: int) -> Layer:
        """One head, in which each position sees every other."""
        norm = self._norm(f"{name}.group_norm", width)
        *projections, output = (
            self._parameters(f"{name}.{old if f'{name}.{old}.weight' in self._unused else new}", width, width)
            for new, old in _PROJECTIONS.items()
        )

        def tokens(x: GpuTensor) -> GpuTensor:
            return x.flatten(2).transpose(1, 2).unsqueeze(1)

        def attend(x: GpuTensor) -> GpuTensor:
            normed = tokens(norm(x))
            q, k, v = (ops.linear(normed, *projection) for projection in projections)
            y: GpuTensor = tokens(x) + ops.linear(ops.attention(q, k, v), *output)
            return y.squeeze(1).transpose(1, 2).reshape(x.shape)

        return attend

    def _conv(self, name: str, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Layer:
        weight, bias = self._parameters(name, outputs, inputs, size, size)
        return lambda x: ops.conv2d(x, weight, bias, stride, padding=size // 2 if stride == 1 else 0)

    def _norm(self, name: str, width: int) -> Layer:
        weight, bias = self._parameters(name, width)
        groups = self._config.norm_num_groups
        return lambda x: ops.group_norm(x, groups, weight, bias, _EPSILON)

    def _parameters(self, name: str, *shape: int) -> tuple[GpuTensor, GpuTensor]:
        return self._take(f"{name}.weight", shape), self._take(f"{name}.bias", shape[:1])

    def _take(self, name: str, shape: tuple[int, ...]) -> GpuTensor:
        weight = self._unused.pop(name, None)
        if weight is None or weight.shape != shape or weight.dtype != "float32":
            found = "none" if weight is None else repr(weight)
            raise ModelError(f"{self._file}: config.json calls for a weight {name!r} of {list(shape)}, found {found}")
        return weight

"""The workloads, as PyTorch modules with seeded random weights. Each module returns one tensor."""

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn
from torch.nn import functional

Workload = tuple[nn.Module, tuple[Tensor, ...]]


def unmasked_attention(
    module: nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Tensor | None = None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """No workload pads, and an all-ones mask would keep PyTorch off its fastest attention kernel."""
    return functional.scaled_dot_product_attention(q, k, v, scale=scaling).transpose(1, 2), None


hf.AttentionInterface.register("unmasked", unmasked_attention)
UNMASKED = {"attn_implementation": "unmasked"}
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
LARGE_BERT = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}


class Field(nn.Module):
    """One field of a transformers model's output."""

    def __init__(self, model: nn.Module, field: str) -> None:
        super().__init__()
        self.model, self.field = model, field

    def forward(self, *inputs: Tensor) -> Tensor:
        return getattr(self.model(*inputs), self.field)


class ChannelNormSilu(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.rand(1, channels, 1, 1) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return functional.silu((wide * torch.rsqrt(wide.square().mean(1, keepdim=True) + 1e-6)).to(x.dtype) * self.gain)


class ResidualConv(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            ChannelNormSilu(channels),
            nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation),
            ChannelNormSilu(channels),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def vae_decoder() -> nn.Module:
    """16x128x128 latents to a 3x1024x1024 image: dilated 3x3 convolutions, channel RMSNorm, pixel shuffle."""
    widths = (256, 256, 128, 64)
    layers = [nn.Conv2d(16, widths[0], 3, padding=1)]
    for stage, width in enumerate(widths):
        layers += [ResidualConv(width, 1), ResidualConv(width, 2)]
        if stage + 1 < len(widths):
            layers += [nn.Conv2d(width, widths[stage + 1] * 4, 3, padding=1), nn.PixelShuffle(2)]
    return nn.Sequential(*layers, ChannelNormSilu(widths[-1]), nn.Conv2d(widths[-1], 3, 3, padding=1))


class DiTBlock(nn.Module):
    """A diffusion-transformer block: modulated LayerNorm, per-head RMSNorm, RoPE, attention, gated residuals."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Linear(width, 6 * width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.q_norm, self.k_norm = (nn.RMSNorm(width // heads, eps=1e-6) for _ in range(2))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, condition: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rope(t: Tensor) -> Tensor:
            low, high = t.chunk(2, -1)
            return t * cos + torch.cat((-high, low), -1) * sin

        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(functional.silu(condition))[:, None].chunk(6, -1)
        h = functional.layer_norm(x, x.shape[-1:]) * (1 + scale1) + shift1
        q, k, v = (t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in self.qkv(h).chunk(3, -1))
        h = functional.scaled_dot_product_attention(rope(self.q_norm(q)), rope(self.k_norm(k)), v)
        x = x + gate1 * self.out(h.transpose(1, 2).flatten(2))
        return x + gate2 * self.mlp(functional.layer_norm(x, x.shape[-1:]) * (1 + scale2) + shift2)


class DiT(nn.Module):
    def __init__(self, blocks: int, width: int, heads: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(DiTBlock(width, heads) for _ in range(blocks))

    def forward(self, x: Tensor, condition: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, condition, cos, sin)
        return x


def bert(batch: int, length: int = 128, **config: int) -> Workload:
    model = hf.BertModel(hf.BertConfig(**config, **UNMASKED), add_pooling_layer=False)
    return Field(model, "last_hidden_state"), (torch.randint(1000, 30000, (batch, length)),)


def masked_minilm() -> Workload:
    """With a mask and token types, as the published model has."""
    model = hf.BertModel(hf.BertConfig(**MINILM), add_pooling_layer=False)
    ids = torch.randint(1000, 30000, (1, 128))
    return Field(model, "last_hidden_state"), (ids, torch.ones_like(ids), torch.zeros_like(ids))


def resnet50(batch: int, side: int = 224) -> Workload:
    model = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000))
    images = torch.randn(batch, 3, side, side)
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0  # Measured statistics keep the activations in float16's range.
            if name.endswith("layer.2.normalization"):
                nn.init.constant_(module.weight, 0.1)  # Small residual branches, as in a trained network.
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return Field(model, "logits"), (images,)


def vit(batch: int = 1, side: int = 224) -> Workload:
    model = hf.ViTForImageClassification(hf.ViTConfig(image_size=side, num_labels=1000, **UNMASKED))
    return Field(model, "logits"), (torch.randn(batch, 3, side, side),)


def distilbert() -> Workload:
    model = hf.DistilBertModel(hf.DistilBertConfig(**UNMASKED))
    return Field(model, "last_hidden_state"), (torch.randint(1000, 30000, (1, 128)),)


def whisper_encoder(width: int = 768, layers: int = 12) -> Workload:
    config = hf.WhisperConfig(
        d_model=width,
        encoder_layers=layers,
        encoder_attention_heads=width // 64,
        encoder_ffn_dim=4 * width,
        decoder_layers=1,
        decoder_attention_heads=width // 64,
        **UNMASKED,
    )
    return Field(hf.WhisperModel(config).encoder, "last_hidden_state"), (torch.randn(1, 80, 3000),)


def dit(batch: int = 1, tokens: int = 4096, width: int = 3072, heads: int = 24) -> Workload:
    pairs = width // heads // 2
    angles = (torch.arange(tokens)[:, None] * 10000 ** -(torch.arange(pairs) / pairs)).repeat(1, 2)
    model = DiT(4, width, heads)
    return model, (torch.randn(batch, tokens, width), torch.randn(batch, width), angles.cos(), angles.sin())


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "minilm-b1": lambda: bert(1, **MINILM),
    "minilm-any-length": masked_minilm,
    "bert-b1": lambda: bert(1),
    "bert-b64": lambda: bert(64),
    "resnet50-b1": lambda: resnet50(1),
    "resnet50-b64": lambda: resnet50(64),
    "vit-b1": vit,
    "distilbert-b1": distilbert,
    "whisper-encoder": whisper_encoder,
    "whisper-tiny-encoder": lambda: whisper_encoder(384, 4),
    "vae-decode-1024": lambda: (vae_decoder(), (torch.randn(1, 16, 128, 128),)),
    "dit-4096": dit,
    "sized-minilm-32x77": lambda: bert(32, 77, **MINILM),
    "sized-bert-1x19": lambda: bert(1, 19),
    "sized-bert-8x384": lambda: bert(8, 384),
    "sized-bert-large-1x512": lambda: bert(1, 512, **LARGE_BERT),
    "sized-vit-16x384": lambda: vit(16, 384),
    "sized-resnet50-8x300": lambda: resnet50(8, 300),
    "sized-vae-720x400": lambda: (vae_decoder(), (torch.randn(1, 16, 50, 90),)),
    "sized-dit-2x1024x1152": lambda: dit(2, 1024, 1152, 16),
    "sized-dit-1x2500x1536": lambda: dit(1, 2500, 1536, 24),
}


def build(name: str) -> Workload:
    """The module and its inputs, in float32 on the CPU."""
    torch.manual_seed(0)
    module, inputs = WORKLOADS[name]()
    return module.eval().requires_grad_(False), inputs

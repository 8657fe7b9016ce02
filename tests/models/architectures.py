"""The PyTorch side of the model tests: builds one model and exports it with dynamic axes.

usage: architectures.py NAME {seeded,trained} FILE
"""

import sys

import torch
import transformers as hf
from catalog import MODELS
from torch import nn


class Field(nn.Module):
    """Gives a transformers model positional inputs and one output."""

    def __init__(self, model, input_names, field):
        super().__init__()
        self.model, self.input_names, self.field = model, input_names, field

    def forward(self, *inputs):
        return getattr(self.model(**dict(zip(self.input_names, inputs, strict=True))), self.field)


def roughen(model):
    """Fresh models have zero biases, unit gains and almost uniform attention, which would hide faults in all three."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
        elif any(part in name for part in ("query", "key", "q_lin", "k_lin", "q_proj", "k_proj")):
            parameter.mul_(3)
    return model


def seeded_resnet():
    model = roughen(hf.ResNetForImageClassification(hf.ResNetConfig(depths=[2, 1, 1, 2], num_labels=1000)))
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0  # Measured statistics keep the activations in float16's range.
            if name.endswith("layer.2.normalization"):
                module.weight.mul_(0.2)  # Small residual branches, as in a trained network.
    model.train()(torch.randn(4, 3, 128, 128))
    return model


def seeded(architecture):
    if architecture == "resnet":
        return seeded_resnet()
    small = {"hidden_size": 384, "num_hidden_layers": 2}
    if architecture == "bert":
        model = hf.BertModel(hf.BertConfig(**small, intermediate_size=1536, vocab_size=2000), add_pooling_layer=False)
    elif architecture == "distilbert":
        model = hf.DistilBertModel(hf.DistilBertConfig(n_layers=2, vocab_size=2000))
    elif architecture == "dinov2":
        model = hf.Dinov2Model(hf.Dinov2Config(**small, num_attention_heads=6, image_size=518))
    else:
        model = hf.WhisperModel(hf.WhisperConfig(encoder_layers=2, decoder_layers=1)).encoder
    return roughen(model)


def trained(architecture, checkpoint):
    loader = hf.AutoModelForImageClassification if architecture == "resnet" else hf.AutoModel
    model = loader.from_pretrained(checkpoint, dtype=torch.float32)
    return model.encoder if architecture == "whisper" else model


def export(name, weights, path):
    entry = MODELS[name]
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = seeded(entry.architecture) if weights == "seeded" else trained(entry.architecture, entry.checkpoint)
    feeds = entry.feeds(*entry.sizes[0])
    module = Field(model, list(feeds), entry.output).eval()
    inputs = tuple(torch.from_numpy(value) for value in feeds.values())
    if entry.dynamo:
        axes = {"dynamic_shapes": (tuple(dict.fromkeys(entry.axes, torch.export.Dim.DYNAMIC) for _ in feeds),)}
    else:
        axes = {"dynamic_axes": dict.fromkeys(feeds, entry.axes), "opset_version": 17}
    names = {"input_names": list(feeds), "output_names": [entry.output]}
    torch.onnx.export(module, inputs, path, dynamo=entry.dynamo, verbose=False, **names, **axes)


if __name__ == "__main__":
    export(*sys.argv[1:])

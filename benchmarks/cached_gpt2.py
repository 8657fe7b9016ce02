"""Exports distilgpt2 with its KV cache as inputs and outputs, under the names that Hub exports give them.

usage: python -m benchmarks.cached_gpt2 FILE
"""

import sys

import torch
import transformers

from benchmarks.programs import DISTILGPT2


class WithCache(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2, dtype=torch.float32)

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export(path: str) -> None:
    module = WithCache().eval()
    config = module.model.config
    parts = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    inputs = {
        "input_ids": {0: "batch", 1: "sequence"},
        "attention_mask": {0: "batch", 1: "past + sequence"},
        "position_ids": {0: "batch", 1: "sequence"},
        **{f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts},
    }
    outputs = {
        "logits": {0: "batch", 1: "sequence"},
        **{f"present.{part}": {0: "batch", 2: "past + sequence"} for part in parts},
    }
    ids, mask = torch.ones(2, 3, dtype=torch.int64), torch.tensor([[1] * 8, [0] + [1] * 7])
    past = [torch.zeros(2, config.n_head, 5, config.n_embd // config.n_head) for _ in parts]
    with torch.no_grad():
        torch.onnx.export(
            module,
            (ids, mask, ids.cumsum(1) + 4, *past),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    export(sys.argv[1])

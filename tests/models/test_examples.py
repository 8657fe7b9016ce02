"""The models in examples/ against the same layers in PyTorch, and the steps that they take. Needs no network."""

import numpy as np
import pytest
import torch
from submissions import assert_one_submission
from torch import nn

from benchmarks.workloads import ChannelNormSilu, DiT, ResidualConv, vae_decoder
from examples import diffusion_transformer, dilated_vae
from support import relative_error, run_python

PRECISIONS = pytest.mark.parametrize(("precision", "limit"), [(None, 1e-5), ("f16", 5e-3)], ids=["f32", "f16"])


def vae_encoder():
    def stage(width):
        return ResidualConv(width, 1), ResidualConv(width, 2)

    layers = [nn.Conv2d(3, 16, 3, padding=1), *stage(16), nn.PixelUnshuffle(2), nn.Conv2d(64, 24, 3, padding=1)]
    return nn.Sequential(*layers, *stage(24), ChannelNormSilu(24), nn.Conv2d(24, 16, 3, padding=1))


def checked_steps(runtime, module, function, inputs, precision, limit):
    """Compares the function with the module, sees that a warm call is one submission, and gives its steps."""
    weights = runtime.weights.load({name: value.numpy() for name, value in module.state_dict().items()})
    compiled = runtime.compile(lambda *tensors: function(weights, *tensors), precision=precision)
    tensors = [runtime.tensor(x.numpy()) for x in inputs]
    assert_one_submission(runtime, lambda: compiled(*tensors), compiled)
    assert relative_error(compiled(*tensors).numpy(), module(*inputs).detach()) < limit
    return compiled.explain().steps


def assert_only_convolutions_and_norms(steps, blocks):
    """The first and the last step change the layout."""
    ops = [step.op for step in steps[1:-1]]
    convolutions = [op for op in ops if op != "Norm rms silu +gain"]
    assert len(ops) - len(convolutions) == 2 * blocks + 1
    assert all(op.startswith("Conv") and "+bias" in op for op in convolutions)
    assert sum("+residual" in op for op in convolutions) == blocks


@PRECISIONS
def test_the_dilated_decoder(own_runtime, precision, limit):
    torch.manual_seed(0)
    steps = checked_steps(own_runtime, vae_decoder(), dilated_vae.decode, [torch.randn(1, 16, 5, 6)], precision, limit)
    assert_only_convolutions_and_norms(steps, blocks=8)
    assert sum("shuffle=2" in step.op for step in steps) == 3


@PRECISIONS
def test_the_dilated_encoder(own_runtime, precision, limit):
    def encode(weights, image):
        return dilated_vae.encode(weights, image, stages=2)

    torch.manual_seed(0)
    steps = checked_steps(own_runtime, vae_encoder(), encode, [torch.randn(2, 3, 20, 12)], precision, limit)
    assert_only_convolutions_and_norms(steps, blocks=4)


@PRECISIONS
@pytest.mark.parametrize("batch", [1, 2])
def test_the_diffusion_transformer(own_runtime, batch, precision, limit):
    torch.manual_seed(0)
    angles = torch.rand(40, 32).repeat(1, 2) * 6
    inputs = [torch.randn(batch, 40, 128), torch.randn(batch, 128), angles.cos(), angles.sin()]
    steps = checked_steps(own_runtime, DiT(4, 128, 2), diffusion_transformer.step, inputs, precision, limit)
    kinds, counts = np.unique([step.op.split()[0] for step in steps if " 40," in step.result], return_counts=True)
    maps = 2 if own_runtime.device.startswith("cuda") else 4  # There, the rotations are part of their norms.
    assert dict(zip(kinds, counts, strict=True)) == {"Attention": 4, "Map": 4 * maps, "MatMul": 4 * 4, "Norm": 4 * 4}


@pytest.mark.parametrize(
    ("example", "ending"), [(dilated_vae, "image (1, 3, 16, 16)"), (diffusion_transformer, "result (1, 16, 512)")]
)
def test_an_example_runs_by_itself(device, example, ending):
    done = run_python(example.__file__, 16, HOTGRAPH_DEVICE=device)
    assert done.returncode == 0, done.stderr
    assert ending in done.stdout.splitlines()[-1]

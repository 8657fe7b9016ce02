"""Loops, branches and lists as PyTorch's two exporters write them, against ONNX Runtime."""

import io

import onnx
import pytest
import torch
from torch._higher_order_ops import scan, while_loop

from control_support import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore")


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)

    def forward(self, x):
        state = torch.zeros(8)
        states = []
        for step in range(x.size(0)):
            state = torch.tanh(self.inner(x[step]) + self.outer(state))
            states.append(state)
        return torch.stack(states), state


class Search(torch.nn.Module):
    def forward(self, x):
        kept = x[:1]
        step = 1
        while step < x.size(0) and bool(kept.abs().sum() < 30):
            kept = torch.cat([kept, x[step : step + 1] * (2 if bool(x[step, 0] > 0) else -1)])
            step += 1
        return kept


class Lists(torch.nn.Module):
    def forward(self, x):
        pieces = list(torch.split(x, 2))
        pieces.insert(1, x[0:1] * 2)
        last = pieces.pop()
        rows = [row[row > 0] for row in torch.unbind(last)]
        return torch.cat(pieces), torch.cat(rows), torch.unique(x.round())


class InPlace(torch.nn.Module):
    def forward(self, x):
        y = x.clone()
        for row in range(1, x.size(0)):
            for column in range(3):
                y[row, column] = y[row - 1, column] + x[row, column + 1]
        return y


class Functional(torch.nn.Module):
    def forward(self, x):
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        last, partial = scan(lambda total, row: (total + row, total * row), torch.ones(8), chosen)
        return last, partial, torch.stack(torch.split(x, 4, dim=1))


class Doubling(torch.nn.Module):
    def forward(self, x):
        return while_loop(lambda n, y: y.abs().sum() < 500, lambda n, y: (n + 1, y * 2), (torch.tensor(0), x))


def assert_export_agrees(model, runtime, operators):
    examples = [torch.randn(length, 8, generator=torch.Generator().manual_seed(length)) for length in (5, 2, 12)]
    session = assert_agrees(model, runtime, *({"x": x.numpy()} for x in examples), tolerance=1e-5)
    assert set(operators.split()) <= set(session._operators())


@pytest.mark.parametrize(
    ("module", "operators"),
    [
        (Recurrent, "Loop SequenceInsert ConcatFromSequence"),
        (Search, "Loop If"),
        (Lists, "SplitToSequence SequenceErase Unique"),
        (InPlace, "Loop ScatterND"),
    ],
)
def test_torchscript(runtime, module, operators):
    file = io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "length"}}, "opset_version": 17}
    torch.onnx.export(torch.jit.script(module().eval()), (torch.randn(5, 8),), file, dynamo=False, **options)
    assert_export_agrees(onnx.load_from_string(file.getvalue()), runtime, operators)


@pytest.mark.parametrize(("module", "operators"), [(Functional, "If Scan"), (Doubling, "Loop")])
def test_dynamo(runtime, module, operators):
    program = torch.onnx.export(module().eval(), (torch.randn(5, 8),), dynamic_shapes=({0: "length"},), verbose=False)
    assert_export_agrees(program.model_proto, runtime, operators)

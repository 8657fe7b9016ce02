"""What every whole model must show."""

import functools
from collections import Counter

import onnxruntime
from catalog import MODELS

import hotgraph as hg
from support import relative_error


@functools.cache
def references(name, path):
    """ONNX Runtime's result at each of the model's sizes."""
    entry = MODELS[name]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return {size: session.run([entry.output], entry.feeds(*size))[0] for size in entry.sizes}


def assert_well_planned(session, layers):
    """`layers` counts the transformer layers. Each has one attention and two norms, and one more norm lies outside."""
    plan = session.explain()
    assert len(plan.segments) == 1
    assert 0 < plan.arena_bytes <= 1.15 * plan.peak_live_bytes
    assert {step.device for step in plan.steps} == {session.runtime.device}
    ops = Counter(op for step in plan.steps for op in ("Attention", "Norm") if step.op.startswith(op))
    assert (ops["Attention"], ops["Norm"]) == (layers, 2 * layers + 1 if layers else 0)


def assert_matches(name, path, runtime, *, layers, limit, precision=None):
    entry = MODELS[name]
    with hg.load(path, device=runtime, precision=precision) as session:
        for size, want in references(name, path).items():
            feeds = entry.feeds(*size)
            for attempt in ("direct", "replayed"):
                got = session.run(feeds)[entry.output]
                assert got.dtype == want.dtype
                assert relative_error(got, want) < limit, f"{attempt}, at {size}"
            assert_well_planned(session, layers)

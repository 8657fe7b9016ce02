"""The published architectures with a few layers and seeded weights. Needs no network."""

import pytest
from catalog import MODELS, model_file
from comparison import assert_matches, references

from support import load_checked, relative_error


@pytest.mark.parametrize(("precision", "limit"), [(None, 1e-4), ("f16", 5e-3)], ids=["f32", "f16"])
@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(runtime, name, precision, limit):
    layers = 0 if name == "resnet50" else 2
    assert_matches(name, model_file(name, "seeded"), runtime, layers=layers, limit=limit, precision=precision)


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_passes_the_verifier_and_the_guards(runtime, name, fuse):
    entry, path = MODELS[name], model_file(name, "seeded")
    size = entry.sizes[0]
    with load_checked(path, runtime, fuse=fuse) as session:
        assert relative_error(session.run(entry.feeds(*size))[entry.output], references(name, path)[size]) < 1e-4

"""llama.cpp reads each seeded GGUF file as hotgraph does, so the files are not merely our own idea of the format."""

import contextlib

import llama_cpp
import pytest
from decoders import CASES, GGUF_CASES, WINDOW, reference, token_ids, write_as_gguf

import hotgraph as hg
from llm_checks import FLOAT16_LIMIT, INT8_LIMIT, some_ids, worst_error
from llm_support import FORMATS, SeededModel, Sizes


def peer_logits(path, ids, context):
    with contextlib.closing(llama_cpp.Llama(str(path), n_ctx=context, logits_all=True, verbose=False)) as peer:
        peer.eval(ids)
        return peer.scores[: len(ids)].copy()


@pytest.mark.parametrize("name", GGUF_CASES)
def test_architectures(runtime, tmp_path, name):
    path, context = write_as_gguf(name, tmp_path / "model.gguf"), CASES[name].context
    # llama.cpp ignores Phi-3's window, so it is right only inside it.
    ids = token_ids(name)[: WINDOW if name == "phi3-window" else None]
    peer = peer_logits(path, ids, context)
    assert worst_error(peer, reference(name)[: len(ids)]) < FLOAT16_LIMIT
    with hg.LanguageModel(path, device=runtime, context=context) as model:
        assert worst_error(model.logits(ids), peer) < FLOAT16_LIMIT


@pytest.mark.parametrize(
    ("format", "architecture"), [*((format, "llama") for format in FORMATS), ("Q8_0", "qwen2"), ("Q8_0", "qwen3")]
)
def test_the_float64_reference_of_the_other_tests(tmp_path, format, architecture):
    seeded, ids = SeededModel(Sizes(architecture=architecture), format), some_ids(40)
    peer = peer_logits(seeded.write_gguf(tmp_path / "model.gguf"), ids, 256)
    assert worst_error(peer, seeded.logits(ids)) < INT8_LIMIT

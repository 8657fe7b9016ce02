"""The published checkpoints, which come from the Hugging Face Hub."""

import pytest
from catalog import MODELS, model_file, padded_pairs
from comparison import assert_matches

import hotgraph as hg
from support import relative_error

LAYERS = {"bert": 6, "distilbert": 6, "resnet": 0, "dinov2": 12, "whisper": 4}


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(runtime, name):
    assert_matches(name, model_file(name, "trained"), runtime, layers=LAYERS[MODELS[name].architecture], limit=1e-4)


@pytest.fixture(scope="module")
def minilm(runtime):
    with hg.load(MODELS["minilm"].checkpoint, device=runtime) as session:
        yield session


def test_padding_does_not_change_a_sentence(minilm):
    feeds = padded_pairs(3, 40)
    length = feeds["attention_mask"][-1].sum()
    alone = minilm.run({name: value[-1:, :length] for name, value in feeds.items()})["last_hidden_state"]
    assert relative_error(minilm.run(feeds)["last_hidden_state"][-1:, :length], alone) < 1e-5


def test_a_new_length_packs_no_weight_again(minilm, runtime):
    minilm.run(padded_pairs(1, 64))
    before = runtime.stats()
    minilm.run(padded_pairs(1, 77))
    after = runtime.stats()
    assert after["plans_compiled"] == before["plans_compiled"] + 1
    assert (after["weights_packed"], after["weight_bytes"]) == (before["weights_packed"], before["weight_bytes"])


def test_a_token_outside_the_vocabulary_is_an_error(minilm):
    feeds = padded_pairs(1, 8)
    feeds["input_ids"][0, 3] = 30522
    with pytest.raises(hg.InputError, match="30522"):
        minilm.run(feeds)

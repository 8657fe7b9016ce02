"""SmolLM2's token ids and chats, against transformers."""

import pytest
import transformers
from catalog import cache_folder

import hotgraph as hg
from benchmarks import smollm2
from texts import TEXTS

QUESTION = {"role": "user", "content": "What is the capital of France?"}
CHATS = [
    [QUESTION],
    [{"role": "system", "content": "Réponds en français. 🦙"}, QUESTION],
    [QUESTION, {"role": "assistant", "content": " Paris.\n"}, {"role": "user", "content": TEXTS[10]}],
]


@pytest.fixture(scope="module")
def reference():
    # AutoTokenizer would rebuild it as GPT-2's, without the rule for digits that the model's tokenizer.json states.
    return transformers.PreTrainedTokenizerFast.from_pretrained(smollm2.folder())


@pytest.fixture(scope="module", params=["hub", "F16"])
def model(request, runtime):
    source = f"hf:{smollm2.REPOSITORY}" if request.param == "hub" else smollm2.gguf_file(request.param, cache_folder())
    with hg.LanguageModel(source, device=runtime, context=512) as loaded:
        yield loaded


def test_token_ids_and_their_text(model, reference):
    for text in [*TEXTS, "<|im_start|>user\n Hi"]:
        ids = model.tokenize(text)
        assert ids == reference(text)["input_ids"], text
        assert "".join(model._codec.decode(ids)) == reference.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("messages", CHATS)
def test_chats_are_laid_out_alike(model, reference, messages):
    text = reference.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert model._codec.template.render(messages) == text
    assert model._codec.encode_chat(messages) == reference(text, add_special_tokens=False)["input_ids"]


def test_it_answers_ends_its_turn_and_remembers(model):
    reply = "".join(model.chat([QUESTION], max_tokens=200))
    assert "Paris" in reply
    assert len(model.tokenize(reply)) < 200
    turns = [
        QUESTION,
        {"role": "assistant", "content": reply},
        {"role": "user", "content": "Which river is in that city?"},
    ]
    assert "Paris" in "".join(model.chat(turns, max_tokens=64))

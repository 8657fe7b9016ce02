"""Tokenizers from GGUF metadata and from folders, and the text that their tokens stream into."""

import itertools
import json
import random
import sys

import pytest
import tokenizers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

import hotgraph as hg
from hotgraph._llm import codec, stream
from texts import TEXTS
from tokenizer_samples import byte_level, byte_level_metadata, sentence_piece, sentence_piece_metadata

WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def from_metadata(metadata):
    return codec.from_gguf(metadata, "model.gguf")


def from_library(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return codec.from_folder(folder)


def mixtures():
    """The texts, and random cuts of them joined together."""
    rng, whole = random.Random(0), "".join(TEXTS)
    starts = ([rng.randrange(len(whole)) for _ in range(6)] for _ in range(300))
    return TEXTS + ["".join(whole[at : at + rng.randrange(1, 9)] for at in row) for row in starts]


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("gpt-2", "WE|'|LL| pay| 12345|  | for| camelCase|!|\n|/|x"),
        ("smollm", "WE|'|LL| pay| |1|2|3|4|5|  | for| camelCase|!|\n|/|x"),
        ("llama-bpe", "WE|'LL| pay| |123|45|  | for| camelCase|!\n|/x"),
        ("qwen2", "WE|'LL| pay| |1|2|3|4|5|  | for| camelCase|!\n|/x"),
        ("tekken", "WE|'LL| pay| |1|2|3|4|5|  | for| camel|Case|!\n/|x"),
        ("gpt-4o", "WE'LL| pay| |123|45|  | for| camel|Case|!\n/|x"),
    ],
)
def test_each_pre_tokenizer_cuts_in_its_own_places(name, cut):
    """Every stretch of the text has its merges here, so each word comes out as one token."""
    text = cut.replace("|", "")
    [(spelled, _)] = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    tokens = sorted({spelled[a:b] for a, b in itertools.combinations(range(len(spelled) + 1), 2)})
    merges = [f"{token[:at]} {token[at:]}" for token in tokens for at in range(1, len(token))]
    changes = {"pre": name, "tokens": tokens, "merges": merges, "token_type": None}
    built = from_metadata(byte_level_metadata(byte_level(), **changes, bos_token_id=None, eos_token_id=None))
    assert "|".join(built.decode(built.encode(text))) == cut


@pytest.mark.parametrize("name", ["gpt-2", "smollm", "qwen2"])
def test_byte_level_ids_equal_the_librarys(name):
    reference = Tokenizer.from_str(byte_level().to_str())
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=name != "qwen2")
    pattern = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{WORDS}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
    first = {
        "smollm": [pre_tokenizers.Digits(True)],
        "qwen2": [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")],
    }
    reference.pre_tokenizer = pre_tokenizers.Sequence([*first.get(name, []), to_bytes])
    if name == "qwen2":
        reference.normalizer = normalizers.NFC()
    built = from_metadata(byte_level_metadata(reference, pre=name))
    for text in [*mixtures(), "<|turn|>user\n Hi <|over|>"]:
        assert built.encode(text) == reference.encode(text).ids, text


@pytest.mark.parametrize(("name", "count"), [("llama-bpe", 1), ("qwen2", 3)])
def test_only_some_take_a_whole_word_that_no_merge_makes(name, count):
    changes = {"tokens": ["x", "y", "z", "xyz"], "merges": [], "token_type": None, "add_bos_token": False}
    assert len(from_metadata(byte_level_metadata(byte_level(), pre=name, **changes)).encode("xyz")) == count


@pytest.mark.parametrize(
    ("add_space", "user_defined"),
    [(True, ()), (False, ("<think>", "\u2581\u2581\u2581", "\n\n"))],
    ids=["llama", "gemma"],
)
def test_sentencepiece_ids_and_text_equal_the_librarys(add_space, user_defined):
    processor = sentence_piece(add_space, user_defined)
    built = from_metadata(sentence_piece_metadata(processor, user_defined, add_space_prefix=add_space))
    for text in [*mixtures(), "so <think> then<think>\n\n\nend"]:
        ids = built.encode(text)
        assert ids == processor.encode(text, add_bos=True), text
        assert "".join(built.decode(ids, starts_text=True)) == text


def test_sentencepiece_starts_anew_after_a_control_token():
    processor = sentence_piece()
    want = [1, *processor.encode("Hello"), processor.piece_to_id("<|turn|>"), *processor.encode("\nworld")]
    assert from_metadata(sentence_piece_metadata(processor)).encode("Hello<|turn|>\nworld") == want


def test_the_markers_of_phi3_swallow_white_space():
    built = from_metadata(sentence_piece_metadata(sentence_piece()) | {"general.architecture": "phi3"})
    assert built.encode("<|turn|>\nworld") == built.encode("<|turn|>world")


def test_a_continuation_keeps_its_first_space():
    processor = sentence_piece()
    built = from_metadata(sentence_piece_metadata(processor))
    assert "".join(built.decode(processor.encode("the dog"))) == " the dog"


@pytest.mark.parametrize("style", ["replace", "metaspace"])
def test_a_sentencepiece_tokenizer_json_streams_its_spaces(tmp_path, style):
    processor = sentence_piece()
    vocabulary = {processor.id_to_piece(token): token for token in range(len(processor))}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps) if style == "replace" else decoders.Metaspace()
    built = from_library(tokenizer, tmp_path)
    for text in TEXTS:
        assert "".join(built.decode(processor.encode(text), starts_text=True)) == text


@pytest.mark.parametrize(
    ("name", "stated", "count"), [("llama-bpe", None, 1), ("llama-bpe", False, 0), ("qwen2", True, 1)]
)
def test_a_gguf_file_decides_on_the_bos_token(name, stated, count):
    built = from_metadata(byte_level_metadata(byte_level(), pre=name, add_bos_token=stated))
    assert (built.encode("Hi").count(0), built.encode("<s>Hi").count(0)) == (count, 1)


def test_a_folders_tokenizer_adds_one_bos_and_never_cuts_pads_or_ends_a_prompt(tmp_path):
    tokenizer = Tokenizer.from_str(byte_level().to_str())
    want = [0, *tokenizer.encode(TEXTS[4]).ids]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=500)
    built = from_library(tokenizer, tmp_path)
    assert built.encode(TEXTS[4]) == built.encode(f"<s>{TEXTS[4]}") == want


def test_streaming_never_breaks_a_character():
    built = from_metadata(byte_level_metadata(byte_level(size=261), merges=[]))
    for text in TEXTS:
        assert list(built.decode(built.encode(text))) == list(text)
    llama = built.encode("🦙")
    assert list(built.decode([*llama[:2], *built.encode("a"), *llama[:3]])) == ["\ufffda", "\ufffd"]


def test_control_tokens_and_padding_give_no_text_but_other_added_tokens_do(tmp_path):
    tokenizer = Tokenizer.from_str(byte_level().to_str())
    tokenizer.add_tokens(["<pensée>"])
    built = from_library(tokenizer, tmp_path)
    assert "".join(built.decode([*built.encode("a<|turn|>b<pensée>"), 100_000])) == "ab<pensée>"


def test_stop_strings_however_the_text_is_cut():
    rng = random.Random(0)

    def word(longest):
        return "".join(rng.choices("abc", k=rng.randint(1, longest)))

    for _ in range(2000):
        pieces, stops = [word(3) for _ in range(6)], [word(4) + "a", word(5)]
        seen = next((t for t in itertools.accumulate(pieces) if any(stop in t for stop in stops)), "".join(pieces))
        want = seen[: min((seen.index(stop) for stop in stops if stop in seen), default=None)]
        assert "".join(stream.until_stop(pieces, stops)) == want


def test_only_what_may_start_a_stop_string_is_held_back():
    assert list(stream.until_stop(["one E", "N", "ough E", "N"], ["END"])) == ["one ", "ENough ", "EN"]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": "none"}, hg.UnsupportedError, "has no tokenizer"),
        ({"model": "t5"}, hg.UnsupportedError, "tokenizer.ggml.model is 't5'"),
        ({"pre": "novel"}, hg.UnsupportedError, "tokenizer.ggml.pre is 'novel'"),
        ({"pre": 3}, hg.ModelError, "tokenizer.ggml.pre: expected str"),
        ({"tokens": None}, hg.ModelError, "tokenizer.ggml.tokens"),
        ({"merges": [1]}, hg.ModelError, "tokenizer.ggml.merges"),
        ({"merges": ["no such"]}, hg.ModelError, "tokenizer cannot be read"),
        ({"token_type": [1]}, hg.ModelError, "token_type has 1 entries"),
    ],
)
def test_unusable_metadata_names_the_cause(changes, error, message):
    with pytest.raises(error, match=f"model.gguf.*{message}"):
        from_metadata(byte_level_metadata(byte_level(), **changes))


def test_a_file_that_names_no_pre_tokenizer_warns():
    with pytest.warns(RuntimeWarning, match="tokenizer.ggml.pre"):
        built = from_metadata(byte_level_metadata(byte_level(), pre=None))
    assert "".join(built.decode(built.encode(TEXTS[4]))) == TEXTS[4]


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("content", [b"{", b"\xff", json.dumps([1]).encode()])
def test_a_damaged_file_is_a_model_error(tmp_path, name, content):
    byte_level().save(str(tmp_path / "tokenizer.json"))
    (tmp_path / name).write_bytes(content)
    with pytest.raises(hg.ModelError, match="tokenizer"):
        codec.from_folder(tmp_path)


def test_a_lone_surrogate_is_an_input_error():
    with pytest.raises(hg.InputError, match="surrogate at character 2"):
        from_metadata(byte_level_metadata(byte_level())).encode("ab\udcff")


def test_a_missing_or_unfit_library_gives_the_install_command(monkeypatch):
    metadata = byte_level_metadata(byte_level())
    monkeypatch.setattr(tokenizers, "__version__", "1.0.0")
    with pytest.raises(hg.UnsupportedError, match="pip install 'tokenizers<1'"):
        from_metadata(metadata)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(hg.UnsupportedError, match="extra 'llm': run `pip install 'tokenizers<1'"):
        from_metadata(metadata)


def test_a_turn_marker_typed_as_ordinary_is_still_one_token():
    metadata = byte_level_metadata(byte_level())
    tokens = [*metadata["tokenizer.ggml.tokens"], "<end_of_turn>"]
    kinds = [*metadata["tokenizer.ggml.token_type"], 1]
    built = from_metadata(byte_level_metadata(byte_level(), tokens=tokens, token_type=kinds))
    assert built.encode("a<end_of_turn>")[-1] == len(tokens) - 1

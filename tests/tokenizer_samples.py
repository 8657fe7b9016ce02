"""Small trained tokenizers, as their own libraries hold them and as GGUF metadata, and models that say a given text."""

import functools
import io
import itertools
import json

import numpy as np
import sentencepiece
from gguf import TokenType
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from llm_support import SeededModel, Sizes, Weight
from texts import TEXTS

CONTROL = ["<s>", "</s>", "<|turn|>", "<|over|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|over|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


@functools.cache
def byte_level(*patterns, size=700):
    """With no patterns it learns from whole lines, so that its merges cross every place where a text could be cut."""
    tokenizer = Tokenizer(models.BPE())
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([*splits, to_bytes]), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=CONTROL, initial_alphabet=to_bytes.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    return tokenizer


def gguf_keys(**values):
    return {f"tokenizer.ggml.{key}": value for key, value in values.items() if value is not None}


def byte_level_metadata(tokenizer, **changes):
    model = json.loads(tokenizer.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    values = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": tokens,
        "token_type": [int(TokenType.CONTROL if token in CONTROL else TokenType.NORMAL) for token in tokens],
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    return gguf_keys(**values | changes)


@functools.cache
def sentence_piece(add_space=True, user_defined=()):
    """Trained with Llama 2's settings, on text that lacks the emoji and CJK, so that they fall back to bytes."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in TEXTS for line in text.splitlines() if max(line, default="") < "\u2000"),
        model_writer=model,
        model_type="bpe",
        vocab_size=640,
        byte_fallback=True,
        split_digits=True,
        character_coverage=1.0,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        add_dummy_prefix=add_space,
        control_symbols=CONTROL[2:],
        user_defined_symbols=list(user_defined),
        num_threads=1,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def sentence_piece_metadata(processor, user_defined=(), **changes):
    def kind(token):
        tests = {"UNKNOWN": processor.is_unknown, "CONTROL": processor.is_control, "BYTE": processor.is_byte}
        other = "USER_DEFINED" if processor.id_to_piece(token) in user_defined else "NORMAL"
        return int(TokenType[next((name for name, test in tests.items() if test(token)), other)])

    ids = range(len(processor))
    values = {
        "model": "llama",
        "tokens": [processor.id_to_piece(token) for token in ids],
        "scores": [processor.get_score(token) for token in ids],
        "token_type": [kind(token) for token in ids],
    }
    return gguf_keys(**values | changes)


def reciting(vocabulary, script):
    """A model whose next token depends on the last one alone: each of `script`, all different, leads to the next."""
    assert len(set(script[:-1])) == len(script) - 1
    model = SeededModel(Sizes(layers=1, width=64, ffn=64, heads=1, kv_heads=1, vocabulary=vocabulary))
    embedding, head = np.zeros((2, vocabulary, 64))
    embedding[:, -1] = 1
    for place, (token, following) in enumerate(itertools.pairwise(script)):
        embedding[token, place] = head[following, place] = 1
    silent = Weight.of(np.zeros((64, 64)))
    model.weights |= {"blk.0.attn_output.weight": silent, "blk.0.ffn_down.weight": silent}
    model.weights |= {"token_embd.weight": Weight.of(embedding), "output.weight": Weight.of(head)}
    return model


def write_model(model, path, tokenizer, template=TEMPLATE):
    """A GGUF file if the path is named so, and otherwise a folder, with a tokenizer from `byte_level`."""
    if path.suffix == ".gguf":
        return model.write_gguf(path, byte_level_metadata(tokenizer) | {"tokenizer.chat_template": template})
    model.write_safetensors(path)
    tokenizer.save(str(path / "tokenizer.json"))
    (path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "</s>"}))
    return path


def write_saying(path, text, template=TEMPLATE):
    """A model with a token for each byte, which follows a new line with `text`. No byte may come twice."""
    tokenizer = byte_level(size=256 + len(CONTROL) + 1)  # The gguf package cannot write an empty list of merges.
    model = reciting(tokenizer.get_vocab_size(), tokenizer.encode(f"\n{text}").ids)
    return write_model(model, path, tokenizer, template)

"""How each byte-level BPE tokenizer cuts text into words. A GGUF file gives only a name, in tokenizer.ggml.pre."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Splitting:
    patterns: tuple[str, ...]
    """Each cuts what the one before it left."""
    whole_words: bool = False
    """A word that is in the vocabulary is one token, whatever the merges would make of it."""
    composes: bool = False
    """Text is first normalized to NFC."""
    has_bos: bool = False
    """For a file that does not say."""


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _by_letters(number: str) -> tuple[str]:
    return (rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",)


def _by_case(ending: str, number: str) -> tuple[str]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return (rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


_FAMILIES = {
    "gpt-2 phi-2": Splitting((_GPT2,)),
    "smollm starcoder refact": Splitting((_DIGIT, _GPT2)),
    "llama-bpe llama3 llama-v3": Splitting(_by_letters(_THREE_DIGITS), whole_words=True, has_bos=True),
    "dbrx smaug-bpe": Splitting(_by_letters(_THREE_DIGITS)),
    "qwen2 deepseek-r1-qwen": Splitting(_by_letters(_DIGIT), composes=True),
    "tekken": Splitting(_by_case("", _DIGIT), whole_words=True, has_bos=True),
    "gpt-4o": Splitting(_by_case(f"{_CONTRACTION}?", _THREE_DIGITS)),
    "deepseek-coder": Splitting((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", _DIGIT)),
    "default": Splitting((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
}

SPLITTINGS = {name: splitting for names, splitting in _FAMILIES.items() for name in names.split()}

"""LanguageModel's text, chats and arguments, on models that say a given text."""

import ctypes
import functools
import io
import operator
import signal
import sys
import threading

import numpy as np
import pytest

import hotgraph as hg
from hotgraph import _progress
from llm_support import SeededModel, Sizes
from tokenizer_samples import TEMPLATE, reciting, sentence_piece, sentence_piece_metadata, write_saying

REPLY = "Olá, 世🦙!"
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module", params=["model.gguf", "folder"])
def model(request, runtime, tmp_path_factory):
    path = write_saying(tmp_path_factory.mktemp("saying") / request.param, f"{REPLY}<|over|>xyz")
    with hg.LanguageModel(path, device=runtime, context=128) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def seeded_path(tmp_path_factory):
    return SeededModel(Sizes(layers=1)).write_gguf(tmp_path_factory.mktemp("seeded") / "model.gguf")


def test_streams_whole_characters_up_to_the_end_token_of_the_template(model):
    assert list(model.generate("\n")) == list(model.chat(HELLO)) == list(REPLY)


def test_max_tokens_counts_tokens(model):
    assert [list(model.generate("\n", max_tokens=count)) for count in (0, 2)] == [[], ["O", "l"]]


@pytest.mark.parametrize(
    ("stop", "want"), [("á, ", "Ol"), (["🦙", ", "], "Olá"), ("!?", REPLY), (["lá?"], REPLY), ("O", ""), ([], REPLY)]
)
def test_stop_strings(model, stop, want):
    assert "".join(model.generate("\n", stop=stop)) == "".join(model.chat(HELLO, stop=stop)) == want


def test_a_control_token_is_silent_and_may_be_a_stop_string(runtime, tmp_path):
    with hg.LanguageModel(write_saying(tmp_path / "a.gguf", "a<|turn|>b</s>"), device=runtime) as model:
        assert "".join(model.generate("\n")) == "ab"
        assert "".join(model.generate("\n", stop="<|turn|>")) == "a"


def test_sentencepiece_spaces_continue_a_prompt_but_do_not_start_a_reply(runtime, tmp_path):
    processor = sentence_piece()
    script = [processor.piece_to_id("<0x0A>"), *processor.encode("the dog"), processor.eos_id()]
    metadata = sentence_piece_metadata(processor) | {"tokenizer.chat_template": TEMPLATE}
    with hg.LanguageModel(
        reciting(len(processor), script).write_gguf(tmp_path / "a.gguf", metadata), device=runtime
    ) as model:
        assert "".join(model.generate("So\n")) == " the dog"
        assert "".join(model.chat(HELLO)) == "the dog"


def test_a_chats_next_turn_starts_with_what_the_cache_holds(model):
    reply = "".join(model.chat(HELLO))
    cached = model._cached_tokens
    said = model.tokenize(f"<|turn|>user\nHi<|over|>\n<|turn|>assistant\n{reply}<|over|>")
    assert len(said) - 1 <= cached <= len(said)
    turns = [*HELLO, {"role": "assistant", "content": reply}, *HELLO]
    assert model._codec.encode_chat(turns)[: len(said)] == said


def test_starting_a_generation_ends_the_one_before(model):
    first = model.generate("\n")
    assert next(first) == "O"
    second = model.chat(HELLO)
    assert (list(first), "".join(second)) == ([], REPLY)


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": 1.5},
        {"max_tokens": 2**64},
        {"temperature": "1"},
        {"temperature": 1e60},
        {"top_k": True},
        {"top_p": 0},
        {"min_p": 2},
        {"repetition_penalty": float("nan")},
        {"seed": -1},
        {"stop": ""},
        {"stop": [b"x"]},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_at_the_call_and_ends_nothing(model, options):
    running = model.generate("\n")
    for method, argument in ((model.generate, "Hi"), (model.chat, HELLO)):
        with pytest.raises(hg.InputError, match=f"^{next(iter(options))}: expected"):
            method(argument, **options)
    assert "".join(running) == REPLY


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("generate", [1], "expected text as a str, given list"),
        ("generate", "", "prompt is empty"),
        ("generate", "a" * 129, "129 tokens.* 128"),
        ("chat", "Hi", "messages: expected a list"),
        ("chat", [], "messages: expected a list"),
        ("chat", [*HELLO, {"role": "user"}], r"messages\[1\]"),
        ("generate_ids", "Hi", "ids: expected a sequence"),
        ("generate_ids", [1, 2.0], r"ids\[1\]"),
        ("generate_ids", np.ones((1, 2), int), r"ids\[0\]"),
        ("logits", [2**70], r"ids\[0\]: expected a token id from 0 to 261"),
        ("explain", 0, "tokens: expected"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(model, method, argument, message):
    with pytest.raises(hg.InputError, match=message):
        getattr(model, method)(argument)


@pytest.mark.parametrize("options", [{"context": 0}, {"quantize": "q3"}, {"kv_dtype": "int8"}], ids=str)
def test_a_bad_loading_option_is_named(runtime, seeded_path, options):
    with pytest.raises(hg.InputError, match=f"^{next(iter(options))}: expected"):
        hg.LanguageModel(seeded_path, device=runtime, **options)


@pytest.mark.parametrize("kind", ["gguf", "safetensors"])
def test_token_ids_need_no_tokenizer_and_no_extra(runtime, tmp_path, monkeypatch, kind):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    path = getattr(reciting(10, [3, 4, 5, 6]), f"write_{kind}")(tmp_path / "model")
    with hg.LanguageModel(path, device=runtime) as model:
        assert list(model.generate_ids(np.array([3], np.uint8), max_tokens=3)) == [4, 5, 6]
        with pytest.raises(hg.UnsupportedError, match="has no tokenizer"):
            model.generate("Hi")


def test_the_tokenizer_is_found_after_a_change_of_directory(runtime, tmp_path, monkeypatch):
    write_saying(tmp_path / "folder", "ab</s>")
    monkeypatch.chdir(tmp_path)
    with hg.LanguageModel("folder", device=runtime) as model:
        monkeypatch.chdir(tmp_path.parent)
        assert "".join(model.generate("\n")) == "ab"


@pytest.fixture
def interruptible():
    """A process that a script starts in the background ignores SIGINT, and Python then sets no handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_a_prefill_and_leaves_the_model_usable(runtime, seeded_path):
    ids = np.random.default_rng(0).integers(300, size=4000).tolist()
    with hg.LanguageModel(seeded_path, device=runtime) as model:
        want = list(model.generate_ids(ids[:20], max_tokens=5))
        model.reset()
        step = model._native.generate(ids, hg._core.GenerationOptions()).next
        # With no bytecode between the two calls, the signal is still pending when the prefill starts.
        libc = ctypes.CDLL(None)
        calls = [functools.partial(libc["raise"], int(signal.SIGINT)), step]
        with pytest.raises(KeyboardInterrupt):
            list(map(operator.methodcaller("__call__"), calls))
        assert 0 < model._cached_tokens < len(ids)
        assert list(model.generate_ids(ids[:20], max_tokens=5)) == want


def test_other_threads_may_call_in_during_a_prefill(runtime, seeded_path):
    """A prefill takes the GIL between its chunks, so a caller that waited with the GIL would hang both."""
    with hg.LanguageModel(seeded_path, device=runtime) as model:
        results = []
        reader = threading.Thread(target=lambda: results.append(model.logits([7] * 2000)))
        reader.start()
        while reader.is_alive():
            assert model._cached_tokens in (0, 2000)
            runtime.tensor(np.ones(4))
        assert results[0].shape == (2000, model.vocabulary_size)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_load_shows_progress_only_on_a_terminal(runtime, seeded_path, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    hg.LanguageModel(seeded_path, device=runtime).close()
    shown = screen.getvalue()
    assert (shown.startswith("\rloading: ") and shown.endswith(" \r")) if terminal else shown == ""


def test_a_signal_handler_that_calls_back_in_gets_an_error(runtime, seeded_path):
    with hg.LanguageModel(seeded_path, device=runtime) as model:
        step = model._native.generate([7] * 2000, hg._core.GenerationOptions()).next
        calls = [functools.partial(ctypes.CDLL(None)["raise"], int(signal.SIGUSR1)), step]
        before = signal.signal(signal.SIGUSR1, lambda *_: model.close())
        try:
            with pytest.raises(hg.DeviceError, match="signal handler"):
                list(map(operator.methodcaller("__call__"), calls))
        finally:
            signal.signal(signal.SIGUSR1, before)
        assert len(list(model.generate_ids([7], max_tokens=3, ignore_eos=True))) == 3

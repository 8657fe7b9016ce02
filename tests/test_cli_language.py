"""`hotgraph generate`, `chat`, and `bench` on a language model."""

import io
import json
import shlex
import sys

import pytest

import hotgraph as hg
from hotgraph._cli import main
from hotgraph._llm import speed
from llm_support import SeededModel, Sizes
from tokenizer_samples import write_saying


@pytest.fixture
def cli(device, tmp_path, monkeypatch, capsys):
    """Runs a command line on what is `typed`, in a folder that holds the sample models, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    write_saying(tmp_path / "says.gguf", "Olá!<|over|>")
    SeededModel(Sizes(layers=1)).write_gguf(tmp_path / "ids.gguf")

    def call(line, typed="", status=0, terminal=False):
        keyboard = io.StringIO(typed)
        keyboard.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stdin", keyboard)
        try:
            ended = main([*shlex.split(line), "--device", device])
        except SystemExit as stop:
            ended = stop.code
        out, err = capsys.readouterr()
        assert ended == status, err
        return out + err

    return call


def spy(monkeypatch, method):
    """Records the first argument of each call."""
    calls, original = [], getattr(hg.LanguageModel, method)

    def record(model, given, **options):
        calls.append(given)
        return original(model, given, **options)

    monkeypatch.setattr(hg.LanguageModel, method, record)
    return calls


def test_generate(cli):
    assert cli("generate says.gguf 'Hi\n'") == cli("generate says.gguf", typed="Hi\n") == "Olá!\n"
    assert cli("generate says.gguf -n 2 '\n'") == cli("generate says.gguf -p '\n' --stop á --top-k 1") == "Ol\n"
    assert json.loads(cli("generate says.gguf '\n' --json"))["text"] == "Olá!"


def test_a_model_cannot_steer_the_terminal(cli, tmp_path):
    write_saying(tmp_path / "escapes.gguf", "\x1b[2J\x9b\r\x07\t\u200d</s>")
    assert cli("generate escapes.gguf '\n'") == cli("chat escapes.gguf", "Hi\n") == "\\x1b[2J\\x9b\\r\\x07\t\u200d\n"


def test_chat_keeps_its_history_until_reset(cli, monkeypatch):
    chats = spy(monkeypatch, "chat")
    assert cli("chat says.gguf --system Rule", "a\n\nb\n/reset\nc\n/exit\nd\n") == "Olá!\n" * 3
    said = [[message["content"] for message in messages] for messages in chats[-3:]]
    assert said == [["Rule", "a"], ["Rule", "a", "Olá!", "b"], ["Rule", "c"]]


def test_too_long_a_message_ends_only_a_piped_chat(cli):
    typed = f"{'a' * 100}\nHi\n"
    assert "context holds 64" in cli("chat says.gguf -c 64", typed, status=1)
    shown = cli("chat says.gguf -c 64", typed, terminal=True)
    assert "context holds 64" in shown
    assert "Olá!" in shown


def test_ctrl_c_stops_a_reply_and_the_chat_goes_on(cli, monkeypatch):
    def interrupted(model, messages, **options):
        yield f"({len(messages)})"
        raise KeyboardInterrupt

    monkeypatch.setattr(hg.LanguageModel, "chat", interrupted)
    assert "> (1)\n> (3)\n" in cli("chat says.gguf", "a\nb\n", terminal=True)


def test_bench_needs_no_tokenizer(cli):
    report = json.loads(cli("bench ids.gguf -p 8,16 -n 4 -d 0,5 -r 2 --json"))
    assert [test["test"] for test in report["tests"]] == ["pp8", "pp16", "tg4", "pp8 @ d5", "pp16 @ d5", "tg4 @ d5"]
    assert all(len(test["samples"]) == 2 and test["tokens_per_second"] > 0 for test in report["tests"])
    assert cli("bench ids.gguf -p 0 -n 4 -r 1").splitlines()[-1].startswith("tg4 ")


@pytest.mark.parametrize("depth", [0, 6])
def test_every_timed_prefill_finds_only_the_depth_in_the_cache(cli, runtime, monkeypatch, depth):
    with hg.LanguageModel("ids.gguf", device=runtime) as model:
        held = []
        monkeypatch.setattr(runtime, "synchronize", lambda: held.append(model._cached_tokens))
        speed.prefill_rates(model, 10, depth=depth, repetitions=2)
        assert held == [depth] * 3
        speed.decode_rates(model, 10, depth=depth, repetitions=1)
        assert model._cached_tokens == max(depth, 1) + 10


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("generate ids.gguf Hi", 1, "has no tokenizer"),
        ("generate absent.gguf Hi", 1, "absent.gguf"),
        ("generate says.gguf Hi --top-p 2", 1, "top_p: expected"),
        ("generate says.gguf Hi there", 2, "unrecognized arguments: there"),
        ("chat says.gguf --temperature=-1", 1, "temperature: expected"),
        ("bench ids.gguf -p 0 -n 0", 1, "nothing to measure"),
        ("bench ids.gguf -p x", 2, "token counts"),
        ("bench ids.gguf -c 100", 1, "needs a context of 513"),
        ("bench ids.gguf --precision f16", 1, "--precision does not apply"),
        ("bench model.onnx -p 8", 1, "--n-prompt does not apply"),
    ],
)
def test_errors(cli, line, status, message):
    assert message in cli(line, status=status)

"""Where chat templates are found, what they may use, and the end tokens that they imply."""

import datetime
import json
import sys

import pytest

import hotgraph as hg
from hotgraph._llm import codec
from tokenizer_samples import CONTROL, TEMPLATE, byte_level, byte_level_metadata

MESSAGES = [{"role": "user", "content": "<é> {{ 1 }}"}, {"role": "assistant", "content": "b"}]


@pytest.fixture
def folder(tmp_path):
    """Gives the codec of a folder with these settings in its tokenizer_config.json."""

    def read(**settings):
        byte_level().save(str(tmp_path / "tokenizer.json"))
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
        return codec.from_folder(tmp_path)

    return read


@pytest.mark.parametrize(
    ("template", "want"),
    [
        ("{{ messages[0].content }}", "<é> {{ 1 }}"),
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "<é> {{ 1 }}"}'),
        ("{{ [1] | tojson(indent=1) }}{{ [1, 2] | tojson(separators=(',', ':')) }}", "[\n 1\n][1,2]"),
        ("{% for m in messages %}{{ m.role }}{% break %}{% endfor %}", "user"),
        ("a{% generation %}{{ messages[1].content }}{% endgeneration %}c", "abc"),
        ("  {% if add_generation_prompt %}\nyes\n  {% endif %}\n", "yes\n"),
        ("{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ tools is none }}", "<s></s>True"),
    ],
)
def test_what_a_template_may_use(folder, template, want):
    built = folder(chat_template=template, bos_token="<s>", eos_token={"content": "</s>"}, pad_token=None)
    assert built.template.render(MESSAGES) == want


def test_a_template_knows_the_date(folder):
    before = datetime.date.today()
    text = folder(chat_template="{{ strftime_now('%Y-%m-%d') }}").template.render(MESSAGES)
    assert before <= datetime.date.fromisoformat(text) <= datetime.date.today()


def test_the_default_of_several_and_a_file_before_it(folder, tmp_path):
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    assert folder(chat_template=named).template.render(MESSAGES) == "plain"
    (tmp_path / "chat_template.jinja").write_text("file")
    assert folder(chat_template=named).template.render(MESSAGES) == "file"


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        (None, hg.UnsupportedError, "no chat template"),
        ([{"name": "rag", "template": "x"}], hg.UnsupportedError, "no default chat template"),
        (3, hg.ModelError, "expected a string"),
        ("{% if %}", hg.ModelError, "cannot be read"),
        ("{{ raise_exception('roles must\x1b alternate') }}", hg.InputError, r"roles must\\x1b alternate"),
        ("{{ messages.__class__.__name__ }}", hg.ModelError, "SecurityError"),
        ("{{ messages.append(1) }}", hg.ModelError, "SecurityError"),
        ("{% include 'tokenizer.json' %}", hg.ModelError, "template failed"),
    ],
)
def test_a_bad_template_fails_only_a_chat(folder, template, error, message):
    built = folder(chat_template=template)
    assert "".join(built.decode(built.encode("Hello"))) == "Hello"
    with pytest.raises(error, match=message):
        built.encode_chat(MESSAGES)


def test_a_missing_jinja_gives_the_install_command(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(hg.UnsupportedError, match=r"pip install .*jinja2"):
        folder(chat_template=TEMPLATE).encode_chat(MESSAGES)


@pytest.mark.parametrize("template", [TEMPLATE, "{{ bos_token }}" + TEMPLATE])
def test_a_chat_has_one_bos_whether_or_not_a_gguf_files_template_writes_it(template):
    metadata = byte_level_metadata(byte_level(), add_bos_token=True) | {"tokenizer.chat_template": template}
    assert codec.from_gguf(metadata, "model.gguf").encode_chat(MESSAGES)[:2] == [0, CONTROL.index("<|turn|>")]


@pytest.mark.parametrize(
    ("settings", "ends"),
    [({}, []), ({"eos_token": "</s>"}, ["</s>"]), ({"chat_template": TEMPLATE}, ["<|over|>"])],
)
def test_end_tokens_come_from_the_settings_the_template_and_custom(folder, settings, ends):
    assert folder(**settings).end_tokens == {CONTROL.index(name) for name in [*ends, "<|im_end|>"]}

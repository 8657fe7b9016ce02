"""Every code block of the manual is run, or is an excerpt of a tested file, or only builds or installs."""

import re
import shlex

import pytest

from manual import pages
from manual.blocks import PAGES, ROOT, blocks_of, first_missing_piece
from manual.runner import LANGUAGES
from support import run_python
from tools import speed_chart

BUILD_TOOLS = {"cd", "c++", "cc", "cmake", "compute-sanitizer", "export", "make", "pip", "pkg-config"}


def each_block(*marks):
    blocks = [block for page in PAGES for block in blocks_of(page) if not marks or block.mark in marks]
    return pytest.mark.parametrize("block", blocks, ids=str)


@pytest.mark.parametrize(("page", "needs"), pages.cases(slow=False))
def test_the_blocks_run(page, needs, device, tmp_path):
    pages.run_page(page, needs, device, tmp_path)


@each_block()
def test_no_block_escapes(block):
    assert block.mark in (None, "needs", "from", "not run")
    assert block.language in LANGUAGES or block.mark == "from"
    if block.language == "python" and block.runs:
        compile(block.code, block.page, "exec")


@each_block("from")
def test_an_excerpt_is_in_its_file(block):
    assert first_missing_piece(block.code, (ROOT / block.note).read_text(encoding="utf-8")) is None


@each_block("not run")
def test_a_build_command_names_targets_and_extras_that_exist(block):
    assert block.language == "sh"
    targets = re.findall(r"^([a-z][\w-]*):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    extras = re.findall(r"^([\w-]+) = \[", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    commands = [words for line in block.code.replace("\\\n", "").splitlines() if (words := shlex.split(line, True))]
    assert any(command in BUILD_TOOLS for command, *_ in commands)
    for command, *arguments in commands:
        if command == "make":
            assert {word for word in arguments if re.fullmatch(r"\w[\w-]*", word)} <= set(targets)
        if command == "pip":
            assert set(re.findall(r"[\w-]+", " ".join(re.findall(r"\[(.*?)\]", " ".join(arguments))))) <= set(extras)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], file


def test_the_api_reference_is_current():
    done = run_python(ROOT / "tools" / "api_reference.py", "--check")
    assert done.returncode == 0, done.stderr


def test_the_chart_is_current():
    page = speed_chart.PAGE.read_text(encoding="utf-8")
    assert [group.peer for group in speed_chart.groups(page)] == ["PyTorch", "llama.cpp"]
    assert speed_chart.CHART.read_text(encoding="utf-8") == speed_chart.chart(page), "run python tools/speed_chart.py"


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "assert name == 2"), ("sh", "hotgraph no-such-command | cat\ntrue"), ("c", "return 3;")],
)
def test_a_failing_block_fails_its_page(language, code, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nname = 1\n```\n\n```{language}\n{code}\n```\n")
    with pytest.raises(AssertionError, match=r"--- page\.md:6"):
        pages.run_page(page, frozenset(), "cpu", tmp_path)


def test_an_excerpt_must_keep_its_words_and_their_order():
    source = "one\n  two\n\nthree\nfour\n"
    assert first_missing_piece("one\ntwo\n// ...\nfour", source) is None
    for excerpt in ("one\nthree", "four\n...\none", "thre", "hree"):
        assert first_missing_piece(excerpt, source)

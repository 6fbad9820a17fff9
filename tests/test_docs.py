"""The manual's code runs, prints what it shows, and links to things that exist."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of Python, and the block of its output if that comes straight after.
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def run_blocks(text, name, capsys):
    namespace = {"__name__": "__main__"}
    for code, shown in BLOCK.findall(text):
        exec(compile(code, name, "exec"), namespace)
        printed, flags = capsys.readouterr().out, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        if shown:
            assert printed.strip(), f"This block prints nothing:\n{code}"
            assert doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_blocks(page.read_text("utf-8"), page.name, capsys)


@pytest.mark.parametrize(("code", "shown"), [("2", "2"), ("2", "..."), ("print(3)", "2")])
def test_a_block_must_print_what_it_shows(code, shown, capsys):
    with pytest.raises(AssertionError):
        run_blocks(f"```python\n{code}\n```\n\n```text\n{shown}\n```\n", "page", capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_examples_run(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out

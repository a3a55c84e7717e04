"""The code in the manual and the examples runs, and prints what the manual shows."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

import symfit_core as sf

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, block in re.findall(r"```(python|text)\n(.*?)```", page.read_text(), re.DOTALL):
        if kind == "python":
            exec(block, names)
        else:
            assert block in capsys.readouterr().out


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [example.name])
    runpy.run_path(str(example))
    assert "estimate" in capsys.readouterr().out


def test_the_package_docstring():
    assert doctest.testmod(sf) == (0, 3)

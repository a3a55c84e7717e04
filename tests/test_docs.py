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


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    members = [name for kind in (sf.Model, sf.Fit) for name in dir(kind) if name[0] != "_"]
    assert [
        n for n in (*sf.__all__, "Regressor", *members) if not re.search(rf"`{n}\b", page)
    ] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([\w./-]+\.(?:md|png))(?:#([\w-]+))?\)", page.read_text()
    ):
        text = (page.parent / target).read_bytes().decode(errors="ignore").lower()
        headings = [
            re.sub(r"[^\w -]", "", one).replace(" ", "-")
            for one in re.findall("^#+ (.*)", text, re.M)
        ]
        assert not anchor or anchor in headings

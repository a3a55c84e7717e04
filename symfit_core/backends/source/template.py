"""The fixed parts of an exported module, which are text in `templates/`.

A template is Python with three kinds of marks:

- Lines that begin with `##` are notes for its reader, and are left out. The first says what it is
  for, and `## Takes:` lists the names that it needs from other templates or from printed code.
- The lines from `#if feature` or `#if not feature` to `#else` or `#end` are kept only for such a
  model, so that a module holds nothing that its model cannot reach.
- `$NAME` stands for a word that depends on the model.
"""

from __future__ import annotations

import string
from collections.abc import Mapping
from importlib import resources


def template(name: str, features: Mapping[str, bool], words: Mapping[str, str]) -> str:
    """A template's text for a model with these features, with words in place of its `$NAME`s."""
    path = resources.files(__package__).joinpath("templates").joinpath(f"{name}.txt")
    conditions: list[bool] = []
    lines = []
    for line in path.read_text("ascii").splitlines():
        if line.startswith("#if "):
            conditions.append(features[line.split()[-1]] != line.startswith("#if not "))
        elif line == "#else":
            conditions[-1] = not conditions[-1]
        elif line == "#end":
            conditions.pop()
        elif all(conditions) and not line.startswith("##"):
            lines.append(line)
    return string.Template("\n".join(lines).strip()).substitute(words)

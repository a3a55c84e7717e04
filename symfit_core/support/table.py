"""Aligned tables, as text and as HTML."""

from __future__ import annotations

import html
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from symfit_core.support.data import Column, Foreign
from symfit_core.support.errors import require

# Marks an element in which a notebook must not take a dollar sign for mathematics.
PLAIN = 'class="tex2jax_ignore mathjax_ignore"'
# A table is shortened past this many rows, but keeps up to _MOST_SHARED parameters without levels.
_MOST_ROWS, _MOST_SHARED = 60, 200
_FEWEST_PER_FAMILY = 3
# The significant digits of a number: those usually shown, and all that a double can be trusted for.
_USUAL_DIGITS, _MOST_DIGITS = 6, 15
# In this range, criteria such as AIC are compared by their differences, and so keep two decimals.
_WITH_DECIMALS = 1e4, 1e12


def shortlist(names: Iterable[str], remarkable: Collection[str] = ()) -> list[str]:
    """The parameters that a long table shows, in their order.

    The shared ones are kept, and the families of levels take equal parts of the room that is left.
    Within a family, the `remarkable` ones come first.
    """
    names = list(names)
    ordered = sorted(names, key=lambda name: name not in remarkable)
    shared = _evenly([name for name in ordered if "[" not in name], r"\d+", _MOST_SHARED)
    levels = _evenly(
        [name for name in ordered if "[" in name], r"\[.*?\]", _MOST_ROWS - len(shared)
    )
    kept = {*shared, *levels}
    return [name for name in names if name in kept]


def _evenly(names: list[str], index: str, room: int) -> list[str]:
    """About `room` names, taken from each family in turn.

    The names of one family differ only in what matches the pattern `index`.
    """
    counts = Counter[str]()
    turns = {}
    for name in names:
        family = re.sub(index, "", name)
        turns[name] = counts[family]
        counts[family] += 1
    least = sum(min(count, _FEWEST_PER_FAMILY) for count in counts.values())
    return sorted(names, key=turns.__getitem__)[: max(room, min(least, _MOST_SHARED))]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def as_html(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first row is its head. All text is escaped."""

    def line(row: Sequence[str], tag: str) -> str:
        sides = ["left", *["right"] * (len(row) - 1)]
        cells = (
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table {PLAIN}><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


def frame_of(columns: Mapping[str, Column], index: Sequence[str] | None = None) -> Foreign:
    """Some columns as a pandas data frame, whose row labels are `index`."""
    return require("pandas", "frames").DataFrame(dict(columns), index)


class Table(Mapping[str, list[Any]]):
    """Columns by name. It prints aligned, and `to_frame()` gives a pandas data frame."""

    def __init__(self, columns: Mapping[str, Any], footer: str = "") -> None:
        self._columns = {name: list(values) for name, values in columns.items()}
        self._footer = footer

    def __getitem__(self, name: str) -> list[Any]:
        return list(self._columns[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def to_frame(self) -> Foreign:
        """The table as a pandas data frame."""
        return frame_of(self._columns)

    def _cells(self) -> list[list[str]]:
        rows = zip(*self._columns.values(), strict=True)
        return [list(self._columns), *([_cell(value) for value in row] for row in rows)]

    def __repr__(self) -> str:
        lines = aligned(self._cells())
        if self._footer:
            lines.append(self._footer)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        footer = f"<p>{html.escape(self._footer)}</p>" if self._footer else ""
        return as_html(self._cells()) + footer


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return ""
    low, high = _WITH_DECIMALS
    return f"{value:.2f}" if low <= abs(value) < high else f"{value:.{_USUAL_DIGITS}g}"


def with_error(value: float, error: float) -> str:
    """The text "value ± error"."""
    return f"{significant(value, error)} ± {error:.4g}"


def significant(value: float, error: float) -> str:
    """A value as text, with enough digits to show its error's second one, as a time stamp needs."""
    digits = _USUAL_DIGITS
    if 0 < error < math.inf and 0 < abs(value) < math.inf:
        needed = math.log10(abs(value) / error) + 3
        digits = int(min(max(needed, _USUAL_DIGITS), _MOST_DIGITS))
    return f"{value:.{digits}g}"

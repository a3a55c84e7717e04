"""Columns of labels: their levels, and when two spellings are one level."""

from __future__ import annotations

import datetime
import numbers
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from symfit_core.support.data.kinds import Codes, Foreign
from symfit_core.support.data.vectors import (
    as_vector,
    hidden_gaps,
    is_categorical,
    is_missing,
    unwrapped,
)
from symfit_core.support.errors import DataError, warn

# Marks of no width, which files and pasted text carry unseen.
_UNSEEN = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))
# Raised and lowered digits keep their meaning: 10² is not 102.
_NOT_SCRIPTS = re.compile("[^\u00b2\u00b3\u00b9\u2070-\u209f]+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?)?(Z|[+-]\d\d:\d\d)?")
# Pairs of alleles, as in "Aa" and "AaBb", of which one is often rare.
_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+")
_GAPS = re.compile(r"[\s_]")
_DURATION_UNITS = "D", "h", "m", "s", "ms", "us", "ns"
# From here on, a double cannot tell neighbouring whole numbers apart.
_EXACT_INTEGERS = 2**53
# A whole float below this is spelt as an integer. Above, its last digits would be made up.
_SPELT_AS_INTEGER = 1e15
# A mistyped level has at most a fifth of its twin's rows; or a third, if it has only one or two.
_RARE_RATIO = 5
_RARE_RATIO_OF_FEW = 3


def labelled(values: object, name: str, known: Sequence[str] = ()) -> tuple[list[str], Codes]:
    """The levels of a column in order, and each row's place among them; -1 where it is missing.

    Spellings with one `level_key` are one level. A level among the `known` labels, which are
    those of an earlier fit, is given that label.
    """
    distinct, codes = _distinct(values, name)
    if not len(known) and _are_bare_integers(values):
        # They are in order, and each has one spelling. Identifiers may be very many.
        return list(map(str, distinct)), codes
    present = [i for i, item in enumerate(distinct) if not is_missing(item)]
    items = [distinct[i] for i in present]
    labels = [label_of(item) for item in items]
    _check_one_type(items, labels, name)
    keys = [level_key(label) for label in labels]
    # A file may hold a fit that tells two spellings apart, so a known label is a level of its own.
    for i, place in enumerate(places_among(items, known)):
        if place >= 0:
            labels[i] = known[place]
            keys[i] = f"\0{place}"
    # A declared order comes first. Otherwise numbers go by size, and before text.
    declared = places_among(items, _declared_order(values))
    ranks = [
        (place, (0, item) if _is_number(item) else (1, label))
        for place, item, label in zip(declared, items, labels, strict=True)
    ]
    levels: list[str] = []
    places: dict[str, int] = {}
    recode = np.full(len(distinct), -1, np.intp)
    for i in sorted(range(len(items)), key=ranks.__getitem__):
        if keys[i] not in places:
            places[keys[i]] = len(levels)
            levels.append(labels[i])
        recode[present[i]] = places[keys[i]]
    codes = recode[codes]
    if (hidden := hidden_gaps(values)) is not None:
        codes[hidden] = -1
    return levels, codes


def factor(values: object, name: str, known: Sequence[str] = ()) -> tuple[list[str], Codes]:
    """`labelled`, with a warning of any mistyped level in data that are to be fitted."""
    labels, codes = labelled(values, name, known)
    if not len(known):
        for note in twin_notes(name, labels, [codes[codes >= 0]]):
            warn(note)
    return labels, codes


def _distinct(values: Foreign, name: str) -> tuple[list[object], Codes]:
    """The distinct items of a column, and each row's place among them."""
    array = as_vector(
        np.array(values, object) if isinstance(values, list | tuple) else values, name
    )
    if (
        array.dtype.kind == "f"
        and np.isnan(array).any()
        and np.nanmax(abs(array), initial=0) >= _EXACT_INTEGERS
    ):
        # Whole numbers with gaps come to numpy as floats, which would merge long identifiers.
        array = np.array(
            values.to_pylist() if hasattr(values, "to_pylist") else list(values), object
        )
    if array.dtype.kind != "O":
        unique, codes = np.unique(array, return_inverse=True)
        return list(unique), codes
    items = array.tolist()
    try:
        places = {item: i for i, item in enumerate(dict.fromkeys(items))}
    except TypeError:
        raise DataError(f"Column {name!r} must hold one plain label in each row.") from None
    return list(places), np.fromiter(map(places.__getitem__, items), np.intp, len(items))


def _are_bare_integers(values: object) -> bool:
    array = unwrapped(values)
    return type(array) is np.ndarray and array.dtype.kind in "iu"


def _is_number(item: object) -> bool:
    return isinstance(item, numbers.Real) and not isinstance(item, np.timedelta64)


def _check_one_type(items: list[object], labels: list[str], name: str) -> None:
    if len(set(labels)) == len(labels):
        return
    pairs = list(zip(items, labels, strict=True))
    texts = {label for item, label in pairs if isinstance(item, str | bytes)}
    if both := [label for item, label in pairs if label in texts and _is_number(item)]:
        raise DataError(
            f"Column {name!r} holds the level {both[0]} both as a number and as text. "
            "Give it one type, as with .astype(str)."
        )


def holds_labels(values: object) -> bool:
    """Whether a column is categorical, or holds text."""
    if is_categorical(values):
        return True
    array = np.asarray(unwrapped(values)).reshape(-1)
    if array.dtype.kind == "O":
        return any(isinstance(item, str) for item in array)
    return array.dtype.kind in "UST"


def _declared_order(values: Foreign) -> list[str]:
    """The labels of a pandas categorical, a polars enum or an ordered Arrow dictionary."""
    kind: Foreign = getattr(values, "dtype", None)
    if hasattr(getattr(kind, "categories", None), "to_list"):
        return list(map(_spelling, kind.categories.to_list()))
    if hasattr(kind, "pyarrow_dtype"):
        array: Foreign = getattr(values, "array", values)
        values = array.__arrow_array__()
    if not getattr(getattr(values, "type", None), "ordered", False):
        return []
    chunks = values.unify_dictionaries().chunks[:1] if hasattr(values, "chunks") else [values]
    return [_spelling(item) for chunk in chunks for item in chunk.dictionary.to_pylist()]


def _spelling(item: object) -> str:
    """A level as text. Numbers, dates and durations do not show the type that held them."""
    if isinstance(item, str):
        return str(item)
    if (
        isinstance(item, float | np.floating)
        and abs(float(item)) < _SPELT_AS_INTEGER
        and item == int(item)
    ):
        return str(int(item))
    if isinstance(item, datetime.datetime) and item.tzinfo is None:
        item = item.to_numpy() if hasattr(item, "to_numpy") else np.datetime64(item)
    elif isinstance(item, datetime.timedelta):
        item = item.to_numpy() if hasattr(item, "to_numpy") else np.timedelta64(item)
    if isinstance(item, np.datetime64):
        return str(np.datetime_as_string(item, unit="auto"))
    if isinstance(item, np.timedelta64) and np.datetime_data(item.dtype)[0] not in ("Y", "M"):
        rounded = (item.astype(f"m8[{unit}]") for unit in _DURATION_UNITS)
        return str(next((one for one in rounded if one == item), item))
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def label_of(item: object) -> str:
    """A level's name, which does not depend on the type that the table happened to give it."""
    text = _spelling(item)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_UNSEEN))
    return text.rstrip("\0").strip()  # Fixed-width fields are padded with NULs.


def level_key(item: object) -> str:
    """What all spellings of a level share, whatever their Unicode form, or a date's time zone."""
    text = label_of(item)
    if not text.isascii():
        return _NOT_SCRIPTS.sub(lambda part: unicodedata.normalize("NFKC", part[0]), text)
    if match := _DATE.fullmatch(text):
        zone = (match[4] or "").replace("Z", "")
        with suppress(ValueError):
            moment = np.datetime64(text.removesuffix(match[4] or ""))
            if zone:
                minutes = 60 * int(zone[:3]) + int(zone[0] + zone[4:])
                moment -= np.timedelta64(minutes, "m")
            return _spelling(moment)
    return text


def places_among(items: Sequence[object], known: Sequence[str]) -> list[int]:
    """The place of each level among some labels; -1 for one that is not there."""
    if not len(known):
        return [-1] * len(items)
    exact = {label: i for i, label in enumerate(known)}
    places = [exact.get(_spelling(item), -1) for item in items]
    if -1 not in places:
        return places
    by_key = {level_key(label): i for label, i in reversed(exact.items())}
    return [
        place if place >= 0 else exact.get(str(item), by_key.get(level_key(item), -1))
        for item, place in zip(items, places, strict=True)
    ]


def twin_notes(name: str, labels: Sequence[str], codes: Sequence[Codes]) -> Iterator[str]:
    """A remark on each rare level that differs from a common one only in case or inner gaps.

    Case can be meant, as in genotypes, so such levels stay apart. `codes` has the rows' levels.
    """
    folded = [_GAPS.sub("", label.casefold()) for label in labels]
    if len(set(folded)) == len(labels):
        return
    counts = np.bincount(np.concatenate(codes), minlength=len(labels)).tolist()
    twins = defaultdict(list)
    for text, label, count in zip(folded, labels, counts, strict=True):
        if count and not _GENOTYPE.fullmatch(text):
            twins[text].append((count, label))
    for *others, (most, usual) in map(sorted, twins.values()):
        for count, label in others:
            if most >= count * (_RARE_RATIO_OF_FEW if count <= 2 else _RARE_RATIO):
                rows = "rows" if count > 1 else "row"
                yield (
                    f"Column {name!r} has the level {label!r} in {count} {rows}, "
                    f"and {usual!r} in {most}. They are fitted apart: if they are one level, "
                    "spell them alike."
                )

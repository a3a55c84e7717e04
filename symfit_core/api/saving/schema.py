"""The type and range of every field of a saved file. A checksum says nothing of those."""

from __future__ import annotations

import math
import re
import reprlib
from collections.abc import Callable, Collection
from typing import TypeGuard

import numpy as np

from symfit_core.api.saving.encoding import Record
from symfit_core.estimators.likelihood.law import CLOSED, EXACT, OPEN_ABOVE, OPEN_BELOW
from symfit_core.graph.callout import Saved
from symfit_core.graph.node import Node
from symfit_core.language.mixture import MOST_COMPONENTS
from symfit_core.language.statement import PREMISES
from symfit_core.support.data.units import LIBRARIES

# It is given a value and that value's place in the file, and raises a ValueError.
Check = Callable[[object, str], None]

# numpy would make an array of objects of an integer as large as this.
INT64_LIMIT = 2**63
# R² may pass 1 by its rounding error.
_LARGEST_SHARE = 1 + 1e-9
# No count of rows or steps can pass what a double holds exactly.
_MOST_COUNTED = 2**53
# A unit's library will evaluate its text, so a power must be a plain number, and not raised again.
_POWER = re.compile(r"\*\*|\^")
_PLAIN_POWER = re.compile(r"(\*\*|\^) ?-?\d{1,3}(\.\d+)?(?= [*/] |$)")
_LONGEST_UNIT = 200


def require(holds: object, place: str, complaint: str) -> None:
    """Raise for a part of the file that is not as it must be."""
    if not holds:
        raise ValueError(f"{place} {complaint}")


def _refusal(value: object, place: str, wanted: str) -> ValueError:
    return ValueError(f"{place} is {reprlib.repr(value)}, but must be {wanted}")


def _kind(wanted: str, accepts: Callable[[object], bool]) -> Check:
    """A check of one value, which says what is `wanted` unless that is accepted."""

    def check(value: object, place: str) -> None:
        if not accepts(value):
            raise _refusal(value, place, wanted)

    return check


def _real(wanted: str, accepts: Callable[[float], bool]) -> Check:
    return _kind(wanted, lambda value: _is_real(value) and accepts(value))


def _is_real(value: object) -> TypeGuard[float]:
    return type(value) is float or (type(value) is int and abs(value) < INT64_LIMIT)


def _whole(least: int, most: int) -> Check:
    wanted = f"a whole number from {least} to {most:,}"
    return _kind(wanted, lambda value: type(value) is int and least <= value <= most)


def _one_of(choices: Collection[str]) -> Check:
    return _kind(f"one of {list(choices)}", lambda value: type(value) is str and value in choices)


def _array(kind: str, axes: int) -> Check:
    return _kind(
        f"an array of {kind} with {axes} dimension(s)",
        lambda value: isinstance(value, np.ndarray) and (value.dtype, value.ndim) == (kind, axes),
    )


def _either(*checks: Check) -> Check:
    """A check that passes if any of some checks does. The last says what is wrong."""

    def check(value: object, place: str) -> None:
        for one in checks[:-1]:
            try:
                return one(value, place)
            except ValueError:
                continue
        return checks[-1](value, place)

    return check


def _maybe(check: Check) -> Check:
    return lambda value, place: None if value is None else check(value, place)


def _as_list(value: object, place: str) -> list[object]:
    if type(value) is not list:
        raise _refusal(value, place, "a list")
    return value


def _as_object(value: object, place: str) -> Record:
    if type(value) is not dict:
        raise _refusal(value, place, "an object")
    return value


def _list(each: Check, least: int = 0) -> Check:
    def check(value: object, place: str) -> None:
        value = _as_list(value, place)
        require(len(value) >= least, place, f"has fewer than {least} entries")
        for i, entry in enumerate(value):
            each(entry, f"{place}[{i}]")

    return check


def _set(each: Check, least: int = 0) -> Check:
    def check(value: object, place: str) -> None:
        _list(each, least)(value, place)
        value = _as_list(value, place)
        require(len(set(value)) == len(value), place, "has an entry twice")

    return check


def _tuple(*parts: Check) -> Check:
    def check(value: object, place: str) -> None:
        value = _as_list(value, place)
        require(len(value) == len(parts), place, f"must have {len(parts)} entries")
        for i, (part, entry) in enumerate(zip(parts, value, strict=True)):
            part(entry, f"{place}[{i}]")

    return check


def _by_name(each: Check) -> Check:
    def check(value: object, place: str) -> None:
        value = _as_object(value, place)
        for name, entry in value.items():
            _TEXT(name, f"a key of {place}")
            each(entry, f"{place}[{name[:60]!r}]")

    return check


def _record(optional: dict[str, Check] | None = None, /, **required: Check) -> Check:
    """A check of an object's fields. Keys that it does not list are left for later versions."""

    def check(value: object, place: str) -> None:
        value = _as_object(value, place)
        for key, part in (required | (optional or {})).items():
            require(key in value or key not in required, place, f"lacks {key!r}")
            if key in value:
                part(value[key], f"{place}.{key}")

    return check


def _is_unit(text: object) -> bool:
    if type(text) is not str or len(text) > _LONGEST_UNIT:
        return False
    return not _POWER.search(_PLAIN_POWER.sub("", text))


_TEXT = _kind("text", lambda value: type(value) is str)
_FLAG = _kind("true or false", lambda value: type(value) is bool)
_NUMBER = _real("a number", lambda value: True)
_LIMIT = _real("a number or infinite", lambda value: not math.isnan(value))
_FINITE = _real("a finite number", math.isfinite)
_POSITIVE = _real("a positive number", lambda value: 0 < value < math.inf)
_SIZE = _real("0 or more, or NaN", lambda value: not value < 0)
_AMOUNT = _real("a finite number, 0 or more", lambda value: 0 <= value < math.inf)
_SHARE = _real("at most 1, or NaN", lambda value: not value > _LARGEST_SHARE)
_COUNT = _whole(0, _MOST_COUNTED)
_K = _whole(1, MOST_COMPONENTS)
_NAMES = _set(_TEXT)
_VECTOR = _array("float64", 1)
_MATRIX = _array("float64", 2)
_PLACES = _array("int64", 1)
_LABEL = _kind("a level", lambda value: type(value) in (bool, int, float, str) and value == value)


def _numbers(value: object, place: str) -> None:
    """A finite number, or lists, arrays or objects of them: a mixture's start, a spline's knots."""
    if isinstance(value, np.ndarray):
        require(np.isfinite(value).all(), place, "must be finite")
    elif isinstance(value, list | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            _numbers(entry, place)
    elif value is not None and type(value) is not bool:
        _FINITE(value, place)


_NODE_VALUES: dict[str, Check] = {
    "const": _NUMBER,
    "symbol": _TEXT,
    "distribution": _tuple(_TEXT, _list(_TEXT)),
}
# The fields of a call-out's saved form, by their annotations. A node is saved as its place.
_CALLOUT_FIELDS: dict[object, Check] = {
    int: _COUNT,
    float: _NUMBER,
    str: _TEXT,
    tuple[str, ...]: _NAMES,
    tuple[Node, ...]: _list(_COUNT),
}


def _node(value: object, place: str) -> None:
    _tuple(_TEXT, _list(_COUNT), lambda value, place: None)(value, place)
    op, _, own = _as_list(value, place)
    check = _NODE_VALUES.get(str(op), _kind("null", lambda value: value is None))
    if form := Saved.by_tag.get(str(op)):
        check = _record(**{name: _CALLOUT_FIELDS[kind] for name, kind in form.fields().items()})
    check(own, f"{place}[2]")


def _statement(**more: Check) -> Check:
    return _record(
        {"premises": _list(_tuple(_TEXT, _one_of(PREMISES))), **more},
        text=_TEXT,
        response=_COUNT,
        right=_COUNT,
        levels=_list(_tuple(_TEXT, _TEXT)),
        entries=_by_name(_NAMES),
        equations=_list(_TEXT),
    )


_MIXTURE = _record(
    components=_list(_statement(mixture=_kind("absent", lambda value: False)), 1),
    k=_set(_K, 1),
    shared=_list(_TEXT),
    implied=_list(_TEXT),
)
_SIDE = _record(transforms=_by_name(_by_name(_numbers)), categories=_by_name(_set(_LABEL)))
_CODING = _record(
    {"notation": _one_of(["R", "formulaic"]), "truths": _NAMES},
    factors=_NAMES,
    originals=_by_name(_either(_VECTOR, _list(_maybe(_LABEL)))),
    sides=_list(_SIDE, 1),
    references=_by_name(_TEXT),
    orders=_by_name(_set(_LABEL, 1)),
    response=_TEXT,
)
_LINEAR = _record(
    {"aliased": _NAMES},
    formula=_TEXT,
    response=_COUNT,
    terms=_by_name(_COUNT),
    variables=_NAMES,
    left=_set(_TEXT, 1),
    coding=_maybe(_CODING),
)
_MODEL = _record(
    {"linear": _LINEAR, "statements": _list(_statement(mixture=_MIXTURE), 1)},
    params=_NAMES,
    nodes=_list(_node, 1),
)

# A column's name, one number for all rows, or [] for values that are among the rows.
_FOR_ROWS = _maybe(_either(_TEXT, _tuple(), _FLAG, _LIMIT))
_BY_RESPONSE = _either(_by_name(_FOR_ROWS), _FOR_ROWS)
_OPTIONS = _record(
    {
        "start": _by_name(_numbers),
        "fixed": _by_name(_numbers),
        "bounds": _by_name(_maybe(_either(_VECTOR, _list(_maybe(_either(_FLAG, _LIMIT)))))),
        **dict.fromkeys(("sigma", "weights", "counts", "event", "upper"), _BY_RESPONSE),
        **dict.fromkeys(("loss", "missing", "derivatives", "censoring", "covariance"), _TEXT),
        "correlation": _one_of(["AR1"]),
        "loss_scale": _POSITIVE,
        "search": _either(_FLAG, _NUMBER, _TEXT),
        "truncation": _tuple(_BY_RESPONSE, _BY_RESPONSE),
        "bins": _either(_VECTOR, _by_name(_LIMIT), _list(_LIMIT, 2)),
        "penalty": _record(
            strength=_either(_TEXT, _numbers),
            l1_ratio=_AMOUNT,
            on=_maybe(_either(_TEXT, _list(_TEXT))),
            standardize=_either(_whole(0, 1), _FLAG),
            rule=_TEXT,
            folds=_COUNT,
            by=_FOR_ROWS,
        ),
    }
)

_TABLE = _record(
    {"covariance": _maybe(_MATRIX), "numbers": _maybe(_PLACES)},
    columns=_by_name(_VECTOR),
    codes=_by_name(_PLACES),
    scale=_maybe(_AMOUNT),
    dropped=_COUNT,
)
_CENSORING = _set(_one_of([EXACT, CLOSED, OPEN_ABOVE, OPEN_BELOW]))
_ROWS = _record(
    {"misfits": _list(_SIZE, 1)},
    complete=_FLAG,
    levels=_by_name(_set(_TEXT, 1)),
    sampling=_list(_tuple(_CENSORING, _maybe(_LIMIT), _maybe(_LIMIT))),
    tables=_list(_TABLE, 1),
)

_ESTIMATES = {"params": _by_name(_FINITE), "constant": _NAMES, "dense": _FLAG}
_SPARSE = _record(shape=_tuple(_COUNT, _COUNT), starts=_PLACES, columns=_PLACES, values=_VECTOR)
_VARIANCE_FUNCTION = _record(whitener=_MATRIX, scale=_MATRIX, bias=_VECTOR, inflation=_MATRIX)
_RESULT = _record(
    {
        "k": _K,
        "selection": _list(_tuple(_K, _NUMBER, _SIZE, _NUMBER, _TEXT)),
        "calibration": _record(
            {"variance_function": _VARIANCE_FUNCTION},
            degrees=_FINITE,
            root=_either(_MATRIX, _SPARSE),
        ),
    },
    **_ESTIMATES,
    stderr=_by_name(_SIZE),
    root=_either(_MATRIX, _SPARSE),
    flat=_maybe(_VECTOR),
    statistics=_record(
        rank=_COUNT,
        observations=_POSITIVE,
        iterations=_COUNT,
        log_likelihood=_NUMBER,
        estimated=_COUNT,
        scale_is_known=_FLAG,
        sigmas=_list(_SIZE, 1),
        noise_scales=_list(_SIZE),
        explained=_SHARE,
        has_intercept=_FLAG,
        deviance=_NUMBER,
        response_names=_set(_TEXT, 1),
        fixed_names=_NAMES,
        is_quadratic=_FLAG,
        sums_of_squares=_list(_SIZE, 1),
    ),
    notes=_list(_tuple(_TEXT, _FLAG)),
    method=_TEXT,
    verdict=_maybe(_TEXT),
    lost=_NAMES,
    undetermined=_NAMES,
    at_bound=_NAMES,
)
_PENALIZED = _record(
    **_ESTIMATES,
    statistics=_record(
        strength=_AMOUNT,
        df=_SIZE,
        objective=_NUMBER,
        n=_POSITIVE,
        n_dropped=_COUNT,
        rss=_SIZE,
        loglik=_NUMBER,
        r2=_SHARE,
        response_names=_tuple(_TEXT),
    ),
    penalized=_NAMES,
    notes=_list(_TEXT),
    path=_maybe(
        _record(
            strengths=_VECTOR,
            params=_by_name(_VECTOR),
            df=_VECTOR,
            error=_VECTOR,
            stderr=_VECTOR,
        )
    ),
)
_UNITS = _by_name(_tuple(_one_of(LIBRARIES), _kind("a unit", _is_unit)))
_FIT = _record({"units": _UNITS}, model=_MODEL, options=_OPTIONS, rows=_ROWS, result=_record())


def check_fields(content: Record) -> None:
    """Raise a ValueError that names the first field of a wrong type or out of its range."""
    _FIT(content, "fit")
    check = _PENALIZED if "penalized" in content["result"] else _RESULT
    check(content["result"], "fit.result")

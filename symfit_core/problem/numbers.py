"""Checks of the numbers that users give as options."""

from __future__ import annotations

import math
from typing import Any

from symfit_core.support.errors import ModelError


def number(value: Any, what: str) -> float:
    """A real number that is not NaN, or an error that says what it was meant to be."""
    try:
        result = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if math.isnan(result):
        raise ModelError(f"{what} is {value!r}, but must be a number.")
    return result


def finite(value: object, what: str) -> float:
    """A finite number, or an error that says what it was meant to be."""
    result = number(value, what)
    if math.isinf(result):
        raise ModelError(f"{what} is {result}, but must be finite.")
    return result

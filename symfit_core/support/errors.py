"""The errors and the warning that the package raises."""

from __future__ import annotations

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class ModelError(ValueError):
    """The statement of a model, or an option that refers to it, is wrong."""


class DataError(ValueError):
    """The data do not suit the model."""


class ConvergenceError(RuntimeError):
    """A fit did not reach an optimum. `fit` is a `Fit` at the last iterate, or None."""

    def __init__(self, message: str, fit: object = None) -> None:
        super().__init__(message)
        # `Fit` is built on this module, and so cannot be named here.
        self.fit: Any = fit


class NoMemberError(ModelError, AttributeError):
    """A result lacks a member. Being an AttributeError, it lets `hasattr` and completion work."""


class FitWarning(UserWarning):
    """A fit was returned, but it needs attention."""


def warn(text: str) -> None:
    """Raise a `FitWarning` at the user's own line."""
    frame = sys._getframe()
    depth = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("symfit_core."):
        frame = frame.f_back
        depth += 1
    warnings.warn(text, FitWarning, stacklevel=depth)


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of the package's extras, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with the {extra!r} extra. "
            f'In the clone of symfit_core, run: pip install ".[{extra}]"'
        ) from error


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def suggestion(name: str, known: Iterable[object]) -> str:
    """A sentence that offers the known name nearest to `name`, or nothing if none is near."""
    folded = {str(candidate).casefold().strip(): candidate for candidate in known}
    near = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.6)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""

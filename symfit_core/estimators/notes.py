"""The remarks on a fit, and the texts of those that several estimators make."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from symfit_core.problem.dataset import Dataset


class Note(NamedTuple):
    """A remark in a fit's summary. An `urgent` one is also raised as a warning."""

    text: str
    urgent: bool = False


class Overdispersion(NamedTuple):
    """The finding that counts vary more than their distribution allows."""

    # Pearson's chi-square over its degrees of freedom.
    ratio: float
    # The significance of the excess, as a normal deviate.
    deviate: float
    # What the user can do about it, as a sentence.
    cure: str


def left_basin(worse: str) -> Note:
    """The remark that the start led to a worse optimum."""
    return Note(
        f"The fit left the basin of its start, which led to {worse}. "
        "Pass search=False to stay near the start.",
        urgent=True,
    )


def no_maximum(names: str, cause: str) -> Note:
    """The remark that a likelihood has no maximum in some parameters."""
    return Note(
        f"The maximum-likelihood estimate of {names} does not exist: the likelihood keeps rising "
        f"as {cause}. These values are only where the fit stopped, and their errors are infinite. "
        "Simplify the model, add data or set bounds.",
        urgent=True,
    )


def not_determined(names: str, details: str = ".") -> Note:
    """The remark that some parameters are arbitrary."""
    return Note(
        f"The data do not determine {names}{details} Their values are arbitrary, and their errors "
        "infinite. Fix a parameter, simplify the model or add data.",
        urgent=True,
    )


def on_bounds(names: str) -> Note:
    """The remark on parameters at their bounds."""
    return Note(
        f"At a bound: {names}. Such a parameter has no standard error, and the other errors are "
        "conditional on it."
    )


def dropped_rows(dataset: Dataset) -> Iterator[Note]:
    """The remark on rows with missing values, if there were any."""
    if dropped := sum(rows.dropped for rows in dataset.rows):
        rows = "rows" if dropped > 1 else "row"
        yield Note(f"Dropped {dropped} {rows} with missing values.")

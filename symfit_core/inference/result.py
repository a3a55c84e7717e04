"""What every estimator's result offers to `Fit`, to the reports and to further inference."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symfit_core.data import Array, Codes

if TYPE_CHECKING:
    from symfit_core.fitting.dataset import Dataset
    from symfit_core.fitting.definition import Definition
    from symfit_core.fitting.layout import Layout

PHI_NAME = "ar1.phi"


class Note(NamedTuple):
    """`urgent` notes are also raised as warnings."""

    text: str
    urgent: bool = False


class Result(ABC):
    """Estimates as the solver's unknowns. The defaults are those of a likelihood."""

    @property
    @abstractmethod
    def definition(self) -> Definition:
        """The model."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """The names of the unknowns."""

    @property
    @abstractmethod
    def dataset(self) -> Dataset:
        """The rows, which may since have changed."""

    @property
    @abstractmethod
    def theta(self) -> Array:
        """The estimates of the unknowns."""

    @property
    @abstractmethod
    def errors(self) -> Array:
        """The standard errors of the unknowns."""

    @abstractmethod
    def unknowns_covariance(self) -> Array:
        """The covariance of the unknowns."""

    @property
    @abstractmethod
    def undetermined(self) -> Codes:
        """The unknowns that the data do not determine."""

    @property
    @abstractmethod
    def at_bound(self) -> Codes:
        """The unknowns that ended at a bound."""

    @property
    @abstractmethod
    def fixed_names(self) -> list[str]:
        """The parameters that the user held."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """How many parameters the data were used to estimate."""

    @property
    @abstractmethod
    def observations(self) -> float:
        """The number of observations: rows, times their counts, without those of weight 0."""

    @property
    @abstractmethod
    def iterations(self) -> int:
        """How many steps the solver took on the whole data."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """The log-likelihood, with all its constants."""

    @property
    @abstractmethod
    def response_names(self) -> list[str]:
        """One name for each entry of `by_row`."""

    @property
    @abstractmethod
    def by_row(self) -> list[Array]:
        """For each response: its scaled residuals, fitted values and plain residuals."""

    @property
    @abstractmethod
    def sums_of_squares(self) -> list[float]:
        """Each statement's sum of squared residuals."""

    @abstractmethod
    def deviance_residuals(self) -> list[Array]:
        """The signed roots of the rows' deviances."""

    @abstractmethod
    def notes(self) -> Iterator[Note]:
        """The remarks on it, the most serious first."""

    @property
    def constants(self) -> Sequence[float]:
        """The fixed parameters that are no unknowns."""
        return ()

    @property
    def phi(self) -> float | None:
        """The coefficient of AR(1) errors, if the fit has them."""
        return None

    @property
    def freedom(self) -> float:
        """The residual degrees of freedom."""
        return self.observations - self.rank

    @property
    def estimated(self) -> int:
        """How many quantities the information criteria count."""
        return self.rank

    @property
    def scale_is_known(self) -> bool:
        """Whether the errors need no scale from the residuals, so that tests are z tests."""
        return True

    @property
    def sigmas(self) -> list[float]:
        """Each statement's residual standard deviation. A likelihood's is among its parameters."""
        return [math.nan]

    @property
    def explained(self) -> float:
        """R², which a likelihood does not have."""
        return math.nan

    @property
    def has_intercept(self) -> bool:
        """Whether R² is taken about the mean."""
        return True

    @property
    def deviance(self) -> float:
        """NaN without a saturated model."""
        return math.nan

    def pearson_residuals(self) -> list[Array]:
        """The residuals over their standard deviations."""
        return [rows[0] for rows in self.by_row]

    def named(
        self, unknowns: Array, constants: Sequence[float], phi: float | None
    ) -> dict[str, float]:
        """Values by the names that users see, given those of the unknowns and the constants."""
        if self.layout.is_plain:
            named = dict(zip(self.layout.index, unknowns.tolist(), strict=False))
        else:
            # Constant i has the index -1 - i.
            values = [*unknowns.tolist(), *reversed(constants)]
            named = {name: values[i] for name, i in self.layout.index.items()}
        return named if phi is None else named | {PHI_NAME: phi}

    def names_of(self, unknowns: Codes) -> tuple[str, ...]:
        """The names of some unknowns, in the order in which users see them."""
        chosen = set(np.asarray(unknowns).tolist())
        return tuple(name for name, i in self.layout.index.items() if i in chosen)

    def dropped_notes(self) -> Iterator[Note]:
        """The remark on rows with missing values, if there were any."""
        if dropped := sum(rows.dropped for rows in self.dataset.rows):
            yield Note(f"Dropped {dropped} row{'s' * (dropped > 1)} with missing values.")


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

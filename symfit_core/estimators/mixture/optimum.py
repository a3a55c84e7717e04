"""A fitted mixture, and the statistics that follow from it."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.likelihood.responses import method_of
from symfit_core.estimators.mixture.definition import WEIGHT, MixtureDefinition
from symfit_core.estimators.mixture.evaluation import draw, moments
from symfit_core.estimators.mixture.fitted import FittedMixture, SelectionRow
from symfit_core.estimators.mixture.information import Identification, covariance_root
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.estimators.mixture.objective import (
    MixtureObjective,
)
from symfit_core.estimators.mixture.partitioned import objective_of
from symfit_core.estimators.mixture.regularity import DiscardedRun
from symfit_core.estimators.mixture.setting import Setting
from symfit_core.estimators.mixture.surface import MixtureSurface
from symfit_core.estimators.notes import (
    Note,
    dropped_rows,
    left_basin,
    no_maximum,
    not_determined,
    on_bounds,
)
from symfit_core.estimators.optimum import Optimum, Simulator
from symfit_core.problem.dataset import COUNTS, Dataset, Rows
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.objective import RowFit
from symfit_core.problem.options import Options
from symfit_core.problem.sampling import Sampling
from symfit_core.solvers.driver import Bounds
from symfit_core.support.caching import cached_property
from symfit_core.support.data import MOST_COPIED_ROWS, Array, Codes, Mask, changed_data
from symfit_core.support.errors import ModelError, listing

if TYPE_CHECKING:
    from symfit_core.estimators.mixture.estimator import ExpectationMaximisation

# The information is a dense matrix: its memory grows as the square of this, and its time faster.
MOST_UNKNOWNS_FOR_ERRORS = 5_000


def fingerprint(rows: Rows) -> list[int]:
    """A checksum of each column, if they are too large to have been copied from the user's."""
    if rows.count <= MOST_COPIED_ROWS:
        return []
    return [zlib.crc32(values.data) for values in rows.columns.values()]


@dataclass(frozen=True, eq=False)
class MixtureOptimum(Optimum):
    """A regular maximum of a mixture. Its errors take passes, and wait until they are asked for."""

    estimator: ExpectationMaximisation
    setting: Setting
    given_dataset: Dataset
    given_options: Options
    estimates: Array
    # -2 log L, with its constants.
    cost: float
    steps: int
    identification: Identification
    # How far the log-likelihood at the maximum that the start led to lay below this one.
    abandoned: float | None = None
    # A sentence on the tied values onto which most runs collapsed, if they did.
    remark_on_ties: str = ""
    # A run that fits far better, but had a component with too few rows.
    discarded_run: DiscardedRun | None = None
    # The `fingerprint` of the rows when they were fitted.
    digest: list[int] = field(default_factory=list)
    selection: list[SelectionRow] = field(default_factory=list)

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_objective"
        }

    @property
    def definition(self) -> MixtureDefinition:
        """The model."""
        return self.estimator.definition

    @property
    def layout(self) -> MixtureLayout:
        """The names of the unknowns."""
        return self.setting.layout

    @property
    def dataset(self) -> Dataset:
        """The rows, which may since have changed."""
        return self.given_dataset

    @property
    def theta(self) -> Array:
        """The estimates of the unknowns."""
        return self.estimates

    @property
    def sampling(self) -> tuple[Sampling, ...]:
        """How the responses were observed."""
        return (self.setting.sampling,)

    @property
    def iterations(self) -> int:
        """How many steps EM took on the whole data."""
        return self.steps

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood, with all its constants."""
        return -self.cost / 2

    @cached_property
    def observations(self) -> float:
        """The rows, times their counts."""
        return self.given_dataset.rows[0].observations()

    @property
    def options(self) -> Options:
        """The options of the fit."""
        return self.given_options

    @property
    def limits(self) -> Bounds:
        """The bounds of the unknowns."""
        return self.setting.lower, np.where(self.setting.ceiling, math.inf, self.setting.upper)

    def verified_rows(self) -> list[Rows]:
        """The rows, once it is certain that they are still those that were fitted."""
        if fingerprint(self.given_dataset.rows[0]) != self.digest:
            raise changed_data()
        return self.given_dataset.rows

    @cached_property
    def _objective(self) -> MixtureObjective:
        return objective_of(self.setting, self.given_dataset.rows[0])

    def verified_objective(self) -> MixtureObjective:
        """What was maximised, once it is certain that its rows are those that were fitted."""
        self.verified_rows()
        return self._objective

    @cached_property
    def fixed(self) -> Mask:
        """The unknowns that cannot move. A lone loose weight is one: it is what the rest leave."""
        fixed = self.setting.lower == self.setting.upper
        if np.count_nonzero(~(fixed | self.identification.at_bound)[self.layout.weights]) == 1:
            fixed[self.layout.weights] |= ~self.identification.at_bound[self.layout.weights]
        return fixed

    @property
    def fixed_names(self) -> list[str]:
        """The parameters that the user held, or that follow from those."""
        return list(self.names_of(np.flatnonzero(self.fixed)))

    @property
    def at_bound(self) -> Codes:
        """The unknowns that ended at a bound."""
        return np.flatnonzero(self.identification.at_bound)

    @property
    def undetermined(self) -> Codes:
        """The unknowns that the data do not determine."""
        return np.flatnonzero(self.identification.undetermined | self.identification.running)

    @cached_property
    def rank(self) -> int:
        """How many parameters the data were used to estimate. The weights count one less."""
        if (directions := self.identification.directions) is not None:
            return directions.shape[1] + int(self.identification.running.sum())
        loose = ~(self.fixed | self.identification.at_bound)
        return int(loose.sum() - loose[self.layout.weights].any())

    @property
    def information(self) -> str:
        """Where the errors come from."""
        return "empirical" if self.setting.has_kink else "observed"

    def _root(self, sandwich: bool) -> Array:
        root = None
        if self.layout.size <= MOST_UNKNOWNS_FOR_ERRORS:
            root = covariance_root(
                self.verified_objective(),
                self.theta,
                self.identification,
                sandwich,
                self.options.threads,
            )
        return np.full((self.layout.size, 1), math.nan) if root is None else root

    def unknowns_root(self) -> Array:
        """A root of the covariance of the unknowns."""
        return self._root(self.options.covariance == "sandwich")

    @cached_property
    def model_root(self) -> Array:
        """The root that the likelihood itself gives, even if the errors are the sandwich's."""
        return self._root(False) if self.options.covariance == "sandwich" else self.root

    @property
    def null_direction(self) -> Array | None:
        """A change in the unknowns that leaves the fit as it is."""
        return self.identification.flat

    @property
    def divergent(self) -> Codes:
        """The unknowns whose estimates do not exist."""
        return np.flatnonzero(self.identification.running)

    @cached_property
    def errors(self) -> Array:
        """The standard errors of the unknowns."""
        errors: Array = np.linalg.norm(self.root, axis=1)
        errors[self.fixed] = 0
        errors[self.at_bound] = math.nan
        errors[self.undetermined] = math.inf
        return errors

    @property
    def response_names(self) -> list[str]:
        """One name for each response."""
        laws = self.definition.laws[0]
        return self.definition.responses if len(laws) == 1 else [str(law.response) for law in laws]

    @cached_property
    def row_fits(self) -> list[RowFit]:
        """For each response: its Pearson residuals, the mixture's means and its plain residuals."""
        rows = self.rows_in_memory()[0]
        fitted = moments(self.setting, rows, self.theta)
        result = []
        for law, (mean, variance) in zip(self.definition.laws[0], fitted, strict=True):
            residuals = law.observed(rows.columns) - mean
            result.append(RowFit(residuals / np.sqrt(variance), mean, residuals))
        return result

    @property
    def sums_of_squares(self) -> list[float]:
        """The sum of the squared differences between the responses and the mixture's means."""
        counts = self.given_dataset.rows[0].columns.get(COUNTS, 1.0)
        # A row of count 0 may lie where the mean is not defined.
        squares = [np.sum(counts * fit.residuals**2, where=counts > 0) for fit in self.row_fits]
        return [float(sum(squares))]

    def deviance_residuals(self) -> list[Array]:
        """Raise, since a mixture has no saturated model."""
        raise ModelError("A mixture has no deviance residuals. Use pearson_residuals.")

    @property
    def mixture(self) -> FittedMixture:
        """The components, and the classification of rows by them."""
        return FittedMixture(self, self.setting, self.selection)

    @property
    def method(self) -> str:
        """The number of components, how the responses were observed, and the kind of errors."""
        kind = "sandwich" if self.options.covariance == "sandwich" else self.information
        return method_of(f"Maximum likelihood by EM, k = {self.layout.k}", self, kind)

    def surface(self) -> MixtureSurface:
        """The conditional maxima on which profiles rest."""
        return MixtureSurface(self)

    def simulator(self, k: int) -> Simulator:
        """What draws from the fitted mixture."""
        rows = self.rows_in_memory()[k]

        def simulated(count: int, generator: np.random.Generator) -> list[Array]:
            repeated = rows.take(np.tile(np.arange(rows.count), count))
            drawn = draw(self.setting, repeated, self.theta, generator)
            return [values.reshape(count, -1) for values in drawn]

        return simulated

    def warnings(self) -> Iterator[str]:
        """The texts of the urgent notes, which need no further pass over the data."""
        return (note.text for note in self._urgent_notes())

    def _urgent_notes(self) -> Iterator[Note]:
        for text in doubts_about_experiments(self.definition, self.dataset):
            yield Note(text, urgent=True)
        if self.abandoned is not None:
            lower = f"a log-likelihood {self.abandoned:.4g} below the one that a search found"
            yield left_basin(lower if self.abandoned < math.inf else "no regular maximum")
        if self.discarded_run:
            yield Note(self.discarded_run.text, urgent=True)
        if self.remark_on_ties:
            yield Note(
                f"Most runs collapsed onto tied values.{self.remark_on_ties} This is the best "
                "regular maximum, but it may describe the data poorly. Add a point mass, as in "
                "Mixture(['y ~ 0', ...]), or give rounded values as intervals (upper= or bins=).",
                urgent=True,
            )
        if names := self.names_of(np.flatnonzero(self.identification.running)):
            yield no_maximum(listing(names), "an argument nears infinity or the edge of its range")
        if names := self.names_of(np.flatnonzero(self.identification.undetermined)):
            yield not_determined(listing(names))

    def notes(self) -> Iterator[Note]:
        """The remarks on it, the most serious first."""
        yield from self._urgent_notes()
        if self.layout.size > MOST_UNKNOWNS_FOR_ERRORS:
            yield Note(
                f"With more than {MOST_UNKNOWNS_FOR_ERRORS:,} parameters, no errors are computed."
            )
        elif np.isnan(self.root).any():
            yield Note(
                "The likelihood is flat in some direction at its maximum, so there are no errors. "
                "Use fewer components."
            )
        if len(self.at_bound):
            yield on_bounds(listing(self.names_of(self.at_bound)))
        if len(self.selection) > 1 and self.layout.k == self.selection[-1].k:
            yield Note(
                f"BIC is lowest at the largest k tried, {self.layout.k}: try more components."
            )
        if self.setting.sampling.is_truncated:
            yield Note(
                f"Each {WEIGHT} is a share of the values within the truncation, or the bins."
            )
        yield from dropped_rows(self.dataset)

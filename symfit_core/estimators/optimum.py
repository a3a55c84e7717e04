"""Where a fit ended: what every estimator gives to `Fit`, to reports and to inference.

The *unknowns* are what the solver moves, in the order of a `Layout`. The *point* is the unknowns
followed by any `extras`, and is all that has an error. The *constants* are the fixed parameters
that are no unknowns. A *root* is a matrix whose product with its transpose is a covariance.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symfit_core.estimators.curves import Curve, Response
from symfit_core.estimators.notes import Note, Overdispersion
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Matrix
from symfit_core.support.errors import ModelError
from symfit_core.support.table import Table

if TYPE_CHECKING:
    from symfit_core.estimators.calibration import Calibration
    from symfit_core.estimators.estimator import Estimator
    from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum
    from symfit_core.estimators.mixture.fitted import FittedMixture
    from symfit_core.estimators.surface import Surface
    from symfit_core.estimators.variance_function import VarianceFunction
    from symfit_core.problem.dataset import Dataset, Rows
    from symfit_core.problem.definition import Definition
    from symfit_core.problem.layout import Layout
    from symfit_core.problem.objective import Objective, RowFit
    from symfit_core.problem.options import Options
    from symfit_core.problem.sampling import Sampling
    from symfit_core.solvers.driver import Bounds

# Given a count and a generator, so many new sets of each of a statement's responses, one to a row.
Simulator = Callable[[int, np.random.Generator], list[Array]]


class Extra(NamedTuple):
    """An estimate that is no unknown of the solver, and is independent of those."""

    value: float
    stderr: float


class Optimum(ABC):
    """Estimates with their errors, statistics and notes.

    Users never see a value change. Only `LoadedOptimum.restored` writes any: it puts the saved
    estimates into a new fit, before it hands that out.

    Its members come in four parts:

    1. What a new estimator must supply.
    2. What it may change. The defaults suit a likelihood, whose scale is among its parameters.
    3. What is derived from those, once for all estimators.
    4. What inference and reports ask. A default that cannot answer raises an error that says so.

    What takes a pass over the rows is worked out when it is first asked for.
    """

    # 1. What a new estimator must supply.

    # What made it, and what refits it.
    estimator: Estimator

    @property
    @abstractmethod
    def options(self) -> Options:
        """The options of the fit."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """The names of the unknowns."""

    @property
    @abstractmethod
    def limits(self) -> Bounds:
        """The bounds of the unknowns."""

    @property
    @abstractmethod
    def dataset(self) -> Dataset:
        """The rows, which may since have changed."""

    @abstractmethod
    def verified_rows(self) -> list[Rows]:
        """Each statement's rows, once it is certain that they are still those that were fitted.

        On a cluster they are only a sample, whose `mapped` reaches the rest. A fit that was saved
        without data has two that stand for their range. `rows_in_memory` refuses both.
        """

    @property
    @abstractmethod
    def theta(self) -> Array:
        """The estimates of the unknowns."""

    @property
    @abstractmethod
    def errors(self) -> Array:
        """The standard errors of the unknowns."""

    @abstractmethod
    def unknowns_root(self) -> Matrix:
        """A root of the covariance of the unknowns."""

    @property
    @abstractmethod
    def fixed_names(self) -> list[str]:
        """The parameters that the user held."""

    @property
    @abstractmethod
    def at_bound(self) -> Codes:
        """The unknowns that ended at a bound."""

    @property
    @abstractmethod
    def undetermined(self) -> Codes:
        """The unknowns that the data do not determine."""

    @property
    @abstractmethod
    def null_direction(self) -> Array | None:
        """A change in the unknowns that leaves the fit as it is, if there is one.

        A function of undetermined unknowns is estimable if it is constant along this.
        """

    @property
    @abstractmethod
    def divergent(self) -> Codes:
        """The undetermined unknowns that no null direction explains, such as one that ran off."""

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
    def sums_of_squares(self) -> list[float]:
        """Each statement's sum of squared residuals."""

    @property
    @abstractmethod
    def row_fits(self) -> list[RowFit]:
        """For each response, its fitted values and residuals."""

    @abstractmethod
    def deviance_residuals(self) -> list[Array]:
        """For each response, the signed roots of the rows' deviances."""

    @abstractmethod
    def notes(self) -> Iterator[Note]:
        """The remarks on it, the most serious first."""

    # 2. What an estimator may change.

    # A loaded fit's verdict on its Wald intervals: "" if they passed. None has it worked out.
    recorded_verdict: str | None = None

    @property
    def method(self) -> str:
        """The estimator and its variant in words, as the first line of the summary."""
        return type(self.estimator).__name__

    @property
    def converged(self) -> bool:
        """Whether the solver arrived. If not, the estimates are only its last iterate."""
        return True

    def failure(self) -> str | None:
        """Why this is no optimum after all, if it is none."""
        return None

    def warnings(self) -> Iterator[str]:
        """The texts of the urgent notes. Every fit asks, so it pays to answer without a pass."""
        return (note.text for note in self.notes() if note.urgent)

    def overdispersions(self) -> list[Overdispersion]:
        """The figures behind any warning of overdispersion, for a batch to sum up."""
        return []

    @property
    def response_names(self) -> list[str]:
        """The name of each response. Only a multivariate statement has more than one."""
        return self.definition.responses

    @property
    def sampling(self) -> tuple[Sampling, ...]:
        """For each statement of a likelihood, how its responses were observed."""
        return self.dataset.sampling or self.definition.plain_sampling

    @property
    def constants(self) -> Sequence[float]:
        """The values of the fixed parameters that are no unknowns."""
        return ()

    @property
    def extras(self) -> Mapping[str, Extra]:
        """What was estimated beside the unknowns, by name, such as the coefficient of AR(1)."""
        return {}

    @property
    def mixture(self) -> FittedMixture | None:
        """The components, if the model is a mixture."""
        return None

    @property
    def parameter_count(self) -> int:
        """How many estimates the information criteria count."""
        return self.rank

    @property
    def scale_is_known(self) -> bool:
        """Whether the errors need no scale from the residuals, beyond any among the parameters."""
        return True

    @property
    def sigmas(self) -> list[float]:
        """Each statement's residual standard deviation, as it is reported."""
        return [math.nan]

    @property
    def noise_scales(self) -> list[float]:
        """For each mean function, the deviation at weight 1 that the standard errors assume."""
        return []

    @property
    def r_squared(self) -> float:
        """The share of the variance that the fit explains."""
        return math.nan

    @property
    def has_intercept(self) -> bool:
        """Whether R² is taken about the mean."""
        return True

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's distance from a saturated model's; NaN without one."""
        return math.nan

    def pearson_residuals(self) -> list[Array]:
        """For each response, the residuals over their standard deviations."""
        return [fit.scaled_residuals for fit in self.row_fits]

    @property
    def model_root(self) -> Matrix:
        """The root that the objective itself gives, even if the errors are the sandwich's."""
        return self.root

    @cached_property
    def calibration(self) -> Calibration | None:
        """For a normal likelihood, the covariance and df that give least squares' t intervals."""
        return None

    @cached_property
    def variance_function(self) -> VarianceFunction | None:
        """What gives each quantity its own degrees of freedom, if the scale differs among rows."""
        return None

    # 3. What is derived from those.

    @property
    def definition(self) -> Definition:
        """The model."""
        return self.estimator.definition

    def rows_in_memory(self) -> list[Rows]:
        """`verified_rows` for what needs each row at hand. It is an error if they are elsewhere."""
        if any(rows.is_sample for rows in self.dataset.rows):
            raise ModelError(
                "This needs every row in memory, but the fit's rows are in Dask partitions. "
                "Apply fit.predict to each partition, or fit a part of the data in memory."
            )
        return self.verified_rows()

    @cached_property
    def point(self) -> Array:
        """The unknowns, then the extras."""
        values = [extra.value for extra in self.extras.values()]
        return np.append(self.theta, values) if values else self.theta.copy()

    @cached_property
    def point_errors(self) -> Array:
        """The standard errors of `point`."""
        errors = [extra.stderr for extra in self.extras.values()]
        return np.append(self.errors, errors) if errors else self.errors

    @cached_property
    def root(self) -> Matrix:
        """A root of the covariance of `point`."""
        count = len(self.extras)
        if not count:
            return self.unknowns_root()
        root = np.pad(self.unknowns_root(), (0, count))
        root[-count:, -count:] = np.diag(self.point_errors[-count:])
        return root

    @cached_property
    def index(self) -> Mapping[str, int]:
        """Each parameter's place in `with_constants(point)`: negative for a constant."""
        places = {name: i for i, name in enumerate(self.extras, self.layout.size)}
        return self.layout.index | places if places else self.layout.index

    def with_constants(self, points: Array) -> Array:
        """A point, or one in each column, followed by the constants in reverse order.

        `index` gives constant j the place -1 - j, which then holds however many extras there are.
        """
        if not len(self.constants):
            return points
        constants = np.multiply.outer(np.flip(self.constants), np.ones(points.shape[1:]))
        return np.concatenate([points, constants])

    def by_name(self, point: Array, constants: Sequence[float]) -> dict[str, float]:
        """Values by the names that users see, given those of `point` and of the constants."""
        values = [*point.tolist(), *reversed(constants)]
        return {name: values[i] for name, i in self.index.items()}

    def errors_by_name(self, errors: Array) -> dict[str, float]:
        """Errors of `point` by the names that users see, with 0 for each constant."""
        return self.by_name(errors, [0.0] * len(self.constants))

    def names_of(self, unknowns: Codes) -> tuple[str, ...]:
        """The names of some unknowns, in the order in which users see them."""
        chosen = set(np.asarray(unknowns).tolist())
        return tuple(name for name, i in self.layout.index.items() if i in chosen)

    @property
    def residual_df(self) -> float:
        """The residual degrees of freedom."""
        return self.observations - self.rank

    @property
    def interval_root(self) -> Matrix:
        """The root that intervals and tests rest on."""
        return self.root if self.calibration is None else self.calibration.root

    @cached_property
    def interval_errors(self) -> Array:
        """The errors of `point` that intervals and tests rest on."""
        errors = self.point_errors
        if self.calibration is None:
            return errors
        root = self.calibration.root
        return np.where(np.isfinite(errors), np.sqrt((root * root).sum(axis=1)), errors)

    @property
    def interval_df(self) -> float:
        """The degrees of freedom of the t distribution of intervals and tests; infinite for z."""
        if self.calibration is not None:
            return self.calibration.degrees
        return math.inf if self.scale_is_known else self.residual_df

    def interval_df_along(self, gradients: Matrix) -> Array | float:
        """`interval_df` for quantities with a gradient in each row; one number if they share it."""
        if self.variance_function is None:
            return self.interval_df
        samples = self.variance_function.samples(gradients, self.observations, self.interval_df)
        return samples.degrees

    @property
    def has_independent_rows(self) -> bool:
        """Whether no errors are correlated, so that rows may be drawn or pooled one by one."""
        has_matrix = any(rows.covariance is not None for rows in self.dataset.rows)
        return self.options.correlation is None and not has_matrix

    @property
    def curves(self) -> dict[str, Curve]:
        """Each response as a function of new rows, by name."""
        # An optimum that kept its curves would be a cycle, and hold its rows until a collection.
        return {one.name: Curve(optimum=self, **vars(one)) for one in self._responses}

    @cached_property
    def _responses(self) -> list[Response]:
        return self.estimator.responses(self)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "_responses"}

    @property
    def component_count(self) -> int:
        """How many components the response's distribution has: 1, unless it is a mixture."""
        return 1 if self.mixture is None else self.mixture.k

    @property
    def component_weights(self) -> Array:
        """The weight of each component."""
        return np.ones(1) if self.mixture is None else self.mixture.weights

    def component_values(self) -> list[dict[str, float]]:
        """For each component, its parameters as its statement names them."""
        if self.mixture is None:
            return [self.by_name(self.point, self.constants)]
        return [values for values, _ in self.mixture.components()]

    def component_labels(self) -> Codes:
        """For each row of the first statement, the number of its most probable component."""
        if self.mixture is None:
            return np.zeros(self.rows_in_memory()[0].count, np.intp)
        return self.mixture.own_classification.labels

    # 4. What inference and reports ask.

    @property
    def restored(self) -> Optimum:
        """This optimum, able to answer what needs its rows. A loaded one must be fitted again."""
        return self

    @property
    def is_quadratic(self) -> bool:
        """Whether its profiles are those that Wald's intervals assume."""
        return False

    def surface(self) -> Surface:
        """The conditional fits on which profiles rest, with a solver of their own."""
        raise ModelError('This kind of fit has no profiles. Use method="wald".')

    def simulator(self, k: int) -> Simulator:
        """What draws the responses of statement k anew, at the estimates and the fitted rows."""
        raise ModelError('This kind of fit cannot be simulated. Use kind="case".')

    @property
    def single_run_objective(self) -> Objective | None:
        """Its objective, if one run of the solver would refit it. The bootstrap compiles that."""
        return None

    def whitened_residuals(self) -> list[Array]:
        """For each response, its residuals as independent values of variance 1."""
        return self.pearson_residuals()

    def leverage(self) -> list[Array]:
        """For each response, how far each fitted value follows its own row."""
        return [curve.leverage() for curve in self.curves.values()]

    def as_least_squares(self, question: str, instead: str) -> LeastSquaresOptimum:
        """This optimum if it is of least squares; else refuse `question`, and advise `instead`."""
        raise ModelError(
            f"{question} belongs to least squares, and has no meaning for a distribution. {instead}"
        )

    def summary_tables(self) -> list[Table]:
        """Any tables that the summary shows after the estimates, such as the choice of k."""
        mixture = self.mixture
        return [mixture.selection_table()] if mixture and len(mixture.selection) > 1 else []

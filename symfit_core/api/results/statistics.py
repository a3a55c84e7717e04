"""The values of a `Fit`: estimates, errors, statistics, and what it has for each row."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from symfit_core.estimators import statistics
from symfit_core.estimators.estimator import Quick, whole_optimum
from symfit_core.estimators.mixture.fitted import FittedMixture
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference import assumptions
from symfit_core.inference.hypotheses import wald_statistics
from symfit_core.inference.quantiles import lower_tail
from symfit_core.inference.quantities import parameter
from symfit_core.problem.covariance import dense
from symfit_core.problem.options import Options
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import NoMemberError
from symfit_core.support.table import Table
from symfit_core.support.values import Component, OneOrEach, Values, frozen

if TYPE_CHECKING:
    from symfit_core.api.model import Model


class FitValues:
    """The part of a `Fit` that is values. Its methods are in `Fit` itself."""

    model: Model

    def __init__(self, model: Model, optimum: Optimum | Quick) -> None:
        # `__setattr__` refuses, and a cached property gives way to what is already here.
        known = self.__dict__
        known["model"] = model
        if isinstance(optimum, tuple):
            known["_quick"] = optimum
            names, estimates, errors, _ = optimum
            # zip's keyword would cost a hundredth of a small fit.
            known["params"] = Values(zip(names, estimates))  # noqa: B905
            known["stderr"] = Values(zip(names, errors))  # noqa: B905
        else:
            known["_optimum"] = optimum

    @cached_property
    def _optimum(self) -> Optimum:
        """A fit from a shortcut makes its optimum only when more than estimates are wanted."""
        return whole_optimum(self.__dict__["_quick"])

    @cached_property
    def _options(self) -> Options:
        return self._optimum.options

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.model, self._optimum)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Fit cannot be changed, so {name!r} cannot be set.")

    @cached_property
    def params(self) -> dict[str, float]:
        """The estimates by name, fixed parameters included."""
        return Values(self._optimum.by_name(self._optimum.point, self._optimum.constants))

    @cached_property
    def stderr(self) -> dict[str, float]:
        """The standard errors by name.

        They are 0 for a fixed parameter and infinite for one that the data do not determine. They
        are NaN at a bound, for the place of a jump, and without residual degrees of freedom.
        """
        optimum = self._optimum
        return Values(optimum.errors_by_name(optimum.point_errors))

    @cached_property
    def cov(self) -> Array:
        """The covariance matrix of the estimates, in the order of `params`."""
        optimum = self._optimum
        places = np.array(list(optimum.index.values()), np.intp)
        unknown = np.flatnonzero(places >= 0)
        errors = np.array(list(self.stderr.values()))
        matrix = np.zeros((len(errors), len(errors)))
        with np.errstate(over="ignore", invalid="ignore"):
            root = optimum.root[places[unknown]]
            matrix[np.ix_(unknown, unknown)] = dense(root @ root.T)
            matrix[~np.isfinite(errors)] = matrix[:, ~np.isfinite(errors)] = math.nan
            np.fill_diagonal(matrix, errors**2)
        return frozen(matrix)

    @cached_property
    def corr(self) -> Array:
        """The correlation matrix of the estimates, in the order of `params`.

        A parameter without a finite, positive error has NaN in its row and its column.
        """
        optimum = self._optimum
        places = np.array(list(optimum.index.values()), np.intp)
        errors = np.array(list(self.stderr.values()))
        ordinary = np.flatnonzero((errors > 0) & np.isfinite(errors))
        # The root is scaled first, since `cov` may overflow or underflow in extreme units.
        root = dense(optimum.root[places[ordinary]]) / errors[ordinary, None]
        matrix = np.full((len(errors), len(errors)), math.nan)
        matrix[np.ix_(ordinary, ordinary)] = np.clip(root @ root.T, -1, 1)
        matrix[ordinary, ordinary] = 1
        return frozen(matrix)

    @cached_property
    def p_values(self) -> dict[str, float]:
        """Two-sided Wald tests that each parameter is 0; NaN if it has no finite, positive error.

        They are by t where the scale of normal errors is estimated, and otherwise by z.
        """
        sizes = np.abs(list(wald_statistics(self._optimum).values()))
        optimum = self._optimum
        degrees: float | Array = optimum.interval_df
        if optimum.variance_function is not None:
            degrees = np.array([parameter(optimum, name).degrees for name in self.params])
        tails = lower_tail(-sizes, degrees)
        return Values(zip(self.params, (2 * tails).tolist(), strict=True))

    def _by_response(self, values: Sequence[object]) -> OneOrEach:
        responses = self._optimum.response_names
        return values[0] if len(values) == 1 else Values(zip(responses, values, strict=True))

    def _columns(self, arrays: Iterable[Array]) -> OneOrEach:
        return self._by_response([frozen(array) for array in arrays])

    @property
    def n(self) -> float:
        """The number of observations: the rows used, times their `counts`."""
        return _whole(self._optimum.observations)

    @property
    def n_dropped(self) -> int:
        """How many rows `missing="drop"` left out."""
        return sum(rows.dropped for rows in self._optimum.dataset.rows)

    @property
    def df_resid(self) -> float:
        """The observations, less the parameters that were estimated from them."""
        return _whole(self._optimum.residual_df)

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares, which is chi-square if `sigma` was given."""
        return sum(self._optimum.sums_of_squares)

    @property
    def sigma(self) -> OneOrEach:
        """The standard deviation of a residual of weight 1: sqrt(rss/df_resid).

        It is the robust scale under a `loss`, and the marginal one with AR(1) errors.
        """
        return self._by_response(self._optimum.sigmas)

    @property
    def r2(self) -> float:
        """The weighted share of variance explained; about 0 if a linear model has no intercept."""
        return self._optimum.r_squared

    @property
    def adj_r2(self) -> float:
        """`r2`, adjusted for the number of parameters."""
        means = len(self._optimum.dataset.rows) if self._optimum.has_intercept else 0
        return float(statistics.adjusted_r_squared(self.r2, self.n, means, self.df_resid))

    @property
    def loglik(self) -> float:
        """The log-likelihood; for least squares, that of normal errors. NaN for a robust fit."""
        return self._optimum.log_likelihood

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts an estimated scale as a parameter."""
        return float(statistics.aic(self.loglik, self._optimum.parameter_count))

    @property
    def aicc(self) -> float:
        """AIC with the correction for a small sample."""
        return float(statistics.aicc(self.loglik, self._optimum.parameter_count, self.n))

    @property
    def bic(self) -> float:
        """Schwarz's criterion, which counts an estimated scale as a parameter."""
        return float(statistics.bic(self.loglik, self._optimum.parameter_count, self.n))

    @property
    def fitted(self) -> OneOrEach:
        """The mean at the estimates, for each row that was used."""
        return self._columns(fit.fitted for fit in self._optimum.row_fits)

    @property
    def residuals(self) -> OneOrEach:
        """The response minus `fitted`, unweighted."""
        return self._columns(
            np.where(np.isfinite(fit.fitted), fit.residuals, -fit.fitted)
            for fit in self._optimum.row_fits
        )

    @property
    def deviance(self) -> float:
        """As R's `glm` gives it, and `rss` for least squares. NaN without a saturated model."""
        return self._optimum.deviance

    @property
    def pearson_residuals(self) -> OneOrEach:
        """The residuals over their standard deviations, or times their root weights."""
        return self._columns(self._optimum.pearson_residuals())

    @property
    def deviance_residuals(self) -> OneOrEach:
        """The signed root of each row's share of the deviance, without its counts."""
        return self._columns(self._optimum.deviance_residuals())

    @cached_property
    def leverage(self) -> OneOrEach:
        """How far each fitted value follows its own response: the diagonal of the hat matrix."""
        return self._columns(self._optimum.restored.leverage())

    @cached_property
    def standardized_residuals(self) -> OneOrEach:
        """Each residual over its own standard deviation, its leverage allowed for."""
        return self._columns(assumptions.standardized_residuals(self._optimum.restored))

    @cached_property
    def cooks_distance(self) -> OneOrEach:
        """How far leaving out each row would move the fit. Above about 1, it decides the fit."""
        return self._columns(assumptions.cooks_distance(self._optimum.restored))

    @property
    def iterations(self) -> int:
        """How many steps the solver took on the whole data."""
        return self._optimum.iterations

    @property
    def unidentifiable(self) -> tuple[str, ...]:
        """The parameters that the data do not determine. `notes` says what they do determine."""
        return self._optimum.names_of(self._optimum.undetermined)

    @property
    def at_bound(self) -> tuple[str, ...]:
        """The parameters that ended at one of their bounds."""
        return self._optimum.names_of(self._optimum.at_bound)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Everything about the fit that a reader of its numbers should know."""
        return tuple(note.text for note in self._optimum.notes())

    @cached_property
    def _fitted_mixture(self) -> FittedMixture | None:
        return self._optimum.mixture

    def _mixture(self, member: str) -> FittedMixture:
        if self._fitted_mixture is None:
            raise NoMemberError(f"Only the fit of an sf.Mixture has {member}.")
        return self._fitted_mixture

    @property
    def weights(self) -> Array:
        """A mixture's weights, which add up to 1."""
        return frozen(self._mixture("weights").weights.copy())

    @cached_property
    def components(self) -> tuple[Component, ...]:
        """For each of a mixture's components, its parameters as its statement names them."""
        found = []
        for values, arrays in self._mixture("components").components():
            component = Component(values)
            component.arrays = {name: frozen(array) for name, array in arrays.items()}
            found.append(component)
        return tuple(found)

    @property
    def responsibilities(self) -> Array:
        """For each row that was used, the probability that it came from each component: n x k."""
        return frozen(self._mixture("responsibilities").own_classification.responsibilities)

    @property
    def labels(self) -> Codes:
        """For each row that was used, the number of its most probable component."""
        return self._mixture("labels").own_classification.labels

    @property
    def selection(self) -> Table:
        """Each number of components that was tried, with its BIC."""
        return self._mixture("a selection").selection_table()


def _whole(value: float) -> float:
    """A count as an int, unless fractional counts of rows have made it no whole number."""
    return int(value) if value == int(value) else value

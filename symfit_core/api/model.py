"""The `Model`: what users declare, and then fit, evaluate, simulate or export."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from symfit_core.api.export import source_of, write_module
from symfit_core.api.fit_many import fit_many
from symfit_core.api.objective import CompiledObjective, objective_of
from symfit_core.api.results.fit import Fit
from symfit_core.api.results.fits import Fits
from symfit_core.api.results.penalized import PenalizedFit
from symfit_core.compiler.linearity import Linearity
from symfit_core.estimators.choice import estimator_for
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.evaluation.values import Evaluation
from symfit_core.estimators.penalty.estimation import checked_problem
from symfit_core.execution.single import checked_options, fit_once
from symfit_core.language.reading import Stated, read_all, several
from symfit_core.language.statement import Names, parameter_assumptions, parameter_names
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import (
    AR1,
    Limits,
    Options,
    PerResponse,
    check_option_names,
    own_copy,
)
from symfit_core.problem.penalties import ElasticNet
from symfit_core.problem.physical import without_units
from symfit_core.problem.read_rows import mistyped_levels
from symfit_core.report import equations
from symfit_core.support.caching import cached_property
from symfit_core.support.data import (
    Array,
    ByName,
    Column,
    Data,
    Name,
    Number,
    Seed,
)
from symfit_core.support.data.units import NO_UNITS, holds_units, units_in_use
from symfit_core.support.errors import ConvergenceError, ModelError, listing, warn
from symfit_core.support.values import OneOrEach

if TYPE_CHECKING:
    import sympy

# What a model is made of: one statement, or several that share parameters.
Statements: TypeAlias = Stated | Sequence[Stated]
# The value of a parameter: a number, or for a mixture a vector or a matrix of them.
_Value: TypeAlias = Number | Column


class Model:
    """A statement and its parameters, compiled as far as each use needs.

    `statement` is a sympy `Eq(response, mean)`, a formula such as `"y ~ a*exp(-k*x)"`, a
    distribution (`"y ~ Poisson(a*x)"`, a `sympy.stats` variable or a `Density`), a list of these
    with shared parameters, a `Mixture` or an `ODE`. `params` holds symbols, names or one string of
    names; every other name is a column. Keep a model and reuse it: it compiles only once.
    """

    def __init__(self, statement: Statements, params: Names) -> None:
        names = parameter_names(params)
        found = read_all(several(statement), "pi" in names, parameter_assumptions(params))
        self._estimator = estimator_for(found, names)

    @classmethod
    def _of(cls, estimator: Estimator) -> Model:
        """The model of an estimator, for statements that have been read already."""
        model = cls.__new__(cls)
        model._estimator = estimator
        return model

    @property
    def _definition(self) -> Definition:
        return self._estimator.definition

    def __repr__(self) -> str:
        texts = self._definition.texts
        statement = repr(texts[0] if len(texts) == 1 else texts)
        if self._definition.equations:
            statement += f" where {listing(self._definition.equations)}"
        return f"Model({statement}, params={list(self.params)})"

    def latex(self) -> str:
        """The model as LaTeX for math mode, without `$`. Names that are not letters stay text."""
        return equations.latex(self._definition)

    def _repr_latex_(self) -> str | None:
        return equations.notebook_latex(self._definition)

    @property
    def params(self) -> tuple[str, ...]:
        """The names of the parameters. A per-level one is listed once, without its levels."""
        return self._definition.params

    @property
    def predictors(self) -> tuple[str, ...]:
        """The names of the columns on the right-hand side."""
        return self._definition.predictors

    @cached_property
    def jacobian(self) -> sympy.Matrix:
        """The derivatives of the mean by the parameters: a sympy matrix, one row a statement."""
        rows = self._estimator.symbolic_derivatives(1)
        return rows[0].vstack(*rows)

    @cached_property
    def hessian(self) -> OneOrEach:
        """The second derivatives: a q x q sympy matrix; a tuple of them for several statements."""
        matrices = self._estimator.symbolic_derivatives(2)
        return matrices[0] if len(matrices) == 1 else tuple(matrices)

    @cached_property
    def linearity(self) -> Linearity:
        """Which parameters enter linearly. Print it for the reasons."""
        return self._definition.linearity()

    def evaluate(self, data: Data, values: ByName[_Value] | Column, order: int = 0) -> Evaluation:
        """The mean at each row; with order 1 also its Jacobian, and with 2 its second derivatives.

        `values` maps names to numbers, as `Fit.params` does. For a distribution the value is the
        log-density of the response; a mean function needs no response column.
        """
        if order not in (0, 1, 2):
            raise ModelError(f"order={order!r} must be 0, 1 or 2.")
        data, given = without_units(self._definition, data, _at(values))
        return self._estimator.evaluate(data, given, order)

    def simulate(
        self,
        data: Data | int,
        values: ByName[_Value] | Column,
        seed: Seed = None,
        sigma: PerResponse | None = None,
    ) -> OneOrEach:
        """New responses at each row: an array, or for several responses a dict of them.

        `data` may be just a number of rows. A mean function needs `sigma`, in any form that `fit`
        takes. The draws are fresh unless seeded, and on the scale of the left-hand side.
        """
        definition = self._definition
        generator = np.random.default_rng(seed)
        if definition.is_likelihood == (sigma is not None):
            raise ModelError(
                "simulate needs sigma for a mean function, and takes none for a distribution."
            )
        if isinstance(data, int | np.integer):
            data = {"\0row": np.zeros(data)}
        data, given = without_units(definition, data, _at(values, sigma))
        drawn = self._estimator.simulate(data, given, generator)
        return drawn if len(drawn) > 1 else next(iter(drawn.values()))

    def source(self) -> str:
        """The model as a readable Python module of numba functions. See `export`."""
        return source_of(self._definition)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write `source()` to a file, which runs with only numpy, scipy and numba installed.

        It defines `residual`, `jacobian` and `hessian` of `(params, data)`, and `fit(data, start)`.
        """
        write_module(self._definition, Path(path))

    def fit(
        self,
        data: Data,
        *,
        start: ByName[_Value | None] | None = None,
        fixed: ByName[_Value] | None = None,
        bounds: ByName[Limits | Column | None] | None = None,
        sigma: PerResponse | None = None,
        weights: PerResponse | None = None,
        counts: PerResponse | None = None,
        correlation: AR1 | None = None,
        loss: str | None = None,
        loss_scale: Number | None = None,
        missing: Literal["raise", "drop"] = "raise",
        search: Literal["auto"] | bool = "auto",
        derivatives: str = "analytic",
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
        event: PerResponse | None = None,
        censoring: Literal["right", "left"] = "right",
        upper: PerResponse | None = None,
        truncation: Sequence[PerResponse | None] | Array | None = None,
        bins: Column | None = None,
        covariance: Literal["observed", "expected", "sandwich"] = "observed",
        penalty: ElasticNet | None = None,
    ) -> Fit:
        """Estimate the parameters: by least squares, or for a distribution by maximum likelihood.

        Args:
            data: A mapping of arrays or lists, a structured array or a data frame; or a list of
                these, one for each statement.
            start: Values to begin from, for any of the parameters or none.
            fixed: Values at which to hold parameters.
            bounds: `(low, high)` by name, with None for no limit.
            sigma: Known standard deviations (a number, a column name or an array) or an n x n
                covariance. The errors then rest on these, and not on the residuals.
            weights: Relative inverse variances. Use these if you know only how the noise varies.
            counts: How many times each row occurred.
            correlation: `AR1()` for errors that are correlated in row order.
            loss: "huber", "tukey", "cauchy" or "soft_l1", to limit the pull of outliers.
            loss_scale: The standard deviation of the good rows, in place of an estimate.
            penalty: A `Ridge`, a `Lasso` or an `ElasticNet`. The result is then a `PenalizedFit`.
            missing: "drop" leaves out the rows with a missing value.
            search: "auto" looks for a better optimum if the start leads to a poor one; True always
                looks; False stays in the basin of the start.
            derivatives: "forward" or "central" use finite differences, for comparison.
            seed: For the search, so that a fit is repeatable.
            threads: The most threads to use. The result does not depend on it.
            progress: Whether a long fit shows a bar.

        For a distribution, in place of `sigma`, `weights`, `correlation` and `loss`:
            event: True where the response was observed, and false where it is censored.
            censoring: Whether a censored value lies above ("right") or below ("left") the response.
            upper: Each value lies between the response and this; either may be infinite.
            truncation: `(low, high)`: values outside could not have been seen. Each is a number,
                a column or None.
            bins: The edges of a histogram whose heights are `counts`.
            covariance: From the "observed" or "expected" information, or the "sandwich", which
                stays right if the distribution is not.

        With several statements, `sigma`, `weights` and `counts` may map a response to its own.

        Raises:
            ModelError: An option is wrong.
            DataError: The data do not suit the model.
            ConvergenceError: No optimum was reached.
        """
        # A small fit takes 13 microseconds in all, and building `Options` by keyword would add 6%.
        # So these are in the order of its fields, which tests/problem/test_options.py guards.
        given: list[Any] = [
            start, fixed, bounds, sigma, weights, counts,
            correlation, loss, loss_scale, missing, search, derivatives, seed, threads, progress,
            event, censoring, upper, truncation, bins, covariance, penalty, NO_UNITS,
        ]  # fmt: skip
        options, is_bare = own_copy(given)
        if is_bare and not (units_in_use() and holds_units(data)):
            return self._estimated(data, options, warn)
        return self._fitted(data, options, warn)

    def _fitted(self, data: Data, options: Options, tell: Callable[[str], None]) -> Fit:
        """Fit data and options that may have units. `tell` gets the text of each warning."""
        return self._estimated(*without_units(self._definition, data, options), tell)

    def _estimated(self, data: Data, options: Options, tell: Callable[[str], None]) -> Fit:
        """Fit data and options in plain numbers. `tell` gets the text of each warning."""
        estimator = self._estimator
        options = checked_options(estimator, data, options, tell)
        if options.penalty is not None and options.penalty.is_idle:
            # The fit is the ordinary one, but what is wrong at any other strength is wrong at 0.
            checked_problem(estimator, data, options, options.penalty)
            options = options._replace(penalty=None)
        optimum = fit_once(estimator, data, options)
        fit_type = Fit if options.penalty is None else PenalizedFit
        fit = fit_type(self, optimum)
        if isinstance(optimum, tuple):
            # A shortcut answers only if there is nothing to warn of.
            return fit
        for text in mistyped_levels(estimator.definition, optimum.dataset):
            tell(text)
        if reason := optimum.failure():
            raise ConvergenceError(reason, fit)
        for text in optimum.warnings():
            tell(text)
        return fit

    def objective(self, data: Data, **options: Any) -> CompiledObjective:
        """What `fit` would minimise, as a compiled function for other optimisers and samplers.

        It is the weighted sum of squares, or -2 log L with its constants, and has exact
        derivatives. The options are those of `fit`, apart from `correlation` and `penalty`.
        """
        check_option_names(options, "objective")
        return objective_of(self._estimator, data, Options(**options))

    def fit_many(
        self,
        data: Data,
        by: Name | Sequence[Name] | None = None,
        *,
        dim: str | None = None,
        **options: Any,
    ) -> Fits:
        """Fit each of many curves, as `fit` would fit it alone.

        Args:
            data: Arrays that broadcast together, with a curve's points along the last axis. The
                other axes are kept in the results. They may be memory-mapped, dask or xarray ones.
            by: For a long table, the column or columns that tell its curves apart.
            dim: For xarray data, the dimension of a curve's points, if it is not the last.
            options: Those of `fit`. A start, a bound or a fixed value may have an entry for each
                curve, and `sigma`, `weights` and `counts` one for each curve or each point.

        A curve that cannot be fitted gets NaN and a status, and one warning sums those up.
        """
        check_option_names(options, "fit_many")
        data, settings = without_units(self._definition, data, Options(**options).copied())
        if settings.penalty is not None:
            raise ModelError("fit_many takes no penalty. Call fit for each curve.")
        settings = checked_options(self._estimator, data, settings, warn)
        return fit_many(self, self._estimator, data, by, dim, settings)


def _at(values: Any, sigma: PerResponse | None = None) -> Options:
    """Options that carry values as a start, so that they lose their units as a start would.

    Unlike a start, they may also be a plain list, in the order of the parameters.
    """
    return Options(start=values, sigma=sigma)

"""The `Model`, and `fit` for one-line use."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from symfit_core.api.export import source_of
from symfit_core.api.fit_many import fit_many
from symfit_core.api.objective import CompiledObjective, objective_of
from symfit_core.api.results.fit import Fit
from symfit_core.api.results.fits import Fits
from symfit_core.api.results.penalized import PenalizedFit
from symfit_core.compiler.linearity import Linearity
from symfit_core.estimators.choice import estimator_for
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.evaluation.values import Evaluation
from symfit_core.execution.single import checked_options, fit_once
from symfit_core.language.misreadings import check_inferred
from symfit_core.language.reading import read, read_all, several
from symfit_core.language.statement import parameter_assumptions, parameter_names
from symfit_core.problem.dataset import mistyped_levels
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import AR1, Options, bare_copy, check_option_names
from symfit_core.problem.penalties import ElasticNet
from symfit_core.problem.physical import without_units
from symfit_core.report import equations
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Data, column_keys, level_key, name_of
from symfit_core.support.data.units import NO_UNITS, holds_units, units_in_use
from symfit_core.support.errors import ConvergenceError, ModelError, listing, warn


class Model:
    """A statement and its parameters, compiled as far as each use needs.

    `statement` is a sympy `Eq(response, mean)`, a formula such as `"y ~ a*exp(-k*x)"`, a
    distribution (`"y ~ Poisson(a*x)"`, a `sympy.stats` variable or a `Density`), a list of these
    with shared parameters, a `Mixture` or an `ODE`. `params` holds symbols, names or one string of
    names; every other name is a column. Keep a model and reuse it: it compiles only once.
    """

    def __init__(self, statement: Any, params: Any) -> None:
        names = parameter_names(params)
        found = read_all(several(statement), "pi" in names, parameter_assumptions(params))
        self._estimator = estimator_for(found, names)

    @classmethod
    def _of(cls, estimator: Estimator) -> Model:
        model = cls.__new__(cls)
        model._estimator = estimator
        return model

    @property
    def _definition(self) -> Definition:
        return self._estimator.definition

    def __repr__(self) -> str:
        texts = self._definition.texts
        where = f" where {listing(self._definition.equations)}" * bool(self._definition.equations)
        return (
            f"Model({texts[0] if len(texts) == 1 else texts!r}{where}, params={list(self.params)})"
        )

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
    def jacobian(self) -> Any:
        """The derivatives of the mean by the parameters: a sympy matrix, one row a statement."""
        rows = self._estimator.symbolic_derivatives(1)
        return rows[0].vstack(*rows)

    @cached_property
    def hessian(self) -> Any:
        """The second derivatives: a q x q sympy matrix; a tuple of them for several statements."""
        matrices = self._estimator.symbolic_derivatives(2)
        return matrices[0] if len(matrices) == 1 else tuple(matrices)

    @cached_property
    def linearity(self) -> Linearity:
        """Which parameters enter linearly. Print it for the reasons."""
        return self._definition.linearity()

    def evaluate(self, data: Any, values: Any, order: int = 0) -> Evaluation:
        """The mean at each row; with order 1 also its Jacobian, and with 2 its second derivatives.

        `values` maps names to numbers, as `Fit.params` does. For a distribution the value is the
        log-density of the response; a mean function needs no response column.
        """
        if order not in (0, 1, 2):
            raise ModelError(f"order={order!r} must be 0, 1 or 2.")
        data, given = without_units(self._definition, data, Options(start=values))
        return self._estimator.evaluate(data, given, order)

    def simulate(self, data: Any, values: Any, seed: Any = None, sigma: Any = None) -> Any:
        """New responses at each row: an array, or for several responses a dict of them.

        `data` may be just a number of rows. A mean function needs `sigma`, in any form that `fit`
        takes. The draws are fresh unless seeded, and on the scale of the left-hand side.
        """
        definition, generator = self._definition, np.random.default_rng(seed)
        if definition.is_likelihood == (sigma is not None):
            raise ModelError(
                "simulate needs sigma for a mean function, and takes none for a distribution."
            )
        if isinstance(data, int | np.integer):
            data = {"\0row": np.zeros(data)}
        data, given = without_units(definition, data, Options(start=values, sigma=sigma))
        drawn = self._estimator.simulate(data, given, generator)
        return drawn if len(drawn) > 1 else next(iter(drawn.values()))

    def source(self) -> str:
        """The model as a readable Python module of numba functions. See `export`."""
        return source_of(self._definition)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write `source()` to a file, which runs with only numpy, scipy and numba installed.

        It defines `residual`, `jacobian` and `hessian` of `(params, data)`, and `fit(data, start)`.
        """
        Path(path).write_text(self.source(), encoding="utf-8")

    def fit(
        self,
        data: Any,
        *,
        start: Mapping[Any, float] | None = None,
        fixed: Mapping[Any, float] | None = None,
        bounds: Mapping[Any, tuple[float | None, float | None]] | None = None,
        sigma: Any = None,
        weights: Any = None,
        counts: Any = None,
        correlation: AR1 | None = None,
        loss: str | None = None,
        loss_scale: float | None = None,
        missing: Literal["raise", "drop"] = "raise",
        search: Literal["auto"] | bool = "auto",
        derivatives: str = "analytic",
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
        event: Any = None,
        censoring: Literal["right", "left"] = "right",
        upper: Any = None,
        truncation: tuple[Any, Any] | None = None,
        bins: Any = None,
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
        given: list[Any] = [
            start, fixed, bounds, sigma, weights, counts,
            correlation, loss, loss_scale, missing, search, derivatives, seed, threads, progress,
            event, censoring, upper, truncation, bins, covariance, penalty, NO_UNITS,
        ]  # fmt: skip
        # Most calls have no units, and nothing to copy but a few numbers by name.
        is_usual = sigma is weights is counts is event is upper is bins is None
        is_usual = is_usual and loss_scale is None and truncation is None and penalty is None
        if is_usual and not (units_in_use() and holds_units(data)) and (own := bare_copy(given)):
            return self._estimated(data, own, warn)
        return self._fitted(data, Options(*given).copied(), warn)

    def _fitted(self, data: Any, options: Options, tell: Callable[[str], None]) -> Fit:
        """`tell` gets each urgent note."""
        return self._estimated(*without_units(self._definition, data, options), tell)

    def _estimated(self, data: Any, options: Options, tell: Callable[[str], None]) -> Fit:
        """Fit data and options in plain numbers. `tell` gets the text of each warning."""
        estimator = self._estimator
        options = checked_options(estimator, data, options, tell)
        if options.penalty is not None and options.penalty.is_idle:
            options = options._replace(penalty=None)
        optimum = fit_once(estimator, data, options)
        fit = (Fit if options.penalty is None else PenalizedFit)(self, optimum)
        if isinstance(optimum, tuple):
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
        self, data: Any, by: Any = None, *, dim: str | None = None, **options: Any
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


def fit(statement: Any, data: Any, *, params: Any = None, **options: Any) -> Fit:
    """Fit a statement to data in one line. The options are those of `Model.fit`.

    The parameters are the names that are not columns, and any named in `start`, `bounds` or
    `fixed`, unless `params` lists them. Recent models are remembered, so a loop compiles once.
    """
    if isinstance(statement, Model) and params is None:
        return statement.fit(data, **options)
    statements = (statement,) if type(statement) is str else several(statement)
    if params is not None:
        model = _model(statements, parameter_names(params), False, parameter_assumptions(params))
        return model.fit(data, **options)
    columns: list[str] = []
    for source in data if isinstance(data, (list, tuple)) else [data]:
        columns += column_keys(source)
    named: list[str] = []
    for option in ("start", "bounds", "fixed"):
        if (hint := options.get(option)) is not None and hasattr(hint, "keys"):
            named += map(name_of, hint.keys())
    return _inferred_model(statements, tuple(columns), tuple(named)).fit(data, **options)


@lru_cache(maxsize=128)
def _model(
    statements: tuple[Any, ...],
    params: tuple[str, ...],
    pi_is_a_column: bool,
    premises: frozenset[tuple[str, str]] = frozenset(),
) -> Model:
    found = read_all(statements, pi_is_a_column or "pi" in params, premises)
    return Model._of(estimator_for(found, params))


@lru_cache(maxsize=128)
def _inferred_model(
    statements: tuple[Any, ...], columns: Sequence[str], named: Sequence[str]
) -> Model:
    found = [read(one, "pi" in columns or "pi" in named) for one in statements]
    families = {level.family for s in found for level in s.levels.values()}
    names = dict.fromkeys(name for s in found for name in s.names)
    params = tuple(n for n in names if n not in columns or n in named or n in families)
    for response in (name for s in found for name in s.response.names if name not in columns):
        params = tuple(name for name in params if name != response)
    squeezed = {_squeezed(column): column for column in columns if column not in names}
    respelt = {level_key(column): column for column in columns if column not in names}
    for name in params:
        # Short names often differ in case alone, but never in a stray space.
        near = squeezed.get(_squeezed(name)) if len(name) >= 3 else None
        if name not in named and (near := respelt.get(level_key(name), near)) is not None:
            raise ModelError(
                f"{name!r} would be a parameter, but the data have a column "
                f"{near!r}. Use the column's name (in back-ticks if it has "
                f"spaces), or confirm the parameters with params='{listing(params)}'."
            )
    if "t" in params and "t" not in named and any(s.equations for s in found):
        raise ModelError(
            "'t' would be a parameter of the ODE, since the data have no such column. Call "
            "the time "
            f"by its column's name, or confirm the parameters with params='{listing(params)}'."
        )
    check_inferred(found, params, named)
    return _model(statements, params, "pi" in columns)


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()

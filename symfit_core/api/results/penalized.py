"""The result of a fit with a penalty."""

from __future__ import annotations

import html
import math
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from symfit_core.api.results.fit import Fit
from symfit_core.api.smooth import smoothing_of
from symfit_core.compiler.term import MOST_FUSED_UNKNOWNS
from symfit_core.estimators.penalty.estimation import Path, path_of
from symfit_core.estimators.penalty.linear import Linear
from symfit_core.estimators.penalty.problem import Problem
from symfit_core.estimators.solver_estimator import SolverEstimator
from symfit_core.graph.operations import evaluate
from symfit_core.inference.curves import Curve, curve_of
from symfit_core.inference.prediction import Prediction
from symfit_core.problem.dataset import Rows
from symfit_core.problem.options import Options
from symfit_core.report.summary import Report
from symfit_core.search.local import Outcome
from symfit_core.solvers.driver import Run
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, changed_data
from symfit_core.support.errors import ModelError, NoMemberError, listing
from symfit_core.support.table import PLAIN, Table, frame_of, shortlist
from symfit_core.support.values import Values, frozen

if TYPE_CHECKING:
    from symfit_core.api.model import Model

_NO_ERRORS = (
    "A penalised fit is biased by design, so ordinary standard errors, tests, intervals and "
    "criteria do not hold for it. Judge it with sf.cross_validate."
)


class PenalizedFit(Fit):
    """Estimates at a `strength`, with predictions but no standard errors. Asking for any raises."""

    strength: float
    _problem: Problem
    _theta: Array
    _cost: float

    def __init__(
        self, model: Model, problem: Problem, strength: float, theta: Array, path: Path | None
    ) -> None:
        self.__dict__.update(
            model=model, _problem=problem, strength=strength, _theta=theta, _path=path
        )
        self.__dict__["_cost"] = problem.cost(theta)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (
            self.model,
            self._problem,
            self.strength,
            self._theta,
            self.__dict__["_path"],
        )

    @cached_property
    def _optimum(self) -> NoReturn:
        raise NoMemberError(_NO_ERRORS)

    @cached_property
    def _options(self) -> Options:
        return self._problem.task.options

    @cached_property
    def _curve(self) -> Curve:
        task = self._problem.task
        estimator = self.model._estimator
        assert isinstance(estimator, SolverEstimator)
        run = Run(task.objective, self._theta)
        run.cost = self._cost
        return curve_of(estimator.optimum_at(task, Outcome(run, True), []), None)

    @cached_property
    def params(self) -> dict[str, float]:
        """The estimates by name. A lasso's zeros are exact."""
        objective = self._problem.task.objective
        values = [*(self._theta + 0.0).tolist(), *reversed(objective.fixed_values().values())]
        return Values({name: values[i] for name, i in objective.layout.index.items()})

    @cached_property
    def penalized(self) -> tuple[str, ...]:
        """The parameters that the penalty acts on."""
        index = self._problem.task.objective.layout.index
        return tuple(name for name, i in index.items() if i >= 0 and self._problem.penalised[i])

    @cached_property
    def path(self) -> Path:
        """The fits at all strengths."""
        return self.__dict__["_path"] or path_of(self._problem)

    @cached_property
    def df(self) -> float:
        """The effective degrees of freedom."""
        return float(self._problem.freedom(self._theta[None], np.array([self.strength]))[0])

    @cached_property
    def objective(self) -> float:
        """What was minimised: rss/(2n), or the mean of -log L, plus the penalty."""
        problem = self._problem
        return self._cost / (
            2 * self.n * problem.mean_weight
        ) + self.strength * problem.terms.penalty(self._theta)

    @cached_property
    def n(self) -> float:
        """The number of observations."""
        return self._problem.rows.observations()

    @cached_property
    def n_dropped(self) -> int:
        """How many rows `missing="drop"` left out."""
        return self._problem.rows.dropped

    @property
    def df_resid(self) -> float:
        """The observations, less the effective degrees of freedom."""
        return self.n - self.df

    @cached_property
    def rss(self) -> float:
        """The weighted residual sum of squares; NaN for a likelihood."""
        return math.nan if self.model._definition.is_likelihood else self._cost

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood, without the penalty; for least squares, that of normal errors."""
        if self.model._definition.is_likelihood:
            return -self._cost / 2
        return self._curve.result.log_likelihood

    @cached_property
    def r2(self) -> float:
        """The share of variance explained, as for a plain fit; NaN for a likelihood."""
        rows, observed = self._problem.rows, self._observed
        weights = np.broadcast_to(rows.weights(), rows.count)
        has_intercept = self._problem.task.objective.plan.has_intercept
        centre = np.average(observed, weights=weights) if has_intercept else 0.0
        whole = float(weights @ (observed - centre) ** 2)
        return 1 - self.rss * (rows.scale or 1) ** 2 / whole if whole else math.nan

    @property
    def _observed(self) -> Array:
        return evaluate([self._curve.response], self._problem.rows.columns)[0]

    def _mean(self, rows: Rows) -> Array:
        curve = self._curve
        definition = self.model._definition
        if definition.is_likelihood or not (
            definition.has_design or len(curve.places) > MOST_FUSED_UNKNOWNS
        ):
            return curve.at([curve.mean], rows)[0]
        # A wide model is not worth compiling.
        point, parts = curve.result.extended(self._theta), [np.empty(0)]
        for chunk in rows.chunks(max(2_000_000 // len(point), 500)):
            values = {name: point[i] for name, i in curve.unknowns(chunk).items()} | chunk.columns
            parts.append(np.broadcast_to(evaluate([curve.mean], values)[0], chunk.count))
        return np.concatenate(parts)

    @cached_property
    def fitted(self) -> Array:
        """The mean at each row."""
        problem, rows = self._problem, self._problem.rows
        fitted, cost, slack = self._mean(rows), self._cost, 1e-9 * abs(self._cost)
        if isinstance(problem, Linear):
            weights = rows.weights() / (rows.scale or 1) ** 2
            cost = float((weights * (self._observed - fitted) ** 2).sum())
            slack = 1e-6 * (
                cost + float((weights * (fitted - fitted.mean()) ** 2).sum())
            ) + 1e-24 * float((weights * fitted**2).sum())
        else:
            cost = problem.cost(self._theta)
        if not abs(cost - self._cost) <= slack:
            raise changed_data()
        return frozen(fitted)

    @cached_property
    def residuals(self) -> Array:
        """The responses less the fitted values."""
        return frozen(self._observed - self.fitted)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """The remarks in the summary."""
        problem, path = self._problem, self.__dict__["_path"]
        names = listing(problem.task.objective.layout.names[i] for i in problem.constant.tolist())
        remarks = {
            f"The column of {names} is constant, so its coefficient is 0.": names,
            "The least held-out error is at the weakest strength tried.": path
            and path.best == path.strengths[-1],
            f"Dropped {self.n_dropped} row(s) with missing values.": self.n_dropped,
            "No standard errors are given: a penalty biases the estimates.": True,
        }
        return tuple(text for text, holds in remarks.items() if holds)

    def _means(self, data: Any) -> list[tuple[Curve, Array]]:
        (rows := self._curve.rows(data)).check_finite()
        return [(self._curve, self._mean(rows))]

    def predict(self, data: Any = None, interval: Any = None, *unused: Any, **others: Any) -> Any:
        """The mean at new rows, or at the fit's own. Its `stderr` is NaN."""
        if interval is not None or unused or others:
            raise ModelError(_NO_ERRORS)
        if data is None:
            value = self.fitted
        else:
            rows = self._curve.rows(data)
            gaps = rows.lacking(self.model._definition.statement_predictors[0])
            value = np.where(gaps, math.nan, self._mean(rows))
        return Prediction(value, np.full(len(value), math.nan))

    def plot(self, x: Any = None, *, smooth: Any = None, ax: Any = None) -> Any:  # type: ignore[override]
        """The data with the fit; with several predictors, the responses against their fits."""
        from symfit_core.report.plots.choices import plain_fit

        curve = self._curve
        hints = self.params.values()
        smoothing = smoothing_of(smooth)
        return plain_fit(
            self,
            curve.name,
            curve.originals(),
            self._observed,
            x,
            ax,
            hints=hints,
            smoothing=smoothing,
        )

    def plot_path(self, *, ax: Any = None) -> Any:
        """Each penalised parameter against the strength."""
        from symfit_core.report.plots.choices import path

        problem = self._problem
        index = problem.task.objective.layout.index
        spreads = {name: problem.terms.spread[index[name]] for name in self.penalized}
        return path(self.path, self.strength, self.params, spreads, problem.penalty.standardize, ax)

    def plot_cv(self, *, ax: Any = None) -> Any:
        """The held-out error against the strength, with the choices of both rules."""
        from symfit_core.report.plots.choices import validation

        return validation(self.path, self.model._definition.is_likelihood, ax)

    def to_frame(self) -> Any:
        """The estimates as a pandas data frame."""
        return frame_of({"estimate": list(self.params.values())}, list(self.params))

    def summary(self) -> Report:
        """The penalty, the estimates that are not 0, and the effective degrees of freedom."""
        penalty, is_likelihood = self._options.penalty, self.model._definition.is_likelihood
        kind = {0.0: "Ridge", 1.0: "Lasso"}.get(
            penalty.l1_ratio, f"Elastic net, l1_ratio {penalty.l1_ratio:g}"
        )
        how = f", by {penalty.folds}-fold cross-validation ({penalty.rule})" * penalty.is_chosen
        kept = {name: value for name, value in self.params.items() if value}
        zeros, shown = [name for name in self.params if name not in kept], shortlist(kept)
        head = (
            f"{kind}: strength {self.strength:.4g}{how}\n  {self.model._definition.texts[0][:200]}"
        )
        quality = f"log-likelihood {self.loglik:.6g}" if is_likelihood else f"rss {self.rss:.6g}"
        lines = [f"... and {len(kept) - len(shown):,} more"] * (len(kept) > len(shown))
        lines += [f"Exactly 0: {listing(zeros)}"] * bool(zeros)
        lines += ["", f"n {self.n:g}, effective df {self.df:.4g}, {quality}", *self.notes]
        table, foot = (
            Table({"": shown, "estimate": [kept[name] for name in shown]}),
            "\n".join(lines),
        )
        report = Report(f"{head}\n\n{table!r}\n{foot}")
        report.html = lambda: f"<pre {PLAIN}>{html.escape(report)}</pre>"
        return report

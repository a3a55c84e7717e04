"""The result of a fit with a penalty."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from symfit_core.api.results.fit import Fit
from symfit_core.api.smooth import smoothing_of
from symfit_core.compiler.term import MOST_FUSED_UNKNOWNS
from symfit_core.estimators.curves import Curve
from symfit_core.estimators.penalty.optimum import NO_ERRORS, PenalizedOptimum
from symfit_core.estimators.penalty.path import Path
from symfit_core.graph.operations import evaluate
from symfit_core.inference.curves import curve_of
from symfit_core.inference.prediction import Prediction
from symfit_core.problem.dataset import Rows
from symfit_core.report.summary import Report
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, changed_data
from symfit_core.support.errors import ModelError, listing
from symfit_core.support.table import PLAIN, Table, frame_of, shortlist
from symfit_core.support.values import frozen

if TYPE_CHECKING:
    pass

# A wide model's mean is worked out for so many values at a time, but no fewer rows than this.
_CHUNK_VALUES = 2_000_000
_FEWEST_CHUNK_ROWS = 500


class PenalizedFit(Fit):
    """Estimates at a `strength`, with predictions but no standard errors. Asking for any raises."""

    _optimum: PenalizedOptimum

    @property
    def strength(self) -> float:
        """The strength of the penalty: the one given, or the one chosen."""
        return self._optimum.strength

    @property
    def penalized(self) -> tuple[str, ...]:
        """The parameters that the penalty acts on."""
        return self._optimum.penalized

    @property
    def path(self) -> Path:
        """The fits at all strengths."""
        return self._optimum.path

    @property
    def df(self) -> float:
        """The effective degrees of freedom."""
        return self._optimum.effective_rank

    @property
    def objective(self) -> float:
        """What was minimised: rss/(2n), or the mean of -log L, plus the penalty."""
        return self._optimum.minimum

    @cached_property
    def _curve(self) -> Curve:
        return curve_of(self._optimum, None)

    def _mean(self, rows: Rows) -> Array:
        curve, definition = self._curve, self._optimum.definition
        is_wide = definition.has_design or len(curve.places) > MOST_FUSED_UNKNOWNS
        if definition.is_likelihood or not is_wide:
            return curve.at([curve.mean], rows)[0]
        # A wide model is not worth compiling.
        point = self._optimum.extended(self._optimum.theta)
        parts = [np.empty(0)]
        for chunk in rows.chunks(max(_CHUNK_VALUES // len(point), _FEWEST_CHUNK_ROWS)):
            values = {name: point[i] for name, i in curve.unknowns(chunk).items()} | chunk.columns
            parts.append(np.broadcast_to(evaluate([curve.mean], values)[0], chunk.count))
        return np.concatenate(parts)

    @cached_property
    def fitted(self) -> Array:
        """The mean at each row."""
        optimum = self._optimum
        fitted = self._mean(optimum.tables()[0])
        if not optimum.problem.is_unchanged(optimum.theta, optimum.cost, optimum.observed, fitted):
            raise changed_data()
        return frozen(fitted)

    @cached_property
    def residuals(self) -> Array:
        """The responses less the fitted values."""
        fitted = self.fitted
        return frozen(self._optimum.observed - fitted)

    def _curves(self) -> list[Curve]:
        return [self._curve]

    def _means(self, data: Any) -> list[tuple[Curve, Array]]:
        (rows := self._curve.rows(data)).check_finite()
        return [(self._curve, self._mean(rows))]

    def predict(self, data: Any = None, interval: Any = None, *unused: Any, **others: Any) -> Any:
        """The mean at new rows, or at the fit's own. Its `stderr` is NaN."""
        if interval is not None or unused or others:
            raise ModelError(NO_ERRORS)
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

        self._optimum.tables()
        curve = self._curve
        hints = self.params.values()
        smoothing = smoothing_of(smooth)
        return plain_fit(
            self,
            curve.name,
            curve.originals(),
            self._optimum.observed,
            x,
            ax,
            hints=hints,
            smoothing=smoothing,
        )

    def plot_path(self, *, ax: Any = None) -> Any:
        """Each penalised parameter against the strength."""
        from symfit_core.report.plots.choices import path

        problem = self._optimum.problem
        index = problem.task.objective.layout.index
        spreads = {name: problem.terms.spread[index[name]] for name in self.penalized}
        return path(self.path, self.strength, self.params, spreads, problem.penalty.standardize, ax)

    def plot_cv(self, *, ax: Any = None) -> Any:
        """The held-out error against the strength, with the choices of both rules."""
        from symfit_core.report.plots.choices import validation

        return validation(self.path, self.model._definition.is_likelihood, ax)

    def _record(self) -> Mapping[str, object]:
        from symfit_core.api.saving.penalized import penalized_record

        return penalized_record(self._optimum)

    def to_frame(self) -> Any:
        """The estimates as a pandas data frame."""
        return frame_of({"estimate": list(self.params.values())}, list(self.params))

    def summary(self) -> Report:
        """The penalty, the estimates that are not 0, and the effective degrees of freedom."""
        penalty, is_likelihood = self._optimum.penalty, self.model._definition.is_likelihood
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

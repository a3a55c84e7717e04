"""The result of a fit with a penalty."""

from __future__ import annotations

import html
import math
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.api.results.fit import Fit
from symfit_core.api.saving.encoding import Record
from symfit_core.api.smooth import MethodName, Smooth, smoothing_of
from symfit_core.estimators.curves import Curve
from symfit_core.estimators.penalty.optimum import NO_ERRORS, PenalizedOptimum, refuse_errors
from symfit_core.estimators.penalty.path import Path
from symfit_core.inference.curves import curve_of
from symfit_core.inference.prediction import Prediction
from symfit_core.problem.dataset import Rows
from symfit_core.report.summary import Report
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Data, Foreign, Name
from symfit_core.support.errors import ModelError, listing
from symfit_core.support.table import PLAIN, Table, frame_of, shortlist
from symfit_core.support.values import frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The summary shows so many characters of the statement.
_MOST_QUOTED = 200


class PenalizedFit(Fit):
    """Estimates at a `strength`, with predictions but no standard errors. Asking for any raises."""

    _optimum: PenalizedOptimum

    # No argument could make these answer, so none is examined.
    confint = derive = invert = region = test = refuse_errors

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

    def _mean(self, curve: Curve, rows: Rows) -> Array:
        return self._optimum.means(rows)

    @cached_property
    def fitted(self) -> Array:
        """The mean at each row."""
        return frozen(self._optimum.verified_means())

    @cached_property
    def residuals(self) -> Array:
        """The responses less the fitted values."""
        fitted = self._optimum.verified_means()
        return frozen(self._optimum.observed - fitted)

    def predict(
        self,
        data: Data | None = None,
        interval: str | None = None,
        *refused: object,
        **others: object,
    ) -> Prediction:
        """The mean at new rows, or at the fit's own. Its `stderr` is NaN."""
        if interval is not None or refused or others:
            raise ModelError(NO_ERRORS)
        if data is None:
            value = self.fitted
        else:
            curve = curve_of(self._optimum, None)
            rows = curve.rows(data)
            gaps = rows.lacking(self._optimum.definition.statement_predictors[0])
            value = np.where(gaps, math.nan, self._mean(curve, rows))
        return Prediction(value, np.full(len(value), math.nan))

    def plot(  # type: ignore[override]
        self,
        x: Name | None = None,
        *,
        smooth: Smooth | MethodName | bool | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """The data with the fit; with several predictors, the responses against their fits."""
        from symfit_core.report.plots.choices import plain_fit

        curve = curve_of(self._optimum, None)
        curve.fitted_rows()  # It raises if they are not at hand, or have changed.
        return plain_fit(
            self,
            curve.name,
            curve.originals(),
            self._optimum.observed,
            x,
            ax,
            hints=self.params.values(),
            smoothing=smoothing_of(smooth),
        )

    def plot_path(self, *, ax: Axes | None = None) -> Figure:
        """Each penalised parameter against the strength."""
        from symfit_core.report.plots.choices import path

        problem = self._optimum.problem
        index = problem.task.objective.layout.index
        spreads = {name: problem.regularizer.spread[index[name]] for name in self.penalized}
        return path(self.path, self.strength, self.params, spreads, problem.penalty.standardize, ax)

    def plot_cv(self, *, ax: Axes | None = None) -> Figure:
        """The held-out error against the strength, with the choices of both rules."""
        from symfit_core.report.plots.choices import validation

        return validation(self.path, self._optimum.definition.is_likelihood, ax)

    def _record(self) -> Record:
        from symfit_core.api.saving.penalized import penalized_record

        return penalized_record(self._optimum)

    def to_frame(self) -> Foreign:
        """The estimates as a pandas data frame."""
        return frame_of({"estimate": list(self.params.values())}, list(self.params))

    def summary(self) -> Report:
        """The penalty, the estimates that are not 0, and the effective degrees of freedom."""
        definition = self._optimum.definition
        kept = [name for name, value in self.params.items() if value]
        zeros = [name for name, value in self.params.items() if not value]
        shown = shortlist(kept)
        table = Table({"": shown, "estimate": [self.params[name] for name in shown]})
        lines = [self._heading(), f"  {definition.texts[0][:_MOST_QUOTED]}", "", repr(table)]
        if len(kept) > len(shown):
            lines.append(f"... and {len(kept) - len(shown):,} more")
        if zeros:
            lines.append(f"Exactly 0: {listing(zeros)}")
        quality = f"rss {self.rss:.6g}"
        if definition.is_likelihood:
            quality = f"log-likelihood {self.loglik:.6g}"
        lines += ["", f"n {self.n:g}, effective df {self.df:.4g}, {quality}", *self.notes]
        report = Report("\n".join(lines))
        report.html = lambda: f"<pre {PLAIN}>{html.escape(report)}</pre>"
        return report

    def _heading(self) -> str:
        """The kind of penalty, its strength, and how that was chosen."""
        penalty = self._optimum.penalty
        mixed = f"Elastic net, l1_ratio {penalty.l1_ratio:g}"
        kind = {0.0: "Ridge", 1.0: "Lasso"}.get(penalty.l1_ratio, mixed)
        heading = f"{kind}: strength {self.strength:.4g}"
        if penalty.is_chosen:
            heading += f", by {penalty.folds}-fold cross-validation ({penalty.rule})"
        return heading

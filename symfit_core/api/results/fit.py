"""The `Fit`, and the questions that it answers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Unpack, overload

from symfit_core.api.results.statistics import FitValues
from symfit_core.api.saving.encoding import Record
from symfit_core.api.smooth import MethodName, Smooth, smoothing_of
from symfit_core.estimators.curves import Curve
from symfit_core.estimators.mixture.fitted import Classification
from symfit_core.inference import (
    assumptions,
    estimates,
    geometry,
    hypotheses,
    inverse,
    prediction,
    regions,
)
from symfit_core.inference.assumptions import Diagnostics
from symfit_core.inference.bootstrap import DRAWS, Bootstrap, Resampling, bootstrap
from symfit_core.inference.curves import curve_of
from symfit_core.inference.estimates import Estimate, Estimates, Expressions
from symfit_core.inference.geometry import Curvature, TangentSpace
from symfit_core.inference.hypotheses import Test
from symfit_core.inference.quantities import parameters
from symfit_core.inference.regions import Region
from symfit_core.language.statement import Expression, Names
from symfit_core.problem.dataset import Rows
from symfit_core.problem.options import Limits, PerResponse
from symfit_core.report.summary import Report, summary
from symfit_core.support.caching import cached_property
from symfit_core.support.data import (
    Array,
    ByName,
    Data,
    Foreign,
    Name,
    PerRow,
    Seed,
    Symbolic,
)
from symfit_core.support.table import frame_of
from symfit_core.support.values import OneOrEach, Values, one_or_each

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Fit(FitValues):
    """Estimates, their errors and the statistics of a fit. `print(fit)` shows the summary.

    A `Fit` cannot be changed. The conventions are those of R's `nls` and `lm`. With several
    responses, `sigma`, `fitted` and `residuals` map each response to its own.
    """

    def confint(
        self,
        level: float = 0.95,
        method: Literal["profile", "wald", "bootstrap"] = "profile",
        *,
        params: Names | None = None,
        **resampling: Unpack[Resampling],
    ) -> dict[str, tuple[float, float]]:
        """Confidence intervals by name, for all parameters or for those in `params`.

        A "profile" interval holds the values at which the best fit is not significantly worse. It
        is right however the model is parametrised; an open end is the bound, or infinite. "wald" is
        the estimate plus or minus so many errors. "bootstrap" takes the options of `bootstrap`.
        """
        quantities = parameters(self._optimum, params)
        found = estimates.intervals(self._optimum, quantities, level, method, resampling)
        return Values(zip((one.name for one in quantities), found, strict=True))

    def bootstrap(
        self,
        draws: int = DRAWS,
        kind: Literal["residual", "case", "parametric"] | None = None,
        seed: Seed = 0,
    ) -> Bootstrap:
        """Refit so many versions of the data, each from the estimates.

        "residual" draws the residuals again, and is the default for least squares. "case" draws
        whole rows, and assumes least; it is the default otherwise. "parametric" simulates anew.
        """
        return bootstrap(self._optimum, draws, kind, seed)

    def region(
        self,
        first: Name,
        second: Name,
        level: float = 0.95,
        method: Literal["profile", "wald"] = "profile",
    ) -> Region:
        """The joint confidence region of two parameters: the exact contour, or Wald's ellipse."""
        return regions.region(self._optimum, first, second, level, method)

    @overload
    def derive(self, expression: Expression) -> Estimate: ...  # type: ignore[overload-overlap]

    @overload
    def derive(self, expression: Sequence[Expression] | ByName[Expression]) -> Estimates: ...

    def derive(self, expression: Expressions) -> Estimate | Estimates:
        """A function of the parameters, as an `Estimate` with its error by the delta method.

        A formula may use the fit at a point: `curve(35.7)` and `slope(100)`, or with several
        predictors `curve(x=1, group=a)`, where the slope is by the first. A list or a mapping of
        expressions gives their estimates with their covariance.
        """
        return estimates.derive(self._optimum, expression)

    def predict(
        self,
        data: Data | None = None,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        *,
        response: Name | None = None,
        sigma: PerRow | None = None,
        weights: PerRow | None = None,
    ) -> OneOrEach:
        """The mean at new rows, or at the fit's own: a `Prediction`, or one for each response.

        A "confidence" band is for the mean, and a "prediction" band for one new observation; both
        hold row by row. If the fit's rows differed in their noise, the second needs `sigma` or
        `weights` for the new rows, or the column that the fit read them from. `response` names one
        response, or any state of an `ODE`.
        """
        optimum = self._optimum
        curves = optimum.curves.values() if response is None else [curve_of(optimum, response)]
        found = {
            curve.name: prediction.predict(curve, data, interval, level, sigma, weights)
            for curve in curves
        }
        return one_or_each(found)

    @cached_property
    def expression(self) -> OneOrEach:
        """The mean that `predict` gives, as sympy in the columns, with the estimates in place.

        With several responses, it maps each to its own. An `ODE` has none.
        """
        from symfit_core.inference.expression import fitted_expression

        curves = self._optimum.curves
        return one_or_each({name: fitted_expression(curves[name], self.params) for name in curves})

    def _mean(self, curve: Curve, rows: Rows) -> Array:
        """A response's mean at some rows."""
        return curve.means(rows)

    def _means(self, data: Data) -> list[tuple[Curve, Array]]:
        """Each response's mean at new rows, without the work of its errors."""
        found = []
        for curve in self._optimum.curves.values():
            rows = curve.rows(data)
            rows.check_finite()
            found.append((curve, self._mean(curve, rows)))
        return found

    def invert(
        self,
        y: Expression,
        x: Name | None = None,
        new: bool = False,
        within: Limits | None = None,
        *,
        at: ByName[object] | None = None,
        response: Name | None = None,
        sigma: PerRow | None = None,
        weights: PerRow | None = None,
    ) -> Estimate:
        """The value of the predictor `x` at which the curve equals `y`, a number or an expression.

        With `new`, y is one new observation, and has noise of its own. The root is looked for
        `within` a range; by default among the data, and then beyond them. No root, or several, is a
        `DataError`. `at` has the values of any other predictors.
        """
        return inverse.invert(
            curve_of(self._optimum, response), y, x, new, within, at, sigma, weights
        )

    def test(self, hypothesis: str | Symbolic, method: Literal["wald", "profile"] = "wald") -> Test:
        """Test for an alternative such as `"lambda > 75"` or `"slope(100) < 0"`; `=` is two-sided.

        A small P-value is evidence for an inequality, and against an equation.
        """
        return hypotheses.test(self._optimum, hypothesis, method)

    def lack_of_fit(self) -> Test:
        """The F test of the residuals against the scatter among replicates."""
        return hypotheses.lack_of_fit(self._optimum.restored)

    def goodness_of_fit(self) -> Test:
        """The chi-square test: for a known `sigma`, for counts, or for a histogram."""
        return hypotheses.goodness_of_fit(self._optimum.restored)

    def diagnostics(self, response: Name | None = None) -> Diagnostics:
        """Tests of equal variance, of independence in row order, and of normality.

        A distribution's residuals are first put on the normal scale, so the last tests its family.
        """
        return assumptions.diagnostics(curve_of(self._optimum.restored, response))

    def curvature(self, level: float = 0.95) -> Curvature:
        """How nonlinear a least-squares fit is, with the bias and skewness of its estimates."""
        return geometry.curvature(self._optimum.restored, level)

    def tangent_space(self) -> TangentSpace:
        """The span of a least-squares fit's Jacobian, with the projection on it."""
        return geometry.tangent_space(self._optimum.restored)

    def classify(self, data: Data, **observation: PerResponse | None) -> Classification:
        """A mixture's responsibilities, labels and density at new rows.

        Responses that are censored take `event`, `censoring` or `upper`, as in a fit.
        """
        return self._mixture("components to classify into").classify(data, observation)

    def plot(
        self,
        x: Name | None = None,
        level: float = 0.95,
        *,
        smooth: Smooth | MethodName | bool | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """The data with the fit, its bands and its residuals; without predictors, a histogram.

        `smooth` overlays a `Smooth`, or one of a named method through the points that are drawn.
        Gives a matplotlib figure, or draws the main panel on `ax`. Needs the `plot` extra.
        """
        from symfit_core.report.plots.overview import overview

        return overview(self._optimum.restored, x, level, smoothing_of(smooth), ax)

    def plot_diagnostics(self, response: Name | None = None) -> Figure:
        """The residuals against the fit, the normal and their row; and each row's influence."""
        from symfit_core.report.plots.checks import diagnostics

        return diagnostics(curve_of(self._optimum.restored, response))

    def plot_profiles(self, params: Names | None = None, level: float = 0.95) -> Figure:
        """Each parameter's profile, beside the straight lines that Wald's interval assumes."""
        from symfit_core.report.plots.checks import profiles

        return profiles(self._optimum.restored, params, level)

    def plot_region(
        self, first: Name, second: Name, level: float = 0.95, *, ax: Axes | None = None
    ) -> Figure:
        """The exact joint region of two parameters, and Wald's ellipse."""
        from symfit_core.report.plots.checks import region

        return region(self._optimum.restored, first, second, level, ax)

    def save(self, path: str | os.PathLike[str], data: bool = False) -> None:
        """Write a JSON file for `sf.load`, replacing any earlier one in a single step.

        Estimates, errors, predictions and Wald's intervals need no more. `data=True` adds the rows,
        which residuals, profiles, the bootstrap and pictures need.
        """
        from symfit_core.api.saving.files import save

        save(self._optimum, self._record(), path, data)

    def _record(self) -> Record:
        """The estimates and statistics as plain data."""
        from symfit_core.api.saving.results import result_record

        return result_record(self._optimum)

    def to_frame(self) -> Foreign:
        """The estimates as a pandas data frame, with a row for each parameter."""
        columns = {"estimate": self.params, "stderr": self.stderr, "p_value": self.p_values}
        return frame_of(
            {name: list(values.values()) for name, values in columns.items()}, list(self.params)
        )

    def summary(self) -> Report:
        """The estimates and statistics as a table; in a notebook, with the model typeset."""
        return summary(self, self._optimum)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

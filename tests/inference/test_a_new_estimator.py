"""An estimator that inference and reports have never heard of gets all of their answers.

It fits a straight line in closed form, with no objective and no solver.
"""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize

import symfit_core as sf
from symfit_core.estimators.estimator import Refit
from symfit_core.estimators.least_squares.estimator import LeastSquares
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.set_up import set_up
from symfit_core.estimators.surface import Surface
from symfit_core.problem.objective import RowFit
from symfit_core.problem.options import DEFAULTS

LINE = "y ~ a + b*x"
X = np.linspace(1, 5, 15)
DATA = {"x": X, "y": 2 + 0.7 * X + np.random.default_rng(0).normal(0, 0.3, len(X))}
NONE = np.empty(0, np.intp)


class ClosedForm(LeastSquares):
    """It keeps only the way in which least squares reads rows."""

    resampling = "parametric"

    def estimate(self, dataset, options):
        return Line(self, dataset, options)

    def refit(self, optimum, dataset, tolerance):
        return Refit(self.estimate(dataset, optimum.options).theta, True)


class Line(Optimum):
    method = "A line in closed form"
    options = dataset = layout = theta = errors = observations = row_fits = null_direction = None
    noise_scales = sigmas = sums_of_squares = log_likelihood = None
    divergent = undetermined = at_bound = NONE
    fixed_names = ()
    rank = 2
    iterations = 0
    scale_is_known = False
    limits = np.full(2, -math.inf), np.full(2, math.inf)

    def __init__(self, estimator, dataset, options):
        self.estimator, self.dataset, self.options = estimator, dataset, options
        self.layout = set_up(estimator.definition, dataset, options)[0].objective.layout
        rows = dataset.rows[0]
        self.design = np.column_stack([np.ones(rows.count), rows.columns["x"]])
        self.y, self.observations = rows.columns["y"], rows.count
        self.theta, (rss,), *_ = np.linalg.lstsq(self.design, self.y)
        self.sums_of_squares = [rss]
        self.noise_scales = self.sigmas = [math.sqrt(rss / self.residual_df)]
        self.errors = np.linalg.norm(self.unknowns_root(), axis=1)
        self.log_likelihood = -rows.count / 2 * (math.log(2 * math.pi * rss / rows.count) + 1)
        fitted = self.design @ self.theta
        self.row_fits = [RowFit(self.y - fitted, fitted, self.y - fitted)]

    def unknowns_root(self):
        return np.linalg.inv(np.linalg.qr(self.design, "r")) * self.sigmas[0]

    def verified_rows(self):
        return self.dataset.rows

    def deviance_residuals(self):
        return self.pearson_residuals()

    def notes(self):
        return iter(())

    def leverage(self):
        return [(np.linalg.qr(self.design)[0] ** 2).sum(axis=1)]

    def whitened_residuals(self):
        return [self.row_fits[0].residuals / self.sigmas[0]]

    def simulator(self, k):
        mean, sigma = self.row_fits[0].fitted, self.sigmas[0]
        return lambda count, generator: [generator.normal(mean, sigma, (count, len(mean)))]

    def surface(self):
        return ByScipy(self)


class ByScipy(Surface):
    def _best(self, miss, start):
        line = self.optimum

        def excess(point):
            return np.sum((line.design @ (point - line.theta)) ** 2) / line.sigmas[0] ** 2

        condition = {"type": "eq", "fun": miss}
        found = minimize(excess, start, method="SLSQP", constraints=condition, tol=1e-12)
        return found.fun, found.x

    def pinned(self, pins, start):
        return self._best(lambda point: point[list(pins)] - list(pins.values()), start)

    def constrained(self, quantity, value, scale, start):
        return self._best(lambda point: quantity.with_gradient(point)[0] - value, start)


@pytest.fixture(scope="module")
def fit():
    model = sf.fit(LINE, DATA).model
    estimator = ClosedForm(model._definition)
    return sf.Fit(model, estimator.estimate(estimator.observe(DATA, DEFAULTS), DEFAULTS))


def test_its_intervals_and_bands_are_the_classical_ones(fit):
    line, t = stats.linregress(X, DATA["y"]), stats.t(13).isf(0.025)
    assert fit.confint()["b"] == pytest.approx(line.slope + t * line.stderr * np.array([-1, 1]))
    band = fit.predict({"x": [0]}, "prediction")
    half = t * math.hypot(line.intercept_stderr, fit.sigma)
    assert (band.lower[0], band.upper[0]) == pytest.approx(line.intercept + np.array([-half, half]))
    assert fit.bootstrap(500).stderr["b"] == pytest.approx(line.stderr, rel=0.1)


def test_its_derived_quantities_and_checks_are_those_of_least_squares(fit):
    plain = sf.fit(LINE, DATA)
    assert fit.derive("a/b").confint() == pytest.approx(plain.derive("a/b").confint(), rel=1e-5)
    assert fit.invert(4).confint() == pytest.approx(plain.invert(4).confint())
    assert fit.cooks_distance == pytest.approx(plain.cooks_distance)
    normality = [one.diagnostics()["normality"].p_value for one in (fit, plain)]
    assert normality[0] == pytest.approx(normality[1])


def test_it_has_a_summary_and_pictures(fit):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    ours, plain = (str(one).splitlines() for one in (fit, sf.fit(LINE, DATA)))
    assert ours[0] == "A line in closed form"
    assert ours[1:7] == plain[1:7]
    x, y = fit.plot().axes[0].lines[-1].get_data()
    assert y == pytest.approx(fit.params["a"] + fit.params["b"] * x)
    assert [len(drawn.axes) for drawn in (fit.plot_diagnostics(), fit.plot_profiles())] == [4, 2]
    pyplot.close("all")


def test_a_question_for_the_solver_of_least_squares_is_refused(fit):
    with pytest.raises(sf.ModelError, match="belongs to least squares"):
        fit.curvature()

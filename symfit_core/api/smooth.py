"""`sf.smooth`, and its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from symfit_core.api.candidates import Candidate
from symfit_core.estimators.smoothing.local import Local
from symfit_core.estimators.smoothing.spline import Spline
from symfit_core.graph.node import Node
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.graph.printing import text
from symfit_core.inference.prediction import Prediction
from symfit_core.inference.quantiles import critical
from symfit_core.language.reading import read_all
from symfit_core.problem import read_rows
from symfit_core.problem.dataset import WEIGHTS
from symfit_core.problem.means import MeanDefinition
from symfit_core.problem.numbers import number
from symfit_core.problem.options import Options
from symfit_core.problem.physical import without_units
from symfit_core.support import data as tables
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Data, Name, Number, PerRow, Symbolic
from symfit_core.support.errors import DataError, ModelError, listing
from symfit_core.support.values import frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from symfit_core.report.plots.choices import Smoothing

MethodName = Literal["loess", "kernel", "knn", "spline"]


class _Method(NamedTuple):
    title: str
    # The argument that sets its amount of smoothing.
    setting: str
    usual_degree: int


_METHODS = {
    "loess": _Method("LOESS", "span", 2),
    "kernel": _Method("Kernel regression", "bandwidth", 1),
    "knn": _Method("Nearest neighbours", "k", 0),
    "spline": _Method("Smoothing spline", "strength", 3),
}
_ROBUST_PASSES, _MOST_PASSES = 3, 100
# Past these, a kernel takes too long to compile, or a fit, which weighs all pairs of rows, to run.
_MOST_PREDICTORS, _MOST_TERMS, _MOST_ROWS_OF_SEVERAL = 50, 21, 50_000
# A span such as 0.29 times 100 rows may fall short of a whole number by rounding.
_SLACK_OF_SPAN = 1e-9
# Robust passes leave an outlier less than this share of its weight.
_OUTLIER_SHARE = 1e-12
# With fewer residual degrees of freedom, the smoother interpolates, and the noise is unknown.
_LEAST_FREEDOM = 1e-6


class Settings(NamedTuple):
    """What a smoother was asked for. `amount` is None if it is left to cross-validation."""

    method: str
    amount: Number | None
    degree: int
    passes: int

    def title(self, amount: float | None) -> str:
        """The method in words, with an amount of smoothing if there is one."""
        method = _METHODS[self.method]
        parts = [method.title]
        if self.passes:
            parts.append("robust")
        if amount is not None:
            parts.append(f"{method.setting} {amount:.3g}")
        return ", ".join(parts)


def smooth(
    formula: str | Symbolic,
    data: Data,
    method: MethodName = "loess",
    *,
    span: float | None = None,
    bandwidth: float | None = None,
    k: int | None = None,
    strength: float | None = None,
    degree: int | None = None,
    robust: bool | int = False,
    weights: PerRow | None = None,
    missing: Literal["raise", "drop"] = "raise",
    threads: int | None = None,
) -> Smooth:
    """Follow the data with no model. Smoothing that is not given is chosen by cross-validation.

    Args:
        formula: Such as "y ~ x", "log(y) ~ log(x)" or "y ~ x + z". Several predictors are each
            scaled to a standard deviation of 1.
        data: As for `Model.fit`.
        method: Each has one of the next four settings.
        span: The share of the rows in each LOESS fit.
        bandwidth: The standard deviation of the Gaussian kernel.
        k: The number of nearest neighbours. Those that tie for the last place all count.
        strength: A spline minimises rss + strength·∫f''².
        degree: Of the local polynomial, up to 2. By default 2 for LOESS, 1 for a kernel (0 is
            Nadaraya and Watson's) and 0 for neighbours.
        robust: Whether to limit the pull of outliers; or how many passes do that (True is 3).
        weights: Relative inverse variances.
        missing: "drop" leaves out the rows with a missing value.
        threads: The most threads to use.
    """
    if method not in _METHODS:
        raise ModelError(f"method={method!r} is not one of {listing(map(repr, _METHODS))}.")
    amounts = {"span": span, "bandwidth": bandwidth, "k": k, "strength": strength}
    own = _METHODS[method].setting
    for name, value in amounts.items():
        if value is not None and name != own:
            raise ModelError(f"method={method!r} is set by {own}, not by {name}.")
    if method == "spline" and (robust or degree not in (None, 3)):
        raise ModelError('A spline is cubic, and not robust. Use method="loess".')
    if method != "spline" and degree not in (None, 0, 1, 2):
        raise ModelError(f"degree={degree!r} must be 0, 1 or 2.")
    if robust not in range(_MOST_PASSES + 1):
        raise ModelError(f"robust={robust!r} must be True, False or up to {_MOST_PASSES} passes.")
    options = Options(weights=weights, missing=missing, threads=threads)
    options.check()
    passes = _ROBUST_PASSES if robust is True else int(robust)
    degree = _METHODS[method].usual_degree if degree is None else int(degree)
    return Smooth(formula, data, Settings(method, amounts[own], degree, passes), options)


class _Terms(MeanDefinition):
    """A response and some terms, with no parameters."""

    needs_parameters = False

    def __init__(self, formula: str | Symbolic) -> None:
        [statement] = read_all([formula], False)
        if statement.is_distribution or statement.levels or not statement.mean.names:
            raise ModelError(f"A smoother's formula reads 'y ~ x' or 'y ~ x + z', not {formula!r}.")
        super().__init__([statement], [])
        self.terms = list(dict.fromkeys(_summands(statement.mean)))

    def values(self, columns: dict[str, Array]) -> Array:
        """The terms at some columns, one to a row."""
        return np.array(np.broadcast_arrays(*evaluate(substitute(self.terms, {}), columns)))


def _summands(node: Node) -> list[Node]:
    return [term for part in node.args for term in _summands(part)] if node.op == "add" else [node]


class Smooth:
    """A smoother's fit. Of `span`, `bandwidth`, `k` and `strength`, it has that of its `method`."""

    span: float
    bandwidth: float
    k: int
    strength: float

    def __init__(
        self, formula: str | Symbolic, data: Data, settings: Settings, options: Options
    ) -> None:
        self.formula = formula
        self.method = settings.method
        self.degree = settings.degree
        self._settings = settings
        self._definition = _Terms(formula)
        data, self._options = without_units(self._definition, data, options.copied())
        x = self._read(data)
        # The smoothers take the rows that count in order, with x and y near 0 and x of size 1.
        used = np.flatnonzero(self._weights > 0)
        self._used = used[np.argsort(x[0, used], kind="stable")]
        self.n = len(used)
        sample = x[:, self._used]
        self._check(sample)
        spread = np.ptp if len(x) == 1 else np.std
        self._origin = sample.min(axis=1, keepdims=True)
        self._unit = spread(sample, axis=1, keepdims=True)
        self._level = float(np.median(self._y[used]))
        self._x = (x - self._origin) / self._unit
        self._train()

    def _read(self, data: Data) -> Array:
        """Keep copies of the predictors, the response and the weights, and give the terms."""
        definition = self._definition
        [rows] = read_rows.read(definition, data, self._options).rows
        rows.check_finite()
        self._columns = {name: np.array(rows.columns[name]) for name in definition.predictors}
        self._y = np.array(evaluate(definition.stable_responses, rows.columns)[0])
        self._weights = np.array(rows.columns.get(WEIGHTS, np.ones(rows.count)))
        x = definition.values(rows.columns)
        names = [*definition.responses, *(text(term, spell=str) for term in definition.terms)]
        tables.check_finite(dict(zip(names, [self._y, *x], strict=True)), rows.numbers)
        return x

    def _train(self) -> None:
        """Make the smoother, and set the attribute that shows its amount of smoothing."""
        method, given, degree, passes = self._settings
        x = np.ascontiguousarray(self._x[:, self._used])
        y = self._y[self._used] - self._level
        weights = self._weights[self._used]
        # The factor that turns the user's setting into the smoother's own amount.
        unit = float(self._unit[0, 0]) if len(x) == 1 else 1.0
        factor = {"loess": self.n, "kernel": 1 / unit, "knn": 1, "spline": unit**-3}[method]
        amount = None if given is None else self._checked(given) * factor
        if amount is not None and method == "loess":
            amount = math.floor(amount + _SLACK_OF_SPAN)
        self._smoother: Local | Spline
        if method == "spline":
            self._smoother = Spline(x[0], y, weights, amount)
        else:
            local = Local(method, x, y, weights, degree, self._options.threads)
            self._smoother = local.trained(amount, passes)
        self._amount = self._smoother.amount / factor if given is None else float(given)
        shown = int(self._amount) if method == "knn" else self._amount
        setattr(self, _METHODS[method].setting, shown)

    def _check(self, x: Array) -> None:
        """Refuse terms, one to a row of x, that this method cannot smooth along."""
        terms = math.comb(len(x) + self.degree, len(x))
        if self.method == "spline" and len(x) > 1:
            raise ModelError('A spline takes one predictor. Use method="loess" for several.')
        if len(x) > _MOST_PREDICTORS or terms > _MOST_TERMS:
            raise ModelError(
                f"{len(x)} predictors are too many for degree {self.degree}. Lower the "
                "degree, or use fewer."
            )
        if len(x) > 1 and self.n > _MOST_ROWS_OF_SEVERAL:
            raise DataError(
                f"A smoother of several predictors takes at most {_MOST_ROWS_OF_SEVERAL:,} "
                f"rows, not {self.n:,}."
            )
        if self.n < 3:
            raise DataError(f"There are {self.n} rows, but a smoother needs 3 or more.")
        for term, values in zip(self._definition.terms, x, strict=True):
            if not np.ptp(values):
                raise DataError(
                    f"{text(term, spell=str)} is constant, so there is nothing to smooth along. "
                    "Leave it out."
                )

    def _checked(self, amount: Number) -> float:
        """The user's amount of smoothing, if it lies within its range."""
        name = _METHODS[self.method].setting
        value = number(amount, name)
        if name == "span":
            is_valid = 1 - _SLACK_OF_SPAN <= value * self.n <= self.n
            need = f"lie between 1/{self.n} and 1"
        elif name == "k":
            is_valid = 1 <= value <= self.n and value % 1 == 0
            need = f"be a whole number from 1 to {self.n}"
        else:
            is_valid = 0 < value < math.inf
            need = "be a positive number"
        if not is_valid:
            raise ModelError(f"{name}={amount!r} must {need}.")
        return value

    @cached_property
    def fitted(self) -> Array:
        """The smooth at each row."""
        return frozen(self._smoother.at(self._x)[0] + self._level)

    @property
    def residuals(self) -> Array:
        """The responses less the fitted values."""
        return self._y - self.fitted

    @cached_property
    def _traces(self) -> tuple[float, float]:
        return self._smoother.traces()

    @property
    def df(self) -> float:
        """The effective degrees of freedom: the trace of the smoother's matrix."""
        return self._traces[0]

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom: the trace of (I - S)ᵀ(I - S), for the smoother S."""
        trace, trace_of_square = self._traces
        return max(len(self._counted) - 2 * trace + trace_of_square, 0)

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares. Outliers that were set aside do not count."""
        return float(self._weights[self._counted] @ self.residuals[self._counted] ** 2)

    @cached_property
    def _counted(self) -> Codes:
        """The rows that have a weight, and that no robust pass has set aside."""
        return self._used[self._smoother.weights > _OUTLIER_SHARE * self._weights[self._used]]

    @property
    def sigma(self) -> float:
        """The standard deviation of a residual of weight 1."""
        return math.sqrt(self.rss / self.df_resid) if self.df_resid > _LEAST_FREEDOM else math.nan

    @property
    def gcv(self) -> float:
        """The generalised cross-validation score."""
        if not self.n - self.df > _LEAST_FREEDOM:
            return math.inf
        return self.rss / self.n / (1 - self.df / self.n) ** 2

    def _at(self, data: Data | None, errors: bool) -> tuple[Array, Array]:
        """The value at new rows or at its own; with `errors`, also its variance over sigma²."""
        x = self._x
        if data is not None:
            rows = read_rows.read_new(self._definition, 0, data, Options(), {}, self._options.units)
            x = (self._definition.values(rows.columns) - self._origin) / self._unit
            x[:, rows.lacking(rows.columns)] = math.nan
        is_known = np.isfinite(x).all(axis=0)
        value, variance = np.full((2, len(is_known)), math.nan)
        value[is_known], variance[is_known] = self._smoother.at(x[:, is_known], errors)
        return value + self._level, variance

    def predict(
        self,
        data: Data | None = None,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
    ) -> Prediction:
        """The smooth at new rows, or at its own. Its errors leave out the bias of smoothing."""
        if interval not in (None, "confidence", "prediction"):
            raise ModelError(
                f"interval={interval!r} is not one of None, 'confidence', 'prediction'."
            )
        value, variance = self._at(data, True)
        error = self.sigma * np.sqrt(abs(variance))
        if interval is None:
            return Prediction(value, error)
        spread = np.hypot(error, self.sigma) if interval == "prediction" else error
        half = critical(level, self.df_resid) * spread
        return Prediction(value, error, value - half, value + half)

    def plot(self, x: Name | None = None, *, ax: Axes | None = None) -> Figure:
        """The data with the smooth; with several predictors, the responses against their fits."""
        from symfit_core.report.plots.choices import plain_fit

        [response] = self._definition.responses
        return plain_fit(self, response, self._columns, self._y, x, ax, title=self.title)

    @property
    def title(self) -> str:
        """The method with its smoothing."""
        return self._settings.title(self._amount)

    def __repr__(self) -> str:
        how = " (by cross-validation)" if self._settings.amount is None else ""
        return (
            f"{self.title}{how}\n  {self._definition.texts[0]}\nn {self.n}, effective df "
            f"{self.df:.4g}, sigma {self.sigma:.6g}"
        )


def smoothing_of(given: Smooth | MethodName | bool | None) -> Smoothing | None:
    """What a plot is to draw for its argument `smooth`: a smoother, a method, or True for LOESS."""
    from symfit_core.report.plots.choices import Smoothing

    if not given:
        return None
    if isinstance(given, Smooth):
        return Smoothing(lambda name, x, y: _curve(given, name), follows_points=False)
    method: MethodName = "loess" if given is True else given

    def through(name: str, x: Array, y: Array) -> tuple[Callable[[Array], Array], str]:
        return _curve(smooth("y ~ x", {"x": x, "y": y}, method), "x")

    return Smoothing(through, follows_points=True)


def _curve(found: Smooth, name: str) -> tuple[Callable[[Array], Array], str]:
    """A smoother as a function of the predictor `name`, and its title."""
    predictors = found._definition.predictors
    if predictors != (name,):
        raise ModelError(f"The smoother is of {listing(predictors)}, but the plot is along {name}.")
    return (lambda x: found._at({name: x}, False)[0]), found.title


def candidate_of(found: Smooth) -> Candidate:
    """A smoother as cross-validation needs it: what it chose by itself, it chooses again."""
    settings = found._settings

    def predict(rows: Data, options: Options, new: Data) -> Array:
        return Smooth(found.formula, rows, settings, options)._at(new, False)[0]

    title = settings.title(None if settings.amount is None else found._amount)
    options = Options(weights=found._options.weights)
    return Candidate(title, found._definition, options, predict, found._options.units)

"""`sf.smooth`, and its result."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from symfit_core.estimators.smoothing.local import Local
from symfit_core.estimators.smoothing.spline import Spline
from symfit_core.graph.node import Node
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.graph.printing import text
from symfit_core.inference.delta import critical
from symfit_core.inference.prediction import Prediction
from symfit_core.language.reading import read_all
from symfit_core.problem import dataset as datasets
from symfit_core.problem.dataset import WEIGHTS
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import Options, number
from symfit_core.problem.physical import without_units
from symfit_core.support import data as tables
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.errors import DataError, ModelError, listing
from symfit_core.support.values import frozen

# Each method's name, what sets its smoothing, and its usual degree.
_METHODS = {
    "loess": ("LOESS", "span", 2),
    "kernel": ("Kernel regression", "bandwidth", 1),
    "knn": ("Nearest neighbours", "k", 0),
    "spline": ("Smoothing spline", "strength", 3),
}
_ROBUST_PASSES, _MOST_PASSES = 3, 100
_MOST_PREDICTORS, _MOST_TERMS, _MOST_ROWS_OF_SEVERAL = 50, 21, 50_000


def smooth(
    formula: str,
    data: Any,
    method: Literal["loess", "kernel", "knn", "spline"] = "loess",
    *,
    span: float | None = None,
    bandwidth: float | None = None,
    k: int | None = None,
    strength: float | None = None,
    degree: int | None = None,
    robust: bool | int = False,
    weights: Any = None,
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
    _, own, usual = _METHODS[method]
    for name in (name for name, value in amounts.items() if value is not None and name != own):
        raise ModelError(f"method={method!r} is set by {own}, not by {name}.")
    if method == "spline" and (robust or degree not in (None, 3)):
        raise ModelError('A spline is cubic, and not robust. Use method="loess".')
    if method != "spline" and degree not in (None, 0, 1, 2):
        raise ModelError(f"degree={degree!r} must be 0, 1 or 2.")
    if robust not in range(_MOST_PASSES + 1):
        raise ModelError(f"robust={robust!r} must be True, False or up to {_MOST_PASSES} passes.")
    options = Options(weights=weights, missing=missing, threads=threads)
    options.check(False)
    passes = _ROBUST_PASSES if robust is True else int(robust)
    return Smooth(
        formula,
        data,
        method,
        amounts[own],
        usual if degree is None else int(degree),
        passes,
        options,
    )


class _Terms(Definition):
    """A response and some terms, with no parameters."""

    needs_parameters = False

    def __init__(self, formula: Any) -> None:
        [statement] = read_all([formula], False)
        if statement.is_distribution or statement.levels or not statement.mean.names:
            raise ModelError(f"A smoother's formula reads 'y ~ x' or 'y ~ x + z', not {formula!r}.")
        super().__init__([statement], [])
        self.terms = list(dict.fromkeys(_summands(statement.mean)))


def _summands(node: Node) -> list[Node]:
    return [term for part in node.args for term in _summands(part)] if node.op == "add" else [node]


class Smooth:
    """A smoother's fit. Of `span`, `bandwidth`, `k` and `strength`, it has that of its `method`."""

    def __init__(
        self,
        formula: Any,
        data: Any,
        method: str,
        amount: Any,
        degree: int,
        passes: int,
        options: Options,
    ) -> None:
        self.formula, self.method, self.degree, self._definition = (
            formula,
            method,
            degree,
            _Terms(formula),
        )
        self._settings = {
            _METHODS[method][1]: amount,
            "degree": degree,
            "robust": passes,
            "method": method,
        }
        data, options = without_units(self._definition, data, options.copied())
        self._options, rows = options, datasets.read(self._definition, data, options).rows[0]
        rows.check_finite()
        self._columns = {name: np.array(rows.columns[name]) for name in self._definition.predictors}
        self._y = np.array(evaluate(self._definition.stable_responses, rows.columns)[0])
        x, self._weights = (
            self._terms(rows.columns),
            np.array(rows.columns.get(WEIGHTS, np.ones(rows.count))),
        )
        names = [
            text(node, spell=str)
            for node in (self._definition.statements[0].response, *self._definition.terms)
        ]
        tables.check_finite(dict(zip(names, [self._y, *x], strict=True)), rows.numbers)
        used = np.flatnonzero(self._weights > 0)
        used, self.n = used[np.argsort(x[0, used], kind="stable")], len(used)
        self._check(x[:, used], names[1:])
        self._origin, self._level = (
            x[:, used].min(axis=1, keepdims=True),
            float(np.median(self._y[used])),
        )
        self._unit = (np.ptp if len(x) == 1 else np.std)(x[:, used], axis=1, keepdims=True)
        self._x = (x - self._origin) / self._unit
        sample = (
            np.ascontiguousarray(self._x[:, used]),
            self._y[used] - self._level,
            self._weights[used],
        )
        # What turns the setting into the smoother's own amount.
        unit = float(self._unit[0, 0]) if len(x) == 1 else 1.0
        factor = {"loess": self.n, "kernel": 1 / unit, "knn": 1, "spline": unit**-3}[method]
        own = None if amount is None else self._checked(amount) * factor
        if method == "spline":
            self._smoother: Local | Spline = Spline(sample[0][0], *sample[1:], own)
        else:
            own = own if own is None or method == "kernel" else math.floor(own + 1e-9)
            local = Local(method, *sample, degree, own or 0, options.threads)
            if own is None and passes:
                # Outliers would choose the smoothing, were they not first set aside.
                weights = local.chosen().resistant(passes).weights
                own = (
                    Local(method, *sample[:2], weights, degree, 0, options.threads).chosen().amount
                )
            local = (
                local.chosen()
                if own is None
                else Local(method, *sample, degree, own, options.threads)
            )
            self._smoother = local.resistant(passes)
        found = self._smoother.amount / factor if amount is None else amount
        setattr(self, _METHODS[method][1], int(found) if method == "knn" else found)
        self._used = used

    def _terms(self, columns: dict[str, Array]) -> Array:
        return np.array(
            np.broadcast_arrays(*evaluate(substitute(self._definition.terms, {}), columns))
        )

    def _check(self, x: Array, names: list[str]) -> None:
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
        for name in (name for name, column in zip(names, x, strict=True) if not np.ptp(column)):
            raise DataError(
                f"{name} is constant, so there is nothing to smooth along. Leave it out."
            )

    def _checked(self, amount: Any) -> float:
        name = _METHODS[self.method][1]
        value = number(amount, name)
        valid, need = {
            "span": (1 - 1e-9 <= value * self.n <= self.n, f"lie between 1/{self.n} and 1"),
            "bandwidth": (0 < value < math.inf, "be a positive number"),
            "k": (1 <= value <= self.n and value % 1 == 0, f"be a whole number from 1 to {self.n}"),
            "strength": (0 < value < math.inf, "be a positive number"),
        }[name]
        if not valid:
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
        if isinstance(smoother := self._smoother, Spline):
            return smoother.freedom()
        _, own, variance = smoother.at(smoother.x, errors=True)
        return float(smoother.weights @ own), float(smoother.weights @ variance)

    @property
    def df(self) -> float:
        """The effective degrees of freedom: the trace of the smoother's matrix."""
        return self._traces[0]

    @property
    def df_resid(self) -> float:
        """What the sum of squares is divided by: the trace of (I - S)'(I - S)."""
        return max(len(self._counted) - 2 * self._traces[0] + self._traces[1], 0)

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares. Outliers that were set aside do not count."""
        return float(self._weights[self._counted] @ self.residuals[self._counted] ** 2)

    @cached_property
    def _counted(self) -> Any:
        if isinstance(self._smoother, Spline):
            return self._used
        return self._used[self._smoother.weights > 1e-12 * self._weights[self._used]]

    @property
    def sigma(self) -> float:
        """The standard deviation of a residual of weight 1."""
        return math.sqrt(self.rss / self.df_resid) if self.df_resid > 1e-6 else math.nan

    @property
    def gcv(self) -> float:
        """The generalised cross-validation score."""
        return (
            self.rss / self.n / (1 - self.df / self.n) ** 2 if self.n - self.df > 1e-6 else math.inf
        )

    def _at(self, data: Any, errors: bool) -> tuple[Array, Array]:
        x = self._x
        if data is not None:
            rows = datasets.read_new(self._definition, 0, data, Options(), {}, self._options.units)
            x = (self._terms(rows.columns) - self._origin) / self._unit
            x[:, rows.lacking(rows.columns)] = math.nan
        known, found = np.isfinite(x).all(axis=0), np.full((3, x.shape[1]), math.nan)
        found[:, known] = self._smoother.at(x[:, known], errors)
        return found[0] + self._level, found[2]

    def predict(
        self,
        data: Any = None,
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
        half = critical(level, self.df_resid) * np.hypot(
            error, self.sigma * (interval == "prediction")
        )
        return Prediction(value, error, value - half, value + half)

    def plot(self, x: Any = None, *, ax: Any = None) -> Any:
        """The data with the smooth; with several predictors, the responses against their fits."""
        from symfit_core.report.plots.choices import plain_fit

        return plain_fit(self, self._definition.responses[0], self._columns, self._y, x, None, ax)

    @property
    def title(self) -> str:
        """The method with its smoothing."""
        name, own, _ = _METHODS[self.method]
        return (
            f"{name}{', robust' * bool(self._settings['robust'])}, {own} {getattr(self, own):.3g}"
        )

    def __repr__(self) -> str:
        how = " (by cross-validation)" * (self._settings[_METHODS[self.method][1]] is None)
        return (
            f"{self.title}{how}\n  {self._definition.texts[0]}\nn {self.n}, effective df "
            f"{self.df:.4g}, sigma {self.sigma:.6g}"
        )

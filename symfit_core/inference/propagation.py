"""The propagation of uncertainty through expressions of measured inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple, Protocol, TypeGuard

import numpy as np

from symfit_core.compiler.derivatives import gradients, hessian
from symfit_core.compiler.linearity import couplings
from symfit_core.compiler.stabilize import repaired
from symfit_core.estimators.calibration import widening
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.node import Node
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.inference.bootstrap import Resampling
from symfit_core.inference.estimates import Estimate, Estimates, Expressions, listed
from symfit_core.inference.inputs import Uncertainty, covariance_of
from symfit_core.inference.quantiles import Interval, critical, lower_tail
from symfit_core.language.expressions import expression_of
from symfit_core.language.statement import Expression
from symfit_core.problem.covariance import root_of
from symfit_core.problem.numbers import finite
from symfit_core.support.data import Array, ByName, Foreign, Number, Seed, name_of
from symfit_core.support.errors import ModelError, listing, suggestion, warn
from symfit_core.support.table import Table
from symfit_core.support.values import Values

_METHODS = "linear", "second_order", "monte_carlo"
# The inputs' covariance is a dense matrix.
_MOST_INPUTS = 5_000
# The draws are kept for their quantiles, in at most 1.6 GB, and made so many numbers at a time.
_MOST_DRAWN_VALUES = 200_000_000
_CHUNK_CELLS = 1_000_000
_FEWEST_DRAWS = 100
# So many draws show whether the first order suffices.
_TRIAL_DRAWS = 500
# A tail is long if one draw holds this share of the variance, and so many times the mean share.
_DOMINANT_SHARE = 0.1
_DOMINANT_MULTIPLE = 30
# A part of a value or of a variance below this share is rounding.
_ROUNDING = 1e-12
_SHOWN_INPUTS = 12
# The first order misleads if what it leaves out is this share of the error that it gives.
_MISLEADING = 0.25


@dataclass(frozen=True, repr=False)
class Propagated(Estimate):
    """An estimate whose `stderr` joins a `statistical` and a `systematic` part in quadrature.

    `budget` has each input's share of the variance, and `sensitivity` the derivative by it. What
    the inputs alone leave of the variance is under "(correlations)" and "(higher orders)".
    """

    statistical: float = 0.0
    systematic: float = 0.0
    budget: dict[str, float] = field(default_factory=dict)
    sensitivity: dict[str, float] = field(default_factory=dict)

    def __repr__(self) -> str:
        parts = ""
        if self.systematic:
            parts = f" (statistical {self.statistical:.4g}, systematic {self.systematic:.4g})"
        ranked = sorted(self.budget, key=lambda name: -abs(self.budget[name]))[:_SHOWN_INPUTS]
        columns = {
            "input": ranked,
            "sensitivity": [self.sensitivity.get(name, math.nan) for name in ranked],
            "variance": [self.budget[name] for name in ranked],
            "share": [f"{self.budget[name] / (self.stderr**2 or 1):.1%}" for name in ranked],
        }
        return f"{super().__repr__()}{parts}\n{Table(columns)!r}"


@dataclass(frozen=True, repr=False, eq=False)
class PropagatedVector(Estimates):
    """`cov` is the sum of `statistical_cov` and `systematic_cov`. `jacobian` is by the inputs."""

    statistical_cov: Array
    systematic_cov: Array
    jacobian: Array


class FitWithCovariance(Protocol):
    """A `Fit`, whose estimates are inputs that bring their own covariance."""

    @property
    def params(self) -> Mapping[str, float]:
        """The estimates by name."""

    @property
    def cov(self) -> Array:
        """Their covariance."""

    @property
    def _optimum(self) -> Optimum: ...


def _is_fit(values: object) -> TypeGuard[FitWithCovariance]:
    # The class is asked, since an instance may compute a property, or refuse it.
    return hasattr(type(values), "_optimum")


def propagate(
    expressions: Expressions,
    values: ByName[Number] | FitWithCovariance,
    cov: Uncertainty | None = None,
    *,
    sigma: Uncertainty | None = None,
    systematic: Uncertainty | None = None,
    method: str = "linear",
    draws: int = 200_000,
    seed: Seed = 0,
) -> Propagated | PropagatedVector:
    """The uncertainty of expressions of inputs that have errors: V[y] = B V[x] B'.

    Args:
        expressions: A formula or a sympy expression; or several, as a list or by name.
        values: Name -> value, or a `Fit`, which brings its own covariance.
        cov: The inputs' covariance: a matrix in the order of `values`, a vector of variances, or a
            mapping of names to variances and of pairs of names to covariances.
        sigma: In place of `cov`, the standard deviations of independent inputs.
        systematic: A second covariance, in the forms of `cov`, whose effect is reported apart.
        method: "linear" warns if the expression is too curved for it. "second_order" and
            "monte_carlo" take the inputs to be normal, and give the mean as the value.
        draws: How many points Monte Carlo takes.
        seed: For those points.

    Returns:
        An `Estimate` with a budget; for several expressions, a sequence of them with their `cov`.
    """
    if method not in _METHODS:
        raise ModelError(f"method={method!r} is not one of {listing(map(repr, _METHODS))}.")
    fit = values if _is_fit(values) else None
    centre = _centre_of(values if fit is None else fit.params)
    names = list(centre)
    named, is_list = listed(expressions)
    nodes = []
    labels = []
    for name, expression in named:
        if isinstance(expression, str):
            node, text = _read_formula(expression, tuple(names))
        else:
            node, text = _read(expression, tuple(names))
        nodes.append(node)
        labels.append(text if name is None else name)
    used = frozenset[str]().union(*(node.names for node in nodes))
    if lacking := used - centre.keys():
        name = min(lacking)
        raise ModelError(f"values has no entry for {name!r}.{suggestion(name, names)}")
    has_none = all(given is None for given in (cov, sigma, systematic, fit))
    if has_none or (cov is not None and sigma is not None):
        raise ModelError("Give the inputs' uncertainty once: as cov, or as sigma.")
    source = None
    if sigma is not None:
        statistical = covariance_of(sigma, names, "sigma")
    elif cov is not None or fit is None:
        statistical = covariance_of(cov, names, "cov")
    else:
        statistical = covariance_of(_used_covariance(fit, used), names, "cov")
        source = fit._optimum
    systematic_cov = covariance_of(systematic, names, "systematic")
    propagation = _Propagation(nodes, labels, centre, statistical, systematic_cov)
    moments = propagation.moments(method, draws, seed)
    each = tuple(propagation.estimate(i, moments, source) for i in range(len(nodes)))
    if not is_list:
        return each[0]
    return PropagatedVector(
        each, moments.cov, moments.statistical, moments.systematic, propagation.jacobian
    )


def _centre_of(values: Foreign) -> dict[str, float]:
    """The inputs' values by name, from a mapping or a pandas series."""
    if not hasattr(values, "items") or len(values) > _MOST_INPUTS:
        raise ModelError(
            f"values must map the names of at most {_MOST_INPUTS:,} inputs to numbers."
        )
    return {
        name_of(name): finite(value, f"values[{name_of(name)!r}]") for name, value in values.items()
    }


def _used_covariance(fit: FitWithCovariance, used: frozenset[str]) -> Array:
    """A fit's covariance, with 0 for the parameters that no expression holds."""
    names = list(fit.params)
    is_used = np.array([name in used for name in names])
    cov = np.where(np.outer(is_used, is_used), fit.cov, 0)
    if len(lost := np.flatnonzero(~np.isfinite(cov.diagonal()))):
        raise ModelError(
            f"The fit gives {names[lost[0]]} no finite error to propagate. Use fit.derive, which "
            "knows what the data determine."
        )
    return cov


def _read(expression: Expression, names: tuple[str, ...]) -> tuple[Node, str]:
    node, text = expression_of(expression, names)
    return repaired(substitute([node], {})[0]), text


_read_formula = lru_cache(maxsize=128)(_read)


@lru_cache(maxsize=128)
def _is_linear(nodes: tuple[Node, ...], names: tuple[str, ...]) -> bool:
    return not any(couplings(nodes, names).values())


class _Moments(NamedTuple):
    """The expressions' values and covariance, the two parts of that, and any draws."""

    value: Array
    cov: Array
    statistical: Array
    systematic: Array
    samples: Array | None = None


class _Propagation:
    """Expressions of inputs, which have the values `centre` and two covariances that add."""

    def __init__(
        self,
        nodes: Sequence[Node],
        labels: list[str],
        centre: dict[str, float],
        statistical: Array,
        systematic: Array,
    ) -> None:
        self.nodes = nodes
        self.labels = labels
        self.centre = centre
        self.names = list(centre)
        self.statistical = statistical
        self.systematic = systematic
        self.whole = statistical + systematic
        self.slopes = gradients(nodes, self.names)
        self.value = np.array(evaluate(nodes, centre), float)
        flat = evaluate([slope for row in self.slopes for slope in row], centre)
        self.jacobian = np.array(flat, float).reshape(len(nodes), len(centre))
        # The slope by an exact input does not matter, even if it is infinite.
        self.active = np.where(self.whole.diagonal() > 0, self.jacobian, 0)
        with np.errstate(invalid="ignore"):
            parts = [self.active @ part @ self.active.T for part in (statistical, systematic)]
            self.first_order = _Moments(self.value, parts[0] + parts[1], *parts)

    def moments(self, method: str, draws: int, seed: Seed) -> _Moments:
        """The moments by one method. Beyond the first order, the systematic part is the rest."""
        for label, value, row in zip(self.labels, self.value, self.active, strict=True):
            if not math.isfinite(value):
                raise ModelError(f"{label} is {value} at these values.")
            if method != "monte_carlo" and not np.isfinite(row).all():
                raise ModelError(
                    f'{label} has no finite slope at these values. Use method="monte_carlo".'
                )
        first = self.first_order
        if method == "linear":
            self._check_linearity()
            return first
        if method == "second_order":
            shift, extra = self._second_order(self.whole)
            statistical = cov = first.cov + extra
            if self.systematic.any():
                statistical = first.statistical + self._second_order(self.statistical)[1]
            return _Moments(first.value + shift, cov, statistical, cov - statistical)
        samples = self._sampled(self.whole, draws, seed)
        statistical = cov = np.atleast_2d(np.cov(samples))
        if self.systematic.any():
            statistical = np.atleast_2d(np.cov(self._sampled(self.statistical, draws, seed)))
        return _Moments(samples.mean(axis=1), cov, statistical, cov - statistical, samples)

    def estimate(self, i: int, moments: _Moments, source: Optimum | None) -> Propagated:
        """Expression i. `source` is the fit that the statistical errors come from, if they do."""
        error, statistical, systematic = (
            math.sqrt(max(matrix[i, i], 0))
            for matrix in (moments.cov, moments.statistical, moments.systematic)
        )
        value = float(moments.value[i])
        interval_error, degrees = self._interval_error(i, source, statistical, error)
        samples = None if moments.samples is None else moments.samples[i]
        return Propagated(
            self.labels[i],
            value,
            error,
            partial(_interval, value, error, interval_error, degrees, samples),
            statistical=statistical,
            systematic=systematic,
            budget=self._budget(i, moments.cov[i, i]),
            sensitivity=Values(zip(self.names, self.jacobian[i].tolist(), strict=True)),
        )

    def _interval_error(
        self, i: int, source: Optimum | None, statistical: float, error: float
    ) -> tuple[float, float]:
        """The error that an expression's interval rests on, and its degrees of freedom."""
        if source is None or not statistical:
            return error, math.inf
        if source.calibration is not None:
            places = np.array(list(source.index.values()))
            is_free = places >= 0
            plain, wide = (
                float(np.linalg.norm(self.active[i][is_free] @ root[places[is_free]]))
                for root in (source.root, source.interval_root)
            )
            usual = widening(source.observations, source.interval_df)
            ratio = wide / plain if 0 < plain < math.inf else usual
            error = math.sqrt(error**2 + (ratio**2 - 1) * statistical**2)
            statistical *= ratio
        # Welch and Satterthwaite's formula, with a systematic error taken as known.
        return error, source.interval_df * max(error / statistical, 1) ** 4

    def _budget(self, i: int, variance: float) -> dict[str, float]:
        """The shares of expression i's variance: each input's alone, and what those leave."""
        alone = self.active[i] ** 2 * self.whole.diagonal()
        used = self.nodes[i].names
        shares = zip(self.names, alone.tolist(), strict=True)
        budget = {name: share for name, share in shares if name in used}
        first_order = self.first_order.cov[i, i]
        for name, share in (
            ("(correlations)", first_order - alone.sum()),
            ("(higher orders)", variance - first_order),
        ):
            if abs(share) > _ROUNDING * alone.sum():
                budget[name] = float(share)
        return Values(budget)

    def _second_order(self, cov: Array) -> tuple[Array, Array]:
        """The shift of the mean, tr(HV)/2, and the further covariance, tr(HVH'V)/2."""
        products = []
        for slopes in self.slopes:
            entries = hessian(slopes, self.names)
            values = evaluate(list(entries.values()), self.centre)
            matrix = np.zeros(cov.shape)
            for (a, b), value in zip(entries, values, strict=True):
                if cov[a, a] and cov[b, b]:
                    matrix[a, b] = matrix[b, a] = value
            products.append(matrix @ cov)
        stacked = np.array(products)
        shift = np.trace(stacked, axis1=1, axis2=2) / 2
        return shift, np.einsum("iab,jba->ij", stacked, stacked) / 2

    def _draws(self, cov: Array, count: int, seed: Seed) -> tuple[Array, Array]:
        """The expressions at normal draws, and what the first order would make of them."""
        generator = np.random.default_rng(seed)
        sizes = np.sqrt(cov.diagonal())
        units = np.where(sizes > 0, sizes, 1)
        is_correlated = np.count_nonzero(cov) > np.count_nonzero(sizes)
        root = root_of(cov / units / units[:, None]) if is_correlated else None
        slopes = np.where(np.isfinite(self.active), self.active, 0)
        found = np.empty((len(self.nodes), count))
        linear = np.empty(found.shape)
        chunk = _CHUNK_CELLS // len(sizes)
        for first in range(0, count, chunk):
            noise = generator.standard_normal((len(sizes), min(chunk, count - first)))
            steps = sizes[:, None] * (noise if root is None else root @ noise)
            inputs = {name: self.centre[name] + steps[j] for j, name in enumerate(self.names)}
            for row, values in zip(found, evaluate(self.nodes, inputs), strict=True):
                row[first : first + chunk] = values
            linear[:, first : first + chunk] = self.value[:, None] + slopes @ steps
        return found, linear

    def _sampled(self, cov: Array, draws: int, seed: Seed) -> Array:
        """The draws at which all expressions are defined, with a warning if they mislead."""
        most = _MOST_DRAWN_VALUES // (2 * len(self.nodes))
        if not isinstance(draws, int | np.integer) or not _FEWEST_DRAWS <= draws <= most:
            raise ModelError(
                f"draws={draws!r} must be a whole number from {_FEWEST_DRAWS} to {most:,}."
            )
        found = self._draws(cov, draws, seed)[0]
        defined = np.isfinite(found).all(axis=0)
        if defined.mean() < 0.5:
            raise ModelError("The expressions are undefined at most of the draws.")
        if not defined.all():
            warn(
                f"The expressions are undefined at {1 - defined.mean():.2%} of the draws, "
                "which are left out."
            )
        found = found[:, defined]
        for label, row in zip(self.labels, found, strict=True):
            squares = (row - row.mean()) ** 2
            if squares.max() > max(_DOMINANT_SHARE, _DOMINANT_MULTIPLE / len(row)) * squares.sum():
                warn(
                    f"{label} has such long tails that its mean and error are not settled. "
                    "Use .confint(), which gives quantiles."
                )
        return found

    @np.errstate(all="ignore")
    def _check_linearity(self) -> None:
        """Warn of an expression that is too curved, within its inputs' errors, for its tangent."""
        if _is_linear(tuple(self.nodes), tuple(self.names)):
            return
        found, linear = self._draws(self.whole, _TRIAL_DRAWS, 0)
        for i, label in enumerate(self.labels):
            miss = math.sqrt(np.mean((found[i] - linear[i]) ** 2))
            error = math.sqrt(max(self.first_order.cov[i, i], 0))
            if miss <= _MISLEADING * error + _ROUNDING * abs(self.value[i]):
                continue
            how = f"departs from its tangent by {miss:.2g}, beside an error of {error:.2g}"
            warn(
                f"The first-order error of {label} misleads: within the inputs' errors it "
                f"{how if math.isfinite(miss) else 'is undefined in places'}. Use "
                'method="monte_carlo".'
            )


def _interval(
    value: float,
    stderr: float,
    interval_error: float,
    degrees: float,
    samples: Array | None,
    level: float,
    method: str | None,
    resampling: Resampling,
) -> Interval:
    """The value plus or minus so many errors; or by default, the quantiles of any draws."""
    if method not in (None, "wald") or resampling:
        raise ModelError(
            "A propagated estimate has no data to profile or resample: give only the level."
        )
    reach = critical(level, degrees)
    if samples is None or method:
        return value - reach * interval_error, value + reach * interval_error
    if stderr:
        reach *= interval_error / stderr
    low, high = np.quantile(samples, lower_tail(np.array([-reach, reach]), math.inf)).tolist()
    return low, high

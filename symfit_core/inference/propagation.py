"""The propagation of uncertainty through expressions of measured inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from symfit_core.compiler.derivatives import gradients, hessian
from symfit_core.compiler.linearity import couplings
from symfit_core.compiler.stabilize import repaired
from symfit_core.estimators.calibration import widening
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.node import Node
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.inference.estimates import Estimate, Estimates, Interval, listed
from symfit_core.inference.inputs import covariance_of
from symfit_core.inference.quantiles import critical, lower_tail
from symfit_core.language.expressions import expression_of
from symfit_core.problem.covariance import root_of
from symfit_core.problem.numbers import finite
from symfit_core.support.data import Array, name_of
from symfit_core.support.errors import ModelError, listing, suggestion, warn
from symfit_core.support.table import Table
from symfit_core.support.values import Values

_METHODS = "linear", "second_order", "monte_carlo"
_MOST_INPUTS, _MOST_DRAWN_VALUES, _CHUNK_CELLS = 5_000, 200_000_000, 1_000_000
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
        parts = f" (statistical {self.statistical:.4g}, systematic {self.systematic:.4g})"
        ranked = sorted(self.budget, key=lambda name: -abs(self.budget[name]))[:12]
        columns = {
            "input": ranked,
            "sensitivity": [self.sensitivity.get(name, math.nan) for name in ranked],
            "variance": [self.budget[name] for name in ranked],
            "share": [f"{self.budget[name] / (self.stderr**2 or 1):.1%}" for name in ranked],
        }
        return f"{super().__repr__()}{parts * bool(self.systematic)}\n{Table(columns)!r}"


@dataclass(frozen=True, repr=False, eq=False)
class PropagatedVector(Estimates):
    """`cov` is the sum of `statistical_cov` and `systematic_cov`. `jacobian` is by the inputs."""

    statistical_cov: Array
    systematic_cov: Array
    jacobian: Array


def propagate(
    expressions: Any,
    values: Any,
    cov: Any = None,
    *,
    sigma: Any = None,
    systematic: Any = None,
    method: str = "linear",
    draws: int = 200_000,
    seed: Any = 0,
) -> Any:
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
    fit = values if hasattr(type(values), "_optimum") else None
    values = values if fit is None else fit.params
    if not hasattr(values, "items") or len(values) > _MOST_INPUTS:
        raise ModelError(
            f"values must map the names of at most {_MOST_INPUTS:,} inputs to numbers."
        )
    centre = {
        name_of(name): finite(value, f"values[{name_of(name)!r}]") for name, value in values.items()
    }
    named = listed(expressions)
    read = [
        _read(one, tuple(centre)) if isinstance(one, str) else _read.__wrapped__(one, tuple(centre))
        for one in ([expressions] if named is None else named.values())
    ]
    nodes, names = [node for node, _ in read], list(centre)
    labels = [
        key if isinstance(key, str) else text
        for key, (_, text) in zip(named or [0], read, strict=False)
    ]
    for name in sorted(frozenset[str]().union(*(node.names for node in nodes)) - centre.keys()):
        raise ModelError(f"values has no entry for {name!r}.{suggestion(name, names)}")
    if (cov is not None) + (sigma is not None) > 1 or (cov is sigma is systematic is fit is None):
        raise ModelError("Give the inputs' uncertainty once: as cov, or as sigma.")
    source: Optimum | None = None
    if cov is sigma is None and fit is not None:
        used = np.array([any(name in node.names for node in nodes) for name in names])
        cov, source = np.where(np.outer(used, used), fit.cov, 0), fit._optimum
        for i in np.flatnonzero(~np.isfinite(cov.diagonal())).tolist():
            raise ModelError(
                f"The fit gives {names[i]} no finite error to propagate. Use fit.derive, which "
                "knows what the data determine."
            )
    parts = [
        covariance_of(cov if sigma is None else sigma, names, "cov" if sigma is None else "sigma"),
        covariance_of(systematic, names, "systematic"),
    ]
    return _Propagation(nodes, labels, centre, parts, source).results(
        method, draws, seed, named is not None
    )


@lru_cache(maxsize=128)
def _read(expression: Any, names: tuple[str, ...]) -> tuple[Node, str]:
    node, text = expression_of(expression, names)
    return repaired(substitute([node], {})[0]), text


@lru_cache(maxsize=128)
def _is_linear(nodes: tuple[Node, ...], names: tuple[str, ...]) -> bool:
    return not any(couplings(nodes, names).values())


class _Propagation:
    def __init__(
        self,
        nodes: Sequence[Node],
        labels: list[str],
        centre: dict[str, float],
        parts: list[Array],
        source: Optimum | None,
    ) -> None:
        # The fit that the statistical errors come from, if they do.
        self.source = source
        self.nodes, self.labels, self.centre, self.parts = nodes, labels, centre, parts
        self.names, self.whole = list(centre), parts[0] + parts[1]
        self.slopes = gradients(nodes, self.names)
        self.value = np.array(evaluate(nodes, centre), float)
        flat = evaluate([slope for row in self.slopes for slope in row], centre)
        self.jacobian = np.array(flat, float).reshape(len(nodes), len(centre))
        # The slope by an exact input does not matter, even if it is infinite.
        self.active = np.where(self.whole.diagonal() > 0, self.jacobian, 0)

    def results(self, method: str, draws: int, seed: Any, several: bool) -> Any:
        for label, value, row in zip(self.labels, self.value, self.active, strict=True):
            if not math.isfinite(value):
                raise ModelError(f"{label} is {value} at these values.")
            if method != "monte_carlo" and not np.isfinite(row).all():
                raise ModelError(
                    f'{label} has no finite slope at these values. Use method="monte_carlo".'
                )
        with np.errstate(invalid="ignore"):
            statistical, systematic = (self.active @ part @ self.active.T for part in self.parts)
        value, cov, first, samples = (
            self.value,
            statistical + systematic,
            statistical + systematic,
            None,
        )
        if method == "linear":
            self._check_linearity(cov)
        elif method == "second_order":
            shift, extra = self._second_order(self.whole)
            value, cov = value + shift, cov + extra
            statistical = (
                statistical + self._second_order(self.parts[0])[1] if self.parts[1].any() else cov
            )
        else:
            samples = self._sampled(self.whole, draws, seed)
            value, cov = samples.mean(axis=1), np.atleast_2d(np.cov(samples))
            statistical = (
                np.atleast_2d(np.cov(self._sampled(self.parts[0], draws, seed)))
                if self.parts[1].any()
                else cov
            )
        systematic = systematic if method == "linear" else cov - statistical
        each = []
        for i, label in enumerate(self.labels):
            error, *apart = (
                math.sqrt(max(matrix[i, i], 0)) for matrix in (cov, statistical, systematic)
            )
            width, degrees = self._interval_error(i, apart[0], error)
            draws_of_it = None if samples is None else samples[i]
            interval = partial(_interval, float(value[i]), error, width, degrees, draws_of_it)
            sensitivity = Values(zip(self.names, self.jacobian[i].tolist(), strict=True))
            each.append(
                Propagated(
                    label,
                    float(value[i]),
                    error,
                    interval,
                    apart[0],
                    apart[1],
                    self._budget(i, first[i, i], cov[i, i]),
                    sensitivity,
                )
            )
        return (
            PropagatedVector(tuple(each), cov, statistical, systematic, self.jacobian)
            if several
            else each[0]
        )

    def _interval_error(self, i: int, statistical: float, error: float) -> tuple[float, float]:
        """The error that an expression's interval rests on, and its degrees of freedom."""
        source = self.source
        if source is None or not statistical:
            return error, math.inf
        if source.calibration is not None:
            places = np.array(list(source.index.values()))
            slopes, places = self.active[i][places >= 0], places[places >= 0]
            plain, wide = (
                float(np.linalg.norm(slopes @ root[places]))
                for root in (source.root, source.interval_root)
            )
            ratio = (
                wide / plain
                if 0 < plain < math.inf
                else widening(source.observations, source.degrees)
            )
            error = math.sqrt(error**2 + (ratio**2 - 1) * statistical**2)
            statistical *= ratio
        # Welch and Satterthwaite's: a systematic error is taken as known.
        return error, source.degrees * max(error / statistical, 1) ** 4

    def _budget(self, i: int, first_order: float, variance: float) -> dict[str, float]:
        alone = self.active[i] ** 2 * self.whole.diagonal()
        budget = {
            name: float(v)
            for name, v in zip(self.names, alone, strict=True)
            if name in self.nodes[i].names
        }
        rest = {
            "(correlations)": first_order - alone.sum(),
            "(higher orders)": variance - first_order,
        }
        return Values(
            budget | {name: float(v) for name, v in rest.items() if abs(v) > 1e-12 * alone.sum()}
        )

    def _second_order(self, cov: Array) -> tuple[Array, Array]:
        """The shift of the mean, tr(HV)/2, and the further covariance, tr(HVH'V)/2."""
        products = []
        for slopes in self.slopes:
            entries, matrix = hessian(slopes, self.names), np.zeros(cov.shape)
            for (a, b), entry in zip(
                entries, evaluate(list(entries.values()), self.centre), strict=True
            ):
                matrix[a, b] = matrix[b, a] = entry if cov[a, a] and cov[b, b] else 0
            products.append(matrix @ cov)
        stacked = np.array(products)
        return np.trace(stacked, axis1=1, axis2=2) / 2, np.einsum(
            "iab,jba->ij", stacked, stacked
        ) / 2

    def _draws(self, cov: Array, count: int, seed: Any) -> tuple[Array, Array]:
        """The expressions at normal draws, and what the first order would make of them."""
        sizes, random = np.sqrt(cov.diagonal()), np.random.default_rng(seed)
        units = np.where(sizes > 0, sizes, 1)
        correlated = np.count_nonzero(cov) > np.count_nonzero(sizes)
        root = root_of(cov / units / units[:, None]) if correlated else None
        found, linear, chunk = (
            np.empty((len(self.nodes), count)),
            np.empty((len(self.nodes), count)),
            _CHUNK_CELLS // len(sizes),
        )
        for first in range(0, count, chunk):
            noise = random.standard_normal((len(sizes), min(chunk, count - first)))
            steps = sizes[:, None] * (noise if root is None else root @ noise)
            inputs = {
                name: value + step
                for (name, value), step in zip(self.centre.items(), steps, strict=True)
            }
            for row, values in zip(found, evaluate(self.nodes, inputs), strict=True):
                row[first : first + chunk] = values
            linear[:, first : first + chunk] = (
                self.value[:, None] + np.where(np.isfinite(self.active), self.active, 0) @ steps
            )
        return found, linear

    def _sampled(self, cov: Array, draws: int, seed: Any) -> Array:
        most = _MOST_DRAWN_VALUES // (2 * len(self.nodes))
        if not isinstance(draws, int | np.integer) or not 100 <= draws <= most:
            raise ModelError(f"draws={draws!r} must be a whole number from 100 to {most:,}.")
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
        for label, row in zip(
            self.labels, (found - found.mean(axis=1, keepdims=True)) ** 2, strict=True
        ):
            if row.max() > max(0.1, 30 / len(row)) * row.sum():
                warn(
                    f"{label} has such long tails that its mean and error are not settled. "
                    "Use .confint(), which gives quantiles."
                )
        return found

    @np.errstate(all="ignore")
    def _check_linearity(self, cov: Array) -> None:
        if _is_linear(tuple(self.nodes), tuple(self.names)):
            return
        found, linear = self._draws(self.whole, 500, 0)
        for label, missed, value, variance in zip(
            self.labels, found - linear, self.value, cov.diagonal(), strict=True
        ):
            size = math.sqrt(np.mean(missed**2))
            if not size <= _MISLEADING * math.sqrt(max(variance, 0)) + 1e-12 * abs(value):
                error = math.sqrt(max(variance, 0))
                how = f"departs from its tangent by {size:.2g}, beside an error of {error:.2g}"
                warn(
                    f"The first-order error of {label} misleads: within the inputs' errors it "
                    f"{how if math.isfinite(size) else 'is undefined in places'}. Use "
                    'method="monte_carlo".'
                )


def _interval(
    value: float,
    stderr: float,
    error: float,
    degrees: float,
    samples: Array | None,
    level: float,
    method: str | None,
    options: Mapping[str, Any],
) -> Interval:
    if method not in (None, "wald") or options:
        raise ModelError(
            "A propagated estimate has no data to profile or resample: give only the level."
        )
    reach = critical(level, degrees)
    if samples is None or method:
        return value - reach * error, value + reach * error
    reach *= error / stderr if stderr else 1
    low, high = np.quantile(samples, lower_tail(np.array([-reach, reach]), math.inf)).tolist()
    return low, high

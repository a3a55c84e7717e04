"""A mixture's -2 log L as one term, whose density is the weighted sum of all its components'.

The last weight that is not fixed is 1 less the others, and so is not in theta. No theta can then
raise the likelihood by weights that add up to more than 1, and none of its directions is flat.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from symfit_core.compiler.term import Term
from symfit_core.estimators.likelihood.law import Law
from symfit_core.estimators.likelihood.laws import MOST_SYMBOLIC_DIMENSIONS
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.mixture.definition import WEIGHT
from symfit_core.estimators.mixture.setting import Setting
from symfit_core.graph.node import NAN, ONE, Node, renamed, select, symbol, total
from symfit_core.graph.operations import call
from symfit_core.problem.cost import Cost
from symfit_core.problem.dataset import COUNTS, Rows
from symfit_core.problem.free import FreeParameters
from symfit_core.problem.objective import sorted_by_cell
from symfit_core.solvers.answers import Arrow
from symfit_core.solvers.sums import Part, Parts, Segments, StatementSum
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ModelError

# Rounding builds up in the steps of EM, so that a fit may leave a remainder so far past its bounds.
_ROUNDING = 1e-10
# The exponential of this is still finite.
_LARGEST_EXPONENT = 700


class MixtureParameters(FreeParameters):
    """The free parameters without the `remainder`: the weight that is 1 less the others."""

    def __init__(self, setting: Setting, start: Array) -> None:
        layout = setting.layout
        lower = setting.lower.copy()
        upper = np.where(setting.ceiling, math.inf, setting.upper)
        layout.balanced(start, lower, upper)  # It raises if no weights are possible.
        # These are views, so that the changes below reach `lower` and `upper`.
        low, high = lower[layout.weights], upper[layout.weights]
        np.clip(low, 0, 1, out=low)
        np.clip(high, 0, 1, out=high)
        loose = np.flatnonzero(low < high)
        # The number of its component, and its own bounds.
        self.remainder = j = int(loose[-1]) if len(loose) else layout.k - 1
        self.remainder_bounds = (low.item(j), high.item(j)) if len(loose) else (0.0, 1.0)
        # Each of the others gets what the rest can leave it, so for two components a box is exact.
        least = 1 - (high.sum() - high) - _ROUNDING / 2
        most = 1 - (low.sum() - low) + _ROUNDING / 2
        low[loose] = np.clip(least, low, high)[loose]
        high[loose] = np.clip(most, low, high)[loose]
        # The kernels work the remainder out, and never read its own unknown.
        low[j] = high[j] = 0
        super().__init__(layout, (lower, upper), start, {})
        self._weights = layout.weights

    def others(self, theta: Array) -> Mapping[str, float]:
        """The value of each parameter that is fixed, and of the remainder."""
        remainder = 1 - float(self.point(theta)[self._weights].sum())
        return {**super().others(theta), f"{WEIGHT}[{self.remainder}]": remainder}


class MixtureCost(Cost):
    """The total of the mixture's one term. Its uniforms are all unknowns, held or free."""

    def __init__(self, setting: Setting, rows: Rows, start: Array, threads: int | None) -> None:
        if (responses := len(setting.definition.laws[0])) > MOST_SYMBOLIC_DIMENSIONS:
            raise ModelError(
                f"The mixture has {responses} responses, past the limit of "
                f"{MOST_SYMBOLIC_DIMENSIONS} for an objective. Model.fit takes more."
            )
        self._recipe = setting, rows, start, threads
        parameters = MixtureParameters(setting, start)
        rows, starts = sorted_by_cell(rows)
        log_density, unknowns = _log_density(setting, parameters, rows.take(starts))
        is_free = {name: (parameters.places[i] >= 0).any() for name, i in unknowns.items()}
        term = LikelihoodTerm(
            laws=[Law(log_density, response=setting.definition.laws[0][0].response)],
            free=tuple(name for name in unknowns if is_free[name]),
            constants=tuple(name for name in unknowns if not is_free[name]),
            columns=tuple(rows.columns),
            counts=symbol(COUNTS) if COUNTS in rows.columns else ONE,
        )
        row_sum = _row_sum(term, rows, starts, unknowns, setting.layout.size)
        if setting.definition.equations:
            row_sum.expect_trajectories(setting.layout.k * len(starts))
        super().__init__(setting.definition, [term], [rows], row_sum, parameters, threads)

    def __reduce__(self) -> tuple[Callable[..., Cost], tuple[object, ...]]:
        return type(self), self._recipe


def _row_sum(
    term: Term, rows: Rows, starts: Codes, unknowns: Mapping[str, Codes], size: int
) -> StatementSum:
    """The sum of one term, given the unknown of each uniform in each segment of its rows."""
    part = Part(
        free=len(term.free),
        constants=len(term.constants),
        columns=len(term.columns),
        predictors=0,
        layers=1,
        is_wide=False,
    )
    row_sum = StatementSum(Arrow.dense(size), Parts([part]), array("d"), array("q"), True)
    sources = np.empty((len(starts), len(term.uniforms)), np.intp)
    for column, name in zip(sources.T, term.uniforms, strict=True):
        column[:] = unknowns[name]
    row_sum.set_segments([Segments(0, rows.count, rows.columns.values(), starts, sources)])
    return row_sum


def _log_density(
    setting: Setting, parameters: MixtureParameters, firsts: Rows
) -> tuple[Node, dict[str, Codes]]:
    """The mixture's log-density, and for each of its symbols the unknown in each of some rows."""
    definition, layout = setting.definition, setting.layout
    unknowns: dict[str, Codes] = {}

    def symbol_for(name: str, j: int) -> str:
        """The symbol of component j's parameter. Components that share it get the same one."""
        grid = layout.grid[definition.statement.family(name)]
        own = f"\0{name} {grid[0, j]}"
        unknowns[own] = grid[firsts.codes.get(name, 0), j]
        return own

    components = []
    for j, component in enumerate(definition.components(layout.k)):
        names = {name: symbol_for(name, j) for name in component.slots}
        components.append(renamed(setting.likelihood(j).log_density(), names))
    weights = [symbol(symbol_for(WEIGHT, j)) for j in range(layout.k) if j != parameters.remainder]
    remainder = 1 - total(weights)
    weights.insert(parameters.remainder, select(remainder < 0, 0, remainder))
    low, high = parameters.remainder_bounds
    is_allowed = (remainder >= low - _ROUNDING) & (remainder <= high + _ROUNDING)
    return _log_sum(weights, components) + call("select", is_allowed, 0, NAN), unknowns


def _log_sum(weights: Sequence[Node], logarithms: Sequence[Node]) -> Node:
    """The logarithm of the sum of weights times exponentials, without overflow."""
    pairs = list(zip(weights, logarithms, strict=True))
    largest = reduce(partial(call, "max"), [call("log", w) + one for w, one in pairs])
    # Any shift near the largest will do, and a whole number has no derivatives to cancel.
    shift = call("floor", largest)
    shares = []
    for weight, logarithm in pairs:
        # Only beside a weight of 0 could the exponential overflow, and make their product NaN.
        own_shift = call("max", shift, call("floor", logarithm) - _LARGEST_EXPONENT)
        shares.append(weight * call("exp", logarithm - own_shift))
    return shift + call("log", total(shares))

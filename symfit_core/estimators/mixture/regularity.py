"""What makes the end of a run no answer, and why a mixture has none. No rule depends on units."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from symfit_core.estimators import statistics
from symfit_core.estimators.likelihood.margins import TINY
from symfit_core.estimators.mixture.objective import EMRun, MixtureObjective
from symfit_core.solvers import codes
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError

# A cluster of just enough rows loses a little of each to its neighbours.
_SLACK = 0.1
# A component may be a needle with under so many rows a parameter, and so many times the height.
_FEW, _TALL = 4, 5
# The log-likelihood that a needle must gain beyond what the choice of its rows explains.
_NEEDLE_MARGIN = 4
# Two densities are the same if their squared distance is this share of their squared sizes.
_SAME_DENSITY = 1e-6
# A response depends on the earlier ones if they leave this share of its spread.
_COLLINEAR = 1e-6
# Distinct values are counted in at most so many rows.
_MOST_COMPARED_ROWS = 100_000
_SIMPLER = ' A component needs fewer rows with shared=, or covariance="diagonal" or "tied".'


class DiscardedRun(NamedTuple):
    """A discarded run's BIC, and what to tell the user if that beats the answer's by far."""

    bic: float
    text: str


class NoMaximumError(DataError):
    """There is no regular maximum for this number of components. `brief` says why, for a table."""

    def __init__(self, brief: str, message: str, discarded_run: DiscardedRun | None = None) -> None:
        super().__init__(message)
        self.brief = brief
        self.discarded_run = discarded_run


class Defect(Enum):
    """The ways in which a run of EM can fail."""

    NOT_FINITE = auto()
    # A component's spread goes to 0.
    COLLAPSE = auto()
    # A component has no rows.
    EMPTY = auto()
    # A component has fewer rows than parameters.
    SPURIOUS = auto()
    # A component is a spike on a few rows that lie close by chance.
    NEEDLE = auto()
    # Two components are the same.
    TWINS = auto()
    # The run did not converge.
    SLOW = auto()


class Flaw(NamedTuple):
    """How a run failed, and at which point."""

    defect: Defect
    theta: Array
    # The component to blame, if there is just one, and its effective number of rows.
    component: int = -1
    rows: float = math.nan


def flaw_of(run: EMRun, patient: bool = False) -> Flaw | None:
    """What is wrong with the end of a run. With `patient`, a slow one may still go on."""
    status = run.status
    theta = run.theta.copy()
    if status == codes.NOT_FINITE:
        return Flaw(Defect.NOT_FINITE, theta)
    if status == codes.COLLAPSED:
        return Flaw(Defect.COLLAPSE, theta)
    rows = run.component_rows
    fewest = run.objective.setting.fewest
    if status == codes.EMPTIED or (rows < fewest - _SLACK).any():
        j = int(np.nan_to_num(rows / fewest).argmin())
        return Flaw(Defect.EMPTY if status == codes.EMPTIED else Defect.SPURIOUS, theta, j, rows[j])
    if status != codes.CONVERGED and not (patient and status == codes.EXHAUSTED):
        return Flaw(Defect.SLOW, theta)
    if len(rows) > 1 and (rows < _FEW * fewest).any():
        return _needle(run.objective, theta, rows)
    return None


def _needle(objective: MixtureObjective, theta: Array, rows: Array) -> Flaw | None:
    """The flaw of a tall component on a few rows that other components could have produced.

    A component passes through as many rows as it has locations, whatever they are. What it gains on
    the others must beat the number of ways to choose those. `rows` are each one's effective rows.
    """
    setting = objective.setting
    if setting.definition.law.discrete:
        return None
    responses = len(setting.definition.laws[0])
    counts = objective.counts
    weights = theta[setting.layout.weights]
    shares, log_density = objective.posterior(theta, threads=1)
    # Each component's mean log-density in its own rows.
    heights = [
        (share * counts) @ (log_density + np.log(np.maximum(share, TINY) / weight)) / size
        for share, weight, size in zip(shares, weights, rows, strict=True)
    ]
    # Beside its locations, a component has a spread and a weight.
    for j in np.flatnonzero((rows < _FEW * setting.fewest) & (setting.fewest > 2)).tolist():
        locations = responses if responses > 1 else setting.fewest[j] - 2
        others = np.arange(len(rows)) != j
        left = np.maximum(np.sum(shares, axis=0, where=others[:, None]), TINY)
        gain = -counts @ np.log(left / weights[others].sum())
        by_chance = locations * math.log(counts.sum()) + _NEEDLE_MARGIN
        is_tall = heights[j] - np.average(heights, weights=rows * others) > math.log(_TALL)
        if is_tall and gain * (1 - locations / rows[j]) < by_chance:
            return Flaw(Defect.NEEDLE, theta, j, rows[j])
    return None


def twins(sample: MixtureObjective, run: EMRun) -> Flaw | None:
    """The flaw of two components that have the same density on a sample, and so stand for one."""
    theta = run.theta.copy()
    densities = (
        sample.posterior(theta).responsibilities / theta[sample.setting.layout.weights, None]
    )
    products = (densities * sample.counts) @ densities.T
    sizes = products.diagonal() + products.diagonal()[:, None]
    is_same = np.triu(sizes - 2 * products < _SAME_DENSITY * sizes, 1)
    return Flaw(Defect.TWINS, theta) if is_same.any() else None


def _typical(flaws: Sequence[Flaw]) -> Flaw:
    """The flaw that best explains a search's failure. Its last runs were the most promising."""
    tally = Counter(flaw.defect for flaw in flaws)
    if 2 * tally[Defect.COLLAPSE] > len(flaws):
        defect = Defect.COLLAPSE
    elif flaws[-1].defect in (Defect.TWINS, Defect.SLOW):
        defect = flaws[-1].defect
    else:
        ((defect, _),) = tally.most_common(1)
    return next(flaw for flaw in reversed(flaws) if flaw.defect is defect)


def failure(objective: MixtureObjective, flaws: Sequence[Flaw]) -> Exception:
    """The error for a mixture that has no regular maximum."""
    if (error := _flat_data(objective)) is not None:
        return error
    setting = objective.setting
    definition = setting.definition
    k = setting.layout.k
    flaw = _typical(flaws)
    cure = "Leave a component out"
    if definition.has_copies:
        cure = f"Use fewer components, or let k=range(1, {k + 1}) choose"
    if flaw.defect is Defect.SLOW:
        return ConvergenceError(
            f"The mixture of {k} did not converge. The data may not determine so many components, "
            f"or a parameter runs off without limit. {cure}, or set bounds."
        )
    if flaw.defect is Defect.NOT_FINITE:
        return DataError(
            "The mixture's log-likelihood is not finite at any values tried. Check that each "
            "component's arguments are valid in every row; then give another start, or none."
        )
    if flaw.defect is Defect.COLLAPSE:
        return NoMaximumError(
            "collapses",
            f"No regular mixture of {k} was found: a component collapses onto a few rows, where "
            f"its spread goes to 0 and the likelihood is unbounded.{ties(objective)} {cure}; "
            "share or bound the spread; or give rounded values as intervals, with upper= or bins=.",
        )
    if flaw.defect is Defect.TWINS:
        return NoMaximumError(
            "two are the same",
            f"The data hold fewer than {k} components: at the maximum two of them are the same."
            f"{'' if definition.law.discrete else ties(objective)} {cure}.",
        )
    which = "a component" if definition.has_copies else f"component {flaw.component}"
    needed = setting.fewest[flaw.component]
    states = {
        Defect.EMPTY: f"is left empty. {cure}.",
        Defect.NEEDLE: f"is spurious, a needle on {flaw.rows:.3g} rows that lie close by chance. "
        f"{cure}.",
        Defect.SPURIOUS: f"is spurious, with {flaw.rows:.3g} effective rows for {needed:.0f} free "
        f"parameters. {cure}.{_SIMPLER}",
    }
    return NoMaximumError(
        "one is empty" if flaw.defect is Defect.EMPTY else "one is spurious",
        f"No regular mixture of {k} was found: {which} {states[flaw.defect]}",
        best_discarded_run(objective, flaws),
    )


def best_discarded_run(objective: MixtureObjective, flaws: Sequence[Flaw]) -> DiscardedRun | None:
    """The best run that was discarded only because a sizeable cluster had too many parameters."""
    setting = objective.setting
    # Enough rows for a mean and a variance of each response, with some to spare.
    sizeable = 2 * len(setting.definition.laws[0]) + 3
    small = [flaw for flaw in flaws if flaw.defect is Defect.SPURIOUS and flaw.rows >= sizeable]
    if not small:
        return None
    # Each takes a pass over all rows, and the last runs were the most promising.
    small = small[-3:]
    costs = [objective.cost_and_score(flaw.theta, None)[0] for flaw in small]
    flaw = small[int(np.argmin(costs))]
    text = (
        f"A cluster of {flaw.rows:.0f} rows would fit far better, but was discarded for having "
        f"fewer rows than its {setting.fewest[flaw.component]:.0f} parameters.{_SIMPLER}"
    )
    bic = statistics.bic(-min(costs) / 2, setting.layout.size, objective.counts.sum())
    return DiscardedRun(float(bic), text)


def _flat_data(objective: MixtureObjective) -> DataError | None:
    """The error for data that vary too little for any fit of this model."""
    rows = objective.rows
    k = objective.setting.layout.k
    laws = objective.setting.definition.laws[0]
    values = objective.responses
    for law, column in zip(laws, values, strict=True):
        if column.min() == column.max() and (len(laws) > 1 or k == 1):
            return DataError(
                f"{law.response} is constant ({column[0]:g} in every row), so it has no spread to "
                "estimate. Leave it out of the model."
            )
    table = np.array([*rows.columns.values(), *rows.codes.values()])[:, :_MOST_COMPARED_ROWS]
    distinct = np.unique(table, axis=1).shape[1]
    if distinct < k or distinct == 1:
        detail = f": {laws[0].response} is constant" if distinct == 1 else ""
        return NoMaximumError(
            "too few values",
            f"k={k} is above the number of distinct values in the data, {distinct}{detail}. "
            "Use fewer components.",
        )
    centred = (values - values.mean(axis=1, keepdims=True)).T
    pivots = abs(np.diag(np.linalg.qr(centred, "r")))
    lengths = np.linalg.norm(centred, axis=0)
    for law, pivot, length in zip(laws[1:], pivots[1:], lengths[1:], strict=False):
        if pivot < _COLLINEAR * length:
            return DataError(
                f"{law.response} is a linear combination of the responses before it, so no "
                'covariance matrix exists. Leave it out, or use covariance="diagonal".'
            )
    return None


def ties(objective: MixtureObjective) -> str:
    """A sentence on the commonest value of any response, if it is tied."""
    found = []
    for law in objective.setting.definition.laws[0]:
        values, places = np.unique(law.observed(objective.rows.columns), return_inverse=True)
        times = np.bincount(places, objective.counts)
        found.append((times.max(), str(law.response), values[times.argmax()], len(values)))
    most, name, value, distinct = max(found)
    if not most > 1:
        return ""
    return (
        f" {name} has {distinct:,} distinct values, and is tied at {value:g} in {most:,.0f} rows."
    )

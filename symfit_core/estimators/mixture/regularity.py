"""What makes the end of a run no answer, and why a mixture has none. No rule depends on units."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symfit_core.estimators.mixture.objective import EMRun, MixtureObjective
from symfit_core.graph.operations import evaluate
from symfit_core.solvers import codes
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError

# A cluster of just enough rows loses a little of each to its neighbours.
_SLACK = 0.1
# A component may be a needle with under so many rows a parameter, and so many times the height.
_FEW, _TALL = 4, 5
_SIMPLER = ' A component needs fewer rows with shared=, or covariance="diagonal" or "tied".'
_FEWER = "Use fewer components, or let k=range(1, {}) choose"


class Overlooked(NamedTuple):
    """A discarded run's BIC, and what to tell the user if that beats the answer's by far."""

    bic: float
    text: str


class NoMaximumError(DataError):
    """There is no regular maximum for this number of components. `brief` says why, for a table."""

    def __init__(self, brief: str, message: str, overlooked: Overlooked | None = None) -> None:
        super().__init__(message)
        self.brief, self.overlooked = brief, overlooked


class Flaw(NamedTuple):
    """How a run failed: at which point, and through which components."""

    kind: str
    theta: Array
    components: tuple[int, ...] = ()
    rows: float = math.nan


def flaw_of(run: EMRun, patient: bool = False) -> Flaw | None:
    """What is wrong with the end of a run. With `patient`, a slow one may still go on."""
    status, theta = run.status, run.theta.copy()
    if status == codes.NOT_FINITE:
        return Flaw("not finite", theta)
    if status == codes.COLLAPSED:
        return Flaw("collapse", theta)
    rows, fewest = run.component_rows, run.objective.setting.fewest
    if status == codes.EMPTIED or (rows < fewest - _SLACK).any():
        j = int(np.nan_to_num(rows / fewest).argmin())
        return Flaw("empty" if status == codes.EMPTIED else "spurious", theta, (j,), rows[j])
    if status != codes.CONVERGED and not (patient and status == codes.EXHAUSTED):
        return Flaw("slow", theta)
    return _needle(run, rows) if (rows < _FEW * fewest).any() and len(rows) > 1 else None


def _needle(run: EMRun, rows: Array) -> Flaw | None:
    """A few rows that happen to lie close together, within the reach of other components.

    A component passes through as many rows as it has locations, whatever they are. What it gains on
    the others must beat the number of ways to choose those.
    """
    objective, theta = run.objective, run.theta.copy()
    laws, fewest = objective.setting.definition.laws[0], objective.setting.fewest
    if laws[0].discrete:
        return None
    *shares, log_density = objective.posterior(theta, 1)
    weights, count = theta[-len(rows) :], objective.counts.sum()
    heights = [
        (share * objective.counts)
        @ (log_density + np.log(np.maximum(share, 1e-300) / weight))
        / size
        for share, weight, size in zip(shares, weights, rows, strict=True)
    ]
    for j in np.flatnonzero((rows < _FEW * fewest) & (fewest > 2)).tolist():
        others = np.arange(len(rows)) != j
        left = np.maximum(np.sum(shares, axis=0, where=others[:, None]), 1e-300)
        gain = -objective.counts @ np.log(left / weights[others].sum())
        locations = len(laws) if len(laws) > 1 else fewest[j] - 2
        tall = heights[j] - np.average(heights, weights=rows * others) > math.log(_TALL)
        if tall and gain * (1 - locations / rows[j]) < locations * math.log(count) + 4:
            return Flaw("needle", theta, (j,), rows[j])
    return None


def twins(sample: MixtureObjective, run: EMRun) -> Flaw | None:
    """Two components with the same density stand for one, and so one of them is empty."""
    theta = run.theta.copy()
    densities = sample.posterior(theta)[:-1] / theta[sample.setting.layout.weights, None]
    products = (densities * sample.counts) @ densities.T
    sizes = products.diagonal() + products.diagonal()[:, None]
    same = np.argwhere(np.triu(sizes - 2 * products < 1e-6 * sizes, 1))
    return Flaw("twins", theta, tuple(same[0].tolist())) if len(same) else None


def failure(objective: MixtureObjective, flaws: Sequence[Flaw]) -> Exception:
    """The error for a mixture that has no regular maximum."""
    setting, k = objective.setting, objective.setting.layout.k
    if (error := _flat_data(objective)) is not None:
        return error
    # A search's runs fail in many ways. Its last ones were the most promising.
    kinds = Counter(flaw.kind for flaw in flaws)
    kind = flaws[-1].kind if flaws[-1].kind in ("twins", "slow") else kinds.most_common(1)[0][0]
    kind = "collapse" if 2 * kinds["collapse"] > len(flaws) else kind
    flaw = next(flaw for flaw in reversed(flaws) if flaw.kind == kind)
    cure = _FEWER.format(k + 1) if setting.definition.has_copies else "Leave a component out"
    if kind == "slow":
        return ConvergenceError(
            f"The mixture of {k} did not converge. The data may not determine so many components, "
            f"or a parameter runs off without limit. {cure}, or set bounds."
        )
    if kind == "not finite":
        return DataError(
            "The mixture's log-likelihood is not finite at any values tried. Check that each "
            "component's arguments are valid in every row; then give another start, or none."
        )
    if kind == "collapse":
        return NoMaximumError(
            "collapses",
            f"No regular mixture of {k} was found: a component collapses onto a few rows, where "
            f"its spread goes to 0 and the likelihood is unbounded.{ties(objective)} {cure}; "
            "share or bound the spread; or give rounded values as intervals, with upper= or bins=.",
        )
    if kind == "twins":
        return NoMaximumError(
            "two are the same",
            f"The data hold fewer than {k} components: at the maximum two of them are the same."
            f"{'' if setting.definition.laws[0][0].discrete else ties(objective)} {cure}.",
        )
    j = flaw.components[0]
    which = "a component" if setting.definition.has_copies else f"component {j}"
    state = {
        "empty": "is left empty",
        "needle": f"is spurious, a needle on {flaw.rows:.3g} rows that lie close by chance",
        "spurious": f"is spurious, with {flaw.rows:.3g} effective rows for "
        f"{setting.fewest[j]:.0f} free parameters",
    }[kind]
    return NoMaximumError(
        "one is empty" if kind == "empty" else "one is spurious",
        f"No regular mixture of {k} was found: {which} {state}. "
        f"{cure}.{_SIMPLER * (kind == 'spurious')}",
        overlooked(objective, flaws),
    )


def overlooked(objective: MixtureObjective, flaws: Sequence[Flaw]) -> Overlooked | None:
    """The best run that was discarded only because a sizeable cluster had too many parameters."""
    least = 2 * len(objective.setting.definition.laws[0]) + 3
    small = [flaw for flaw in flaws if flaw.kind == "spurious" and flaw.rows >= least][-3:]
    costs = [objective.cost_and_score(flaw.theta, None)[0] for flaw in small]
    if not small:
        return None
    flaw, penalty = (
        small[int(np.argmin(costs))],
        objective.setting.layout.size * math.log(objective.counts.sum()),
    )
    text = (
        f"A cluster of {flaw.rows:.0f} rows would fit far better, but was discarded for "
        "having fewer "
        f"rows than its {objective.setting.fewest[flaw.components[0]]:.0f} parameters.{_SIMPLER}"
    )
    return Overlooked(min(costs) + penalty, text)


def _flat_data(objective: MixtureObjective) -> DataError | None:
    """The error for data that vary too little for any fit of this model."""
    definition, rows, k = objective.setting.definition, objective.rows, objective.setting.layout.k
    laws = definition.laws[0]
    values = np.array(evaluate([law.response for law in laws], rows.columns))
    for law, column in zip(laws, values, strict=True):
        if column.min() == column.max() and (len(laws) > 1 or k == 1):
            return DataError(
                f"{law.response} is constant ({column[0]:g} in every row), so it has no spread to "
                "estimate. Leave it out of the model."
            )
    table = np.array([*rows.columns.values(), *rows.codes.values()])[:, :100_000]
    if (distinct := np.unique(table, axis=1).shape[1]) < k or (rows.count and distinct == 1):
        return NoMaximumError(
            "too few values",
            f"k={k} is above the number of distinct values in the data, {distinct}"
            + f": {laws[0].response} is constant" * (distinct == 1)
            + ". Use fewer components.",
        )
    centred = (values - values.mean(axis=1, keepdims=True)).T
    pivots = abs(np.diag(np.linalg.qr(centred, "r")))
    for law, pivot, length in zip(
        laws[1:], pivots[1:], np.linalg.norm(centred, axis=0)[1:], strict=False
    ):
        if pivot < 1e-6 * length:
            return DataError(
                f"{law.response} is a linear combination of the responses before it, so no "
                'covariance matrix exists. Leave it out, or use covariance="diagonal".'
            )
    return None


def ties(objective: MixtureObjective) -> str:
    """A sentence on the commonest value of any response, if it is tied."""
    found = []
    for law in objective.setting.definition.laws[0]:
        column = evaluate([law.response], objective.rows.columns)[0]
        values, places = np.unique(column, return_inverse=True)
        times = np.bincount(places, objective.counts)
        found.append((times.max(), str(law.response), values[times.argmax()], len(values)))
    most, name, value, distinct = max(found)
    tied = (
        f" {name} has {distinct:,} distinct values, and is tied at {value:g} in {most:,.0f} rows."
    )
    return tied if most > 1 else ""

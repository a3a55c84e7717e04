"""Each component fitted on its own: where EM's first M-step begins."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symfit_core.estimators.likelihood.guesses import guess
from symfit_core.estimators.likelihood.maximum import from_guess
from symfit_core.estimators.mixture.objective import MixtureObjective
from symfit_core.estimators.mixture.setting import Setting
from symfit_core.estimators.set_up import set_up
from symfit_core.problem.dataset import COUNTS, Dataset, Rows
from symfit_core.problem.options import Options
from symfit_core.problem.sampling import HIGH, LOW
from symfit_core.support.data import Array
from symfit_core.support.errors import DataError


def pooled(objective: MixtureObjective, given: Array, options: Options) -> Array:
    """Fill in a start, as if each component had produced all the rows that it can."""
    setting = objective.setting
    if setting.is_closed:
        return np.where(np.isnan(given), _moments(objective), given)
    theta = given.copy()
    # Guesses are tried first, and whole fits only if those leave some row impossible.
    for climb in (False, True):
        # Copies with the same start and bounds get the same values.
        done: dict[bytes, Array] = {}
        for j, own in enumerate(setting.layout.unknowns_by_component):
            key = np.concatenate([given[own], setting.lower[own], setting.upper[own]]).tobytes()
            if not (setting.definition.has_copies and key in done):
                done[key] = alone(setting, j, objective.rows, given, options, climb=climb)[own]
            theta[own] = done[key]
        point = setting.layout.balanced(theta, setting.lower, setting.upper)
        if np.isfinite(objective.posterior(point, options.threads).log_density).all():
            break
    return theta


def alone(
    setting: Setting, j: int, rows: Rows, given: Array, options: Options, *, climb: bool
) -> Array:
    """A start with one component's gaps filled from some rows: by guesses, or by its whole fit."""
    layout = setting.layout
    component = setting.components[j]
    theta = given.copy()
    possible = np.flatnonzero(setting.possible(rows, setting.lower)[j])
    if not len(possible):
        raise DataError(
            f"No row has a response that component {j}, '{component.texts[0]}', can produce. "
            "Leave that component out."
        )
    if not component.params:
        return theta
    rows = rows.take(possible)
    names = [name for name in (*component.columns[0], COUNTS, LOW, HIGH) if name in rows.columns]
    levels = component.statements[0].levels
    rows = replace(
        rows, columns={n: rows.columns[n] for n in names}, codes={n: rows.codes[n] for n in levels}
    )
    labels = {
        family: list(map(str, range(len(layout.grid[family])))) for family in component.families
    }
    sampling = setting.likelihood(j).term.sampling
    plain = Options(seed=options.seed, threads=options.threads, progress=False)
    task, _ = set_up(component, Dataset([rows], labels, (sampling,)), plain)
    unknowns = np.empty(task.objective.layout.size, np.intp)
    for family in component.params:
        unknowns[task.objective.layout.places[family]] = layout.grid[family][:, j]
    task.bounds = setting.lower[unknowns], setting.upper[unknowns]
    found = guess(task, given[unknowns])
    if climb or np.isnan(found).any():
        outcome = from_guess(task, given[unknowns])
        found = found if outcome is None else outcome.run.theta
    theta[unknowns] = np.clip(np.nan_to_num(found, nan=1), *task.bounds)
    return theta


def _moments(objective: MixtureObjective) -> Array:
    """The point at which each Gaussian has the means and the variances of all rows."""
    setting = objective.setting
    gaussian = setting.gaussian
    grid = setting.layout.grid
    counts = objective.counts
    values = objective.responses
    means = values @ counts / counts.sum()
    variances = (values - means[:, None]) ** 2 @ counts / counts.sum()
    theta = np.zeros(setting.layout.size)
    for name, mean in zip(gaussian.means, means, strict=True):
        theta[grid[name]] = mean
    for name, (a, b) in zip(gaussian.spreads, gaussian.pairs, strict=True):
        if a == b:
            spread = variances[a] ** (0.5 if name in gaussian.roots else 1)
            # A variance that several responses share takes the largest.
            theta[grid[name]] = max(theta[grid[name][0, 0]], spread)
    return theta

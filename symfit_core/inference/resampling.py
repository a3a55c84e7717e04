"""Versions of a fit's data for the bootstrap, and the fits to them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from symfit_core.estimators.choice import estimator_for
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.evaluation.simulation import draws
from symfit_core.estimators.least_squares.noise import Noise
from symfit_core.estimators.least_squares.optimum import LeastSquaresOptimum
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.optimum import LikelihoodOptimum
from symfit_core.estimators.mixture.evaluation import draw
from symfit_core.estimators.mixture.optimum import MixtureOptimum
from symfit_core.estimators.optimum import Optimum
from symfit_core.estimators.solver_optimum import SolverOptimum
from symfit_core.execution.batch.engine import Engine
from symfit_core.graph.node import symbol
from symfit_core.graph.operations import evaluate
from symfit_core.problem.dataset import COUNTS, PREVIOUS, Dataset, Rows
from symfit_core.problem.objective import Objective
from symfit_core.solvers.codes import DOUBTFUL
from symfit_core.support.data import Array
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, listing

KINDS = "residual", "case", "parametric"
# A refit stops within this many standard errors of its optimum.
_ACCURACY = 1e-3
# For each statement, the columns that differ, with a version in each row.
Versions = list[dict[str, Array]]


def default_kind(optimum: Optimum) -> str:
    """Residuals for least squares, unless rows have counts; otherwise cases."""
    counted = any(COUNTS in rows.columns for rows in optimum.dataset.rows)
    return "case" if optimum.definition.is_likelihood or counted else "residual"


def _check(optimum: Optimum, kind: str) -> None:
    tables, options = optimum.dataset.rows, optimum.options
    if kind not in KINDS:
        raise ModelError(f"kind={kind!r} is not one of {listing(map(repr, KINDS))}.")
    if kind == "case":
        coupled = bool(optimum.extras) or any(rows.covariance is not None for rows in tables)
        reason = coupled and 'the rows are correlated. Use kind="residual" or "parametric"'
    elif kind == "residual" and optimum.definition.is_likelihood:
        reason = 'a distribution has no additive residuals. Use kind="case" or "parametric"'
    else:
        limited = (options.event, options.upper, options.truncation, options.counts)
        reason = (
            any(o is not None for o in limited)
            and 'rows that are counted, censored or truncated cannot be drawn anew. Use kind="case"'
        )
    if reason:
        raise ModelError(f"There is no {kind} bootstrap for this fit: {reason}.")


@lru_cache(maxsize=32)
def _with_plain_responses(estimator: Estimator) -> Estimator:
    """The model with a column of its own for each response, which can then be replaced."""
    definition = estimator.definition
    statements = [
        s
        if s.response.op == "tuple"
        or (s.response.op == "symbol" and s.response.value not in s.names)
        else replace(s, response=symbol("\0response"))
        for s in definition.statements
    ]
    if statements == list(definition.statements):
        return estimator
    return estimator_for(statements, definition.params)


class Resampler:
    """Makes versions of the data, and fits them from the estimates."""

    def __init__(self, optimum: Optimum, kind: str, check: bool = True) -> None:
        if check:
            _check(optimum, kind)
        self.optimum, self.kind, self.curves = optimum, kind, list(optimum.curves.values())
        self.tables = [
            replace(rows, columns=dict(rows.columns), numbers=None) for rows in optimum.tables()
        ]
        self.estimator = (
            optimum.estimator if kind == "case" else _with_plain_responses(optimum.estimator)
        )
        self.definition = self.estimator.definition
        for k, rows in enumerate(self.tables):
            if kind == "case":
                rows.columns.setdefault(COUNTS, np.ones(rows.count))
            elif (
                response := self.definition.statements[k].response
            ) is not optimum.definition.statements[k].response:
                value = evaluate([self.curves[k].response], rows.columns)[0]
                rows.columns |= dict.fromkeys(
                    [response.value, *[PREVIOUS + response.value] * (bool(optimum.extras))], value
                )
        self.tolerance = _ACCURACY / math.sqrt(optimum.observations)
        self.noises = []
        if kind != "case" and isinstance(optimum, LeastSquaresOptimum):
            self.noises = [Noise(optimum, k) for k in range(len(self.tables))]
        self.objective = self._compiled_objective()

    def _compiled_objective(self) -> Objective | None:
        """The objective, if nothing has to happen in Python between its steps."""
        optimum = self.optimum
        if not isinstance(optimum, SolverOptimum) or optimum.options.loss or bool(optimum.extras):
            return None
        plan, sharp = (
            optimum.objective.plan,
            isinstance(optimum, LikelihoodOptimum) and optimum.is_sharp,
        )
        joint = len(self.tables) > 1 and not optimum.scale_is_known
        if sharp or joint or plan.switching or plan.shape.dense:
            return None
        return self._objective_on(self.tables)

    def _objective_on(self, tables: list[Rows]) -> Objective:
        assert isinstance(self.optimum, SolverOptimum)
        like = self.optimum.objective
        shape = like.plan.shape._replace(columns=tuple(tuple(rows.columns) for rows in tables))
        return Objective(
            self.definition.plan(shape), Dataset(tables, like.dataset.labels), like.constants
        )

    def versions(self, count: int, random: np.random.Generator) -> Versions:
        """So many versions."""
        make: Callable[..., dict[str, Array]]
        make = self._cases if self.kind == "case" else self._noisy if self.noises else self._drawn
        return [make(k, rows, count, random) for k, rows in enumerate(self.tables)]

    def _cases(
        self, k: int, rows: Rows, count: int, random: np.random.Generator
    ) -> dict[str, Array]:
        if (times := self.optimum.dataset.rows[k].multiplicities()) is not None:
            return {
                COUNTS: random.multinomial(round(times.sum()), times / times.sum(), count).astype(
                    float
                )
            }
        chosen = (
            random.integers(rows.count, size=(count, rows.count))
            + rows.count * np.arange(count)[:, None]
        )
        return {
            COUNTS: np.bincount(chosen.ravel(), minlength=chosen.size)
            .reshape(chosen.shape)
            .astype(float)
        }

    def _noisy(
        self, k: int, rows: Rows, count: int, random: np.random.Generator
    ) -> dict[str, Array]:
        name = self.definition.statements[k].response.name
        noise = self.noises[k]
        (values,) = (noise.resampled if self.kind == "residual" else noise.simulated)(count, random)
        return {name: values} | (
            {}
            if not self.optimum.extras
            else {PREVIOUS + name: np.hstack([values[:, :1], values[:, :-1]])}
        )

    def _drawn(
        self, k: int, rows: Rows, count: int, random: np.random.Generator
    ) -> dict[str, Array]:
        optimum, definition = self.optimum, self.optimum.definition
        repeated, response = (
            rows.take(np.tile(np.arange(rows.count), count)),
            self.definition.statements[k].response,
        )
        if isinstance(optimum, MixtureOptimum):
            values = list(draw(optimum.setting, repeated, optimum.theta, random))
        else:
            assert isinstance(definition, LikelihoodDefinition)
            curve, point = next(c for c in self.curves if c.k == k), optimum.extended(optimum.point)
            inputs = repeated.columns | {
                name: point[i] for name, i in curve.unknowns(repeated).items()
            }
            values = list(draws(definition, k, inputs, repeated.count, random).values())
        names = [node.value for node in response.args or [response]]
        return {name: value.reshape(count, -1) for name, value in zip(names, values, strict=True)}

    def fits(self, versions: Versions) -> tuple[Array, Array]:
        """The estimates for each version, NaN where there are none, and whether each converged."""
        optimum = self.optimum
        if self.objective is not None:
            return self._compiled_fits(self.objective, versions)
        count = len(next(iter(versions[0].values())))
        points, converged = np.full((count, len(optimum.point)), math.nan), np.zeros(count)
        for i in range(count):
            tables = [
                replace(
                    rows,
                    columns=rows.columns
                    | {name: np.ascontiguousarray(values[i]) for name, values in own.items()},
                )
                for rows, own in zip(self.tables, versions, strict=True)
            ]
            try:
                dataset = optimum.dataset.with_rows(tables)
                points[i], converged[i] = self.estimator.refit(optimum, dataset, self.tolerance)
            except (DataError, ConvergenceError):
                continue
        return points, converged

    def _compiled_fits(self, objective: Objective, versions: Versions) -> tuple[Array, Any]:
        optimum, columns = self.optimum, []
        for rows, own in zip(objective.ordered, versions, strict=True):
            for name, column in rows.columns.items():
                # The kernels read rows in the order of their levels.
                differs = (
                    own.get(name, column)
                    if rows.numbers is None or name not in own
                    else own[name][:, rows.numbers]
                )
                columns.append(np.ascontiguousarray(differs, float))
        count, limits = len(next(iter(versions[0].values()))), np.concatenate(optimum.limits)
        engine = Engine(objective, columns, bounds=limits if np.isfinite(limits).any() else None)
        records = engine.solve(
            np.arange(count), np.tile(optimum.theta, (count, 1)), tolerance=self.tolerance
        )
        return records.theta, records.sound | (records.status == DOUBTFUL) & np.isfinite(
            records.theta
        ).all(axis=1)

"""Versions of a fit's data for the bootstrap, and the fits to them."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from symfit_core.estimators.choice import estimator_for
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.least_squares.noise import Noise
from symfit_core.estimators.optimum import Optimum, Simulator
from symfit_core.execution.batch.engine import Engine
from symfit_core.graph.node import symbol
from symfit_core.graph.operations import evaluate
from symfit_core.language.statement import Statement
from symfit_core.problem.dataset import COUNTS, GAP, PREVIOUS, Dataset, Rows
from symfit_core.problem.objective import Objective
from symfit_core.problem.traits import FastPath, Trait
from symfit_core.solvers.codes import DOUBTFUL
from symfit_core.support.data import Array, Mask
from symfit_core.support.errors import ConvergenceError, DataError, ModelError, listing

KINDS = "residual", "case", "parametric"
# A refit stops within this many standard errors of its optimum.
_ACCURACY = 1e-3
# The column that stands for a response which is an expression, such as log(y).
_RESPONSE = "\0response"
# The loop in which only the columns' addresses change from one refit to the next. It keeps the
# bounds, so it cannot take an end of the support that each version's responses set anew.
_COMPILED_LOOP = FastPath(
    options=(
        *("fixed", "bounds", "search", "missing", "derivatives", "covariance"),
        *("sigma", "weights", "counts", "event", "censoring", "upper", "truncation", "bins"),
    ),
    traits=(
        *(Trait.SEVERAL_TERMS, Trait.LEVELS, Trait.WIDE, Trait.STATES),
        *(Trait.LIKELIHOOD, Trait.VARYING_SUPPORT),
    ),
)
# For each statement, the columns that differ, with a version in each row.
Versions = list[dict[str, Array]]


def default_kind(optimum: Optimum) -> str:
    """The kind of bootstrap that suits the estimator; but cases, if rows have counts."""
    has_counts = any(COUNTS in rows.columns for rows in optimum.dataset.rows)
    return "case" if has_counts else optimum.estimator.resampling


def _objection(optimum: Optimum, kind: str) -> str | None:
    """Why a kind of bootstrap does not suit a fit, and which does; None if it suits."""
    if kind == "case":
        if optimum.has_independent_rows:
            return None
        return 'the rows are correlated. Use kind="residual" or "parametric"'
    if kind == "residual" and optimum.definition.is_likelihood:
        return 'a distribution has no additive residuals. Use kind="case" or "parametric"'
    if not optimum.options.has_exact_rows():
        return 'rows that are counted, censored or truncated cannot be drawn anew. Use kind="case"'
    return None


def _has_plain_response(statement: Statement) -> bool:
    """Whether its response is columns that can be replaced without changing its right-hand side."""
    response = statement.response
    is_own_column = response.op == "symbol" and response.name not in statement.names
    return is_own_column or response.op == "tuple"


@lru_cache(maxsize=32)
def _estimator_with_plain_responses(estimator: Estimator) -> Estimator:
    definition = estimator.definition
    if all(map(_has_plain_response, definition.statements)):
        return estimator
    statements = [
        one if _has_plain_response(one) else replace(one, response=symbol(_RESPONSE))
        for one in definition.statements
    ]
    return estimator_for(statements, definition.params)


def _own_tables(optimum: Optimum) -> list[Rows]:
    """The fitted rows, in tables whose columns may be replaced."""
    return [
        replace(rows, columns=dict(rows.columns), numbers=None) for rows in optimum.rows_in_memory()
    ]


def with_plain_responses(optimum: Optimum) -> tuple[Estimator, list[Rows]]:
    """The same model and rows, with each response in a column of its own that may be replaced."""
    tables = _own_tables(optimum)
    definition = optimum.definition
    for k, rows in enumerate(tables):
        if not _has_plain_response(definition.statements[k]):
            values = evaluate([definition.stable_responses[k]], rows.columns)[0]
            rows.columns |= _response_columns(rows, _RESPONSE, values)
    return _estimator_with_plain_responses(optimum.estimator), tables


def _response_columns(rows: Rows, name: str, values: Array) -> dict[str, Array]:
    """The columns that hold a response: itself, and its lag if each row reads the one before."""
    if GAP not in rows.columns:
        return {name: values}
    lagged = np.concatenate([values[..., :1], values[..., :-1]], axis=-1)
    return {name: values, PREVIOUS + name: lagged}


class Resampler:
    """Makes versions of the data for one kind of bootstrap, and fits them from the estimates."""

    def __init__(self, optimum: Optimum, kind: str) -> None:
        if kind not in KINDS:
            raise ModelError(f"kind={kind!r} is not one of {listing(map(repr, KINDS))}.")
        if objection := _objection(optimum, kind):
            raise ModelError(f"There is no {kind} bootstrap for this fit: {objection}.")
        self._optimum = optimum
        self._kind = kind
        self._tolerance = _ACCURACY / math.sqrt(optimum.observations)
        if kind == "case":
            self._estimator = optimum.estimator
            self._tables = _own_tables(optimum)
            for rows in self._tables:
                rows.columns.setdefault(COUNTS, np.ones(rows.count))
        else:
            self._estimator, self._tables = with_plain_responses(optimum)
            self._simulators = [self._simulator(k) for k in range(len(self._tables))]
        self._objective = self._compiled_objective()

    @property
    def is_compiled(self) -> bool:
        """Whether the refits run in compiled code, which is fast and frees the GIL."""
        return self._objective is not None

    def _simulator(self, k: int) -> Simulator:
        if self._kind == "parametric":
            return self._optimum.simulator(k)
        cure = 'Use kind="case" or "parametric".'
        return Noise(self._optimum.as_least_squares("The residual bootstrap", cure), k).resampled

    def _compiled_objective(self) -> Objective | None:
        """The objective on the resampler's own tables, if the compiled loop can take it."""
        fitted = self._optimum.single_run_objective
        if fitted is None or not _COMPILED_LOOP.takes_traits(fitted.traits):
            return None
        if not _COMPILED_LOOP.takes_options(self._optimum.options):
            return None
        columns = tuple(tuple(rows.columns) for rows in self._tables)
        shape = fitted.plan.shape._replace(columns=columns)
        if self._kind == "case":
            # A row that is not drawn has a count of 0.
            shape = shape._replace(positive_weights=False)
        plan = self._estimator.definition.plan(shape)
        return Objective(plan, Dataset(self._tables, fitted.dataset.labels), fitted.constants)

    def versions(self, count: int, generator: np.random.Generator) -> Versions:
        """Draw `count` versions of the data."""
        draw = self._new_counts if self._kind == "case" else self._new_responses
        return [draw(k, count, generator) for k in range(len(self._tables))]

    def _new_counts(self, k: int, count: int, generator: np.random.Generator) -> dict[str, Array]:
        """How often each row of statement k is drawn, in each version."""
        rows = self._optimum.dataset.rows[k]
        if (times := rows.multiplicities()) is not None:
            drawn = generator.multinomial(round(times.sum()), times / times.sum(), count)
        else:
            chosen = generator.integers(rows.count, size=(count, rows.count))
            # Each version counts into a stretch of its own.
            chosen += rows.count * np.arange(count)[:, None]
            drawn = np.bincount(chosen.ravel(), minlength=chosen.size).reshape(chosen.shape)
        return {COUNTS: drawn.astype(float)}

    def _new_responses(
        self, k: int, count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        response = self._estimator.definition.statements[k].response
        drawn = self._simulators[k](count, generator)
        columns: dict[str, Array] = {}
        for node, values in zip(response.args or [response], drawn, strict=True):
            columns |= _response_columns(self._tables[k], node.name, values)
        return columns

    def fits(self, versions: Versions) -> tuple[Array, Mask]:
        """The point of each version, NaN where there is none, and whether each converged."""
        count = len(next(iter(versions[0].values())))
        if self._objective is not None:
            return self._compiled_fits(self._objective, versions, count)
        optimum = self._optimum
        points = np.full((count, len(optimum.point)), math.nan)
        converged = np.zeros(count, bool)
        for i in range(count):
            dataset = self._version(versions, i)
            try:
                points[i], converged[i] = self._estimator.refit(optimum, dataset, self._tolerance)
            except (DataError, ConvergenceError):
                continue
        return points, converged

    def _version(self, versions: Versions, i: int) -> Dataset:
        tables = []
        for rows, drawn in zip(self._tables, versions, strict=True):
            own = {name: np.ascontiguousarray(values[i]) for name, values in drawn.items()}
            tables.append(replace(rows, columns=rows.columns | own))
        return self._optimum.dataset.with_rows(tables)

    def _compiled_fits(
        self, objective: Objective, versions: Versions, count: int
    ) -> tuple[Array, Mask]:
        columns = []
        for rows, drawn in zip(objective.ordered, versions, strict=True):
            for name, shared in rows.columns.items():
                column = drawn.get(name, shared)
                if name in drawn and rows.numbers is not None:
                    # The kernels read rows in the order of their levels.
                    column = column[:, rows.numbers]
                columns.append(np.ascontiguousarray(column, float))
        limits = np.concatenate(self._optimum.limits)
        engine = Engine(objective, columns, bounds=limits if np.isfinite(limits).any() else None)
        starts = np.tile(self._optimum.theta, (count, 1))
        records = engine.solve(np.arange(count), starts, tolerance=self._tolerance)
        is_usable = (records.status == DOUBTFUL) & np.isfinite(records.theta).all(axis=1)
        return records.theta, records.sound | is_usable

"""How responses were observed: exactly, censored, truncated or in bins. All become intervals."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.law import CLOSED, EXACT, OPEN_ABOVE, OPEN_BELOW, Law
from symfit_core.graph.operations import evaluate
from symfit_core.problem import read_rows
from symfit_core.problem.dataset import COUNTS, EVENT, UPPER, Dataset, Rows
from symfit_core.problem.options import Options
from symfit_core.problem.sampling import CEILING, FLOOR, HIGH, LOW, Sampling
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Data, Mask
from symfit_core.support.errors import DataError, ModelError

if TYPE_CHECKING:
    from symfit_core.estimators.mixture.definition import MixtureDefinition


def observe(
    definition: LikelihoodDefinition | MixtureDefinition, data: Data, options: Options
) -> Dataset:
    """The rows of a likelihood, and how each statement's were observed."""
    if options.bins is not None:
        data, options = _as_intervals(definition, data, options)
    dataset = read_rows.read(definition, data, options)
    if options.event is None and options.upper is None and options.truncation is None:
        return dataset
    if any(len(laws) > 1 for laws in definition.laws):
        raise ModelError("A MultivariateNormal cannot be censored or truncated.")
    pairs = zip(definition.laws, dataset.rows, strict=True)
    dataset.sampling = tuple(_set_intervals(laws[0], rows, options) for laws, rows in pairs)
    return dataset


def check_support(definition: LikelihoodDefinition, dataset: Dataset) -> None:
    """Refuse the first response that its distribution does not allow."""
    for statement, laws, rows in zip(
        definition.statements, definition.laws, dataset.rows, strict=True
    ):
        for law in laws:
            _check_support(law, rows, {*definition.params, *statement.levels})


def _as_intervals(
    definition: LikelihoodDefinition | MixtureDefinition, data: Data, options: Options
) -> tuple[Data, Options]:
    """A histogram as a counted row for each bin's interval, truncated to the range of the bins."""
    law = definition.laws[0][0]
    edges = tables.numeric(options.bins, "bins")
    if len(definition.statements) > 1 or law.response.op != "symbol" or options.counts is None:
        raise ModelError("bins needs counts, and one statement whose response is a plain name.")
    if len(edges) < 2 or not np.all(edges[1:] > edges[:-1]):
        raise DataError("bins must be the edges of the bins, in increasing order.")
    counts = tables.named_or_given(data, options.counts)
    if np.size(counts) != len(edges) - 1:
        raise DataError(
            f"There are {np.size(counts)} counts, so bins must hold {np.size(counts) + 1} edges, "
            f"not {len(edges)}."
        )
    low, high = edges[:-1], edges[1:]
    if law.discrete:
        # As in numpy's histogram, only the last bin holds its upper edge.
        low = np.ceil(low)
        high = np.append(np.ceil(high[:-1]) - 1, np.floor(high[-1]))
    window = (low[0], high[-1]) if options.truncation is None else options.truncation
    with_response = tables.Overlay({law.response.name: low}, data)
    return with_response, options._replace(upper=high, truncation=window)


def _set_intervals(law: Law, rows: Rows, options: Options) -> Sampling:
    """Replace the options' columns by limits (low, high], infinite at the ends of the support."""
    # An interval leaves out its lower limit, which for counts is 1 below the least value in it.
    step = float(law.discrete)
    least, most = law.constant_support
    least -= step
    floor, ceiling = _window(law, rows, options)
    values = law.observed(rows.columns)
    low, high = _censored(law, rows, values, options)
    exact = low == high
    low = np.where(exact, low, np.maximum(low, floor))
    high = np.where(exact, high, np.minimum(high, ceiling))
    inside = np.where(exact, (low >= floor + step) & (high <= ceiling), low < high)
    response = law.response.name if law.response.op == "symbol" else law.response
    refuse(rows, ~inside, f"{response} is {{}}, outside the limits of truncation", values)

    kinds: frozenset[str] = frozenset()
    if not exact.all():
        message = f"the interval at {response} = {{}} lies outside the distribution's support"
        refuse(rows, ~exact & ((high <= least) | (low >= most)), message, values)
        rows.columns[LOW] = np.where(~exact & (low <= least), -np.inf, low)
        rows.columns[HIGH] = np.where(~exact & (high >= most), np.inf, high)
        kinds = _kinds_of_interval(rows.columns[LOW], rows.columns[HIGH], exact)
    return Sampling(
        censoring=kinds,
        floor=_number_or_column(rows, FLOOR, np.where(floor <= least, -np.inf, floor)),
        ceiling=_number_or_column(rows, CEILING, np.where(ceiling >= most, np.inf, ceiling)),
    )


def _kinds_of_interval(low: Array, high: Array, exact: Mask) -> frozenset[str]:
    present = {
        EXACT: exact,
        OPEN_ABOVE: high == np.inf,
        OPEN_BELOW: low == -np.inf,
        CLOSED: ~exact & np.isfinite(high) & np.isfinite(low),
    }
    return frozenset(kind for kind, mask in present.items() if mask.any())


def _number_or_column(rows: Rows, name: str, limit: Array) -> float | None:
    """A limit of truncation as one number. One that varies becomes a column, and gives None."""
    if not limit.ndim:
        return float(limit)
    rows.columns[name] = limit
    return None


def _window(law: Law, rows: Rows, options: Options) -> tuple[Array, Array]:
    """The limits of truncation, each one number or one for each row."""
    low, high = options.window
    floor = np.asarray(rows.columns.pop(FLOOR, -math.inf if low is None else low), float)
    ceiling = np.asarray(rows.columns.pop(CEILING, math.inf if high is None else high), float)
    return np.ceil(floor) - 1 if law.discrete else floor, ceiling


def _censored(law: Law, rows: Rows, values: Array, options: Options) -> tuple[Array, Array]:
    """The interval that holds each row's value. The ends are equal where it was seen exactly."""
    step = float(law.discrete)
    if (event := rows.columns.pop(EVENT, None)) is not None:
        message = (
            "event is {}, but must be true (1) where the response was observed "
            "and false (0) where it is censored"
        )
        refuse(rows, (event != 0) & (event != 1), message, event)
        if options.censoring == "right":
            return values, np.where(event == 1, values, math.inf)
        return np.where(event == 1, values, -math.inf), values - step * (event == 0)
    if (upper := rows.columns.pop(UPPER, None)) is None:
        return values, values
    if law.response.op != "symbol":
        raise ModelError(f"With upper, the response must be a plain column, not {law.response}.")
    message = "upper is {}, but must be at least the response. For no limit use inf"
    refuse(rows, ~(upper >= values), message, upper)
    # A value within each interval serves for first guesses and for residuals.
    ends = np.clip([values, upper], *law.constant_support)
    finite = np.isfinite(ends)
    middle = np.where(finite, ends, 0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)
    rows.columns[law.response.name] = middle
    return np.where(upper > values, values - step, values), upper


def refuse(rows: Rows, bad: Mask, message: str, values: Array) -> None:
    """Raise for the first bad row that occurred, with its value in the message's braces."""
    if COUNTS in rows.columns:
        bad = bad & (rows.columns[COUNTS] > 0)
    if np.any(bad):
        row = int(np.argmax(bad))
        if math.isnan(values[row]):
            rows.check_finite()
        number = row if rows.numbers is None else rows.numbers[row]
        raise DataError(f"In row {number} (from 0), {message.replace('{}', f'{values[row]:g}')}.")


def _check_support(law: Law, table: Rows, params: Collection[str]) -> None:
    if (outside := law.is_outside(params)) is None:
        return
    for rows in table.chunks():
        values, bad = evaluate([law.response, outside], rows.columns)
        if LOW in rows.columns:
            bad = bad & (rows.columns[LOW] == rows.columns[HIGH])
        if bad.any():
            message = (
                f"{law.response} is {{}}, but the distribution allows only "
                f"{law.describe_support()}. Correct the value, or choose another distribution"
            )
            refuse(rows, bad, message, values)

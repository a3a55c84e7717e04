"""The fitted mean at new rows, with its confidence band or the band for new observations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from symfit_core.estimators.calibration import widening
from symfit_core.estimators.curves import AT, Curve, with_column
from symfit_core.graph.node import INFINITY
from symfit_core.inference.quantiles import checked_level, critical, spread_of
from symfit_core.problem.dataset import SIGMA, WEIGHTS, Rows
from symfit_core.problem.options import DEFAULTS, Options
from symfit_core.support.data import Array, Data, Foreign, PerRow, column_keys, is_name
from symfit_core.support.errors import DataError, ModelError
from symfit_core.support.table import Table, frame_of

_SHOWN_ROWS = 20
# A mean this near the end of its range has a slope that underflows.
_AT_END = 1e-100
# A distribution function cannot be inverted further out than this normal deviate.
_LARGEST_DEVIATE = 7
# A continuous quantile is found to this share of the standard deviation. Within ten times that of
# 0, it is 0.
_ACCURACY = 1e-11
# A count is found once its bracket is narrower than 1/2.
_COUNT_ACCURACY = 0.4


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """For each row: the mean `value`, its `stderr`, and the band's `lower` and `upper` if asked."""

    value: Array
    stderr: Array
    lower: Array | None = None
    upper: Array | None = None

    def _columns(self) -> dict[str, Array]:
        return {name: column for name, column in vars(self).items() if column is not None}

    def to_frame(self) -> Foreign:
        """A pandas data frame with these as its columns."""
        return frame_of(self._columns())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)

    def __repr__(self) -> str:
        count = len(self.value)
        shown = {name: column[:_SHOWN_ROWS].tolist() for name, column in self._columns().items()}
        footer = f"... {count - _SHOWN_ROWS:,} more rows" if count > _SHOWN_ROWS else ""
        return repr(Table({"": range(min(count, _SHOWN_ROWS)), **shown}, footer))


class Band(NamedTuple):
    """A mean with its standard error, and the two ends of a band about it, for each row."""

    value: Array
    stderr: Array
    lower: Array
    upper: Array


def predict(
    curve: Curve,
    data: Data | None,
    interval: str | None,
    level: float,
    sigma: PerRow | None,
    weights: PerRow | None,
) -> Prediction:
    """See `Fit.predict`."""
    if interval not in (None, "confidence", "prediction"):
        raise ModelError(f"interval={interval!r} is not one of None, 'confidence', 'prediction'.")
    level = checked_level(level)
    is_new = interval == "prediction"
    if is_new and not curve.is_observed:
        raise ModelError(f'{curve.name} is a state, and has no noise. Use interval="confidence".')
    takes_noise = is_new and data is not None and not curve.has_distribution
    if (sigma is not None or weights is not None) and not takes_noise:
        raise ModelError(
            'sigma and weights describe new rows of a least-squares fit, for interval="prediction".'
        )
    if data is None:
        rows = curve.fitted_rows()
    else:
        rows = curve.rows(data, noise_options(curve, data, sigma, weights) if is_new else DEFAULTS)
    columns: Sequence[Array]
    if interval is None:
        columns = _mean_and_error(curve, rows)
    else:
        columns = (prediction_band if is_new else confidence_band)(curve, rows, level)
    if data is not None:
        # A comparison in the model would hide that a predictor is missing.
        gaps = rows.lacking(curve.optimum.definition.statement_predictors[curve.k])
        for column in columns:
            column[gaps] = math.nan
    return Prediction(*columns)


def noise_options(
    curve: Curve, data: Data, sigma: PerRow | None, weights: PerRow | None
) -> Options:
    """How noisy new rows are: as given, or by the column that the fit itself read.

    A distribution has its spread among its arguments, and so needs no options.
    """
    if curve.has_distribution:
        return DEFAULTS
    optimum = curve.optimum
    fitted = optimum.dataset.rows[curve.k]
    if weights is not None and fitted.scale is not None and not optimum.options.loss:
        raise ModelError("The fit had known sigmas, so give sigma for the new rows, not weights.")
    if sigma is not None or weights is not None:
        return Options(sigma=sigma, weights=weights)
    if SIGMA in fitted.columns:
        return Options(sigma=_column_in_new_rows(curve, data, "sigma", optimum.options.sigma))
    if WEIGHTS in fitted.columns:
        return Options(weights=_column_in_new_rows(curve, data, "weights", optimum.options.weights))
    return DEFAULTS


def _column_in_new_rows(curve: Curve, data: Data, option: str, value: object) -> str:
    """The column that an option of the fit named, or an error if new data have none such."""
    if isinstance(value, dict):
        value = value.get(curve.optimum.definition.responses[curve.k])
    if is_name(value) and str(value) in column_keys(data):
        return str(value)
    other_cure = f", or give the data a column {str(value)!r}" if is_name(value) else ""
    raise DataError(
        "The rows of this fit differ in their noise, so a new observation needs its own: "
        f"pass {option}={other_cure}."
    )


@np.errstate(all="ignore")
def _mean_and_error(curve: Curve, rows: Rows, level: float | None = None) -> tuple[Array, Array]:
    """The mean at each row, with its standard error; or at a level, its interval's half-width."""
    value, error = curve.with_spread(curve.mean, rows, spread_of(curve.optimum, level))
    if len(curve.optimum.divergent) and curve.ends != (-INFINITY, INFINITY):
        is_at_end = (abs(value - curve.at(curve.ends, rows)) < _AT_END).any(axis=0)
        error = np.where((error == 0) & is_at_end, math.inf, error)
    return value, error


@np.errstate(all="ignore")
def confidence_band(curve: Curve, rows: Rows, level: float) -> Band:
    """The band for the mean. It is symmetric on the scale of the curve's link."""
    value, stderr = _mean_and_error(curve, rows)
    if curve.optimum.calibration is None:
        half = critical(level, curve.optimum.interval_df) * stderr
    else:
        half = _mean_and_error(curve, rows, level)[1]
    if curve.link(curve.mean) is curve.mean:
        return Band(value, stderr, value - half, value + half)
    low, high = curve.at(curve.ends, rows)
    above = value - low
    below = high - value
    linked_half = half * (1 / above + 1 / below)
    ends = []
    for factor, limit in ((np.exp(-linked_half), low), (np.exp(linked_half), high)):
        if curve.ends[1] is INFINITY:
            end = low + above * factor
        elif curve.ends[0] is -INFINITY:
            end = high - below / factor
        else:
            end = high - (high - low) / (1 + above / below * factor)
        ends.append(np.select([half == math.inf, half > 0], [limit, end], value + half))
    return Band(value, stderr, *ends)


@np.errstate(all="ignore")
def prediction_band(curve: Curve, rows: Rows, level: float) -> Band:
    """The band for one new observation at each row."""
    value, stderr = _mean_and_error(curve, rows)
    reach = critical(level, curve.optimum.interval_df)
    if not curve.has_distribution:
        half = reach * np.hypot(stderr, curve.deviations(rows))
        return Band(value, stderr, value - half, value + half)
    if curve.optimum.calibration is not None:
        return Band(value, stderr, *_normal_prediction_ends(curve, rows, level))
    lower, upper = (_widened_quantile(curve, rows, side * reach, value) for side in (-1, 1))
    return Band(value, stderr, lower, upper)


def _normal_prediction_ends(curve: Curve, rows: Rows, level: float) -> tuple[Array, Array]:
    """The ends that least squares would give, for the response or its logarithm.

    A variance function is less certain in some rows than a constant would be. Those get the degrees
    of freedom of a constant scale with the same relative error, as in Satterthwaite's method.
    """
    from scipy.special import stdtrit

    optimum = curve.optimum
    normal = curve.parts[0].normal
    assert normal is not None
    location, error = curve.with_errors(normal.location, rows, optimum.interval_root)
    log_scale, relative = curve.with_errors(normal.log_scale, rows, optimum.interval_root)
    # A part of the scale that has vanished has no error, and leaves the rest as it is.
    relative[~np.isfinite(relative)] = 0
    degrees = np.minimum(np.maximum(0.5 / relative**2, 1), optimum.interval_df)
    deviation = np.exp(log_scale) * widening(optimum.observations, optimum.interval_df)
    # The quantile is slow, and for a constant scale the same in all rows.
    distinct, places = np.unique(np.round(degrees, 6), return_inverse=True)
    half = stdtrit(distinct, (1 + level) / 2)[places] * np.hypot(error, deviation)
    if normal.is_logarithmic:
        return np.exp(location - half), np.exp(location + half)
    return location - half, location + half


def _widened_quantile(curve: Curve, rows: Rows, z: float, mean: Array) -> Array:
    """The quantile of new observations at a normal deviate, moved out for the parameters' errors.

    On the normal scale of the distribution function, that uncertainty adds to a variance of 1.
    """
    from scipy.special import ndtr, ndtri

    lowest, highest = curve.at(curve.ends, rows)
    at = plain = _quantile(curve, rows, np.full(rows.count, ndtr(z)), mean)
    if curve.discrete and z > 0:
        # A count's distribution function is taken where it is not yet 1.
        at = np.where(plain > lowest, plain - 1, plain)
    below, error = curve.with_errors(curve.below, with_column(rows, AT, at))
    spread = np.nan_to_num(error * math.sqrt(2 * math.pi) * np.exp(ndtri(below) ** 2 / 2), posinf=0)
    widened = np.clip(z * np.hypot(1, spread), -_LARGEST_DEVIATE, _LARGEST_DEVIATE)
    found = _quantile(curve, rows, ndtr(widened), plain)
    return np.where(error == math.inf, highest if z > 0 else lowest, found)


def _quantile(curve: Curve, rows: Rows, levels: Array, near: Array) -> Array:
    """The least value at which the distribution function of each row reaches its level."""
    from scipy.optimize.elementwise import bracket_root, find_root

    centre = np.nan_to_num(near, posinf=0, neginf=0)
    width = np.asarray(curve.deviations(rows))
    width = np.where((width > 0) & (width < math.inf), width, np.maximum(abs(centre), 1))

    def gap(steps: Array, numbers: Array) -> Array:
        chosen = numbers.astype(np.intp)
        values = centre[chosen] + width[chosen] * steps
        return curve.distribution(rows.take(chosen), values) - levels[chosen]

    every = (np.arange(float(rows.count)),)
    bracket = bracket_root(gap, -1.0, 1.0, args=every, maxiter=200).bracket
    tolerance = _COUNT_ACCURACY / width.max(initial=1) if curve.discrete else _ACCURACY
    found = find_root(gap, bracket, args=every, tolerances={"xatol": tolerance, "fatol": 0})
    reached = centre + width * np.where(found.f_bracket[0] >= 0, *found.bracket)
    if curve.discrete:
        value = np.floor(reached)
    else:
        value = np.where(abs(reached) < 10 * _ACCURACY * width, 0, centre + width * found.x)
    return np.where(found.success, np.clip(value, *curve.at(curve.ends, rows)), math.nan)

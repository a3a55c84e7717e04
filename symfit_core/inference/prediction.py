"""The fitted mean at new rows, with its confidence band or the band for new observations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symfit_core.estimators.calibration import widening
from symfit_core.estimators.curves import AT, Curve, with_column
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.node import INFINITY
from symfit_core.inference.delta import checked_level, critical, spread_of
from symfit_core.problem.dataset import SIGMA, WEIGHTS, Rows
from symfit_core.problem.options import Options
from symfit_core.support import data as tables
from symfit_core.support.data import Array
from symfit_core.support.errors import DataError, ModelError
from symfit_core.support.table import Table, frame_of


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """For each row: the mean `value`, its `stderr`, and the band's `lower` and `upper` if asked."""

    value: Array
    stderr: Array
    lower: Array | None = None
    upper: Array | None = None

    def _columns(self) -> dict[str, Array]:
        return {name: column for name, column in vars(self).items() if column is not None}

    def to_frame(self) -> Any:
        """The same as a pandas data frame."""
        return frame_of(self._columns())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype, copy=copy)

    def __repr__(self) -> str:
        rest = f"... {len(self.value) - 20:,} more rows" * (len(self.value) > 20)
        return repr(
            Table(
                {"": range(min(len(self.value), 20))}
                | {n: c[:20].tolist() for n, c in self._columns().items()},
                rest,
            )
        )


def predict(
    curve: Curve, data: Any, interval: str | None, level: float, sigma: Any, weights: Any
) -> Prediction:
    """See `Fit.predict`."""
    if interval not in (None, "confidence", "prediction"):
        raise ModelError(f"interval={interval!r} is not one of None, 'confidence', 'prediction'.")
    optimum, level = curve.optimum, checked_level(level)
    if interval == "prediction" and not curve.is_observed:
        raise ModelError(f'{curve.name} is a state, and has no noise. Use interval="confidence".')
    if (sigma is not None or weights is not None) and (
        interval != "prediction" or optimum.definition.is_likelihood or data is None
    ):
        raise ModelError(
            'sigma and weights describe new rows of a least-squares fit, for interval="prediction".'
        )
    if data is None:
        rows = optimum.tables()[curve.k]
    elif interval == "prediction" and not optimum.definition.is_likelihood:
        rows = curve.rows(data, noise_options(optimum, curve.k, data, sigma, weights))
    else:
        rows = curve.rows(data)
    found = band(curve, rows, interval, level)
    if data is not None:
        # A comparison in the model would hide that a predictor is missing.
        gaps = rows.lacking(optimum.definition.statement_predictors[curve.k])
        for column in found._columns().values():
            column[gaps] = math.nan
    return found


def noise_options(optimum: Optimum, k: int, data: Any, sigma: Any, weights: Any) -> Options:
    """How noisy new rows are: as given, or by the column that the fit itself read."""
    fitted = optimum.dataset.rows[k]
    if weights is not None and fitted.scale is not None and not optimum.options.loss:
        raise ModelError("The fit had known sigmas, so give sigma for the new rows, not weights.")
    if sigma is not None or weights is not None:
        return Options(sigma=sigma, weights=weights)
    for key in fitted.columns.keys() & {SIGMA, WEIGHTS}:
        option = getattr(optimum.options, key[1:])
        option = option.get(optimum.definition.responses[k]) if isinstance(option, dict) else option
        named = isinstance(option, str) or getattr(type(option), "is_Symbol", False) is True
        if not (named and str(option) in tables.column_keys(data)):
            raise DataError(
                f"The rows of this fit differ in their noise, so a new observation needs its own: "
                f"pass {key[1:]}=" + f", or give the data a column {str(option)!r}" * named + "."
            )
        return Options(sigma=option) if key == SIGMA else Options(weights=option)
    return Options()


def deviation_of(curve: Curve, rows: Rows) -> Array | float:
    """The standard deviation of a new observation at each row."""
    optimum = curve.optimum
    if optimum.definition.is_likelihood:
        return np.sqrt(curve.at([curve.variance], rows)[0])
    with np.errstate(divide="ignore"):
        return (rows.scale or optimum.noise_scales[curve.k]) / rows.root_weights()


@np.errstate(all="ignore")
def band(curve: Curve, rows: Rows, interval: str | None, level: float) -> Prediction:
    """The prediction at rows that have been read."""
    optimum = curve.optimum
    value, stderr = _mean_and_error(curve, rows)
    if interval is None:
        return Prediction(value, stderr)
    reach = critical(level, optimum.degrees)
    if interval == "confidence":
        half = reach * stderr
        if optimum.calibration is not None:
            half = _mean_and_error(curve, rows, level)[1]
        ends = _confidence_band(curve, rows, value, half)
    elif not optimum.definition.is_likelihood:
        half = reach * np.hypot(stderr, deviation_of(curve, rows))
        ends = [value - half, value + half]
    elif optimum.calibration is not None:
        ends = _normal_prediction_band(curve, rows, level)
    else:
        ends = [_quantile(curve, rows, side * reach, value) for side in (-1, 1)]
    return Prediction(value, stderr, *ends)


def _mean_and_error(curve: Curve, rows: Rows, level: float | None = None) -> tuple[Array, Array]:
    value, error = curve.with_spread(curve.mean, rows, spread_of(curve.optimum, level))
    if curve.optimum.definition.is_likelihood and len(curve.optimum.lost):
        # A mean that has run off to the end of its range has a slope that underflows.
        at_end = (abs(value - np.array(curve.at(curve.ends, rows))) < 1e-100).any(axis=0)
        error = np.where((error == 0) & at_end, math.inf, error)
    return value, error


def _confidence_band(curve: Curve, rows: Rows, value: Array, reach: Array) -> list[Array]:
    """So far to either side, on the scale of the curve's link."""
    if curve.link(curve.mean) is curve.mean:
        return [value - reach, value + reach]
    low, high = curve.at(curve.ends, rows)
    above, below = value - low, high - value
    half = reach * (1 / above + 1 / below)
    ends = []
    for factor, limit in ((np.exp(-half), low), (np.exp(half), high)):
        if curve.ends[1] is INFINITY:
            end = low + above * factor
        else:
            end = high - (
                below / factor
                if curve.ends[0] is -INFINITY
                else (high - low) / (1 + above / below * factor)
            )
        ends.append(np.select([reach == math.inf, reach > 0], [limit, end], value + reach))
    return ends


def _normal_prediction_band(curve: Curve, rows: Rows, level: float) -> list[Array]:
    """That of least squares, for the response or its logarithm.

    A variance function is less certain in some rows than a constant would be. Those get the degrees
    of freedom of a constant scale with the same relative error, as in Satterthwaite's method.
    """
    from scipy.special import stdtrit

    optimum, normal = curve.optimum, curve.parts[0].normal
    assert normal is not None
    location, error = curve.with_errors(normal.location, rows, optimum.interval_root)
    log_scale, relative = curve.with_errors(normal.log_scale, rows, optimum.interval_root)
    # A part of the scale that has vanished has no error, and leaves the rest as it is.
    relative[~np.isfinite(relative)] = 0
    degrees = np.minimum(np.maximum(0.5 / relative**2, 1), optimum.degrees)
    deviation = np.exp(log_scale) * widening(optimum.observations, optimum.degrees)
    # The quantile is slow, and for a constant scale the same in all rows.
    distinct, places = np.unique(np.round(degrees, 6), return_inverse=True)
    half = stdtrit(distinct, (1 + level) / 2)[places] * np.hypot(error, deviation)
    ends = [location - half, location + half]
    return list(map(np.exp, ends)) if normal.is_logarithmic else ends


def _quantile(curve: Curve, rows: Rows, z: float, mean: Array) -> Array:
    """A quantile of new observations, moved out for the uncertainty of the parameters.

    On the normal scale of the distribution function, that uncertainty adds to a variance of 1.
    """
    from scipy.special import ndtr, ndtri

    plain = quantile(curve, rows, np.full(rows.count, ndtr(z)), mean)
    # A count's distribution function is taken where it is not yet 1.
    at = plain - (curve.discrete and z > 0) * (plain > curve.at(curve.ends[:1], rows)[0])
    below, error = curve.with_errors(curve.below, with_column(rows, AT, at))
    spread = np.nan_to_num(error * math.sqrt(2 * math.pi) * np.exp(ndtri(below) ** 2 / 2), posinf=0)
    found = quantile(curve, rows, ndtr(np.clip(z * np.hypot(1, spread), -7, 7)), plain)
    return np.where(error == math.inf, curve.at(curve.ends, rows)[int(z > 0)], found)


def quantile(curve: Curve, rows: Rows, levels: Array, near: Array) -> Array:
    """The least value at which the distribution function of each row reaches its level."""
    from scipy.optimize.elementwise import bracket_root, find_root

    centre, width = (
        np.nan_to_num(near, posinf=0, neginf=0),
        np.sqrt(curve.at([curve.variance], rows)[0]),
    )
    width = np.where((width > 0) & (width < math.inf), width, np.maximum(abs(centre), 1))

    def gap(steps: Array, places: Any) -> Array:
        some = rows.take(chosen := places.astype(np.intp))
        return curve.distribution(some, centre[chosen] + width[chosen] * steps) - levels[chosen]

    every = (np.arange(float(rows.count)),)
    bracket = bracket_root(gap, -1.0, 1.0, args=every, maxiter=200).bracket
    tolerance = 0.4 / width.max(initial=1) if curve.discrete else 1e-11
    found = find_root(gap, bracket, args=every, tolerances={"xatol": tolerance, "fatol": 0})
    value = centre + width * np.where(found.f_bracket[0] >= 0, *found.bracket)
    value = (
        np.floor(value)
        if curve.discrete
        else np.where(abs(value) < 1e-10 * width, 0, centre + width * found.x)
    )
    return np.where(found.success, np.clip(value, *curve.at(curve.ends, rows)), math.nan)

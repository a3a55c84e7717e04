"""An optimum's estimates, errors and statistics as plain data."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from symfit_core.api.saving.encoding import Record
from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.trust import verdict
from symfit_core.support.data import Array, Codes, Matrix
from symfit_core.support.errors import ModelError


def layout_record(optimum: Optimum) -> Record:
    """The estimates by name, and what decides the order of the unknowns."""
    return {
        "params": optimum.by_name(optimum.point, optimum.constants),
        "constant": optimum.layout.constant_names,
        "dense": optimum.layout.is_dense,
    }


def result_record(optimum: Optimum) -> Record:
    """All that is known without the rows. Vectors, and the root's rows, follow the free names."""
    places = np.array([i for i in optimum.index.values() if i >= 0], np.intp)
    direction = optimum.null_direction
    record = layout_record(optimum) | {
        "stderr": optimum.errors_by_name(optimum.point_errors),
        "root": _root_record(optimum.root[places]),
        # An extra has no part in the direction.
        "flat": None if direction is None else np.append(direction, 0)[places],
        "statistics": _statistics_record(optimum),
        "notes": list(optimum.notes()),
        "method": optimum.method,
        "verdict": verdict(optimum),
        "lost": optimum.names_of(optimum.divergent),
        "undetermined": optimum.names_of(optimum.undetermined),
        "at_bound": optimum.names_of(optimum.at_bound),
    }
    record |= _calibration_record(optimum, places)
    if (mixture := optimum.mixture) is not None:
        record |= {"k": mixture.k, "selection": mixture.selection}
    return record


def _statistics_record(optimum: Optimum) -> Record:
    sums_of_squares = [math.nan]
    with suppress(ModelError):  # A mixture on a cluster has none.
        sums_of_squares = optimum.sums_of_squares
    return {
        "rank": optimum.rank,
        "observations": optimum.observations,
        "iterations": optimum.iterations,
        "log_likelihood": optimum.log_likelihood,
        "estimated": optimum.parameter_count,
        "scale_is_known": optimum.scale_is_known,
        "sigmas": optimum.sigmas,
        "noise_scales": optimum.noise_scales,
        "explained": optimum.r_squared,
        "has_intercept": optimum.has_intercept,
        "deviance": optimum.deviance,
        "response_names": optimum.response_names,
        "fixed_names": optimum.fixed_names,
        "is_quadratic": optimum.is_quadratic,
        "sums_of_squares": sums_of_squares,
    }


def _calibration_record(optimum: Optimum, places: Codes) -> Record:
    """What the intervals of normal errors rest on, under a key that other fits lack."""
    if optimum.calibration is None:
        return {}
    degrees, root = optimum.calibration
    record: Record = {"degrees": degrees, "root": _root_record(root[places])}
    if (function := optimum.variance_function) is not None:
        record["variance_function"] = function._asdict() | {
            "whitener": function.whitener[places],
            "scale": np.concatenate(function.scale),
        }
    return {"calibration": record}


def _root_record(root: Matrix) -> Array | Record:
    """A dense matrix as it is, and a sparse one in compressed rows."""
    if isinstance(root, np.ndarray):
        return root
    return {
        "shape": root.shape,
        "starts": root.indptr,
        "columns": root.indices,
        "values": root.data,
    }

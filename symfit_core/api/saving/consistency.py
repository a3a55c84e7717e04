"""Whether the parts of a saved file belong together. Kernels trust what passes here."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from symfit_core.api.saving.encoding import Record
from symfit_core.api.saving.loaded import LoadedOptimum
from symfit_core.api.saving.schema import require
from symfit_core.estimators.choice import is_mixture
from symfit_core.estimators.linear.coding import COLUMN
from symfit_core.estimators.linear.design import Design, is_design
from symfit_core.estimators.penalty.problem import unknowns_named
from symfit_core.problem.dataset import COUNTS, GAP, PREVIOUS, SIGMA, WEIGHTS, Rows
from symfit_core.problem.read_rows import check_weighting
from symfit_core.problem.sampling import CEILING, FLOOR, HIGH, LIMITS, LOW, Sampling
from symfit_core.support.data import Array

# Counts that were summed in another order agree to this share.
_SAME_COUNT = 1e-9
# A standard error agrees to this share with the length of its row of the root.
_SAME_ERROR = 1e-3


def check_consistency(saved: LoadedOptimum) -> None:
    """Raise a ValueError for the first contradiction. Sizes are checked before they are used."""
    _check_kind(saved)
    _check_rows(saved)
    _check_names(saved)
    if "penalized" in saved.record:
        _check_penalty(saved)
    else:
        _check_statistics(saved)
        _check_errors(saved)


def _check_kind(saved: LoadedOptimum) -> None:
    """The model, the options and the result must be of one kind of fit."""
    definition = saved.definition
    record = saved.record
    options = saved.options
    saved.estimator.check(options)
    counts = definition.counts if is_mixture(definition) else [None]
    require(record.get("k") in counts, "k", "is not a number of components of the model")
    tried = {one[0] for one in record.get("selection", ())}
    require(
        tried <= set(counts) and record.get("k") in (tried or [None]), "selection", "is not of k"
    )
    is_penalized = options.penalty is not None
    require(is_penalized == ("penalized" in record), "penalty", "does not match the result")


def _check_rows(saved: LoadedOptimum) -> None:
    """The tables and their levels must be those that the model reads."""
    definition = saved.definition
    dataset = saved.dataset
    sampling = saved.sampling
    count = len(definition.statements)
    require(len(dataset.rows) == count, "tables", "must have one for each statement")
    require(dataset.labels.keys() == definition.families, "levels", "are not those of the model")
    allowed = (0, count) if definition.is_likelihood else (0,)
    require(len(sampling) in allowed, "sampling", "must have one entry for each distribution")
    for k, rows in enumerate(dataset.rows):
        _check_columns(saved, k, rows, sampling[k] if sampling else Sampling())
        _check_values(saved, k, rows)
    if saved.is_complete:
        saved.estimator.check_responses(dataset)
    if is_design(definition):
        _check_design(saved, definition)


def _check_design(saved: LoadedOptimum, definition: Design) -> None:
    if (coder := definition.coder) is None:
        read = {COLUMN + name for name in (*definition.variables, *definition.left)}
        used = {*definition.columns[0]}
        is_right = used <= read if definition.aliased else used == read
        require(is_right, "variables", "are not those of the terms")
    else:
        rows = saved.dataset.rows[0]
        originals = coder.originals
        size = rows.count + rows.dropped if saved.is_complete else rows.count
        fits = all(len(values) == size for values in originals.values())
        named = originals.keys() == {*definition.variables, *definition.left}
        require(fits and named, "originals", "are not the formula's columns in the fit's rows")
        for name, (_, state) in coder.spec.encoder_state.items():
            if "categories" in state and name in coder.orders.keys() - coder.references.keys():
                is_right = {*state["categories"]} == {*coder.orders[name]}
                require(is_right, f"the categories of {name}", "are not its levels")


def _check_columns(saved: LoadedOptimum, k: int, rows: Rows, sampling: Sampling) -> None:
    """Table k must have just the columns that its statement and the options call for."""
    definition = saved.definition
    options = saved.options
    columns = {*definition.columns[k]}
    codes = {*definition.statements[k].levels}
    for key in (SIGMA, WEIGHTS, COUNTS):
        given = getattr(options, key[1:])
        # One sigma for all rows makes no column, nor does an option for other responses.
        is_optional = isinstance(given, Mapping) or (key == SIGMA and given is not None)
        is_read = key in rows.columns if is_optional else given is not None
        if is_read:
            columns.add(key)
    has_scale = options.sigma is not None or options.loss is not None
    require(rows.scale is None or has_scale, f"table {k}", "has a scale that no option gave")
    if sampling.censoring:
        columns |= {LOW, HIGH}
    ends = (FLOOR, sampling.floor), (CEILING, sampling.ceiling)
    columns |= {key for key, end in ends if end is None}
    if options.correlation is not None:
        columns |= {GAP, *(PREVIOUS + name for name in columns)}
        codes |= {PREVIOUS + name for name in codes}
    matches = rows.columns.keys() == columns and rows.codes.keys() == codes
    require(matches, f"table {k}", "has other columns than the model and the options read")


def _check_values(saved: LoadedOptimum, k: int, rows: Rows) -> None:
    """Table k must hold only values that reading a user's data could give."""
    place = f"table {k}"
    count = rows.count
    require(count > 0 if saved.is_complete else count == 2, place, f"has {count} rows")
    rows.check_finite()
    check_weighting(rows)
    limits = (rows.columns[key] for key in LIMITS if key in rows.columns)
    require(not any(np.isnan(values).any() for values in limits), place, "has a missing limit")
    if saved.is_complete and GAP in rows.columns:
        gaps = rows.columns[GAP]
        is_valid = gaps[0] == 0 and ((gaps[1:] >= 1) & (gaps[1:] <= rows.dropped + 1)).all()
        require(is_valid, place, "has impossible gaps between its rows")
    if LOW in rows.columns:
        require((rows.columns[LOW] <= rows.columns[HIGH]).all(), place, "has crossed limits")
    for name, codes in rows.codes.items():
        family = saved.definition.statements[k].family(name.removeprefix(PREVIOUS))
        is_known = codes.min() >= 0 and codes.max() < len(saved.dataset.labels[family])
        require(is_known, place, f"has a level that {family} lacks")
    if (matrix := rows.covariance) is not None:
        is_valid = matrix.shape == (count, count) and np.isfinite(matrix).all()
        require(is_valid and SIGMA in rows.columns, place, "has no covariance of its rows")
    if (numbers := rows.numbers) is not None:
        ends = np.concatenate([[-1], numbers, [count + rows.dropped]])
        is_valid = len(numbers) == count and (ends[1:] > ends[:-1]).all()
        require(is_valid, place, "numbers its rows out of order")


def _check_names(saved: LoadedOptimum) -> None:
    """The estimates and the options must name the model's parameters."""
    definition = saved.definition
    record = saved.record
    options = saved.options
    plain = set(definition.params) - definition.families
    require(set(record["constant"]) <= plain, "constant", "names what is not a parameter")
    if "k" in record:
        # A mixture's layout has a place for each component at each level.
        levels = max(map(len, saved.dataset.labels.values()), default=0)
        require(max(levels, record["k"]) <= len(record["params"]), "params", "are too few")
    require(record["params"].keys() == saved.index.keys(), "params", "are not those of the model")
    for name, extra in saved.extras.items():
        require(abs(extra.value) <= 1, name, "is no correlation")
    layout = saved.layout
    for option in ("start", "fixed"):
        layout.values(getattr(options, option), option)
    layout.bounds(options.bounds, {})
    for name in record["constant"]:
        is_held = (options.fixed or {}).get(name) == record["params"][name]
        require(is_held, name, "is not at the value at which it was fixed")
    if "k" in record:
        layout.point(record["params"])


def _check_count(saved: LoadedOptimum, stated: float, place: str) -> None:
    if saved.is_complete:
        count = sum(rows.observations() for rows in saved.dataset.rows)
        require(
            math.isclose(stated, count, rel_tol=_SAME_COUNT), place, f"is not the rows' {count:g}"
        )


def _check_statistics(saved: LoadedOptimum) -> None:
    definition = saved.definition
    record = saved.record
    size = len(saved.index)
    statements = len(definition.statements)
    responses = len(saved.response_names)
    _check_count(saved, saved.observations, "observations")
    require(saved.rank <= size, "rank", "is more than there are parameters")
    require(saved.parameter_count <= size + statements, "estimated", "is more than there are")
    widths = (
        len(one.response.args) if one.response.op == "tuple" else 1 for one in definition.statements
    )
    require(responses == sum(widths), "response_names", "are not those of the model")
    for name in ("sigmas", "noise_scales", "sums_of_squares"):
        count = len(getattr(saved, name))
        is_right = count <= responses if definition.is_likelihood else count == statements
        require(is_right, name, "must have one for each statement")
    free = {name for name, place in saved.index.items() if place >= 0}
    for name in ("lost", "undetermined", "at_bound"):
        require(set(record[name]) <= free, name, "names what is not an estimated parameter")
    require(set(saved.fixed_names) <= saved.index.keys(), "fixed_names", "are not parameters")


def _check_root(root: Array | Record, names: int, unknowns: int) -> None:
    """A root, dense or sparse, must have a row for each of so many `names`."""
    rows, columns = root["shape"] if isinstance(root, dict) else root.shape
    # A root needs no more columns than there are unknowns, and a sandwich's is built of two.
    is_right = rows == names and columns <= 2 * unknowns + 1
    require(is_right, "root", f"has shape {rows, columns}, for {names} parameters")
    if isinstance(root, dict):
        # scipy's own check passes over some matrices that would make it write out of bounds.
        starts = root["starts"]
        entries = root["columns"]
        is_right = len(starts) == rows + 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
        is_right = is_right and starts[-1] == len(entries) == len(root["values"])
        require(is_right and ((entries >= 0) & (entries < columns)).all(), "root", "is no matrix")


def _check_errors(saved: LoadedOptimum) -> None:
    """The standard errors must follow from the root of the covariance."""
    record = saved.record
    require(record["stderr"].keys() == saved.index.keys(), "stderr", "are not those of params")
    places = [place for place in saved.index.values() if place >= 0]
    _check_root(record["root"], len(places), len(saved.point))
    if (flat := record["flat"]) is not None:
        require(len(flat) == len(places) and np.isfinite(flat).all(), "flat", "is no direction")
    errors = saved.point_errors[places]
    root = saved.root[places]
    with np.errstate(all="ignore"):
        scaled = root * (1 / np.where((errors > 0) & (errors < math.inf), errors, 1))[:, None]
        lengths = np.sqrt(np.ravel((scaled * scaled).sum(axis=1)))
    # An error that is not finite has a marked parameter, or a row that says as much.
    marked = np.isin(places, np.concatenate([saved.divergent, saved.undetermined, saved.at_bound]))
    is_regular = (lengths > 0) & (lengths < math.inf)
    agrees = np.where(np.isfinite(errors), abs(lengths - (errors > 0)) < _SAME_ERROR, ~is_regular)
    require((agrees | marked).all(), "stderr", "do not follow from the root of the covariance")
    if not saved.scale_is_known and (np.isfinite(errors) & (errors > 0)).any():
        require(np.isfinite(saved.noise_scales).all(), "noise_scales", "are not those of stderr")
    if (calibration := record.get("calibration")) is not None:
        _check_root(calibration["root"], len(places), len(saved.point))
        if "variance_function" in calibration:
            _check_variance_function(calibration["variance_function"], len(places))
        _check_calibration(saved, calibration["degrees"])


def _check_variance_function(record: Record, size: int) -> None:
    rank = len(record["bias"])
    shapes = {"whitener": (size, rank), "scale": (rank * rank, rank), "inflation": (rank, rank)}
    fits = rank > 0 and all(record[name].shape == shape for name, shape in shapes.items())
    is_finite = all(np.isfinite(part).all() for part in record.values())
    require(fits and is_finite, "variance_function", "does not fit the parameters")
    is_positive = np.linalg.eigvalsh(record["inflation"])[0] > 0
    require(is_positive, "variance_function", "has variances that are not positive")


def _check_calibration(saved: LoadedOptimum, degrees: float) -> None:
    is_normal = bool(saved.definition.scale_names)
    require(is_normal and degrees <= saved.observations, "calibration", "is not of these errors")
    with np.errstate(all="ignore"):
        errors = saved.interval_errors[np.isfinite(saved.point_errors)]
    require(degrees <= 0 or np.isfinite(errors).all(), "calibration", "has no finite errors")


def _check_penalty(saved: LoadedOptimum) -> None:
    record = saved.record
    names = saved.index.keys()
    _check_count(saved, record["statistics"]["n"], "n")
    require(len(saved.definition.statements) == 1 and "k" not in record, "penalty", "is misplaced")
    require(set(record["penalized"]) <= names, "penalized", "names what is not a parameter")
    require(not record["statistics"]["df"] > len(names) + 1, "df", "is more than there are")
    penalty = saved.options.penalty
    assert penalty is not None
    if penalty.on is not None:
        named = set(unknowns_named(saved.layout, penalty.on))
        is_right = bool(named) and named >= {saved.index[name] for name in record["penalized"]}
        require(is_right, "on", "does not name the penalised parameters")
    path = record["path"]
    require((path is not None) == penalty.is_chosen, "path", "is not the penalty's")
    if path is not None:
        strengths = path["strengths"]
        parts = path["df"], path["error"], path["stderr"], *path["params"].values()
        is_right = len(strengths) > 0 and all(len(part) == len(strengths) for part in parts)
        free = names - record["constant"]
        require(is_right and path["params"].keys() == free, "path", "has parts that do not match")
        is_valid = np.isfinite(strengths).all() and strengths.min() >= 0
        require(is_valid and np.isfinite(path["error"]).any(), "path", "has impossible values")

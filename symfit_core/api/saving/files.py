"""`Fit.save` and `sf.load`."""

from __future__ import annotations

import os

from symfit_core.api.model import Model
from symfit_core.api.results.fit import Fit
from symfit_core.api.results.penalized import PenalizedFit
from symfit_core.api.saving import encoding
from symfit_core.api.saving.consistency import check_consistency
from symfit_core.api.saving.encoding import Record
from symfit_core.api.saving.inputs import (
    options_from,
    options_record,
    rows_from,
    rows_record,
    units_record,
)
from symfit_core.api.saving.loaded import LoadedMixture, LoadedOptimum
from symfit_core.api.saving.misfit import check_misfits, check_originals, misfits
from symfit_core.api.saving.models import estimator_from, model_record
from symfit_core.api.saving.penalized import LoadedPenalized, with_interactions_named
from symfit_core.api.saving.schema import check_fields
from symfit_core.estimators.optimum import Optimum
from symfit_core.support.errors import DataError

# What building a model from fields that do not belong together may raise, beside ValueError.
_SIGNS_OF_DAMAGE = (
    ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, StopIteration,
    TypeError,
)  # fmt: skip
_LONGEST_REASON = 400


def save(optimum: Optimum, record: Record, path: str | os.PathLike[str], data: bool) -> None:
    """Write an optimum's `record` with its model and options, and with `data` all its rows."""
    if data:
        optimum.rows_in_memory()  # It raises if they are not at hand, or have changed.
    content = {
        "result": record,
        "model": model_record(optimum.definition, data),
        "options": options_record(optimum.options),
        "rows": rows_record(optimum.definition, optimum.dataset, optimum.sampling, data),
    }
    if data:
        content["rows"]["misfits"] = misfits(optimum)
    encoding.write(path, content | units_record(optimum.options.units))


def load(path: str | os.PathLike[str]) -> Fit:
    """A fit that `Fit.save` wrote, with the same estimates, covariance and predictions.

    No code in the file is ever run. A file that is damaged, or that comes from a newer version of
    the format, is a `DataError`.
    """
    try:
        return _fit_from(encoding.read(path))
    except DataError as error:
        if repr(os.fspath(path)) in str(error):  # It is about the file already.
            raise
        reason = str(error)
    except ValueError as error:
        reason = str(error)
    except _SIGNS_OF_DAMAGE as error:
        reason = f"{type(error).__name__}: {error}"
    raise encoding.damaged(path, reason[:_LONGEST_REASON].rstrip("."))


def _fit_from(content: Record) -> Fit:
    check_fields(content)
    record = content["result"]
    rows = content["rows"]
    estimator = estimator_from(content["model"])
    options = options_from(content["options"], content.get("units", {}))
    if "penalized" in record:
        options = with_interactions_named(options, record["penalized"])
    optimum_type = LoadedMixture if "k" in record else LoadedOptimum
    optimum = optimum_type(estimator, record, options, rows_from(rows), rows["complete"])
    check_consistency(optimum)
    # An expression that has no meaning shows now, and not at some later use.
    _ = optimum.curves
    if optimum.is_complete:
        check_originals(optimum)
    if "misfits" in rows:
        check_misfits(optimum, rows["misfits"])
    model = Model._of(estimator)
    if "penalized" in record:
        return PenalizedFit(model, LoadedPenalized(optimum))
    return Fit(model, optimum)

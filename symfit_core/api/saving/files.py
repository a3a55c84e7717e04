"""`Fit.save` and `sf.load`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from symfit_core.api.model import Model
from symfit_core.api.results.fit import Fit
from symfit_core.api.results.penalized import PenalizedFit
from symfit_core.api.saving import encoding
from symfit_core.api.saving.consistency import check_consistency
from symfit_core.api.saving.inputs import (
    options_from,
    options_record,
    rows_from,
    rows_record,
    units_record,
)
from symfit_core.api.saving.misfit import check_misfits, check_originals, misfits
from symfit_core.api.saving.models import estimator_from, model_record
from symfit_core.api.saving.penalized import SavedPenalized
from symfit_core.api.saving.results import Saved, SavedMixture
from symfit_core.api.saving.schema import check_fields
from symfit_core.estimators.optimum import Optimum
from symfit_core.support.errors import DataError

# What building a model from fields that do not belong together may raise.
_SIGNS_OF_DAMAGE = (
    ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, StopIteration,
    TypeError, ValueError,
)  # fmt: skip
_LONGEST_REASON = 400


def save(
    result: Optimum, record: Mapping[str, object], path: str | os.PathLike[str], data: bool
) -> None:
    """Write an optimum's `record` with its model and options, and with `data` all its rows."""
    if data:
        result.tables()
    content = {
        "result": record,
        "model": model_record(result.definition, data),
        "options": options_record(result.options),
        "rows": rows_record(result.definition, result.dataset, result.sampling, data)
        | ({"misfits": misfits(result)} if data else {}),
    }
    encoding.write(path, content | units_record(result.options.units))


def load(path: str | os.PathLike[str]) -> Fit:
    """A fit that `Fit.save` wrote, with the same estimates, covariance and predictions.

    No code in the file is ever run. A file that is damaged, or that comes from a newer version of
    the format, is a `DataError`.
    """
    try:
        return _fit_from(encoding.read(path))
    except _SIGNS_OF_DAMAGE as error:
        if isinstance(error, DataError) and repr(os.fspath(path)) in str(error):
            raise
        reason = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        raise encoding.damaged(path, reason[:_LONGEST_REASON].rstrip(".")) from None


def _fit_from(content: dict[str, Any]) -> Fit:
    check_fields(content)
    estimator, record, rows = estimator_from(content["model"]), content["result"], content["rows"]
    kind = SavedMixture if "k" in record else Saved
    options = options_from(content["options"], content.get("units", {}))
    result = kind(estimator, record, options, rows_from(rows), rows["complete"])
    check_consistency(result)
    # An expression that has no meaning shows now, and not at some later use.
    _ = result.curves
    if result.is_complete:
        check_originals(result)
    if "misfits" in rows:
        check_misfits(result, rows["misfits"])
    model = Model._of(estimator)
    if "penalized" in record:
        return PenalizedFit(model, SavedPenalized(result))
    return Fit(model, result)

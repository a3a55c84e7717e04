"""A model's programs, gathered for the back end that writes Python source."""

from __future__ import annotations

from symfit_core.backends.source.python import module_source
from symfit_core.problem.definition import Definition
from symfit_core.support.errors import ModelError


def source_of(definition: Definition) -> str:
    """The text of a Python module that evaluates and fits the model."""
    if definition.has_design:
        raise ModelError(
            "A model made by sf.lm cannot be exported. Write its terms out for sf.Model."
        )
    if definition.has_components:
        raise ModelError("A Mixture cannot be exported. Use Model.evaluate for its log-density.")
    if definition.is_likelihood:
        raise ModelError(
            "A distribution cannot be exported. Use Model.evaluate for its log-density."
        )
    if definition.equations:
        raise ModelError(
            "Differential equations cannot be exported. Use Model.evaluate for their solution."
        )
    return module_source(definition)

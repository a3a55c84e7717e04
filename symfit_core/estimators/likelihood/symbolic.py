"""A distribution's log-density as a sympy expression."""

from __future__ import annotations

import sympy as sp

from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.families import ROUNDING
from symfit_core.graph.node import ZERO
from symfit_core.graph.operations import substitute
from symfit_core.language.sympy_stats import log_density_of
from symfit_core.language.to_sympy import expression_of


def symbolic_log_density(definition: LikelihoodDefinition, k: int) -> sp.Expr:
    """Statement k's log-density in sympy's textbook form, or else in the law's own."""
    statement = definition.statements[k]
    try:
        return log_density_of(statement)
    except LookupError:
        (law,) = definition.laws[k]
        (own,) = substitute(law.filled([law.log_density]), {ROUNDING: ZERO})
        return expression_of(own, statement)

"""The one place at which statements get their estimator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.least_squares.estimator import LeastSquares
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.likelihood.estimator import MaximumLikelihood
from symfit_core.estimators.mixture.definition import MixtureDefinition
from symfit_core.estimators.mixture.estimator import ExpectationMaximisation
from symfit_core.language.mixture import MixtureStatement
from symfit_core.language.ode import with_lags
from symfit_core.language.statement import Statement
from symfit_core.problem.definition import Definition
from symfit_core.problem.means import MeanDefinition
from symfit_core.support.errors import ModelError


def estimator_for(statements: Sequence[Statement], params: Sequence[str]) -> Estimator:
    """Declare the parameters of some statements, and choose how those are estimated."""
    entries = {name: names for statement in statements for name, names in statement.entries.items()}
    params = [entry for name in params for entry in entries.get(name, [name])]
    statements = [with_lags(one, params) if one.equations else one for one in statements]
    if any(isinstance(statement, MixtureStatement) for statement in statements):
        return ExpectationMaximisation(MixtureDefinition(statements, params))
    if all(statement.is_distribution for statement in statements):
        return MaximumLikelihood(LikelihoodDefinition(statements, params))
    if any(statement.is_distribution for statement in statements):
        raise ModelError(
            "The statements mix distributions and mean functions. "
            "Write each mean as Normal(mean, s)."
        )
    return LeastSquares(MeanDefinition(statements, params))


def is_mixture(definition: Definition) -> TypeGuard[MixtureDefinition]:
    """The trait `has_components`, in a form that a type checker can follow."""
    return definition.has_components

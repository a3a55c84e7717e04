"""A mixture's derivatives as sympy objects."""

from __future__ import annotations

import sympy as sp

from symfit_core.estimators.likelihood.symbolic import symbolic_log_density
from symfit_core.estimators.mixture.definition import WEIGHT, MixtureDefinition
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.language.to_sympy import matrix_of
from symfit_core.support.errors import ModelError


def mixture_matrix(definition: MixtureDefinition, order: int) -> sp.Matrix:
    """The Jacobian or the Hessian of the log-density, by the parameters as a fit names them."""
    if len(definition.counts) > 1 or definition.families:
        raise ModelError(
            "A mixture has symbolic derivatives only for one k, and without per-level parameters. "
            "Model.evaluate gives their values."
        )
    layout = MixtureLayout(definition, definition.counts[0], {})
    density = sp.S.Zero
    for j, component in enumerate(definition.components(layout.k)):
        own = {sp.Symbol(n): sp.Symbol(layout.names[i[j]]) for n, i in layout.by_component.items()}
        if component.atom is None:
            part = sp.exp(symbolic_log_density(component, 0))
        else:
            place = sp.nsimplify(component.atom.number)
            part = sp.KroneckerDelta(sp.Symbol(definition.responses[0]), place)
        density += sp.Symbol(f"{WEIGHT}[{j}]") * part.xreplace(own)
    return matrix_of(sp.log(density), list(layout.index), order)

"""The choice among a fit's curves by name."""

from __future__ import annotations

from dataclasses import replace

from symfit_core.compiler.states import readouts_in
from symfit_core.estimators.curves import Curve, Part
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.node import ONE
from symfit_core.support.data import Name, name_of
from symfit_core.support.errors import ModelError, listing, suggestion


def curve_of(optimum: Optimum, response: Name | None, hint: str = "response=") -> Curve:
    """The curve of a named response or state, or of the only response.

    `hint` tells the user, in an error, where the name is to be given.
    """
    if response is None:
        curves = optimum.curves
        if len(curves) == 1:
            return next(iter(curves.values()))
        problem = "The fit has several responses."
    else:
        curves = named_curves(optimum)
        name = name_of(response)
        if name in curves:
            return curves[name]
        problem = f"The fit has no response {name!r}.{suggestion(name, curves)}"
    raise ModelError(f"{problem} Name one of {listing(map(repr, curves))} with {hint}.")


def named_curves(optimum: Optimum) -> dict[str, Curve]:
    """The responses, and the states of differential equations that share no name with one."""
    responses = optimum.curves
    if not optimum.definition.equations:
        return responses
    states = {}
    # Where a state is read more than once, the first reading is written last, and so wins.
    for curve in reversed(responses.values()):
        for readout in reversed(readouts_in([curve.mean])):
            for i, name in enumerate(readout.system.states):
                parts = [Part(ONE, readout.state(i))]
                states[name] = replace(curve, name=name, parts=parts, is_observed=False)
    return states | responses

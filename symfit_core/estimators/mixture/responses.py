"""The responses of a mixture, each with a part for every component."""

from __future__ import annotations

from dataclasses import replace

from symfit_core.estimators.curves import AT, Part, Places, Response
from symfit_core.estimators.likelihood.law import Law
from symfit_core.estimators.likelihood.responses import marginals, part_of, trials_of
from symfit_core.estimators.mixture.definition import WEIGHT
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.graph.node import renamed, symbol, total
from symfit_core.graph.operations import substitute
from symfit_core.problem.sampling import Sampling

# The symbol of a weight. It differs from that of any column called "weight".
_WEIGHT = WEIGHT + "\0"


def mixed_responses(layout: MixtureLayout, sampling: Sampling, names: list[str]) -> list[Response]:
    """The responses of these names. A multivariate mixture has one for each margin."""
    definition = layout.definition
    written = [
        marginals(statement) or definition.distinct_components[i].stable_laws[0]
        for i, statement in enumerate(definition.statement.components)
    ]
    components = written * (layout.k // len(written))
    responses = []
    for name, laws in zip(names, zip(*components, strict=True), strict=True):
        parts = []
        places: Places = {}
        for j, law in enumerate(laws):
            part, own_places = _component(layout, sampling, law, j)
            parts.append(part)
            places |= own_places
        if sampling.is_truncated:
            whole = total(part.weight for part in parts)
            parts = [replace(part, weight=part.weight / whole) for part in parts]
        responses.append(
            Response(
                name=name,
                k=0,
                response=laws[0].response,
                parts=parts,
                places=places,
                has_distribution=True,
                trials=trials_of(laws),
            )
        )
    return responses


def _component(layout: MixtureLayout, sampling: Sampling, law: Law, j: int) -> tuple[Part, Places]:
    """Component j, with symbols of its own for its parameters, and the places of those."""
    part = part_of(law)
    weight = symbol(_WEIGHT)
    if sampling.is_truncated:
        # The weights were shares of what could be seen.
        low, high = (substitute([part.below], {symbol(AT): end})[0] for end in sampling.window)
        weight /= high - low
    nodes = weight, part.mean, part.variance, part.below, *part.support
    definition = layout.definition
    own_names = {}
    places = {}
    for name in (name for node in nodes for name in sorted(node.names)):
        family = WEIGHT if name == _WEIGHT else definition.statement.family(name)
        if name == _WEIGHT or family in definition.params:
            own_names[name] = f"{name}\0{j}"
            places[own_names[name]] = name, layout.grid[family][:, j]
    weight, mean, variance, below, low, high = (renamed(node, own_names) for node in nodes)
    return Part(weight, mean, variance, below, (low, high), part.discrete), places

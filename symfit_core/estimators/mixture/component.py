"""A component's log-likelihood of a row, which may hold a value that only the others allow."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from symfit_core.estimators.likelihood.law import OPEN_ABOVE, OPEN_BELOW, any_of, is_infinite
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.mixture.definition import ComponentDefinition, MixtureDefinition
from symfit_core.graph.node import (
    ZERO,
    Node,
    select,
    symbol,
)
from symfit_core.graph.operations import substitute
from symfit_core.problem.sampling import HIGH, LOW, Sampling

_LOW, _HIGH = symbol(LOW), symbol(HIGH)
_IS_EXACT = _LOW.equals(_HIGH)


class ComponentLikelihood:
    """A component's `term`, and the condition under which a row is `impossible` for it."""

    def __init__(
        self, mixture: MixtureDefinition, component: ComponentDefinition, sampling: Sampling
    ) -> None:
        laws = [replace(law, barrier=ZERO) for law in component.stable_laws[0]]
        law = laws[0]
        outside = [law.is_outside()]
        if component.atom is None and not law.discrete:
            # Beside a probability, a density counts for nothing.
            atoms = [one.atom for one in mixture.distinct_components if one.atom is not None]
            outside += [law.response.equals(atom) for atom in atoms]
        self.impossible = any_of(outside)
        # What stands for the limits of a row's interval, where they pass this component's support.
        self._limits: dict[Node, Node] = {}
        if sampling.censoring:
            kinds = self._clip_intervals(mixture, component)
            sampling = sampling._replace(censoring=sampling.censoring | kinds)
        # A truncation beyond the support cuts nothing off.
        least, most = law.constant_support
        if sampling.floor is not None and sampling.floor <= least - law.discrete:
            sampling = sampling._replace(floor=-math.inf)
        if sampling.ceiling is not None and sampling.ceiling >= most:
            sampling = sampling._replace(ceiling=math.inf)
        self.term = LikelihoodTerm(laws=laws, sampling=sampling, free=tuple(component.slots))

    def _clip_intervals(
        self, mixture: MixtureDefinition, component: ComponentDefinition
    ) -> set[str]:
        """Open the intervals that pass the support's ends, and mark those that miss it wholly.

        Gives the kinds of interval that may result.
        """
        low, high = component.law.support
        lowest, highest = mixture.law.support
        has_mass_at_low = component.law.discrete or component.atom is not None
        is_below = operator.lt if has_mass_at_low else operator.le
        impossible = [self.impossible and _IS_EXACT & self.impossible]
        kinds: set[str] = set()
        if not is_infinite(low) and low is not lowest:
            self._limits[_LOW] = select(~_IS_EXACT & is_below(_LOW, low), -math.inf, _LOW)
            impossible.append(~_IS_EXACT & is_below(_HIGH, low))
            kinds |= {OPEN_BELOW, OPEN_ABOVE}
        if not is_infinite(high) and high is not highest:
            self._limits[_HIGH] = select(~_IS_EXACT & (high <= _HIGH), math.inf, _HIGH)
            impossible.append(~_IS_EXACT & (high <= _LOW))
            kinds.add(OPEN_ABOVE)
        self.impossible = any_of(impossible)
        return kinds

    def clipped(self, nodes: Sequence[Node]) -> list[Node]:
        """Expressions of the term, with each row's interval cut to this component's support."""
        return substitute(nodes, self._limits)

    def log_density(self, log_weight: Node = ZERO) -> Node:
        """A row's log-likelihood plus a constant; minus infinity if the row is impossible."""
        value = log_weight + self.clipped([self.term.value])[0]
        return value if self.impossible is None else select(self.impossible, -math.inf, value)

    @property
    def marginal_moments(self) -> list[tuple[Node, Node]]:
        """The mean and the variance of each response, whatever the other responses are."""
        laws = self.term.laws
        if len(laws) == 1:
            return self.term.moments
        # A multivariate normal's laws are conditional, but their first guesses are for these two.
        return [(law.guesses[0][0], law.guesses[1][0]) for law in laws]


@lru_cache(maxsize=128)
def likelihood_of(
    mixture: MixtureDefinition, component: ComponentDefinition, sampling: Sampling
) -> ComponentLikelihood:
    """A component's likelihood, made once."""
    return ComponentLikelihood(mixture, component, sampling)

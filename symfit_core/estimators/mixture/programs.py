"""The kernels of a mixture's pass: each component's density and sums, and two that all share."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

from symfit_core.backends.cpu.jit import kernel_for
from symfit_core.compiler.vector_math import exp_of_negative
from symfit_core.estimators.likelihood.families import ROUNDING
from symfit_core.estimators.likelihood.law import OPEN_ABOVE, OPEN_BELOW, is_infinite
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.mixture.definition import Component, Gaussian, MixtureDefinition
from symfit_core.graph.node import (
    CONDITIONS,
    ONE,
    ZERO,
    Node,
    make,
    rewrite,
    select,
    symbol,
    total,
    walk,
)
from symfit_core.graph.operations import call, substitute
from symfit_core.graph.program import Program
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.sampling import HIGH, LOW, Sampling
from symfit_core.solvers.em_driver import ComponentKernels

# The two columns that a pass adds to those of the data. Their product is the responsibility.
_PAIR = "\0relative", "\0scale"
_SHARE = symbol(_PAIR[0]) * symbol(_PAIR[1])
_WEIGHT = "\0weight"
# Past this many covariances, their sums are formed in tiles from stored rows.
_MOST_FUSED_PAIRS = 20
_ARITHMETIC = {"add", "sub", "mul", "neg", "symbol"}


class Programs:
    """All that is compiled for one way of observing the data; the same for any number of copies."""

    def __init__(
        self,
        definition: MixtureDefinition,
        columns: tuple[str, ...],
        sampling: Sampling,
        closed: bool,
    ) -> None:
        # Dear functions of the data alone, which become further columns.
        self.derived: dict[Node, Node] = {}
        if closed:
            assert definition.gaussian is not None
            responses = self._with_derived(definition.gaussian.responses, columns)
            self.columns = columns + tuple(node.value for node in self.derived.values())
            self.kernels = [_gaussian_kernels(definition.gaussian, responses, self.columns)]
        else:
            terms = [term_of(definition, one, sampling) for one in definition.distinct_components]
            outputs = [self._with_derived(term.outputs(columns), columns) for term in terms]
            self.columns = columns + tuple(node.value for node in self.derived.values())
            self.kernels = [
                _kernels(term.summand, nodes, self.columns)
                for term, nodes in zip(terms, outputs, strict=True)
            ]
        value, top = map(symbol, _PAIR)
        self.relative = kernel_for(Program((), _PAIR, stored=(exp_of_negative(value - top),)))
        counts, log_density = symbol(COUNTS) if COUNTS in columns else ONE, top + call("log", value)
        self.normalise = kernel_for(
            Program(
                (),
                self.columns + _PAIR,
                (-2 * (counts * log_density), counts),
                (counts / value, log_density),
            )
        )

    def _with_derived(self, roots: Sequence[Node], columns: Sequence[str]) -> list[Node]:
        def is_dear(node: Node) -> bool:
            ops = {inner.op for inner in walk([node])} if node.names <= set(columns) else set()
            return bool(node.names and ops & {"log", "loggamma"}) and "callout" not in ops

        return _taken_out(roots, is_dear, self.derived, "\0derived")


def programs_of(
    definition: MixtureDefinition, columns: tuple[str, ...], sampling: Sampling, closed: bool
) -> Programs:
    """The programs, which the model keeps."""
    key = columns, sampling, closed
    # Threads that race here must all end up with the one that is kept.
    return definition.programs.get(key) or definition.programs.setdefault(
        key, Programs(definition, *key)
    )


class ComponentTerm:
    """A component's log-likelihood of one row, which may hold a value that only others allow."""

    def __init__(
        self, mixture: MixtureDefinition, component: Component, sampling: Sampling
    ) -> None:
        laws = [replace(law, barrier=ZERO) for law in component.stable_laws[0]]
        law, (low, high) = laws[0], laws[0].support
        outside = [law.is_outside()]
        if component.atom is None and not law.discrete:
            # Beside a probability, a density counts for nothing.
            atoms = [one.atom for one in mixture.distinct_components if one.atom is not None]
            outside += [law.response.equals(atom) for atom in atoms]
        self.impossible, self._clipped = _any(outside), {}
        if sampling.censoring:
            above, below = symbol(LOW), symbol(HIGH)
            passes = operator.lt if law.discrete or component.atom is not None else operator.le
            exact, missed = above.equals(below), []
            if not is_infinite(low) and low is not mixture.laws[0][0].support[0]:
                self._clipped[above] = select(~exact & passes(above, low), -math.inf, above)
                missed.append(~exact & passes(below, low))
                sampling = sampling._replace(
                    censoring=sampling.censoring | {OPEN_BELOW, OPEN_ABOVE}
                )
            if not is_infinite(high) and high is not mixture.laws[0][0].support[1]:
                self._clipped[below] = select(~exact & (below >= high), math.inf, below)
                missed.append(~exact & (above >= high))
                sampling = sampling._replace(censoring=sampling.censoring | {OPEN_ABOVE})
            self.impossible = _any([self.impossible and exact & self.impossible, *missed])
        if (
            low.op == "const"
            and sampling.floor is not None
            and sampling.floor <= low.value - law.discrete
        ):
            sampling = sampling._replace(floor=-math.inf)
        if high.op == "const" and sampling.ceiling is not None and sampling.ceiling >= high.value:
            sampling = sampling._replace(ceiling=math.inf)
        self.summand = LikelihoodTerm(laws=laws, sampling=sampling, free=tuple(component.slots))

    def clipped(self, nodes: Sequence[Node]) -> list[Node]:
        """Expressions of the summand, with each row's interval cut to this component's support."""
        return substitute(nodes, self._clipped)

    @property
    def log_density(self) -> Node:
        """The component's log-likelihood of a row: minus infinity if it cannot produce that."""
        (value,) = self.clipped([self.summand.value])
        return value if self.impossible is None else select(self.impossible, -math.inf, value)

    def outputs(self, columns: Sequence[str]) -> list[Node]:
        """The weighted log-density; then the sums of [information score], or the rows for them."""
        summand, size = self.summand, len(self.summand.free)
        value, *entries = self.clipped(
            [summand.value, *summand.score, *(e for row in summand.layer_rows for e in row)]
        )
        value = call("log", symbol(_WEIGHT)) + value
        if self.impossible is not None:
            value = select(self.impossible, -math.inf, value)

        def guarded(node: Node) -> Node:
            """A row that is none of this component's must not bring it NaN."""
            varying = walk([node], skip=lambda inner: inner.names.isdisjoint(columns))
            plain = all(inner.op in _ARITHMETIC for inner in varying)
            return node if plain else select(_SHARE > 0, node, 0)

        score, entries = map(guarded, entries[:size]), list(map(guarded, entries[size:]))
        if summand.is_wide:
            return [value, *(call("sqrt", _SHARE) * entry for entry in entries)]
        rows, sums = [entries[i : i + size] for i in range(0, len(entries), size + 1)], []
        for a, slope in enumerate(score):
            sums += [total((_SHARE * row[a]) * row[b] for row in rows) for b in range(a, size)]
            sums.append(_SHARE * slope)
        return [value, *sums]


@lru_cache(maxsize=128)
def term_of(mixture: MixtureDefinition, component: Component, sampling: Sampling) -> ComponentTerm:
    """A component's term, made once."""
    return ComponentTerm(mixture, component, sampling)


def _any(conditions: Sequence[Node | None]) -> Node | None:
    present = [condition for condition in conditions if condition is not None]
    return reduce(operator.or_, present) if present else None


def _taken_out(
    roots: Sequence[Node], wanted: Callable[[Node], bool], found: dict[Node, Node], prefix: str
) -> list[Node]:
    """The expressions with their largest wanted parts as new symbols, which are put in `found`."""

    def take(node: Node) -> bool:
        if taken := bool(node.args) and node.op not in CONDITIONS and wanted(node):
            found.setdefault(node, symbol(f"{prefix} {len(found)}"))
        return taken

    walk(roots, skip=take)
    return rewrite(
        roots, lambda node, args: found.get(node) or make(node.op, *args, value=node.value)
    )


def _kernels(
    summand: LikelihoodTerm, outputs: list[Node], columns: tuple[str, ...]
) -> ComponentKernels:
    # A kernel is called for every block, so what is uniform, an integral above all, is done before.
    inputs, hoisted = (*summand.free, _WEIGHT, ROUNDING.value), dict[Node, Node]()
    value, *rest = _taken_out(outputs, lambda node: node.names <= set(inputs), hoisted, "\0hoisted")
    uniforms = inputs + tuple(node.value for node in hoisted.values())
    summed, stored = ((), tuple(rest)) if summand.is_wide else (tuple(rest), ())
    return ComponentKernels(
        kernel_for(Program(inputs, (), tuple(hoisted))),
        kernel_for(Program(uniforms, columns, stored=(value,))),
        kernel_for(Program(uniforms, columns + _PAIR, (_SHARE, *summed), stored)),
        len(summand.free),
        summand.layers * summand.is_wide,
    )


def _gaussian_kernels(
    gaussian: Gaussian, responses: list[Node], columns: tuple[str, ...]
) -> ComponentKernels:
    """The uniforms are those of `solvers.gaussians.whiten`."""
    size, pairs = len(responses), gaussian.pairs
    uniforms = tuple(f"\0uniform {i}" for i in range(size + len(pairs) + 1))
    *entries, value = map(symbol, uniforms)
    gaps = [response - mean for response, mean in zip(responses, entries, strict=False)]
    whitened = [ZERO] * size
    for (a, b), entry in zip(pairs, entries[size:], strict=True):
        whitened[b] += entry * gaps[a]
    density = kernel_for(
        Program(uniforms, columns, stored=(value - 0.5 * total(z * z for z in whitened),))
    )
    if len(pairs) > _MOST_FUSED_PAIRS and not gaussian.diagonal:
        root = call("sqrt", _SHARE)
        rows = Program(uniforms, columns + _PAIR, stored=(root, *(root * gap for gap in gaps)))
        return ComponentKernels(density, density, kernel_for(rows), len(entries), 1)
    firsts = [_SHARE * gap for gap in gaps]
    sums = _SHARE, *firsts, *(firsts[a] * gaps[b] for a, b in pairs)
    return ComponentKernels(
        density, density, kernel_for(Program(uniforms, columns + _PAIR, sums)), len(entries)
    )

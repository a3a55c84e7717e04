"""The kernels of a mixture's pass: each component's density and sums, and two that all share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symfit_core.backends.cpu.jit import kernel_for
from symfit_core.compiler.vector_math import exp_of_negative
from symfit_core.estimators.likelihood.families import ROUNDING
from symfit_core.estimators.likelihood.term import LikelihoodTerm
from symfit_core.estimators.mixture.component import ComponentLikelihood, likelihood_of
from symfit_core.estimators.mixture.definition import Gaussian, MixtureDefinition
from symfit_core.graph.node import (
    CONDITIONS,
    ONE,
    ZERO,
    Node,
    rewrite,
    select,
    symbol,
    total,
    walk,
)
from symfit_core.graph.operations import call
from symfit_core.graph.program import Program
from symfit_core.problem.dataset import COUNTS
from symfit_core.problem.sampling import Sampling
from symfit_core.solvers.em_driver import ComponentKernels

# The two columns that a pass adds to those of the data. Their product is the responsibility.
_PAIR = "\0relative", "\0scale"
_SHARE = symbol(_PAIR[0]) * symbol(_PAIR[1])
_WEIGHT = "\0weight"
# Past this many covariances, their sums are formed in tiles from stored rows.
_MOST_FUSED_PAIRS = 20
# The operations that give no NaN for finite arguments.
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
        # Costly functions of the data alone, which become further columns.
        self.derived: dict[Node, Node] = {}
        if closed:
            assert definition.gaussian is not None
            responses = self._with_derived(definition.gaussian.responses, columns)
            self.columns = columns + _names(self.derived)
            self.kernels = [_gaussian_kernels(definition.gaussian, responses, self.columns)]
        else:
            parts = [likelihood_of(definition, c, sampling) for c in definition.distinct_components]
            outputs = [self._with_derived(_outputs(part, columns), columns) for part in parts]
            self.columns = columns + _names(self.derived)
            self.kernels = [
                _kernels(part.term, nodes, self.columns)
                for part, nodes in zip(parts, outputs, strict=True)
            ]
        # In a row, `top` is the largest log-density of a component. `value` is first each one's
        # own, and then the sum of all the densities relative to the largest.
        value, top = map(symbol, _PAIR)
        self.relative = kernel_for(Program((), _PAIR, stored=(exp_of_negative(value - top),)))
        counts = symbol(COUNTS) if COUNTS in columns else ONE
        log_density = top + call("log", value)
        summed = -2 * (counts * log_density), counts
        stored = counts / value, log_density
        self.normalise = kernel_for(Program((), self.columns + _PAIR, summed, stored))

    def _with_derived(self, roots: Sequence[Node], columns: Sequence[str]) -> list[Node]:
        """The expressions with their logarithms of the data alone as `derived` columns."""

        def is_costly(node: Node) -> bool:
            ops = {inner.op for inner in walk([node])} if node.names <= set(columns) else set()
            return bool(node.names and ops & {"log", "loggamma"}) and "callout" not in ops

        return _taken_out(roots, is_costly, self.derived, "\0derived")


def programs_of(
    definition: MixtureDefinition, columns: tuple[str, ...], sampling: Sampling, closed: bool
) -> Programs:
    """The programs for rows with some columns, compiled once. `closed` asks for a Gaussian's."""
    key = columns, sampling, closed
    # Threads that race here must all end up with the one that is kept.
    return definition.programs.get(key) or definition.programs.setdefault(
        key, Programs(definition, *key)
    )


def _outputs(likelihood: ComponentLikelihood, columns: Sequence[str]) -> list[Node]:
    """The weighted log-density; then the sums of [information score], or the rows for them."""
    term = likelihood.term
    size = len(term.free)

    def guarded(node: Node) -> Node:
        """The node, or 0 in another component's rows if it might be NaN there."""
        varying = walk([node], skip=lambda inner: inner.names.isdisjoint(columns))
        plain = all(inner.op in _ARITHMETIC for inner in varying)
        return node if plain else select(_SHARE > 0, node, 0)

    value = likelihood.log_density(call("log", symbol(_WEIGHT)))
    rows = [list(map(guarded, likelihood.clipped(row))) for row in term.layer_rows]
    if term.is_wide:
        return [value, *(call("sqrt", _SHARE) * entry for row in rows for entry in row)]
    sums = []
    for a, slope in enumerate(likelihood.clipped(term.score)):
        sums += [total((_SHARE * row[a]) * row[b] for row in rows) for b in range(a, size)]
        sums.append(_SHARE * guarded(slope))
    return [value, *sums]


def _taken_out(
    roots: Sequence[Node], wanted: Callable[[Node], bool], found: dict[Node, Node], prefix: str
) -> list[Node]:
    """The expressions with their largest wanted parts as new symbols, which are put in `found`."""

    def take(node: Node) -> bool:
        taken = bool(node.args) and node.op not in CONDITIONS and wanted(node)
        if taken:
            found.setdefault(node, symbol(f"{prefix} {len(found)}"))
        return taken

    walk(roots, skip=take)
    return rewrite(roots, lambda node, args: found.get(node) or node.with_args(args))


def _names(taken_out: dict[Node, Node]) -> tuple[str, ...]:
    return tuple(node.name for node in taken_out.values())


def _kernels(
    term: LikelihoodTerm, outputs: list[Node], columns: tuple[str, ...]
) -> ComponentKernels:
    """The kernels of a component whose M-step is a scoring step, from its `_outputs`."""
    # A kernel is called for every block, so what is uniform, an integral above all, is done before.
    inputs = (*term.free, _WEIGHT, ROUNDING.name)
    hoisted: dict[Node, Node] = {}
    value, *rest = _taken_out(outputs, lambda node: node.names <= set(inputs), hoisted, "\0hoisted")
    uniforms = inputs + _names(hoisted)
    if term.is_wide:
        weighted = Program(uniforms, columns + _PAIR, (_SHARE,), tuple(rest))
    else:
        weighted = Program(uniforms, columns + _PAIR, (_SHARE, *rest))
    return ComponentKernels(
        kernel_for(Program(inputs, (), tuple(hoisted))),
        kernel_for(Program(uniforms, columns, stored=(value,))),
        kernel_for(weighted),
        len(term.free),
        term.layers if term.is_wide else 0,
    )


def _gaussian_kernels(
    gaussian: Gaussian, responses: list[Node], columns: tuple[str, ...]
) -> ComponentKernels:
    """A Gaussian's density and moments. `solvers.gaussians.whiten` sets the uniforms."""
    size = len(responses)
    pairs = gaussian.pairs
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

"""Which parameters enter a model linearly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from symfit_core.compiler.derivatives import gradients
from symfit_core.compiler.polynomials import Algebra
from symfit_core.graph.node import CONDITIONS, ZERO, Node, walk
from symfit_core.graph.operations import ROUNDINGS
from symfit_core.graph.printing import text
from symfit_core.support.errors import listing

# For each parameter, those that its derivative depends on.
Couplings = dict[str, set[str]]

# Past this many branchings the search for a largest set turns greedy, and its set is only maximal.
_MOST_BRANCHINGS = 2_000
# With more candidates than this, those branchings would all be spent on the last few.
_MOST_BRANCHED_CANDIDATES = 60
# A reason shows at most so many characters of a derivative.
_LONGEST_SHOWN = 120
# A sum of fewer nodes, such as x - m, reads better than its terms multiplied out.
_SHORT_SUM = 6


@dataclass(frozen=True)
class Linearity:
    """How a model depends on its parameters. Printing it gives the reasons.

    `linear` is a largest set in which the model is jointly linear once the other parameters,
    `nonlinear`, are given. Fits solve for the linear ones exactly, and need no start for them.
    For a distribution, `arguments` gives the same for each of its arguments.
    """

    linear: tuple[str, ...]
    nonlinear: tuple[str, ...]
    reasons: Mapping[str, str]
    arguments: Mapping[str, Linearity] = field(default_factory=dict)

    @property
    def is_linear(self) -> bool:
        """Whether no derivative with respect to a parameter depends on a parameter."""
        return not self.nonlinear

    def __repr__(self) -> str:
        if self.arguments:
            return "\n".join(f"{role}: {part}" for role, part in self.arguments.items())
        if not self.reasons:
            return "There is no parameter in it."
        if self.is_linear:
            verdict = "The model is linear in its parameters."
        elif self.linear:
            verdict = (
                f"The model is nonlinear. Given {listing(self.nonlinear)}, "
                f"it is linear in {listing(self.linear)}."
            )
        else:
            verdict = "The model is nonlinear in every parameter."
        return "\n".join([verdict, *(f"  {name}: {why}" for name, why in self.reasons.items())])


def couplings(roots: Sequence[Node], names: Sequence[str]) -> Couplings:
    """For each parameter, those on which its derivative may depend, by structure alone."""
    among = frozenset(names)
    coupled: Couplings = {name: set() for name in names}

    def couple(first: frozenset[str], second: frozenset[str]) -> None:
        first &= among
        second &= among
        if first and second:
            for name in first:
                coupled[name] |= second
            for name in second:
                coupled[name] |= first

    for node in walk(roots):
        if node.op == "mul":
            couple(node.args[0].names, node.args[1].names)
        elif node.op == "div":
            couple(node.names, node.args[1].names)
        elif node.op == "select":
            couple(node.names, node.args[0].names)
        elif node.op == "callout":
            for i, j in node.callout.coupled(len(node.args)):
                couple(node.args[i].names, node.args[j].names)
        elif node.op not in ("add", "sub", "neg", "symbol"):
            couple(node.names, node.names)
    return coupled


def switching(roots: Sequence[Node], names: Sequence[str]) -> set[str]:
    """The parameters that move a kink or a jump."""
    breaks = CONDITIONS | ROUNDINGS | {"abs", "min", "max"}
    moved: set[str] = set()
    for node in walk(roots):
        if node.op in breaks:
            moved |= node.names
    return moved.intersection(names)


def largest_linear_set(coupled: Couplings) -> list[str]:
    """A largest set of parameters with no coupling among them; ties go to the earlier names."""
    budget = _MOST_BRANCHINGS

    def best(candidates: list[str]) -> list[str]:
        nonlocal budget
        chosen: list[str] = []
        while candidates:
            present = set(candidates)
            degrees = [len(coupled[name] & present) for name in candidates]
            name = candidates[degrees.index(min(degrees))]
            apart = [other for other in candidates if other != name and other not in coupled[name]]
            # Taking a parameter with at most one rival is never a loss.
            if min(degrees) > 1 and budget > 0 and len(candidates) <= _MOST_BRANCHED_CANDIDATES:
                budget -= 1
                without = [other for other in candidates if other != name]
                return chosen + max([name, *best(apart)], best(without), key=len)
            chosen.append(name)
            candidates = apart
        return chosen

    found = set(best([name for name, others in coupled.items() if name not in others]))
    return [name for name in coupled if name in found]


def classify(roots: Sequence[Node], names: Sequence[str]) -> Linearity:
    """The linearity of some expressions together, with dependences that cancel left out."""
    coupled = couplings(roots, names)
    moved = switching(roots, names)
    slopes = {}
    for name, entries in zip(names, zip(*gradients(roots, names), strict=True), strict=True):
        forms = [_tidied(entry) for entry in entries if entry is not ZERO] or [ZERO]
        slopes[name] = "; ".join(text(form, _LONGEST_SHOWN) for form in forms)
        if name not in moved:
            for other in coupled[name].difference(moved, *(form.names for form in forms)):
                coupled[name].discard(other)
                coupled[other].discard(name)
    linear = largest_linear_set(coupled)
    reasons = {}
    for name in names:
        others = [other for other in names if other in coupled[name]]
        if name in moved:
            reasons[name] = "nonlinear, since it moves the point where the model changes branch"
        elif not others:
            reasons[name] = f"linear, since its derivative {slopes[name]} holds no parameter"
        else:
            verdict = "linear given the rest" if name in linear else "nonlinear"
            reasons[name] = f"{verdict}; its derivative {slopes[name]} holds {listing(others)}"
    return Linearity(tuple(linear), tuple(n for n in names if n not in linear), reasons)


def _tidied(slope: Node) -> Node:
    """The derivative without the guards of its kernel, in a form that holds the fewest names."""
    forms = []
    for algebra in (Algebra(keep=lambda node: len(walk([node])) < _SHORT_SUM), Algebra()):
        with suppress(ArithmeticError):
            forms.append(algebra.node(algebra.polynomial(slope)))
    return min([*forms, slope], key=lambda form: (len(form.names), len(text(form))))

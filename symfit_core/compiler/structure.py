"""What the shape of a model says about its optimum: blocks, like terms, phases and jumps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.sites import TARGET, Role, Site, find_sites
from symfit_core.compiler.states import readouts_in
from symfit_core.graph.node import ZERO, Node, const, symbol, terms_of, walk
from symfit_core.graph.operations import ROUNDINGS, evaluate, solve, substitute
from symfit_core.support.caching import cached_property

# Two branches are compared at this many arbitrary values near 1.
_TRIALS = 32
# They agree if they differ by less than this: a root at the break keeps only half of its digits.
_LEAST_JUMP = 1e-7


@dataclass(frozen=True, eq=False)
class Structure:
    """Means whose parameters are named by family, with no per-level symbols."""

    means: Sequence[Node]
    nonlinear: Sequence[str]
    linear: Sequence[str]
    columns: frozenset[str]
    # Whether the expressions estimate the responses, and so are of their size.
    sized: bool

    @cached_property
    def sites(self) -> dict[str, list[tuple[int, Site]]]:
        """The sites of each nonlinear parameter, in the order of drawing."""
        outer = [name for name in self.nonlinear if name not in self.inputs]
        found = find_sites(self.means, outer, {*outer, *self.linear}, self.columns, self.sized)
        return {name: [] for name in self.nonlinear if name in self.inputs} | found

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The names within differential equations. They have no sites."""
        args = [arg for readout in readouts_in(self.means) for arg in readout.args[1:]]
        return frozenset(name for arg in args for name in arg.names)

    def roles(self, name: str) -> set[Role]:
        """The parts that a parameter plays."""
        return {site.role for _, site in self.sites[name]}

    @cached_property
    def scales(self) -> list[str]:
        """The parameters that are rates or widths."""
        return [
            name for name in self.sites if self.roles(name) & {Role.RATE, Role.WIDTH, Role.BALANCE}
        ]

    @cached_property
    def groups(self) -> list[tuple[str, ...]]:
        """Sets of nonlinear parameters that describe one feature, such as a peak, together."""
        among = frozenset(self.nonlinear)
        local = {
            site.whole.names & among
            for sites in self.sites.values()
            for _, site in sites
            if site.role not in (Role.SIZE, Role.SHARE)
        }
        found = {names for names in local if not any(names < other for other in local)}
        found |= {term.names & among for mean in self.means for _, term in terms_of(mean)}
        ordered = (tuple(name for name in self.sites if name in names) for names in found)
        return sorted(group for group in ordered if group)

    @cached_property
    def like_terms(self) -> list[list[tuple[str, ...]]]:
        """Classes of parameter tuples that play the same parts, and so might trade places."""
        classes: dict[int, list[str]] = defaultdict(list)
        for name in self.nonlinear:
            classes[self._surroundings[name]].append(name)
        found: dict[frozenset[tuple[str, ...]], list[tuple[str, ...]]] = {}
        for names in classes.values():
            members = self._own_parameters(names) if len(names) > 1 else []
            if len({len(member) for member in members}) == 1 and members[0]:
                found.setdefault(frozenset(members), members)
        return list(found.values())

    def _own_parameters(self, rivals: list[str]) -> list[tuple[str, ...]]:
        """For each of some like parameters, all those of its term, in the order of their parts."""
        parts = self._surroundings
        nodes = walk(self.means)
        terms = []
        for name in rivals:
            alone = [node.names for node in nodes if node.names.intersection(rivals) == {name}]
            terms.append(set[str]().union(*alone) & parts.keys())
        # A term's own parameters are those that no rival term has, and that every term matches.
        terms = [own - set().union(*(o for o in terms if o is not own)) for own in terms]
        common = set.intersection(*({parts[name] for name in own} for own in terms))
        matched = [[name for name in own if parts[name] in common] for own in terms]
        return [tuple(sorted(names, key=parts.__getitem__)) for names in matched]

    @cached_property
    def _surroundings(self) -> dict[str, int]:
        """A number for each nonlinear parameter, the same for those in like surroundings."""
        numbers: dict[Hashable, int] = {}
        # Nodes have one shape if they differ only in their parameters.
        shape: dict[Node, int] = {}
        users: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node in walk(self.means):
            value = node.value if node.op == "const" or node.value in self.columns else None
            args = [shape[arg] for arg in node.args]
            commutes = node.op in ("add", "mul")
            key = node.op, value, tuple(sorted(args) if commutes else args)
            shape[node] = numbers.setdefault(key, len(numbers))
            for i, arg in enumerate(node.args):
                users[arg].append((node, 0 if commutes else i))

        def nearest(name: str) -> tuple[int, int] | None:
            """The shape of the first operation above it that sees the data, and its place there."""
            found = set()
            pending = [symbol(name)]
            seen = set()
            while pending:
                for user, place in users[pending.pop()]:
                    if not user.names.isdisjoint(self.columns):
                        found.add((shape[user], place))
                    elif user not in seen:
                        seen.add(user)
                        pending.append(user)
            return min(found, default=None, key=lambda item: item[0])

        return {name: numbers.setdefault(nearest(name), len(numbers)) for name in self.nonlinear}

    @cached_property
    def rates(self) -> set[str]:
        """The parameters whose terms act sooner as they grow: k in exp(-k*t), but not tau."""
        found = set()
        generator = np.random.default_rng(0)
        for name, sites in self.sites.items():
            for site in [site for _, site in sites if site.role is Role.RATE][:1]:
                values = {other: generator.uniform(1, 2) for other in sorted(site.value.names)}
                low, high = evaluate([site.value], {**values, TARGET: np.array([1.0, 2.0])})[0]
                if abs(high) > abs(low):
                    found.add(name)
        return found

    @cached_property
    def phases(self) -> dict[str, Node]:
        """For each parameter that only shifts an angle, the angle's change per unit of it."""
        result: dict[str, Node] = {}
        for node in walk(self.means):
            if node.op in ("sin", "cos", "tan"):
                names = [name for name in self.nonlinear if name in node.names]
                for name, slope in zip(names, gradient(node.args[0], names), strict=True):
                    if slope.names.isdisjoint(self.columns) and name not in slope.names:
                        result.setdefault(name, slope)
        return result

    @cached_property
    def breaks(self) -> dict[str, list[tuple[int, Node]]]:
        """For each parameter of a kink or a jump, its value when the break falls on a row."""
        result = defaultdict(list)
        for k, mean in enumerate(self.means):
            for node in walk([mean]):
                if node.op in ("lt", "le", "min", "max", "abs"):
                    gap = node.args[0] if node.op == "abs" else node.args[0] - node.args[1]
                    for name in self.nonlinear:
                        value = solve(gap, ZERO, name) if name in gap.names else None
                        if value is not None and not value.names.isdisjoint(self.columns):
                            result[name].append((k, value))
        return dict(result)

    @cached_property
    def jumps(self) -> tuple[str, ...]:
        """The parameters that move a step in the model. The cost has no derivative in them."""
        found = [n for mean in self.means for n in jumping(mean, self.nonlinear, self.columns)]
        return tuple(name for name in self.nonlinear if any(name in n.names for n in found))


def jumping(root: Node, moving: Sequence[str], columns: Collection[str]) -> Iterator[Node]:
    """The conditions and roundings, of some names and of the data, at which an expression jumps."""
    gaps = defaultdict(list)
    for node in walk([root]):
        if node.names.isdisjoint(moving) or node.names.isdisjoint(columns):
            continue
        if node.op in ROUNDINGS:
            yield node
        elif node.op in ("lt", "le"):
            gaps[frozenset(node.args)].append(node)
    for conditions in gaps.values():
        if not _is_continuous(root, conditions, moving):
            yield conditions[0]


@np.errstate(invalid="ignore")
def _is_continuous(mean: Node, conditions: list[Node], names: Sequence[str]) -> bool:
    """Whether the branches agree where the conditions switch, tried at arbitrary values."""
    left, right = conditions[0].args
    generator = np.random.default_rng(0)
    values = {name: generator.uniform(0.5, 2, _TRIALS) for name in sorted(mean.names)}
    for name in [*names, *sorted(conditions[0].names)]:
        if name in conditions[0].names and (point := solve(left - right, ZERO, name)) is not None:
            values[name] = evaluate([point], values)[0]
            break
    else:
        return False
    true = const(0) < 1
    false = const(1) < 0
    sides = []
    for side in (left, right):
        choice = {c: true if c.args[0] is side else false for c in conditions}
        choice |= {a.equals(b): false for a, b in ((left, right), (right, left))}
        sides.append(substitute([mean], choice)[0])
    below, above = evaluate(sides, values)
    return not np.any(np.abs(below - above) > _LEAST_JUMP * (np.abs(below) + np.abs(above) + 1))

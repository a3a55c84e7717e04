"""A model's statements with its parameters declared, and all that has been compiled for it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from symfit_core.backends.cpu.jit import Kernel, kernel_for
from symfit_core.compiler.derivatives import gradient, hessian
from symfit_core.compiler.differences import slopes
from symfit_core.compiler.linearity import Linearity, classify
from symfit_core.compiler.stabilize import stabilize
from symfit_core.compiler.states import Readout, readouts_in
from symfit_core.graph.node import Node, symbols_in
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.graph.printing import text
from symfit_core.graph.program import Program
from symfit_core.language.statement import MOST_PARAMETERS, NONNEGATIVE, NONPOSITIVE, Statement
from symfit_core.problem.dataset import Labels, Rows
from symfit_core.problem.declarations import check_declarations
from symfit_core.problem.plan import Plan, Shape
from symfit_core.problem.sampling import Sampling
from symfit_core.solvers.trajectories import MOST_COMPONENTS
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Data, columns, numeric
from symfit_core.support.errors import ModelError


class Definition:
    """Statements with their parameters declared. Each estimator has a subclass of its own.

    A name is a parameter or a column. A per-level parameter such as `a[g]` is one symbol in its
    statement, and its *family* `a` is the name among `params`.
    """

    plan_type: type[Plan]
    # Whether the right-hand sides are distributions, and not means.
    is_likelihood: bool
    # Only a component of a mixture may have no parameter.
    needs_parameters = True
    most_parameters = MOST_PARAMETERS
    # Whether the statements read columns that `prepare` makes from the user's.
    has_design = False
    # Whether the density is a weighted sum of others, each with terms of its own.
    has_components = False
    # What the summary of every fit must say about the model.
    remarks: Sequence[str] = ()
    # For each distribution, that its responses are exact. A mean function has no sampling.
    plain_sampling: tuple[Sampling, ...] = ()

    def __init__(self, statements: Sequence[Statement], params: Sequence[str]) -> None:
        self.statements = tuple(statements)
        self.params = tuple(params)
        if self.params or self.needs_parameters:
            check_declarations(self.statements, self.params, self.most_parameters)
        # The parameters that have a value for each level of a column.
        self.families = {level.family for s in statements for level in s.levels.values()}
        # For each statement, the numeric columns on its right, and those on both sides.
        self.statement_predictors = [
            tuple(name for name in s.names if name not in self.params) for s in statements
        ]
        self.columns = [
            tuple(dict.fromkeys([*predictors, *symbols_in([s.response])]))
            for s, predictors in zip(statements, self.statement_predictors, strict=True)
        ]
        names = [text(s.response, spell=str) for s in statements]
        # The name of each statement's response, numbered if several are alike.
        self.responses = [
            name if names.count(name) == 1 else f"{name} #{k}" for k, name in enumerate(names)
        ]
        # The columns that `Model.evaluate` reads. A log-density needs the response as well.
        self.evaluated_columns = self.statement_predictors
        self.texts = [s.text for s in statements]
        self.equations = list(dict.fromkeys(line for s in statements for line in s.equations))
        self.premises = _premises_of(self.statements)
        # The columns of one statement without levels, which can be read by a quicker way.
        is_plain = len(statements) == 1 and not self.families
        self.plain_columns = self.columns[0] if is_plain else ()
        # That of a fit with no options.
        self.shape = Shape(tuple(self.columns))
        self._derivatives: dict[tuple[int, int, str], dict[tuple[int, ...], Node]] = {}
        self._plans: dict[Shape, Plan] = {}
        self._kernels: dict[Program, Kernel] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_plans": {}, "_kernels": {}}

    def prepare(self, data: Data) -> Data:
        """The table from which the statements read their columns."""
        return data

    @property
    def response_columns(self) -> Sequence[str]:
        """The user's columns that the first response is made of."""
        return symbols_in([self.statements[0].response])

    def observed(self, data: Data) -> Array:
        """The first response in each row of a table."""
        names = symbols_in([self.statements[0].response])
        found = {n: numeric(values, n) for n, values in columns(self.prepare(data), names).items()}
        return evaluate(self.stable_responses[:1], found)[0]

    def originals(self, k: int, rows: Rows, labels: Labels) -> dict[str, np.ndarray]:
        """The predictors of a statement's rows as the user gave them: numbers, or labels."""
        found = {name: rows.columns[name] for name in self.statement_predictors[k]}
        for name, (family, column) in self.statements[k].levels.items():
            found.setdefault(column, np.array(labels[family], object)[rows.codes[name]])
        return found

    def level_orders(self, k: int, labels: Labels) -> Labels:
        """The levels in each of a statement's columns of levels, in order."""
        return {
            column: labels[family]
            for family, column in reversed([*self.statements[k].levels.values()])
        }

    def level_name(self, family: str, label: str) -> str | None:
        """The name of a parameter's value at one level; None if it has none there."""
        return f"{family}[{label}]"

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns on the right-hand sides, those of levels included."""
        numeric = [name for names in self.statement_predictors for name in names]
        grouping = [level.column for s in self.statements for level in s.levels.values()]
        return tuple(dict.fromkeys(numeric + grouping))

    @cached_property
    def support_names(self) -> frozenset[str]:
        """The symbols that move an end of some distribution's support."""
        return frozenset()

    @cached_property
    def scale_names(self) -> frozenset[str]:
        """The parameters that are in the scale of normal errors, and in no mean."""
        return frozenset()

    def details(self) -> list[str]:
        """Any lines that the summary shows below the statements."""
        return []

    @cached_property
    def assumed_bounds(self) -> dict[str, tuple[float, float]]:
        """The (low, high) of each parameter whose sign is among its sympy assumptions."""
        premises = set(self.premises)
        return {
            name: (
                0.0 if (name, NONNEGATIVE) in premises else -math.inf,
                0.0 if (name, NONPOSITIVE) in premises else math.inf,
            )
            for name in self.params
            if premises & {(name, NONNEGATIVE), (name, NONPOSITIVE)}
        }

    @cached_property
    def states(self) -> list[list[Readout]]:
        """For each statement, its ODE at each of the times at which it reads the states."""
        return [readouts_in([s.mean]) for s in self.statements]

    @cached_property
    def means(self) -> list[Node]:
        """The right-hand sides in primitive operations."""
        return substitute([s.mean for s in self.statements], {})

    @cached_property
    def pooled_means(self) -> list[Node]:
        """The right-hand sides, with each per-level parameter as the symbol of its family."""
        return [s.pooled(mean) for s, mean in zip(self.statements, self.means, strict=True)]

    @cached_property
    def stable_means(self) -> list[Node]:
        """The right-hand sides as the kernels compute them."""
        pairs = zip(self.statements, self.means, strict=True)
        return [stabilize(mean, frozenset(s.symbols(self.params))) for s, mean in pairs]

    @cached_property
    def stable_responses(self) -> list[Node]:
        """The left-hand sides as the kernels compute them."""
        return [stabilize(node) for node in substitute([s.response for s in self.statements], {})]

    def check_sensitivities(self, fixed: Collection[str], order: int) -> None:
        """Refuse an ODE whose derivatives up to some order are too many, before taking any."""
        free = set(self.params).difference(fixed)
        for statement, states in zip(self.statements, self.states, strict=True):
            for system, (_, *inputs) in states:
                moved = sum(not free.isdisjoint(map(statement.family, n.names)) for n in inputs)
                size = len(system.states) * math.comb(moved + order, order)
                if size > MOST_COMPONENTS:
                    raise ModelError(
                        f"The {len(system.states)} states and their derivatives by {moved} "
                        f"parameters make {size:,} equations, past the limit of "
                        f"{MOST_COMPONENTS:,}. Fix some parameters, or use fewer states."
                    )

    def constants_among(self, fixed: Collection[str]) -> tuple[str, ...]:
        """The fixed parameters that the kernels read as constants. A level gets equal bounds."""
        return tuple(name for name in self.params if name in fixed and name not in self.families)

    def plan(self, shape: Shape) -> Plan:
        """The compiled form for one shape of fit."""
        # Threads that race to make one all get the first.
        return self._plans.get(shape) or self._plans.setdefault(shape, self.plan_type(self, shape))

    def linearity(self) -> Linearity:
        """How the right-hand sides depend on the parameters."""
        return classify(self.pooled_means, self.params)

    def derivatives(
        self, k: int, names: list[str], order: int, scheme: str
    ) -> dict[tuple[int, ...], Node]:
        """A statement's mean and its derivatives, each under the symbols that it is taken by."""
        outputs: dict[tuple[int, ...], Node] = {(): self.stable_means[k]}
        first = slopes(self.stable_means[k], names, scheme) if order else []
        outputs.update({(i,): slope for i, slope in enumerate(first)})
        if order > 1:
            outputs.update(hessian(first, names).items())
        return outputs

    def slopes(self, names: list[str]) -> dict[str, Node]:
        """The derivatives of the first statement's mean."""
        return dict(zip(names, gradient(self.stable_means[0], names), strict=True))

    def remembered_derivatives(
        self, k: int, order: int, scheme: str
    ) -> dict[tuple[int, ...], Node]:
        """`derivatives` by all of a statement's parameters, worked out once."""
        if (k, order, scheme) not in self._derivatives:
            self.check_sensitivities((), order if scheme == "analytic" else 0)
            names = self.statements[k].symbols(self.params)
            self._derivatives[k, order, scheme] = self.derivatives(k, names, order, scheme)
        return self._derivatives[k, order, scheme]

    def stored(
        self, nodes: Sequence[Node], inputs: Mapping[str, Array | float], rows: int
    ) -> Array:
        """Some expressions at each row. An input is a number or a column."""
        columns = tuple(name for name, value in inputs.items() if isinstance(value, np.ndarray))
        program = Program(
            tuple(name for name in inputs if name not in columns), columns, stored=tuple(nodes)
        )
        return self.kernel(program).by_name(inputs, rows)[1]

    def kernel(self, program: Program) -> Kernel:
        """A program's machine code, kept for as long as the model."""
        return self._kernels.get(program) or self._kernels.setdefault(program, kernel_for(program))


def _premises_of(statements: Sequence[Statement]) -> list[tuple[str, str]]:
    """Each (name, assumption) about the right-hand sides. A response's noise may break its own."""
    found = set()
    for statement in statements:
        names = set(map(statement.family, statement.mean.names))
        found |= {(name, premise) for name, premise in statement.premises if name in names}
    return sorted(found)

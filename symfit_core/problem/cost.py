"""The cost as a function of the free parameters, for optimisers and samplers other than ours.

The solver's own passes give the curvature that suits its steps, and leave out constants. These give
the whole value, and only as many exact derivatives as are asked for, over the same rows.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from symfit_core.compiler.derivatives import gradient, tangents
from symfit_core.compiler.integrals import with_jumps
from symfit_core.compiler.term import Term
from symfit_core.graph.node import ZERO, Node, select, symbol, walk
from symfit_core.graph.operations import call, evaluate, substitute
from symfit_core.graph.program import Program
from symfit_core.problem.constants import ROUNDING_WIDTH
from symfit_core.problem.dataset import Rows
from symfit_core.problem.definition import Definition
from symfit_core.problem.free import FreeParameters
from symfit_core.problem.objective import Objective
from symfit_core.solvers.sums import RowSum
from symfit_core.solvers.totals import (
    GRADIENT,
    HESSIAN,
    JACOBIAN,
    RESIDUALS,
    VALUE,
    CFunction,
    Total,
)
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ModelError

# A Hessian or a Jacobian is dense, and this many entries take 2 GB.
MOST_ENTRIES = 250_000_000
# An objective is called thousands of times, so these functions of the data alone are computed once
# and kept as further columns; but no more of them than this, to keep to the size of the data.
_DEAR = {"exp", "expm1", "log", "log1p", "loggamma", "gamma", "sin", "cos", "erf", "erfc"}
_MOST_DERIVED_COLUMNS = 8


class Cost(ABC):
    """The total of some terms over their rows. Each kernel is compiled when it is first needed.

    Every theta is a float64 vector of `size` entries, which the caller has checked. Where the total
    is not finite, or theta is outside its bounds, the value is infinite and the gradient NaN.
    """

    def __init__(
        self,
        definition: Definition,
        terms: Sequence[Term],
        tables: Sequence[Rows],
        row_sum: RowSum,
        parameters: FreeParameters,
        threads: int | None,
    ) -> None:
        self.definition = definition
        self.parameters = parameters
        self.size = len(parameters.names)
        self.threads = threads
        self._terms = terms
        # Each term's rows, in the order in which its kernels read them.
        self._tables = tables
        self._derived: list[dict[Node, Array]] = [{} for _ in terms]
        self._row_sum = row_sum

    @abstractmethod
    def __reduce__(self) -> tuple[Callable[..., Cost], tuple[object, ...]]:
        """How to make it again, since machine code and addresses cannot be pickled."""

    def value(self, theta: Array) -> float:
        """The weighted sum of squares, or -2 log L with its constants."""
        return self._value.value(theta)

    def value_and_gradient(self, theta: Array) -> Array:
        """The value, followed by the gradient."""
        return self._gradient.answer(theta)

    def hessian(self, theta: Array) -> Array:
        """The matrix of second derivatives."""
        self._check_size("Hessian", self.size)
        self.definition.check_sensitivities(self.parameters.constants, 2)
        if self.value(theta) == math.inf:
            # scipy's trust-exact would raise for NaN, before it could reject the step.
            return np.zeros((self.size, self.size))
        matrix = self._second_derivatives(theta)
        return 0.5 * (matrix + matrix.T)

    def residuals(self, theta: Array) -> Array:
        """For least squares, the root of each row's cost; infinite where that is not defined."""
        answer = self._residuals.answer(theta)
        if answer[0]:
            answer[:] = math.inf
        return answer[1:]

    def jacobian(self, theta: Array) -> Array:
        """The derivatives of the residuals, one row for each."""
        return self._jacobian.answer(theta)[1:].reshape(self.size, self._row_sum.rows).T

    def c_function(self, order: int) -> CFunction:
        """What compiled code calls for the value (order 0), or for that and the gradient (1)."""
        return (self._gradient if order else self._value).c_function

    def _second_derivatives(self, theta: Array) -> Array:
        return self._hessian.answer(theta)[1:].reshape(self.size, self.size)

    def _check_size(self, matrix: str, rows: int) -> None:
        if rows * self.size > MOST_ENTRIES:
            raise ModelError(
                f"The {matrix} would be a dense matrix of {rows:,} x {self.size:,}, past the limit "
                f"of {MOST_ENTRIES:,} entries. Use a method that needs only the gradient."
            )

    @cached_property
    def _constant(self) -> float:
        """The part of the value that holds no unknown, which is summed only once."""
        constants = [term.cost_parts().constant for term in self._terms]
        if all(node is ZERO for node in constants):
            return 0.0
        programs = [
            _summing(term, [node]) for term, node in zip(self._terms, constants, strict=True)
        ]
        anywhere = np.clip(0, self.parameters.lower, self.parameters.upper)
        return self._total(VALUE, programs, is_repeated=False).value(anywhere)

    @cached_property
    def _value(self) -> Total:
        programs = [_summing(term, [term.cost_parts().varying]) for term in self._terms]
        return self._total(VALUE, programs, self._constant)

    @cached_property
    def _gradient(self) -> Total:
        programs = [_summing(term, _cost_and_gradient(term, 1)) for term in self._terms]
        return self._total(GRADIENT, programs, self._constant)

    @cached_property
    def _hessian(self) -> Total:
        return self._total(HESSIAN, [_hessian_times_direction(term) for term in self._terms])

    @cached_property
    def _roots(self) -> list[Node]:
        """Each term's residual."""
        roots = [root for term in self._terms if (root := term.cost_root()) is not None]
        if len(roots) < len(self._terms):
            raise ModelError(
                "Only least squares has residuals and a Jacobian, since -2 log L is no sum of "
                "squares. Minimise the objective itself, with its gradient."
            )
        return roots

    @cached_property
    def _residuals(self) -> Total:
        programs = [
            term.storing([select(root.equals(root), root, math.inf)])
            for term, root in zip(self._terms, self._roots, strict=True)
        ]
        return self._total(RESIDUALS, programs, row_order=self._row_order())

    @cached_property
    def _jacobian(self) -> Total:
        pairs = list(zip(self._terms, self._roots, strict=True))
        self._check_size("Jacobian", self._row_sum.rows)
        programs = [term.storing(gradient(root, term.free)) for term, root in pairs]
        return self._total(JACOBIAN, programs, row_order=self._row_order())

    def _row_order(self) -> Codes | None:
        """Each row's place in the data, in the kernels' order of rows; None if those agree."""
        return None

    def _total(
        self,
        kind: int,
        programs: Sequence[Program],
        constant: float = 0.0,
        row_order: Codes | None = None,
        is_repeated: bool = True,
    ) -> Total:
        """Compile a pass, with a program for each term."""
        kernels, columns = [], []
        for k, program in enumerate(programs):
            program = _with_exponentials(program, self._tables[k])
            dear = _dear_in(program) if is_repeated else []
            kernels.append(self.definition.kernel(_reading(program, dear)))
            derived = [self._column(k, node) for node in dear]
            columns.append([*self._tables[k].columns.values(), *derived])
        return Total(
            self._row_sum,
            kind,
            kernels,
            columns,
            self.parameters.places,
            self.parameters.bounds,
            constant=constant,
            row_order=row_order,
            threads=self.threads,
        )

    def _column(self, k: int, node: Node) -> Array:
        """A function of the columns of term k, which all its kernels share."""
        if node not in self._derived[k]:
            self._derived[k][node] = self._tables[k].evaluated(node)
        return self._derived[k][node]


class ObjectiveCost(Cost):
    """The total of an `Objective`."""

    def __init__(
        self, objective: Objective, parameters: FreeParameters, threads: int | None
    ) -> None:
        plan = objective.plan
        super().__init__(
            plan.definition, plan.terms, objective.ordered, objective.row_sum, parameters, threads
        )
        self.objective = objective

    def __reduce__(self) -> tuple[Callable[..., Cost], tuple[object, ...]]:
        return type(self), (self.objective, self.parameters, self.threads)

    def _row_order(self) -> Codes | None:
        dataset = self.objective.dataset
        if not dataset.labels:
            return None
        places, first = [], 0
        for rows, ordered in zip(dataset.rows, self.objective.ordered, strict=True):
            numbers = np.arange(rows.count) if rows.numbers is None else rows.numbers
            found = numbers if ordered.numbers is None else ordered.numbers
            places.append(first + np.searchsorted(numbers, found))
            first += rows.count
        return np.concatenate(places)


def _with_exponentials(program: Program, rows: Rows) -> Program:
    """The program with x**b as exp(b*log(x)) in its sums, where x is data and always positive."""
    columns, powers = set(program.columns), {}
    for node in walk(program.summed):
        if node.op == "pow" and node.args[0].names <= columns and not node.names <= columns:
            base, exponent = node.args
            if base.names and np.min(evaluate([base], rows.columns)[0]) > 0:
                powers[node] = call("exp", exponent * call("log", base))
    return replace(program, summed=tuple(substitute(program.summed, powers)))


def _dear_in(program: Program) -> list[Node]:
    """The outermost dear functions of a program's columns alone; none if there are too many."""
    found = []

    def is_dear(node: Node) -> bool:
        if node.op in _DEAR and node.names and node.names <= set(program.columns):
            found.append(node)
            return True
        return False

    walk([*program.summed, *program.stored], skip=is_dear)
    return found if len(found) <= _MOST_DERIVED_COLUMNS else []


def _reading(program: Program, nodes: Sequence[Node]) -> Program:
    """The program that reads some of its nodes from further columns."""
    names = {node: symbol(f"\0derived {i}") for i, node in enumerate(nodes)}
    return replace(
        program,
        columns=(*program.columns, *(column.name for column in names.values())),
        summed=tuple(substitute(program.summed, names)),
        stored=tuple(substitute(program.stored, names)),
    )


def _sharp(nodes: Sequence[Node]) -> list[Node]:
    """Expressions without the rounding of corners and the barriers by which a fit finds its way."""
    return substitute(nodes, {symbol(ROUNDING_WIDTH): ZERO})


def _summing(term: Term, nodes: Sequence[Node]) -> Program:
    return Program(term.uniforms, term.columns, tuple(_sharp(nodes)))


def _cost_and_gradient(term: Term, order: int) -> list[Node]:
    """The part of a row's cost that varies, then its gradient. Both suit derivatives to `order`."""
    cost = term.cost_parts().varying
    if (exact := with_jumps(cost, term.free, order)) is not cost:
        return [exact, *gradient(exact, term.free)]
    return [cost, *term.cost_gradient()]


def _hessian_times_direction(term: Term) -> Program:
    """The program that sums the gradient's derivative along a direction among its uniforms."""
    direction = {name: f"\0along {name}" for name in term.free}
    seeds = {name: {0: symbol(component)} for name, component in direction.items()}
    _, *slopes = _sharp(_cost_and_gradient(term, 2))
    changes = [found.get(0, ZERO) for found in tangents(slopes, seeds)]
    return Program((*term.uniforms, *direction.values()), term.columns, tuple(changes))

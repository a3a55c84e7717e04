"""A model's statements with its parameters declared, and all that has been compiled for it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

from symfit_core.compiler.derivatives import hessian
from symfit_core.compiler.differences import slopes
from symfit_core.compiler.jit import Kernel, kernel_for
from symfit_core.compiler.program import Program
from symfit_core.compiler.stabilize import stabilize
from symfit_core.errors import ModelError, listing, suggestion
from symfit_core.fitting.plan import Plan, Shape
from symfit_core.graph.node import Node, renamed, symbols_in, walk
from symfit_core.graph.operations import substitute
from symfit_core.graph.printing import text
from symfit_core.language.statement import MOST_PARAMETERS, Statement


class Definition:
    """What a `Model` is inside."""

    def __init__(self, statements: Sequence[Statement], params: Sequence[str]) -> None:
        self.statements, self.params = tuple(statements), tuple(params)
        _check(self.statements, self.params)
        self.families = {level.family for s in statements for level in s.levels.values()}
        self.statement_predictors = [
            tuple(name for name in s.names if name not in self.params) for s in statements
        ]
        self.columns = [
            tuple(dict.fromkeys([*predictors, *symbols_in([s.response])]))
            for s, predictors in zip(statements, self.statement_predictors, strict=True)
        ]
        names = [text(s.response, spell=str) for s in statements]
        self.responses = [
            name if names.count(name) == 1 else f"{name} #{k}" for k, name in enumerate(names)
        ]
        self.texts = [s.text for s in statements]
        simple = len(statements) == 1 and not self.families
        self.plain_columns = self.columns[0] if simple else ()
        self.shortcuts: dict[Hashable, Any] = {}
        self._derivative_programs: dict[tuple[int, int, str], Any] = {}
        self._plans: dict[Shape, Plan] = {}
        self._kernels: dict[Program, Kernel] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_plans": {}, "_kernels": {}, "shortcuts": {}}

    def prepare(self, data: Any) -> Any:
        """The table from which the statements read their columns."""
        return data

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
    def means(self) -> list[Node]:
        """The right-hand sides in primitive operations."""
        return substitute([s.mean for s in self.statements], {})

    @cached_property
    def pooled_means(self) -> list[Node]:
        """The same, with each per-level parameter as one symbol."""
        return [
            renamed(mean, {name: level.family for name, level in s.levels.items()})
            for s, mean in zip(self.statements, self.means, strict=True)
        ]

    @cached_property
    def stable_means(self) -> list[Node]:
        """The right-hand sides as the kernels compute them."""
        return [stabilize(mean) for mean in self.means]

    @cached_property
    def stable_responses(self) -> list[Node]:
        """The left-hand sides as the kernels compute them."""
        return [stabilize(node) for node in substitute([s.response for s in self.statements], {})]

    def source(self) -> str:
        """The statements as a Python module."""
        from symfit_core.compiler.python import module_source

        return module_source(self)

    def plan(self, shape: Shape) -> Plan:
        """The compiled form for one shape of fit."""
        return self._plans.get(shape) or self._plans.setdefault(shape, Plan(self, shape))

    def derivative_kernel(
        self, k: int, order: int, scheme: str
    ) -> tuple[list[str], Kernel, list[tuple[int, ...]]]:
        """A statement's parameter symbols, a kernel that stores its mean and derivatives, and for
        each output the symbols that it is a derivative by."""
        if (k, order, scheme) not in self._derivative_programs:
            statement, mean = self.statements[k], self.stable_means[k]
            names = statement.symbols(self.params)
            outputs: dict[tuple[int, ...], Node] = {(): mean}
            first = slopes(mean, names, scheme) if order else []
            outputs.update({(i,): slope for i, slope in enumerate(first)})
            outputs.update(hessian(first, names).items() if order > 1 else ())
            uniforms = tuple(name for name in names if name not in statement.levels)
            columns = (*self.statement_predictors[k], *statement.levels)
            program = Program(uniforms, columns, stored=tuple(outputs.values()))
            self._derivative_programs[k, order, scheme] = names, program, list(outputs)
        names, program, entries = self._derivative_programs[k, order, scheme]
        return names, self.kernel(program), entries

    def kernel(self, program: Program) -> Kernel:
        """A program's machine code, kept for as long as the model."""
        return self._kernels.get(program) or self._kernels.setdefault(program, kernel_for(program))


def _check(statements: Sequence[Statement], params: Sequence[str]) -> None:
    shown = "; ".join(s.text for s in statements)[:200]
    if not params:
        raise ModelError(
            f"The statement '{shown}' has no parameters: write them out, as in 'y ~ a + b*x'. "
            "For R's notation, in which 'y ~ x' implies them, use sf.lm."
        )
    if len(params) > MOST_PARAMETERS:
        raise ModelError(
            f"The model has {len(params):,} parameters, past the limit of {MOST_PARAMETERS:,}. "
            "Use per-level parameters, as in a[group]."
        )
    if len(set(params)) < len(params):
        raise ModelError(
            f"params lists {listing({p for p in params if params.count(p) > 1})} twice."
        )
    used = {name for s in statements for name in s.names}
    for s in statements:
        if inside := sorted({s.family(name) for name in s.response.names}.intersection(params)):
            raise ModelError(
                f"The response {s.response} holds the parameter {inside[0]!r}. "
                "Solve the statement for a column, so that all parameters are on the right."
            )
        for node in walk([s.mean]):
            if node.op.startswith("bessel") and set(map(s.family, node.args[0].names)) & set(
                params
            ):
                raise ModelError(
                    f"The order of {node.op} is {node.args[0]}, which holds a parameter. "
                    "There is no derivative by the order: write a number or a column there."
                )
        if not s.response.names:
            raise ModelError(f"The response {s.response} must name a column of the data.")
    for name in params:
        if name not in used:
            raise ModelError(
                f"The parameter {name!r} does not appear in '{shown}'.{suggestion(name, used)}"
            )
    plain = {name for s in statements for name in s.mean.names - s.levels.keys()}
    for level in (level for s in statements for level in s.levels.values()):
        if level.family not in params or level.column in params:
            raise ModelError(
                f"In {level.name}, {level.family!r} must be a parameter and {level.column!r} a "
                f"column, but the parameters are {listing(params)}."
            )
        if level.family in plain:
            raise ModelError(
                f"{level.family!r} appears both alone and as {level.name}. Rename one of them."
            )

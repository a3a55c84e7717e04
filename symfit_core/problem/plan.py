"""A model compiled for one shape of fit: which parameters are fixed, and how rows are weighted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from symfit_core.backends.cpu.jit import Kernel
from symfit_core.compiler.derivatives import gradients
from symfit_core.compiler.linearity import switching
from symfit_core.compiler.sites import Role
from symfit_core.compiler.states import readouts_in
from symfit_core.compiler.structure import Structure
from symfit_core.compiler.term import Term, TermProgram
from symfit_core.graph.callout import roughened
from symfit_core.graph.program import Program
from symfit_core.problem.constants import ConstantPlaces
from symfit_core.problem.dataset import PREVIOUS
from symfit_core.problem.layout import Layout
from symfit_core.problem.sampling import Sampling
from symfit_core.problem.traits import Trait
from symfit_core.solvers import codes
from symfit_core.solvers.residual_check import PLACED, WAVE
from symfit_core.solvers.sums import Part, Parts, Sources, constant_source
from symfit_core.support.caching import cached_property

if TYPE_CHECKING:
    from symfit_core.problem.definition import Definition

# With more nonlinear parameters than this, a second optimum is likely.
_FEW_NONLINEAR = 2


class Shape(NamedTuple):
    """All that the kernels depend on, besides the statements."""

    # For each statement, the names of its columns.
    columns: tuple[tuple[str, ...], ...]
    fixed: tuple[str, ...] = ()
    derivatives: str = "analytic"
    loss: str | None = None
    # Whether the rows are coupled by a full covariance matrix, which leaves no blocks.
    dense: bool = False
    # With AR(1) errors: 1 if all rows are neighbours, 2 if some lie further apart.
    lag: int = 0
    # For each statement of a likelihood, how its responses were observed.
    sampling: tuple[Sampling, ...] = ()
    # Whether differential equations are solved only well enough for a search.
    rough: bool = False
    # Whether the ends of a likelihood's support are softened, by the rounding width.
    softened: bool = False
    # For least squares with weights or counts: whether none is 0, so that no row needs a guard.
    positive_weights: bool = False


class Plan(ABC):
    """The terms of a model, whose kernels are compiled when they are first asked for."""

    # Whether the cost is -2 log L. It then has a scale of its own, and no linear parameters.
    is_likelihood: bool

    def __init__(self, definition: Definition, shape: Shape) -> None:
        self.definition = definition
        self.shape = shape
        self.free = tuple(name for name in definition.params if name not in shape.fixed)
        self.constant_places = ConstantPlaces(shape.fixed, len(definition.statements))
        self.terms: Sequence[Term] = [self._term(k) for k in range(len(definition.statements))]
        # The free parameters that move a condition.
        self.switching = switching(definition.pooled_means, self.free)
        # The parameters that the solver can project out, each with those that its column holds.
        self.shaped_by = self._linear_parameters()
        self.linear = tuple(self.shaped_by)
        self.nonlinear = tuple(name for name in self.free if name not in self.linear)
        self.states = [readouts_in([mean]) for mean in definition.means]
        self.has_states = any(self.states)
        self.parts = Parts([self._part(k) for k in range(len(self.terms))])
        self._last_layout: Layout | None = None
        self._row_kernels: dict[tuple[int, TermProgram], Kernel] = {}

    def _linear_parameters(self) -> Mapping[str, Set[str]]:
        """The value of `shaped_by`. Only least squares has any."""
        return {}

    def _part(self, k: int) -> Part:
        """The sizes of term k, as the solver needs them."""
        term = self.terms[k]
        return Part(
            free=len(term.free),
            constants=len(term.constants),
            columns=len(term.columns),
            predictors=len(self.definition.statement_predictors[k]),
            layers=term.layers,
            is_wide=term.is_wide,
        )

    def __reduce__(self) -> tuple[object, ...]:
        return self.definition.plan, (self.shape,)

    @abstractmethod
    def _term(self, k: int) -> Term:
        """The term of statement k."""

    @cached_property
    def traits(self) -> frozenset[Trait]:
        """How its objectives differ from one smooth term, whatever their rows."""
        holds = {
            Trait.SEVERAL_TERMS: len(self.terms) > 1,
            Trait.LEVELS: bool(self.definition.families),
            Trait.WIDE: any(term.is_wide for term in self.terms),
            Trait.STATES: self.has_states,
            Trait.SWITCHES: bool(self.switching),
            Trait.JUMPS: self.has_jumps,
        }
        return frozenset(trait for trait in holds if holds[trait])

    def family(self, k: int, name: str) -> str:
        """The parameter behind one of a term's free symbols."""
        return self.definition.statements[k].family(name.removeprefix(PREVIOUS))

    @cached_property
    def families(self) -> list[dict[str, str]]:
        """For each term, the parameter behind each of its free symbols."""
        return [
            {name: self.family(k, name) for name in term.free} for k, term in enumerate(self.terms)
        ]

    @cached_property
    def layout(self) -> Layout:
        """The unknowns of a model without levels, which are the same for any data."""
        return Layout(self, {})

    def layout_for(self, labels: Mapping[str, Sequence[str]]) -> Layout:
        """The unknowns for some levels. A loop of fits has the same ones each time."""
        if not labels:
            return self.layout
        last = self._last_layout
        if last is None or last.labels != labels:
            last = self._last_layout = Layout(self, labels)
        return last

    def constant_sources(self, k: int) -> list[int]:
        """The sources of a term's constants, as `solvers.sums` counts them."""
        places = self.constant_places.by_term[k]
        return [constant_source(places[name]) for name in self.terms[k].constants]

    @cached_property
    def sources(self) -> Sources:
        """Where the uniforms of a model without levels come from."""
        index = self.layout.index
        return Sources(
            [
                [index[name] for name in term.free] + self.constant_sources(k)
                for k, term in enumerate(self.terms)
            ]
        )

    @cached_property
    def structure(self) -> Structure:
        """What the search and the choice among equivalent optima need to know."""
        columns = frozenset(name for names in self.definition.columns for name in names)
        return Structure(
            self.definition.pooled_means,
            self.nonlinear,
            self.linear,
            columns,
            not self.is_likelihood,
        )

    @cached_property
    def amplitude_marks(self) -> dict[str, int]:
        """The linear parameters that scale a feature which a start can miss."""
        marks = {}
        for name, shaping in self.shaped_by.items():
            roles = {role for other in shaping for role in self.structure.roles(other)}
            if Role.FREQUENCY in roles:
                marks[name] = WAVE
            elif roles & {Role.LOCATION, Role.BREAK}:
                marks[name] = PLACED
        return marks

    @cached_property
    def has_intercept(self) -> bool:
        """False only for a linear model without a constant term, whose R² is taken about 0."""
        slopes = gradients(self.definition.pooled_means, self.definition.params)
        has_constant = any(slope.op == "const" and slope.number for row in slopes for slope in row)
        return has_constant or bool(self.nonlinear or self.shape.fixed)

    @property
    def has_jumps(self) -> bool:
        """Whether a parameter moves a step in the model. Without a switch, no analysis is made."""
        return bool(self.switching and self.structure.jumps)

    @cached_property
    def has_many_optima(self) -> bool:
        """Whether even a close fit may be the wrong one: a slight pattern then merits a search."""
        if self.amplitude_marks or len(self.nonlinear) > _FEW_NONLINEAR:
            return True
        return bool(self.structure.like_terms)

    def prepare(self, request: int) -> None:
        """Compile the kernels of one kind of pass."""
        if self.parts.has_kernels(request):
            return
        if request == codes.SECOND:
            self.parts.set_pairs([list(term.second_order) for term in self.terms])
        kernels = [self._kernel(term.answering(request)) for term in self.terms]
        self.parts.set_kernels(request, kernels)

    def row_kernel(self, k: int, method: TermProgram) -> Kernel:
        """The kernel of one of a term's programs, with per-level parameters read as columns."""
        if (k, method) not in self._row_kernels:
            program = method(self.terms[k])
            levels = tuple(n for n in self.terms[k].free if self.family(k, n) != n)
            uniforms = tuple(n for n in program.uniforms if n not in levels)
            program = replace(program, uniforms=uniforms, columns=program.columns + levels)
            self._row_kernels[k, method] = self._kernel(program)
        return self._row_kernels[k, method]

    def _kernel(self, program: Program) -> Kernel:
        return self.definition.kernel(roughened(program) if self.shape.rough else program)

"""What every way of estimating offers, so that no caller need ask which one it holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symfit_core.estimators.curves import Response, mean_responses
from symfit_core.estimators.evaluation.values import Evaluation, evaluate
from symfit_core.estimators.optimum import Optimum
from symfit_core.problem.cost import Cost
from symfit_core.problem.dataset import Dataset
from symfit_core.problem.definition import Definition
from symfit_core.problem.options import BY_PARAMETER, Options, OptionSet
from symfit_core.problem.traits import Trait
from symfit_core.support.data import Array
from symfit_core.support.data.kinds import Data
from symfit_core.support.errors import ModelError

if TYPE_CHECKING:
    import sympy

    from symfit_core.estimators.solver_estimator import SolverEstimator

# A fit from a shortcut: the names, the estimates, their errors, and what makes the whole optimum
# when it is needed. A plain tuple is the cheapest thing to return.
Quick = tuple[Iterable[str], list[float], list[float], Callable[[], Optimum]]


def whole_optimum(found: Optimum | Quick) -> Optimum:
    """The optimum of a fit, which is made now if a shortcut has put that off."""
    if not isinstance(found, tuple):
        return found
    _, _, _, make_optimum = found
    return make_optimum()


# The options that every estimator takes.
COMMON_OPTIONS = (
    *BY_PARAMETER, "counts", "missing", "search", "seed", "threads", "progress", "penalty",
)  # fmt: skip


class Refit(NamedTuple):
    """Where a local fit to other rows ended. `point` is as in `Optimum`, or NaN if it is lost."""

    point: Array
    converged: bool


class Estimator(ABC):
    """How one model is fitted. The model chooses it once, and each optimum keeps it.

    A fit has two halves: `observe` reads the user's data, and `estimate` finds the optimum. Fits
    on a cluster, loaded fits and the bootstrap make their own datasets, and use only the second.
    """

    # The options that it takes, and the error for any other, whose name fills the braces.
    accepted_options: OptionSet
    refusal: str
    # The options that are checked as the rows are read. Most calls use no others.
    options_read_with_rows = OptionSet(*BY_PARAMETER, "counts")

    # The kind of bootstrap that suits it, unless rows have counts.
    resampling = "case"

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def check(self, options: Options) -> None:
        """Raise for an option, or a combination, that has no meaning."""
        if self.options_read_with_rows.covers(options):
            return
        if refused := self.accepted_options.others_in_use(options):
            raise ModelError(self.refusal.format(refused[0]))
        options.check()

    @abstractmethod
    def traits(self, fixed: Collection[str]) -> frozenset[Trait]:
        """The traits that its objectives have on any data, with the named parameters fixed."""

    @abstractmethod
    def observe(self, data: Data, options: Options) -> Dataset:
        """Read the rows that a fit uses, and how their responses were observed."""

    def check_responses(self, dataset: Dataset) -> None:  # noqa: B027
        """Raise for a response that the model could not produce at any parameters."""

    @abstractmethod
    def estimate(self, dataset: Dataset, options: Options) -> Optimum:
        """Find the optimum, by a search if need be. The caller must check its `failure`."""

    def fit(self, data: Data, options: Options) -> Optimum | Quick:
        """Both halves of a fit to data in memory."""
        return self.estimate(self.observe(data, options), options)

    @abstractmethod
    def refit(self, optimum: Optimum, dataset: Dataset, tolerance: float) -> Refit:
        """Descend from an optimum's estimates on other rows, under its options, with no search.

        The descent may stop at a step of `tolerance`, relative to the length of the residuals.
        """

    def as_solver_estimator(self) -> SolverEstimator | None:
        """This estimator, if it solves a `Task` by the trust region, on which a penalty builds."""
        return None

    def responses(self, optimum: Optimum) -> list[Response]:
        """Each response as expressions, whose parameters have places in an optimum's point.

        The optimum may be loaded or penalised: only its layout and its names are read.
        """
        return mean_responses(optimum)

    @abstractmethod
    def make_cost(self, dataset: Dataset, options: Options) -> Cost:
        """What a fit minimises, as a function of its free parameters, for `Model.objective`."""

    def evaluate(self, data: Data, options: Options, order: int) -> Evaluation:
        """Each row's mean or log-density, and its derivatives, at the start in the options."""
        return evaluate(self.definition, data, options.start, order, options.derivatives)

    @abstractmethod
    def simulate(
        self, data: Data, options: Options, generator: np.random.Generator
    ) -> dict[str, Array]:
        """New values of each response, at the start in the options."""

    def symbolic_derivatives(self, order: int) -> list[sympy.Matrix]:
        """Each statement's Jacobian (order 1) or Hessian (order 2) by the parameters."""
        from symfit_core.language.to_sympy import derivative_matrix

        params = self.definition.params
        return [derivative_matrix(one, params, order) for one in self.definition.statements]

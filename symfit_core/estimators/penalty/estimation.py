"""A penalised fit from beginning to end."""

from __future__ import annotations

import numpy as np

from symfit_core.estimators.estimator import COMMON_OPTIONS, Estimator
from symfit_core.estimators.folds import folds_of
from symfit_core.estimators.penalty.linear import LinearProblem
from symfit_core.estimators.penalty.optimum import PenalizedOptimum
from symfit_core.estimators.penalty.path import path_of, usual_strengths
from symfit_core.estimators.penalty.problem import PenalizedProblem
from symfit_core.estimators.penalty.proximal import ProximalProblem
from symfit_core.estimators.set_up import set_up
from symfit_core.estimators.solver_estimator import SolverEstimator
from symfit_core.graph.node import CONDITIONS, walk
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.layout import MOST_DENSE_UNKNOWNS
from symfit_core.problem.options import Options, OptionSet
from symfit_core.problem.penalties import ElasticNet
from symfit_core.problem.traits import Trait
from symfit_core.support.data import Array, Codes, Data, is_lazy
from symfit_core.support.errors import ConvergenceError, ModelError

# The options that a penalised fit handles. It has no errors, so `covariance` changes nothing.
_OPTIONS = OptionSet(
    *COMMON_OPTIONS, "sigma", "weights", "derivatives",
    "event", "censoring", "upper", "truncation", "bins", "covariance",
)  # fmt: skip
_IN_WORDS = {"loss": "a robust loss", "correlation": "AR(1) errors"}
# On the way to one strength, so few of the usual ones serve as well as all.
_STRIDE_ON_THE_WAY = 8


def fit_with_penalty(
    estimator: Estimator, data: Data, options: Options, penalty: ElasticNet
) -> PenalizedOptimum:
    """Minimise an estimator's cost plus a penalty, at its strength or at the best on a path."""
    dataset = _checked_dataset(estimator, data, options)
    problem = problem_on(estimator, dataset, options, penalty, data)
    if not penalty.is_chosen:
        strength = float(penalty.strengths[0])
        theta = _minimum(problem, strength)
        return PenalizedOptimum(estimator, dataset, problem, strength, theta, None)
    path = path_of(problem)
    place = path.place_by(penalty.rule)
    layout = problem.task.objective.layout
    theta = np.zeros(layout.size)
    for name, values in path.params.items():
        theta[layout.index[name]] = values[place]
    return PenalizedOptimum(estimator, dataset, problem, float(path.strengths[place]), theta, path)


def checked_problem(
    estimator: Estimator, data: Data, options: Options, penalty: ElasticNet
) -> PenalizedProblem:
    """The penalised objective on the user's data. It raises for all that a penalty cannot take."""
    return problem_on(estimator, _checked_dataset(estimator, data, options), options, penalty, data)


def _checked_dataset(estimator: Estimator, data: Data, options: Options) -> Dataset:
    _refuse_combinations(estimator, data, options)
    dataset = estimator.observe(data, options)
    estimator.check_responses(dataset)
    return dataset


def problem_on(
    estimator: Estimator,
    dataset: Dataset,
    options: Options,
    penalty: ElasticNet,
    data: Data | None = None,
) -> PenalizedProblem:
    """The penalised objective on the rows that count. It has folds only if `data` are given."""
    solver = _solver_of(estimator)
    definition = estimator.definition
    rows = dataset.rows[0]
    task, start = set_up(definition, _without_ignored_rows(dataset), options)
    plan = task.objective.plan
    if Trait.CORNER in plan.traits:
        raise _refusal("a density with a corner, such as Laplace's")
    if not definition.has_design and any(node.op in CONDITIONS for node in walk(definition.means)):
        # A comparison would hide a missing value from the sums, where it otherwise shows.
        rows.check_finite()
    if rows.covariance is not None:
        raise _refusal("a full covariance in sigma")
    size = task.objective.layout.size
    if size > MOST_DENSE_UNKNOWNS:
        raise ModelError(
            f"A penalised fit has at most {MOST_DENSE_UNKNOWNS:,} parameters, not {size:,}."
        )
    folds = None
    if penalty.is_chosen and data is not None:
        folds = _folds(task.objective.dataset.rows[0], penalty, options.seed, data)
    if task.objective.has_linear and not plan.nonlinear:
        return LinearProblem(task, penalty, folds)
    return ProximalProblem(solver, task, penalty, folds, start)


def _without_ignored_rows(dataset: Dataset) -> Dataset:
    """The dataset less its rows of weight 0 or count 0, where the model need not be defined."""
    rows = dataset.rows[0]
    times = rows.multiplicities()
    # If no row counts, `set_up` says so.
    if times is None or times.all() or not times.any():
        return dataset
    rows.check_finite()
    return dataset.with_rows([rows.take(np.flatnonzero(times))])


def _folds(rows: Rows, penalty: ElasticNet, seed: int, data: Data) -> Codes:
    """Each row's fold."""
    numbers = np.arange(rows.count) if rows.numbers is None else rows.numbers
    return folds_of(numbers, penalty.folds, seed, data, penalty.by)


def _refusal(what: str) -> ModelError:
    return ModelError(f"A penalty cannot be combined with {what}.")


def _solver_of(estimator: Estimator) -> SolverEstimator:
    """The estimator as one that a penalty can build on. Only a mixture's is refused."""
    solver = estimator.as_solver_estimator()
    if solver is None:
        raise _refusal("a mixture")
    return solver


def _refuse_combinations(estimator: Estimator, data: Data, options: Options) -> None:
    """Refuse what can be told before any row is read."""
    _solver_of(estimator)
    if len(estimator.definition.statements) > 1:
        raise _refusal("several statements")
    if refused := _OPTIONS.others_in_use(options):
        raise _refusal(_IN_WORDS.get(refused[0], refused[0]))
    if is_lazy(data):
        raise _refusal("Dask partitions")


def _minimum(problem: PenalizedProblem, strength: float) -> Array:
    """The estimates at one strength."""
    way = np.empty(0)
    if problem.gains_by_path:
        way = usual_strengths(problem)[::_STRIDE_ON_THE_WAY]
    theta: Array = problem.path(np.append(way[way > strength], strength))[-1]
    if np.isnan(theta).any():
        raise ConvergenceError(
            f"The penalised fit reached no minimum at strength {strength:g}. Raise the strength, "
            "penalise more parameters with on=, or give a start."
        )
    return theta

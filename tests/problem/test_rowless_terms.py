"""Terms without rows, against the closed form of ridge regression."""

import pickle

import numpy as np
import pytest

import symfit_core as sf
from symfit_core.problem.rowless import AugmentedObjective, RowlessTerm
from symfit_core.solvers.driver import Run

X = np.linspace(0, 3, 20)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.5, len(X))
CORRELATED = 0.25 * 0.5 ** abs(np.subtract.outer(range(20), range(20)))


class NormalPrior(RowlessTerm):
    def __init__(self, i, mean, deviation):
        self.i, self.mean, self.deviation = i, mean, deviation

    def row(self, theta):
        return np.append(np.eye(len(theta))[self.i], self.mean - theta[self.i]) / self.deviation


@pytest.mark.parametrize("covariance", [0.25 * np.eye(20), CORRELATED])
def test_normal_priors_give_the_posterior_mean(covariance):
    sigma = covariance if covariance is CORRELATED else 0.5
    base = sf.fit("y ~ a + b*x", {"x": X, "y": Y}, sigma=sigma)._optimum.objective
    objective = AugmentedObjective(base, [NormalPrior(0, 0, 0.2), NormalPrior(1, 3, 0.1)])
    design, precision = np.column_stack([X**0, X]), np.diag([25, 100])
    weighted = np.linalg.solve(covariance, design).T
    expected = np.linalg.solve(weighted @ design + precision, weighted @ Y + precision @ [0, 3])
    for one in (objective, objective.copied(), pickle.loads(pickle.dumps(objective))):
        assert Run(one, np.zeros(2)).solve().theta == pytest.approx(expected)

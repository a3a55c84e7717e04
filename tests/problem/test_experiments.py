"""An ODE's input that changes in time is told from true experiments by the times of the rows."""

import numpy as np
import pytest

import symfit_core as sf
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.options import DEFAULTS
from symfit_core.problem.read_rows import read

TIMES = np.arange(48.0)
TANK = sf.ODE({"A": "feed*heat - k[tank]*A"}, {"A": 1}, "t", "y ~ A")


def doubted(ode=TANK, **columns):
    data = {"t": TIMES, "y": 1.0, "feed": 1.0, "heat": 1.0, "tank": "a"} | columns
    definition = sf.Model(ode, "k")._definition
    doubts = " ".join(doubts_about_experiments(definition, read(definition, data, DEFAULTS)))
    assert not doubts or "experiment" in doubts
    return [name for name in ("feed", "heat", "tank") if name in doubts]


@pytest.mark.parametrize(
    "feed",
    [TIMES < 30, TIMES == 0, TIMES // 12, TIMES % 24 < 12, (TIMES > 9) & (TIMES < 19), TIMES**2],
    ids=["step", "dose", "stairs", "cycles", "pulse", "ramp"],
)
def test_an_input_that_changes(feed):
    order = np.random.default_rng(0).permutation(48)
    assert doubted(feed=feed) == doubted(t=TIMES[order], feed=feed[order]) == ["feed"]


def test_changes_beside_other_columns():
    twice, second = np.tile(TIMES, 2), np.repeat([0, 1], 48)
    assert doubted(feed=TIMES < 20, heat=TIMES < 20) == ["feed", "heat"]
    assert doubted(tank=TIMES < 20) == ["tank"]
    assert doubted(t=twice, tank=second, feed=twice < 10 + 20 * second) == ["feed"]
    assert doubted(t=twice, feed=(1 + second) * (twice < 20)) == ["feed"]
    assert doubted(t=np.r_[0:21, 20:40], feed=np.arange(41) < 21) == ["feed"]


def test_an_input_that_is_switched_often():
    assert doubted(t=TIMES[:18], feed=TIMES[:18] // 3 % 2) == ["feed"]


def test_subjects_that_differ_only_in_when_the_input_changes():
    times = np.tile(TIMES[:16], 3)
    assert doubted(t=times, feed=times < np.repeat([3, 8, 14], 16)) == ["feed"]


def test_true_experiments_with_times_of_their_own():
    random = np.random.default_rng(0)
    for _ in range(30):
        times, feed = np.sort(random.uniform(0, 9, (3, 12))).ravel(), np.repeat([1, 2, 3], 12)
        for order in (np.arange(36), np.argsort(times), random.permutation(36)):
            assert not doubted(t=times[order], feed=feed[order])


def test_true_experiments():
    second = np.repeat([0, 1], 24)
    assert not doubted(t=np.tile(TIMES[:24], 2), feed=second)
    assert not doubted(feed=TIMES % 3)
    assert not doubted(t=np.r_[1:25, 10:250:10], heat=second)
    assert not doubted(t=np.full(48, 6.0), feed=TIMES // 4)
    batches = sf.ODE({"A": "feed - k*A"}, {"A": 1}, "t", "y ~ A", initial_time="begun")
    assert not doubted(batches, feed=second, begun=24 * second)
    for seed in range(100):
        generator = np.random.default_rng(seed)
        assert not doubted(t=generator.uniform(0, 9, 48), feed=TIMES % (2 + seed % 3))


@pytest.mark.parametrize("observe", ["y ~ A", "y ~ Normal(A, s)"])
def test_every_fit_warns(observe):
    ode = sf.ODE({"A": "feed - k*A"}, {"A": 1}, "t", observe)
    data = {"t": TIMES, "feed": 2.0 * (TIMES < 30), "y": 3 + np.sin(TIMES)}
    model = sf.Model(ode, "k s" if "s" in observe else "k")
    for call in (model.fit, model.fit, model.fit_many):
        with pytest.warns(sf.FitWarning, match="feed .* experiment"):
            call(data, start={"k": 1})


def test_cross_validation_warns():
    tank = sf.ODE({"A": "feed - k*A"}, {"A": 1}, "t", "y ~ A")
    data = {"t": TIMES, "feed": 1.0 + (TIMES < 20), "y": 3 - np.exp(-TIMES / 9)}
    with pytest.warns(sf.FitWarning, match="values of feed follow one another"):
        sf.cross_validate(tank, data, folds=2)

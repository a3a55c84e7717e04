"""Fits from several threads and processes at once."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symfit_core as sf

X = np.linspace(0, 5, 200_000)
Y = 3 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(1, 0.1, len(X))


def work(kind):
    """Each is large enough to use the pool of threads."""
    if kind % 4 == 0:
        return sf.fit("y ~ a*exp(-k*x) + c", {"x": X, "y": Y}).params["k"]
    if kind % 4 == 1:
        return sf.fit("y ~ Normal(a*exp(-k*x) + c, s)", {"x": X, "y": Y}).params["k"]
    if kind % 4 == 2:
        return sf.fit(sf.Mixture("y ~ Normal(m, s)", k=2), {"y": Y}).loglik
    model = sf.Model("y ~ a*exp(-k*x) + c", params="a k c")
    return model.fit_many({"x": X[::5_000], "y": Y.reshape(40, -1).T}).params["k"].sum()


def test_several_python_threads():
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, range(16), timeout=200))
    assert found == [work(kind) for kind in range(4)] * 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork():
    expected = [work(kind) for kind in range(4)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(work, range(4)).get(200) == expected


def test_fresh_processes_share_an_empty_cache(tmp_path):
    script = (
        "import symfit_core as sf;"
        "print(sf.fit('y ~ a*exp(k*x)', {'x': [0, 1, 2], 'y': [1, 2, 4]}).params['k'])"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def run(_):
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return float(done.stdout)

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(run, range(3)))
    assert any(tmp_path.iterdir())
    assert [*found, run(0)] == pytest.approx([np.log(2)] * 4)

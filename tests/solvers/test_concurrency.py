"""Fits beside other threads and processes: forks, caches, interrupts and limits."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from textwrap import dedent
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import threadpoolctl
from distributed import Client

import symfit_core as sf
from symfit_core.solvers import cores
from symfit_core.solvers.compiling import compiling
from symfit_core.solvers.threads import run_interruptibly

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


def alone(script, **variables):
    """What a script prints, and what it says on stderr, in a process of its own."""
    usual = {name: value for name, value in os.environ.items() if "_THREAD" not in name}
    done = subprocess.run(
        [sys.executable, "-c", "import numpy as np, symfit_core as sf\n" + dedent(script)],
        env=usual | variables,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


SMALL_FIT = "print(sf.fit('y ~ a*exp(k*x)', {'x': [0, 1, 2], 'y': [1, 2, 4]}).params['k'])"


def test_a_damaged_cache_is_rebuilt_even_with_the_jit_disabled(tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": "1"}
    first, said = alone(SMALL_FIT, **variables)
    assert float(first) == pytest.approx(np.log(2))
    assert said.count("compiling") == 1
    cut, flipped, replaced, *_ = sorted(tmp_path.rglob("*.nbc"), key=lambda f: f.stat().st_size)
    os.truncate(cut, 100)
    content = bytearray(flipped.read_bytes())
    content[1_000:1_200] = bytes(200)
    flipped.write_bytes(content)
    # It can be neither read nor written, whoever runs this.
    replaced.unlink()
    replaced.mkdir()
    assert alone(SMALL_FIT, **variables)[0] == first
    assert cut.stat().st_size > 100
    assert flipped.read_bytes() != content


@pytest.mark.skipif(sys.platform == "win32", reason="There is no fork.")
def test_a_fork_while_other_threads_compile_and_integrate():
    script = """
        import itertools, os, signal, threading, time
        data = {"t": np.arange(30.0), "y": 5 * np.exp(-0.2 * np.arange(30.0))}
        def fit(number):
            system = sf.ODE({"u": f"-k*u + {number}e-12"}, {"u": "a"}, "t", "y ~ u")
            return sf.fit(system, data, start={"a": 4, "k": 0.3}).params["k"]
        fit(0)
        for first in (1, 2):
            numbers = itertools.count(first, 2)
            threading.Thread(target=lambda n=numbers: all(map(fit, n)), daemon=True).start()
        for _ in range(8):
            time.sleep(0.03)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(int(abs(fit(-1) - 0.2) > 1e-6))
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    alone(script)


@pytest.mark.skipif(sys.platform == "win32", reason="There is no fork.")
def test_a_fork_during_the_imports_of_another_threads_first_fit():
    script = """
        import os, signal, threading, time
        x = np.linspace(0, 5, 200_000)
        data = {"x": x, "y": np.exp(-x) + 0.01 * np.sin(999 * x)}
        job = lambda: sf.fit("y ~ a*exp(-k*x)", data).confint()
        (thread := threading.Thread(target=job)).start()
        children = []
        while thread.is_alive() and len(children) < 6:
            time.sleep(0.05)
            if not (child := os.fork()):
                signal.alarm(120)
                job()
                os._exit(0)
            children.append(child)
        assert not any([os.waitpid(child, 0)[1] for child in children])
    """
    alone(script)


def test_interrupts_during_a_compilation_are_heard_once():
    with pytest.raises(KeyboardInterrupt), compiling():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        finished = True
    assert finished
    assert sf.fit("y ~ a*x + 1e-13*x**7", {"x": [1, 2], "y": [2, 4]}).n == 2


def wide_lasso():
    columns = np.random.default_rng(1).normal(size=(111, 200))
    data = {f"x{i}": column for i, column in enumerate(columns[1:])} | {"y": columns[:4].sum(0)}
    return sf.lm("y ~ .", data, penalty=sf.Lasso()).strength


JOBS = {
    **{name: partial(work, kind) for kind, name in enumerate(["curve", "law", "mixture", "many"])},
    "bootstrap": lambda: sf.fit("y ~ a + b*x", {"x": X[::20], "y": Y[::20]}).bootstrap(200).stderr,
    "lasso": wide_lasso,
    "smoother": lambda: sf.smooth("y ~ x + z", {"x": X[::500], "z": Y[1::500], "y": Y[::500]}).rss,
}


def is_in_a_task(thread):
    stack = traceback.extract_stack(sys._current_frames()[thread.ident])
    return any("self._function()" in frame.line for frame in stack)


@pytest.mark.skipif(sys.platform == "win32", reason="There is no timer that sends a signal.")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", JOBS)
def test_an_interrupt_leaves_no_work_and_no_harm(name):
    job, interrupts = JOBS[name], 0
    expected = job()
    began = time.perf_counter()
    job()
    seconds = time.perf_counter() - began
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for share in np.geomspace(0.01, 0.9, 8):
            try:
                signal.setitimer(signal.ITIMER_REAL, share * seconds)
                job()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupts += 1
            for thread in threading.enumerate():
                assert thread.name != "symfit_core" or not is_in_a_task(thread)
            assert job() == expected
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert interrupts


def test_a_failure_stops_the_compiled_loops_of_the_other_tasks():
    began, ended = threading.Event(), []

    def endless(subject):
        began.set()
        while not subject.stopped:
            time.sleep(0.001)
        ended.append(True)

    def fail():
        began.wait(60)
        assert sum(map(is_in_a_task, threading.enumerate())) == 2
        raise KeyError

    subject = SimpleNamespace(stopped=0)
    with pytest.raises(KeyError):
        run_interruptibly(subject, [fail, partial(endless, subject)], threads=2)
    assert ended


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": "2"}, 2),
        ({"OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "5"}, 5),
        ({"OMP_NUM_THREADS": "", "MKL_NUM_THREADS": "0", "OMP_THREAD_LIMIT": "99"}, 8),
    ],
)
def test_limits_on_threads(variables, expected, monkeypatch):
    for name in [name for name in os.environ if "_THREAD" in name]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(cores, "usable_cores", lambda: 8)
    monkeypatch.setattr(cores, "_thread_pools", list)
    assert [cores.thread_count(asked) for asked in (None, 6, 20)] == [expected, 6, 8]


def test_workers_and_limited_blocks_take_one_thread():
    with threadpoolctl.threadpool_limits(1):
        assert cores.thread_count() == 1
    calls = [joblib.delayed(cores.thread_count)()] * 2
    assert joblib.Parallel(2, "threading")(calls) == [1, 1]
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as c:
        assert c.submit(cores.thread_count).result() == 1


@pytest.mark.parametrize("statement", ["y ~ a*exp(-k*x) + c", "y ~ Normal(a + b*x, s)"])
def test_a_model_does_not_keep_the_data_of_dropped_fits(statement):
    model = sf.fit(statement, {"x": X[::9], "y": Y[::9]}).model
    start = {"a": 3, "k": 0.7, "c": 1} if "k" in model.params else None
    tracemalloc.start()
    for _ in range(3):
        model.fit({"x": X[::3], "y": Y[::3]}, start=start)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < X[::3].nbytes


def test_a_model_holds_little_memory():
    script = """
        import psutil
        data = {"x": np.arange(20.0), "y": np.exp(-np.arange(20.0) / 5) + 0.01}
        def fits(numbers):
            return [sf.fit(f"y ~ a*exp(-k*x) + {i}e-9*x", data) for i in numbers]
        fits(range(5))
        before = psutil.Process().memory_info().rss
        kept = fits(range(5, 65))
        print((psutil.Process().memory_info().rss - before) // len(kept))
    """
    assert int(alone(script)[0]) < 300_000

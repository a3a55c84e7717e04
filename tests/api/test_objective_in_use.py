"""`Model.objective` in other people's optimisers, samplers, threads and compiled loops."""

import contextlib
import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from textwrap import dedent

import emcee
import numba
import numpy as np
import pytest
from iminuit import Minuit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares, minimize

import symfit_core as sf
from symfit_core.backends.cpu.jit import kernel_for

DECAY = "y ~ a*exp(-k*x) + c"
THETA = np.array([2.8, 0.8, 1.1])


def table(rows):
    x = np.linspace(0, 4, rows)
    return {"x": x, "y": 3 * np.exp(-0.9 * x) + np.random.default_rng(rows).normal(1, 0.1, rows)}


def by_numpy(data, theta):
    a, k, c = theta
    decay = np.exp(-k * data["x"])
    residuals = data["y"] - a * decay - c
    slopes = [decay, -a * data["x"] * decay, np.ones(len(decay))]
    return residuals @ residuals, -2 * np.dot(slopes, residuals)


DATA = table(100)
MODEL = sf.Model(DECAY, "a k c")
OBJECTIVE = MODEL.objective(DATA)
NORMAL = sf.Model("y ~ Normal(a*exp(-k*x) + c, s)", "a k c s")


@pytest.mark.parametrize("method", ["BFGS", "Newton-CG", "trust-exact", "Nelder-Mead"])
def test_minimize_steps_past_a_negative_scale(method):
    objective, fit = NORMAL.objective(DATA), NORMAL.fit(DATA)
    derivatives = {"jac": objective.gradient, "hess": objective.hessian}
    count = {"Nelder-Mead": 0, "BFGS": 1}.get(method, 2)
    found = minimize(objective, [1, 1, 0, 1], method=method, **dict([*derivatives.items()][:count]))
    assert_allclose(found.fun, -2 * fit.loglik, 0, 1e-3)


def test_scipy_takes_the_bounds():
    options = {"bounds": {"k": (1, 2)}, "fixed": {"c": 1}, "start": {"a": 1, "k": 1.5}}
    objective = MODEL.objective(DATA, **options)
    expected = objective.vector(MODEL.fit(DATA, **options).params)
    start, bounds = objective.start, objective.bounds
    found = minimize(objective.value_and_gradient, start, jac=True, bounds=bounds)
    assert_allclose(found.x, expected, 1e-5)
    assert_allclose(
        least_squares(objective.residuals, start, objective.jacobian, bounds).x, expected
    )


@pytest.mark.parametrize("exact", [False, True])
def test_minuit_gets_the_errors_of_a_fit(exact):
    objective, fit = NORMAL.objective(DATA, bounds={"s": (0, None)}), NORMAL.fit(DATA)
    gradient = objective.gradient if exact else None
    for minuit in (
        Minuit(objective, np.array([1.0, 1, 0, 1]), name=objective.names, grad=gradient),
        Minuit(objective, 1, 1, 0, 1, name=objective.names, grad=gradient),
        Minuit(objective, s=1, c=0, k=1, a=1, grad=gradient),
    ):
        minuit.migrad().hesse()
        assert minuit.valid and minuit.limits["s"] == (0, np.inf)
        assert_allclose(objective(minuit.values), -2 * fit.loglik, 0, 1e-3)
        assert_allclose(minuit.errors, [fit.stderr[name] for name in minuit.parameters], 1e-2)


def test_minuit_with_one_parameter():
    objective = sf.Model("y ~ m", "m").objective(DATA, sigma=2.0)
    minuit = Minuit(objective, m=0, grad=objective.gradient).migrad()
    assert_allclose([minuit.values["m"], minuit.errors["m"]], [DATA["y"].mean(), 0.2], 1e-3)


def log_posterior(objective, theta):
    return -0.5 * objective(theta)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform == "win32", reason="A fresh process would take seconds.")
def test_emcee_draws_the_same_in_a_pool():
    def chain(pool):
        sampler = emcee.EnsembleSampler(8, 3, partial(log_posterior, OBJECTIVE), pool)
        walkers = THETA + np.random.default_rng(0).normal(0, 0.01, (8, 3))
        state = emcee.State(walkers, random_state=np.random.RandomState(0).get_state())
        sampler.run_mcmc(state, 10)
        return sampler.get_chain()

    expected = chain(None)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_array_equal(chain(pool), expected)


@numba.njit
def call(function, theta, gradient):
    return function(theta, gradient)


def test_jitted_as_a_global_a_closure_and_an_argument():
    bound = OBJECTIVE.jitted
    value, expected = by_numpy(DATA, THETA)
    for function in (
        numba.njit(lambda theta, gradient: OBJECTIVE.jitted(theta, gradient)),
        numba.njit(lambda theta, gradient: bound(theta, gradient)),
        partial(call, bound),
        bound,
    ):
        gradient = np.full(3, np.nan)
        assert_allclose(function(THETA, gradient), value, 1e-13)
        assert_allclose(gradient, expected, 1e-12)
    assert numba.njit(lambda theta: bound(theta))(THETA) == OBJECTIVE(THETA)
    assert call(bound, THETA, None) == bound(THETA) == OBJECTIVE(THETA)
    assert call(bound, np.array([1, -1000.0, 1]), gradient) == np.inf
    assert np.isnan(gradient).all()


def test_one_compilation_serves_all_objectives():
    call(OBJECTIVE.jitted, THETA, np.empty(3))
    signatures = list(call.signatures)
    covariance = 0.5 ** abs(np.subtract.outer(range(100), range(100)))
    for objective in (
        MODEL.objective(table(7)),
        MODEL.objective(DATA, sigma=covariance),
        sf.Model(sf.Mixture("y ~ Normal(m, 1)", k=2), "m").objective(DATA),
    ):
        theta, gradient = np.array([2.8, 0.8, 0.3]), np.empty(3)
        assert call(objective.jitted, theta, gradient) == objective.value_and_gradient(theta)[0]
        assert_array_equal(gradient, objective.gradient(theta))
    assert call.signatures == signatures


@pytest.mark.parametrize("function", [OBJECTIVE.jitted, partial(call, OBJECTIVE.jitted)])
def test_jitted_writes_only_where_it_should(function):
    memory = np.zeros(12)
    frozen = memory[4:7]
    frozen.flags.writeable = False
    for theta, gradient in (
        *((THETA, wrong) for wrong in (memory[4:6], memory[4:8], memory[4:4], frozen)),
        *((THETA, memory[4:7].view(kind)[:3]) for kind in (np.int64, np.float32)),
        (THETA, memory[4:7].reshape(3, 1)),
        *((wrong, memory[4:7]) for wrong in (THETA[:2], np.ones(4), np.ones(3, int), 1.0)),
    ):
        with pytest.raises((sf.ModelError, numba.TypingError), match="theta|gradient"):
            function(theta, gradient)
    assert not memory.any()
    theta = THETA.repeat(2)[::2]
    theta.flags.writeable = False
    function(theta, memory[9:0:-3])
    assert_array_equal(memory[[9, 6, 3]], OBJECTIVE.gradient(THETA))
    assert np.count_nonzero(memory) == 3
    function(both := THETA.copy(), both)
    assert_array_equal(both, OBJECTIVE.gradient(THETA))


def test_compiled_code_keeps_the_data_and_the_kernels_alive():
    data = table(50)
    expected = by_numpy(data, THETA)[0]
    jitted = sf.Model("y ~ c + a/exp(x*k)", "a k c").objective(data).jitted
    loop = numba.njit(lambda theta: jitted(theta))
    loop(THETA)
    jitted = data = None
    kernel_for.cache_clear()
    gc.collect()
    litter = [np.full(size, np.nan) for size in range(1, 100) for _ in range(10)]
    assert_allclose(loop(THETA), expected)
    assert np.isnan(np.concatenate(litter)).all()


def test_an_argument_is_freed():
    objective = MODEL.objective(DATA)
    call(objective.jitted, THETA, np.empty(3))
    cost = weakref.ref(objective._cost)
    del objective
    assert cost() is None


def test_a_cached_function_holds_no_addresses_and_prange_is_safe(tmp_path):
    script = """
        import sys, numba, numpy as np, symfit_core as sf
        y = np.arange(float(sys.argv[1]))
        jitted = sf.Model("y ~ m", "m").objective({"y": y}).jitted

        @numba.njit(cache=True)
        def by_global(theta):
            return jitted(theta)

        @numba.njit(cache=True, parallel=True)
        def by_argument(function, thetas):
            gradients = np.empty_like(thetas)
            for i in numba.prange(len(thetas)):
                function(thetas[i], gradients[i])
            return gradients

        assert by_global(np.zeros(1)) == y @ y
        thetas = np.arange(5_000.0)[:, None]
        assert (by_argument(jitted, thetas) == 2 * (len(y) * thetas - y.sum())).all()
        print(len(by_global.stats.cache_hits), len(by_argument.stats.cache_hits))
    """
    (tmp_path / "script.py").write_text(dedent(script))
    for rows, hits in ("300", "0 0"), ("500", "0 1"):
        command = [sys.executable, tmp_path / "script.py", rows]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout.strip() == hits, done.stderr


def test_large_data_give_the_same_bits_on_any_threads():
    data = table(400_001)
    value, gradient = by_numpy(data, THETA)
    one, several = (MODEL.objective(data, threads=threads) for threads in (1, 4))
    data["y"][:] = 0
    assert_allclose(several(THETA), value, 1e-12)
    assert_allclose(several.gradient(THETA), gradient, 1e-11)
    for method in "__call__", "gradient", "hessian", "residuals", "jacobian":
        assert_array_equal(getattr(one, method)(THETA), getattr(several, method)(THETA))
    assert_allclose(2 * several.residuals(THETA) @ several.jacobian(THETA), gradient, 1e-11)
    assert call(several.jitted, THETA, gradient) == several.value_and_gradient(THETA)[0]
    assert_array_equal(gradient, several.gradient(THETA))
    assert several([1, np.nan, 1]) == np.inf


@pytest.mark.parametrize("statement", [DECAY, sf.ODE({"u": "-k*u"}, {"u": "a"}, "x", "y ~ u + c")])
def test_several_threads_share_one_objective(statement):
    objective = sf.Model(statement, "a k c").objective(table(3_000))
    thetas = THETA + np.random.default_rng(0).normal(0, 0.1, (200, 3))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(objective.gradient, thetas))
    assert_array_equal(found, [objective.gradient(theta) for theta in thetas])


@pytest.mark.skipif(sys.platform == "win32", reason="There is no timer that sends a signal.")
def test_ctrl_c_is_heard():
    """Each of these rows takes an integral, so that the whole pass would take minutes."""
    model = sf.Model("y ~ Gamma(k, s)", "k s")
    model.objective({"y": [1.0]}, upper=[2.0]).hessian([0.01, 1])
    y = np.linspace(1, 2, 3_000_000)
    objective = model.objective({"y": y}, upper=y + 50)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            objective.hessian([0.01, 1])
    finally:
        signal.signal(signal.SIGALRM, previous)
    frames = sys._current_frames()
    workers = [one for one in threading.enumerate() if one.name == "symfit_core"]
    assert all(frames[one.ident].f_code.co_name in ("serve", "run") for one in workers)


def test_minuit_with_one_free_parameter():
    model = sf.Model("y ~ k*x", params="k")
    data = {"x": [1, 2, 3], "y": [2, 4, 7]}
    assert Minuit(model.objective(data), [1.0]).migrad().values[0] == pytest.approx(31 / 14, 1e-3)
    bounded = model.objective(data, bounds={"k": (0, 2)})
    assert Minuit(bounded, [1.0], name=bounded.names).limits["k"] == (0, 2)


def test_a_wrong_length_shows_within_prange(capsys):
    @numba.njit(parallel=True)
    def each(cost, theta, lengths):
        values = np.zeros(len(lengths))
        for i in numba.prange(len(lengths)):
            values[i] = cost(theta[: lengths[i]])
        return values

    objective = sf.Model(DECAY, params="a k c").objective(table(10))
    with contextlib.suppress(sf.ModelError, SystemError):
        each(objective.jitted, THETA, np.array([3, 3, 3, 2]))
    assert "theta must have one entry" in capsys.readouterr().out


def test_jitted_refuses_masked_entries():
    objective = sf.Model(DECAY, params="a k c").objective(table(10))
    with pytest.raises(sf.ModelError, match="masked"):
        objective.jitted(np.ma.array(THETA, mask=[0, 1, 0]))

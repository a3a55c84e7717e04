"""fit_many against a curve_fit loop, iminuit and optimistix; its threads and its memory."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
from scipy.optimize import curve_fit

import symfit_core as sf
from benchmarks.common import duration, race, show, show_machine
from symfit_core.solvers.cores import usable_cores

CURVES, LOOPED = 100_000, 500
PEAK = sf.Model("y ~ a*exp(-(x - m)**2/(2*s**2)) + b", params="a m s b")
SPOT = sf.Model("n ~ Poisson(a*exp(-((x - u)**2 + (y - v)**2)/(2*s**2)) + b)", params="a u v s b")
X = np.arange(32.0)


def peak(x, a, m, s, b, np=np):
    return a * np.exp(-((x - m) ** 2) / (2 * s**2)) + b


def peak_slopes(x, a, m, s, b):
    z = (x - m) / s
    bell = np.exp(-z * z / 2)
    return np.array([bell, a * bell * z / s, a * bell * z * z / s, np.ones(len(x))]).T


def peaks(count):
    """Curves, and for each a start within a tenth of the truth."""
    random = np.random.default_rng(0)
    truth = random.uniform([50, 12, 2, 5], [150, 20, 4, 15], (count, 4))
    y = peak(X, *truth.T[..., None]) + random.normal(0, 3, (count, len(X)))
    return y, truth * random.uniform(0.9, 1.1, truth.shape)


def loop(xs, ys, starts, slopes=None):
    found = [curve_fit(peak, *one, jac=slopes) for one in zip(xs, ys, starts, strict=False)]
    return np.array([(p, np.sqrt(np.diag(cov))) for p, cov in found])


def optimistix_fits(y, starts):
    import jax
    import jax.numpy as jnp
    import optimistix

    jax.config.update("jax_enable_x64", True)
    solver = optimistix.LevenbergMarquardt(1e-8, 1e-8)

    def residuals(p, y):
        return peak(X, *p, np=jnp) - y

    def one(y, start):
        p = optimistix.least_squares(residuals, solver, start, y, throw=False).value
        slopes, left = jax.jacfwd(residuals)(p, y), residuals(p, y)
        return p, jnp.sqrt(jnp.diag(jnp.linalg.inv(slopes.T @ slopes)) * (left @ left) / 28)

    fits, arrays = jax.jit(jax.vmap(one)), (jnp.asarray(y), jnp.asarray(starts))
    return lambda: jax.block_until_ready(fits(*arrays))


def agree(fits, found):
    """A peer's estimates and errors, for the first few curves."""
    ours = np.array([list(fits.params.values()), list(fits.stderr.values())]).transpose(2, 0, 1)
    ours = ours[: len(found)]
    assert fits.ok.all()
    assert (abs(found - ours) < 0.02 * ours[:, 1:]).all()


def against_peers():
    y, starts = peaks(CURVES)
    data, start = {"x": X, "y": y}, dict(zip(PEAK.params, starts.T, strict=True))
    xs, vmapped = [X] * LOOPED, optimistix_fits(y[:2_000], starts[:2_000])
    agree(PEAK.fit_many(data, start=start), loop(xs, y, starts))
    agree(PEAK.fit_many(data), np.stack(vmapped(), axis=1))
    kept = np.random.default_rng(1).random(y.shape) < 0.8
    kept[:, ::2] = True
    table = {"g": np.nonzero(kept)[0], "x": np.broadcast_to(X, y.shape)[kept], "y": y[kept]}
    ragged = [X[k] for k in kept[:LOOPED]], [c[k] for c, k in zip(y, kept[:LOOPED], strict=False)]
    agree(PEAK.fit_many(table, by="g", start=start), loop(*ragged, starts))
    contenders = {
        "from starts": (CURVES, lambda: PEAK.fit_many(data, start=start)),
        "one thread": (CURVES, lambda: PEAK.fit_many(data, start=start, threads=1)),
        "no start": (CURVES, lambda: PEAK.fit_many(data)),
        "ragged table": (CURVES, lambda: PEAK.fit_many(table, by="g", start=start)),
        "curve_fit": (LOOPED, lambda: loop(xs, y, starts)),
        "curve_fit, Jacobian": (LOOPED, lambda: loop(xs, y, starts, peak_slopes)),
        "curve_fit, ragged": (LOOPED, lambda: loop(*ragged, starts)),
        "optimistix": (2_000, vmapped),
    }
    times = race({name: run for name, (_, run) in contenders.items()}, seconds=1, rounds=5)
    each = {name: times[name] / count for name, (count, _) in contenders.items()}
    rows = [(name, duration(t), f"{t / each['from starts']:.3g}") for name, t in each.items()]
    show(f"{CURVES:,} peaks of 32 points", [("", "a curve", "x ours from starts"), *rows])


def spots(width):
    random = np.random.default_rng(0)
    x, y = np.indices((width, width), float).reshape(2, -1)
    middle = (width - 1) / 2
    truth = random.uniform(
        [100, middle - 0.5, middle - 0.5, 0.9, 5],
        [400, middle + 0.5, middle + 0.5, 1.2, 20],
        (CURVES, 5),
    )

    def mean(a, u, v, s, b):
        return a * np.exp(-((x - u) ** 2 + (y - v) ** 2) / (2 * s * s)) + b

    data = {"x": x, "y": y, "n": random.poisson(mean(*truth.T[..., None])).astype(np.uint16)}
    start = dict(a=data["n"].max(axis=1), u=middle, v=middle, s=1, b=10)

    def cost(n, p):
        expected = np.maximum(mean(*p), 1e-9)
        return (expected - n * np.log(expected)).sum()

    def minuit():
        from iminuit import Minuit

        found = []
        for n in data["n"][:100]:
            one = Minuit(partial(cost, n), [n.max(), middle, middle, 1, 10], name=SPOT.params)
            one.errordef = Minuit.LIKELIHOOD
            found.append((one.migrad().hesse().values, one.errors))
        return np.array(found)

    fits = SPOT.fit_many(data, start=start)
    assert (
        np.median(abs(minuit()[:, 0, 1] - fits.params["u"][:100]) / fits.stderr["u"][:100]) < 0.02
    )
    some = data | {"n": data["n"][:10_000]}
    times = race(
        {
            "start": lambda: SPOT.fit_many(data, start=start),
            "none": lambda: SPOT.fit_many(some),
            "iminuit": minuit,
        }
    )
    ours, peer = times["start"] / CURVES, times["iminuit"] / 100
    return (
        f"{width} x {width}",
        duration(ours),
        duration(times["none"] / 10_000),
        f"{peer / ours:.0f}",
        f"{fits.ok.mean():.3%}",
    )


def threads():
    y, starts = peaks(CURVES * 4)
    data, start = {"x": X, "y": y}, dict(zip(PEAK.params, starts.T, strict=True))
    counts = [n for n in (1, 2, 4, 8, 16) if n <= usable_cores()]
    runs = {n: lambda n=n: PEAK.fit_many(data, start=start, threads=n) for n in counts}
    one, times = runs[1]().params["m"], race(runs, rounds=5)
    rows = [
        (n, f"{times[1] / times[n]:.2f}", np.array_equal(one, runs[n]().params["m"]))
        for n in counts
    ]
    show("Threads", [("threads", "speed-up", "same bits"), *rows])


def memory():
    rows, base = [], peaks(CURVES)[0].astype(np.float32)
    for copies in (1, 10, 100):
        data = {"x": X, "y": np.broadcast_to(base, (copies, *base.shape))}
        tracemalloc.start()
        fits = PEAK.fit_many(data, start=dict(a=100, m=16, s=3, b=10), progress=False)
        kept, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        rows.append((f"{len(fits):,}", f"{kept / 2**20:.0f}", f"{(most - kept) / 2**20:.1f}"))
    show("Memory in MB, on a float32 stack", [("curves", "results", "beyond them"), *rows])


if __name__ == "__main__":
    warnings.simplefilter("ignore", sf.FitWarning)
    show_machine()
    threads()
    against_peers()
    head = "Poisson spots", "from a start", "no start", "x iminuit", "fitted"
    show("Spots, each", [head, spots(5), spots(7)])
    memory()

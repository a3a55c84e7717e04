"""Maximum likelihood, the whole call with errors, beside the fastest peer for each problem."""

import warnings

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from iminuit import Minuit
from numba import njit
from numba_stats import truncexpon, truncnorm
from scipy import special, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import symfit_core as sf
from benchmarks.common import duration, race, show, show_machine


def _peak_density(x, share, m, w, tau):
    signal = truncnorm.pdf(x, 0.0, 10.0, m, w)
    return share * signal + (1 - share) * truncexpon.pdf(x, 0.0, 10.0, 0.0, tau)


def peak(rows):
    generator = np.random.default_rng(0)
    x = np.where(
        generator.random(2 * rows) < 0.2,
        generator.normal(6, 0.25, 2 * rows),
        generator.exponential(4, 2 * rows),
    )
    x = x[x < 10][:rows]
    model = sf.Model(
        sf.Density("x", "r*exp(-(x - m)**2/(2*w**2)) + exp(-x/tau)", (0, 10)), "r m w tau"
    )

    def with_iminuit(parallel):
        density = njit(_peak_density, parallel=parallel, fastmath=True)

        @njit(parallel=parallel, fastmath=True)
        def cost(x, share, m, w, tau):
            return -np.sum(np.log(density(x, share, m, w, tau)))

        def call():
            minuit = Minuit(lambda *p: cost(x, *p), 0.25, 5.9, 0.3, 3.5)
            minuit.errordef, minuit.strategy = 0.5, 0
            minuit.limits = [(0, 1), (0, 10), (0, None), (0, None)]
            return list(minuit.migrad().hesse().values)[1:]

        return call

    def ours(start):
        fit = model.fit({"x": x}, start=start)
        return list(fit.params.values())[1:], list(fit.stderr.values())[1:]

    start = {"r": 2, "m": 5.9, "w": 0.3, "tau": 3.5}
    return (
        lambda: ours(start),
        lambda: ours(None),
        {"iminuit": with_iminuit(False), "iminuit, parallel": with_iminuit(True)},
    )


def regression(rows, family):
    generator, truth = np.random.default_rng(0), np.linspace(0.5, -0.3, 8)
    x = np.asfortranarray(generator.normal(size=(rows, 7)))
    line = truth[0] + x @ truth[1:]
    poisson = family == "poisson"
    y = 1.0 * (
        generator.poisson(np.exp(line)) if poisson else generator.random(rows) < special.expit(line)
    )
    terms = "b0 + " + " + ".join(f"b{i}*x{i}" for i in range(1, 8))
    formula = f"y ~ Poisson(exp({terms}))" if poisson else f"y ~ Bernoulli(expit({terms}))"
    data, design = {"y": y, **{f"x{i + 1}": x[:, i] for i in range(7)}}, sm.add_constant(x)
    newton = {"solver": "newton-cholesky", "tol": 1e-8}

    def ours():
        fit = sf.fit(formula, data)
        return list(fit.params.values()), list(fit.stderr.values())

    def coefficients(estimator):
        return lambda: np.append(estimator.fit(x, y).intercept_, estimator.coef_)

    def with_statsmodels():
        result = (sm.Poisson if poisson else sm.Logit)(y, design).fit(disp=0)
        return result.params + 0 * result.bse

    # scikit-learn and glum are not asked for errors.
    return (
        ours,
        ours,
        {
            "scikit-learn": coefficients(
                PoissonRegressor(alpha=0, **newton)
                if poisson
                else LogisticRegression(C=np.inf, **newton)
            ),
            "glum": coefficients(
                GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-8)
            ),
            "statsmodels": with_statsmodels,
        },
    )


def weibull(rows):
    x = 3 * np.random.default_rng(0).weibull(1.7, rows)

    def ours():
        fit = sf.fit("x ~ Weibull(scale, shape)", {"x": x})
        return list(fit.params.values()), list(fit.stderr.values())

    return ours, ours, {"scipy": lambda: stats.weibull_min.fit(x, floc=0)[::-2]}


PROBLEMS = {
    "peak on a background": peak,
    "Poisson regression": lambda rows: regression(rows, "poisson"),
    "logistic regression": lambda rows: regression(rows, "binomial"),
    "Weibull": weibull,
}


def main():
    warnings.simplefilter("ignore")
    show_machine()
    for rows in (100, 10_000, 1_000_000):
        lines = [["problem", "symfit_core", "with no start", "fastest peer", "its time", "ratio"]]
        for name, make in PROBLEMS.items():
            ours, unaided, peers = make(rows)
            estimates, errors = ours()
            for call in (*peers.values(), lambda: unaided()[0]):  # noqa: B023
                assert np.all(abs(np.subtract(call(), estimates)) < 0.1 * np.array(errors)), name
            times = race({"ours": ours, "unaided": unaided, **peers}, rounds=2)
            peer = min(peers, key=times.get)
            lines.append([name, duration(times["ours"]), duration(times["unaided"]), peer])
            lines[-1] += [duration(times[peer]), f"{times[peer] / times['ours']:.1f}"]
        show(f"{rows:,} rows", lines)


if __name__ == "__main__":
    main()

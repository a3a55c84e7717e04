"""EM against scikit-learn's GaussianMixture: an iteration, a whole fit, and the coverage."""

import time
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture

import symfit_core as sf
from benchmarks.common import duration, race, show, show_machine
from symfit_core.estimators.mixture.objective import EMRun

ITERATIONS = 10


def clusters(rows, dimensions, k, seed, separation):
    """Gaussians of random shapes and unequal weights."""
    random = np.random.default_rng(seed)
    labels = random.choice(k, rows, p=random.dirichlet(np.full(k, 5.0)))
    points = random.normal(size=(rows, dimensions))
    for j in range(k):
        shape = np.eye(dimensions) + random.normal(0, 0.3 / dimensions**0.5, (dimensions,) * 2)
        centre = random.normal(0, separation, dimensions) if dimensions > 1 else separation * j
        points[labels == j] = points[labels == j] @ shape + centre
    return points


def model_of(points, k):
    data = {f"x{i}": column.copy() for i, column in enumerate(points.T)}
    if len(data) == 1:
        return sf.Model(sf.Mixture("x0 ~ Normal(mu, sigma)", k), "mu sigma"), data
    statement = f"({', '.join(data)}) ~ MultivariateNormal(mu, Sigma)"
    return sf.Model(sf.Mixture(statement, k), "mu Sigma"), data


def iteration(rows, dimensions, k):
    """Each side's time for an E-step and an M-step on all rows."""
    points = clusters(rows, dimensions, k, 0, 3.0 / dimensions**0.25)
    model, data = model_of(points, k)
    solution = model.fit(data)._optimum
    objective, start = solution.verified_objective(), solution.theta.copy()
    start[: k * dimensions] += 0.3
    peer = GaussianMixture(k, tol=0, warm_start=True, max_iter=1, random_state=0).fit(points)

    def ours():
        run = EMRun(objective, start, iterations=ITERATIONS, tolerance=0)
        return run.solve().passes

    def theirs(count):
        peer.max_iter = count
        return lambda: peer.set_params(max_iter=count).fit(points)

    # A call of scikit-learn's has a fixed cost and one further E-step, which are taken off.
    times = race({"ours": ours, "many": theirs(6), "one": theirs(1)}, seconds=1)
    mine, other = times["ours"] / ours(), (times["many"] - times["one"]) / 5
    return [
        f"{rows:,} x {dimensions}, k={k}",
        duration(mine),
        duration(other),
        f"{other / mine:.1f}",
    ]


def whole_fit(rows, dimensions, k, seed, separation):
    points = clusters(rows, dimensions, k, seed, separation)
    model, data = model_of(points, k)
    peer = GaussianMixture(k, random_state=0)
    times = race({"ours": lambda: model.fit(data), "peer": lambda: peer.fit(points)}, rounds=2)
    fit = model.fit(data)
    began = time.perf_counter()
    assert np.isfinite(list(fit.stderr.values())).all()
    errors = time.perf_counter() - began
    return [
        f"{rows:,} x {dimensions}, k={k}, apart {separation:g}",
        *map(duration, (times["ours"], times["peer"])),
        f"{times['peer'] / times['ours']:.1f}",
        f"{fit.loglik - peer.score(points) * rows:+.1f}",
        fit.iterations,
        duration(errors),
    ]


def coverage(statement, truth, data, repeats=1000):
    """How often the Wald intervals hold the truth."""
    params = list(dict.fromkeys(name.partition("[")[0] for name in truth))
    model, hits = sf.Model(sf.Mixture(statement, 2), params), dict.fromkeys(truth, 0)
    columns = data if isinstance(data, dict) else {}
    for seed in range(repeats):
        fit = model.fit(columns | {"y": model.simulate(data, truth, seed=seed)})
        for name, value in truth.items():
            hits[name] += abs(fit.params[name] - value) < 1.959964 * fit.stderr[name]
    shares = [100 * count / repeats for count in hits.values()]
    return [statement, f"{min(shares):.1f}%", f"{max(shares):.1f}%"]


def by_component(**values):
    return {f"{name}[{j}]": value for name, both in values.items() for j, value in enumerate(both)}


def main():
    show_machine()
    warnings.filterwarnings("ignore", module="sklearn")
    shapes = (10**6, 1, 3), (10**6, 4, 5), (200_000, 16, 8)
    head = ["", "ours", "scikit-learn", "ratio"]
    show("One iteration", [head, *(iteration(*shape) for shape in shapes)])
    fits = [
        whole_fit(rows, dimensions, k, seed, separation / dimensions**0.25)
        for rows in (300, 10**4, 10**6)
        for dimensions, k in ((1, 3), (4, 5), (16, 8))[: 1 if rows < 1000 else 3]
        for seed, separation in ((1, 5), (2, 2.5))
    ]
    show("A whole default fit", [[*head, "log L gained", "iterations", "errors"], *fits])
    x = {"x": np.linspace(0, 5, 600)}
    cases = [
        ("y ~ Normal(mu, s)", by_component(mu=(0, 3.5), s=(1, 1.3), weight=(0.4, 0.6)), 2000),
        ("y ~ Poisson(lam)", by_component(lam=(3, 9), weight=(0.3, 0.7)), 500),
        ("y ~ Gamma(k, t)", by_component(k=(3, 20), t=(1, 0.8), weight=(0.5, 0.5)), 1500),
        (
            "y ~ a + b*x",
            by_component(a=(0, 4), b=(1, -0.5), sigma=(0.5, 0.8), weight=(0.5, 0.5)),
            x,
        ),
    ]
    show("Coverage of 95% intervals", [["", "least", "most"], *(coverage(*case) for case in cases)])


if __name__ == "__main__":
    main()

"""Small data sets that several test files use."""

import numpy as np

PUROMYCIN = {
    "conc": np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2),
    "rate": np.array([76.0, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200]),
}
ENZYME = "rate ~ Vm*conc/(K + conc)"
BOD = {"t": np.array([1.0, 2, 3, 4, 5, 7]), "y": np.array([8.3, 10.3, 19, 16, 15.6, 19.8])}
DEMAND = "y ~ A*(1 - exp(-k*t))"


def decay(rows=60, seed=0, noise=0.15):
    """Two groups, with counts and lifetimes beside the decaying response."""
    random = np.random.default_rng(seed)
    x, group = np.linspace(0.1, 5, rows), np.resize(["a", "b"], rows)
    mean = np.where(group == "a", 3, 4) * np.exp(-0.6 * x) + 1
    return {
        "x": x,
        "g": group,
        "y": mean + random.normal(0, noise, rows),
        "z": 100 * np.exp(-0.6 * x) + random.normal(0, 4, rows),
        "n": random.poisson(3 * mean),
        "hit": random.binomial(12, 1 / (1 + np.exp(x - 2.5))),
        "trials": np.full(rows, 12),
        "life": random.weibull(2, rows) * 3,
        "w": random.uniform(0.5, 2, rows),
    }

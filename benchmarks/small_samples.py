"""How often the 95% intervals of normal errors hold the truth, with 12 rows."""

import warnings

import numpy as np

import symfit_core as sf
from benchmarks.common import show

REPEATS = 1_000
DATA = {"x": np.linspace(0.5, 6, 12), "known": np.tile([0.1, 0.2, 0.4], 4)}
DECAY, LINE = "a*exp(-k*x) + c", "a + b*x"
TRUTH = {DECAY: {"a": 3, "k": 0.7, "c": 0.5}, LINE: {"a": 1, "b": 2}}
# A mean, a scale and its parameters, and the response above which rows are censored.
CASES = [
    (DECAY, "s", {"s": 0.05}, None),
    (DECAY, f"s*({DECAY})", {"s": 0.05}, None),
    (LINE, "s*exp(h*x)", {"s": 0.2, "h": 0.3}, None),
    (DECAY, f"s*({DECAY})^p", {"s": 0.05, "p": 0.7}, None),
    (LINE, "sqrt(known^2 + s^2)", {"s": 0.3}, None),
    (LINE, "s", {"s": 2}, 10.5),
]


def coverage(mean, scale, own, ceiling):
    truth = TRUTH[mean] | own
    model, hits = sf.Model(f"y ~ Normal({mean}, {scale})", list(truth)), []
    for seed in range(REPEATS):
        y, new = (model.simulate(DATA, truth, 2 * seed + i) for i in (0, 1))
        options = {"event": y < ceiling} if ceiling else {}
        data = DATA | {"y": np.minimum(y, ceiling or np.inf)}
        try:
            fit = model.fit(data, start=truth, search=False, progress=False, **options)
        except sf.ConvergenceError:
            continue
        found = [
            low <= truth[name] <= high
            for method in ("profile", "wald")
            for name, (low, high) in fit.confint(method=method, params=list(truth)).items()
        ]
        band = fit.predict(interval="prediction")
        hits.append([*found, np.mean((band.lower <= new) & (new <= band.upper))])
    shares, count = 100 * np.mean(hits, axis=0), len(TRUTH[mean])
    profile, wald = shares[:-1].reshape(2, -1)
    parts = profile[:count], profile[count:], wald[:count], wald[count:], shares[-1:]
    cells = [", ".join(f"{share:.1f}" for share in part) for part in parts]
    return [mean, scale + ", censored" * bool(ceiling), *cells, len(hits)]


def main():
    warnings.simplefilter("ignore", sf.FitWarning)
    head = ["mean", "scale", "profile", "of the scale", "Wald", "of the scale", "new rows", "fits"]
    show("Coverage, in percent", [head, *(coverage(*case) for case in CASES)])


if __name__ == "__main__":
    main()

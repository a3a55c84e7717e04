"""Formulas evaluated by mpmath, independently of the package."""

import mpmath as mp
import numpy as np


def _voigt(x, sigma, gamma):
    z = mp.mpc(gamma, -x) / (sigma * mp.sqrt(2))
    return (mp.exp(z * z) * mp.erfc(z)).real / (sigma * mp.sqrt(2 * mp.pi))


FUNCTIONS = {name: getattr(mp, name) for name in dir(mp) if not name.startswith("_")} | {
    "Abs": abs,
    "Max": max,
    "Min": min,
    "Heaviside": lambda x: (mp.sign(x) + 1) / 2,
    "Piecewise": lambda *pairs: next(value for value, holds in pairs if holds),
    "LambertW": lambda x, k=0: mp.lambertw(x, k).real,
    "expit": lambda x: 1 / (1 + mp.exp(-x)),
    "logit": lambda p: mp.log(p / (1 - p)),
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
    "log2": lambda x: mp.log(x, 2),
    "trigamma": lambda x: mp.polygamma(1, x),
    "ceiling": mp.ceil,
    "voigt": _voigt,
}


def derivatives(expression, values, xs, nudge=0, digits=60):
    """The value, Jacobian and Hessian at each x. `nudge` steps off a removable singularity."""
    names, code = list(values), compile(expression, "<formula>", "eval")
    units = np.eye(len(names), dtype=int)
    value, first, second = [], [], []
    with mp.workdps(digits):
        point = [mp.mpf(v) + (i + 2) * mp.mpf(nudge) for i, v in enumerate(values.values())]
        for x in xs:

            def f(*p, x=mp.mpf(float(x)) + mp.mpf(nudge)):  # noqa: B008
                return mp.mpf(eval(code, FUNCTIONS, {**dict(zip(names, p, strict=True)), "x": x}))

            def slope(orders, f=f):
                return float(mp.diff(f, point, tuple(map(int, orders))))

            value.append(float(f(*point)))
            first.append([slope(unit) for unit in units])
            second.append([[slope(a + b) for b in units] for a in units])
    return np.array(value), np.array(first), np.array(second)


def assert_close(found, expected, tolerance):
    """Each column to a tolerance relative to its largest entry."""
    scale = np.abs(expected).max(axis=0)
    assert np.all(
        abs(found - expected) <= tolerance * np.maximum(scale, 1e-6 * scale.max()) + 1e-30
    )

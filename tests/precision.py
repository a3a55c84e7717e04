"""The errors of a model's value and derivatives, relative to their sensitivity to the inputs."""

import itertools

import mpmath as mp
import numpy as np

import symfit_core as sf
from tests.truth import FUNCTIONS


def exact(expression, values, x, nudge, digits):
    """The value, gradient and Hessian by the parameters and, last, by x."""
    code, names = compile(expression, "<formula>", "eval"), [*values, "x"]
    with mp.workdps(digits):
        point = np.array(
            [
                mp.mpf(float(v)) + (i + 2) * mp.mpf(nudge)
                for i, v in enumerate([*values.values(), x])
            ]
        )
        steps = [(abs(v) or 1) * mp.mpf(10) ** -(digits // 5) for v in point]
        moves = np.diag(steps)

        def f(move):
            return mp.re(eval(code, FUNCTIONS, dict(zip(names, point + move, strict=True))))

        value, up, down = f(0), [f(move) for move in moves], [f(-move) for move in moves]
        first = [float((a - b) / (2 * h)) for a, b, h in zip(up, down, steps, strict=True)]
        second = np.zeros((len(names), len(names)))
        for i, j in itertools.combinations_with_replacement(range(len(names) - 1), 2):
            corner = f(moves[i] + moves[j]) - up[i] - up[j] + value
            second[i, j] = second[j, i] = corner / (steps[i] * steps[j])
        return float(value), np.array(first), second


def exported(model):
    """The exported module's functions, interpreted: numba would take a second for each."""
    module = {}
    exec(model.source().replace("from numba import njit", "njit = lambda **_: lambda f: f"), module)

    def evaluate(values, x):
        data = {"x": [x], "y": [0.0]}
        with np.errstate(all="ignore"):
            found = [module[name](values, data)[0] for name in ("residual", "jacobian", "hessian")]
        return -found[0], *found[1:]

    return evaluate


def errors(formulas, truth, points, *, least_size=0.0, nudge=0.0, digits=120):
    """For each formula, back end and point (a dict with x): the error of each order of derivative.

    A parameter counts as no smaller than `least_size`, for those that may be 0.
    """
    names = [name for name in points[0] if name != "x"]
    models = {formula: sf.Model(f"y ~ {formula}", names) for formula in formulas}
    modules = {formula: exported(model) for formula, model in models.items()}
    for point in points:
        values, x = {name: point[name] for name in names}, point["x"]
        value, first, second = exact(truth, values, x, nudge, digits)
        sizes = np.maximum(np.abs([*values.values(), x]), least_size)
        areas = np.outer(sizes, sizes)
        with np.errstate(all="ignore"):
            moved = abs(value) + abs(first) @ sizes
            bent = moved + abs(second * areas).sum()
        if not 1e-100 < bent < 1e100:
            continue
        right = value, first[:-1], second[:-1, :-1]
        scales = moved, bent / sizes[:-1], bent / areas[:-1, :-1]
        for formula, model in models.items():
            kernel = model.evaluate({"x": [x]}, values, order=2)
            ends = {
                "kernel": (kernel.value[0], kernel.jacobian[0], kernel.hessian[0]),
                "export": modules[formula](values, x),
            }
            for end, found in ends.items():
                gaps = [
                    np.max(abs(a - b) / c) for a, b, c in zip(found, right, scales, strict=True)
                ]
                yield formula, end, point, np.nan_to_num(gaps, nan=np.inf)

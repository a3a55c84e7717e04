"""The lockstep's Levenberg-Marquardt step, printed as functions for the exported fit."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable

from symfit_core.backends.source.printer import Printer, function
from symfit_core.compiler import lockstep
from symfit_core.graph.node import ZERO, Node, symbol

# The step's text grows as the cube of its unknowns. Past this many, the elimination is a loop.
MOST_UNROLLED_UNKNOWNS = 6
# Below this share of its diagonal entry, a pivot of normal equations has under five digits.
_SMALLEST_PIVOT = 1e-11


def _is_held(value: Node, slope: Node, diagonal: Node, lower: Node, upper: Node) -> Node:
    """Whether an unknown stays where it is: it is pressed against a bound, or has no effect."""
    has_no_effect = diagonal.equals(0) & slope.equals(0)
    return lockstep.is_blocked(value, slope, lower, upper) | has_no_effect


def _is_regular(pivot: Node, diagonal: Node) -> Node:
    """The lockstep's test of a pivot. It is laxer here, where handing a fit on costs more."""
    return lockstep.is_regular(pivot, diagonal, _SMALLEST_PIVOT)


def _rule(printer: Printer, rule: Callable[..., Node], summary: str) -> str:
    """A function of nodes as a function of numbers, with the same name and arguments."""
    words = {name: name for name in inspect.signature(rule).parameters}
    name = "_" + rule.__name__.removeprefix("_")
    return printer.formula(name, words, [rule(*map(symbol, words))], summary)


def step_control(printer: Printer) -> list[str]:
    """The constants and functions that accept a step, set its damping and end the descent."""
    constants = [
        f"_FIRST_DAMPING = {lockstep.FIRST_DAMPING}",
        f"_DAMPING_RISE = {lockstep.DAMPING_RISE}",
        f"_DAMPING_FALL = {lockstep.DAMPING_FALL}",
        f"_ROUNDING_ERROR = {lockstep.ROUNDING_ERROR}",
    ]
    return [
        "\n".join(constants),
        _rule(printer, lockstep.is_acceptable, "Whether to move to the trial point."),
        _rule(printer, lockstep.next_damping, "The damping of the next step."),
        _rule(printer, lockstep.is_negligible, "Whether one more step leaves nothing to gain."),
    ]


def rules_for_loops(printer: Printer) -> list[str]:
    """What a looped elimination asks about each unknown."""
    return [
        _rule(
            printer, _is_held, "Whether an unknown is pressed against a bound, or has no effect."
        ),
        _rule(printer, _is_regular, "Whether a pivot is large enough to divide by."),
        _rule(printer, lockstep.clipped, "The nearest value within the bounds."),
    ]


def unrolled_step(printer: Printer, size: int) -> str:
    """The function `_step` for a fixed number of unknowns."""
    sources: dict[str, str] = {}

    def read(name: str, source: str) -> Node:
        sources[name] = source
        return symbol(name)

    theta = [read(f"theta{i}", f"theta[{i}]") for i in range(size)]
    lower = [read(f"lower{i}", f"limits[0, {i}]") for i in range(size)]
    upper = [read(f"upper{i}", f"limits[1, {i}]") for i in range(size)]
    rows = [[ZERO] * (size + 1) for _ in range(size)]
    for i in range(size):
        for j in range(i, size + 1):
            name = f"curvature{i}{j}" if j < size else f"slope{i}"
            rows[i][j] = read(name, f"sums[{j * (j + 1) // 2 + i}]")

    held = [_is_held(theta[i], row[-1], row[i], lower[i], upper[i]) for i, row in enumerate(rows)]
    factors = lockstep.Factorisation(rows, symbol("damping"), held, _SMALLEST_PIVOT)
    outputs = {
        f"trial[{i}]": lockstep.clipped(theta[i] + change, lower[i], upper[i])
        for i, change in enumerate(factors.step())
    }
    pairs = list(itertools.combinations_with_replacement(range(size), 2))
    for (i, j), entry in zip(pairs, factors.covariances(pairs), strict=True):
        outputs[f"cov[{i}, {j}]" if i == j else f"cov[{i}, {j}] = cov[{j}, {i}]"] = entry
    outputs |= {"reduction": factors.reduction(), "is_sound": factors.is_sound}

    code = printer.code(list(outputs.values()), {name: name for name in [*sources, "damping"]})
    body = [
        *(f"{name} = {source}" for name, source in sources.items()),
        *code.before,
        *(f"{target} = {result}" for target, result in zip(outputs, code.results, strict=True)),
        "return reduction, is_sound",
    ]
    header = "_step(sums, envelope, damping, theta, limits, trial, cov, wants_cov)"
    summary = "Set the trial point by a damped step, and `cov` to the inverse of the curvature."
    return function("_helper()", header, summary, body)

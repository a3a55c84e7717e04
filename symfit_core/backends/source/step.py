"""The lockstep's Levenberg-Marquardt step, printed as functions for the exported fit.

Every decision is printed from `compiler.lockstep`: to accept a step, to damp it, to hold an
unknown, to trust a pivot, to clip, and to call a reduction or a change negligible. So is the
elimination, up to `MOST_UNROLLED_UNKNOWNS`. Two things are templates instead:

- `looped_step` has the loops of the same elimination. A graph has a fixed size, whereas only the
  data tell the number of levels, and which entries their equations leave at 0.
- `descent` has the order of the decisions. The lockstep takes one branch-free step in each lane,
  and drops a fit at the first difficulty, for the package's solver to finish. An exported fit has
  no such solver for a likelihood, so it retries with more damping or with scoring. It also tries
  its last step, since it needs the residuals there, and so can ask for a small change in the
  curvature where the lockstep must ask for one in the unknowns.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable

from symfit_core.backends.source.printer import Printer, function
from symfit_core.compiler import lockstep
from symfit_core.graph.node import ZERO, Node, const, symbol
from symfit_core.graph.operations import substitute
from symfit_core.solvers.driver import TOLERANCE
from symfit_core.solvers.steps import RANK_TOLERANCE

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


def _rule(printer: Printer, rule: Callable[..., Node], summary: str, **constants: float) -> str:
    """A function of nodes as a function of numbers, with the same name and arguments.

    The `constants` are printed by their names, which the module must define.
    """
    words = {name: name for name in inspect.signature(rule).parameters}
    name = "_" + rule.__name__.removeprefix("_")
    named = {const(value): symbol(word) for word, value in constants.items()}
    results = substitute([rule(*map(symbol, words))], named)
    return printer.formula(name, words, results, summary, constants=constants)


def step_control(printer: Printer, is_likelihood: bool) -> list[str]:
    """The constants and functions that accept a step, set its damping and end the descent."""
    factors = {"_DAMPING_RISE": lockstep.DAMPING_RISE, "_DAMPING_FALL": lockstep.DAMPING_FALL}
    constants = [
        "# The damping after an undamped step has failed, and the factors by which it changes.",
        f"_FIRST_DAMPING = {lockstep.FIRST_DAMPING}",
        *(f"{name} = {value}" for name, value in factors.items()),
        "# A step is negligible at this share of the length of the residuals.",
        f"_TOLERANCE = {TOLERANCE}",
        "# A bound on the relative rounding error of a fitted value.",
        f"_ROUNDING_ERROR = {lockstep.ROUNDING_ERROR}",
    ]
    if not is_likelihood:
        constants += [
            "# With columns of length 1, a singular value under this share of the largest is 0.",
            f"_RANK_TOLERANCE = {RANK_TOLERANCE}",
        ]
    return [
        "\n".join(constants),
        _rule(printer, lockstep.is_acceptable, "Whether to move to the trial point."),
        _rule(printer, lockstep.next_damping, "The damping of the next step.", **factors),
        _rule(printer, lockstep.is_negligible, "Whether one more step leaves nothing to gain."),
        _rule(printer, lockstep.is_small_change, "Whether the last step may change a value so."),
    ]


def rules_for_loops(printer: Printer) -> list[str]:
    """What a looped elimination asks about each unknown."""
    return [
        _rule(
            printer, _is_held, "Whether an unknown is pressed against a bound, or has no effect."
        ),
        _rule(printer, lockstep.damped, "A pivot with its damping."),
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

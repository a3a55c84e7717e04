"""The printed summary of a fit."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from symfit_core.errors import listing
from symfit_core.fitting.dataset import COUNTS, WEIGHTS
from symfit_core.graph.printing import text
from symfit_core.likelihood.solution import LikelihoodSolution

if TYPE_CHECKING:
    from symfit_core.inference.solution import Solution
    from symfit_core.results import Fit

_MOST_ROWS = 60
_WIDTH = 88


class Report(str):
    """Text that a prompt or a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def summary(fit: Fit, solution: Solution) -> Report:
    """The model, the estimates, the statistics and the notes."""
    definition = solution.objective.plan.definition
    lines = [_method(solution), *(f"  {textwrap.shorten(line, 400)}" for line in definition.texts)]
    if isinstance(solution, LikelihoodSolution):
        roles = [
            pair for roles in solution.definition.roles for pair in roles if pair[0] != "density"
        ]
        lines += [f"    {role}: {text(node, 70)}" for role, node in roles]
    columns = listing(fit.model.predictors) or "none"
    lines.append(f"  parameters: {listing(fit.model.params)}; columns: {columns}")
    lines += ["", *table(_estimates(fit, solution)), "", *_statistics(fit, solution)]
    for note in fit.notes:
        lines += ["", textwrap.fill(f"Note: {note}", _WIDTH, subsequent_indent="      ")]
    return Report("\n".join(lines))


def _method(solution: Solution) -> str:
    plan, tables = solution.objective.plan, solution.objective.dataset.rows
    if isinstance(solution, LikelihoodSolution):
        features = {
            "counts": any(COUNTS in rows.columns for rows in tables),
            "censoring or bins": any(sampling.censoring for sampling in plan.shape.sampling),
            "truncation": any(sampling.is_truncated for sampling in plan.shape.sampling),
        }
        kind = solution.task.options.covariance
        kind = "expected" if kind == "observed" and solution.is_sharp else kind
        source = "sandwich errors" if kind == "sandwich" else f"errors from the {kind} information"
        return "Maximum likelihood, with " + ", ".join([*filter(features.get, features), source])
    words = "Nonlinear" if plan.nonlinear else "Linear"
    words += f" robust fit ({solution.loss} loss)" if solution.loss else " least squares"
    extras = {
        "known sigma": solution.scale_is_known and not plan.shape.dense,
        "a known covariance": plan.shape.dense,
        "weights": any(WEIGHTS in rows.columns for rows in tables),
        "counts": any(COUNTS in rows.columns for rows in tables),
        "AR(1) errors": plan.shape.lag,
        f"{plan.shape.derivatives} differences": plan.shape.derivatives != "analytic",
    }
    present = [extra for extra, applies in extras.items() if applies]
    return words + (f" with {' and '.join(present)}" if present else "")


def _estimates(fit: Fit, solution: Solution) -> list[list[str]]:
    letter = "z" if solution.scale_is_known else "t"
    rows = [["", "estimate", "std. error", letter, f"P(>|{letter}|)", ""]]
    remarks = dict.fromkeys(fit.at_bound, "at bound") | dict.fromkeys(
        fit.unidentifiable, "undetermined"
    )
    remarks |= dict.fromkeys(solution.fixed_names, "fixed")
    for name, value in list(fit.params.items())[:_MOST_ROWS]:
        error, p = fit.stderr[name], fit.p_values[name]
        usable = 0 < error < math.inf
        # Enough digits to show the error's second one, as a time stamp needs.
        digits = math.log10(abs(value) / error) + 3 if usable and value else 0
        estimate = f"{value:.{int(min(max(digits, 6), 15))}g}"
        test = (
            [f"{value / error:.3g}", f"{p:.2g}" if p > 1e-16 else "<1e-16"] if usable else ["", ""]
        )
        shown = "" if remarks.get(name) == "fixed" else f"{error:.4g}"
        rows.append([name, estimate, shown, *test, remarks.get(name, "")])
    if len(fit.params) > _MOST_ROWS:
        rows.append([f"... {len(fit.params) - _MOST_ROWS} more in .params", "", "", "", "", ""])
    return rows


def _statistics(fit: Fit, solution: Solution) -> list[str]:
    sigmas = fit.sigma if isinstance(fit.sigma, dict) else {"": fit.sigma}
    scale = listing(f"{value:.4g}" + f" for {name}" * bool(name) for name, value in sigmas.items())
    lines = [f"observations {fit.n:,}   residual df {fit.df_resid:,}   iterations {fit.iterations}"]
    if solution.loss:
        return [*lines, f"robust scale {scale}"]
    if isinstance(solution, LikelihoodSolution):
        lines += [f"deviance {fit.deviance:.6g}"] if solution.has_deviance else []
    elif solution.scale_is_known:
        reduced = fit.rss / fit.df_resid if fit.df_resid > 0 else math.nan
        lines.append(f"chi-square {fit.rss:.6g}   per df {reduced:.4g}   R-squared {fit.r2:.4f}")
    else:
        lines.append(f"sigma {scale}   rss {fit.rss:.6g}   R-squared {fit.r2:.4f}")
    return [*lines, f"log-likelihood {fit.loglik:.2f}   AIC {fit.aic:.2f}   BIC {fit.bic:.2f}"]

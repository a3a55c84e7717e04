"""The printed summary of a fit."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

from symfit_core.estimators.optimum import Optimum
from symfit_core.inference.hypotheses import wald_statistics
from symfit_core.inference.trust import verdict
from symfit_core.problem.definition import Definition
from symfit_core.report.notebook import page
from symfit_core.support.errors import listing
from symfit_core.support.table import aligned, shortlist, significant

_MOST_EQUATIONS = 60
_LONGEST_STATEMENT = 400
_WIDTH = 88
# A smaller P-value would rest on tails in which no approximation holds.
_LEAST_P_VALUE = 1e-16


class Summarised(Protocol):
    """What the summary shows of a `Fit`, beyond what its optimum holds."""

    @property
    def p_values(self) -> Mapping[str, float]:
        """The two-sided Wald test of each parameter."""

    @property
    def n(self) -> float:
        """The number of observations."""

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""

    @property
    def aic(self) -> float:
        """Akaike's criterion."""

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""


class Report(str):
    """Text that a prompt shows as it is, and a notebook as HTML."""

    html: Callable[[], str]

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html()


def summary(fit: Summarised, optimum: Optimum) -> Report:
    """The model, the estimates, the statistics and the notes."""
    definition = optimum.definition
    method = optimum.method
    details = _details(definition)
    estimates = _estimates(optimum, fit.p_values)
    statistics = _statistics(fit, optimum)
    tables = optimum.summary_tables()
    notes = [f"Note: {note.text}" for note in optimum.notes()]
    if caution := verdict(optimum):
        notes.append(f"Note: {caution}")

    statements = [textwrap.shorten(line, _LONGEST_STATEMENT) for line in definition.texts]
    lines = [method, *(f"  {line}" for line in (*statements, *details))]
    lines += ["", *aligned(estimates), "", *statistics]
    lines += [f"\n{table!r}" for table in tables]
    lines += ["\n" + textwrap.fill(note, _WIDTH, subsequent_indent="      ") for note in notes]
    report = Report("\n".join(lines))
    report.html = partial(page, method, definition, details, estimates, statistics, tables, notes)
    return report


def _details(definition: Definition) -> list[str]:
    """The lines below the statements: any equations, and how the names were read."""
    equations = definition.equations
    lines = [textwrap.shorten(line, _LONGEST_STATEMENT) for line in equations[:_MOST_EQUATIONS]]
    if len(equations) > _MOST_EQUATIONS:
        lines.append(f"... {len(equations) - _MOST_EQUATIONS:,} more equations")
    columns = listing(definition.predictors) or "none"
    names = f"parameters: {listing(definition.params)}; columns: {columns}"
    return [*lines, *definition.details(), names]


def _estimates(optimum: Optimum, p_values: Mapping[str, float]) -> list[list[str]]:
    """The cells of the table of estimates, beginning with its heading."""
    letter = "z" if optimum.interval_df == math.inf else "t"
    rows = [["", "estimate", "std. error", letter, f"P(>|{letter}|)", ""]]
    remarks = dict.fromkeys(optimum.names_of(optimum.at_bound), "at bound")
    remarks |= dict.fromkeys(optimum.names_of(optimum.undetermined), "undetermined")
    remarks |= dict.fromkeys(optimum.fixed_names, "fixed")
    params = optimum.by_name(optimum.point, optimum.constants)
    errors = optimum.errors_by_name(optimum.point_errors)
    statistics = wald_statistics(optimum)
    names = shortlist(params, remarks)
    for name in names:
        error = errors[name]
        remark = remarks.get(name, "")
        test = ["", ""]
        if 0 < error < math.inf and not math.isnan(statistics[name]):
            p = p_values[name]
            shown_p = f"{p:.2g}" if p > _LEAST_P_VALUE else f"<{_LEAST_P_VALUE}"
            test = [f"{statistics[name]:.3g}", shown_p]
        shown_error = "" if remark == "fixed" else f"{error:.4g}"
        rows.append([name, significant(params[name], error), shown_error, *test, remark])
    if len(params) > len(names):
        rows.append([f"... {len(params) - len(names):,} more in .params", "", "", "", "", ""])
    return rows


def _statistics(fit: Summarised, optimum: Optimum) -> list[str]:
    """The lines below the estimates. Each measure of fit is shown if the optimum has it."""
    lines = [
        f"observations {fit.n:,}   residual df {fit.df_resid:,}   iterations {optimum.iterations}"
    ]
    if optimum.options.loss:
        return [*lines, f"robust scale {_sigmas(optimum)}"]
    if not optimum.definition.is_likelihood:
        lines.append(_sum_of_squares(optimum))
    elif not math.isnan(optimum.deviance):
        lines.append(f"deviance {optimum.deviance:.6g}")
    if optimum.variance_function is not None:
        lines.append(
            "t and intervals on Satterthwaite's df, errors widened for the variance function"
        )
    elif optimum.calibration is not None:
        lines.append(
            f"t and intervals on {optimum.interval_df:g} df, errors widened as in least squares"
        )
    criteria = f"AIC {fit.aic:.2f}   BIC {fit.bic:.2f}"
    return [*lines, f"log-likelihood {optimum.log_likelihood:.2f}   {criteria}"]


def _sum_of_squares(optimum: Optimum) -> str:
    rss = sum(optimum.sums_of_squares)
    explained = f"R-squared {optimum.r_squared:.4f}"
    if not optimum.scale_is_known:
        return f"sigma {_sigmas(optimum)}   rss {rss:.6g}   {explained}"
    reduced = rss / optimum.residual_df if optimum.residual_df > 0 else math.nan
    return f"chi-square {rss:.6g}   per df {reduced:.4g}   {explained}"


def _sigmas(optimum: Optimum) -> str:
    sigmas = optimum.sigmas
    if len(sigmas) == 1:
        return f"{sigmas[0]:.4g}"
    pairs = zip(sigmas, optimum.response_names, strict=True)
    return listing(f"{sigma:.4g} for {name}" for sigma, name in pairs)

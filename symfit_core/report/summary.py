"""The printed summary of a fit."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.estimators.mixture.optimum import MixtureOptimum
from symfit_core.graph.printing import text
from symfit_core.inference.trust import verdict
from symfit_core.report.notebook import page
from symfit_core.support.errors import listing
from symfit_core.support.table import aligned, shortlist, significant

if TYPE_CHECKING:
    from symfit_core.api.results.fit import Fit
    from symfit_core.estimators.optimum import Optimum

_MOST_EQUATIONS = 60
_WIDTH = 88


class Report(str):
    """Text that a prompt shows as it is, and a notebook as HTML."""

    html: Callable[[], str]

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html()


def summary(fit: Fit, optimum: Optimum) -> Report:
    """The model, the estimates, the statistics and the notes."""
    definition, method = optimum.definition, optimum.method
    details = [textwrap.shorten(line, 400) for line in definition.equations[:_MOST_EQUATIONS]]
    if (unseen := len(definition.equations) - _MOST_EQUATIONS) > 0:
        details.append(f"... {unseen:,} more equations")
    if isinstance(definition, LikelihoodDefinition):
        roles = [pair for roles in definition.roles for pair in roles if pair[0] != "density"]
        details += [f"  {role}: {text(node, 70)}" for role, node in roles]
    details.append(
        f"parameters: {listing(fit.model.params)}; columns: "
        f"{listing(fit.model.predictors) or 'none'}"
    )
    estimates, statistics = _estimates(fit, optimum), _statistics(fit, optimum)
    tables = (
        [fit.selection]
        if isinstance(optimum, MixtureOptimum) and len(optimum.selection) > 1
        else []
    )
    notes = [f"Note: {note}" for note in (*fit.notes, verdict(optimum)) if note]

    lines = [method, *(f"  {textwrap.shorten(line, 400)}" for line in definition.texts)]
    lines += [*(f"  {line}" for line in details), "", *aligned(estimates), "", *statistics]
    lines += [f"\n{table!r}" for table in tables]
    lines += ["\n" + textwrap.fill(note, _WIDTH, subsequent_indent="      ") for note in notes]
    report = Report("\n".join(lines))
    report.html = partial(page, method, definition, details, estimates, statistics, tables, notes)
    return report


def _estimates(fit: Fit, optimum: Optimum) -> list[list[str]]:
    letter = "z" if optimum.degrees == math.inf else "t"
    rows = [["", "estimate", "std. error", letter, f"P(>|{letter}|)", ""]]
    remarks = dict.fromkeys(fit.at_bound, "at bound") | dict.fromkeys(
        fit.unidentifiable, "undetermined"
    )
    remarks |= dict.fromkeys(optimum.fixed_names, "fixed")
    params, errors, p_values = fit.params, fit.stderr, fit.p_values
    names = shortlist(params, remarks)
    for name in names:
        value, error, p = params[name], errors[name], p_values[name]
        statistic = fit._wald_statistics[name]
        usable = 0 < error < math.inf and not math.isnan(statistic)
        estimate = significant(value, error)
        test = [f"{statistic:.3g}", f"{p:.2g}" if p > 1e-16 else "<1e-16"] if usable else ["", ""]
        shown = "" if remarks.get(name) == "fixed" else f"{error:.4g}"
        rows.append([name, estimate, shown, *test, remarks.get(name, "")])
    if len(params) > len(names):
        rows.append([f"... {len(params) - len(names):,} more in .params", "", "", "", "", ""])
    return rows


def _statistics(fit: Fit, optimum: Optimum) -> list[str]:
    sigmas = fit.sigma if isinstance(fit.sigma, dict) else {"": fit.sigma}
    scale = listing(f"{value:.4g}" + f" for {name}" * bool(name) for name, value in sigmas.items())
    lines = [f"observations {fit.n:,}   residual df {fit.df_resid:,}   iterations {fit.iterations}"]
    if optimum.options.loss:
        return [*lines, f"robust scale {scale}"]
    if optimum.definition.is_likelihood:
        lines += [] if math.isnan(fit.deviance) else [f"deviance {fit.deviance:.6g}"]
        if optimum.variance_function is not None:
            lines.append(
                "t and intervals on Satterthwaite's df, errors widened for the variance function"
            )
        elif optimum.calibration is not None:
            lines.append(
                f"t and intervals on {optimum.degrees:g} df, errors widened as in least squares"
            )
    elif optimum.scale_is_known:
        reduced = fit.rss / fit.df_resid if fit.df_resid > 0 else math.nan
        lines.append(f"chi-square {fit.rss:.6g}   per df {reduced:.4g}   R-squared {fit.r2:.4f}")
    else:
        lines.append(f"sigma {scale}   rss {fit.rss:.6g}   R-squared {fit.r2:.4f}")
    return [*lines, f"log-likelihood {fit.loglik:.2f}   AIC {fit.aic:.2f}   BIC {fit.bic:.2f}"]

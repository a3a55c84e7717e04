"""A model's programs, gathered for the back end that writes Python source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import cache_from_source
from pathlib import Path
from typing import TypeGuard

import numpy as np

from symfit_core.backends.source.kernels import ArrayProgram
from symfit_core.backends.source.module import Model, Part, module_source
from symfit_core.compiler.term import Term
from symfit_core.estimators.likelihood.definition import LikelihoodDefinition
from symfit_core.graph.node import INFINITY, NAN, ONE, ZERO, Node, symbol, total, walk
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.graph.program import Program
from symfit_core.language.statement import CONDITION, INTEGER
from symfit_core.problem.constants import INVERSE_SCALE, ROUNDING_WIDTH
from symfit_core.problem.dataset import SIGMA
from symfit_core.problem.definition import Definition
from symfit_core.problem.plan import Shape
from symfit_core.support.errors import ModelError

# A likelihood's exact Hessian has a line for each pair of parameters, and numba takes a minute to
# compile this many.
MOST_LIKELIHOOD_PARAMETERS = 50
# A parameter's sign is tried at so many random points.
_SIGN_TRIALS = 16


def write_module(definition: Definition, path: Path) -> None:
    """Write the model's module to a file, and delete the bytecode of what was there.

    Python would take that bytecode for current if the file kept its size and its second.
    """
    path.write_text(source_of(definition), encoding="utf-8")
    for optimization in "", 1, 2:
        Path(cache_from_source(path, optimization=optimization)).unlink(missing_ok=True)


def source_of(definition: Definition) -> str:
    """The text of a Python module that evaluates and fits the model."""
    if definition.has_design:
        raise ModelError(
            "A model made by sf.lm cannot be exported. Write its terms out for sf.Model."
        )
    if definition.has_components:
        raise ModelError("A Mixture cannot be exported. Use Model.evaluate for its log-density.")
    if definition.equations:
        raise ModelError(
            "Differential equations cannot be exported. Use Model.evaluate for their solution."
        )
    model = _likelihood(definition) if _is_likelihood(definition) else _least_squares(definition)
    model = _with_premises(definition, model)
    return module_source(model._replace(even=_even_parameters(definition, model.parts)))


def _with_premises(definition: Definition, model: Model) -> Model:
    """The model with what it takes for granted, apart from the signs that its bounds keep."""
    columns = {name for own in definition.columns for name in own}
    for name in definition.params:
        if (name, CONDITION) in definition.premises:
            raise ModelError(
                f"The parameter {name!r} is used as a condition, which cannot be exported. "
                f"Compare it with something, as in (x > {name})."
            )
    return model._replace(
        assumptions=[pair for pair in definition.premises if pair[0] in columns],
        integers=[name for name in definition.params if (name, INTEGER) in definition.premises],
    )


def _even_parameters(definition: Definition, parts: Sequence[Part]) -> list[str]:
    """The parameters whose sign makes no difference at some random points, such as a peak's width.

    Integrals are left out. The exported fit confirms it on the data before it changes a sign.
    """
    random = np.random.default_rng(0)
    odd = set(definition.assumed_bounds)
    for k, part in enumerate(parts):
        program = part.arrays["value"].program
        integrals = {node: ZERO for node in walk(program.stored) if node.op == "callout"}
        roots = substitute(program.stored, integrals)
        point = {name: random.random(_SIGN_TRIALS) for name in program.uniforms + program.columns}
        free = definition.statements[k].symbols(definition.params)
        with np.errstate(all="ignore"):
            values = evaluate(roots, point)
            for name, (family, _) in zip(free, part.parameters, strict=True):
                mirrored = evaluate(roots, point | {name: -point[name]})
                if not np.isfinite(values).any() or not np.array_equal(values, mirrored, True):
                    odd.add(family)
    return [name for name in definition.params if name not in odd]


def _is_likelihood(definition: Definition) -> TypeGuard[LikelihoodDefinition]:
    """Whether the statements are distributions. Mixtures have been refused."""
    return definition.is_likelihood


def _least_squares(definition: Definition) -> Model:
    plan = definition.plan(Shape(tuple((*columns, SIGMA) for columns in definition.columns)))
    parts = [_squares_part(definition, k, term) for k, term in enumerate(plan.terms)]
    linear = [name for name in definition.params if name not in plan.nonlinear]
    return Model(
        definition.params,
        definition.assumed_bounds,
        parts,
        linear=linear if plan.nonlinear else (),
        switches=sorted(plan.switching),
    )


def _squares_part(definition: Definition, k: int, term: Term) -> Part:
    residual = _by_row(definition, k, _plain_residuals(term))
    arrays = {
        "value": ArrayProgram("residual_kernel", "The response minus the mean.", residual),
        **_derivatives(definition, k, "mean"),
    }
    rows = _specialised(term.rows(), {INVERSE_SCALE: ONE})
    text = definition.statements[k].text
    return Part(text, _parameters(definition, k), definition.columns[k], arrays, rows)


def _likelihood(definition: LikelihoodDefinition) -> Model:
    plan = definition.plan(definition.shape)
    parts = [_likelihood_part(definition, k, term) for k, term in enumerate(plan.terms)]
    return Model(
        definition.params,
        definition.assumed_bounds,
        parts,
        is_likelihood=True,
        has_corners=definition.has_kink,
    )


def _likelihood_part(definition: LikelihoodDefinition, k: int, term: Term) -> Part:
    if len(term.free) > MOST_LIKELIHOOD_PARAMETERS:
        raise ModelError(
            f"A distribution with {len(term.free)} parameters cannot be exported: the limit is "
            f"{MOST_LIKELIHOOD_PARAMETERS}. Use per-level parameters, as in a[group]."
        )
    value = definition.derivatives(k, list(term.free), 0, "analytic")[()]
    squares = total(residual * residual for residual in _plain_residuals(term))
    if any(node.op == "callout" for node in walk([squares])):
        # The mean has no closed form, and may not exist.
        squares = NAN
    arrays = {
        "value": ArrayProgram(
            "log_density_kernel", "The log-density.", _by_row(definition, k, [value])
        ),
        **_derivatives(definition, k, "log-density"),
        "summary": ArrayProgram(
            "_summary",
            "The log-density, the squared residual and the response.",
            _by_row(definition, k, [value, squares, term.response]),
            shape=(3,),
            indices=[(0,), (1,), (2,)],
        ),
    }
    constants = {INVERSE_SCALE: ONE}
    sums = None
    if not definition.has_kink:
        constants[ROUNDING_WIDTH] = ZERO
        sums = _specialised(term.sums(), constants)
        # The last sum screens for overdispersion, which the exported fit does not report.
        sums = replace(sums, summed=sums.summed[:-1])
    places = {symbol(name): j for j, name in enumerate(term.free)}
    law = definition.laws[k][0]
    low, high = law.support
    is_restricted = law.discrete or low is not -INFINITY or high is not INFINITY
    return Part(
        definition.statements[k].text,
        _parameters(definition, k),
        definition.columns[k],
        arrays,
        _specialised(term.rows(), constants),
        sums,
        advice=f" It takes {law.describe_support()}." if is_restricted else "",
        ends=(places.get(low), places.get(high)),
    )


def _plain_residuals(term: Term) -> Sequence[Node]:
    """Each response minus its mean: every third output of the term's `residuals`."""
    return term.residuals().stored[2::3]


def _parameters(definition: Definition, k: int) -> list[tuple[str, str | None]]:
    """For each unknown of statement k, its parameter and the column of its levels, if any."""
    statement = definition.statements[k]
    levels = {name: (level.family, level.column) for name, level in statement.levels.items()}
    return [levels.get(name, (name, None)) for name in statement.symbols(definition.params)]


def _by_row(definition: Definition, k: int, stored: Sequence[Node]) -> Program:
    """A program of statement k that reads its per-level parameters as further columns."""
    statement = definition.statements[k]
    free = statement.symbols(definition.params)
    uniforms = tuple(name for name in free if name not in statement.levels)
    levels = tuple(name for name in free if name in statement.levels)
    return Program(uniforms, definition.columns[k] + levels, stored=tuple(stored))


def _derivatives(definition: Definition, k: int, subject: str) -> dict[str, ArrayProgram]:
    """The programs for the first and second derivatives of what `Model.evaluate` gives."""
    free = definition.statements[k].symbols(definition.params)
    entries = definition.derivatives(k, free, 2, "analytic")
    arrays = {}
    for order, key, adjective in (1, "jacobian", "first"), (2, "hessian", "second"):
        indices = [index for index in entries if len(index) == order]
        arrays[key] = ArrayProgram(
            f"{key}_kernel",
            f"The {adjective} derivatives of the {subject} by the parameters.",
            _by_row(definition, k, [entries[index] for index in indices]),
            shape=(len(free),) * order,
            indices=indices,
        )
    return arrays


def _specialised(program: Program, constants: Mapping[str, Node]) -> Program:
    """A program with values in place of some of its uniforms."""
    values = {symbol(name): value for name, value in constants.items()}
    return replace(
        program,
        uniforms=tuple(name for name in program.uniforms if name not in constants),
        summed=tuple(substitute(program.summed, values)),
        stored=tuple(substitute(program.stored, values)),
    )

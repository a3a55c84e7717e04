"""A model's programs and the fixed parts in `templates/`, put together as one Python module."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from symfit_core.backends.source import step
from symfit_core.backends.source.kernels import ArrayProgram, array_kernel, block_kernel
from symfit_core.backends.source.printer import Printer, function, literal, tuple_of
from symfit_core.graph.program import Program

# The fit takes so many rows at a time, which stay in the cache. It is no power of 2, whose slots
# would compete for the same cache lines.
_BLOCK_ROWS = 288
# An integral is taken once for each block, so with one the blocks are longer.
_INTEGRATED_BLOCK_ROWS = 16 * _BLOCK_ROWS
_CHECKSUM_DIGITS = 16


class Part(NamedTuple):
    """One statement, as the module needs it."""

    text: str
    # For each of its unknowns, the parameter and the column of its levels, if it has any.
    parameters: Sequence[tuple[str, str | None]]
    # The user's numeric columns.
    columns: Sequence[str]
    # The kernels that Python calls, by their keys in the module's table of statements.
    arrays: Mapping[str, ArrayProgram]
    # The programs of the fit, which all begin with the sums of the cost, the squared responses
    # and the columns. `rows` stores [J r], and `sums`, for a likelihood, adds up its exact Hessian.
    rows: Program
    sums: Program | None = None
    # What to tell a user whose model is not finite at the start.
    advice: str = "Give another start."
    # For each end of a distribution's support, which of the `parameters` it is, if any.
    ends: tuple[int | None, int | None] = (None, None)


class Model(NamedTuple):
    """All that a module is written from."""

    params: Sequence[str]
    # The (low, high) that sympy's assumptions set on some parameters.
    bounds: Mapping[str, tuple[float, float]]
    parts: Sequence[Part]
    # The parameters that move a condition in a mean, and so put a corner or a jump in it.
    switches: Sequence[str] = ()
    is_likelihood: bool = False
    # Whether the log-density has a corner, which the last uniform of the fit's programs rounds off.
    has_corners: bool = False


def module_source(model: Model) -> str:
    """The text of the module. Raises a ModelError for an operation that this back end lacks."""
    printer = Printer()
    has_levels = any(by is not None for part in model.parts for _, by in part.parameters)
    suffixes = [f"_{k}" for k in range(len(model.parts))] if len(model.parts) > 1 else [""]
    kernels = [
        array_kernel(printer, array.name + suffix, array)
        for part, suffix in zip(model.parts, suffixes, strict=True)
        for array in part.arrays.values()
    ]
    blocks = _block_kernels(printer, model, suffixes)
    if has_levels or len(model.params) > step.MOST_UNROLLED_UNKNOWNS:
        solver = [*step.rules_for_loops(printer), _template("looped_step")]
    else:
        solver = [step.unrolled_step(printer, len(model.params))]
    sections = [
        *kernels,
        _tables(model, suffixes),
        _template("inputs"),
        _template("levels" if has_levels else "no_levels"),
        *map(_template, ["likelihood"] if model.is_likelihood else ["least_squares", "hard_fits"]),
        _template("descent"),
        _constants(model, "quadrature" in printer.templates),
        *blocks,
        *step.step_control(printer),
        *solver,
        *map(_template, sorted(printer.templates)),
        *printer.helpers,
    ]
    body = "\n\n\n".join(sections)
    checksum = hashlib.sha256(body.encode()).hexdigest()[:_CHECKSUM_DIGITS]
    return f"{_template('header').replace('$CHECKSUM', checksum)}\n\n\n{body}\n"


def _template(name: str) -> str:
    folder = resources.files(__package__).joinpath("templates")
    return folder.joinpath(f"{name}.txt").read_text("ascii").rstrip()


def _tables(model: Model, suffixes: Sequence[str]) -> str:
    """The parameters, their bounds and the statements, for the module's Python functions."""
    bounds = (
        f"{name!a}: ({literal(low)}, {literal(high)})" for name, (low, high) in model.bounds.items()
    )
    lines = [f"PARAMS = {list(model.params)!a}", f"BOUNDS = {{{', '.join(bounds)}}}"]
    if not model.is_likelihood:
        lines.append(f"SWITCHES = {list(model.switches)!a}")
    lines.append("STATEMENTS = [")
    for part, suffix in zip(model.parts, suffixes, strict=True):
        fields = {
            "text": ascii(part.text),
            "parameters": ascii(list(part.parameters)),
            "columns": ascii(list(part.columns)),
            **{key: array.name + suffix for key, array in part.arrays.items()},
            "advice": ascii(part.advice),
        }
        if model.is_likelihood:
            fields["ends"] = str(part.ends)
        lines += ["    {", *(f'        "{key}": {text},' for key, text in fields.items()), "    },"]
    return "\n".join([*lines, "]"])


def _input_slots(model: Model) -> int:
    """How many slots of a block hold columns."""
    return max(len(part.rows.columns) for part in model.parts)


def _constants(model: Model, has_integrals: bool) -> str:
    """What the compiled loop needs to know of the model."""
    parts = []
    first_column = 0
    for part in model.parts:
        size = len(part.parameters)
        layers = len(part.rows.stored) // (size + 1)
        parts.append(str((first_column, len(part.rows.columns), size, layers)))
        first_column += len(part.rows.columns)
    programs = [one for part in model.parts for one in (part.rows, part.sums) if one is not None]
    outputs = max(len(program.summed + program.stored) for program in programs)
    lines = [
        f"_IS_LIKELIHOOD = {model.is_likelihood}",
        f"_HAS_CORNERS = {model.has_corners}",
        f"_MOST_PARAMETERS = {max(len(part.parameters) for part in model.parts)}",
        "# For each statement: its first column, and how many columns, parameters and layers.",
        f"_PARTS = {tuple_of(parts)}",
        "# A block has slots of _BLOCK rows each: first for the columns, then for the outputs.",
        f"_BLOCK = {_INTEGRATED_BLOCK_ROWS if has_integrals else _BLOCK_ROWS}",
        f"_INPUT_SLOTS = {_input_slots(model)}",
        f"_SLOTS = {_input_slots(model) + outputs}",
    ]
    return "\n".join(lines)


def _block_kernels(printer: Printer, model: Model, suffixes: Sequence[str]) -> list[str]:
    """The kernels of the fit, and `_fill`, which chooses among them."""
    leading = "Each row's cost, squared response and check, then"
    summaries = {
        "_rows": f"{leading} each layer of [J r].",
        "_sums": f"{leading} the upper triangle of [-Hessian score].",
    }
    kernels = []
    choices = []
    for k, (part, suffix) in enumerate(zip(model.parts, suffixes, strict=True)):
        cases = [("_rows", part.rows, f"statement == {k}")]
        if part.sums is not None:
            cases.insert(0, ("_sums", part.sums, f"statement == {k} and is_exact"))
        for stem, program, condition in cases:
            name = stem + suffix
            kernels.append(
                block_kernel(printer, name, summaries[stem], program, _input_slots(model))
            )
            choices += [f"if {condition}:", f"    return {name}(params, block, rows)"]
    header = "_fill(statement, is_exact, params, block, rows)"
    summary = "Compute a statement's outputs for the first rows of a block."
    return [*kernels, function("_helper(inline=True)", header, summary, choices)]

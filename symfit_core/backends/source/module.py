"""A model's programs and the fixed parts in `templates/`, put together as one Python module."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symfit_core.backends.source import step
from symfit_core.backends.source.kernels import ArrayProgram, array_kernel, block_kernel
from symfit_core.backends.source.printer import Printer, function, literal, tuple_of
from symfit_core.backends.source.template import template
from symfit_core.graph.program import Program

# The fit takes so many rows at a time, which stay in the cache. It is no power of 2, whose slots
# would compete for the same cache lines.
_BLOCK_ROWS = 288
# An integral is taken once for each block, so with one the blocks are longer.
_INTEGRATED_BLOCK_ROWS = 16 * _BLOCK_ROWS
_CHECKSUM_DIGITS = 16
_HEADING_WIDTH = 100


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
    # What to tell a user about the responses that a distribution allows.
    advice: str = ""
    # For each end of a distribution's support, which of the `parameters` it is, if any.
    ends: tuple[int | None, int | None] = (None, None)


class Model(NamedTuple):
    """All that a module is written from."""

    params: Sequence[str]
    # The (low, high) that sympy's assumptions set on some parameters.
    bounds: Mapping[str, tuple[float, float]]
    parts: Sequence[Part]
    # Pairs of a column and what the model takes for granted about it, such as "nonnegative".
    assumptions: Sequence[tuple[str, str]] = ()
    # The parameters that sympy takes for integers, and those whose sign seems not to matter.
    integers: Sequence[str] = ()
    even: Sequence[str] = ()
    # The parameters in which a mean is linear, if it has others too.
    linear: Sequence[str] = ()
    # The parameters that move a condition in a mean, and so put a corner or a jump in it.
    switches: Sequence[str] = ()
    is_likelihood: bool = False
    # Whether the log-density has a corner, which the last uniform of the fit's programs rounds off.
    has_corners: bool = False


def module_source(model: Model) -> str:
    """The text of the module. Raises a ModelError for an operation that this back end lacks."""
    features = _features(model)
    words = _words(model)

    def fixed(*names: str) -> list[str]:
        return [template(name, features, words) for name in names]

    printer = Printer()
    suffixes = [f"_{k}" for k in range(len(model.parts))] if features["several"] else [""]
    kernels = [
        array_kernel(printer, array.name + suffix, array, part.text)
        for part, suffix in zip(model.parts, suffixes, strict=True)
        for array in part.arrays.values()
    ]
    blocks = _block_kernels(printer, model, suffixes)
    if features["levels"] or len(model.params) > step.MOST_UNROLLED_UNKNOWNS:
        solver = [*step.rules_for_loops(printer), *fixed("looped_step")]
    else:
        solver = [step.unrolled_step(printer, len(model.params))]
    fit = ["likelihood"] if model.is_likelihood else ["least_squares", "hard_fits"]
    sections = {
        "The model": [*kernels, _tables(model, suffixes, features)],
        "The functions to call": fixed("public"),
        "Machinery: reading the arguments": fixed(
            "inputs", "layout", "levels" if features["levels"] else "no_levels"
        ),
        "Machinery: the fit and its result": fixed("results", *fit),
        "Machinery: a compiled pass over the data": [
            *fixed("compiling"),
            _constants(model, "quadrature" in printer.templates),
            *blocks,
            *fixed("passes"),
        ],
        "Machinery: the compiled descent": [
            *step.step_control(printer, model.is_likelihood),
            *fixed("descent"),
            *solver,
        ],
        "Machinery: the model's functions, in forms that numba can run on several rows at once": [
            *fixed(*sorted(printer.templates)),
            *printer.helpers,
        ],
    }
    body = _under_headings(sections)
    words["CHECKSUM"] = hashlib.sha256(body.encode()).hexdigest()[:_CHECKSUM_DIGITS]
    return "\n\n\n".join([*fixed("header"), body]) + "\n"


def _features(model: Model) -> dict[str, bool]:
    """What the templates' `#if` lines may ask of the model."""
    has_levels = any(by is not None for part in model.parts for _, by in part.parameters)
    return {
        "likelihood": model.is_likelihood,
        "newton": model.is_likelihood and not model.has_corners,
        "corners": model.has_corners,
        "ends": any(part.ends != (None, None) for part in model.parts),
        "switches": bool(model.switches),
        "separable": bool(model.linear),
        "even": bool(model.even),
        "signs": bool(model.bounds),
        "integers": bool(model.integers),
        "assumptions": bool(model.assumptions),
        "levels": has_levels,
        "several": len(model.parts) > 1,
        # Whether a kernel's parameters are other than the unknowns of the fit.
        "scattered": has_levels or len(model.parts) > 1,
    }


def _words(model: Model) -> dict[str, str]:
    """What is differentiated, and the last argument of a pass over the data."""
    if not model.is_likelihood:
        return {"SUBJECT": "mean", "VARIANT": "fun"}
    return {"SUBJECT": "log-density", "VARIANT": "smoothing" if model.has_corners else "is_exact"}


def _under_headings(sections: Mapping[str, Sequence[str]]) -> str:
    """The pieces of code, with a numbered heading over each section that has any."""
    rule = "# ".ljust(_HEADING_WIDTH, "=")
    pieces = []
    for number, (title, section) in enumerate(sections.items(), 1):
        if section:
            pieces += [f"{rule}\n# {number}. {title}\n{rule}", *section]
    return "\n\n\n".join(pieces)


def _tables(model: Model, suffixes: Sequence[str], features: Mapping[str, bool]) -> str:
    """The parameters, what is known of them, and the statements, for the Python functions."""
    lines = [f"PARAMS = {list(model.params)!a}"]
    if model.bounds:
        bounds = (
            f"{name!a}: ({literal(low)}, {literal(high)})"
            for name, (low, high) in model.bounds.items()
        )
        lines.append(f"BOUNDS = {{{', '.join(bounds)}}}")
    lists = [
        ("LINEAR", model.linear, "The mean is linear in these."),
        ("EVEN", model.even, "Their signs may make no difference."),
        ("SWITCHES", model.switches, "These move a corner or a jump."),
        ("INTEGERS", model.integers, "By their sympy assumptions."),
        ("ASSUMPTIONS", model.assumptions, "About the columns."),
    ]
    lines += [f"{name} = {list(items)!a}  # {remark}" for name, items, remark in lists if items]
    lines.append("STATEMENTS = [")
    for part, suffix in zip(model.parts, suffixes, strict=True):
        fields = {
            "text": ascii(part.text),
            "parameters": ascii(list(part.parameters)),
            "columns": ascii(list(part.columns)),
            **{key: array.name + suffix for key, array in part.arrays.items()},
        }
        if model.is_likelihood:
            fields["advice"] = ascii(part.advice)
        if features["ends"]:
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
    flag = "" if model.parts[0].sums is None else "is_exact, "
    header = f"_fill(statement, {flag}params, block, rows)"
    summary = "Compute a statement's outputs for the first rows of a block."
    return [*kernels, function("_helper(inline=True)", header, summary, choices)]

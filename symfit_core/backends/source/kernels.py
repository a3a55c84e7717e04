"""Programs as numba functions with a loop over rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symfit_core.backends.source.printer import Printer, function, identifiers, tuple_of
from symfit_core.compiler.vector_math import next_lower_power
from symfit_core.graph.node import ONE, ZERO, Node, make, rewrite, symbols_in, walk
from symfit_core.graph.program import Program


class ArrayProgram(NamedTuple):
    """A program whose stored outputs fill an array of one `shape` for each row."""

    # The name and the docstring of its function.
    name: str
    summary: str
    program: Program
    shape: tuple[int, ...] = ()
    # The index of each output in the array, which is symmetric, and 0 elsewhere.
    indices: Sequence[tuple[int, ...]] = ((),)


def array_kernel(printer: Printer, name: str, array: ArrayProgram, statement: str) -> str:
    """A function of the uniforms and each column, which checks their lengths and gives an array.

    The text of its `statement` is shown in its docstring.
    """
    program = array.program
    words = identifiers([*program.uniforms, *program.columns])
    columns = [f"{words[column]}_rows" for column in program.columns]
    outputs = {
        index: node
        for index, node in zip(array.indices, program.stored, strict=True)
        if node is not ZERO
    }
    code = printer.code(list(outputs.values()), words, program.columns)
    stores = []
    for index, result in zip(outputs, code.results, strict=True):
        mirrored = dict.fromkeys([index, index[::-1]])
        targets = [f"out[{', '.join(['i', *map(str, one)])}]" for one in mirrored]
        stores.append(" = ".join([*targets, result]))

    used = set(symbols_in(outputs.values()))
    loads = {column: f"np.float64({words[column]}_rows[i])" for column in program.columns}
    uniforms = {name: f"np.float64(params[{j}])" for j, name in enumerate(program.uniforms)}
    faults = [f"len(params) != {len(uniforms)}", *(f"len({one}) != rows" for one in columns[1:])]
    body = [
        f"rows = len({columns[0]})",
        f"if {' or '.join(faults)}:",
        f'    raise ValueError("{name} takes {len(uniforms)} params, and columns of one length.")',
        f"out = np.zeros({tuple_of(['rows', *map(str, array.shape)]) if array.shape else 'rows'})",
        *_assigned(uniforms, words, used),
        *code.before,
        *_loop([*_assigned(loads, words, used), *code.inside, *stores]),
        "return out",
    ]
    # Users' text must not end the docstring.
    shown = statement.encode("unicode_escape").decode("ascii").replace('"', '\\"')
    summary = f"{array.summary}\n\n    {shown}\n    "
    return function("_compiled", f"{name}(params, {', '.join(columns)})", summary, body)


def block_kernel(printer: Printer, name: str, summary: str, program: Program, first: int) -> str:
    """A function that reads some rows from a block of memory, and writes their outputs into it.

    The block has slots of `_BLOCK` doubles. The columns come first. From the slot `first` on come
    the terms of the sums, and then the stored outputs. With such fixed distances, numba can see
    that they do not overlap, and runs the loop on vectors.
    """
    words = identifiers([*program.uniforms, *program.columns])
    roots = _with_shared_powers([*program.summed, *program.stored])
    code = printer.code(roots, words, program.columns, vector=True)
    used = set(symbols_in(roots))
    uniforms = {name: f"params[{j}]" for j, name in enumerate(program.uniforms)}
    loads = {column: f"block[{j}*_BLOCK + i]" for j, column in enumerate(program.columns)}
    stores = [f"block[{j}*_BLOCK + i] = {result}" for j, result in enumerate(code.results, first)]
    body = [
        *_assigned(uniforms, words, used),
        *code.before,
        *_loop([*_assigned(loads, words, used), *code.inside, *stores]),
    ]
    return function("_helper()", f"{name}(params, block, rows)", summary, body)


def _with_shared_powers(roots: Sequence[Node]) -> list[Node]:
    """The roots, with x**(n - 1) taken from x**n wherever they hold both."""
    present = set(walk(roots))

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op in ("pow", "pow1p") and node.args[1].op == "sub":
            exponent, less = node.args[1].args
            if less is ONE and make(node.op, node.args[0], exponent) in present:
                above = make(node.op, args[0], args[1].args[0])
                return next_lower_power(node.op, above, *args)
        return node.with_args(args)

    return rewrite(roots, rule)


def _assigned(sources: Mapping[str, str], words: Mapping[str, str], used: set[str]) -> list[str]:
    """A line for each symbol in use, which reads it from its source."""
    return [f"{words[name]} = {source}" for name, source in sources.items() if name in used]


def _loop(lines: Sequence[str]) -> list[str]:
    return ["for i in range(rows):", *(f"    {line}" for line in lines)] if lines else []

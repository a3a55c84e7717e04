"""Vector LLVM IR for a lowered program.

The graph has already shared and hoisted what it can, so the text goes to the code generator as it
is. Writing text, and running no optimiser, is what keeps a compilation to milliseconds.
"""

from __future__ import annotations

import struct
from typing import Protocol

from symfit_core.graph.callout import Link, calls_among
from symfit_core.graph.node import CONDITIONS, ONE, ZERO, Node, walk
from symfit_core.graph.operations import OPERATIONS
from symfit_core.graph.program import Program

_BINARY = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "mad": "fmuladd", "fma": "fma"}
# Uniform values are computed in the narrowest vectors, which keeps their selects free of branches.
_UNIFORM_LANES = 2
_DOUBLE_BITS = 64


class Linker(Protocol):
    """Finds the addresses of what a kernel calls."""

    def function(self, path: str) -> int:
        """The C function for an operation that has no vector form."""

    def link(self, call: list[Node]) -> Link:
        """The routine that computes some call-outs together."""


def module_text(program: Program, lanes: int, depth: int, linker: Linker) -> str:
    """The function `kernel`, taking `depth` vectors of `lanes` rows in each turn of its loop.

    It goes over the rows from `start` up to `stop`, and overwrites `sums`. Stored output k of row
    `start + i` goes to `stored[k*stride + i]`, and the last turn stores whole vectors.
    """
    return _Emitter(program, lanes, depth, linker).text()


def _vector(width: int, element: str = "double") -> str:
    return f"<{width} x {element}>"


def _literal(width: int, element: str, items: list[str] | str) -> str:
    """A constant vector, from an item for each lane or from one for all."""
    items = [items] * width if isinstance(items, str) else items
    return "<" + ", ".join(f"{element} {item}" for item in items) + ">"


def _element(node: Node) -> str:
    return "i1" if node.op in CONDITIONS or node.op == "sign_bit" else "double"


class _Emitter:
    """Writes one kernel. Methods that emit instructions give the register of the result."""

    def __init__(self, program: Program, lanes: int, depth: int, linker: Linker) -> None:
        self.program = program
        self.linker = linker
        self.lanes = lanes
        self.width = lanes * depth
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.block = "entry"
        self.count = 0
        # Each node's register, at the narrow width of uniform values and at the loop's width.
        self.narrow: dict[Node, str] = {}
        self.wide: dict[Node, str] = {}
        # For each call-out, all those that the same call computes; and their registers.
        self.calls: dict[Node, list[Node]] = {}
        self.called: dict[Node, str] = {}
        # How many rows remain, for a call-out. Before the loop it computes a single one.
        self.rows_left = "1"

    def emit(self, instruction: str) -> str:
        self.count += 1
        self.lines.append(f"  %v{self.count} = {instruction}")
        return f"%v{self.count}"

    def begin(self, block: str) -> None:
        self.block = block
        self.lines.append(f"{block}:")

    def text(self) -> str:
        program = self.program
        columns = frozenset(program.columns)
        # A lowered sum is a uniform coefficient times a core that varies by row.
        cores = list(
            dict.fromkeys(node.args[1] for node in program.summed if node.args[0] is not ZERO)
        )
        # A core that is a product goes into its sum by one fused instruction.
        products = [core.args if core.op == "mul" else (core,) for core in cores]
        factors = list(dict.fromkeys(factor for product in products for factor in product))
        nodes = walk([*factors, *program.stored, *(node.args[0] for node in program.summed)])
        varying = [node for node in nodes if not node.names.isdisjoint(columns)]

        self.calls = {node: call for call in calls_among(nodes) for node in call}

        self.begin("entry")
        self._uniform_part([node for node in nodes if node.names.isdisjoint(columns)])
        for node in [*(arg for user in varying for arg in user.args), *factors, *program.stored]:
            if node in self.narrow and node not in self.wide:
                self.wide[node] = self._widened(node)
        inputs = [node for node in varying if node.op == "symbol"]
        places = {name: i for i, name in enumerate(program.columns)}
        bases = [self._load("ptr", "%columns", places[node.name]) for node in inputs]
        totals = self._loop(inputs, bases, varying, factors, products)
        self._write_sums(dict(zip(cores, totals, strict=True)))
        bits = _DOUBLE_BITS * self.lanes
        return "\n".join(
            [
                "define void @kernel(ptr noalias %uniforms, ptr noalias %columns, i64 %start, "
                "i64 %stop, ptr noalias %sums, ptr noalias %stored, i64 %stride) #0 {",
                *self.lines,
                "  ret void\n}",
                *sorted(self.declarations),
                f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" }}',
                '!0 = !{!"branch_weights", i32 1, i32 1000}',
            ]
        )

    def _load(self, kind: str, base: str, index: int) -> str:
        pointer = self.emit(f"getelementptr {kind}, ptr {base}, i64 {index}")
        return self.emit(f"load {kind}, ptr {pointer}")

    def _splat(self, scalar: str, width: int, element: str = "double") -> str:
        kind = _vector(width, element)
        first = self.emit(f"insertelement {kind} poison, {element} {scalar}, i32 0")
        return self._shuffle(first, kind, [0] * width)

    def _shuffle(self, value: str, kind: str, lanes: list[int]) -> str:
        mask = _literal(len(lanes), "i32", [str(lane) for lane in lanes])
        return self.emit(
            f"shufflevector {kind} {value}, {kind} poison, <{len(lanes)} x i32> {mask}"
        )

    def _uniform_part(self, nodes: list[Node]) -> None:
        places = {name: i for i, name in enumerate(self.program.uniforms)}
        for node in nodes:
            if node.op == "symbol":
                scalar = self._load("double", "%uniforms", places[node.name])
                self.narrow[node] = self._splat(scalar, _UNIFORM_LANES)
            else:
                self.narrow[node] = self._operation(node, self.narrow, _UNIFORM_LANES, 1)

    def _widened(self, node: Node) -> str:
        if node.op in ("const", "bits"):
            return self._operation(node, {}, self.width, 0)
        kind = _vector(_UNIFORM_LANES, _element(node))
        return self._shuffle(self.narrow[node], kind, [0] * self.width)

    def _loop(
        self,
        inputs: list[Node],
        bases: list[str],
        varying: list[Node],
        factors: list[Node],
        products: list[tuple[Node, ...]],
    ) -> list[str]:
        """The loop over the rows, which gives a vector of partial sums for each product.

        One copy of the body serves the last, partial turn too: it only loads and adds masked.
        """
        native = _vector(self.lanes)
        entry = self.block
        self.lines.append("  br label %head")
        self.begin("head")
        self.lines.append(f"  %row = phi i64 [%start, %{entry}], [%next, %add]")
        for k in range(len(products)):
            self.lines.append(
                f"  %sum{k} = phi {native} [zeroinitializer, %{entry}], [%new{k}, %add]"
            )
        self.rows_left = self.emit("sub i64 %stop, %row")
        partial = self.emit(f"icmp slt i64 {self.rows_left}, {self.width}")
        self._load_columns(inputs, bases, partial)
        for node in varying:
            if node.op != "symbol":
                self.wide[node] = self._operation(node, self.wide, self.width, self.width)
        self._store_outputs()
        self._add_products(products, self._cleared(factors, partial))
        self.lines.append(f"  %next = add i64 %row, {self.width}")
        more = self.emit("icmp slt i64 %next, %stop")
        self.lines.append(f"  br i1 {more}, label %head, label %done")
        self.begin("done")
        return [f"%new{k}" for k in range(len(products))]

    def _load_columns(self, inputs: list[Node], bases: list[str], partial: str) -> None:
        """Load this turn's rows of each column, and none past the end. Begins the block `body`."""
        wide = _vector(self.width)
        pointers = [self.emit(f"getelementptr double, ptr {base}, i64 %row") for base in bases]
        self.lines.append(f"  br i1 {partial}, label %load_some, label %load_all, !prof !0")

        self.begin("load_all")
        whole = [self.emit(f"load {wide}, ptr {pointer}, align 8") for pointer in pointers]
        self.lines.append("  br label %body")

        self.begin("load_some")
        mask = self._mask()
        mask_kind = _vector(self.width, "i1")
        load = f"@llvm.masked.load.v{self.width}f64.p0"
        self.declarations.add(f"declare {wide} {load}(ptr, i32, {mask_kind}, {wide})")
        rest = f"i32 8, {mask_kind} {mask}, {wide} zeroinitializer"
        some = [self.emit(f"call {wide} {load}(ptr {pointer}, {rest})") for pointer in pointers]
        self.lines.append("  br label %body")

        self.begin("body")
        for node, a, b in zip(inputs, whole, some, strict=True):
            self.wide[node] = self.emit(f"phi {wide} [{a}, %load_all], [{b}, %load_some]")

    def _store_outputs(self) -> None:
        wide = _vector(self.width)
        offset = self.emit("sub i64 %row, %start")
        for node in self.program.stored:
            pointer = self.emit(f"getelementptr double, ptr %stored, i64 {offset}")
            self.lines.append(f"  store {wide} {self.wide[node]}, ptr {pointer}, align 8")
            offset = self.emit(f"add i64 {offset}, %stride")

    def _cleared(self, factors: list[Node], partial: str) -> dict[Node, str]:
        """The factors of the sums, with 0 in the lanes past the end. Begins the block `add`."""
        wide = _vector(self.width)
        body = self.block
        self.lines.append(f"  br i1 {partial}, label %clear, label %add, !prof !0")

        self.begin("clear")
        mask = f"{_vector(self.width, 'i1')} {self._mask()}"
        cleared = [
            self.emit(f"select {mask}, {wide} {self.wide[factor]}, {wide} zeroinitializer")
            for factor in factors
        ]
        self.lines.append("  br label %add")

        self.begin("add")
        return {
            factor: self.emit(f"phi {wide} [{self.wide[factor]}, %{body}], [{value}, %clear]")
            for factor, value in zip(factors, cleared, strict=True)
        }

    def _add_products(self, products: list[tuple[Node, ...]], factors: dict[Node, str]) -> None:
        """Add each product of one or two factors to its sum, a native vector at a time."""
        wide = _vector(self.width)
        native = _vector(self.lanes)
        pieces = {
            factor: [
                self._shuffle(value, wide, list(range(i, i + self.lanes)))
                for i in range(0, self.width, self.lanes)
            ]
            for factor, value in factors.items()
        }
        for k, product in enumerate(products):
            running = f"%sum{k}"
            for operands in zip(*(pieces[factor] for factor in product), strict=True):
                if len(operands) == 2:
                    running = self._intrinsic("fmuladd", [*operands, running], self.lanes)
                else:
                    running = self.emit(f"fadd {native} {running}, {operands[0]}")
            self.lines.append(f"  %new{k} = bitcast {native} {running} to {native}")

    def _mask(self) -> str:
        """Which lanes of this turn hold rows."""
        lanes = _literal(self.width, "i64", [str(lane) for lane in range(self.width)])
        limit = self._splat(self.rows_left, self.width, "i64")
        return self.emit(f"icmp slt {_vector(self.width, 'i64')} {lanes}, {limit}")

    def _write_sums(self, totals: dict[Node, str]) -> None:
        """Reduce each core's vector of partial sums, and store it times its coefficients."""
        native = _vector(self.lanes)
        reduce = f"@llvm.vector.reduce.fadd.v{self.lanes}f64"
        self.declarations.add(f"declare double {reduce}(double, {native})")
        scalars = {
            core: self.emit(f"call reassoc double {reduce}(double -0.0, {native} {total})")
            for core, total in totals.items()
        }
        for k, node in enumerate(self.program.summed):
            coefficient, core = node.args
            value = "0.0" if coefficient is ZERO else scalars[core]
            if coefficient not in (ZERO, ONE):
                kind = _vector(_UNIFORM_LANES)
                factor = self.emit(f"extractelement {kind} {self.narrow[coefficient]}, i32 0")
                value = self.emit(f"fmul double {value}, {factor}")
            self._store(value, "%sums", k)

    def _intrinsic(self, name: str, args: list[str], width: int) -> str:
        kind = _vector(width)
        function = f"@llvm.{name}.v{width}f64"
        self.declarations.add(f"declare {kind} {function}({', '.join([kind] * len(args))})")
        return self.emit(f"call {kind} {function}({', '.join(f'{kind} {arg}' for arg in args)})")

    def _operation(self, node: Node, registers: dict[Node, str], width: int, live: int) -> str:
        """A node from its arguments' registers. Only the first `live` lanes need be right."""
        op = node.op
        args = [registers[arg] for arg in node.args]
        kind = _vector(width)
        whole = _vector(width, "i64")
        truth = _vector(width, "i1")
        if op in ("const", "bits"):
            bits = node.bits if op == "bits" else int.from_bytes(struct.pack(">d", node.number))
            return _literal(width, "double", f"0x{bits:016X}")
        if op in _BINARY:
            return self.emit(f"{_BINARY[op]} {kind} {args[0]}, {args[1]}")
        if op in _INTRINSICS:
            return self._intrinsic(_INTRINSICS[op], args, width)
        if op == "neg":
            return self.emit(f"fneg {kind} {args[0]}")
        if op == "select":
            return self.emit(f"select {truth} {args[0]}, {kind} {args[1]}, {kind} {args[2]}")
        if op in ("and", "or"):
            return self.emit(f"{op} {truth} {args[0]}, {args[1]}")
        if op == "not":
            return self.emit(f"xor {truth} {args[0]}, {_literal(width, 'i1', 'true')}")
        if op == "unless":
            return self._rarely(str(node.value), args, width)
        if op.startswith("bits_") or op == "sign_bit":
            words = [self.emit(f"bitcast {kind} {arg} to {whole}") for arg in args]
            if op == "sign_bit":
                return self.emit(f"icmp slt {whole} {words[0]}, zeroinitializer")
            result = self.emit(f"{op.removeprefix('bits_')} {whole} {words[0]}, {words[1]}")
            return self.emit(f"bitcast {whole} {result} to {kind}")
        if op == "callout":
            if node not in self.called:
                self._call_out(self.calls[node], args, width)
            return self.called[node]
        return self._by_lane(str(OPERATIONS[op].numeric), args, width, live)

    def _rarely(self, name: str, args: list[str], width: int) -> str:
        """The fast value, except in lanes where the condition holds and the C library is asked."""
        condition, fast, *arguments = args
        kind = _vector(width)
        truth = _vector(width, "i1")
        before = self.block
        packed = self.emit(f"bitcast {truth} {condition} to i{width}")
        needed = self.emit(f"icmp ne i{width} {packed}, 0")
        rare = f"rare{self.count}"
        after = f"after{self.count}"
        self.lines.append(f"  br i1 {needed}, label %{rare}, label %{after}, !prof !0")
        self.begin(rare)
        if name == "frem":
            slow = self.emit(f"frem {kind} {', '.join(arguments)}")
        else:
            slow = self._intrinsic(name, arguments, width)
        mixed = self.emit(f"select {truth} {condition}, {kind} {slow}, {kind} {fast}")
        self.lines.append(f"  br label %{after}")
        self.begin(after)
        return self.emit(f"phi {kind} [{fast}, %{before}], [{mixed}, %{rare}]")

    def _call_out(self, call: list[Node], args: list[str], width: int) -> None:
        """One call of a routine, which gives each of its call-outs in every lane."""
        link = self.linker.link(call)
        kind = _vector(width)
        results = width * (max(link.places) + 1)
        inputs, out = self._spaces(width * len(args), results + link.work_space)
        for i, arg in enumerate(args):
            pointer = self.emit(f"getelementptr double, ptr {inputs}, i64 {i * width}")
            self.lines.append(f"  store {kind} {arg}, ptr {pointer}, align 8")
        counts = ", ".join(f"i64 {n}" for n in (*link.constants, self.rows_left, width))
        self.lines.append(
            f"  call void inttoptr (i64 {link.address} to ptr)({counts}, ptr {inputs}, ptr {out})"
        )
        for node, place in zip(call, link.places, strict=True):
            pointer = self.emit(f"getelementptr double, ptr {out}, i64 {place * width}")
            self.called[node] = self.emit(f"load {kind}, ptr {pointer}, align 8")

    def _spaces(self, *sizes: int) -> list[str]:
        """Room on the stack for so many doubles."""
        names = [f"%space{self.count}_{i}" for i in range(len(sizes))]
        pairs = zip(names, sizes, strict=True)
        # In the entry block, so that a loop does not allocate again and again.
        self.lines[1:1] = [f"  {name} = alloca double, i64 {size}" for name, size in pairs]
        return names

    def _store(self, scalar: str, base: str, index: int) -> None:
        pointer = self.emit(f"getelementptr double, ptr {base}, i64 {index}")
        self.lines.append(f"  store double {scalar}, ptr {pointer}")

    def _by_lane(self, path: str, args: list[str], width: int, live: int) -> str:
        """Call a scalar function of scipy.special in each live lane."""
        kind = _vector(width)
        function = f"inttoptr (i64 {self.linker.function(path)} to ptr)"
        result = "zeroinitializer"
        for lane in range(live):
            scalars = [self.emit(f"extractelement {kind} {arg}, i32 {lane}") for arg in args]
            # Cython's functions end with a flag, which skips the search for an override.
            operands = ", ".join([*(f"double {scalar}" for scalar in scalars), "i32 0"])
            value = self.emit(f"call double {function}({operands})")
            result = self.emit(f"insertelement {kind} {result}, double {value}, i32 {lane}")
        return result

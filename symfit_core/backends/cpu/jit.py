"""Machine code for a program, on the processor that numba is set to compile for."""

from __future__ import annotations

import ctypes
import importlib
import itertools
from array import array
from collections.abc import Mapping
from functools import cache, lru_cache

import llvmlite.binding as llvm
import numpy as np
from numba.extending import get_cython_function_address

from symfit_core.backends.cpu.llvm import module_text
from symfit_core.backends.cpu.lowering import lower
from symfit_core.graph.callout import INTEGRAL_WORK, SCALAR_WORK, CallOut, Link, calls_among
from symfit_core.graph.node import Node, walk
from symfit_core.graph.operations import OPERATIONS
from symfit_core.graph.program import PADDING, Program
from symfit_core.solvers.compiling import compiling
from symfit_core.solvers.native import WORD, address
from symfit_core.solvers.numba_internals import target_processor
from symfit_core.support.data import Array

_POINTER = ctypes.c_void_p
_INTEGER = ctypes.c_int64
# kernel(uniforms, columns, start, stop, sums, stored, stride)
_SIGNATURE = ctypes.CFUNCTYPE(
    None, _POINTER, _POINTER, _INTEGER, _INTEGER, _POINTER, _POINTER, _INTEGER
)
# A short loop body waits on its own results, so it gets two vectors at a time. A long one has
# enough to do meanwhile, and would only take twice as long to compile.
_LONGEST_DOUBLED_BODY = 150
# Python hears Ctrl-C only between two calls of a kernel, so each does no more work than this.
_WORK_AT_ONCE = 100 * INTEGRAL_WORK
# An engine takes as much memory as four kernels, and can free its kernels only all together.
_KERNELS_TO_AN_ENGINE = 8
# So many nodes of a vector loop make one unit of work for a row.
_NODES_TO_A_UNIT = 8
_SPECIAL = "scipy.special.cython_special"
_kernel_numbers = itertools.count()


@cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return target_processor()


def host_lanes() -> int:
    """How many doubles the processor's widest vectors hold."""
    _, listed = _processor()
    features = listed.split(",")
    if "+avx512f" in features:
        return 8
    return 4 if "+avx" in features else 2


def _new_machine() -> llvm.TargetMachine:
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=2, jit=True)


_shared_machine = cache(_new_machine)


@lru_cache(maxsize=1)
def _engine(generation: int) -> llvm.ExecutionEngine:
    """What holds the code of some kernels in memory, until the last of them has gone."""
    with llvm.parse_assembly("") as placeholder:
        engine = llvm.create_mcjit_compiler(placeholder, _new_machine())
        engine.remove_module(placeholder)
    return engine


def _loaded(text: str) -> tuple[llvm.ExecutionEngine, int]:
    """The machine code for a module of LLVM IR: what keeps it in memory, and its address.

    A code generator that has been used holds a megabyte, so one serves all kernels. A context keeps
    every constant that it has seen, so each module has its own. Only the object code is kept.
    """
    number = next(_kernel_numbers)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.get_function("kernel").name = name = f"kernel{number}"
        code = _shared_machine().emit_object(module)
    engine = _engine(number // _KERNELS_TO_AN_ENGINE)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine, int(engine.get_function_address(name))


@cache
def _c_function_address(path: str) -> int:
    """The real-valued C entry behind a function of scipy.special."""
    name = _c_function_name(path.rpartition(".")[2])
    return int(get_cython_function_address(_SPECIAL, name))


def _c_function_name(name: str) -> str:
    """The exported name of the overload that takes and returns doubles."""
    exported = importlib.import_module(_SPECIAL).__pyx_capi__
    overloads = [name, *(f"__pyx_fuse_{i}{name}" for i in range(3))]
    return next(key for key in overloads if '"double (double, ' in repr(exported.get(key)))


@lru_cache(maxsize=256)
def kernel_for(program: Program) -> Kernel:
    """A program's machine code. Recent ones are kept, so a model made again compiles nothing."""
    return Kernel(program)


CallOut.compiler = kernel_for


def _work(nodes: list[Node]) -> int:
    """A cautious measure of the time for some lowered nodes, in the units of `solvers.workload`."""
    among = set(nodes)
    operations = [OPERATIONS[node.op] for node in nodes if node.op in OPERATIONS]
    work = len(nodes) // _NODES_TO_A_UNIT + SCALAR_WORK * sum(
        "scipy" in str(one.numeric) for one in operations
    )
    for call in calls_among(nodes):
        work += call[0].callout.work(len(call), [arg in among for arg in call[0].args])
    return work


class Kernel:
    """A compiled program. Its code lives as long as this object.

    It is a `solvers.sums.Kernel`, which describes its attributes, and its own `Linker`.
    """

    def __init__(self, program: Program, lanes: int | None = None) -> None:
        self.program = program
        self._links: list[Link] = []
        lowered = lower(program)
        columns = frozenset(program.columns)
        nodes = walk([*lowered.summed, *lowered.stored])
        body = [node for node in nodes if not node.names.isdisjoint(columns)]
        self.row_work = _work(body)
        self.call_work = _work(nodes) - self.row_work
        self.integrates = self.row_work >= INTEGRAL_WORK
        self.uniform_count = len(program.uniforms)
        self.stored_count = len(program.stored)
        lanes = lanes or host_lanes()
        depth = 2 if len(body) <= _LONGEST_DOUBLED_BODY and 2 * lanes <= program.padding else 1
        # Linking imports modules, and a child that was forked meanwhile could never import them.
        with compiling():
            self._engine, self.address = _loaded(module_text(lowered, lanes, depth, self))
        self._call = _SIGNATURE(self.address)

    def function(self, path: str) -> int:
        """The C function for an operation that has no vector form."""
        return _c_function_address(path)

    def link(self, call: list[Node]) -> Link:
        """The routine that computes some call-outs together."""
        link = call[0].callout.link([node.callout for node in call], kernel_for)
        self._links.append(link)
        return link

    def stride(self, rows: int) -> int:
        """The room, in doubles, that one stored output of so many rows needs."""
        return -(-rows // PADDING) * PADDING

    def by_name(self, inputs: Mapping[str, Array | float], rows: int) -> tuple[Array, Array]:
        """Run on uniforms and contiguous columns: the sums, and a row for each stored output."""
        program = self.program
        uniforms = array("d", [float(inputs[name]) for name in program.uniforms])
        columns = array("q", [address(np.asarray(inputs[name])) for name in program.columns])
        tables = uniforms.buffer_info()[0], columns.buffer_info()[0]
        stride = self.stride(rows)
        stored = np.empty((len(program.stored), stride))
        # With a spare place the array is never empty, which `address` would be slow with.
        sums = np.zeros(len(program.summed) + 1)
        at_once = PADDING * (1 + _WORK_AT_ONCE // (PADDING * (1 + self.row_work)))
        for first in range(0, rows, at_once):
            some = np.zeros_like(sums) if first else sums
            last = min(first + at_once, rows)
            self._call(*tables, first, last, address(some), address(stored) + WORD * first, stride)
            if first:
                with np.errstate(all="ignore"):
                    sums += some
        return sums[:-1], stored[:, :rows]

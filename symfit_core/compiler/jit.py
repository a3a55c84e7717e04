"""Machine code for a program, on the processor that numba is set to compile for."""

from __future__ import annotations

import ctypes
import importlib
import itertools
from array import array
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import config
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from symfit_core.compiler.llvm import module_text
from symfit_core.compiler.lowering import lower
from symfit_core.compiler.program import PADDING, Program
from symfit_core.compiler.systems import (
    ELAPSED,
    Direction,
    System,
    programs,
    stay_positive,
    switched,
)
from symfit_core.graph.node import Node, walk
from symfit_core.solvers import trajectories
from symfit_core.solvers.collocation import (
    MOST_ROUGH_STEPS,
    MOST_STEPS,
    ROUGH_TOLERANCE,
    TOLERANCE,
    Equations,
    tableau,
)
from symfit_core.solvers.native import address
from symfit_core.solvers.quadrature import integrate, work_size

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_SIGNATURE = ctypes.CFUNCTYPE(
    None, _POINTER, _POINTER, _INTEGER, _INTEGER, _POINTER, _POINTER, _INTEGER
)
# A short loop body waits on its own results, so it gets two vectors at a time. A long one has
# enough to do meanwhile, and would only take twice as long to compile.
_LONGEST_DOUBLED_BODY = 150


@cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = config.CPU_NAME or llvm.get_host_cpu_name()  # type: ignore[attr-defined]
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    return name, get_host_cpu_features() if features is None else features


def host_lanes() -> int:
    """How many doubles the processor's widest vectors hold."""
    features = _processor()[1].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


@cache
def c_function_address(path: str) -> int:
    """The real-valued C entry behind a function of scipy.special."""
    module, name = "scipy.special.cython_special", path.rpartition(".")[2]
    return int(get_cython_function_address(module, c_function_name(name)))


def c_function_name(name: str) -> str:
    """The exported name of the overload that takes and returns doubles."""
    exported = importlib.import_module("scipy.special.cython_special").__pyx_capi__
    overloads = [name, *(f"__pyx_fuse_{i}{name}" for i in range(3))]
    return next(key for key in overloads if '"double (double, ' in repr(exported.get(key)))


@lru_cache(maxsize=256)
def kernel_for(program: Program) -> Kernel:
    """A program's machine code. Recent ones are kept, so a model made again compiles nothing."""
    return Kernel(program)


class Kernel:
    """A compiled program. Its code lives as long as this object."""

    def __init__(self, program: Program, lanes: int | None = None) -> None:
        self.program = program
        self._linked: list[Any] = []
        lowered, columns = lower(program), frozenset(program.columns)
        body = walk([*lowered.summed, *lowered.stored], skip=lambda n: n.names.isdisjoint(columns))
        lanes = lanes or host_lanes()
        depth = 2 if len(body) <= _LONGEST_DOUBLED_BODY and 2 * lanes <= program.padding else 1
        self.ir = module_text(lowered, lanes, depth, self)
        name, features = _processor()
        with global_compiler_lock:
            target = llvm.Target.from_triple(llvm.get_process_triple())
            machine = target.create_target_machine(name, features, opt=2, jit=True)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(self.ir), machine)
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("kernel")
        self._call = _SIGNATURE(self.address)

    def function(self, path: str) -> int:
        """The C function for an operation that has no vector form."""
        return c_function_address(path)

    def quadrature(self, integrand: Program) -> tuple[int, int, int]:
        """An integrand's kernel, the routine that integrates it, and how much space that needs."""
        self._linked.append(kernel := kernel_for(integrand))
        return kernel.address, integrate.address, work_size(len(integrand.stored) - 1)

    def states(self, family: list[Node]) -> tuple[int, ...]:
        """The routine that gives some states of one system, and its first arguments."""
        system = family[0].value[0]
        linked = _linked_system(system, frozenset(node.value[2] for node in family))
        places = [
            linked.directions.index(n.value[2]) * len(system.states) + n.value[1] for n in family
        ]
        wanted, memory = np.array([len(places), *places], np.int64), trajectories.stores()
        self._linked += [linked, wanted]
        first = ctypes.addressof(linked.equations), address(memory), len(memory), address(wanted)
        return trajectories.look_up.address, *first

    def by_name(
        self, inputs: Mapping[str, Any], rows: int
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Run over contiguous columns: the sums, and the stored outputs, one to a row."""
        stride = -(-rows // PADDING) * PADDING
        program = self.program
        values = array("d", [inputs[name] for name in program.uniforms])
        pointers = array("q", [address(inputs[name]) for name in program.columns])
        sums, stored = np.zeros(len(program.summed) + 1), np.empty((len(program.stored), stride))
        if rows:
            sources = values.buffer_info()[0], pointers.buffer_info()[0]
            self._call(*sources, 0, rows, address(sums), address(stored), stride)
        return sums[:-1], stored[:, :rows]


class _LinkedSystem:
    """The kernels of a system with some sensitivities, as the integrator takes them."""

    _numbers = itertools.count(1)

    def __init__(self, system: System, wanted: frozenset[Direction]) -> None:
        self.directions, *parts, entries = programs(
            system._replace(is_rough=False), wanted, trajectories.MOST_COMPONENTS
        )
        self._kernels = [kernel_for(part) if isinstance(part, Program) else None for part in parts]
        self._tables = [np.array([*one, 0], np.int64) for one in (entries, stay_positive(system))]
        self.equations = Equations(
            next(self._numbers),
            len(system.states),
            len(system.states) * len(self.directions),
            len(system.inputs),
            *((ROUGH_TOLERANCE, MOST_ROUGH_STEPS) if system.is_rough else (TOLERANCE, MOST_STEPS)),
            *(kernel.address if kernel else 0 for kernel in self._kernels),
            any(ELAPSED.names <= rate.names for rate in switched(system)[0]),
            len(entries),
            *map(address, (*self._tables, tableau())),
        )


_linked_system = lru_cache(maxsize=64)(_LinkedSystem)

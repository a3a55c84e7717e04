"""An objective's kernels on many curves at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symfit_core.backends.cpu.jit import Kernel
from symfit_core.compiler.lockstep import step_program
from symfit_core.compiler.term import TermProgram
from symfit_core.problem.objective import Objective
from symfit_core.problem.traits import FastPath, Trait
from symfit_core.solvers.batch_driver import BatchSolver
from symfit_core.support.data import Array, Codes

# The lockstep needs all sums from one quick, exact kernel, in the order of the unknowns. It sees
# an objective, and no options.
_LOCKSTEP = FastPath(
    options=(),
    traits=(
        Trait.SWITCHES,
        Trait.JUMPS,
        Trait.LIKELIHOOD,
        Trait.CORNER,
        Trait.VARYING_SUPPORT,
        Trait.MOVING_SUPPORT,
    ),
)


class Engine(BatchSolver):
    """A `BatchSolver` that takes its kernels, and by default its constants, from an objective."""

    objective: Objective

    def __init__(
        self,
        objective: Objective,
        columns: Sequence[Array],
        constants: Array | None = None,
        bounds: Array | None = None,
    ) -> None:
        if constants is None:
            constants = np.array(objective.constants)
        super().__init__(objective, columns, constants, bounds)

    @property
    def has_lockstep(self) -> bool:
        """Whether several fits can take their steps together, one in each vector lane."""
        return _LOCKSTEP.takes_traits(self.objective.traits)

    def lockstep_kernel(self) -> Kernel | None:
        """The kernel that steps several fits at once, if this objective can have one."""
        if not self.has_lockstep:
            return None
        plan, size = self.objective.plan, self.objective.layout.size
        program = step_program(size, plan.is_likelihood, self.bounds is not None)
        return plan.definition.kernel(program)

    def stored(
        self, program: TermProgram, curves: Codes, theta: Array, constants: Array | None = None
    ) -> Array:
        """What one of the term's programs stores, by output, then by fit, then by row."""
        return self.outputs(self.objective.plan.row_kernel(0, program), curves, theta, constants)

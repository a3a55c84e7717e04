"""Newton's method for the collocation equations of a stiff system.

In the eigenvectors of the tableau they fall apart into four complex systems, which are solved side
by side in the lanes of an octet. Each sensitivity has the same Jacobian as the states.
"""

from __future__ import annotations

import math

from symfit_core.solvers.native import Doubles, compiled, offset
from symfit_core.solvers.octets import (
    fused,
    imaginaries,
    load,
    minus,
    over,
    plus,
    reals,
    spread,
    store,
    swapped,
    times,
    transformed,
)
from symfit_core.solvers.radau import POINTS, Equations, Stages, Trajectory, evaluate, tableau_at

# The collocation point that is nearest the middle of a step.
_MIDDLE = 3


@compiled
def form_matrices(e: Equations, path: Trajectory, w: Stages, length: float) -> float:
    """Put I - length*eigenvalue*J into `w.inverse`, with the Jacobian J in the step's middle.

    Gives the stiffness: the step times a size of J that does not depend on the states' units.
    """
    n = e.states
    tableau = tableau_at(e.tableau, e)
    evaluate(e.jacobian, path, w, w.jacobian)
    for k in range(n * n):
        store(w.inverse, k, spread(0.0))
    for k in range(e.entry_count):
        entry = w.jacobian[POINTS * k + _MIDDLE]
        if abs(entry) < math.inf:
            scaled = times(spread(-length * entry), load(tableau.eigenvalues, 0))
            store(w.inverse, e.entries[k], scaled)
    size = 0.0
    for k in range(e.entry_count):
        mirrored = e.entries[k] % n * n + e.entries[k] // n
        size = max(size, abs(w.inverse[POINTS * e.entries[k]] * w.inverse[POINTS * mirrored]))
    for i in range(n):
        store(w.inverse, i * n + i, plus(load(w.inverse, i * n + i), load(tableau.unit, 0)))
    return math.sqrt(size) / abs(tableau.eigenvalues[0])


@compiled
def invert_matrices(e: Equations, matrix: Doubles) -> None:
    """Invert four complex matrices in place, by Gauss-Jordan elimination.

    Pivots need no search, as the eigenvalues are not real.
    """
    n = e.states
    conjugate = load(tableau_at(e.tableau, e).conjugate, 0)
    for k in range(n):
        pivot_row = offset(matrix, POINTS * k * n)
        pivot = load(pivot_row, k)
        squares = times(pivot, pivot)
        factor = over(times(pivot, conjugate), plus(squares, swapped(squares)))
        real, imaginary = reals(factor), times(imaginaries(factor), conjugate)
        for j in range(n):
            entry = load(pivot_row, j)
            store(pivot_row, j, minus(times(real, entry), times(imaginary, swapped(entry))))
        store(pivot_row, k, factor)
        for i in range(n):
            row = offset(matrix, POINTS * i * n)
            if i != k and row[POINTS * k] != 0.0:
                factor = load(row, k)
                real, imaginary = reals(factor), times(imaginaries(factor), conjugate)
                store(row, k, spread(0.0))
                for j in range(n):
                    entry = load(pivot_row, j)
                    rest = fused(imaginary, swapped(entry), load(row, j))
                    store(row, j, minus(rest, times(real, entry)))


@compiled
def precondition(e: Equations, w: Stages) -> None:
    """Turn the residuals of the collocation equations into Newton's corrections."""
    n = e.states
    tableau = tableau_at(e.tableau, e)
    conjugate = load(tableau.conjugate, 0)
    for c in range(e.size):
        store(w.rates, c, transformed(tableau.forward, offset(w.residuals, POINTS * c)))
    for direction in range(e.size // n):
        for i in range(n):
            real = imaginary = spread(0.0)
            for j in range(n):
                entry = load(w.inverse, i * n + j)
                value = load(w.rates, direction * n + j)
                real = fused(reals(entry), value, real)
                imaginary = fused(imaginaries(entry), value, imaginary)
            store(w.solved, direction * n + i, minus(real, times(conjugate, swapped(imaginary))))
    for c in range(e.size):
        store(w.residuals, c, transformed(tableau.backward, offset(w.solved, POINTS * c)))

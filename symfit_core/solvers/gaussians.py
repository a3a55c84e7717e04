"""Gaussian components of any dimension: their whitening, and the M-step in closed form."""

from __future__ import annotations

import math

from symfit_core.solvers.native import Doubles, compiled, offset
from symfit_core.solvers.state import MixtureProblem, MixtureSolver

# A response that the others explain but for this share of its variance lies in their span.
_SMALLEST_PIVOT = 1e-13
# A long move of the mean may cancel the whole variance, so this much of the move is left in it.
_RESERVE = 1e-12
# In `MixtureProblem.powers`, this marks a standard deviation in place of a variance.
_ROOT = 2.0


@compiled
def _slot(p: MixtureProblem, a: int, b: int) -> int:
    """The place of the covariance of responses a <= b, among a component's slots."""
    d = p.dimensions
    return d + a if p.diagonal else d + a * d - a * (a + 1) // 2 + b


@compiled
def _end(p: MixtureProblem, a: int) -> int:
    """Where the covariances of response a end."""
    return a + 1 if p.diagonal else p.dimensions


@compiled
def whiten(p: MixtureProblem, s: MixtureSolver) -> bool:
    """Set each component's uniforms at the trial point. False if a covariance is not positive.

    They are the means, the inverse of the covariance's upper Cholesky factor, and a constant.
    """
    d = p.dimensions
    root = s.root
    for j in range(p.count):
        sources = offset(p.sources, j * p.uniforms)
        own = offset(s.whitening, j * p.uniforms)
        constant = math.log(s.trial[p.size - p.count + j]) - 0.5 * d * math.log(2 * math.pi)
        for a in range(d):
            own[a] = s.trial[sources[a]]
            for b in range(a, _end(p, a)):
                source = sources[_slot(p, a, b)]
                entry = s.trial[source]
                entry = whole = entry * abs(entry) if p.powers[source] == _ROOT else entry
                if not p.diagonal:
                    for c in range(a):
                        entry -= root[c * d + a] * root[c * d + b]
                if a == b and not entry > _SMALLEST_PIVOT * abs(whole):
                    return False
                root[a * d + b] = math.sqrt(entry) if a == b else entry / root[a * d + a]
            constant -= math.log(root[a * d + a])
        for a in range(d):
            for b in range(a, _end(p, a)):
                entry = 1.0 if a == b else 0.0
                for c in range(a, b):
                    entry -= own[_slot(p, a, c)] * root[c * d + b]
                own[_slot(p, a, b)] = entry / root[b * d + b]
        own[p.uniforms - 1] = constant
    return True


@compiled
def _product(d: int, left: Doubles, right: Doubles, result: Doubles) -> None:
    """Set `result` to `left` times the transpose of `right`. All are d by d."""
    for a in range(d):
        for b in range(d):
            entry = 0.0
            for c in range(d):
                entry += left[a * d + c] * right[b * d + c]
            result[a * d + b] = entry


@compiled
def maximise_gaussians(p: MixtureProblem, s: MixtureSolver) -> None:
    """The score and the M-step, from the moments about the trial point's means.

    An unknown that stands in several slots, as a tied or spherical variance does, pools them.
    """
    d = p.dimensions
    pooled = s.spare
    precision = s.precision
    excess = s.excess
    half = s.root
    for i in range(p.size):
        s.trial_score[i] = s.trial_update[i] = s.trial_norms[i] = pooled[i] = 0.0
    for j in range(p.count):
        sources = offset(p.sources, j * p.uniforms)
        own = offset(s.whitening, j * p.uniforms)
        rows = s.answer[j * p.sums]
        moments = offset(s.answer, j * p.sums + 1)
        for i in range(d * d):
            excess[i] = half[i] = 0.0
        for a in range(d):
            s.trial_update[sources[a]] = moments[a] / rows
            for b in range(a, _end(p, a)):
                slot = _slot(p, a, b)
                i = sources[slot]
                half[a * d + b] = own[slot]
                entry = s.trial[i] * s.trial[i] if p.powers[i] == _ROOT else s.trial[i]
                excess[a * d + b] = excess[b * d + a] = moments[slot] - rows * entry
                mean_move = (1 - _RESERVE) * moments[a] * moments[b] / rows
                s.trial_update[i] += moments[slot] - mean_move
                pooled[i] += rows
        # The score of the covariance is precision * excess * precision.
        _product(d, half, half, precision)
        _product(d, precision, excess, half)
        _product(d, half, precision, excess)
        for a in range(d):
            s.trial_norms[sources[a]] = math.sqrt(rows * precision[a * d + a])
            for b in range(d):
                s.trial_score[sources[a]] += precision[a * d + b] * moments[b]
            for b in range(a, _end(p, a)):
                i = sources[_slot(p, a, b)]
                slope = 2.0 * s.trial[i] if p.powers[i] == _ROOT else 1.0
                s.trial_score[i] += excess[a * d + b] * slope * (0.5 if a == b else 1.0)
    for i in range(p.size):
        if pooled[i] > 0.0:
            value = s.trial_update[i] / pooled[i]
            if p.powers[i] == _ROOT:
                value = math.sqrt(max(value, 0.0))
            s.trial_update[i] = value - s.trial[i]

"""The numbers that kernels read but the solver does not move, and their places in one array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

# The symbol by which a term multiplies its residuals. Each statement has a value of its own.
INVERSE_SCALE = "\0inverse scale"
# The coefficient of AR(1) errors.
PHI = "\0phi"
# What users call it among the estimates.
PHI_NAME = "ar1.phi"
# The width over which a likelihood's corners and edges are rounded off; 0 leaves them sharp.
ROUNDING_WIDTH = "\0rounding width"


class ConstantPlaces:
    """The order of the constants: fixed parameters, inverse scales, phi and the rounding width."""

    def __init__(self, fixed: tuple[str, ...], statements: int) -> None:
        self.fixed = fixed
        self.inverse_scales = range(len(fixed), len(fixed) + statements)
        self.phi = self.inverse_scales.stop
        self.rounding_width = self.phi + 1
        # For each statement, the place of each constant that its term may read, by its symbol.
        self.by_term = [
            {
                **{name: place for place, name in enumerate(fixed)},
                INVERSE_SCALE: inverse_scale,
                PHI: self.phi,
                ROUNDING_WIDTH: self.rounding_width,
            }
            for inverse_scale in self.inverse_scales
        ]

    def initial(self, fixed: Mapping[str, float], scales: Sequence[float] = ()) -> list[float]:
        """All constants in order. The scales are 1 unless given; phi and the width are 0."""
        inverse_scales = [1 / scale for scale in scales] or [1.0] * len(self.inverse_scales)
        return [*map(fixed.__getitem__, self.fixed), *inverse_scales, 0.0, 0.0]

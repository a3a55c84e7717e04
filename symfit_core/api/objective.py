"""What `Model.objective` returns: a fit's cost as a function, for other optimisers and samplers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.backends.cpu.jitted import Jitted, known_to_numba
from symfit_core.estimators.estimator import Estimator
from symfit_core.execution.single import checked_options
from symfit_core.problem.cost import Cost
from symfit_core.problem.experiments import doubts_about_experiments
from symfit_core.problem.options import Options
from symfit_core.problem.physical import without_units
from symfit_core.problem.read_rows import mistyped_levels
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, ByName, Data, Number, holds_units, is_name
from symfit_core.support.data.vectors import FLOAT
from symfit_core.support.errors import ModelError, listing, warn

if TYPE_CHECKING:
    from scipy.optimize import Bounds

# The values of the free parameters: in the order of `names`, or by name.
Theta = ArrayLike | ByName[Number]


@known_to_numba
class CompiledObjective:
    """The weighted sum of squares, or -2 log L with its constants, as a function of `theta`.

    `Model.objective` makes one. `theta` holds the free parameters in the order of `names`. Every
    method takes it as an array, a list, a mapping such as `Fit.params`, or as separate arguments.
    An objective has its own copy of the data. It can be pickled, and called by several threads.
    """

    # For iminuit: the value rises by 1 at one standard error.
    errordef = 1.0
    # This keeps iminuit from taking up `hessian` unasked. Where that has a negative diagonal, its
    # version 2.33 goes on to call a function that it was never given.
    has_hessian = False

    def __init__(self, cost: Cost) -> None:
        self._cost = cost
        self._shape = (cost.size,)

    def __reduce__(self) -> tuple[type[CompiledObjective], tuple[Cost]]:
        return CompiledObjective, (self._cost,)

    def __repr__(self) -> str:
        return f"<CompiledObjective of {listing(self.names)}>"

    @property
    def names(self) -> tuple[str, ...]:
        """The free parameters, levels included, in the order of `Fit.params`.

        A mixture's last free weight is not among them: it is 1 less the other weights.
        """
        return self._cost.parameters.names

    @property
    def start(self) -> Array:
        """The `start` option as a theta, with NaN where it gave no value."""
        return self._cost.parameters.start.copy()

    @property
    def bounds(self) -> Bounds:
        """The bounds of theta, as `scipy.optimize` takes them. Outside, the value is infinite."""
        from scipy.optimize import Bounds

        return Bounds(self._cost.parameters.lower.copy(), self._cost.parameters.upper.copy())

    @property
    def _parameters(self) -> dict[str, tuple[float, float] | None]:
        """The names and their limits, under the name by which iminuit looks for them.

        Given an array, iminuit renames a lone parameter x0, and then fails to set its limits under
        the old name. It passes over None, so that stands for no limits.
        """
        parameters = self._cost.parameters
        limits = zip(parameters.lower.tolist(), parameters.upper.tolist(), strict=True)
        return {
            name: None if pair == (-np.inf, np.inf) else pair
            for name, pair in zip(parameters.names, limits, strict=True)
        }

    def __call__(self, theta: Theta, *rest: float) -> float:
        """The value. It is infinite where the model is not defined, and outside the bounds."""
        return self._cost.value(self._checked(theta, rest))

    def gradient(self, theta: Theta, *rest: float) -> Array:
        """The exact derivatives of the value. They are NaN where the value is infinite."""
        return self._cost.value_and_gradient(self._checked(theta, rest))[1:]

    def value_and_gradient(self, theta: Theta, *rest: float) -> tuple[float, Array]:
        """Both from one pass over the rows, as `scipy.optimize.minimize` takes with `jac=True`."""
        found = self._cost.value_and_gradient(self._checked(theta, rest))
        return found.item(0), found[1:]

    def hessian(self, theta: Theta, *rest: float) -> Array:
        """The exact second derivatives of the value. They are 0 where the value is infinite."""
        return self._cost.hessian(self._checked(theta, rest))

    def residuals(self, theta: Theta, *rest: float) -> Array:
        """For least squares, the weighted responses less means, whose squares sum to the value.

        The rows are in the order of the data, and those of several statements follow one another.
        """
        return self._cost.residuals(self._checked(theta, rest))

    def jacobian(self, theta: Theta, *rest: float) -> Array:
        """The derivatives of `residuals`: a row for each residual, and a column for each name."""
        return self._cost.jacobian(self._checked(theta, rest))

    def vector(self, theta: Theta) -> Array:
        """theta as a new array in the order of `names`, as from `Fit.params`."""
        return self._checked(theta, ()).copy()

    @cached_property
    def jitted(self) -> Jitted:
        """`jitted(theta, gradient)` gives the value and fills `gradient`, also within `@njit`."""
        return Jitted(self._cost)

    def _checked(self, theta: object, rest: tuple[float, ...]) -> Array:
        """theta as a float64 vector of the right length. Nothing else may reach the kernels."""
        if rest:
            return self._converted((theta, *rest))
        if type(theta) is np.ndarray and theta.dtype is FLOAT and theta.shape == self._shape:
            return theta
        return self._converted(theta)

    def _converted(self, theta: object) -> Array:
        if holds_units(theta):
            raise ModelError("theta has units. Give plain numbers, in the units of fit.params.")
        if _is_by_name(theta):
            return self._cost.parameters.vector(dict(theta))
        try:
            values = np.asarray(theta)
        except ValueError:  # It is ragged.
            values = np.array(None)
        if values.dtype.kind not in "fiu" or np.ma.is_masked(theta):
            raise ModelError(f"theta is {theta!r}, but must hold real numbers.")
        if values.ndim > 1 or values.size != self._cost.size:
            raise ModelError(
                f"theta has shape {values.shape}, but must have {self._cost.size} entries: "
                f"one for each of {listing(self.names)}."
            )
        return values.astype(FLOAT, copy=False).ravel()


def _is_by_name(theta: object) -> TypeGuard[ByName[Number]]:
    """Whether it is a mapping, or a pandas Series whose index holds names."""
    return isinstance(theta, Mapping) or (
        hasattr(theta, "keys") and any(map(is_name, theta.keys()))
    )


def objective_of(estimator: Estimator, data: Data, options: Options) -> CompiledObjective:
    """See `Model.objective`."""
    definition = estimator.definition
    data, options = without_units(definition, data, options)
    options = checked_options(estimator, data, options, warn)
    if options.penalty is not None:
        raise ModelError(
            "An objective takes no penalty, whose strength and scaling a fit works out for itself. "
            "Add your own to the value, as in objective(theta) + strength*(theta @ theta)."
        )
    if options.derivatives != "analytic":
        raise ModelError(
            f"An objective's derivatives are exact, so derivatives={options.derivatives!r} does "
            "not apply. For differences, leave the gradient out when you call the optimiser."
        )
    dataset = estimator.observe(data, options)
    dataset = dataset.with_rows([rows.copied() for rows in dataset.rows])
    for rows in dataset.rows:
        rows.check_finite()
    estimator.check_responses(dataset)
    cost = estimator.make_cost(dataset, options)
    for text in mistyped_levels(definition, dataset):
        warn(text)
    for text in doubts_about_experiments(definition, dataset):
        warn(text)
    return CompiledObjective(cost)

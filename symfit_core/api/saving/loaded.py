"""The optimum of a fit that was read from a file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Generic

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.api.saving.encoding import Record
from symfit_core.estimators import statistics
from symfit_core.estimators.calibration import Calibration
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.mixture.estimator import ExpectationMaximisation
from symfit_core.estimators.mixture.fitted import FittedMixture, SelectionRow
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.estimators.mixture.setting import Setting, set_up
from symfit_core.estimators.notes import Note
from symfit_core.estimators.optimum import Extra, Optimum
from symfit_core.estimators.variance_function import VarianceFunction
from symfit_core.problem.constants import PHI_NAME
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.layout import Layout
from symfit_core.problem.objective import RowFit
from symfit_core.problem.options import Options
from symfit_core.problem.plan import Shape
from symfit_core.problem.sampling import Sampling
from symfit_core.solvers.driver import Bounds
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Matrix
from symfit_core.support.data.kinds import Value
from symfit_core.support.errors import ConvergenceError, DataError


class _Statistic(Generic[Value]):
    """A member that is one field of the file's statistics."""

    def __init__(self, field: str) -> None:
        self.field = field

    def __get__(self, loaded: LoadedOptimum, owner: type) -> Value:
        return loaded.record["statistics"][self.field]


class LoadedOptimum(Optimum):
    """An optimum that answers from a file's `record`. What needs the rows is fitted anew."""

    rank = _Statistic[int]("rank")
    observations = _Statistic[float]("observations")
    iterations = _Statistic[int]("iterations")
    log_likelihood = _Statistic[float]("log_likelihood")
    parameter_count = _Statistic[int]("estimated")
    scale_is_known = _Statistic[bool]("scale_is_known")
    sigmas = _Statistic[list[float]]("sigmas")
    noise_scales = _Statistic[list[float]]("noise_scales")
    r_squared = _Statistic[float]("explained")
    has_intercept = _Statistic[bool]("has_intercept")
    deviance = _Statistic[float]("deviance")
    response_names = _Statistic[list[str]]("response_names")
    fixed_names = _Statistic[list[str]]("fixed_names")
    is_quadratic = _Statistic[bool]("is_quadratic")
    sums_of_squares = _Statistic[list[float]]("sums_of_squares")

    def __init__(
        self,
        estimator: Estimator,
        record: Record,
        options: Options,
        dataset: Dataset,
        is_complete: bool,
    ) -> None:
        self.estimator = estimator
        self.record = record
        self._options = options
        self._dataset = dataset
        # Whether the file has the rows, and not only two that stand for their range.
        self.is_complete = is_complete
        self.recorded_verdict = record.get("verdict") or ""

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__()
        state.pop("restored", None)
        return state

    @property
    def options(self) -> Options:
        """The options of the fit, without those that have a value for each row."""
        return self._options

    @property
    def dataset(self) -> Dataset:
        """The rows, or those that stand for their range."""
        return self._dataset

    @property
    def sampling(self) -> tuple[Sampling, ...]:
        """For each statement of a likelihood, how its responses were observed."""
        return self._dataset.sampling

    @property
    def method(self) -> str:
        """The estimator in words, as it was."""
        return str(self.record.get("method"))

    @cached_property
    def layout(self) -> Layout:
        """The names of the unknowns."""
        columns = tuple(self.definition.columns)
        shape = Shape(columns, tuple(self.record["constant"]), dense=self.record["dense"])
        return Layout(self.definition.plan(shape), self._dataset.labels)

    @cached_property
    def _free_names(self) -> list[str]:
        """The names that are no constants, in the order of the file's vectors."""
        return [name for name in self.record["params"] if self.index[name] >= 0]

    def _places(self, names: Sequence[str]) -> Codes:
        return np.array([self.index[name] for name in names], np.intp)

    def _placed(self, values: ArrayLike) -> Array:
        """A vector or a matrix of the file, with its first axis in the order of `point`."""
        placed = np.zeros((self.layout.size + len(self.extras), *np.shape(values)[1:]))
        placed[self._places(self._free_names)] = values
        return placed

    def _placed_root(self, root: Array | Record) -> Matrix:
        """`_placed` for a root of a covariance, which may be sparse."""
        if not isinstance(root, dict):
            return self._placed(root)
        from scipy.sparse import csr_array

        rows, columns = root["shape"]
        # An unknown that a design leaves out takes an empty last row.
        starts = np.append(root["starts"], root["starts"][-1])
        matrix = csr_array((root["values"], root["columns"], starts), (rows + 1, columns))
        return matrix[self._placed(np.arange(1, rows + 1)).astype(np.intp) - 1]

    @cached_property
    def point(self) -> Array:
        """The unknowns, then the extras."""
        return self._placed([self.record["params"][name] for name in self._free_names])

    @cached_property
    def point_errors(self) -> Array:
        """The standard errors of `point`."""
        return self._placed([self.record["stderr"][name] for name in self._free_names])

    @cached_property
    def root(self) -> Matrix:
        """A root of the covariance of `point`."""
        return self._placed_root(self.record["root"])

    @property
    def theta(self) -> Array:
        """The estimates of the unknowns."""
        return self.point[: self.layout.size]

    @property
    def errors(self) -> Array:
        """The standard errors of the unknowns."""
        return self.point_errors[: self.layout.size]

    def unknowns_root(self) -> Matrix:
        """A root of the covariance of the unknowns."""
        return self.root[: self.layout.size]

    @property
    def extras(self) -> Mapping[str, Extra]:
        """The coefficient of AR(1) errors, if the fit has them."""
        if self.options.correlation is None:
            return {}
        return {PHI_NAME: Extra(self.record["params"][PHI_NAME], self.record["stderr"][PHI_NAME])}

    @property
    def constants(self) -> Sequence[float]:
        """The fixed parameters that are no unknowns."""
        return [self.record["params"][name] for name in self.record["constant"]]

    @property
    def at_bound(self) -> Codes:
        """The unknowns that ended at a bound."""
        return self._places(self.record["at_bound"])

    @property
    def undetermined(self) -> Codes:
        """The unknowns that the data do not determine."""
        return self._places(self.record["undetermined"])

    @property
    def null_direction(self) -> Array | None:
        """A change in the unknowns that leaves the fit as it is, if there is one."""
        direction = self.record["flat"]
        return None if direction is None else self._placed(direction)[: self.layout.size]

    @property
    def divergent(self) -> Codes:
        """The undetermined unknowns that no null direction explains, such as one that ran off."""
        return self._places(self.record["lost"])

    @cached_property
    def calibration(self) -> Calibration | None:
        """The calibration of normal errors. A file without one keeps the z intervals of its fit."""
        if (record := self.record.get("calibration")) is None:
            return None
        return Calibration(record["degrees"], self._placed_root(record["root"]))

    @cached_property
    def variance_function(self) -> VarianceFunction | None:
        """What gives each quantity its own degrees of freedom, if the scale differs among rows."""
        if (record := self.record.get("calibration", {}).get("variance_function")) is None:
            return None
        rank = len(record["bias"])
        whitener = self._placed(record["whitener"])
        scale = record["scale"].reshape(rank, rank, rank)
        return VarianceFunction(whitener, scale, record["bias"], record["inflation"])

    def notes(self) -> Iterator[Note]:
        """The remarks on it, as they were."""
        return (Note(*note) for note in self.record["notes"])

    def verified_rows(self) -> list[Rows]:
        """The file's rows, which nothing else can change, and so need no check.

        If it was saved without data, they are only two that stand for each predictor's range.
        """
        return self._dataset.rows

    def rows_in_memory(self) -> list[Rows]:
        """The rows themselves. It is an error if the file lacks them."""
        if not self.is_complete:
            raise DataError(
                "This needs the rows, but the fit was saved without them. Save it with "
                'fit.save(path, data=True); or for an interval, pass method="wald".'
            )
        return self._dataset.rows

    @property
    def limits(self) -> Bounds:
        """The bounds of the unknowns."""
        return self.restored.limits

    @property
    def row_fits(self) -> list[RowFit]:
        """For each response, its fitted values and residuals."""
        return self.restored.row_fits

    def pearson_residuals(self) -> list[Array]:
        """The residuals over their standard deviations."""
        return self.restored.pearson_residuals()

    def deviance_residuals(self) -> list[Array]:
        """The signed roots of the rows' deviances."""
        return self.restored.deviance_residuals()

    @cached_property
    def restored(self) -> Optimum:
        """The fit made again from the saved estimates, or failing that as it was first made."""
        tables = self.rows_in_memory()
        start = {name: self.record["params"][name] for name in self._free_names}
        for options in (self.options._replace(start=start, search=False), self.options):
            # Each try gets rows of its own, since a robust fit leaves its scale in them.
            dataset = self._dataset.with_rows([replace(rows) for rows in tables])
            with suppress(ConvergenceError, DataError):
                found = self._refitted(dataset, options)
                if self._agrees_with(found):
                    self._overwrite(found)
                    return found
        raise DataError("The saved rows no longer lead to the saved estimates. Fit them again.")

    def _refitted(self, dataset: Dataset, options: Options) -> Optimum:
        return self.estimator.estimate(dataset, options)

    def _agrees_with(self, found: Optimum) -> bool:
        """Whether a new fit has the saved estimates, as nearly as two runs to one optimum do."""
        own = self._places(self._free_names)
        theirs = [found.index[name] for name in self._free_names]
        differ = statistics.differ(found.point[theirs], self.point[own], self.point_errors[own])
        return not differ.any()

    def _overwrite(self, found: Optimum) -> None:
        """Give a new fit the saved estimates and calibration, so that both answer alike."""
        theirs = [found.index[name] for name in self._free_names]
        found.point[theirs] = self.point[self._places(self._free_names)]
        found.theta[:] = found.point[: len(found.theta)]
        vars(found).update(calibration=self.calibration, variance_function=self.variance_function)


class LoadedMixture(LoadedOptimum):
    """A loaded optimum that has components, and can classify new rows without its own."""

    estimator: ExpectationMaximisation

    @cached_property
    def layout(self) -> MixtureLayout:
        """The names of the unknowns."""
        return MixtureLayout(self.estimator.definition, self.record["k"], self._dataset.labels)

    @cached_property
    def _setting(self) -> Setting:
        return set_up(self.layout, self._dataset, self.options._replace(start=None))[0]

    @property
    def mixture(self) -> FittedMixture:
        """The components, and the classification of rows by them."""
        selection = [SelectionRow(*one) for one in self.record["selection"]]
        return FittedMixture(self, self._setting, selection)

    def _refitted(self, dataset: Dataset, options: Options) -> Optimum:
        return self.estimator.solve(*set_up(self.layout, dataset, options), dataset, options)

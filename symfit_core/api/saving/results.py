"""A result as plain data, and the result that answers from such data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from symfit_core.estimators import statistics
from symfit_core.estimators.calibration import Calibration
from symfit_core.estimators.estimator import Estimator
from symfit_core.estimators.mixture.estimator import ExpectationMaximisation
from symfit_core.estimators.mixture.fitted import Candidate
from symfit_core.estimators.mixture.layout import MixtureLayout
from symfit_core.estimators.mixture.optimum import MixtureOptimum
from symfit_core.estimators.mixture.setting import set_up
from symfit_core.estimators.optimum import Extra, Note, Optimum
from symfit_core.estimators.variance_function import VarianceFunction
from symfit_core.inference.trust import verdict
from symfit_core.problem.constants import PHI_NAME
from symfit_core.problem.dataset import Dataset, Rows
from symfit_core.problem.layout import Layout
from symfit_core.problem.options import Options
from symfit_core.problem.plan import Shape
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes
from symfit_core.support.errors import ConvergenceError, DataError, ModelError

_STATISTICS = (
    "rank", "observations", "iterations", "log_likelihood", "estimated", "scale_is_known", "sigmas",
    "noise_scales", "explained", "has_intercept", "deviance", "response_names", "fixed_names",
    "is_quadratic",
)  # fmt: skip
_MARKED = "lost", "undetermined", "at_bound"


def layout_record(result: Optimum) -> dict[str, Any]:
    """The estimates by name, and what decides the order of the unknowns."""
    return {
        "params": result.named(result.point, result.constants),
        "constant": result.layout.constant_names,
        "dense": result.layout.is_dense,
    }


def result_record(result: Optimum) -> dict[str, Any]:
    """All that is known without the rows. Vectors, and the root's rows, follow the free names."""
    places = np.array([i for i in result.index.values() if i >= 0], np.intp)
    flat = result.flat
    squares = [math.nan]
    with suppress(ModelError):  # A mixture on a cluster has none.
        squares = result.sums_of_squares
    record: dict[str, Any] = layout_record(result) | {
        "stderr": result.named(result.point_errors, [0.0] * len(result.constants)),
        "root": _root_record(result.root[places]),
        "flat": None if flat is None else np.append(flat, 0)[places],
        "statistics": {name: getattr(result, name) for name in _STATISTICS}
        | {"sums_of_squares": squares},
        "notes": list(result.notes()),
        "method": result.method,
        "verdict": verdict(result),
        **{name: result.names_of(getattr(result, name)) for name in _MARKED},
    }
    if result.calibration is not None:
        degrees, root = result.calibration
        record["calibration"] = {"degrees": degrees, "root": _root_record(root[places])}
        if (function := result.variance_function) is not None:
            record["calibration"]["variance_function"] = function._asdict() | {
                "whitener": function.whitener[places],
                "scale": np.concatenate(function.scale),
            }
    if isinstance(result, MixtureOptimum):
        record |= {"k": result.layout.k, "selection": result.selection}
    return record


def _root_record(root: Any) -> Any:
    if isinstance(root, np.ndarray):
        return root
    return {
        "shape": root.shape,
        "starts": root.indptr,
        "columns": root.indices,
        "values": root.data,
    }


def _stored(name: str) -> Any:
    return property(lambda self: self.record["statistics"][name])


def _marked(name: str) -> Any:
    return property(lambda self: np.array([self.index[n] for n in self.record[name]], np.intp))


class Saved(Optimum):
    """It gives the saved numbers. What needs the rows comes from a fit that begins at them."""

    record: Mapping[str, Any]
    table: Dataset
    is_complete: bool

    def __init__(
        self,
        estimator: Estimator,
        record: Mapping[str, Any],
        options: Options,
        dataset: Dataset,
        is_complete: bool,
    ) -> None:
        vars(self).update(
            estimator=estimator,
            record=record,
            _options=options,
            table=dataset,
            is_complete=is_complete,
            recorded_verdict=record.get("verdict") or "",
        )

    options = property(lambda self: self._options)
    dataset = property(lambda self: self.table)
    sampling = property(lambda self: self.table.sampling)
    (
        rank, observations, iterations, log_likelihood, estimated, scale_is_known, sigmas,
        noise_scales, explained, has_intercept, deviance, response_names, fixed_names,
        is_quadratic, sums_of_squares,
    ) = map(_stored, (*_STATISTICS, "sums_of_squares"))  # fmt: skip
    lost, undetermined, at_bound = map(_marked, _MARKED)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "with_rows"
        }

    @property
    def method(self) -> str:
        """The estimator in words, as it was."""
        return str(self.record.get("method"))

    @cached_property
    def layout(self) -> Layout:
        """The names of the unknowns."""
        fixed, dense = tuple(self.record["constant"]), self.record["dense"]
        plan = self.definition.plan(Shape(tuple(self.definition.columns), fixed, dense=dense))
        return Layout(plan, self.table.labels)

    @cached_property
    def _free(self) -> tuple[list[str], Codes]:
        """The names that are no constants, in the order of the file, and their places."""
        names = [name for name in self.record["params"] if self.index[name] >= 0]
        return names, np.array([self.index[name] for name in names], np.intp)

    def _placed(self, values: Any) -> Array:
        placed = np.zeros((self.layout.size + len(self.extras), *np.shape(values)[1:]))
        placed[self._free[1]] = values
        return placed

    @cached_property
    def point(self) -> Array:
        """The unknowns, then phi if there is one."""
        return self._placed([self.record["params"][name] for name in self._free[0]])

    @cached_property
    def point_errors(self) -> Array:
        """Their standard errors."""
        return self._placed([self.record["stderr"][name] for name in self._free[0]])

    @cached_property
    def root(self) -> Any:
        """A root of their covariance."""
        return self._placed_root(self.record["root"])

    @cached_property
    def calibration(self) -> Calibration | None:
        """That of normal errors. A file that has none keeps the z intervals of its fit."""
        record = self.record.get("calibration")
        return record and Calibration(record["degrees"], self._placed_root(record["root"]))

    @cached_property
    def variance_function(self) -> VarianceFunction | None:
        """What gives each quantity its own degrees of freedom."""
        if (record := self.record.get("calibration", {}).get("variance_function")) is None:
            return None
        rank = len(record["bias"])
        whitener, scale = self._placed(record["whitener"]), record["scale"].reshape([rank] * 3)
        return VarianceFunction(whitener, scale, record["bias"], record["inflation"])

    def _placed_root(self, root: Any) -> Any:
        if not isinstance(root, dict):
            return self._placed(root)
        from scipy.sparse import csr_array

        # An unknown that a design leaves out takes an empty last row.
        starts, (rows, columns) = np.append(root["starts"], root["starts"][-1]), root["shape"]
        matrix = csr_array((root["values"], root["columns"], starts), (rows + 1, columns))
        return matrix[self._placed(np.arange(1, rows + 1)).astype(np.intp) - 1]

    theta = property(lambda self: self.point[: self.layout.size])
    errors = property(lambda self: self.point_errors[: self.layout.size])
    limits = property(lambda self: self.with_rows.limits)
    by_row = property(lambda self: self.with_rows.by_row)

    @property
    def extras(self) -> Mapping[str, Extra]:
        """The coefficient of AR(1) errors, if the fit has them."""
        names = [PHI_NAME] if self.options.correlation else []
        return {n: Extra(self.record["params"][n], self.record["stderr"][n]) for n in names}

    @property
    def constants(self) -> Sequence[float]:
        """The fixed parameters that are no unknowns."""
        return [self.record["params"][name] for name in self.record["constant"]]

    @property
    def flat(self) -> Array | None:
        """A change in the unknowns that leaves the fit as it is."""
        flat = self.record["flat"]
        return None if flat is None else self._placed(flat)[: self.layout.size]

    def unknowns_root(self) -> Any:
        """A root of the covariance of the unknowns."""
        return self.root[: self.layout.size]

    def notes(self) -> Iterator[Note]:
        """The remarks on it, as they were."""
        return (Note(*note) for note in self.record["notes"])

    def warnings(self) -> Iterator[str]:
        """The texts of the urgent notes, as they were."""
        return (note.text for note in self.notes() if note.urgent)

    def summable(self) -> list[Rows]:
        """The rows, or those that stand for their range."""
        return self.table.rows

    def tables(self) -> list[Rows]:
        """The rows themselves."""
        if not self.is_complete:
            raise DataError(
                "This needs the rows, but the fit was saved without them. Save it with "
                'fit.save(path, data=True); or for an interval, pass method="wald".'
            )
        return self.table.rows

    def pearson_residuals(self) -> list[Array]:
        """From the rows."""
        return self.with_rows.pearson_residuals()

    def deviance_residuals(self) -> list[Array]:
        """From the rows."""
        return self.with_rows.deviance_residuals()

    @cached_property
    def with_rows(self) -> Optimum:
        """The same fit as a solver has it."""
        tables, start = self.tables(), {n: self.record["params"][n] for n in self._free[0]}
        for options in (self.options._replace(start=start, search=False), self.options):
            with suppress(ConvergenceError, DataError):
                # A robust fit leaves its scale in its rows.
                found = self._refitted(self.table.with_rows([replace(r) for r in tables]), options)
                places = [found.index[name] for name in start]
                saved = self.point[self._free[1]], self.point_errors[self._free[1]]
                if not statistics.differ(found.point[places], *saved).any():
                    found.point[places] = list(start.values())
                    found.theta[:] = found.point[: len(found.theta)]
                    vars(found)["calibration"] = self.calibration
                    vars(found)["variance_function"] = self.variance_function
                    return found
        raise DataError("The saved rows no longer lead to the saved estimates. Fit them again.")

    def _refitted(self, dataset: Dataset, options: Options) -> Optimum:
        return self.estimator.estimate(dataset, options)


class SavedMixture(Saved, MixtureOptimum):
    """It can also classify."""

    estimator: ExpectationMaximisation

    @cached_property
    def layout(self) -> MixtureLayout:
        """The names of the unknowns."""
        return MixtureLayout(self.definition, self.record["k"], self.table.labels)

    setting = property(
        lambda self: set_up(self.layout, self.table, self.options._replace(start=None))[0]
    )
    selection = property(lambda self: [Candidate(*one) for one in self.record["selection"]])

    def _refitted(self, dataset: Dataset, options: Options) -> Optimum:
        return self.estimator.solve(*set_up(self.layout, dataset, options), dataset, options)

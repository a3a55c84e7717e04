"""What users ask of a fitted mixture, whether it was fitted here or loaded from a file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from symfit_core.estimators.likelihood.observations import observe
from symfit_core.estimators.mixture.objective import (
    posterior_of,
)
from symfit_core.estimators.mixture.setting import Setting, sampling_of
from symfit_core.estimators.optimum import (
    Optimum,
)
from symfit_core.problem.dataset import Rows
from symfit_core.problem.options import Options
from symfit_core.problem.physical import without_units
from symfit_core.problem.read_rows import recode
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Codes, Data
from symfit_core.support.errors import ModelError, listing
from symfit_core.support.table import Table


@dataclass(frozen=True)
class Classification:
    """For each row: `responsibilities` (n x k), `labels`, `log_density` and `density`.

    A row that is incomplete, or that no component can produce, has the label -1.
    """

    responsibilities: Array
    log_density: Array

    @cached_property
    def labels(self) -> Codes:
        """The number of each row's most probable component."""
        return np.where(self.log_density > -math.inf, self.responsibilities.argmax(axis=1), -1)

    @property
    def density(self) -> Array:
        """The mixture's density; for counts and censored rows, a probability."""
        return np.exp(self.log_density)


class SelectionRow(NamedTuple):
    """One number of components that was tried."""

    k: int
    log_likelihood: float = math.nan
    parameters: float = math.nan
    bic: float = math.nan
    failure: str = ""


@dataclass(frozen=True, eq=False)
class FittedMixture:
    """The components at an optimum, of which it reads only what every `Optimum` has."""

    optimum: Optimum
    setting: Setting
    selection: Sequence[SelectionRow]

    @property
    def k(self) -> int:
        """The number of components."""
        return self.setting.layout.k

    @property
    def weights(self) -> Array:
        """The weight of each component."""
        return self.optimum.theta[self.setting.layout.weights]

    def components(self) -> Iterator[tuple[dict[str, float], dict[str, Array]]]:
        """Each component's values, and its vectors and matrices."""
        layout = self.setting.layout
        entries = layout.definition.statement.entries
        # An entry of a matrix that is always 0 has the unknown -1.
        padded = np.append(self.optimum.theta, 0.0)
        for j, unknowns in enumerate(layout.unknowns_by_component):
            own = set(unknowns[:-1].tolist())
            values = {n: float(padded[i[j]]) for n, i in layout.by_component.items() if i[j] in own}
            arrays = {n: padded[layout.groups[n][j]] for n in entries}
            yield values, arrays

    @cached_property
    def own_classification(self) -> Classification:
        """The classification of the rows that were fitted."""
        return self._classified(self.setting, self.optimum.rows_in_memory()[0])

    def classify(self, data: Data, observation: Mapping[str, Any]) -> Classification:
        """The classification of new rows, which may be censored as in a fit."""
        if unknown := observation.keys() - {"event", "censoring", "upper"}:
            raise ModelError(f"classify takes event, censoring and upper, not {listing(unknown)}.")
        definition = self.setting.definition
        options = Options(**observation)
        data, options = without_units(definition, data, options, self.optimum.options.units)
        self.optimum.estimator.check(options)
        if self.setting.sampling.is_truncated:
            floor, ceiling = (limit.number for limit in self.setting.sampling.window)
            # The option includes its lower limit, and a window of counts does not.
            options = options._replace(truncation=(floor + definition.law.discrete, ceiling))
        dataset = observe(definition, data, options)
        rows = dataset.rows[0]
        recode(definition.statement, rows, dataset.labels, self.optimum.dataset.labels)
        return self._classified(replace(self.setting, sampling=sampling_of(dataset)), rows)

    def _classified(self, setting: Setting, rows: Rows) -> Classification:
        posterior = posterior_of(setting, rows, self.optimum.theta, self.optimum.options.threads)
        return Classification(posterior.responsibilities.T, posterior.log_density)

    def selection_table(self) -> Table:
        """A row for each number of components that was tried."""
        k, loglik, parameters, bic, failures = zip(*self.selection, strict=True)
        remarks = ["chosen" if one == self.k else why for one, why in zip(k, failures, strict=True)]
        return Table(
            {"k": k, "loglik": loglik, "parameters": parameters, "bic": bic, "remark": remarks}
        )

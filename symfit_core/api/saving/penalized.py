"""A penalised optimum as plain data, and the one that answers from such data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from symfit_core.api.saving.encoding import Record
from symfit_core.api.saving.loaded import LoadedOptimum
from symfit_core.api.saving.results import layout_record
from symfit_core.estimators.notes import Note
from symfit_core.estimators.penalty.estimation import problem_on
from symfit_core.estimators.penalty.optimum import PenalizedOptimum
from symfit_core.estimators.penalty.path import Path
from symfit_core.estimators.penalty.problem import PenalizedProblem
from symfit_core.language.statement import parameter_names
from symfit_core.problem.dataset import Rows
from symfit_core.problem.layout import names_meant
from symfit_core.problem.options import Options
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array
from symfit_core.support.values import Values, frozen

# The optimum's members, by the names of their fields in a file.
_STATISTICS = {
    "strength": "strength",
    "df": "effective_rank",
    "objective": "minimum",
    "n": "observations",
    "loglik": "log_likelihood",
    "r2": "r_squared",
}
_PATH = "strengths", "params", "df", "error", "stderr"


def penalized_record(optimum: PenalizedOptimum) -> Record:
    """The estimates and statistics, with the path if the strength was chosen on one."""
    path = optimum.cross_validated
    statistics = {field: getattr(optimum, member) for field, member in _STATISTICS.items()}
    statistics["n_dropped"] = optimum.dataset.rows[0].dropped
    statistics["rss"] = optimum.sums_of_squares[0]
    statistics["response_names"] = optimum.response_names
    return layout_record(optimum) | {
        "statistics": statistics,
        "penalized": optimum.penalized,
        "notes": [note.text for note in optimum.notes()],
        "path": path and {name: getattr(path, name) for name in _PATH},
    }


def with_interactions_named(options: Options, penalized: list[str]) -> Options:
    """A file's options, with the penalised names as `on` if that leaves interactions unsaid.

    In older files, `on="g"` also stands for `g[T.b]:x`.
    """
    penalty = options.penalty
    if penalty is None or penalty.on is None:
        return options
    given = parameter_names(penalty.on)
    beginnings = tuple(f"{name}[" for name in given)
    meant = set(names_meant(penalty.on, penalized))
    unsaid = [name for name in penalized if name.startswith(beginnings) and name not in meant]
    if not unsaid:
        return options
    return options._replace(penalty=replace(penalty, on=penalized))


class LoadedPenalized(PenalizedOptimum):
    """A penalised optimum from a file. Its problem is set up only for what needs the rows."""

    def __init__(self, saved: LoadedOptimum) -> None:
        record = saved.record
        self._saved = saved
        self.estimator = saved.estimator
        self.estimates = np.array(saved.theta)
        self.cross_validated = None
        if (path := record["path"]) is not None:
            params = Values({name: frozen(values) for name, values in path["params"].items()})
            self.cross_validated = Path(
                path["strengths"], params, path["df"].copy, path["error"], path["stderr"]
            )
        # These stand in for what a fresh optimum works out from its problem.
        vars(self).update(
            {member: record["statistics"][field] for field, member in _STATISTICS.items()},
            sums_of_squares=[record["statistics"]["rss"]],
            penalized=tuple(record["penalized"]),
            options=saved.options,
            penalty=saved.options.penalty,
            layout=saved.layout,
            dataset=saved.dataset,
            constants=saved.constants,
        )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._saved,)

    def verified_rows(self) -> list[Rows]:
        """The file's rows, which nothing else can change."""
        return self._saved.verified_rows()

    def verified_means(self) -> Array:
        """The mean at each row, if the rows were saved."""
        return self.means(self.rows_in_memory()[0])

    def rows_in_memory(self) -> list[Rows]:
        """The rows themselves, if they were saved."""
        return self._saved.rows_in_memory()

    def notes(self) -> Iterator[Note]:
        """The remarks in its summary, as they were."""
        return map(Note, self._saved.record["notes"])

    @cached_property
    def problem(self) -> PenalizedProblem:  # type: ignore[override]
        """The penalised objective on the saved rows."""
        dataset = self.dataset.with_rows(self.rows_in_memory())
        return problem_on(self.estimator, dataset, self.options, self.penalty)

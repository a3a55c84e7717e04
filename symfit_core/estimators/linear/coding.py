"""A design's columns, made by formulaic from the values of its factors."""

from __future__ import annotations

import ast
import itertools
import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symfit_core.estimators.linear import python_notation
from symfit_core.estimators.linear.frames import Coded, frame_for
from symfit_core.estimators.linear.python_notation import PythonEvaluator
from symfit_core.estimators.linear.transforms import TRUTHS, Evaluator, State, as_levels
from symfit_core.language import wilkinson
from symfit_core.language.factors import Factor
from symfit_core.language.statement import MOST_PARAMETERS
from symfit_core.language.wilkinson import MOST_TERMS, Formula
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Column, Foreign
from symfit_core.support.errors import DataError, ModelError, listing, require

# A coefficient has the name of its column, so in the graph the column carries this mark.
COLUMN = "\0"
# Joins the levels of several factors into the label of a cell.
_SEPARATOR = "\x1f"


@dataclass(eq=False)
class Coder:
    """Makes a design's columns, remembering its levels and centres.

    formulaic sees a factor of many levels as having two: the reference, and a stand-in for all the
    others. Each column that names the stand-in then gets one per-level parameter.
    """

    formula: Formula
    # The user's columns that hold levels.
    factors: set[str]
    # The reference level of each factor of many levels.
    references: Mapping[str, str]
    # The levels of each categorical column, in order.
    orders: dict[str, list[Any]]
    # The factors that are true or false. Their one contrast is called after them alone.
    truths: list[str]
    # The columns from which it made the fit's own design.
    originals: dict[str, np.ndarray]
    # Whether the notation is R's. Only a saved file can have formulaic's.
    is_r: bool = True
    # The name of the response's column.
    response: str = ""
    state: State = field(default_factory=dict)
    # What `learn` settles: formulaic's ModelSpec, and the names of its columns.
    spec: Foreign = None
    names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.response = self.response or COLUMN * 2 + self.formula.response.name

    @property
    def evaluator(self) -> type[Evaluator]:
        """The interpreter of its notation."""
        return Evaluator if self.is_r else PythonEvaluator

    def record(self, variables: Sequence[str], with_data: bool) -> dict[str, object]:
        """All that `from_record` needs, as plain data. Without the data, a column has two values.

        They give the range of each of the `variables`, and say nothing of the response.
        """
        pd = require("pandas", "lm")

        originals: dict[str, Column] = {}
        for name, values in self.originals.items():
            if name in self.factors:
                labels = [None if pd.isna(value) else value for value in values.tolist()]
                originals[name] = labels if with_data else [min(set(labels) - {None}, key=str)] * 2
            elif with_data:
                originals[name] = values
            elif name in variables:
                originals[name] = np.array([np.nanmin(values), np.nanmax(values)])
            else:
                originals[name] = np.ones(2)
        encoded = sorted(self.spec.encoder_state.items())
        categories = {name: s["categories"] for name, (_, s) in encoded if "categories" in s}
        learnt = {call: state for call, state in sorted(self.state.items()) if state}
        return {
            "notation": "R" if self.is_r else "formulaic",
            "factors": sorted(self.factors),
            "truths": self.truths,
            "originals": originals,
            "sides": [{"transforms": learnt, "categories": categories}],
            "references": self.references,
            "orders": self.orders,
            "response": self.response,
        }

    @classmethod
    def from_record(cls, formula: str, record: Mapping[str, Any], terms: list[str]) -> Coder:
        """The reverse of `record`. The terms are the columns that it must give."""
        is_r = record.get("notation") == "R"
        parse = wilkinson.parse if is_r else python_notation.parse
        parsed = parse(formula, tuple(record["originals"]))
        factors = set(record["factors"])
        originals = {
            name: np.array(values, object if name in factors else float)
            for name, values in record["originals"].items()
        }
        truths = list(record.get("truths", ()))
        coder = cls(
            parsed,
            factors,
            record["references"],
            record["orders"],
            truths,
            originals,
            is_r=is_r,
            response=record["response"],
        )
        key_of = str if is_r else python_notation.state_key
        learnt = {key_of(k): v for side in record["sides"] for k, v in side["transforms"].items()}
        for factor in (parsed.response, *parsed.factors):
            for key in (ast.unparse(n) for n in ast.walk(factor.tree) if isinstance(n, ast.Call)):
                if state := learnt.get(key_of(key)):
                    coder.state[key] = state
        frame = coder.frame(coder.originals).dropna()[:2].reset_index(drop=True)
        coder.learn(frame, MOST_TERMS, record["sides"][-1]["categories"])
        if coder.names != terms:
            raise ValueError(f"its formula now gives the terms {listing(coder.names)}")
        return coder

    def key(self, column: str) -> tuple[str, ...]:
        """The factors of many levels that a column is split by."""
        return tuple(name for name in self.references if _stand_in(name) in column)

    def labels(self, column: str, cell: str) -> dict[str, str]:
        """The level of each of those factors in one cell."""
        return dict(zip(self.key(column), cell.split(_SEPARATOR), strict=True))

    def contrasts(self, factor: Factor) -> tables.Foreign:
        """formulaic's `ContrastsState` for a factor of levels; None for a numeric one."""
        return self.spec.encoder_state[factor.name][1].get("contrasts")

    def name(self, column: str, cell: str) -> str | None:
        """The name of a column's coefficient in one cell; None if the cell is a reference."""
        for name, label in self.labels(column, cell).items():
            if label == self.references[name]:
                return None
            column = column.replace(_stand_in(name), label)
        return column

    def untrained(self) -> Coder:
        """A coder of the same formula and levels that has learnt no centres or knots."""
        return replace(self, state={})

    def frame(self, raw: Mapping[str, Column]) -> Foreign:
        """New data as a pandas frame, with the levels spelt as in the fit."""
        coded = {name: self._coded(raw, name) for name in self.factors & raw.keys()}
        frame = frame_for(raw, coded, self.orders)
        if not self.is_r:
            for name in raw.keys() - coded.keys():
                if str(getattr(raw[name], "dtype", "")) == "bool":
                    frame[name] = frame[name] == 1
        return frame

    def learn(
        self, frame: Foreign, most: int, levels: Mapping[str, Sequence[object]]
    ) -> dict[str, Column]:
        """Settle what the design's columns are, and make them. More than `most` are an error.

        `levels` has those of any factors that are not to be taken from the frame.
        """
        reduced = self._reduced(frame)
        # A basis is made only once the design is known not to be too wide.
        sizes = {
            f: self.evaluator(f, reduced, self.state).basis_size() for f in self.formula.factors
        }
        values = self._values(reduced, [factor for factor, size in sizes.items() if size is None])
        counts = {
            factor: len(levels[factor.name]) if factor.name in levels else _level_count(found)
            for factor, found in values.items()
        }
        check_width(_width(self.formula, sizes, counts, most), most)
        values |= self._values(reduced, [factor for factor in sizes if factor not in values])
        self.spec = _model_spec(self.formula, levels)
        matrix = self._matrix(values, len(frame))
        self.spec = matrix.model_spec
        self.names = list(self.spec.column_names)
        for truth in self.truths:
            contrast = re.compile(rf"(?<![^:])({re.escape(truth)})\[T\.True\](?![^:])")
            self.names = [contrast.sub(r"\1", name) for name in self.names]
        wilkinson.check_distinct(self.names)
        return self._columns(matrix, frame, values)

    def table(self, raw: Mapping[str, Column]) -> dict[str, Column]:
        """The design's columns for new data, and the response if they hold it."""
        frame = self.frame(raw)
        values = self._values(self._reduced(frame), self.formula.factors)
        table = self._columns(self._matrix(values, len(frame)), frame, values)
        if raw.keys() >= set(self.formula.left):
            table[self.response] = self.observed(frame)
        return table

    def observed(self, frame: Foreign) -> Array:
        """The response in each row."""
        response = self.formula.response
        values = np.asarray(self.evaluator(response, frame, self.state).values(as_numbers=True))
        if values.size != len(frame):
            raise ModelError(f"The response {response.name} must be one numeric column.")
        return values.reshape(-1)

    def _reduced(self, frame: Foreign) -> Foreign:
        """The frame with each large factor reduced to its reference and its stand-in."""
        pd = require("pandas", "lm")

        frame = frame.copy(deep=False)
        for name, reference in self.references.items():
            labels, codes = self._coded(frame, name)
            others = np.array([*(label != reference for label in labels), -1], np.int8)[codes]
            frame[name] = pd.Categorical.from_codes(others, [reference, _stand_in(name)])
        return frame

    def _coded(self, table: tables.Data, name: str) -> Coded:
        """A factor's labels and codes, with the levels spelt as in the fit."""
        texts = [level for level in self.orders.get(name, ()) if isinstance(level, str)]
        labels, codes = tables.labelled(table[name], name, texts)
        if texts == TRUTHS and set(labels) <= {"0", "1"}:
            labels = [TRUTHS[int(label)] for label in labels]
        return labels, codes

    def _values(self, frame: Foreign, factors: Collection[Factor]) -> dict[Factor, Foreign]:
        """The values of some factors. A condition that is a term by itself becomes levels."""
        values = {factor: self.evaluator(factor, frame, self.state).values() for factor in factors}
        conditions = [f for f in factors if f.is_condition and f.name in self.truths]
        return values | {factor: as_levels(values[factor], True) for factor in conditions}

    def _matrix(self, values: Mapping[Factor, Foreign], rows: int) -> Foreign:
        """formulaic's model matrix from the values of all factors."""
        pd = require("pandas", "lm")

        errors = require("formulaic", "lm").errors
        context = {factor.name: found for factor, found in values.items()}
        for name, (_, state) in self.spec.encoder_state.items():
            if "categories" in state:
                _check_levels(name, context[name], state["categories"])
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                # What is left for formulaic to warn of is a missing level.
                warnings.simplefilter("ignore", errors.DataMismatchWarning)
                return self.spec.get_model_matrix(pd.DataFrame(index=range(rows)), context=context)
        except (errors.FormulaicError, ValueError, TypeError) as error:
            raise DataError(
                f"The formula's terms cannot be formed from these data: {error}"
            ) from None

    def _columns(
        self, matrix: Foreign, frame: Foreign, values: Mapping[Factor, Foreign]
    ) -> dict[str, Column]:
        """A model matrix by column, with the cells that its per-level parameters need."""
        columns = np.asarray(matrix, float).T
        # formulaic takes a missing level for the reference.
        for found in values.values():
            if hasattr(found, "isna") and (gaps := found.isna().to_numpy()).any():
                columns = np.where(gaps, np.nan, columns)
        table = {COLUMN + name: column for name, column in zip(self.names, columns, strict=True)}
        for key in {self.key(name) for name in self.names} - {()}:
            table[COLUMN + repr(key)] = self._cells(frame, key)
        return table

    def _cells(self, frame: Foreign, key: Sequence[str]) -> Column:
        """Each row's combination of the levels of the factors in `key`.

        The reference stands in for a missing level, since the design's columns show that gap.
        """
        if len(key) == 1 and not frame[key[0]].hasnans:
            return frame[key[0]]
        columns = []
        for name in key:
            labels, codes = self._coded(frame, name)
            columns.append(np.array([*labels, self.references[name]], object)[codes])
        return list(map(_SEPARATOR.join, zip(*columns, strict=True)))


def _model_spec(formula: Formula, levels: Mapping[str, Sequence[object]]) -> Foreign:
    """formulaic's description of the terms. It looks each factor up by name, and runs no code."""
    formulaic = require("formulaic", "lm")
    types = formulaic.parser.types
    computed = set(formula.factors)
    terms = [
        [types.Factor(f.name, eval_method="lookup" if f in computed else "literal") for f in term]
        or [types.Factor("1", eval_method="literal")]
        for term in formula.terms
    ]
    kind = types.Factor.Kind.CATEGORICAL
    return formulaic.ModelSpec(
        formulaic.SimpleFormula(list(map(types.Term, terms))),
        na_action="ignore",
        output="numpy",
        encoder_state={name: (kind, {"categories": found}) for name, found in levels.items()},
    )


def _stand_in(name: str) -> str:
    """The level that stands for all of a large factor's levels but the reference."""
    return f"<each {name}>"


def _check_levels(name: str, values: Foreign, known: Sequence[object]) -> None:
    if unseen := set(values.dropna().unique().tolist()).difference(known):
        raise DataError(
            f"{name} has the level {min(unseen, key=str)!r}, which the fit did not see. "
            f"Its levels are {listing(map(repr, known))}."
        )


def _level_count(values: Foreign) -> int | None:
    """The number of a factor's levels; None if it holds numbers."""
    if hasattr(values, "cat"):
        return len(values.cat.categories)
    return int(values.nunique()) if hasattr(values, "nunique") else None


def _width(
    formula: Formula,
    sizes: Mapping[Factor, int | None],
    levels: Mapping[Factor, int | None],
    most: int,
) -> int:
    """The number of a design's columns, or any number past `most`.

    A term spans the contrasts of every subset of its categorical factors, each times its numeric
    ones. What an earlier term has spanned adds no columns.
    """
    spanned = set()
    width = 0
    for term in formula.terms:
        contrasts = {factor: count - 1 for factor in term if (count := levels.get(factor))}
        numeric = frozenset(term).difference(contrasts)
        # A single level has no contrast, but its subsets too must be gone through.
        columns = {f: max(contrasts.get(f) or sizes.get(f) or 1, 1) for f in term}
        for count in range(len(contrasts), -1, -1):
            for subset in itertools.combinations(contrasts, count):
                if (part := numeric.union(subset)) not in spanned:
                    spanned.add(part)
                    width += math.prod(map(columns.__getitem__, part))
                if width > most:
                    return width
    return width


def check_width(width: int, most: int) -> None:
    """Refuse a design of at least `width` columns, if that is more than `most`."""
    if width > most:
        limit = f"{most:,} without a penalty" if most == MOST_PARAMETERS else f"{most:,}"
        raise ModelError(
            f"The formula makes {width:,} columns or more, past the limit of {limit}. Use lower "
            "degrees or fewer interactions. A factor may have any number of levels only with the "
            "default contrast, and a column of measurements should not be a factor."
        )

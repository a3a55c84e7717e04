"""The values of a formula's factors. Contrasts, polynomials and splines are formulaic's."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np

from symfit_core.language import factors
from symfit_core.language.factors import Factor, function_of
from symfit_core.support import data as tables
from symfit_core.support.data import Array, Foreign
from symfit_core.support.errors import DataError, ModelError, listing, require

# What each call of a transform has learnt from a fit's own rows, by the call's text.
State = dict[str, dict[str, object]]
TRUTHS = ["False", "True"]
OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
    ast.UAdd: np.positive, ast.USub: np.negative, ast.And: np.minimum, ast.Or: np.maximum,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
# The numeric functions that numpy lacks, or calls otherwise.
_NUMERIC: dict[str, Callable[..., Foreign]] = {
    "log": lambda x, base=math.e: np.log(x) / np.log(base),
    "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
    "as.numeric": np.positive,
    "ceiling": np.ceil,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "round": lambda x, digits=0: np.round(x, int(digits)),
    **dict.fromkeys(("pmin", "minimum"), lambda *values: reduce(np.minimum, values)),
    **dict.fromkeys(("pmax", "maximum"), lambda *values: reduce(np.maximum, values)),
}


class Evaluator:
    """Interprets one factor's syntax tree on a pandas frame.

    A condition is 0 or 1, and NaN where it rests on a missing value.
    Transforms keep their knots and centres in `state`, and use those that they find there.
    """

    def __init__(self, factor: Factor, frame: Foreign, state: State) -> None:
        self.factor = factor
        self.frame = frame
        self.state = state

    def values(self, as_numbers: bool = False) -> Foreign:
        """A vector of numbers, a column of levels, or several columns."""
        with self._explained():
            tree = self.factor.tree
            found = self._numbers(tree) if as_numbers else self._value(tree)
            is_coded = hasattr(found, "cat") or hasattr(found, "__formulaic_metadata__")
            if is_coded or np.ndim(found) > 1:
                return found
            return np.broadcast_to(self._floats(found), len(self.frame))

    def basis_size(self) -> int | None:
        """How many columns its polynomials or splines have, told without making them."""
        calls = [node for node in ast.walk(self.factor.tree) if isinstance(node, ast.Call)]
        with self._explained():
            sizes = [self._size(call) for call in calls if function_of(call) in factors.BASES]
        return math.prod(sizes) if sizes else None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn what numpy and formulaic raise into an error that names the term."""
        try:
            with np.errstate(all="ignore"):
                yield
        except (ModelError, DataError):
            raise
        except (ValueError, ArithmeticError, LookupError) as error:
            raise DataError(f"The term {self.factor.name} cannot be formed: {error}") from None
        except (TypeError, AttributeError) as error:
            raise ModelError(f"The term {self.factor.name} has wrong arguments: {error}") from None

    def _size(self, call: ast.Call) -> int:
        """The number of columns of one basis, from its arguments."""
        args, keywords = self._settings(call)
        bound = inspect.signature(transform(function_of(call))).bind(None, *args, **keywords)
        bound.apply_defaults()
        given = bound.arguments
        return int(
            max(given.get("df") or 0, len(given.get("knots") or ()) + given.get("degree", 0))
        )

    def _value(self, node: ast.expr) -> Foreign:
        """A node's value in its own type: a constant, a column, a list or a contrast."""
        if isinstance(node, ast.Constant):
            # A text names a level, and is spelt as levels in the data are.
            return tables.label_of(node.value) if isinstance(node.value, str) else node.value
        if isinstance(node, ast.Name):
            return self._named(node.id)
        if isinstance(node, ast.List | ast.Tuple):
            return [self._setting(item) for item in node.elts]
        if isinstance(node, ast.BinOp):
            return OPERATORS[type(node.op)](self._numbers(node.left), self._numbers(node.right))
        if isinstance(node, ast.BoolOp):
            return reduce(OPERATORS[type(node.op)], map(self._condition, node.values))
        if factors.is_negation(node):
            return 1 - self._condition(node.operand)
        if isinstance(node, ast.UnaryOp):
            return OPERATORS[type(node.op)](self._numbers(node.operand))
        if isinstance(node, ast.Compare):
            pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return reduce(np.minimum, (self._compared(*pair) for pair in pairs))
        assert isinstance(node, ast.Call)
        return self._call(node)

    def _named(self, name: str) -> Foreign:
        if name in self.factor.columns:
            return self.frame[self.factor.columns[name]]
        return factors.CONSTANTS[name] if name in factors.CONSTANTS else transform(name)

    def _numbers(self, node: ast.expr) -> Array:
        return self._floats(self._value(node))

    def _floats(self, value: Foreign) -> Array:
        """A value as floats: truths are 0 and 1, levels their numbers, and gaps NaN."""
        if hasattr(value, "cat"):
            levels = [TRUTHS.index(c) if c in TRUTHS else c for c in value.cat.categories]
            return np.append(self._floats(levels), np.nan)[value.cat.codes]
        if hasattr(value, "iloc"):
            return value.to_numpy(float, na_value=np.nan)
        if isinstance(value, str) and value in TRUTHS:
            return np.array(TRUTHS.index(value), float)
        if np.asarray(value).dtype.kind in "US":
            raise DataError(
                f"The term {self.factor.name} computes with text, such as "
                f"{str(np.ravel(value)[0])!r}. Compare a column of text with == or !=."
            )
        return np.asarray(value, float)

    def _condition(self, node: ast.expr) -> Array:
        values = self._numbers(node)
        if np.any((values != 0) & (values != 1) & ~np.isnan(values)):
            raise ModelError(
                f"In {self.factor.name}, {ast.unparse(node)} is a number, but '&', '|' and '!' "
                "take conditions, such as (x > 0)."
            )
        return values

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Array:
        """One comparison: of numbers, or of labels whatever their spelling."""
        sides = [self._value(left), self._value(right)]
        compare = OPERATORS[type(op)]
        if not any(map(tables.holds_labels, sides)) or all(map(_holds_numbers, sides)):
            a, b = map(self._floats, sides)
            return np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))
        if not isinstance(op, ast.Eq | ast.NotEq):
            raise ModelError(f"The term {self.factor.name} can compare text only with == or !=.")
        coded = [tables.labelled(side, self.factor.name) for side in sides]
        a, b = (np.array([*map(tables.level_key, labels), ""])[codes] for labels, codes in coded)
        return np.where((coded[0][1] < 0) | (coded[1][1] < 0), np.nan, compare(a, b))

    def _setting(self, node: ast.expr) -> object:
        """An argument that holds no column, as the plain number that formulaic expects."""
        value = self._value(node)
        if isinstance(value, float | np.ndarray):
            return int(value) if float(value).is_integer() else float(value)
        return value

    def _settings(self, call: ast.Call, first: int = 1) -> tuple[list[object], dict[str, Foreign]]:
        """A call's positional arguments from the `first` on, and its keywords."""
        keywords = {str(word.arg): self._setting(word.value) for word in call.keywords}
        return [self._setting(arg) for arg in call.args[first:]], keywords

    def _call(self, call: ast.Call) -> Foreign:
        name = function_of(call)
        if name in factors.NUMERIC:
            return self._numeric_call(name, call)
        if name == "c":
            return self._settings(call, 0)[0]
        args, keywords = self._settings(call, 0 if name in factors.CONTRASTS else 1)
        if name in factors.CONTRASTS:
            return transform(name)(*args, **keywords)
        if name == "I":
            return transform(name)(self._value(call.args[0]), *args, **keywords)
        if name in factors.CATEGORICAL:
            return self._categorical(name, call.args[0], args, keywords)
        values = self._numbers(call.args[0])
        state = self.state.setdefault(ast.unparse(call), {})
        if name == "poly" and not state and not keywords.get("raw"):
            self._check_degree(call, len(np.unique(values)))
        return transform(name)(values, *args, _state=state, **keywords)

    def _check_degree(self, call: ast.Call, distinct: int) -> None:
        if self._size(call) >= distinct:
            raise DataError(
                f"The degree of {self.factor.name} must be below its {distinct} distinct values."
            )

    def _numeric_call(self, name: str, call: ast.Call) -> Array:
        if name == "as.numeric" and _is_factor(self._value(call.args[0])):
            raise ModelError(
                f"In {self.factor.name}, as.numeric of a factor could mean its values or, as in R, "
                "the places of its levels. Compute the one that you mean as a column."
            )
        keywords = {str(word.arg): self._numbers(word.value) for word in call.keywords}
        function = _NUMERIC.get(name) or getattr(np, name)
        if isinstance(function, np.ufunc) and len([*call.args, *keywords]) > 1:
            # numpy would write its result to the second.
            raise TypeError(f"{name} takes one")
        return function(*map(self._numbers, call.args), **keywords)

    def _categorical(
        self, name: str, of: ast.expr, args: list[object], keywords: dict[str, Foreign]
    ) -> Foreign:
        """`C`, `factor` or `relevel` of a node, as a column that carries its contrast."""
        values = self._value(of)
        if not hasattr(values, "iloc") or isinstance(values.dtype, np.dtype):
            values = np.broadcast_to(self._floats(values), len(self.frame))
            values = as_levels(values, factors.is_condition(of))
        if name == "relevel":
            [reference] = args + list(keywords.values())
            if not isinstance(reference, str):
                raise ModelError(
                    f"In {self.factor.name}, {reference} could be a level or, as in R, the place "
                    "of one. Name the level in quotes, as in ref='4'."
                )
            return transform("C")(values, transform("Treatment")(_as_held(reference, values)))
        if name != "C" and args:
            # In R, the second argument of `factor` is the levels.
            keywords.setdefault("levels", args[0])
            args = args[1:]
        if "levels" in keywords:
            keywords["levels"] = self._levels(values, keywords["levels"])
        return transform("C")(values, *args, **keywords)

    def _levels(self, values: Foreign, written: list[object]) -> list[object]:
        """The levels that a term lists, which must include all that occur."""
        levels = [_as_held(level, values) for level in written]
        if lacking := sorted(set(values.dropna().unique().tolist()) - set(levels)):
            raise DataError(f"The levels of {self.factor.name} lack {listing(map(repr, lacking))}.")
        return levels


def as_levels(values: Array, is_condition: bool) -> Foreign:
    """Computed numbers as a column of levels. A condition has both levels, whichever occur."""
    pd = require("pandas", "lm")

    if is_condition:
        codes = np.nan_to_num(values, nan=-1).astype(np.int8)
        return pd.Series(pd.Categorical.from_codes(codes, [False, True]))
    return pd.Series(values).convert_dtypes()


def _as_held(level: object, column: Foreign) -> object:
    """A level in its column's own type. As in R, '2' names the number 2, and 2 the text."""
    held = column.cat.categories if hasattr(column, "cat") else column.dropna()
    if isinstance(next(iter(held), None), str):
        return tables.label_of(level)
    return as_number(level) if isinstance(level, str) and tables.reads_as_number(level) else level


def as_number(label: str) -> float | None:
    """The number that a label spells, as an integer if it is written so; None if it is none."""
    if label.removeprefix("-").isdecimal():
        return int(label)
    return float(label) if tables.reads_as_number(label) else None


def _is_factor(value: Foreign) -> bool:
    """Whether a value is a column of levels, other than one of booleans."""
    if hasattr(value, "cat"):
        return list(value.cat.categories) != TRUTHS
    return hasattr(value, "__formulaic_metadata__") and np.ndim(value) == 1


def _holds_numbers(value: Foreign) -> bool:
    """Whether a value holds numbers or truths, even if they are declared to be levels."""
    levels = value.cat.categories if hasattr(value, "cat") else np.ravel(value)[:1]
    return all(not isinstance(level, str) or level in TRUTHS for level in levels)


def transform(name: str) -> Foreign:
    """formulaic's function or contrast of this name."""
    require("formulaic", "lm")
    from formulaic.transforms import TRANSFORMS

    owner, _, member = name.partition(".")
    return getattr(TRANSFORMS[owner], member) if member else TRANSFORMS[owner]

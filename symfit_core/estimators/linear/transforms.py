"""The values of a formula's factors. Contrasts, polynomials and splines are formulaic's."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from symfit_core.language import factors
from symfit_core.language.factors import Factor, function_of
from symfit_core.support import data as tables
from symfit_core.support.errors import DataError, ModelError, listing, require

TRUTHS = ["False", "True"]
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
    ast.UAdd: np.positive, ast.USub: np.negative, ast.And: np.minimum, ast.Or: np.maximum,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
_NUMERIC: dict[str, Callable[..., Any]] = {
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
    """One factor on a frame. A condition is 0 or 1, and NaN where it rests on a missing value.

    `state` holds what transforms learn from a fit's own rows, such as knots and centres.
    """

    def __init__(self, factor: Factor, frame: Any, state: dict[str, Any]) -> None:
        self.factor, self.frame, self.state = factor, frame, state

    def values(self, as_numbers: bool = False) -> Any:
        """A vector of numbers, a column of levels, or several columns."""
        with self._explained():
            found = (self._numbers if as_numbers else self._value)(self.factor.tree)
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
        """Turns what numpy and formulaic raise into an error that names the term."""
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
        args, keywords = self._settings(call)
        bound = inspect.signature(transform(function_of(call))).bind(None, *args, **keywords)
        bound.apply_defaults()
        given = bound.arguments
        return int(
            max(given.get("df") or 0, len(given.get("knots") or ()) + given.get("degree", 0))
        )

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            # A text names a level, and is spelt as levels in the data are.
            return tables.label_of(node.value) if isinstance(node.value, str) else node.value
        if isinstance(node, ast.Name):
            if node.id in self.factor.columns:
                return self.frame[self.factor.columns[node.id]]
            return (
                factors.CONSTANTS[node.id] if node.id in factors.CONSTANTS else transform(node.id)
            )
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

    def _numbers(self, node: ast.expr) -> Any:
        return self._floats(self._value(node))

    def _floats(self, value: Any) -> Any:
        if hasattr(value, "cat"):
            levels = [TRUTHS.index(c) if c in TRUTHS else c for c in value.cat.categories]
            return np.append(self._floats(levels), np.nan)[value.cat.codes]
        if hasattr(value, "iloc"):
            return value.to_numpy(float, na_value=np.nan)
        if isinstance(value, str) and value in TRUTHS:
            return float(TRUTHS.index(value))
        if np.asarray(value).dtype.kind in "US":
            raise DataError(
                f"The term {self.factor.name} computes with text, such as "
                f"{str(np.ravel(value)[0])!r}. Compare a column of text with == or !=."
            )
        return np.asarray(value, float)

    def _condition(self, node: ast.expr) -> Any:
        values = self._numbers(node)
        if np.any((values != 0) & (values != 1) & ~np.isnan(values)):
            raise ModelError(
                f"In {self.factor.name}, {ast.unparse(node)} is a number, but '&', '|' and '!' "
                "take conditions, such as (x > 0)."
            )
        return values

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        sides, compare = [self._value(left), self._value(right)], OPERATORS[type(op)]
        if not any(map(tables.holds_labels, sides)) or all(map(_holds_numbers, sides)):
            a, b = map(self._floats, sides)
            return np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))
        if not isinstance(op, ast.Eq | ast.NotEq):
            raise ModelError(f"The term {self.factor.name} can compare text only with == or !=.")
        coded = [tables.labelled(side, self.factor.name) for side in sides]
        a, b = (np.array([*map(tables.level_key, labels), ""])[codes] for labels, codes in coded)
        return np.where((coded[0][1] < 0) | (coded[1][1] < 0), np.nan, compare(a, b))

    def _setting(self, node: ast.expr) -> Any:
        """An argument that holds no column, as the plain number that formulaic expects."""
        value = self._value(node)
        if isinstance(value, float | np.ndarray):
            return int(value) if float(value).is_integer() else float(value)
        return value

    def _settings(self, call: ast.Call, first: int = 1) -> tuple[list[Any], dict[str, Any]]:
        keywords = {str(word.arg): self._setting(word.value) for word in call.keywords}
        return [self._setting(arg) for arg in call.args[first:]], keywords

    def _call(self, call: ast.Call) -> Any:
        name = function_of(call)
        if name == "as.numeric" and _is_factor(self._value(call.args[0])):
            raise ModelError(
                f"In {self.factor.name}, as.numeric of a factor could mean its values or, as in R, "
                "the places of its levels. Compute the one that you mean as a column."
            )
        if name in factors.NUMERIC:
            keywords = {str(word.arg): self._numbers(word.value) for word in call.keywords}
            function = _NUMERIC.get(name) or getattr(np, name)
            if isinstance(function, np.ufunc) and len([*call.args, *keywords]) > 1:
                # numpy would write its result to the second.
                raise TypeError(f"{name} takes one")
            return function(*map(self._numbers, call.args), **keywords)
        if name == "c":
            return self._settings(call, 0)[0]
        args, keywords = self._settings(call, 0 if name in factors.CONTRASTS else 1)
        if name in factors.CONTRASTS:
            return transform(name)(*args, **keywords)
        if name == "I":
            return transform(name)(self._value(call.args[0]), *args, **keywords)
        if name in factors.CATEGORICAL:
            return self._categorical(name, call.args[0], args, keywords)
        values, state = self._numbers(call.args[0]), self.state.setdefault(ast.unparse(call), {})
        is_new_polynomial = name == "poly" and not state and not keywords.get("raw")
        if is_new_polynomial and self._size(call) >= (distinct := len(np.unique(values))):
            raise DataError(
                f"The degree of {self.factor.name} must be below its {distinct} distinct values."
            )
        return transform(name)(values, *args, _state=state, **keywords)

    def _categorical(self, name: str, of: ast.expr, args: list[Any], keywords: Any) -> Any:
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
            args, keywords = [transform("Treatment")(_as_held(reference, values))], {}
        elif name != "C" and args:
            args, keywords = args[1:], {"levels": args[0], **keywords}
        if "levels" in keywords:
            keywords["levels"] = self._levels(values, keywords["levels"])
        return transform("C")(values, *args, **keywords)

    def _levels(self, values: Any, written: list[Any]) -> list[Any]:
        levels = [_as_held(level, values) for level in written]
        if lacking := sorted(set(values.dropna().unique().tolist()) - set(levels)):
            raise DataError(f"The levels of {self.factor.name} lack {listing(map(repr, lacking))}.")
        return levels


def as_levels(values: Any, is_condition: bool) -> Any:
    """Computed numbers as a column of levels. A condition has both levels, whichever occur."""
    pd = require("pandas", "lm")

    if is_condition:
        codes = np.nan_to_num(values, nan=-1).astype(np.int8)
        return pd.Series(pd.Categorical.from_codes(codes, [False, True]))
    return pd.Series(values).convert_dtypes()


def _as_held(level: Any, column: Any) -> Any:
    """A level in its column's own type. As in R, '2' names the number 2, and 2 the text."""
    held = column.cat.categories if hasattr(column, "cat") else column.dropna()
    if isinstance(next(iter(held), None), str):
        return tables.label_of(level)
    if isinstance(level, str) and tables.reads_as_number(level):
        return int(level) if level.removeprefix("-").isdecimal() else float(level)
    return level


def _is_factor(value: Any) -> bool:
    """Whether it is a column of levels, other than one of booleans."""
    if hasattr(value, "cat"):
        return list(value.cat.categories) != TRUTHS
    return hasattr(value, "__formulaic_metadata__") and np.ndim(value) == 1


def _holds_numbers(value: Any) -> bool:
    """Whether it is numbers or truths, though they may have been declared to be levels."""
    levels = value.cat.categories if hasattr(value, "cat") else np.ravel(value)[:1]
    return all(not isinstance(level, str) or level in TRUTHS for level in levels)


def transform(name: str) -> Any:
    """formulaic's function or contrast of this name."""
    require("formulaic", "lm")
    from formulaic.transforms import TRANSFORMS

    owner, _, member = name.partition(".")
    return getattr(TRANSFORMS[owner], member) if member else TRANSFORMS[owner]

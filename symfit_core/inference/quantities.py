"""Expressions of a fit's parameters, which may use the fitted curve and its slope at a point."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from symfit_core.compiler.derivatives import gradient
from symfit_core.compiler.linearity import couplings
from symfit_core.compiler.stabilize import repaired
from symfit_core.estimators.curves import Curve
from symfit_core.estimators.delta import errors_along
from symfit_core.estimators.optimum import Optimum
from symfit_core.graph.node import ONE, Node, const, symbol
from symfit_core.graph.operations import evaluate, substitute
from symfit_core.graph.printing import text
from symfit_core.inference.curves import curve_of, named_curves
from symfit_core.language.expressions import ExpressionParser, expression_of
from symfit_core.language.functions import as_number, is_function
from symfit_core.language.statement import Expression, Names
from symfit_core.problem.layout import names_meant
from symfit_core.support.caching import cached_property
from symfit_core.support.data import Array, Foreign
from symfit_core.support.errors import ModelError, listing, suggestion

_RELATIONS = "<", "<=", ">", ">=", "=", "==", "!="
# The parser's tightness at which an expression stops before a comparison.
_ABOVE_COMPARISONS = 4
# A design's slope is taken over this share of the predictor's range, or the next of its value.
_STEP_OF_RANGE = 1e-4
_STEP_OF_VALUE = 1e-3


class Quantity:
    """A function of the parameters. `places` has each symbol's place, as in `Optimum.index`."""

    # Whether `node` is the quantity itself, and not an equation that it solves.
    is_explicit = True
    # Values at which the data say most, so that a profile must not leap over them.
    landmarks: Sequence[float] = ()
    # The last point at which `with_gradient` was asked, as bytes, and its answer.
    _last: tuple[bytes | None, tuple[float, Array]] = None, (math.nan, np.empty(0))

    def __init__(self, optimum: Optimum, node: Node, name: str, places: Mapping[str, int]) -> None:
        self.optimum = optimum
        self.node = node
        self.name = name
        self.places = {name: places[name] for name in sorted(node.names) if name in places}

    @property
    def unknown(self) -> int | None:
        """The unknown that it is, if it is just one."""
        place = self.places[self.node.name] if self.node.op == "symbol" else -1
        return place if place >= 0 else None

    @cached_property
    def unknowns(self) -> list[int]:
        """The places in the point that it depends on."""
        return list(dict.fromkeys(i for i in self.places.values() if i >= 0))

    @property
    def value(self) -> float:
        """Its value at the estimates."""
        i = self.unknown
        return self.at_estimates[0] if i is None else float(self.optimum.point[i])

    @property
    def moves(self) -> bool:
        """Whether it holds a parameter that is not fixed."""
        return any(self.optimum.point_errors[i] != 0 for i in self.unknowns)

    @property
    def is_linear(self) -> bool:
        """Whether it is linear in the parameters."""
        return self.is_linear_in(list(self.places.values()))

    def is_linear_in(self, unknowns: Collection[int]) -> bool:
        """Whether `node` is linear in some of the unknowns together."""
        names = [name for name, i in self.places.items() if i in unknowns]
        return self.node.op == "symbol" or not any(couplings([self.node], names).values())

    @cached_property
    def _slopes(self) -> list[Node]:
        return gradient(self.node, list(self.places))

    def evaluate(self, nodes: Sequence[Node], points: Array, **others: Array) -> list[Array]:
        """Some expressions in its symbols, at a point or at one in each column."""
        extended = self.optimum.with_constants(points)
        inputs = {name: extended[i] for name, i in self.places.items()} | others
        return evaluate(nodes, inputs)

    def condition(self, value: float, scale: float, point: Array) -> tuple[Quantity, float, float]:
        """What holds it at a value: a quantity, its target, and its scale near a point.

        `scale` is about the value's distance from the estimate.
        """
        return self, value, scale

    def values(self, points: Array) -> Array:
        """Its value at a point, or at one in each column."""
        return self.evaluate([self.node], points)[0] + np.zeros(points.shape[1:])

    def with_gradient(self, point: Array) -> tuple[float, Array]:
        """Its value, and its derivatives by all of the point."""
        # A constrained fit asks several times at the point where it ends.
        key, found = self._last
        if key != point.tobytes():
            value, *slopes = self.evaluate([self.node, *self._slopes], point)
            found = float(value), self._by_point(slopes)
            self._last = point.tobytes(), found
        return found

    def _by_point(self, slopes: Sequence[Array]) -> Array:
        """The slopes by its symbols, as a gradient by the whole point."""
        full = np.zeros(len(self.optimum.point))
        for i, slope in zip(self.places.values(), slopes, strict=True):
            if i >= 0:
                full[i] += slope
        return full

    @cached_property
    def at_estimates(self) -> tuple[float, Array]:
        """Its value and gradient at the estimates."""
        return self.with_gradient(self.optimum.point)

    @cached_property
    def stderr(self) -> float:
        """Its standard error, by the delta method."""
        if (i := self.unknown) is not None:
            return float(self.optimum.point_errors[i])
        return float(errors_along(self.optimum, self.at_estimates[1][None])[0])

    @cached_property
    def interval_error(self) -> float:
        """The error that its intervals and tests rest on."""
        optimum = self.optimum
        if optimum.calibration is None:
            return self.stderr
        if (i := self.unknown) is not None:
            return float(optimum.interval_errors[i])
        return float(errors_along(optimum, self.at_estimates[1][None], optimum.interval_root)[0])

    @property
    def degrees(self) -> float:
        """The degrees of freedom of its intervals and tests."""
        if self.optimum.variance_function is None:
            return self.optimum.interval_df
        return float(np.ravel(self.optimum.interval_df_along(self.at_estimates[1][None]))[0])

    @np.errstate(all="ignore")
    def error_at(self, point: Array) -> float:
        """The error that its slopes at another point would give it; 0 if there is none."""
        spread = self.with_gradient(point)[1] @ self.optimum.model_root
        error = math.sqrt(spread @ spread)
        return error if error < math.inf else 0.0


def parameter(optimum: Optimum, name: str) -> Quantity:
    """One parameter, as a quantity."""
    if name not in optimum.index:
        raise _not_a_parameter(optimum, name)
    return Quantity(optimum, symbol(name), name, optimum.index)


def one_unknown(optimum: Optimum, i: int, name: str) -> Quantity:
    """The unknown at place i of the point, as a quantity."""
    return Quantity(optimum, symbol("own"), name, {"own": i})


def parameters(optimum: Optimum, params: Names | None) -> list[Quantity]:
    """All parameters, or some. A name such as `Vm` stands for all of `Vm[...]`."""
    names = optimum.index if params is None else names_meant(params, optimum.index)
    return [parameter(optimum, name) for name in names]


def quantity_of(optimum: Optimum, expression: Expression) -> Quantity:
    """A formula, a sympy expression or a number, in the fit's parameters."""
    parser = _QuantityParser(optimum, expression) if isinstance(expression, str) else None
    node, name = expression_of(expression, optimum.index, parser)
    return _checked(optimum, node, name, parser)


def hypothesis_of(optimum: Optimum, hypothesis: str | Foreign) -> tuple[Quantity, str, float]:
    """A comparison, as a quantity, a relation and the value that the quantity is compared with."""
    parser = None
    if isinstance(hypothesis, str):
        parser = _QuantityParser(optimum, hypothesis)
        left = as_number(parser.expression(_ABOVE_COMPARISONS))
        relation = next(filter(parser.accept, _RELATIONS), None)
        if relation is None:
            parser.fail("a hypothesis compares two things, as in 'k > 0' or 'a = b'")
        right = as_number(parser.expression(_ABOVE_COMPARISONS))
        parser.finish()
    elif getattr(hypothesis, "is_Relational", False):
        left, right = (expression_of(side, optimum.index)[0] for side in hypothesis.args)
        relation = hypothesis.rel_op
    else:
        raise ModelError(
            f"The hypothesis is {hypothesis!r}, but must be text such as 'k > 0' or a sympy "
            "relation. If sympy decided it from a symbol's assumptions, pass text."
        )
    right = substitute([right], {})[0]
    node, value = (left, right.number) if right.op == "const" else (left - right, 0.0)
    name = text(node, 60, str) if parser is None or node.op == "symbol" else "the expression"
    return _checked(optimum, node, name, parser), relation, value


def _checked(optimum: Optimum, node: Node, name: str, parser: _QuantityParser | None) -> Quantity:
    """An expression as a quantity, with its singularities repaired; or an error for a name."""
    places = parser.places if parser else optimum.index
    if unknown := [name for name in node.names if name not in places]:
        raise _not_a_parameter(optimum, min(unknown))
    # The fitted curves have been repaired already.
    curves = {one: symbol(f"\0curve {i}") for i, one in enumerate(parser.curves if parser else ())}
    own = repaired(substitute([node], curves)[0])
    whole = substitute([own], {stand_in: one for one, stand_in in curves.items()})
    return Quantity(optimum, whole[0] if curves else own, name, places)


def _not_a_parameter(optimum: Optimum, name: str) -> ModelError:
    if name in optimum.definition.predictors:
        return ModelError(
            f"{name!r} is a column. For the fit at a point, write curve({name}=1) or "
            f"slope({name}=1)."
        )
    return ModelError(
        f"{name!r} is not a parameter of the fit.{suggestion(name, optimum.index)} "
        f"The parameters are {listing(optimum.index)}."
    )


def numeric_predictors(curve: Curve, originals: Mapping[str, np.ndarray]) -> list[str]:
    """Those of a curve's original predictors that hold numbers, apart from a binomial's trials."""
    return [
        name
        for name, column in originals.items()
        if not isinstance(column[0], str) and name != curve.trials
    ]


def curve_at(
    curve: Curve, values: Mapping[str, Node | str], places: dict[str, int], node: Node | None = None
) -> Node:
    """The mean, or another of a curve's expressions, at one point. `places` gets its symbols."""
    definition = curve.optimum.definition
    if unknown := values.keys() - set(definition.predictors):
        name = min(unknown)
        raise ModelError(
            f"{name!r} is not a predictor. They are {listing(definition.predictors) or 'none'}."
        )
    moving = {n: v for n, v in values.items() if isinstance(v, Node) and v.op != "const"}
    if moving and definition.has_design:
        raise ModelError("The curve of an sf.lm fit can be taken only at plain numbers.")
    # A predictor that holds parameters is read as 1, and then replaced.
    numbers = dict.fromkeys(moving, ONE)
    given = {n: [v if isinstance(v, str) else v.number] for n, v in {**values, **numbers}.items()}
    rows = curve.rows(given)
    replacements = {
        symbol(n): moving.get(n) or const(column[0]) for n, column in rows.columns.items()
    }
    for name, unknowns in curve.unknowns(rows).items():
        place = int(np.ravel(unknowns)[0])
        own_name = f"\0{place}"
        replacements[symbol(name)] = symbol(own_name)
        places[own_name] = place
    return substitute([node or curve.mean], replacements)[0]


def slope_at(
    curve: Curve, x: str, values: Mapping[str, Node | str], places: dict[str, int]
) -> Node:
    """The slope of the mean by one predictor, at one point."""
    here = values[x]
    if not isinstance(here, Node):
        raise ModelError(f"{x!r} holds levels, so the curve has no slope by it.")
    if not curve.optimum.definition.has_design:
        return curve_at(curve, values, places, gradient(curve.mean, [x])[0])
    # formulaic's transforms have no derivatives. Two differences cancel each other's first error.
    step = _STEP_OF_RANGE * float(np.ptp(curve.originals()[x].astype(float)))
    if here.op == "const" and here.number:
        step = min(step, _STEP_OF_VALUE * abs(here.number))
    near, far = (
        curve_at(curve, {**values, x: here + h}, places)
        - curve_at(curve, {**values, x: here - h}, places)
        for h in (step, 2 * step)
    )
    return (8 * near - far) / (12 * step)


class _QuantityParser(ExpressionParser):
    """A parser that also knows `curve(...)` and `slope(...)`, and calls of responses by name."""

    def __init__(self, optimum: Optimum, formula: str) -> None:
        super().__init__(formula, optimum.index)
        self.optimum = optimum
        self.places = dict(optimum.index)
        # The nodes that stand for the fit at a point.
        self.curves: list[Node] = []

    def _call(self, name: str) -> Node:
        curves = named_curves(self.optimum)
        if name not in ("curve", "slope") and (name not in curves or is_function(name)):
            return super()._call(name)
        response = name if name in curves else None
        if response is None and self.token.text in curves and self.token.text not in self.places:
            response = self.token.text
            self.place += 1
            self.accept(",")
        curve = curve_of(self.optimum, response, f"{name}(response, ...)")
        values = self._point(curve, name)
        if name != "slope":
            found = curve_at(curve, values, self.places)
        elif values:
            found = slope_at(curve, next(iter(values)), values, self.places)
        else:
            self.fail("slope needs a predictor, as in slope(x=1)")
        if found.args:
            self.curves.append(found)
        return found

    def _point(self, curve: Curve, function: str) -> dict[str, Node | str]:
        """Read a call's arguments: each predictor's expression, or its level."""
        dataset = self.optimum.dataset
        first_row = dataset.rows[curve.k].take(np.zeros(1, np.intp))
        originals = self.optimum.definition.originals(curve.k, first_row, dataset.labels)
        numeric = numeric_predictors(curve, originals)
        values: dict[str, Node | str] = {}
        while not self.accept(")"):
            is_name = self.token.kind in ("name", "quoted")
            if is_name and self.tokens[self.place + 1][:2] == ("sign", "="):
                name = self.token.text
                self.place += 2
            elif len(numeric) == 1 and not values:
                name = numeric[0]
            else:
                self.fail(f"name each predictor, as in {function}({'=..., '.join(originals)}=...)")
            if name in originals and isinstance(originals[name][0], str):
                sign = "-" if self.accept("-") else ""
                values[name] = sign + self.token.text
                self.place += 1
            else:
                values[name] = substitute([as_number(self.expression())], {})[0]
            if not self.accept(","):
                self.expect(")")
                break
        return values

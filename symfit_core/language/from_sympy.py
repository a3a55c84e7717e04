"""Reading sympy expressions, and undoing what sympy does to numeric offsets."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from functools import partial, reduce

import sympy as sp

from symfit_core.graph.node import LARGEST_EXACT_INTEGER, ONE, Node, const, make, symbol
from symfit_core.graph.printing import text
from symfit_core.language.functions import (
    FALSE,
    STATE_AT,
    TRUE,
    apply,
    as_condition,
    as_number,
    piecewise,
)
from symfit_core.language.statement import (
    CONDITION,
    MOST_DEPTH,
    MOST_NODES,
    REAL_ONLY,
    Findings,
    Statement,
    assumptions_of,
    check_name_count,
    statement_of,
    too_deep,
    too_large,
)
from symfit_core.support.data import name_of
from symfit_core.support.errors import ModelError

_RELATIONS = {"<": "Lt", "<=": "Le", ">": "Gt", ">=": "Ge", "==": "Eq", "!=": "Ne"}
# A coefficient beyond exp(+-this) was split off an exponential, and goes back inside it.
_LARGEST_LOG_COEFFICIENT = 100
# Multiplying an offset out and dividing again moves it by at most so many units in the last place.
_FEW_ROUNDINGS = 4


def read_statement(equation: sp.Basic) -> Statement:
    """Read `Eq(response, mean)`."""
    if _is_random(equation):
        # A bare random variable names the response; a joint one names several, as "u, v".
        names = [symbol(name.strip()) for name in str(equation.symbol).strip("()").split(",")]
        reader = Reader()
        left = names[0] if len(names) == 1 else make("tuple", *names)
        right = reader.number(equation)
        return statement_of(left, right, reader.findings, f"{text(left)} ~ {text(right)}", equation)
    if not isinstance(equation, sp.Equality):
        hint = ""
        if equation is sp.true or equation is sp.false:
            hint = " sympy decided the equation from its symbols' assumptions: add evaluate=False."
        raise ModelError(
            "A statement is a formula such as 'y ~ a*x' or a sympy Eq(y, a*x), "
            f"not {type(equation).__name__}.{hint}"
        )
    reader = Reader()
    response = reader.number(equation.lhs)
    mean = reader.number(equation.rhs)
    return statement_of(
        response, mean, reader.findings, f"{text(response)} ~ {text(mean)}", equation
    )


def with_marked_states(expression: sp.Basic, states: Collection[str]) -> sp.Basic:
    """The expression with each `A(t)` as a call that `Reader` knows."""
    for derivative in expression.atoms(sp.Derivative):
        raise ModelError(f"{derivative} cannot stand in a rate or an observation. Write it out.")
    calls = {
        call: sp.Function(STATE_AT)(sp.Symbol(call.name), *call.args)
        for node in [expression, *(one.pspace for one in expression.atoms() if _is_random(one))]
        for call in node.atoms(sp.core.function.AppliedUndef)
        if call.name in states
    }
    if _is_random(expression) or not expression.is_Equality:
        return expression.xreplace(calls)
    return sp.Eq(*(side.xreplace(calls) for side in expression.args), evaluate=False)


def solved_for_rate(equation: sp.Basic) -> tuple[sp.Derivative, sp.Expr]:
    """The one derivative in an equation, and what it equals."""
    derivatives = equation.atoms(sp.Derivative)
    if len(derivatives) == 1 and equation.lhs in derivatives:
        return equation.lhs, equation.rhs
    if len(derivatives) > 1 and len({one.expr for one in derivatives}) == 1:
        # The caller refuses the derivative of a higher order by name.
        return max(derivatives, key=lambda one: one.derivative_count), sp.nan
    found = sp.solve(equation, *derivatives, rational=False) if len(derivatives) == 1 else []
    if len(found) != 1:
        raise ModelError(f"{equation} must give one derivative, as Eq(A(t).diff(t), -k*A(t)) does.")
    return derivatives.pop(), found[0]


def _is_random(expression: sp.Basic) -> bool:
    return type(expression).__name__ in ("RandomSymbol", "JointRandomSymbol")


class Reader:
    """Turns sympy expressions into nodes. Symbols of one name pool their assumptions."""

    def __init__(self, findings: Findings | None = None) -> None:
        self.findings = findings or Findings()
        self._known: dict[sp.Basic, Node] = {}
        self._dummies: dict[str, sp.Dummy] = {}
        self._names: set[str] = set()
        self._depth = 0

    def number(self, expression: sp.Basic) -> Node:
        """The expression as a numeric node."""
        return as_number(self._node(expression))

    def _node(self, expression: sp.Basic) -> Node:
        if expression not in self._known:
            self._depth += 1
            if self._depth > MOST_DEPTH:
                raise too_deep()
            if len(self._known) > MOST_NODES:
                raise too_large()
            self._known[expression] = self._convert(expression)
            self._depth -= 1
        return self._known[expression]

    def _convert(self, e: sp.Basic) -> Node:
        if _is_random(e):
            from symfit_core.language.sympy_stats import read_variable

            return self.findings.variable(read_variable(e, self))
        if isinstance(e, sp.Indexed):
            return self._level(e)
        if isinstance(e, sp.Symbol):
            return self._symbol(e)
        if isinstance(e, sp.re | sp.im | sp.conjugate | sp.arg):
            return self._complex_part(e)
        if isinstance(e, sp.logic.boolalg.Boolean):
            return self._condition(e)
        if e is sp.pi:
            return make("pi")
        if e.is_Atom:
            return _constant(e)
        if isinstance(e, sp.Add):
            return self._sum(e)
        if isinstance(e, sp.Mul | sp.Pow):
            return self._product(e)
        if isinstance(e, sp.UnevaluatedExpr):
            return self._node(e.args[0])
        if isinstance(e, sp.Piecewise):
            return piecewise([(self._node(v), self._node(c)) for v, c in e.args])
        return self._call(e)

    def _level(self, e: sp.Indexed) -> Node:
        if len(e.indices) != 1 or not isinstance(e.indices[0], sp.Symbol | sp.Idx):
            raise ModelError(f"The index of {e} must be one symbol: the column of levels.")
        (column,) = e.indices
        self._note_symbol(str(e.base), e)
        self.findings.sympy_symbols.setdefault(str(column), column)
        return self.findings.level(str(e.base), str(column))

    def _symbol(self, e: sp.Symbol) -> Node:
        if isinstance(e, sp.Dummy) and self._dummies.setdefault(str(e), e) != e:
            raise ModelError(
                f"Two different dummies are called {e.name!r}. Give each its own name."
            )
        name = name_of(e)
        self._note_symbol(name, e)
        self.findings.sympy_symbols.setdefault(name, e)
        return symbol(name)

    def _complex_part(self, e: sp.Function) -> Node:
        if isinstance(e, sp.re | sp.conjugate) and _is_real(e.args[0]):
            # sympy writes these itself: the absolute value of exp(u) is exp(re(u)).
            return self._node(e.args[0])
        raise ModelError(f"{e} is a part of a complex number. {REAL_ONLY}")

    def _condition(self, e: sp.Basic) -> Node:
        if isinstance(e, sp.Eq | sp.Ne) and e.has(sp.im):
            # `real_root` asks whether symbols are real, if sympy does not know that they are.
            answer = e.xreplace({im: sp.S.Zero for im in e.atoms(sp.im) if _is_real(im.args[0])})
            if answer in (sp.true, sp.false):
                e = answer
        if e is sp.true or e is sp.false:
            return TRUE if e else FALSE
        if e.is_Relational:
            return apply(_RELATIONS[e.rel_op], [self._node(arg) for arg in e.args])
        if isinstance(e, sp.ITE):
            test, yes, no = (as_condition(self._node(arg)) for arg in e.args)
            return (test & yes) | (~test & no)
        if isinstance(e, sp.And | sp.Or | sp.Not):
            bare = [name_of(arg) for arg in e.args if isinstance(arg, sp.Symbol)]
            self.findings.premises.update((name, CONDITION) for name in bare)
        return self._call(e)

    def _call(self, e: sp.Basic) -> Node:
        """A function by its name. Anything else, such as a `Sum`, is refused by that name too."""
        is_function = isinstance(e, sp.core.function.Application)
        return apply(type(e).__name__, [self._node(arg) for arg in e.args] if is_function else [])

    def _note_symbol(self, name: str, e: sp.Basic) -> None:
        """Count a name, and record its assumptions."""
        self._names.add(name)
        check_name_count(len(self._names))
        self.findings.premises.update(assumptions_of(name, e))

    def _sum(self, e: sp.Basic) -> Node:
        """Gather the terms over which sympy distributed a number: `t/60 - 28333333.3`."""
        offset = sp.Add(*(term for term in e.args if term.is_Number))
        terms = [term for term in e.args if not term.is_Number]
        groups = defaultdict(list)
        for term in sorted(terms, key=lambda term: term.could_extract_minus_sign()):
            coefficient, rest = term.as_coeff_Mul()
            groups[abs(coefficient)].append((coefficient < 0, rest))
        parts = []
        for coefficient, members in groups.items():
            shares_offset = bool(offset) and len(groups) == 1
            if _is_extreme(coefficient) or (len(members) == 1 and not shares_offset):
                parts += [(minus, self.number(coefficient * rest)) for minus, rest in members]
                continue
            inner = [(minus, self.number(rest)) for minus, rest in members]
            if shares_offset and not _is_extreme(offset / coefficient):
                shift = (
                    float(offset) if coefficient == 1 else _shortest(float(offset / coefficient))
                )
                inner.append((shift < 0, const(abs(shift))))
                offset = 0
            parts += inner if coefficient == 1 else [(False, _scaled(coefficient, _chain(inner)))]
        if offset:
            parts.append((offset < 0, _constant(abs(offset))))
        return _chain(parts)

    def _product(self, e: sp.Basic) -> Node:
        """A product as one fraction. An extreme coefficient goes back into its exponential."""
        coefficient, rest = e.as_coeff_Mul()
        above = []
        below = []
        factors = list(sp.Mul.make_args(rest))
        exponents = [_exponent_of(factor) for factor in factors]
        if _is_extreme(coefficient) and any(exponent is not None for exponent in exponents):
            # The logarithm is taken before rounding: the coefficient may not fit in a double.
            logarithm = sp.log(sp.Float(abs(coefficient), 40))
            exponent = sp.Add(logarithm, *(u for u in exponents if u is not None))
            factors = [f for f, u in zip(factors, exponents, strict=True) if u is None]
            above.append(make("exp", self.number(exponent)))
            coefficient = sp.sign(coefficient)
        for factor in factors:
            base, exponent = factor.args if isinstance(factor, sp.Pow) else (factor, sp.S.One)
            if exponent.is_Number and exponent < 0:
                below.append(self._power(base, -exponent))
            else:
                above.append(self._power(base, exponent))
        node = reduce(partial(make, "mul"), above) if above else ONE
        node = _scaled(abs(coefficient), node)
        if below:
            node = make("div", node, reduce(partial(make, "mul"), below))
        return make("neg", node) if coefficient < 0 else node

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Node:
        if exponent is sp.S.One:
            return self.number(base)
        if exponent is sp.S.Half:
            return make("sqrt", self.number(base))
        return make("pow", self.number(base), self.number(exponent))


def _is_real(expression: sp.Basic) -> bool:
    """Whether an expression is real wherever it is defined, given that its symbols are."""
    names = expression.atoms(sp.Indexed, sp.Symbol)
    real = {name: sp.Dummy(real=True) for name in names if not name.is_extended_real}
    for part in sp.preorder_traversal(expression.xreplace(real)):
        if isinstance(part, sp.Pow):
            is_real = part.exp.is_integer or part.base.is_extended_nonnegative
        elif isinstance(part, sp.Function):
            # sympy doubts any quotient, whose denominator may be 0, and so any function of one.
            is_unary = len(part.args) == 1 and isinstance(part.args[0], sp.Expr)
            plain = part.func(sp.Dummy(real=True)) if is_unary else part
            is_real = part.is_extended_real or plain.is_extended_real
        else:
            is_real = part is not sp.I
        if not is_real:
            return False
    return True


def _exponent_of(factor: sp.Expr) -> sp.Expr | None:
    """u, if the factor is exp(u) or a power of it."""
    if isinstance(factor, sp.exp):
        return factor.args[0]
    if isinstance(factor, sp.Pow) and isinstance(factor.base, sp.exp):
        return factor.base.args[0] * factor.exp
    return None


def _is_extreme(number: sp.Number) -> bool:
    size = abs(float(number))
    return size == 0 or abs(math.log(size)) > _LARGEST_LOG_COEFFICIENT


def _shortest(value: float) -> float:
    """The offset that the user typed, where dividing it out again left a rounding error."""
    short = float(f"{value:.13g}")
    return short if abs(short - value) <= _FEW_ROUNDINGS * math.ulp(value) else value


def _constant(number: sp.Number) -> Node:
    if not number.is_number:
        raise ModelError(
            f"The statement holds {number}, a {type(number).__name__}, which is neither a symbol "
            "nor a number. Write units and physical constants as plain numbers."
        )
    if number is not sp.nan and not number.is_extended_real:
        raise ModelError(f"The statement holds {number}, which is not a real number. {REAL_ONLY}")
    if (
        number.is_Rational
        and number.q != 1
        and max(abs(number.p), number.q) < LARGEST_EXACT_INTEGER
    ):
        return make("div", const(number.p), const(number.q))
    value = float(number)
    if number.is_finite and (math.isinf(value) or (value == 0 and not number.is_zero)):
        raise ModelError(
            f"The statement holds the number {sp.Float(number, 3)}, which double precision cannot. "
            "sympy may have multiplied out an offset: write the model as a formula string."
        )
    return const(value)


def _scaled(coefficient: sp.Number, node: Node) -> Node:
    if coefficient.is_Rational and coefficient.p == 1:
        return node if coefficient.q == 1 else make("div", node, _constant(1 / coefficient))
    return _constant(coefficient) if node is ONE else make("mul", _constant(coefficient), node)


def _chain(terms: list[tuple[bool, Node]]) -> Node:
    """Add up (is negative, term) pairs, beginning with a positive one if there is one."""
    first = next((i for i, (minus, _) in enumerate(terms) if not minus), 0)
    minus, node = terms[first]
    node = make("neg", node) if minus else node
    for minus, term in terms[:first] + terms[first + 1 :]:
        node = make("sub" if minus else "add", node, term)
    return node

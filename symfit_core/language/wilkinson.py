"""Reading R's formula notation: the response, and the terms that its operators multiply out to.

formulaic's parser would run any factor as Python, read `y^2` on the left as `y`, and take
m^n steps over a sum of m terms to the power n.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, NoReturn

from symfit_core.language.factors import Factor, Token, column_factor, read_factor, tokens_of
from symfit_core.language.formula import MOST_CHARACTERS, RANDOM_EFFECTS
from symfit_core.language.statement import MOST_DEPTH, too_deep
from symfit_core.support.errors import ModelError

MOST_TERMS = 3_000
_TIGHTNESS = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 5, "**": 5}
_COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
_BRACKETS = {"(": 1, "{": 1, ")": -1, "}": -1}
_ROUND = {"{": "(", "}": ")"}
_TILDE = Token("sign", "~")
_END = Token("end", "")

# A product of factors. The empty one is the intercept.
Term = tuple[Factor, ...]
# Terms in order, each under its set of factors, since `a:b` is `b:a`.
_Terms = dict[frozenset[Factor], Term]


class Formula(NamedTuple):
    """`terms` are in order of their number of factors, and `factors` are all on the right."""

    response: Factor
    terms: tuple[Term, ...]
    factors: tuple[Factor, ...]
    # The columns that each side reads.
    left: tuple[str, ...]
    variables: tuple[str, ...]


@lru_cache(maxsize=128)
def parse(text: str, columns: tuple[str, ...]) -> Formula:
    """The formula, with `.` standing for all other columns."""
    if len(text) > MOST_CHARACTERS:
        raise ModelError(
            f"The formula has {len(text):,} characters, past the limit of {MOST_CHARACTERS:,}. "
            "Write 'y ~ .' for all other columns."
        )
    tokens = tokens_of(text)
    middle = tokens.index(_TILDE) if _TILDE in tokens else 0
    written = [Token(kind, _ROUND.get(sign, sign)) for kind, sign in tokens[:middle]]
    response = read_factor(written, columns) if written else None
    if response is None or not response.columns:
        raise ModelError(f"The formula {text[:200]!r} must read 'response ~ terms'.")
    left = tuple(dict.fromkeys(response.columns.values()))
    terms = _Expander(tokens[middle + 1 :], columns, left).whole()
    factors = tuple(dict.fromkeys(factor for term in terms for factor in term))
    check_distinct([factor.name for factor in factors])
    variables = dict.fromkeys(name for factor in factors for name in factor.columns.values())
    return Formula(response, terms, factors, left, tuple(variables))


def check_distinct(names: Sequence[str]) -> None:
    """Refuse a column, such as `a:b`, that is named like another term of the formula."""
    if len(set(names)) < len(names):
        twin = next(name for name in names if names.count(name) > 1)
        raise ModelError(f"Two terms would be called {twin!r}. Rename the column of that name.")


class _Expander:
    """Precedence climbing over the right-hand side, which stops once there are too many terms."""

    def __init__(self, tokens: list[Token], columns: Sequence[str], left: Sequence[str]) -> None:
        self.tokens = [*tokens, _END]
        self.place = 0
        self.depth = 0
        self.columns = dict.fromkeys(columns)
        self.left = left
        self.has_intercept = True
        # False within brackets that are subtracted, where `+ 1` removes the intercept.
        self.is_adding = True

    def whole(self) -> tuple[Term, ...]:
        """All the terms, in order."""
        terms = self._sum()
        if self._next is not _END:
            self._fail("expected an operator (odd names need `back-ticks`)")
        intercept: list[Term] = [()] if self.has_intercept else []
        return (*intercept, *sorted(filter(None, terms.values()), key=len))

    @property
    def _next(self) -> Token:
        return self.tokens[self.place]

    def _take(self) -> str:
        self.place += 1
        return self.tokens[self.place - 1].text

    def _fail(self, reason: str) -> NoReturn:
        found = repr(self._next.text) if self._next.text else "the end"
        if self._next.text == "|":
            reason = f"it joins no conditions here. {RANDOM_EFFECTS}"
        raise ModelError(f"Cannot read the formula at {found}: {reason}.")

    def _sum(self) -> _Terms:
        terms: _Terms = {}
        is_sum_added = self.is_adding
        is_first = True
        while is_first or self._next.text in ("+", "-"):
            is_first = False
            is_added = True
            while self._next.text in ("+", "-"):
                is_added ^= self._take() == "-"
            self.is_adding = is_added == is_sum_added
            if self._next.text == "0":
                self._take()
                # Adding 0 is taking away 1.
                operand = _distinct([()])
                is_added = not is_added
            else:
                operand = self._product(_TIGHTNESS["*"])
            if list(operand.values()) == [()]:
                self.has_intercept = is_added == is_sum_added
            for key, term in operand.items():
                if is_added:
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
            _check_count(terms)
        self.is_adding = is_sum_added
        return terms

    def _product(self, tightness: int) -> _Terms:
        terms = self._operand()
        while _TIGHTNESS.get(self._next.text, 0) >= tightness:
            sign = self._take()
            if sign in ("^", "**"):
                terms = self._power(terms)
                continue
            left = terms.values()
            right = self._product(_TIGHTNESS[sign] + 1).values()
            if sign == ":":
                terms = _distinct(_crossed(left, right))
            elif sign == "*":
                terms = _distinct(left, right, _crossed(left, right))
            elif sign == "/":
                terms = _distinct(left, _crossed([sum(left, ())], right))
            else:
                terms = _distinct(_crossed(left, [sum(right, ())]))
        return terms

    def _power(self, base: _Terms) -> _Terms:
        if not self._next.text.isdecimal() or not float(self._next.text):
            self._fail("expected the order of the interactions; for a power of x, write I(x^2)")
        terms = base
        for _ in range(1, int(min(float(self._take()), len(base)))):
            terms = _distinct(terms.values(), _crossed(terms.values(), base.values()))
        return terms

    def _operand(self) -> _Terms:
        kind, text = self._next
        first = self.place
        if kind == "name" and self.tokens[first + 1].text == "(":
            self._take()
            self._group()
            return _distinct([(read_factor(self.tokens[first : self.place], self.columns),)])
        if kind in ("name", "quoted"):
            return _distinct([(column_factor(self._take().strip("`")),)])
        if text in ("(", "{"):
            if _COMPARISONS & self._group() or text == "{":
                inside = self.tokens[first + 1 : self.place - 1]
                return _distinct([(read_factor(inside, self.columns),)])
            return self._bracketed(first)
        if text not in (".", "1"):
            self._fail("expected a term; for arithmetic, write I(...)")
        if self._take() == "1":
            return _distinct([()])
        return _distinct((column_factor(name),) for name in self.columns if name not in self.left)

    def _group(self) -> set[str]:
        """Step over a pair of brackets, and give the tokens that are directly inside."""
        inside = set()
        depth = _BRACKETS[self._take()]
        while depth:
            if self._next is _END:
                self._fail("a bracket is still open")
            if depth == 1:
                inside.add(self._next.text)
            depth += _BRACKETS.get(self._take(), 0)
            if depth + self.depth > MOST_DEPTH:
                raise too_deep()
        return inside

    def _bracketed(self, first: int) -> _Terms:
        """Go back to the bracket at a place, and read the sum in it."""
        self.place = first + 1
        self.depth += 1
        terms = self._sum()
        if self._next.text != ")":
            self._fail("expected ')' or an operator")
        self.place += 1
        self.depth -= 1
        return terms


def _crossed(left: Iterable[Term], right: Iterable[Term]) -> Iterable[Term]:
    return (tuple(dict.fromkeys(a + b)) for a, b in itertools.product(left, right))


def _distinct(*parts: Iterable[Term]) -> _Terms:
    terms: _Terms = {}
    for term in itertools.chain(*parts):
        terms.setdefault(frozenset(term), term)
        _check_count(terms)
    return terms


def _check_count(terms: _Terms) -> None:
    if len(terms) > MOST_TERMS:
        raise ModelError(
            f"The formula multiplies out to too many terms: sf.lm takes at most {MOST_TERMS:,}. "
            "Ask for fewer interactions, as (a + b + c)^2 does."
        )

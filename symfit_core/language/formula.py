"""A parser for formulas. Nothing in a formula is ever run as Python.

Python's own parser would not do: it rejects `lambda` and `Air.Flow`, and it folds the micro sign
into Greek mu, after which a name no longer matches its column.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple, NoReturn

from symfit_core.graph.node import CONDITIONS, Node, const, make, symbol
from symfit_core.language.distributions import ARGUMENTS, distribution
from symfit_core.language.functions import FALSE, TRUE, apply, as_number, is_function, piecewise
from symfit_core.language.statement import (
    CONDITION,
    MOST_DEPTH,
    Findings,
    Statement,
    check_name_count,
    statement_of,
    too_deep,
)
from symfit_core.support.errors import ModelError

MOST_CHARACTERS = 100_000

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d]\w*(?:\.\w+)*)
      | `(?P<quoted>[^`]+)`
      | (?P<sign>\*\*|<=|>=|==|!=|[-+*/^<>()\[\],&|~=])
      | (?P<end>\Z)
      | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_COMPARISONS = {"<": "Lt", "<=": "Le", ">": "Gt", ">=": "Ge", "==": "Eq", "!=": "Ne"}
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow", "^": "pow"}
_TIGHTNESS = {
    **dict.fromkeys(("|", "or"), 1),
    **dict.fromkeys(("&", "and"), 2),
    **dict.fromkeys(_COMPARISONS, 3),
    **dict.fromkeys("+-", 4),
    **dict.fromkeys("*/", 5),
    **dict.fromkeys(("**", "^"), 7),
}
_PREFIX = 6
_LIBRARY = re.compile(r"^(np|numpy|sp|sympy|math)\.")
_CONSTANTS = {"pi": make("pi"), "e": make("exp", const(1)), "inf": const(math.inf)}
RANDOM_EFFECTS = (
    "Random effects such as (1|group) are not supported: give each group its own parameter, "
    "as in a[group] + b[group]*x, or in sf.lm factor(group)*x"
)


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_statement(formula: str, user_names: Collection[str] = ()) -> Statement:
    """Read `response ~ mean`. `pi` is the constant unless it is among `user_names`."""
    parser = Parser(formula, user_names)
    response = parser.term(parser.expression())
    if not parser.accept("~"):
        parser.fail("a formula reads 'response ~ expression'; expected '~' or an operator")
    mean = parser.term(parser.expression())
    parser.finish()
    return statement_of(response, mean, parser.findings, " ".join(formula.split()))


def _not_conditions(sign: str, operand: Node) -> ModelError:
    hint = f" {RANDOM_EFFECTS}." if sign == "|" else ""
    return ModelError(
        f"{sign!r} takes conditions, such as (x > 0) or (treated == 1), but {operand} is a number."
        + hint
    )


class Parser:
    """Precedence climbing over the tokens of one formula."""

    def __init__(
        self, formula: str, user_names: Collection[str], findings: Findings | None = None
    ) -> None:
        if len(formula) > MOST_CHARACTERS:
            raise ModelError(
                f"The formula has {len(formula):,} characters, past the limit of "
                f"{MOST_CHARACTERS:,}. Use per-level parameters or sf.lm for many like terms."
            )
        self.formula = formula
        self.user_names = user_names
        self.findings = findings or Findings()
        # The nodes of two bare names joined by `|`.
        self.bare_bars: set[Node] = set()
        self.depth = 0
        self.place = 0
        self.tokens = []
        for match in _TOKEN.finditer(formula):
            kind = str(match.lastgroup)
            self.tokens.append(_Token(kind, match[kind], match.start(kind)))
        check_name_count(len({text for kind, text, _ in self.tokens if kind in ("name", "quoted")}))

    @property
    def token(self) -> _Token:
        """The next token."""
        return self.tokens[self.place]

    def fail(self, reason: str) -> NoReturn:
        """Stop with the reason, and a mark under the next token."""
        position = self.token.position
        start = max(0, position - 50)
        excerpt = re.sub(r"\s", " ", self.formula[start : position + 25])
        found = "the end" if self.token.kind == "end" else repr(self.token.text)
        raise ModelError(
            f"Cannot read the formula at {found}: {reason}.\n"
            f"    {excerpt}\n    {' ' * (position - start)}^"
        )

    def accept(self, sign: str) -> bool:
        """Step over the next token if it is this sign."""
        found = self.token[:2] == ("sign", sign)
        if found:
            self.place += 1
        return found

    def expect(self, sign: str) -> None:
        """Step over a sign that must come next."""
        if not self.accept(sign):
            self.fail(f"expected {sign!r} or an operator (a product needs '*')")

    def finish(self) -> None:
        """Check that nothing is left."""
        if self.token.kind != "end":
            self.fail("expected an operator (a product needs '*'; odd names need `back-ticks`)")

    def expression(self, tightness: int = 1) -> Node:
        """Read operators for as long as they bind at least this tightly."""
        self.depth += 1
        if self.depth > 2 * MOST_DEPTH:
            raise too_deep()
        left = self._operand()
        # The right side of the last comparison, with which a chain such as 0 < x <= c goes on.
        compared = None
        while self.token.kind != "quoted" and _TIGHTNESS.get(self.token.text, 0) >= tightness:
            sign = self.token.text
            self.place += 1
            op = _ARITHMETIC.get(sign)
            right = self.expression(_PREFIX if op == "pow" else _TIGHTNESS[sign] + 1)
            if op in ("add", "sub"):
                left = make(op, self.term(left), self.term(right))
            elif op is not None:
                left = make(op, as_number(left), as_number(right))
            elif sign not in _COMPARISONS:
                name = "Or" if _TIGHTNESS[sign] == 1 else "And"
                left = self._logical(name, sign, [left, right])
                compared = None
            elif compared is None:
                left = apply(_COMPARISONS[sign], [left, right])
                compared = right
            else:
                left &= apply(_COMPARISONS[sign], [compared, right])
                compared = right
        self.depth -= 1
        return left

    def term(self, node: Node) -> Node:
        """A term of a sum, as a number. There `(x|g)` is a random effect, whatever x and g hold."""
        if node in self.bare_bars:
            raise ModelError(
                f"A term of two names joined by '|' reads as a random effect. {RANDOM_EFFECTS}. "
                "If it means that either of two conditions holds, write ((u == 1) | (v == 1))."
            )
        return as_number(node)

    def _logical(self, name: str, sign: str, operands: list[Node]) -> Node:
        """Conditions joined. A bare name may be one, if its column turns out true or false."""
        bare = [operand for operand in operands if operand.op not in CONDITIONS]
        for operand in bare:
            if operand.op != "symbol" or operand.name in self.findings.levels:
                raise _not_conditions(sign, operand)
            self.findings.premises.add((operand.name, CONDITION))
        node = apply(name, operands)
        if sign == "|" and len(bare) == 2:
            self.bare_bars.add(node)
        return node

    def _operand(self) -> Node:
        kind, word, _ = self.token
        if kind == "number":
            if math.isinf(float(word)):
                self.fail("the number is too large for double precision")
            self.place += 1
            return const(float(word))
        if kind in ("name", "quoted"):
            self.place += 1
            return self._named(word, kind == "quoted")
        if self.accept("-"):
            return make("neg", as_number(self.expression(_PREFIX)))
        if self.accept("+"):
            return as_number(self.expression(_PREFIX))
        if self.accept("~"):
            return self._logical("Not", "~", [self.expression(_TIGHTNESS["<"])])
        closing = "]" if self.accept("[") else ")"
        if closing == ")" and not self.accept("("):
            hint = f". {RANDOM_EFFECTS}" if word == "|" else ""
            self.fail(f"expected a number, a name or '('{hint}")
        inner = [self.expression()]
        while self.accept(","):
            inner.append(self.expression())
        self.expect(closing)
        return inner[0] if len(inner) == 1 and closing == ")" else make("tuple", *inner)

    def _named(self, name: str, quoted: bool) -> Node:
        if self.accept("("):
            return self._call(name)
        if self.accept("["):
            if self.token.kind not in ("name", "quoted"):
                self.fail(f"{name}[...] takes the name of the column that holds the levels")
            column = self.token.text
            self.place += 1
            self.expect("]")
            return self.findings.level(name, column)
        if not quoted and name in ("True", "False"):
            return TRUE if name == "True" else FALSE
        if not quoted and name == "pi" and name not in self.user_names:
            return make("pi")
        if not quoted and _LIBRARY.match(name):
            if (word := _LIBRARY.sub("", name)) not in _CONSTANTS:
                raise ModelError(
                    f"{name} is not a constant that a formula knows. "
                    "If it is your own name, put it in back-ticks."
                )
            return _CONSTANTS[word]
        return symbol(name)

    def _distribution(self, name: str) -> Node | None:
        """The rest of a distribution's call; None if no family has the name."""
        known = None
        if name not in ARGUMENTS:
            from symfit_core.language.sympy_stats import arguments_of

            if (known := arguments_of(name)) is None:
                return None
        args = []
        keywords = {}
        for _ in self._arguments():
            if self.token.kind == "name" and self.tokens[self.place + 1][:2] == ("sign", "="):
                keyword = self.token.text
                self.place += 2
                keywords[keyword] = as_number(self.expression())
            else:
                args.append(as_number(self.expression()))
        return self.findings.variable(distribution(name, args, keywords, known))

    def _arguments(self) -> Iterator[None]:
        """Stop before each argument of a call, for the caller to read it, and end after `)`."""
        while not self.accept(")"):
            yield
            if not self.accept(","):
                self.expect(")")
                return

    def _call(self, written: str) -> Node:
        name = _LIBRARY.sub("", written)
        if name[0].isupper() and not is_function(name) and (node := self._distribution(name)):
            return node
        if name == "Piecewise":
            branches = [self._branch() for _ in self._arguments()]
            return piecewise(branches) if branches else apply(name, [])
        args = [self.expression() for _ in self._arguments()]
        if written in ("np.sinc", "numpy.sinc"):
            # numpy's sinc, unlike sympy's, multiplies its argument by pi.
            args = [make("mul", make("pi"), as_number(arg)) for arg in args]
        return apply(name, args)

    def _branch(self) -> tuple[Node, Node]:
        """`(value, condition)`."""
        self.expect("(")
        value = self.expression()
        self.expect(",")
        condition = self.expression()
        self.expect(")")
        return value, condition

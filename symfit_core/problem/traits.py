"""What makes an objective more than a plain sum, and how a fast path says what it can take.

A fast path lists the options and the traits that it handles, and is refused all others. So a new
option or trait takes the general path everywhere, until some fast path adds it to its list.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto

from symfit_core.problem.options import Options, OptionSet


class Trait(Enum):
    """A way in which an objective differs from one smooth term, summed over rows in memory."""

    SEVERAL_TERMS = auto()
    # Some parameter has a value for each level of a column.
    LEVELS = auto()
    # A term has more unknowns than one kernel sums.
    WIDE = auto()
    # The model holds the solution of a differential equation.
    STATES = auto()
    # A free parameter moves a condition, and so puts a kink or a jump in the model.
    SWITCHES = auto()
    # A free parameter moves a step in the model, which only a scan can place.
    JUMPS = auto()
    # The cost is -2 log L, and not a sum of squares.
    LIKELIHOOD = auto()
    # A log-density has a corner at its mode, which is rounded off by degrees.
    CORNER = auto()
    # An end of a distribution's support is no plain number.
    VARYING_SUPPORT = auto()
    # A parameter moves an end of a distribution's support.
    MOVING_SUPPORT = auto()
    # The density is a weighted sum of others, which EM fits in place of the trust region.
    COMPONENTS = auto()
    # The kernels cannot answer the solver alone: the rows are correlated, or on a cluster.
    PASSES_IN_PYTHON = auto()


# These choose where a fit begins and how it is run, and leave what is minimised as it is.
_HARMLESS_OPTIONS = "start", "seed", "threads", "progress"
# Every shortcut and every batch estimator handles these.
BASIC_OPTIONS = "fixed", "bounds", "missing", "search"


class FastPath:
    """The options, by name, and the traits that one fast path handles."""

    def __init__(self, options: Iterable[str], traits: Iterable[Trait]) -> None:
        self._options = OptionSet(*_HARMLESS_OPTIONS, *options)
        self._traits = frozenset(traits)

    def takes_options(self, options: Options) -> bool:
        """Whether every option that it does not handle is at its default."""
        return self._options.covers(options)

    def refused_options(self, options: Options) -> list[str]:
        """The names of the options that it does not handle and that differ from their defaults."""
        return self._options.others_in_use(options)

    def refused_traits(self, traits: frozenset[Trait]) -> list[Trait]:
        """The traits among an objective's that it does not handle, in the order of `Trait`."""
        return [trait for trait in Trait if trait in traits - self._traits]

    def takes_traits(self, traits: frozenset[Trait]) -> bool:
        """Whether it handles all of an objective's traits."""
        return traits <= self._traits

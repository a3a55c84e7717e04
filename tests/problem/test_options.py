"""Each option reaches its own field, is kept as it was given, and is declared by an estimator."""

import inspect

import numpy as np
import pytest

import symfit_core as sf
from symfit_core.estimators.least_squares.estimator import LeastSquares
from symfit_core.estimators.likelihood.estimator import MaximumLikelihood
from symfit_core.problem import options as options_module
from symfit_core.problem.options import _OF_VALUES, DEFAULTS, Options, OptionSet

NAMES = [name for name in Options._fields if name != "units"]


@pytest.fixture
def options_of(monkeypatch):
    """The options that `Model.fit` hands on for some keywords."""
    monkeypatch.setattr(sf.Model, "_estimated", lambda self, data, options, tell: options)
    return lambda **keywords: sf.Model("y ~ a*x", "a").fit({}, **keywords)


def test_the_signature_of_fit_has_every_option_with_its_default():
    parameters = list(inspect.signature(sf.Model.fit).parameters.values())[2:]
    assert {one.name: one.default for one in parameters} == {n: getattr(DEFAULTS, n) for n in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_a_keyword_reaches_its_own_field(options_of, name):
    assert options_of(**{name: "given"}) == DEFAULTS._replace(**{name: "given"})


@pytest.mark.parametrize("name", [Options._fields[place] for place in _OF_VALUES])
def test_a_later_change_by_the_caller_does_not_reach_the_fit(options_of, name):
    given = {"a": 1.0}
    options = options_of(**{name: given})
    given["a"] = 2.0
    assert getattr(options, name) == {"a": 1.0}


def test_every_option_is_taken_by_some_estimator():
    assert {*LeastSquares.accepted_options.names, *MaximumLikelihood.accepted_options.names} == set(
        NAMES
    )


def test_a_set_of_options_is_refused_all_others():
    some = OptionSet("start", "sigma")
    assert some.covers(Options(start={"a": 1}, sigma=np.ones(3)))
    # Loading a fit makes texts that equal the defaults, but are other objects.
    assert some.covers(Options(missing="".join(["rai", "se"])))
    others = Options(weights=np.ones(3), missing="drop")
    assert not some.covers(others)
    assert some.others_in_use(others) == ["weights", "missing"]


def test_a_changed_copy_does_not_inherit_the_options_in_use(options_of):
    options = options_of(counts="n")
    assert not options.is_plain()
    assert options._replace(counts=None).is_plain()
    assert not DEFAULTS._replace(counts="n").is_plain()


def test_a_new_option_takes_no_short_way_until_it_is_listed():
    source = inspect.getsource(options_module)
    last = "    units: Units = NO_UNITS\n"
    assert last in source
    names = {"__name__": options_module.__name__}
    exec(source.replace(last, last + "    offsets: object = None\n"), names)
    offsets = np.zeros(3)
    options, is_bare = names["own_copy"]([*DEFAULTS, offsets])
    assert not (is_bare or options.is_plain() or options.has_exact_rows())
    assert not np.shares_memory(options.offsets, offsets)
    options, is_bare = names["own_copy"]([*DEFAULTS, None])
    assert is_bare and options.is_plain() and options.has_exact_rows()

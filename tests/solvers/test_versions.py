"""The versions of numba and llvmlite that may be installed are those that are tested."""

from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from tests.installations import TESTED, dependencies


@pytest.mark.parametrize("package", ["numba", "llvmlite"])
def test_the_declared_range_is_the_tested_one(package):
    (declared,) = (one.specifier for one in map(Requirement, dependencies()) if one.name == package)
    major, minor = TESTED["wheel"][package].split(".")
    assert declared == f">={TESTED['git'][package]},<{major}.{int(minor) + 1}"
    assert version(package) in declared

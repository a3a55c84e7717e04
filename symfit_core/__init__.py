"""Fast fits of symbolic models, with no start values.

>>> import symfit_core as sf
>>> data = {"x": [0, 1, 2, 3, 4], "y": [5.1, 3.0, 1.9, 1.1, 0.7]}
>>> round(sf.fit("y ~ a*exp(-k*x)", data).params["k"], 1)
0.5
"""

import importlib
from typing import TYPE_CHECKING

from symfit_core.api.comparison import Comparison, compare
from symfit_core.api.derivatives import DerivativeComparison, compare_derivatives
from symfit_core.api.interop.curve_fit import curve_fit
from symfit_core.api.lm import lm
from symfit_core.api.model import Model
from symfit_core.api.objective import CompiledObjective
from symfit_core.api.one_line import fit
from symfit_core.api.results.fit import Fit
from symfit_core.api.results.fits import Fits
from symfit_core.api.results.penalized import PenalizedFit
from symfit_core.api.saving.files import load
from symfit_core.api.smooth import Smooth, smooth
from symfit_core.api.validation import cross_validate
from symfit_core.compiler.linearity import Linearity
from symfit_core.estimators.evaluation.values import Evaluation
from symfit_core.estimators.mixture.fitted import Classification
from symfit_core.estimators.penalty.path import Path
from symfit_core.inference.bootstrap import Bootstrap
from symfit_core.inference.estimates import Estimate, Estimates
from symfit_core.inference.geometry import Curvature, TangentSpace
from symfit_core.inference.hypotheses import Test
from symfit_core.inference.prediction import Prediction
from symfit_core.inference.propagation import propagate
from symfit_core.inference.regions import Region
from symfit_core.language.distributions import Density
from symfit_core.language.mixture import Mixture
from symfit_core.language.ode import ODE
from symfit_core.problem.options import AR1
from symfit_core.problem.penalties import ElasticNet, Lasso, Ridge
from symfit_core.support.errors import ConvergenceError, DataError, FitWarning, ModelError
from symfit_core.support.table import Table

if TYPE_CHECKING:
    from symfit_core.api.interop.regressor import Regressor as Regressor
    from symfit_core.language.to_sympy import expit, logit, voigt

__version__ = "0.1.0"
__all__ = [
    "AR1",
    "ODE",
    "Bootstrap",
    "Classification",
    "Comparison",
    "CompiledObjective",
    "ConvergenceError",
    "Curvature",
    "DataError",
    "Density",
    "DerivativeComparison",
    "ElasticNet",
    "Estimate",
    "Estimates",
    "Evaluation",
    "Fit",
    "FitWarning",
    "Fits",
    "Lasso",
    "Linearity",
    "Mixture",
    "Model",
    "ModelError",
    "Path",
    "PenalizedFit",
    "Prediction",
    "Region",
    "Ridge",
    "Smooth",
    "Table",
    "TangentSpace",
    "Test",
    "compare",
    "compare_derivatives",
    "cross_validate",
    "curve_fit",
    "expit",
    "fit",
    "lm",
    "load",
    "logit",
    "propagate",
    "smooth",
    "voigt",
]


def __getattr__(name: str) -> object:
    # These need sympy, which a script that uses only formulas should not wait for.
    if name in ("expit", "logit", "voigt"):
        return getattr(importlib.import_module("symfit_core.language.to_sympy"), name)
    # This needs an extra, and so is not among the names that `import *` takes.
    if name == "Regressor":
        return importlib.import_module("symfit_core.api.interop.regressor").Regressor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Fast fits of symbolic models, with no start values.

>>> import symfit_core as sf
>>> data = {"x": [0, 1, 2, 3, 4], "y": [5.1, 3.0, 1.9, 1.1, 0.7]}
>>> round(sf.fit("y ~ a*exp(-k*x)", data).params["k"], 2)
0.5
"""

from typing import Any

from symfit_core.compiler.linearity import Linearity
from symfit_core.errors import ConvergenceError, DataError, FitWarning, ModelError
from symfit_core.evaluation import Evaluation
from symfit_core.fitting.options import AR1
from symfit_core.model import Model, fit
from symfit_core.results import Fit

__version__ = "0.1.0"

"""`sf.curve_fit`: scipy's call, compiled.

Only an ordinary fit is made here. Bad input, a singular Jacobian and a fit that does not converge
all go to scipy, so that its own results, warnings and exceptions apply.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from symfit_core.api.interop.traced_fit import ROUNDING_MARGIN, Fitter, form_of
from symfit_core.api.interop.tracing import Tape, UntraceableError, trace
from symfit_core.problem.objective import spread
from symfit_core.problem.physical import plain_curve
from symfit_core.solvers.driver import Bounds
from symfit_core.support.data import Array, Foreign, in_memory, is_lazy, units_in_use
from symfit_core.support.errors import DataError, ModelError, warn

if TYPE_CHECKING:
    import scipy.optimize

# The user's model, `f(x, *parameters)`.
_Function = Callable[..., ArrayLike]
_UNBOUNDED = (-np.inf, np.inf)
# Settings of scipy's solvers that change the way to the optimum, but not the optimum.
_COMMON = {"ftol", "xtol", "gtol", "maxfev"}
_OF_LM = _COMMON | {"epsfcn", "factor", "diag", "col_deriv"}
_OF_OTHERS = _COMMON | {"max_nfev", "x_scale", "diff_step", "tr_solver", "tr_options", "f_scale"}
_SETTINGS = {"lm": _OF_LM, "trf": _OF_OTHERS, "dogbox": _OF_OTHERS}
# The function's own values confirm the expression: in all rows up to so many, or else in a sample.
_MOST_ROWS_CHECKED, _SAMPLED_ROWS = 20_000, 2_000
# The two may differ by these shares: of the residuals' length, or in a sample of the largest value.
_GAP_IN_LENGTH, _GAP_IN_VALUES = 1e-7, 1e-10
# A function that computes in single precision may be off by so many of its own roundings.
_COARSE_MARGIN = 10
# BLAS shares a longer product among its threads, which costs more than it gains.
_LONGEST_DOT = 9_000
# The functions about which a warning has been given.
_NOTED: WeakSet[object] = WeakSet()


def curve_fit(
    f: Callable[..., ArrayLike],
    xdata: object,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: ArrayLike | Sequence[ArrayLike] | scipy.optimize.Bounds = _UNBOUNDED,
    method: str | None = None,
    jac: Callable[..., object] | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: object,
) -> tuple[Any, ...]:
    """`scipy.optimize.curve_fit`, with the same arguments, results and exceptions.

    `f` is traced into an expression at every call, so it never goes stale, and is compiled once.
    The fit stays in the basin of `p0`, and ends with exact derivatives at a tighter tolerance than
    scipy's; `jac` is not needed. A function that cannot be traced is fitted by scipy, and one
    `FitWarning` says why.
    """
    if type(ydata) is not np.ndarray and is_lazy(ydata):
        # Computed one by one, the columns of a shuffled frame would come apart.
        table, options = in_memory({"x": xdata, "y": ydata}, ["x", "y"], {"sigma": sigma})
        xdata, ydata = table["x"], table["y"]
        sigma = options["sigma"]
    if units_in_use():
        xdata, ydata, sigma = plain_curve(xdata, ydata, sigma)
    reason = None
    try:
        x, y, deviations = _data(xdata, ydata, sigma, check_finite, nan_policy)
        start, limits = _start(f, p0, bounds)
        solver = method or ("lm" if limits is None else "trf")
        if start and _suits(solver, limits, jac, kwargs):
            most = _most_passes(solver, jac, kwargs, len(start)) if kwargs else math.inf
            details_of = solver if full_output else None
            found = _compiled(f, x, y, deviations, start, limits, most, absolute_sigma, details_of)
            if found is not None:
                return found
    except UntraceableError as error:
        reason = str(error)
    except (ValueError, TypeError, IndexError):
        pass

    from scipy.optimize import curve_fit as by_scipy

    others = {"full_output": full_output, "nan_policy": nan_policy, **kwargs}
    answer = by_scipy(
        f, xdata, ydata, p0, sigma, absolute_sigma, check_finite, bounds, method, jac, **others
    )
    if reason is not None:
        _note(f, reason)
    return answer


def _compiled(
    f: _Function,
    x: object,
    y: Array,
    sigma: Array | None,
    start: list[float],
    limits: Bounds | None,
    most_passes: float,
    absolute_sigma: bool,
    details_of: str | None,
) -> tuple[object, ...] | None:
    """scipy's results from a compiled fit, or None if the fit is not an ordinary one.

    `details_of` is the solver of scipy's whose full output is wanted, if any. Raises an
    UntraceableError if the function is to blame.
    """
    try:
        tape, result = trace(f, x, len(start))
        if len(y) == 1 and tape.columns and sigma is None:
            y = np.full(tape.columns[0].shape[-1], y[0])
        form = form_of(tuple(tape.steps), result)
        key, fitter = form.take(tape.numbers, sigma is not None, limits is not None)
        try:
            is_regular = len(y) > len(start) and fitter.fit(tape, y, sigma, start, limits)
            if not is_regular or fitter.passes > most_passes:
                return None
            return _answer(fitter, tape, f, x, y, absolute_sigma, details_of)
        finally:
            fitter.release()
            form.fitters[key] = fitter
    except DataError:
        return None
    except (UntraceableError, ModelError) as error:
        reason = str(error)
    except Exception as error:  # If the fault is the function's own, scipy meets it again.
        reason = f"with stand-ins for its parameters it raises {type(error).__name__}: {error}"
    raise UntraceableError(reason)


def _data(
    x: Foreign, y: Foreign, sigma: Foreign, check_finite: bool | None, nan_policy: str | None
) -> tuple[object, Array, Array | None]:
    """The data as scipy would use them. Raises a ValueError for any that scipy is to judge.

    Whatever is not finite in y is left for the fit itself to meet.
    """
    y = np.asarray(y, float)
    is_array = isinstance(x, np.ndarray | list | tuple)
    x = np.asarray(x, float) if is_array else x
    if sigma is not None:
        sigma = np.asarray(sigma, float)
        sigma = np.full(y.shape, sigma.item()) if sigma.size == 1 else sigma
    y = y.reshape(1) if y.ndim == 0 else y
    if y.ndim != 1 or (sigma is not None and sigma.shape not in (y.shape, y.shape * 2)):
        raise ValueError
    if nan_policy == "omit" and not check_finite:
        kept = ~(np.isnan(y) | np.isnan(np.asarray(x)).reshape(-1, len(y)).any(axis=0))
        if not kept.all():
            x = np.asarray(x)[..., kept]
            y = y[kept]
            sigma = None if sigma is None else sigma[np.ix_(*[kept] * sigma.ndim)]
    elif nan_policy not in (None, "raise") or (
        is_array and not math.isfinite(np.add.reduce(x, None))
    ):
        raise ValueError
    return x, y, sigma


def _start(
    f: _Function, p0: ArrayLike | None, bounds: Foreign
) -> tuple[list[float], Bounds | None]:
    """The start and any bounds as scipy takes them. Raises a ValueError if scipy would."""
    if p0 is not None:
        start = np.array(p0, float, ndmin=1)
    else:
        kinds = [one.kind for one in inspect.signature(f).parameters.values()]
        start = np.ones(sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds) - 1)
    if start.ndim > 1 or not math.isfinite(sum(start.tolist())):
        raise ValueError
    if bounds is _UNBOUNDED:
        return start.tolist(), None
    ends = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    lower, upper = [np.array(end, float) for end in ends]
    if not {lower.shape, upper.shape} <= {(), start.shape}:
        raise ValueError
    lower, upper = np.full(start.shape, lower), np.full(start.shape, upper)
    pairs = list(zip(lower.tolist(), upper.tolist(), strict=True))
    values = start.tolist() if p0 is not None else [_inside(*pair) for pair in pairs]
    if not all(a <= v <= b and a < b for v, (a, b) in zip(values, pairs, strict=True)):
        raise ValueError
    return values, None if set(pairs) == {_UNBOUNDED} else (lower, upper)


def _inside(low: float, high: float) -> float:
    """scipy's start for a parameter without one."""
    if math.isinf(low):
        return 1.0 if math.isinf(high) else high - 1
    return low + 1 if math.isinf(high) else (low + high) / 2


def _suits(solver: str, limits: Bounds | None, jac: object, settings: Mapping[str, object]) -> bool:
    """Whether scipy would take these options, and they ask for plain least squares."""
    if solver not in _SETTINGS or (solver == "lm" and limits is not None):
        return False
    if not (
        jac is None or callable(jac) or (solver != "lm" and jac in ("2-point", "3-point", "cs"))
    ):
        return False
    if not settings:
        return True
    for name in settings.keys() - _SETTINGS[solver]:
        if solver == "lm" or (name, settings[name]) not in (("loss", "linear"), ("verbose", 0)):
            raise UntraceableError(f"only scipy has the option {name}={settings[name]!r}")
    return True


def _most_passes(solver: str, jac: object, settings: Mapping[str, Any], count: int) -> float:
    """The steps that scipy could take with `count` parameters, within the user's limit on calls."""
    calls = settings.get("max_nfev") or settings.get("maxfev") or math.inf
    # MINPACK counts the calls for its finite differences too.
    return calls / (count + 1) if solver == "lm" and not jac else float(calls)


def _answer(
    found: Fitter,
    tape: Tape,
    f: _Function,
    x: object,
    y: Array,
    absolute_sigma: bool,
    details_of: str | None,
) -> tuple[object, ...]:
    """The results, once the function's own values have confirmed the expression."""
    count = len(y)
    if details_of or not (count > _MOST_ROWS_CHECKED and _agrees_on_a_sample(found, f, x, count)):
        residuals = found.whitened(_values(found, f, x, count) - y)
        if count < _LONGEST_DOT:
            length = math.sqrt(residuals.dot(residuals))
        else:
            length = math.sqrt(np.einsum("i,i", residuals, residuals))
        gap = abs(length - math.sqrt(found.cost))
        agrees = gap <= _GAP_IN_LENGTH * length + found.noise
        if not (agrees or gap <= found.noise * _coarseness(tape)):
            raise UntraceableError("its values differ from those of the expression that it gave")
    covariance = found.covariance
    if not absolute_sigma:
        covariance *= found.cost / (count - len(covariance))
    if details_of is None:
        return found.estimates, covariance
    info: dict[str, object] = {"nfev": found.passes, "fvec": residuals}
    if details_of == "lm":
        info |= _minpack_factors(found.jacobian(), residuals)
    # Both MINPACK and least_squares give the status 2 for a small step.
    message = "The last step was negligible beside the residuals."
    return found.estimates, covariance, info, message, 2


def _minpack_factors(jacobian: Array, residuals: Array) -> dict[str, Array]:
    """The pivoted QR factors of the Jacobian, under MINPACK's names and in its layout."""
    from scipy.linalg import qr, solve_triangular

    (packed, _), triangle, order = qr(jacobian, mode="raw", pivoting=True)
    projected = solve_triangular(triangle, (residuals @ jacobian)[order], trans="T")
    return {"fjac": packed.T, "ipvt": order, "qtf": projected}


def _values(found: Fitter, f: _Function, x: object, count: int) -> Array:
    """The function at the estimates. Where only it overflows, the repaired expression stands in."""
    values = np.asarray(f(x, *found.estimates))
    if values.shape == (count,) and not math.isfinite(np.add.reduce(values)):
        lost = np.flatnonzero(~np.isfinite(values))
        values = values.astype(float)
        if len(lost) < count:
            values[lost] = found.fitted(lost)
    return values


def _coarseness(tape: Tape) -> float:
    """The function's own rounding, as a multiple of `Fitter.noise`.

    It can be large, since pandas keeps float32 columns in float32.
    """
    kinds = [column.dtype for column in tape.columns if column.dtype.kind == "f"]
    coarsest = max((float(np.finfo(kind).eps) for kind in kinds), default=0)
    return coarsest / math.ulp(1.0) * _COARSE_MARGIN / ROUNDING_MARGIN


def _agrees_on_a_sample(found: Fitter, f: _Function, x: object, count: int) -> bool:
    """Whether the function gives some rows their fitted values from those rows alone."""
    if type(x) is not np.ndarray or x.shape[-1:] != (count,):
        return False
    places = spread(count, _SAMPLED_ROWS)
    expected = found.fitted(places)
    try:
        gaps = np.asarray(f(x[..., places], *found.estimates)) - expected
    except Exception:  # It may hold arrays for all the rows.
        return False
    return bool(abs(gaps).max() <= _GAP_IN_VALUES * abs(expected).max())


def _note(f: _Function, reason: str) -> None:
    """Warn that a function was left to scipy, once for each function."""
    with suppress(TypeError):  # Not every callable can be remembered.
        key = getattr(f, "__func__", f)
        if key in _NOTED:
            return
        _NOTED.add(key)
    name = getattr(f, "__name__", type(f).__name__)
    warn(f"The function {name} was fitted by scipy, with no gain in speed: {reason}.")

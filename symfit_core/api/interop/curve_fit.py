"""`sf.curve_fit`: scipy's call, compiled.

Only an ordinary fit is made here. Bad input, a singular Jacobian and a fit that does not converge
all go to scipy, so that its own results, warnings and exceptions apply.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import numpy as np

from symfit_core.api.interop.traced_fit import Fitter, form_of
from symfit_core.api.interop.tracing import Tape, UntraceableError, trace
from symfit_core.problem.objective import spread
from symfit_core.problem.physical import plain_curve
from symfit_core.solvers.driver import Bounds
from symfit_core.support.data import Array, in_memory, is_lazy, units_in_use
from symfit_core.support.errors import DataError, ModelError, warn

_UNBOUNDED = (-np.inf, np.inf)
# Settings of scipy's solvers that change the way to the optimum, but not the optimum.
_COMMON = {"ftol", "xtol", "gtol", "maxfev"}
_OF_LM = _COMMON | {"epsfcn", "factor", "diag", "col_deriv"}
_OF_OTHERS = _COMMON | {"max_nfev", "x_scale", "diff_step", "tr_solver", "tr_options", "f_scale"}
_SETTINGS = {"lm": _OF_LM, "trf": _OF_OTHERS, "dogbox": _OF_OTHERS}
_MOST_ROWS_CHECKED = 20_000
_NOTED: WeakSet[Any] = WeakSet()


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = _UNBOUNDED,
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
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
        xdata, ydata, sigma = table["x"], table["y"], options["sigma"]
    if units_in_use():
        xdata, ydata, sigma = plain_curve(xdata, ydata, sigma)
    reason = None
    try:
        x, y, deviations = _data(xdata, ydata, sigma, check_finite, nan_policy)
        start, limits = _start(f, p0, bounds)
        kind = method or ("lm" if limits is None else "trf")
        is_ordinary = len(start) > 0 and _suits(kind, limits, jac, kwargs)
    except UntraceableError as error:
        is_ordinary, reason = False, str(error)
    except (ValueError, TypeError, IndexError):
        is_ordinary = False
    if is_ordinary:
        try:
            tape, result = trace(f, x, len(start))
            if len(y) == 1 and tape.columns and deviations is None:
                y = np.full(tape.columns[0].shape[-1], y[0])
            form = form_of(tuple(tape.steps), result)
            key, fitter = form.take(tape.numbers, deviations is not None, limits is not None)
            try:
                if (
                    len(y) > len(start)
                    and fitter.fit(tape, y, deviations, start, limits)
                    and (not kwargs or _is_within_budget(fitter, kind, jac, kwargs))
                ):
                    return _answer(fitter, tape, f, x, y, absolute_sigma, full_output and kind)
            finally:
                fitter.release()
                form.fitters[key] = fitter
        except DataError:
            pass
        except (UntraceableError, ModelError) as error:
            reason = str(error)
        except Exception as error:  # If the fault is the function's own, scipy meets it again.
            reason = f"with stand-ins for its parameters it raises {type(error).__name__}: {error}"

    from scipy.optimize import curve_fit as by_scipy

    others = {"full_output": full_output, "nan_policy": nan_policy, **kwargs}
    answer: tuple[Any, ...] = by_scipy(
        f, xdata, ydata, p0, sigma, absolute_sigma, check_finite, bounds, method, jac, **others
    )
    if reason is not None:
        _note(f, reason)
    return answer


def _data(
    x: Any, y: Any, sigma: Any, check_finite: bool | None, nan_policy: str | None
) -> tuple[Any, Array, Array | None]:
    """The data as scipy would use them. The fit itself meets whatever is not finite in y."""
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
            x, y = np.asarray(x)[..., kept], y[kept]
            sigma = None if sigma is None else sigma[np.ix_(*[kept] * sigma.ndim)]
    elif nan_policy not in (None, "raise") or (
        is_array and not math.isfinite(np.add.reduce(x, None))
    ):
        raise ValueError
    return x, y, sigma


def _start(f: Callable[..., Any], p0: Any, bounds: Any) -> tuple[list[float], Bounds | None]:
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
    lower, upper = limits = [np.array(end, float) for end in ends]
    if not {end.shape for end in limits} <= {(), start.shape}:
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


def _suits(kind: str, limits: Bounds | None, jac: Any, settings: Mapping[str, Any]) -> bool:
    """Whether scipy would take these options, and they ask for plain least squares."""
    if kind not in _SETTINGS or (kind == "lm" and limits is not None):
        return False
    if not (jac is None or callable(jac) or (kind != "lm" and jac in ("2-point", "3-point", "cs"))):
        return False
    for name in settings.keys() - _SETTINGS[kind] if settings else ():
        if kind == "lm" or (name, settings[name]) not in (("loss", "linear"), ("verbose", 0)):
            raise UntraceableError(f"only scipy has the option {name}={settings[name]!r}")
    return True


def _is_within_budget(found: Fitter, kind: str, jac: Any, settings: Mapping[str, Any]) -> bool:
    """Whether scipy, making as many steps, would have stayed within the user's limit on calls."""
    most = settings.get("max_nfev") or settings.get("maxfev") or math.inf
    return bool(
        found.passes * (len(found.estimates) + 1 if kind == "lm" and not jac else 1) <= most
    )


def _answer(
    found: Fitter, tape: Tape, f: Any, x: Any, y: Array, absolute_sigma: bool, details: Any
) -> tuple[Any, ...]:
    """The results, once the function's own values have confirmed the expression."""
    covariance = found.covariance
    if details or not (len(y) > _MOST_ROWS_CHECKED and _agrees_on_a_sample(found, f, x, len(y))):
        residuals = found.whitened(_values(found, f, x, len(y)) - y)
        length = math.sqrt(
            residuals.dot(residuals) if len(y) < 9_000 else np.einsum("i,i", residuals, residuals)
        )
        gap = abs(length - math.sqrt(found.cost))
        if not (gap <= 1e-7 * length + found.noise or gap <= found.noise * _coarseness(tape)):
            raise UntraceableError("its values differ from those of the expression that it gave")
    if not absolute_sigma:
        covariance *= found.cost / (len(y) - len(covariance))
    if not details:
        return found.estimates, covariance
    info: dict[str, Any] = {"nfev": found.passes, "fvec": residuals}
    if details == "lm":
        from scipy.linalg import qr, solve_triangular

        jacobian = found.jacobian()
        (packed, _), triangle, order = qr(jacobian, mode="raw", pivoting=True)
        projected = solve_triangular(triangle, (residuals @ jacobian)[order], trans="T")
        info |= {"fjac": packed.T, "ipvt": order, "qtf": projected}
    return (
        found.estimates,
        covariance,
        info,
        "The last step was negligible beside the residuals.",
        2,
    )


def _values(found: Fitter, f: Any, x: Any, count: int) -> Array:
    """The function at the estimates. Where only it overflows, the repaired expression stands in."""
    values = np.asarray(f(x, *found.estimates))
    if values.shape == (count,) and not math.isfinite(np.add.reduce(values)):
        lost, values = np.flatnonzero(~np.isfinite(values)), values.astype(float)
        if len(lost) < count:
            values[lost] = found.fitted(lost)
    return values


def _coarseness(tape: Tape) -> float:
    """How much more than ours the function may round: pandas keeps float32 columns in float32."""
    kinds = [column.dtype for column in tape.columns if column.dtype.kind == "f"]
    # `Fitter.noise` has a margin of 1,000 roundings, which single precision cannot spare.
    return max([float(np.finfo(kind).eps / np.finfo(float).eps) / 100 for kind in kinds], default=0)


def _agrees_on_a_sample(found: Fitter, f: Any, x: Any, count: int) -> bool:
    """Whether the function gives some rows their fitted values from those rows alone."""
    if type(x) is not np.ndarray or x.shape[-1:] != (count,):
        return False
    places = spread(count, 2_000)
    expected = found.fitted(places)
    try:
        gaps = f(x[..., places], *found.estimates) - expected
    except Exception:  # It may hold arrays for all the rows.
        return False
    return bool(abs(gaps).max() <= 1e-10 * abs(expected).max())


def _note(f: Any, reason: str) -> None:
    with suppress(TypeError):  # Not every callable can be remembered.
        if (key := getattr(f, "__func__", f)) in _NOTED:
            return
        _NOTED.add(key)
    name = getattr(f, "__name__", type(f).__name__)
    warn(f"The function {name} was fitted by scipy, with no gain in speed: {reason}.")

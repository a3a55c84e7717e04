"""Problems drawn from a seed, with sizes on both sides of each place where the code branches."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.optimize
import xarray as xr

import symfit_core as sf
from symfit_core.api.interop.curve_fit import _MOST_ROWS_CHECKED
from symfit_core.compiler.term import MOST_FUSED_UNKNOWNS
from symfit_core.estimators.likelihood.maximum import _SEARCH_ROWS
from symfit_core.estimators.likelihood.moments import MOMENT_ROWS
from symfit_core.estimators.penalty.cross_products import _MOST_TILED_COLUMNS
from symfit_core.execution.batch.search import _SCREENED_ROWS
from symfit_core.execution.cluster.survey import SAMPLE_ROWS as CLUSTER_SAMPLE_ROWS
from symfit_core.graph.program import PADDING
from symfit_core.problem.dataset import CHUNK_ROWS
from symfit_core.search.explore import LARGE_SAMPLE_ROWS, SAMPLE_ROWS
from symfit_core.search.head_start import ROWS_FOR_HEAD_START
from symfit_core.solvers.batches import LANES
from symfit_core.solvers.sums import STRIDE
from symfit_core.solvers.workload import THREADED_WORK
from symfit_core.support.data import MOST_COPIED_ROWS

SMALL_THRESHOLDS = [
    3 * PADDING,
    _SCREENED_ROWS,
    SAMPLE_ROWS,
    STRIDE,
    _SEARCH_ROWS,
    MOMENT_ROWS,
    LARGE_SAMPLE_ROWS,
    5_000,  # A frame is read as one matrix.
    ROWS_FOR_HEAD_START,
    CHUNK_ROWS,
    _MOST_ROWS_CHECKED,
]
LARGE_THRESHOLDS = [MOST_COPIED_ROWS, CLUSTER_SAMPLE_ROWS]
# Past 8 columns a frame is read as one matrix.
WIDTHS = [0, 0, 0, 1, 2, 6, 7, *range(MOST_FUSED_UNKNOWNS - 3, MOST_FUSED_UNKNOWNS + 1)]

# Each shape lies between 0 and about 1 for x from 0 to 4, with its true k.
SHAPES = {
    "exp(-k*x)": 0.9,
    "x/(k + x)": 0.8,
    "(x/4)**k": 1.7,
    "1/(1 + exp(3*(k - x)))": 2.0,
    "exp(-(x - k)**2)": 1.8,
    "tanh(x/k)": 1.3,
    "1/(1 + (x/k)**2)": 1.1,
}
FAMILIES = {
    "Poisson({})": lambda random, mean: random.poisson(mean),
    "Normal({}, s)": lambda random, mean: random.normal(mean, 1),
    "Gamma(s, ({})/s)": lambda random, mean: random.gamma(200, mean / 200),
}


def _indexed(columns):
    return pd.DataFrame(columns).set_index("x")


CONTAINERS = [
    dict,
    pd.DataFrame,
    _indexed,
    pl.DataFrame,
    pa.table,
    lambda columns: pd.DataFrame(columns).convert_dtypes(),
    lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    lambda columns: pd.DataFrame(columns).to_records(index=False),
    lambda columns: xr.Dataset({name: ("row", c) for name, c in columns.items()}),
    lambda columns: {name: c.tolist() for name, c in columns.items()},
    lambda columns: {name: pd.Series(c) for name, c in columns.items()},
    lambda columns: {name: c.repeat(2)[::2] for name, c in columns.items()},
    lambda columns: {name: np.ma.masked_array(c, c != c) for name, c in columns.items()},
    lambda columns: {
        name: c.astype(">f4") if c.dtype.kind == "f" else c for name, c in columns.items()
    },
]


def _single(values):
    """Numbers that float32 holds exactly, so that every container holds the same ones."""
    return np.asarray(values, np.float32).astype(float)


class Problem:
    """`options` may hold arrays, for which `named_options` has the names of columns."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng([15, seed])
        self.family = self._one_of([None] * 6 + list(FAMILIES))
        self._draw_model()
        unknowns = len(self.truth)
        large = [*LARGE_THRESHOLDS, THREADED_WORK // (unknowns + 5)]
        threshold = self._one_of(large if self._chance(0.1) else SMALL_THRESHOLDS)
        self.rows = max(threshold + self._one_of([-1, 0, 1]), 8 * unknowns)
        self.curves = self._one_of([1, 2, LANES, LANES + 1]) if self.rows < 3_000 else 2
        self.container = self._one_of(CONTAINERS)
        self.columns = {"x": _single(np.sort(random.uniform(0.01, 4, self.rows)))}
        self.columns |= {z: _single(random.uniform(0, 1, self.rows)) for z in self.covariates}
        if "[g]" in self.formula:
            self.columns["g"] = np.array(["one", "two", "three"])[np.arange(self.rows) % 3]
        self.options, self.named_options = {}, {}
        self._responses = [self._draw_response() for _ in range(2)]
        self.columns["y"] = self._responses[0]
        self._draw_options()
        self.named_options = self.options | self.named_options

    def __repr__(self):
        container = CONTAINERS.index(self.container)
        return f"{self.statement}; {self.rows} rows in container {container}; {self.named_options}"

    def _one_of(self, choices):
        return choices[self.random.integers(len(choices))]

    def _chance(self, probability):
        return self.random.random() < probability

    def _draw_model(self):
        shape, linear = self._one_of(list(SHAPES)), self._one_of(["none", "some", "some", "all"])
        width = _MOST_TILED_COLUMNS if self._chance(0.03) else self._one_of(WIDTHS)
        self.covariates = [f"z{i}" for i in range(width)]
        if linear == "none":
            terms, self.truth = [f"60*{shape}", "40"], {"k": SHAPES[shape]}
            terms += [f"exp(b{i}*z{i})" for i in range(width)]
        else:
            amplitude = "a[g]" if self._chance(0.15) else "a"
            terms, self.truth = [f"{amplitude}*{shape}", "c"], {"a": 60.0, "c": 40.0}
            terms += [f"b{i}*z{i}" for i in range(width)]
            if linear == "all":
                terms[0] = terms[0].replace("k", str(SHAPES[shape]))
            else:
                self.truth["k"] = SHAPES[shape]
        self.truth |= {f"b{i}": self.random.uniform(2.5, 3) for i in range(width)}
        # Where the response's unit can be absorbed by parameters, it may be far from 1.
        self.unit = 1 if self.family or linear == "none" else self._one_of([1, 1, 1e-12, 1e12])
        self.truth |= {name: self.unit * v for name, v in self.truth.items() if name != "k"}
        self.formula = " + ".join(terms)
        self.statement = "y ~ " + (self.family or "{}").format(self.formula)
        self.names = [*self.truth, *["s"] * (", s" in self.statement or "(s," in self.statement)]
        self.free = list(self.truth)

    def _draw_response(self):
        mean = self.mean(list(self.truth.values())) / self.unit
        return _single(FAMILIES[self.family or "Normal({}, s)"](self.random, mean) * self.unit)

    def _by_row(self, option, values):
        self.columns[name := f"each_{option}"] = _single(values)
        self.named_options[option] = name
        self.options[option] = self._one_of([name, self.columns[name]])

    def _draw_options(self):
        random, options, first = self.random, self.options, self.free[0]
        if len(self.free) > 1 and self._chance(0.2):
            name = self.free.pop(random.integers(1, len(self.free)))
            options["fixed"] = {name: self.truth[name]}
        if self._chance(0.3):
            is_active = self._chance(0.4)
            options["bounds"] = {first: (0, self.truth[first] * (0.97 if is_active else 5))}
        start = dict(zip(self.free, self.near_truth(), strict=True))
        if given := self._one_of([0, 0, 1, len(start), len(start)]):
            options["start"] = dict(list(start.items())[-given:])
            if given == len(start) and self._chance(0.3):
                options["search"] = False
        if self._chance(0.2):
            options["threads"] = self._one_of([1, 2])
        if self._chance(0.12):
            for response in self._responses:
                response[random.integers(self.rows, size=3)] = np.nan
            options["missing"] = "drop"
        kinds = ["sandwich", "expected"] if self.family else []
        # Other families' tails take an integral for each row.
        if self.family and (self.family.startswith("Normal") or self.rows < _SEARCH_ROWS - 1):
            kinds += ["event", "truncation"]
        kinds = kinds or ["sigma", "one sigma", "weights", "loss", "AR1", "differences", "penalty"]
        self._add(self._one_of([*kinds, "counts", None, None, None]))

    def _add(self, kind):
        random, options = self.random, self.options
        if kind in ("sigma", "weights"):
            self._by_row(kind, self.unit * random.uniform(0.5, 2, self.rows))
        elif kind == "counts":
            self._by_row(kind, random.integers(1, 4, self.rows))
        elif kind == "event":
            self._by_row(kind, random.random(self.rows) < 0.9)
        elif kind == "one sigma":
            options["sigma"] = 1.1 * self.unit
        elif kind == "loss":
            options["loss"] = self._one_of(["huber", "tukey", "cauchy", "soft_l1"])
            options |= {"loss_scale": self.unit} if self._chance(0.5) else {}
        elif kind == "AR1":
            options["correlation"] = sf.AR1()
        elif kind == "differences":
            options["derivatives"] = "central"
        elif kind == "penalty":
            options["penalty"] = self._one_of([sf.Ridge, sf.Lasso])(0.01, on=self.free[0])
        elif kind in ("sandwich", "expected"):
            options["covariance"] = kind
        elif kind == "truncation":
            options["truncation"] = (0.9 * np.nanmin(self._responses), None)

    def model(self):
        return sf.Model(self.statement, self.names)

    def held(self):
        """The data in the drawn container."""
        return self.container(self.columns)

    def other_columns(self):
        """Another experiment of the same design."""
        return self.columns | {"y": self._responses[1]}

    def new_rows(self):
        return {name: column[[5, 0, -1]] for name, column in self.columns.items() if name != "y"}

    def near_truth(self):
        return [0.9 * self.truth[name] for name in self.free]

    def mean(self, values):
        """By numpy, from the values of the free parameters."""
        names = self.truth | dict(zip(self.free, values, strict=True)) | self.columns
        return eval(self.formula.replace("[g]", ""), {"exp": np.exp, "tanh": np.tanh}, names)

    @property
    def is_plain_least_squares(self):
        special = {"loss", "correlation", "penalty", "counts", "missing"}
        return not (self.family or "g" in self.columns or special & self.options.keys())

    def deviations(self):
        """What scipy calls sigma."""
        if "weights" in self.options:
            return self.columns["each_weights"] ** -0.5
        return self.columns.get("each_sigma", self.options.get("sigma"))

    def optimum_by_scipy(self):
        if not self.is_plain_least_squares:
            return None
        limits = [self.options.get("bounds", {}).get(n, (-np.inf, np.inf)) for n in self.free]
        deviations = np.ones(self.rows) if self.deviations() is None else self.deviations()
        deviations = self.unit * deviations / np.mean(deviations)
        start = np.array(self.near_truth())
        result = scipy.optimize.least_squares(
            lambda shares: (self.mean(shares * start) - self.columns["y"]) / deviations,
            np.ones(len(start)),
            "3-point",
            np.transpose(limits) / start,
            **dict.fromkeys(["ftol", "xtol", "gtol"], 1e-14),
        )
        return dict(zip(self.free, result.x * start, strict=True))

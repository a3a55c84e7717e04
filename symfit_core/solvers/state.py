"""The structures that compiled code shares with Python."""

from __future__ import annotations

from ctypes import Structure

from symfit_core.solvers.codes import REQUEST_COUNT
from symfit_core.solvers.native import Doubles, Integers, struct, viewer

# An answer ends with these: the response's sum of squares (or a likelihood's number of
# observations), and the cost.
SCALE, COST, TAIL_SLOTS = range(3)

# The record of a part (a statement on its table). It begins with a kernel for each kind of pass.
FREE = REQUEST_COUNT  # how many of its uniforms are unknowns; these come first
UNIFORMS = REQUEST_COUNT + 1
COLUMNS = REQUEST_COUNT + 2
PREDICTORS = REQUEST_COUNT + 3  # how many leading columns the model is a function of
WIDE = REQUEST_COUNT + 4  # whether it is too wide to sum, so that SUMS stores its rows
PAIRS = REQUEST_COUNT + 5  # the address of the count and the pairs of the outputs of SECOND
LAYERS = REQUEST_COUNT + 6  # how many rows of [J r] each row of data makes
INTEGRATES = REQUEST_COUNT + 7  # whether a kernel takes an integral for each row
PART_FIELDS = REQUEST_COUNT + 8

# The record of a segment: a run of a part's rows for which all parameters are the same.
END = 0  # its last row + 1, counting through all segments
PART = 1
START = 2  # its first row within the part's columns
SOURCES = 3  # where its entries in `sources` begin
ADDRESSES = 4  # where its entries in `addresses` begin
SEGMENT_FIELDS = 5


@struct
class Problem(Structure):
    """A sum over rows, and the shape of its curvature (see `arrow`)."""

    size: int
    blocked: int
    block: int
    width: int
    # The length of an answer: the stored matrix, the response's sum of squares, and the cost.
    cells: int
    # The most uniforms or columns of any part, and how many rows are stored at a time.
    widest: int
    stride: int
    # Whether the cost is -2 log L. It may then be negative, and the response's sum of squares gives
    # way to the number of observations.
    likelihood: int
    parts: Integers
    constants: Doubles
    # For each uniform of a segment: i for unknown i, and -1 - i for constant i.
    sources: Integers
    rows: int
    segment_count: int
    segments: Integers
    addresses: Integers
    # The relative error of the model's values, if it is more than rounding.
    inexactness: float
    # What a pass costs beyond its kernels' arithmetic, in the units of `driver`.
    extra_work: int
    # Another thread sets this to break off a long call, whose results are then of no use.
    stopped: int
    linear: Integers


@struct
class Solver(Structure):
    """One run of the trust-region method. Steps are in units of the Jacobian's column norms."""

    memory: Doubles
    linear: Integers
    most_iterations: int
    bounded: int
    may_project: int
    projecting: int
    orthogonal: int
    # Whether second derivatives may be asked for, and whether errors are wanted at the end.
    curved: int
    thorough: int
    # The relative length of the step at which to stop.
    tolerance: float
    # Whether to step as MINPACK does, and so to end in the same basin.
    classic: int

    status: int
    stage: int
    request: int
    iterations: int
    passes: int
    newton: int
    strikes: int
    repeats: int
    leapt: int
    has_hessian: int
    from_rows: int
    # How many unknowns ended at a bound, and how many the data do not determine.
    at_bound: int
    dependent: int
    # What `residual_check` has found.
    findings: int
    cost: float
    # What a change in cost is measured against: the cost itself, or the number of observations.
    level: float
    radius: float
    damping: float
    length: float
    predicted: float
    # How far the full step would move the fitted values, and its ratio to the step before.
    gain: float
    contraction: float
    inflation: float
    # How far rounding the response and the parameters moves the residuals.
    rounding: float

    theta: Doubles
    lower: Doubles
    upper: Doubles
    errors: Doubles
    norms: Doubles
    held: Integers
    trial: Doubles
    direction: Doubles
    step: Doubles
    scale: Doubles
    probe_norms: Doubles
    spare: Doubles
    row: Doubles
    factor: Doubles
    reduced: Doubles
    model: Doubles
    probe: Doubles
    answer: Doubles
    scratch: Doubles


# The vectors and the matrices of a solver, in the order in which they lie in its memory.
VECTORS = (
    "theta",
    "lower",
    "upper",
    "errors",
    "norms",
    "held",
    "trial",
    "direction",
    "step",
    "scale",
    "probe_norms",
    "spare",
    "row",
)
MATRICES = ("factor", "reduced", "model", "probe", "answer")

# The record of a mixture's component. It begins with three kernels.
HOIST = 0  # what depends on the parameters alone, which follows them among the uniforms
DENSITY = 1  # for each row, the logarithm of weight times density
MOMENTS = 2  # the M-step's sums, after that of the responsibilities
SLOTS = 3  # how many of its inputs are the component's parameters; these come first
INPUTS = 4
FIRST = 5  # where its inputs begin among a segment's sources
STORED_LAYERS = 6  # the layers of [J r] that MOMENTS stores, if it is too wide to sum them
COMPONENT_FIELDS = 7


@struct
class MixtureProblem(Problem):
    """A mixture, whose last `count` unknowns are its weights.

    An answer holds the M-step's sums, each component's rows, the observations and the cost.
    """

    count: int
    components: Integers
    # For Gaussians whose M-step is closed: the number of responses, and whether they are
    # uncorrelated. A component's slots are its means, then the variances or the upper triangle.
    dimensions: int
    diagonal: int
    # How many columns the kernels read from the data, and the most uniforms and sums of any.
    columns: int
    uniforms: int
    sums: int
    # The kernels that all mixtures share.
    relative: int
    normalise: int
    # For each unknown, the power of it along which to step: best of all, one that is a mean.
    powers: Doubles
    # For each component, the rows that it needs.
    fewest: Doubles


@struct
class MixtureSolver(Solver):
    """One run of accelerated EM."""

    # Responsibilities that are imposed on the first steps, a row for each component.
    assigned: Doubles
    # Where to store the responsibilities and then the log-density, in place of any sums.
    kept: Doubles
    # The component that collapsed or emptied.
    culprit: int
    accelerated: int
    remembered: int
    boost: float

    # The score an observation and EM's own step, here and at the trial point.
    score: Doubles
    update: Doubles
    next_score: Doubles
    next_update: Doubles
    heading: Doubles
    rows: Doubles
    history: Doubles
    # Each Gaussian's uniforms, and room for the matrices that lead to them.
    whitening: Doubles
    square: Doubles


as_problem, as_solver = viewer(Problem), viewer(Solver)

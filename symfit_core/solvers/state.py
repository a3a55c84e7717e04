"""The structures and records that the solvers share with their drivers in Python.

They are private to this folder. In compiled code `p` is always the problem and `s` the solver.
"""

from __future__ import annotations

from ctypes import Structure

from symfit_core.solvers.codes import REQUEST_COUNT
from symfit_core.solvers.layouts import Layout, laid_out, room
from symfit_core.solvers.native import Doubles, Integers, compiled, offset, struct, viewer

# An answer is a stored triangle (see `arrow`), and then a tail with these slots.
SCALE = 0  # the response's sum of squares, or a likelihood's number of observations
COST = 1
TAIL_SLOTS = 2

# The record of a part (a statement on its table). It begins with a kernel for each request.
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

# The stage of a solver that has yet to make its first request. Each method has its own others.
NEW = 0


@struct
class Problem(Structure):
    """A sum over rows, and the shape of its curvature."""

    # See `answers.Arrow`.
    size: int
    blocked: int
    block: int
    width: int
    # The length of an answer.
    cells: int
    # The most uniforms or columns of any part, and the most layers.
    widest: int
    layers: int
    # How many rows are stored at a time.
    stride: int
    # Whether the cost is -2 log L, and so may be negative.
    likelihood: int
    # For each unknown, whether the model is linear in it. See also the marks of `residual_check`.
    linear: Integers
    parts: Integers
    constants: Doubles
    # For each uniform of a segment: i for unknown i, and -1 - i for constant i.
    sources: Integers
    rows: int
    segment_count: int
    segments: Integers
    # Where the columns of each part begin.
    addresses: Integers
    # The relative error of the model's values, if it is more than rounding.
    inexactness: float
    # What a pass costs beyond its kernels' arithmetic, in the units of `workload`.
    extra_work: int
    # Another thread sets this to break off a long call, whose results are then of no use.
    stopped: int


@compiled
def tail(p: Problem, answer: Doubles) -> Doubles:
    """The slots at the end of an answer."""
    return offset(answer, p.cells - TAIL_SLOTS)


# A vector has a place for the right-hand side too, and a matrix is as long as an answer.
_VECTOR = room(lambda size: size + 1)
_MATRIX = room(lambda cells: cells)


@laid_out
class Solver(Structure):
    """One run of the trust-region method. `results.Results` describes the settings and results.

    Steps and factors are scaled: their unit in each unknown is one over its column's norm.
    """

    # Where the arrays begin, and where they end: there a pass has its work space.
    memory: Doubles
    scratch: Doubles

    most_iterations: int
    tolerance: float
    bounded: int
    # Whether variable projection may be used, and whether it is in use.
    may_project: int
    projecting: int
    orthogonal: int
    # Whether second derivatives may be asked for, and whether errors are wanted at the end.
    curved: int
    thorough: int
    minpack: int

    status: int
    # What the solver is waiting for, and the kind of pass that will give it.
    stage: int
    request: int
    iterations: int
    passes: int
    # Whether Newton's method has taken over, and whether `hessian` is that of the current point.
    newton: int
    has_hessian: int
    # How many steps close to the optimum have failed to shrink. For EM, how many in a row failed.
    setbacks: int
    # Whether the trial point's linear unknowns have been solved for from 0.
    solved_from_zero: int
    # Whether a last step has been tried because it was too long to take on trust.
    tried_last_step: int
    from_rows: int
    active_bounds: int
    rank_deficiency: int
    # What `residual_check` has found.
    findings: int
    cost: float
    cost_scale: float
    decrement: float
    contraction: float
    variance_inflation: float
    rounding: float
    # The trust region's radius. For the step to the trial point: its Levenberg-Marquardt damping,
    # its length, and its predicted reduction in cost, which is 0 if the point has not moved.
    radius: float
    damping: float
    length: float
    predicted: float

    # The results. They come first, so that a finished run can let go of the rest.
    theta: Doubles = _VECTOR
    lower: Doubles = _VECTOR
    upper: Doubles = _VECTOR
    errors: Doubles = _VECTOR
    norms: Doubles = _VECTOR
    held: Integers = _VECTOR
    factor: Doubles = _MATRIX
    inverse: Doubles = _MATRIX

    # The point at which a pass is wanted, its answer, and the norms and factor made from that.
    trial: Doubles = _VECTOR
    answer: Doubles = _MATRIX
    trial_norms: Doubles = _VECTOR
    trial_factor: Doubles = _MATRIX
    # The step, and the same in the unknowns' own units for a request for ACCELERATION.
    step: Doubles = _VECTOR
    direction: Doubles = _VECTOR
    # The norms by which the trust region measures a step. They lag when a column fades.
    scale: Doubles = _VECTOR
    # The factor for the last step: damped, and without the unknowns that are held.
    reduced: Doubles = _MATRIX
    # The factor of the full Hessian.
    hessian: Doubles = _MATRIX
    # Work space.
    spare: Doubles = _VECTOR
    row: Doubles = _VECTOR


SOLVER_LAYOUT = Layout(Solver, Problem)
LAST_RESULT = "inverse"
lay_out_solver = SOLVER_LAYOUT.assigner()

# The record of a mixture's component. See `em_driver.ComponentKernels`.
HOIST = 0
DENSITY = 1
MOMENTS = 2
SLOTS = 3
INPUTS = 4  # how many of its uniforms have sources
FIRST = 5  # where those begin among a segment's sources
STORED_LAYERS = 6
COMPONENT_FIELDS = 7


@struct
class MixtureProblem(Problem):
    """A mixture, whose last `count` unknowns are its weights. See `em_driver.MixtureSum`.

    An answer holds the M-step's sums, each component's rows, and the tail.
    """

    count: int
    components: Integers
    # For Gaussians whose M-step is closed: the number of responses, and whether they are
    # uncorrelated. For other components, 0.
    dimensions: int
    diagonal: int
    # How many columns the kernels read from the data, and the most for any rows of this mixture.
    columns: int
    most_columns: int
    # The most uniforms, sums and stored outputs of any component.
    uniforms: int
    sums: int
    stored: int
    relative: int
    normalise: int
    powers: Doubles
    fewest: Doubles


@compiled
def component_rows(p: MixtureProblem, answer: Doubles) -> Doubles:
    """The slots of an answer that hold the sum of each component's responsibilities."""
    return offset(answer, p.cells - TAIL_SLOTS - p.count)


# How many of the latest steps the quasi-Newton method learns from.
HISTORY = 20
_PLAIN_VECTOR = room(lambda size: size)
_SQUARE = room(lambda dimensions: dimensions * dimensions)


@laid_out
class Secant(Structure):
    """A past step of accelerated EM, with how far the score and EM's own step fell along it."""

    move: Doubles = _PLAIN_VECTOR
    score_fall: Doubles = _PLAIN_VECTOR
    update_fall: Doubles = _PLAIN_VECTOR
    # move times score_fall, and the coefficient from the first loop of the two-loop recursion.
    curvature: Doubles = room(lambda: 1)
    coefficient: Doubles = room(lambda: 1)


SECANT_LAYOUT = Layout(Secant, Problem)


@laid_out
class MixtureSolver(Solver):
    """One run of accelerated EM."""

    # Responsibilities that are imposed on the first steps, a row for each component; or null.
    assigned: Doubles
    # Where to store the responsibilities and then the log-density, in place of any sums; or null.
    posterior: Doubles
    # Whether the step is not EM's own, and how many steps have gone into `history`.
    accelerated: int
    remembered: int
    # The multiple of the heading at which the next step begins.
    boost: float

    # The score for one observation and EM's own step, here and at the trial point.
    score: Doubles = _PLAIN_VECTOR
    update: Doubles = _PLAIN_VECTOR
    trial_score: Doubles = _PLAIN_VECTOR
    trial_update: Doubles = _PLAIN_VECTOR
    # The direction of the step, which goes `length` times as far.
    heading: Doubles = _PLAIN_VECTOR
    # A ring of secants.
    history: Doubles = room(lambda size: HISTORY * SECANT_LAYOUT.length(size=size))
    # Each Gaussian's uniforms, and work space for one Gaussian.
    whitening: Doubles = room(lambda count, uniforms: count * uniforms)
    root: Doubles = _SQUARE
    precision: Doubles = _SQUARE
    excess: Doubles = _SQUARE


MIXTURE_LAYOUT = Layout(MixtureSolver, MixtureProblem)
lay_out_mixture = MIXTURE_LAYOUT.assigner()

as_problem = viewer(Problem)
as_solver = viewer(Solver)

"""The codes in which the solvers make requests and report results, with their limits."""

# What a pass over the rows can be asked for. With r the residuals and J the model's Jacobian:
SUMS = 0  # the cost, and the Gram matrix of [J r]
FACTOR = 1  # the cost, and the triangular factor of [J r]
SECOND = 2  # what half the Hessian of the cost has beyond J'J
ACCELERATION = 3  # J' times the model's second derivative along the step
RESIDUALS = 4  # for each row: r, the fitted value and the plain residual
REQUEST_COUNT = 5

# The status of a run.
RUNNING = 0
CONVERGED = 1
STALLED = 2  # no step lowers the cost, though the point is not stationary
EXHAUSTED = 3  # the limit on iterations was reached
NOT_FINITE = 4  # the cost or its derivatives have no finite value at the start
COLLAPSED = 5  # a mixture's component has narrowed to a point
EMPTIED = 6  # a mixture's component has lost its rows
DOUBTFUL = -1  # a fit in a batch converged, but is ill-conditioned or may have no maximum

# Whether an unknown takes part in a step, and if not, why.
LOOSE = 0  # it does
HELD = 1  # its bounds are equal, or it has no effect on the model
AT_LOWER = 2
AT_UPPER = 3
DEPENDENT = 4  # its column of the Jacobian lies in the span of the earlier ones

# The limits of an ordinary optimum. A fit past one of them needs a closer look.
# Past this variance inflation, a column is within 1e-10 of the span of the others.
SINGULAR_INFLATION = 1e20
# Near an ordinary optimum each decrement is less than this share of the one before.
FAST_CONTRACTION = 0.3
# An estimate of more standard errors than this sits on a spike of the likelihood.
SHARPEST_MAXIMUM = 1e11

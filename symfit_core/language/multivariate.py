"""The vector of means and the covariance matrix of a multivariate normal, entry by entry."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symfit_core.graph.node import Node, make, symbol
from symfit_core.support.errors import ModelError, listing

MOST_DIMENSIONS = 40


def matrix(rows: Iterable[Iterable[Node]]) -> Node:
    """A matrix as a tuple of its rows."""
    return make("tuple", *(make("tuple", *row) for row in rows))


def with_entries(node: Node, responses: Sequence[str]) -> tuple[Node, dict[str, list[str]]]:
    """A multivariate normal with a bare `mu` or `Sigma` spelt out, and the new names for each."""
    size = len(responses)
    if size > MOST_DIMENSIONS:
        raise ModelError(
            f"MultivariateNormal has {size} responses, past the limit of {MOST_DIMENSIONS}."
        )
    if len(set(responses)) < size:
        raise ModelError(f"The responses of MultivariateNormal must differ: {listing(responses)}.")
    entries = {}
    mean, covariance = node.args
    if mean.op == "symbol":
        names = entries[mean.name] = [f"{mean.name}[{u}]" for u in responses]
        mean = make("tuple", *map(symbol, names))
    if covariance.op == "symbol":
        upper = {
            (i, j): f"{covariance.name}[{responses[i]},{responses[j]}]"
            for i in range(size)
            for j in range(i, size)
        }
        entries[covariance.name] = list(upper.values())
        covariance = matrix(
            [symbol(upper[min(i, j), max(i, j)]) for j in range(size)] for i in range(size)
        )
    _check_shapes(mean, covariance, size)
    return node.with_args([mean, covariance]), entries


def _check_shapes(mean: Node, covariance: Node, size: int) -> None:
    rows = covariance.args
    are_vectors = all(
        one.op == "tuple" and len(one.args) == size for one in (mean, covariance, *rows)
    )
    if not are_vectors or any(entry.op == "tuple" for one in (mean, *rows) for entry in one.args):
        raise ModelError(
            f"For {size} responses, MultivariateNormal takes a name or {size} means in brackets, "
            f"then a name or {size} such rows of the covariance."
        )
    if any(rows[i].args[j] is not rows[j].args[i] for i in range(size) for j in range(i)):
        raise ModelError("The covariance of a MultivariateNormal must be written symmetrically.")

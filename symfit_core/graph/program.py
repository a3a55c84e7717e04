"""What a kernel computes, before any decision about how."""

from __future__ import annotations

from dataclasses import dataclass

from symfit_core.graph.node import Node

PADDING = 16


@dataclass(frozen=True)
class Program:
    """One pass over a range of rows.

    The inputs are `uniforms` (one value for the pass) and `columns` (one value a row). Each output
    is `summed` over the rows or `stored` for each row. With `exact`, every operation is rounded as
    written; otherwise products may be regrouped and fused.

    The compiled form is the C function

        void kernel(double *uniforms, double **columns, int64 start, int64 stop,
                    double *sums, double *stored, int64 stride)

    which writes output j of row i to `stored[j*stride + i - start]`, in whole vectors: `stride`
    must leave room up to the next multiple of `padding`.
    """

    uniforms: tuple[str, ...]
    columns: tuple[str, ...]
    summed: tuple[Node, ...] = ()
    stored: tuple[Node, ...] = ()
    exact: bool = False
    padding: int = PADDING

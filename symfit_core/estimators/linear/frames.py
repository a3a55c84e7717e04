"""A user's columns as the pandas frame on which a formula's factors are evaluated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from symfit_core.estimators.linear.transforms import TRUTHS, as_number
from symfit_core.support import data as tables
from symfit_core.support.data import Codes, Foreign
from symfit_core.support.errors import require

# A factor's labels in order, and each row's place among them; -1 where it is missing.
Coded = tuple[list[str], Codes]
# So many rows show whether labels that spell numbers were given as text.
_ROWS_SEEN = 100


def frame_for(
    raw: Mapping[str, Foreign], coded: Mapping[str, Coded], orders: Mapping[str, Sequence[object]]
) -> Foreign:
    """The user's columns as a pandas frame, with the same types whatever held them.

    `coded` has the labels and codes of the factors, and `orders` the levels of an earlier fit.
    """
    columns = {
        name: _levels(values, coded[name], orders.get(name))
        if name in coded
        else tables.numeric(values, name)
        for name, values in raw.items()
    }
    sizes = {name: len(values) for name, values in columns.items() if np.ndim(raw[name])}
    if len(set(sizes.values())) > 1:
        raise tables.unequal_lengths(sizes)
    # A single value stands for a constant column.
    for name in columns.keys() - sizes.keys():
        columns[name] = columns[name].repeat(max(sizes.values(), default=1))
    return require("pandas", "lm").DataFrame(columns, copy=False)


def _levels(values: Foreign, coded: Coded, order: Sequence[object] | None) -> Foreign:
    """One factor. Levels that are numbers stay so, for terms that compare or multiply them."""
    pd = require("pandas", "lm")

    labels, codes = coded
    numbers = [as_number(label) for label in labels]
    samples = order or np.ravel(values)[:_ROWS_SEEN]
    is_text = None in numbers or any(isinstance(item, str) for item in samples)
    column = pd.Categorical.from_codes(codes, labels if is_text else numbers)
    if labels and set(labels) < set(TRUTHS):
        return column.set_categories(TRUTHS)
    if is_text or order is not None or tables.is_categorical(values):
        return column
    return pd.array(np.array([*numbers, None], object)[codes])

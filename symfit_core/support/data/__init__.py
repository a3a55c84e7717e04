"""Columns as people hold them, turned into float64 arrays and level codes."""

from symfit_core.support.data.checks import (
    changed_data,
    check_finite,
    missing_value,
    unequal_lengths,
)
from symfit_core.support.data.kinds import (
    Array,
    ByName,
    Codes,
    Column,
    Data,
    Foreign,
    Mask,
    Matrix,
    Name,
    Number,
    PerRow,
    Seed,
    Symbolic,
)
from symfit_core.support.data.levels import (
    factor,
    holds_labels,
    label_of,
    labelled,
    level_key,
    places_among,
    twin_notes,
)
from symfit_core.support.data.pairing import check_alignment, in_memory, is_lazy
from symfit_core.support.data.tables import (
    Overlay,
    column_keys,
    columns,
    is_name,
    is_xarray,
    layers,
    name_of,
    named_or_given,
    plain_columns,
)
from symfit_core.support.data.units import holds_units, units_in_use
from symfit_core.support.data.vectors import (
    MOST_COPIED_ROWS,
    is_categorical,
    numeric,
    reads_as_number,
    unwrapped,
)

__all__ = [
    "MOST_COPIED_ROWS", "Array", "ByName", "Codes", "Column", "Data", "Foreign", "Mask", "Matrix",
    "Name", "Number", "Overlay", "PerRow", "Seed", "Symbolic", "changed_data", "check_alignment",
    "check_finite", "column_keys", "columns", "factor", "holds_labels", "holds_units", "in_memory",
    "is_categorical", "is_lazy", "is_name", "is_xarray", "label_of", "labelled", "layers",
    "level_key", "missing_value", "name_of", "named_or_given", "numeric", "places_among",
    "plain_columns", "reads_as_number", "twin_notes", "unequal_lengths", "units_in_use",
    "unwrapped",
]  # fmt: skip

"""A readable Python module of numba functions."""

"""The back end that writes programs as a readable Python module of numba functions."""

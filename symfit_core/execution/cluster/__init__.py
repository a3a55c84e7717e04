"""Data beyond one machine, through Dask."""

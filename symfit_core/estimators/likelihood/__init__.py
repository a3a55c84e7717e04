"""Maximum likelihood: distributions as terms for the same kernels and solver."""

"""Maximum likelihood: distributions as summands for the same kernels and solver."""

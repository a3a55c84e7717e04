"""From a model and data to estimates. All build on `fitting`, which is least squares."""

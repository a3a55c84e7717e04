"""The ways in which an objective becomes estimates with a covariance."""

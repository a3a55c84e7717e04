"""Least squares: plain, robust, or with correlated errors."""

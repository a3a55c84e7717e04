"""Ridge, lasso and elastic net for any model."""

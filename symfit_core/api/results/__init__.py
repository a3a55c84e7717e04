"""The result of a fit, as users see it."""

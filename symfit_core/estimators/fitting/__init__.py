"""Estimators: a model, data and options become a problem, which is solved and checked."""

"""Formulas and sympy expressions, read into statements on the operation graph."""

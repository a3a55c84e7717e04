"""Smoothers: the baseline that tells whether a parametric form is adequate."""

"""The ways in and out: scipy's curve_fit, scikit-learn's estimators, and saved files."""

"""Other libraries' interfaces: scipy's curve_fit and scikit-learn's estimators."""

"""The interfaces of scipy and of scikit-learn."""

"""A model's parameters, rows and options, and the objective that they make."""

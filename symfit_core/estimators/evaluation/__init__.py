"""A model at given parameters, with no fit: values, derivatives and new responses."""

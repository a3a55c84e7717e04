"""Compiled numerics, shared by all models. A kernel arrives here as an address."""

"""What an optimum says about the parameters."""

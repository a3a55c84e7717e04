"""What a optimum says about the parameters."""

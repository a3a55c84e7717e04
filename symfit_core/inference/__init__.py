"""What a solution says about the parameters."""

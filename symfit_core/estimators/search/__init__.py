"""Finding the best optimum without a start, and choosing among equivalent ones."""

"""From a start, or none, to the best optimum: local fits, draws, scans and equivalent optima."""

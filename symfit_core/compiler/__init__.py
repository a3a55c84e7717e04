"""From a statement to programs: stable rewrites, derivatives and structure."""

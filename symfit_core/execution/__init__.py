"""Many fits at once, and fits to rows that lie on a cluster."""

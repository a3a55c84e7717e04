"""From a statement to machine code: stable rewrites, derivatives, structure and kernels."""

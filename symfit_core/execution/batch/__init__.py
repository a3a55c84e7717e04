"""One model fitted to many curves."""

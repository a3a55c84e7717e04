"""Every public feature through every way in, beside the fastest peer, on models not tuned for."""

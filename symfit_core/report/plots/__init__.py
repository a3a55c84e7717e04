"""Pictures of a fit, drawn with matplotlib."""

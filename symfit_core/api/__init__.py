"""What users call: models, fits, saved files and other libraries' interfaces."""

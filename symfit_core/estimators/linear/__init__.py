"""Linear models in R's notation: the terms become an ordinary statement."""

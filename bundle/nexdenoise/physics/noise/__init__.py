"""The noise model, its estimators, and the statistics of magnitude images."""

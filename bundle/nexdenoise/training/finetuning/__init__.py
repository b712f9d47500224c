"""Adapt a model to a user's scans, with one repeat as the target for the others (Noise2Noise)."""

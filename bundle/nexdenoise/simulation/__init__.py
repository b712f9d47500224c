"""Simulated anatomy, scans and training pairs. Inference uses none of this."""

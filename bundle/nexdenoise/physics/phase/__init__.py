"""Estimate the phase of complex images."""

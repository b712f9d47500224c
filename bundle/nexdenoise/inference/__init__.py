"""Weights, precision, tiling, and the pipeline that joins them."""

from nexdenoise.inference.pipeline import Pipeline, load_pipeline

__all__ = ["Pipeline", "load_pipeline"]

"""The pipeline, and the device, precision and tiles that it runs with."""

from nexdenoise.inference.pipeline import Pipeline, load_pipeline, pipeline_for
from nexdenoise.inference.result import Result

__all__ = ["Pipeline", "Result", "load_pipeline", "pipeline_for"]

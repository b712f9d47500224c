"""Remove noise from 3D MRI."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from nexdenoise.errors import Refusal, show_refusals_without_traceback

if TYPE_CHECKING:
    from nexdenoise.inference.arrays import FullResult, denoise

__version__ = "0.3.0"
__all__ = ["FullResult", "Refusal", "__version__", "denoise"]

if getattr(sys.modules.get("__main__"), "__package__", None) == "monai.bundle":  # python -m monai.bundle
    show_refusals_without_traceback()


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `nexdenoise --help` and `inspect` should not pay.
    if name in ("denoise", "FullResult"):
        return getattr(importlib.import_module("nexdenoise.inference.arrays"), name)
    if name == "transforms":
        return importlib.import_module("nexdenoise.transforms")
    raise AttributeError(f"module 'nexdenoise' has no attribute {name!r}")

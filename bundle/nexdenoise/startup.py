"""Make the command start quickly. This changes the whole process, so the Python function uses none of it."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence

# MONAI imports every optional package that it finds. Denoising needs none of these, which take half of that time.
_UNUSED_BY_INFERENCE = (
    "ignite",
    "itk",
    "matplotlib",
    "onnx",
    "onnxruntime",
    "pydicom",
    "scipy.signal",
    "skimage",
    "tensorboard",
)


def import_without(module: str, hidden: Sequence[str]) -> None:
    """Import `module` as if the `hidden` ones were not installed. They can still be imported afterwards."""
    if module in sys.modules:
        return
    hidden = [name for name in hidden if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # imports make a great many objects and no garbage
    try:
        importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def import_inference() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages spare torch most of its page faults
    import_without("nexdenoise.inference", _UNUSED_BY_INFERENCE)

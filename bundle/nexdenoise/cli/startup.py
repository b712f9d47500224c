"""Make the command start quickly. This changes the whole process, so the Python function uses none of it."""

import ctypes
import gc
import importlib
import os
import platform
import sys
from collections.abc import Sequence

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# MONAI imports every optional package that it finds. Denoising needs none of these, which take over a second.
_UNUSED_BY_INFERENCE = (
    "h5py",
    "ignite",
    "itk",
    "jsonschema",
    "matplotlib",
    "onnx",
    "onnxruntime",
    "pandas",
    "PIL",
    "pydicom",
    "scipy.ndimage",
    "scipy.optimize",
    "scipy.signal",
    "scipy.sparse",
    "scipy.spatial",
    "skimage",
    "tensorboard",
    "tifffile",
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


def reuse_memory() -> None:
    """Have glibc keep freed tensors for the next ones. Fresh pages cost a fault each, and a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Tensors over 64 MiB, such as a window's features, still go back to the system. They would fragment the heap.
        mallopt(_M_MMAP_THRESHOLD, 2**26)
        mallopt(_M_TRIM_THRESHOLD, 2**29)


def import_inference() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, for the tensors that are too large to keep
    reuse_memory()
    import_without("monai", _UNUSED_BY_INFERENCE)
    import_without("nexdenoise.inference", [])

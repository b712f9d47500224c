"""Make the command start quickly. This changes the whole process, so the Python function uses none of it."""

import ctypes
import gc
import importlib
import os
import platform
import sys
import threading
from collections.abc import Sequence
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT_TENSOR, _MOST_KEPT = 2**27, 2**29  # bytes
_BLOCK_BYTES = 2**25
_LARGEST_ORDINARY_SCAN = 2**30  # bytes; about 245³ voxels of two complex repeats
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
    "requests",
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


def prepare_memory(scan_bytes: int, spare_bytes: int) -> None:
    """Lower the cost of page faults, which are slow in virtual machines. Call it before torch is imported.

    Args:
        scan_bytes: the least memory that the largest scan takes.
        spare_bytes: the most that may be taken ahead of time.
    """
    if scan_bytes > _LARGEST_ORDINARY_SCAN:  # its tensors go back to the system, so ask for huge pages
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    elif _reuse_freed_memory():  # while one core imports torch, another touches the pages that the tensors will get
        import numpy as np

        count = min(scan_bytes * 5 // 4, spare_bytes, _MOST_KEPT) // _BLOCK_BYTES
        blocks = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(count)]
        threading.Thread(target=_touch_and_free, args=(blocks,), daemon=True).start()


def _touch_and_free(blocks: list[Any]) -> None:
    while blocks:
        blocks.pop(0).fill(0)


def _reuse_freed_memory() -> bool:
    """Have glibc keep freed memory for the next tensors. False with another C library."""
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_TENSOR)  # larger ones would fragment the heap
    mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
    return True


def import_inference() -> None:
    """Import the pipeline, with the settings that suit a process of its own."""
    # An idle thread soon sleeps. On a busy machine, spinning would take the core from the thread that it waits for.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    _reuse_freed_memory()
    import_without("monai", _UNUSED_BY_INFERENCE)
    import_without("nexdenoise.inference", [])

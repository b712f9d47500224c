"""Choose a device that works, and leave it when its memory runs out."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch
from torch import nn

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork

Value = TypeVar("Value")
_log = logging.getLogger(__name__)
_CPU = torch.device("cpu")
_windows_on: ContextVar[torch.device | None] = ContextVar("windows_on", default=None)  # within with_enough_memory
# torch raises a plain RuntimeError for all but its own GPU allocator.
_NO_MEMORY = ("allocate memory", "not enough memory", "out of memory", "bad_alloc", "alloc_failed")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the GPU if there is one that torch can run on."""
    gpus = _gpus()
    known = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if name is not None and str(name) not in known:
        raise Refusal(f"there is no device {str(name)!r} here. Choose from: {', '.join(known)}.")
    device = torch.device(name or ("cuda" if gpus else "cpu"))
    if device.type == "cpu" or _runs_a_kernel(device):
        return device
    cause = f"this build of torch cannot run on {device}, which is too old for it or is full"
    if name is not None:
        raise Refusal(f"{cause}. Use --device cpu, or install a torch that supports this GPU.")
    _log.warning("Using the CPU: %s.", cause)
    return torch.device("cpu")


def devices_for(name: str | None) -> list[torch.device]:
    """As `choose_device`, but every GPU that works where the name does not say which."""
    gpus = [gpu for gpu in map(torch.device, _gpus()) if _runs_a_kernel(gpu)] if name in (None, "cuda") else []
    return gpus or [choose_device(name)]


def _gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []


def _runs_a_kernel(device: torch.device) -> bool:
    try:
        ones = torch.ones(1, 1, 2, 2, 2, device=device)
        return float(nn.functional.conv3d(ones, ones)) == ones.numel()
    except RuntimeError:
        return False


def free_gpu_bytes(device: torch.device) -> int:
    """With what torch keeps in its cache, which the driver counts as used."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def is_out_of_memory(error: BaseException) -> bool:
    """Whether torch or Python raised this error for a lack of memory, on any device."""
    is_worded = isinstance(error, RuntimeError) and any(words in str(error).lower() for words in _NO_MEMORY)
    return is_worded or isinstance(error, MemoryError | torch.OutOfMemoryError)


def with_enough_memory(work: Callable[[], Value], network: DenoisingNetwork) -> Value:
    """`work()`, which runs where `network` is. If that fails for lack of memory, it starts again with less on the GPU.

    First the scan stays in main memory, and only its windows travel. Then all is on the CPU. Then it is a MemoryError.
    Of nested calls the outermost starts again, so that no part of a scan is left on the full GPU.
    """
    if _windows_on.get() is not None:
        return work()
    home = network.device
    for scan_device, windows_device in dict.fromkeys([(home, home), (_CPU, home), (_CPU, _CPU)]):
        if scan_device != home:
            torch.cuda.empty_cache()
        if windows_device != home:
            _log.warning("Using the CPU for this scan, as not even parts of it fit in the GPU's free memory.")
        watch = _windows_on.set(windows_device)
        try:
            with placed(network, scan_device):
                return work()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        finally:
            _windows_on.reset(watch)
    raise MemoryError("the scan does not fit in the free memory")


def window_device(asked: torch.device | str | None, otherwise: torch.device) -> torch.device:
    """Where the network runs on windows: as `asked`, or else as `with_enough_memory` has chosen."""
    return torch.device(asked or _windows_on.get() or otherwise)


@contextmanager
def placed(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Move the network to `device` for a while. Its weights keep their old memory, which a GPU may not give back."""
    with ExitStack() as restore:
        for weight in (*network.parameters(), *network.buffers()):
            if weight.device != device:
                restore.callback(setattr, weight, "data", weight.data)
                weight.data = weight.data.to(device)
        yield

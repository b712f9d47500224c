"""Choose the device, and the fastest number format that it runs natively."""

from collections.abc import Callable
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor

from nexdenoise.errors import Refusal


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if str(name) not in known:
        raise Refusal(f"there is no device {str(name)!r} here. Choose from: {', '.join(known)}.")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so ask for the instructions."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


class FastInferer(Inferer):
    """One forward pass, in bfloat16 where the hardware has it and `reduced_precision` allows."""

    def __init__(self, reduced_precision: bool = True) -> None:
        self.reduced_precision = reduced_precision

    def reduces(self, device: torch.device) -> bool:
        return self.reduced_precision and has_bfloat16(device)

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        with (
            torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.reduces(inputs.device)),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=self.reduced_precision),
        ):
            return network(inputs, *args, **kwargs).float()

"""The fastest number format that a device runs natively, whatever the caller has set in torch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nexdenoise.inference import winograd


@contextmanager
def standard_settings() -> Iterator[None]:
    """New tensors are on the CPU, and float32 is true float32. A caller's settings would change or break the result."""
    with ExitStack() as restore:
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            restore.enter_context(torch.device("cpu"))
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                restore.enter_context(torch.autocast(device_type, enabled=False))
        backends: Any = torch.backends
        if hasattr(backends, "fp32_precision"):  # from torch 2.9
            # Parents first, and no more than must be: a setting that follows its parent cannot be made to again.
            cudnn, mkldnn = backends.cudnn, backends.mkldnn
            for kernels in (backends, cudnn, cudnn.conv, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul):
                if kernels.fp32_precision != "ieee":
                    restore.callback(setattr, kernels, "fp32_precision", kernels.fp32_precision)
                    kernels.fp32_precision = "ieee"
        else:
            restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            restore.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            torch.set_float32_matmul_precision("highest")
            backends.cudnn.allow_tf32 = False
        yield


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).major >= 8  # is_bf16_supported asks the current card instead
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


class _CpuConvolutions(TorchFunctionMode):
    """Within this, any network's convolutions in float32 take a faster way to the same result, without gradients."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # As nn.Conv3d calls it, and not while streaming.py only records the call.
        if func is torch.conv3d and len(args) == 7 and isinstance(args[0], Tensor) and not isinstance(args[4], str):
            batch, weight, bias, stride, padding, dilation, groups = args
            is_plain = (*weight.shape[2:], *stride, *padding, *dilation, groups) == (3, 3, 3) + (1,) * 10
            if is_plain and winograd.tiles_are_faster(weight, batch.shape[2:]):
                return winograd.by_tiles(weight, bias, batch.shape[2:], padding=1)(batch)
            # torch keeps small convolutions from oneDNN, for a kernel that is slower and puts the channels first.
            if torch.backends.mkldnn.is_available():
                return torch.mkldnn_convolution(batch, weight, bias, padding, stride, dilation, groups)
        return func(*args, **(kwargs or {}))


class FastInferer(Inferer):
    """One forward pass, in bfloat16 where the hardware has it and `reduced_precision` allows.

    Otherwise a CPU saves arithmetic by Winograd's convolutions.
    """

    def __init__(self, reduced_precision: bool = True) -> None:
        self.reduced_precision = reduced_precision

    def reduces(self, device: torch.device) -> bool:
        return self.reduced_precision and has_bfloat16(device)

    @contextmanager
    def settings(self, device: torch.device) -> Iterator[None]:
        """Within this, a network on `device` computes as this inferer has it."""
        reduces = self.reduces(device)
        keeps_convolutions = reduces or device.type != "cpu" or torch.is_grad_enabled()
        with (
            torch.autocast(device.type, torch.bfloat16, enabled=reduces),
            nullcontext() if keeps_convolutions else _CpuConvolutions(),
        ):
            yield

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        with self.settings(inputs.device):
            return network(inputs, *args, **kwargs).float()

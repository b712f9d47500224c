"""Losses, and the validation score made from them."""

from collections.abc import Callable

import torch
from ignite.metrics import Average
from torch import Tensor, nn

from nexdenoise.evaluation.metrics import ssim
from nexdenoise.networks import NoiseUNet


class MseSsimLoss(nn.Module):
    """The paper's loss: mean squared error × (1 − 3D SSIM), of real and imaginary parts scaled to about 1."""

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        return (pred - label).square().mean() * (1 - ssim(pred, label, peak=1.0).mean())


def error_in_noise_units(pred: Tensor, label: Tensor) -> Tensor:
    """The mean over patches of the error's power relative to the noise, in dB. `label` is from NoiseUnitPaird.

    In dB, easy and hard patches count alike. The floor keeps patches of plain air from counting most.
    """
    correction, weight = label[:, 0], label[:, 1]
    error = ((pred[:, 0] - correction) * weight).square().sum((1, 2, 3)) / (weight > 0).sum((1, 2, 3)).clamp_min(1)
    return 10 * torch.log10(error + 0.05).mean()


class NoiseUnitLoss(nn.Module):
    """Trains both parts of NoiseUNet: the denoiser, and the estimator of a single image's noise."""

    def __init__(self, network: NoiseUNet) -> None:
        super().__init__()
        self.noise_level = network.noise_level

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        measured, single, log_sigma = label[:, 1] > 0, label[:, 2], label[:, 3]
        miss = nn.functional.smooth_l1_loss(self.noise_level(single), log_sigma, beta=0.1, reduction="none")
        return error_in_noise_units(pred, label) + (miss * measured).sum() / measured.sum()


class NegatedLoss(Average):
    """Minus the mean of `loss` over an evaluator's batches, since MONAI takes the highest key metric as the best."""

    def __init__(self, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(lambda output: -float(loss(output["pred"], output["label"])))

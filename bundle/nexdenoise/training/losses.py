"""Losses of (batch, channel, x, y, z) tensors, the teacher's part in them, and the validation score."""

from collections.abc import Callable
from typing import Any

import torch
from ignite.metrics import Average
from monai.engines import PrepareBatch, default_prepare_batch
from torch import Tensor, nn

from nexdenoise.errors import Refusal
from nexdenoise.inference.precision import FastInferer
from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import find_weights, load_network
from nexdenoise.physics.image_quality import ssim

_ERROR_FLOOR = 0.05  # σ², so that patches of plain air do not count most


class MseSsimLoss(nn.Module):
    """The paper's loss: mean squared error × (1 − 3D SSIM), of real and imaginary parts scaled to about 1."""

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        return (pred - label).square().mean() * (1 - ssim(pred, label, peak=1.0).mean())


def error_in_noise_units(pred: Tensor, label: Tensor) -> Tensor:
    """The mean over patches of the squared error over σ², in dB, so that easy and hard patches count alike.

    `label` holds the true correction and its weight, as from NoiseUnitPaird. With a third channel from WithTeacher,
    the value stays that of the true error, but the gradient pulls towards that channel.
    """

    def error(target: Tensor) -> Tensor:
        weight = label[:, 1]
        return ((pred[:, 0] - target) * weight).square().sum((1, 2, 3)) / (weight > 0).sum((1, 2, 3)).clamp_min(1)

    own = error(label[:, 0])
    if label.shape[1] > 2:
        taught = error(label[:, 2])
        own = taught + (own - taught).detach()
    return 10 * torch.log10(own + _ERROR_FLOOR).mean()


class WithTeacher(PrepareBatch):
    """Distillation: add a target to `label` that is `share` the output of the weights `teacher`, and else the truth."""

    def __init__(self, teacher: str | None, share: float, device: str | torch.device) -> None:
        self.teacher, self.share = load_network(find_weights(teacher), device) if teacher else None, share

    @torch.no_grad()
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        image, label = default_prepare_batch(*args, **kwargs)
        if self.teacher is not None and label is not None:
            label = torch.cat([label, label[:, :1].lerp(FastInferer()(image, self.teacher), self.share)], 1)
        return image, label


def log_sigma_error(pred: Tensor, label: Tensor) -> Tensor:
    """The mean error of log σ where the image was measured, in per cent. `label` is from NoiseLevelPaird."""
    log_sigma, measured = label[:, 0], label[:, 1]
    miss = nn.functional.smooth_l1_loss(pred[:, 0], log_sigma, beta=0.03, reduction="none")
    return 100 * (miss * measured).sum() / measured.sum()


def run_noise_estimator(inputs: Tensor, network: Any) -> Tensor:
    """An inferer that runs only a NoiseUNet's `noise_level`, so that no other weight gets a gradient."""
    if not isinstance(network, NoiseUNet):
        raise Refusal("train_noise_level.json takes the default model in one process. Leave out other overlays.")
    return network.noise_level(inputs[:, 0])[:, None]


class NegatedLoss(Average):
    """Minus the mean of `loss` over an evaluator's batches, since MONAI takes the highest key metric as the best."""

    def __init__(self, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(lambda output: -float(loss(output["pred"], output["label"])))

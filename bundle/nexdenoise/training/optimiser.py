"""An optimiser and a schedule for short training runs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each matrix in a stack towards 1, by Muon's quintic Newton–Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20)
    matrices = matrices.bfloat16() if matrices.is_cuda else matrices
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445)
    return matrices.float()


class ConvMuon(Optimizer):
    """Muon (Jordan et al., 2024) for convolution kernels, which torch's own does not take, and Adam for the rest.

    A step moves a kernel by about `lr` in spectral norm, and any other weight by about `lr` × `adam_ratio`. The
    gradient is clipped to `gradient_norm`, and counts as zero if it is not finite. Nothing is read back from a GPU.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.01,
        momentum: float = 0.95,
        weight_decay: float = 0.0,
        adam_ratio: float = 0.1,
        gradient_norm: float = 1e9,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "ratio": adam_ratio})
        self.gradient_norm = gradient_norm

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            trained = [weight for weight in group["params"] if weight.grad is not None]
            scale = (self.gradient_norm / torch.nn.utils.get_total_norm([w.grad for w in trained])).clamp_max(1)
            alike = defaultdict(list)  # weights of one shape share their GPU kernel launches
            for weight in trained:
                state = self.state[weight]
                state["step"] = state.get("step", 0) + 1
                alike[weight.shape, state["step"]].append(weight)
            for (shape, step), weights in alike.items():
                gradient = (torch.stack([weight.grad for weight in weights]) * scale).nan_to_num_(0, 0, 0)
                mean = self._running_mean("mean", weights, gradient, group["momentum"])
                if len(shape) > 1:
                    matrices = gradient.lerp(mean, group["momentum"]).flatten(2)
                    update = _orthogonalise(matrices).reshape(mean.shape) * max(1, shape[0] / matrices.shape[2]) ** 0.5
                    if shape[2:].numel() > 1:
                        # All taps see nearly the same smooth input, so a full step along their mean disables ReLUs.
                        update -= 0.8 * update.mean((3, 4, 5), keepdim=True)
                    torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                else:
                    square = self._running_mean("square", weights, gradient.square(), 0.99) / (1 - 0.99**step)
                    update = group["ratio"] * mean / (square.sqrt() + 1e-20)
                torch._foreach_sub_(weights, update.unbind(), alpha=group["lr"])

    def _running_mean(self, name: str, weights: list[Tensor], values: Tensor, decay: float) -> Tensor:
        states = [self.state[weight] for weight in weights]
        means = torch.stack([state[name] for state in states]) if name in states[0] else torch.zeros_like(values)
        for state, mean in zip(states, means.lerp_(values, 1 - decay), strict=True):
            state[name] = mean
        return means


def warm_up_and_decay(optimizer: Optimizer, steps: int, warm_up: int = 50, decay: float = 0.8) -> LambdaLR:
    """Rise over `warm_up` steps, hold, and fall linearly to zero over the last `decay` of all `steps`."""
    return LambdaLR(optimizer, lambda step: max(0.0, min((step + 1) / warm_up, 1, (steps - step) / (decay * steps))))

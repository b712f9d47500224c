"""An optimiser and a schedule for short training runs."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1, by Muon's quintic Newton–Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-20)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class ConvMuon(Optimizer):
    """Muon (Jordan et al., 2024) for convolution kernels, which torch's own does not take, and Adam for the rest.

    A step moves a kernel by about `lr` in spectral norm, and any other weight by about `lr` × `adam_ratio`.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.01,
        momentum: float = 0.95,
        weight_decay: float = 0.0,
        adam_ratio: float = 0.1,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "ratio": adam_ratio})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                gradient, state = weight.grad, self.state[weight]
                if gradient is None:
                    continue
                if not state:
                    state.update(mean=torch.zeros_like(weight), step=0)
                state["step"] += 1
                mean = state["mean"].lerp_(gradient, 1 - group["momentum"])
                if weight.ndim > 1:
                    matrix = gradient.lerp(mean, group["momentum"]).flatten(1)
                    update = _orthogonalise(matrix).reshape(weight.shape) * max(1, len(matrix) / matrix.shape[1]) ** 0.5
                    if weight[0, 0].numel() > 1:
                        # All taps see nearly the same smooth input, so a full step along their mean kills ReLUs.
                        update -= 0.8 * update.mean((2, 3, 4), keepdim=True)
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])
                else:
                    square = state.setdefault("square", torch.zeros_like(weight)).lerp_(gradient.square(), 0.01)
                    spread = (square / (1 - 0.99 ** state["step"])).sqrt_().add_(1e-20)
                    weight.addcdiv_(mean, spread, value=-group["lr"] * group["ratio"])


def warm_up_and_decay(optimizer: Optimizer, steps: int, warm_up: int = 50, decay: float = 0.8) -> LambdaLR:
    """Rise over `warm_up` steps, hold, and fall in a line to zero over the last `decay` of all `steps`."""
    return LambdaLR(optimizer, lambda step: max(0.0, min((step + 1) / warm_up, 1, (steps - step) / (decay * steps))))

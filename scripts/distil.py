"""Prune a default model to fewer residual blocks, and train the rest to give the whole model's result."""

import argparse
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nexdenoise.inference.configs import build, read_config
from nexdenoise.inference.precision import FastInferer
from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import load_network, place, save_weights
from nexdenoise.training.optimiser import ConvMuon, warm_up_and_decay

STAGES = ("encoder", "coarse", "decoder")
TRUTH_SHARE = 0.15  # of the target; the rest is the teacher's result, which gives far less noisy gradients
_FITTED_BATCHES, _RIDGE = 24, 0.03
_ERROR_FLOOR = 0.05  # σ², as in the training loss
# Without many of these, the student leaves more of the floor in air.
_AIRY_SHARE = 0.25
_MAGNITUDES_WITH_AIR = {
    "noise#empty_air_share": 0.7,
    "noise#complex_repeats_share": 0.25,
    "noise#single_share": 0.3,
    "noise#signed_share": 0.1,
    "random_cut#least_signal": [0, 0.02],
}


def simulate(teacher: nn.Module, dataset_dir: str | None, batches: int, settings: dict[str, Any]) -> list[Tensor]:
    """Training's batches. Their channels are the input, the true correction, its weight and the teacher's result."""
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        settings = settings | {"steps_per_epoch": batches, "learner": "%learners#alone", "contrast#lesion_share": 0.6}
        config = read_config("train", "train_default", dataset_dir=dataset_dir, output_dir=scratch, **settings)
        return [
            torch.cat([batch["image"], batch["label"], FastInferer(False)(batch["image"], teacher)], 1)
            for batch in build(config, "train#dataloader")
        ]


@torch.no_grad()
def merge(stage: nn.Sequential, inputs: Sequence[Tensor], block: nn.Module) -> None:
    """Give one `block` the stage's strongest hidden channels, and fit its second convolution to the stage's result."""
    first, second = (block.get_submodule(name) for name in ("first", "second"))
    firsts, seconds = ([own.get_submodule(name) for own in stage] for name in ("first", "second"))
    outgoing = torch.cat([layer.get_parameter("weight") for layer in seconds], 1)
    variances = sum(
        torch.cat([_hidden(layer, stage[:index](features)).var((0, 2, 3, 4)) for index, layer in enumerate(firsts)])
        for features in inputs
    )
    kept = (variances * outgoing.square().sum((0, 2, 3, 4))).topk(len(outgoing)).indices
    for name, parameter in first.named_parameters():
        parameter.copy_(torch.cat([layer.get_parameter(name) for layer in firsts])[kept])

    start = outgoing[:, kept].flatten(1).T.double()
    gram, moments = start.new_zeros(len(start), len(start)), torch.zeros_like(start)
    for features in inputs:
        hidden = functional.pad(_hidden(first, features), (1,) * 6).unfold(2, 3, 1).unfold(3, 3, 1).unfold(4, 3, 1)
        rows = hidden.movedim(1, 4).flatten(4).flatten(0, 3)
        gram += rows.T @ rows
        moments += rows.T @ (stage(features) - features).movedim(1, -1).flatten(0, 3)
    ridge = _RIDGE * gram.diagonal().median() * torch.eye(len(gram)).double()
    weight = second.get_parameter("weight")
    weight.copy_(torch.linalg.solve(gram + ridge, moments + ridge @ start).T.reshape(weight.shape))


def _hidden(first: nn.Module, features: Tensor) -> Tensor:
    return functional.leaky_relu(first(features), 0.1)


@torch.no_grad()
def prune(teacher: NoiseUNet, merged: Sequence[str], batches: Sequence[Tensor]) -> NoiseUNet:
    """A copy with one block in each of the `merged` stages."""
    blocks = [1 if name in merged else len(getattr(teacher, name)) for name in STAGES]
    student = NoiseUNet(teacher.down.in_channels, teacher.down.out_channels, blocks)
    place(student, "cpu").load_state_dict(teacher.state_dict() | {"description": student.description}, strict=False)
    inputs: list[Tensor] = []
    for name in (name for name in STAGES if name in merged):
        block = getattr(student, name)[0]
        with block.register_forward_pre_hook(lambda _, given: inputs.append(given[0])):
            for batch in batches[:_FITTED_BATCHES]:
                student(batch[:, :-3])
        merge(getattr(teacher, name), inputs, block)
        inputs.clear()
    return student


def distil(student: NoiseUNet, batches: Sequence[Tensor], steps: int, learning_rate: float) -> None:
    optimizer = ConvMuon(student.parameters(), learning_rate)
    schedule = warm_up_and_decay(optimizer, steps, warm_up=30, decay=0.9)
    for step in range(1, steps + 1):
        batch = random.choice(batches).flip([axis for axis in (2, 3, 4) if random.random() < 0.5])
        batch = batch.transpose(2, 3) if random.random() < 0.5 else batch  # thick slices stay last
        image, truth, weight, taught = batch.contiguous().split([batch.shape[1] - 3, 1, 1, 1], 1)
        misses = torch.stack([student(image) - taught.lerp(truth, TRUTH_SHARE), taught - truth]) * weight
        own, teachers = misses.square().flatten(2).sum(2) / weight.flatten(1).count_nonzero(1).clamp_min(1)
        loss = 4.34 * (own / (teachers + _ERROR_FLOOR)).mean()  # about the dB that the student lies behind
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(student.parameters(), 3.0, error_if_nonfinite=True)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"Step {step} of {steps}: loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher", type=Path, help="the model.pt that train_default.json wrote")
    parser.add_argument("output", type=Path)
    parser.add_argument("--dataset_dir")
    parser.add_argument("--merge", nargs="+", choices=STAGES, default=STAGES[:2])
    parser.add_argument("--batches", type=int, default=1600, help="simulated once, at 4 MB each, and reused flipped")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--learning_rate", type=float, default=0.001)
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"{arguments.output} exists. Choose another output.")
    if not isinstance(teacher := load_network(arguments.teacher), NoiseUNet):
        parser.error(f"{arguments.teacher} is no default model.")
    random.seed(0)
    torch.manual_seed(0)
    airy = int(_AIRY_SHARE * arguments.batches)
    batches = simulate(teacher, arguments.dataset_dir, arguments.batches - airy, {})
    batches += simulate(teacher, arguments.dataset_dir, airy, _MAGNITUDES_WITH_AIR)
    student = prune(teacher, arguments.merge, batches)
    distil(student, batches, arguments.steps, arguments.learning_rate)
    save_weights(student, arguments.output)


if __name__ == "__main__":
    main()

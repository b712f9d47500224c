"""The network that a run starts with."""

from pathlib import Path
from typing import Any

import torch

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork, NoiseUNet
from nexdenoise.networks.weights import description_of, find_weights, load_network

CHECKPOINT = "checkpoint.pt"


def noise_unet(folder: str, initial_weights: str | None, estimator: Any = None, **arguments: Any) -> NoiseUNet:
    """An untrained NoiseUNet, with the noise estimator of the network `estimator`, if given.

    Its size is that of the checkpoint in `folder`, or else of `initial_weights`, unless `arguments` say otherwise.
    """
    stored = {}
    if (checkpoint := Path(folder, CHECKPOINT)).exists():
        stored = description_of(torch.load(checkpoint, map_location="cpu", weights_only=True)["network"])
    elif initial_weights:
        stored = description_of(load_network(find_weights(initial_weights)).state_dict())
    size = stored["arguments"] if stored.get("network") == NoiseUNet.__name__ else {}
    network = NoiseUNet(**size | {name: value for name, value in arguments.items() if value is not None})
    if estimator is not None:
        network.noise_level.load_state_dict(estimator.noise_level.state_dict())
    return network


@torch.no_grad()
def start_from(network: DenoisingNetwork, weights: str) -> None:
    """Load `weights`. A wider or deeper NoiseUNet starts with their very output: its new channels feed no old ones."""
    start, parameters = load_network(find_weights(weights)), dict(network.named_parameters())
    if torch.equal(start.description, network.description.cpu()):
        network.load_state_dict(start.state_dict())
        return
    for name, old in start.named_parameters():
        new = parameters.get(name) if isinstance(network, NoiseUNet) else None
        if new is None or any(size > room for size, room in zip(old.shape, new.shape, strict=True)):
            raise Refusal(f"{weights}: weights of another network. Use its overlay, or --initial_weights ''.")
        if name == "up.weight":  # its outputs are 8 voxels × the width
            new, old = new.unflatten(0, (8, -1)).transpose(0, 1), old.unflatten(0, (8, -1)).transpose(0, 1)
        new[: len(old)] = 0
        new[tuple(map(slice, old.shape))] = old

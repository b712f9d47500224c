"""The network that a run of the default model starts with."""

from pathlib import Path
from typing import Any

import torch

from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import description_of, find_weights, load_network
from nexdenoise.training.handlers import CHECKPOINT


def default_network(folder: str, initial_weights: str | None, **arguments: Any) -> NoiseUNet:
    """Untrained. What `arguments` leave open is as in the checkpoint in `folder`, or else in the initial weights."""
    if (checkpoint := Path(folder, CHECKPOINT)).exists():
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)["network"]
    elif initial_weights:
        state = load_network(find_weights(initial_weights)).state_dict()
    else:
        return NoiseUNet(**arguments)
    stored = description_of(state)
    return NoiseUNet(**(stored["arguments"] if stored["network"] == NoiseUNet.__name__ else {}) | arguments)

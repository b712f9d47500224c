"""Find, load and save weights. A weights file is a plain state dict that describes its own network."""

import hashlib
import io
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from nexdenoise.errors import Refusal
from nexdenoise.io import atomic_path
from nexdenoise.networks import NETWORKS, DenoisingNetwork
from nexdenoise.networks.base import WEIGHTS_FORMAT
from nexdenoise.networks.noise_units import UsersNetwork
from nexdenoise.resources import BUNDLE_ROOT

SHIPPED = {"default": "model.pt", "large": "large.pt", "paper": "paper.pt"}


def find_weights(model: str | Path | None, bundle_root: str | Path = BUNDLE_ROOT) -> Path:
    """The weights file of `model`: the name of a shipped model, a path, or None for the default."""
    name = "default" if model is None else model
    path = Path(bundle_root, "models", SHIPPED[name]) if name in SHIPPED else Path(name)  # type: ignore[index]
    if not path.is_file():
        raise Refusal(f"{path}: no such model. Give a weights file, or one of: {', '.join(SHIPPED)}.")
    return path


def load_network(path: str | Path, device: str | torch.device = "cpu") -> DenoisingNetwork:
    """Build the network that the file describes and load every weight into it, ready for inference."""
    try:
        content = Path(path).read_bytes()
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        description = description_of(dict(state))
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError, ValueError) as error:
        raise Refusal(f"{path}: not a nexdenoise weights file. Give the model.pt that training wrote.") from error
    if description["format"] > WEIGHTS_FORMAT or description["network"] not in NETWORKS:
        raise Refusal(f"{path}: these weights come from a newer nexdenoise. Upgrade it.")
    try:
        network = NETWORKS[description["network"]](**description["arguments"])
        # The description is not a weight: a later release may spell out more arguments in it.
        network.load_state_dict({**state, "description": network.description}, strict=True)
    except (RuntimeError, TypeError) as error:
        raise Refusal(f"{path}: the weights do not fit the network that they describe. Use an intact copy.") from error
    if not all(weight.isfinite().all() for weight in state.values()):
        raise Refusal(f"{path}: some weights are not finite, so training had diverged. Use other weights.")
    network.file_sha256 = hashlib.sha256(content).hexdigest()
    return place(network, device).eval()


def ready_network(network: torch.nn.Module, device: str | torch.device) -> DenoisingNetwork:
    """A config's `network_def`, ready for inference on `device`. Another module gets the default model's encoding."""
    if not isinstance(network, DenoisingNetwork):
        network = UsersNetwork(network, load_network(find_weights(None)).get_submodule("noise_level"))
    return place(network, device).eval()


def digest_of_weights(network: DenoisingNetwork) -> str:
    """The SHA-256 of the network's file or, if it has none, of its weights."""
    if network.file_sha256:
        return network.file_sha256
    weights = (weight.cpu().float().contiguous().numpy().tobytes() for weight in network.state_dict().values())
    return hashlib.sha256(b"".join(weights)).hexdigest()


def description_of(state: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """The format, the network's class and its arguments."""
    return json.loads(bytes(state["description"].tolist()))


def place(network: DenoisingNetwork, device: str | torch.device) -> DenoisingNetwork:
    """The network on `device`, with its channels last in memory, which is the faster layout."""
    return network.to(device=device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def save_weights(network: torch.nn.Module, path: Path) -> None:
    """Write the network's state dict to `path`, atomically."""
    state = {name: weight.cpu().contiguous() for name, weight in network.state_dict().items()}
    with atomic_path(path) as partial, partial.open("wb") as file:
        torch.save(state, file)

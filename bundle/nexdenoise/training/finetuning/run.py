"""Run configs/finetune.json from Python."""

from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.inference import Pipeline
from nexdenoise.inference.configs import build, read_config
from nexdenoise.inference.devices import choose_device
from nexdenoise.io import FoundScan
from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import find_weights


def adaptable_network(pipeline: Pipeline) -> NoiseUNet:
    if not isinstance(pipeline.network, NoiseUNet):
        raise Refusal("only the default model, the large one and weights made from them can be fine-tuned.")
    return pipeline.network


def finetune(
    scans: list[FoundScan], output: Path, minutes: float, started: float, model: str | None, device: str | None
) -> None:
    """Adapt `model` to `scans`, and write it to `output`. The `minutes` count from `started`, a `time.monotonic()`."""
    parser = read_config(
        "finetune",
        scans=scans,
        output=output,
        minutes=minutes,
        started=started,
        weights=find_weights(model),
        device=choose_device(device),
    )
    build(parser, "finetuning")

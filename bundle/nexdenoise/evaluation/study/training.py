"""Train every network of an arm through the bundle's own workflow, on the same patches."""

import logging
from collections.abc import Iterator
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.engines import SupervisedTrainer
from torch.utils.data import default_collate

from nexdenoise.evaluation.study.plan import OVERLAYS, PUBLISHED, Arm
from nexdenoise.inference.configs import build, read_config
from nexdenoise.simulation.fields import seeded
from nexdenoise.steps import Steps
from nexdenoise.training.datasets import Item, Patches

_log = logging.getLogger(__name__)
# From the short recipe, the study takes how to optimise and initialise. The data stay the paper's.
_SHORT_KEYS = ("learning_rate", "optimisation", "network_def#residual_scale", "network_def#remove_phase")


def training_config(arm: Arm, network: str, device: torch.device, **overrides: Any) -> ConfigParser:
    if arm.recipe == "short":
        short = read_config("train", "train_short")
        overrides |= {key: short[key] for key in _SHORT_KEYS}
    if arm.on_repeats:  # interpolation would change the noise that is to be learnt
        overrides |= {"pairing": "%pairings#real_repeats", "resample": Steps()}
    places = {"dataset_dir": arm.scans_dir, "output_dir": arm.run_folder(network), "device": device}
    return read_config("train", *OVERLAYS[network], **places, **arm.schedule, fitted=arm.schedule, **overrides)


def trainer_on_same_patches(arm: Arm, parser: ConfigParser) -> SupervisedTrainer:
    """Its batch depends on the step's number alone, so that all networks get the same patches and noise."""

    def batches() -> Iterator[Item]:
        patches: Patches = build(parser, "train#dataset")
        while True:
            with seeded(10_000_000 * (arm.seed + 1) + trainer.state.iteration):
                indices = torch.randint(len(patches), (arm.schedule["batch_size"],)).tolist()
                batch = default_collate([patches[index] for index in indices])
            yield batch

    parser.update({"train#dataloader": batches(), "train#trainer#epoch_length": arm.schedule["steps_per_epoch"]})
    trainer = build(parser, "train#trainer")
    return trainer


def train_networks(arm: Arm, device: torch.device) -> None:
    """Networks that are finished are passed over, and one that was stopped goes on from its checkpoint."""
    volumes: dict[str, Any] = {}
    for network in OVERLAYS:
        finished = arm.run_folder(network) / "finished"
        if finished.exists():
            continue
        if not volumes:
            parser = training_config(arm, PUBLISHED, device)
            # As tuples, which the config parser leaves alone.
            volumes = {key: tuple(build(parser, key)) for key in ("train#volumes", "validate#volumes")}
        _log.info("%s arm: training %s.", arm.name.capitalize(), network)
        torch.manual_seed(arm.seed)
        trainer_on_same_patches(arm, training_config(arm, network, device, **volumes)).run()
        finished.touch()
        torch.cuda.empty_cache()  # what comes next sizes itself by the free memory

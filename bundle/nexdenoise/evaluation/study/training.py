"""Train every network of an arm through the bundle's own workflow, each on the same batches."""

import logging
from typing import Any

import torch
from monai.bundle import ConfigParser

from nexdenoise.evaluation.study.plan import OVERLAYS, PUBLISHED, Arm
from nexdenoise.evaluation.study.simulated import scans_of
from nexdenoise.inference.configs import build, read_config
from nexdenoise.steps import Steps
from nexdenoise.training.datasets import prepare_volumes

_log = logging.getLogger(__name__)
# From the short recipe, the study takes how to optimise and initialise. The data stay the paper's.
_SHORT_KEYS = ("learning_rate", "optimizer", "scheduler", "schedule_handler")
_SHORT_START = ("network_def#residual_scale", "network_def#remove_phase")


def training_config(arm: Arm, network: str, device: torch.device, **overrides: Any) -> ConfigParser:
    """The config that trains `network`, a key of OVERLAYS, in this arm."""
    overlays, short = OVERLAYS[network], read_config("train", "train_short")
    overrides["train#dataset#length"] = "@steps_per_epoch"
    if arm.recipe == "short":
        overrides |= {key: short[key] for key in _SHORT_KEYS + _SHORT_START}
    if arm.on_repeats:  # interpolation would change the noise that is to be learnt
        overlays, overrides["resample"] = (*overlays, "train_real_repeats"), Steps()
    places = {"dataset_dir": arm.dataset_dir, "output_dir": arm.run_folder(network), "device": device}
    return read_config("train", *overlays, **places, **arm.schedule, fitted=arm.schedule, **overrides)


def train_networks(arm: Arm, device: torch.device) -> None:
    """Train the arm's five networks, unless that is done. A run that was stopped goes on from its checkpoints."""
    finished = arm.run_folder(PUBLISHED).with_name("finished")
    if finished.exists():
        return
    transform = build(training_config(arm, PUBLISHED, device), "volume_transform")
    volumes = {  # as tuples, which the config parser leaves alone
        "train#volumes": tuple(prepare_volumes(scans_of(arm, "train"), transform, arm.cache)),
        "validate#volumes": tuple(prepare_volumes(scans_of(arm, "validation"), transform, arm.cache)),
    }
    for network in OVERLAYS:
        _log.info("%s arm: training %s.", arm.name.capitalize(), network)
        torch.manual_seed(arm.seed)
        build(training_config(arm, network, device, **volumes), "train#trainer").run()
    finished.touch()
    torch.cuda.empty_cache()  # inference sizes its windows by the free memory

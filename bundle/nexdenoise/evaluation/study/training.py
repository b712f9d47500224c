"""Train every network of an arm through the bundle's own workflow, side by side on one stream of batches."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from ignite.engine import Events
from monai.bundle import ConfigParser
from monai.engines import SupervisedTrainer
from torch.utils.data import Dataset, default_collate

from nexdenoise.evaluation.study.plan import OVERLAYS, PUBLISHED, Arm
from nexdenoise.inference.configs import build, read_config
from nexdenoise.simulation.fields import seeded
from nexdenoise.steps import Steps
from nexdenoise.training.datasets import Item
from nexdenoise.training.feed import Feed
from nexdenoise.training.sampling import GridPatches

_log = logging.getLogger(__name__)
# From the short recipe, the study takes how to optimise and initialise. The data stay the paper's.
_SHORT_KEYS = ("learning_rate", "optimizer", "scheduler", "schedule_handler")
_SHORT_START = ("network_def#residual_scale", "network_def#remove_phase")


def training_config(arm: Arm, network: str, device: torch.device, **overrides: Any) -> ConfigParser:
    """The config that trains `network`, a key of OVERLAYS, in this arm."""
    overlays = OVERLAYS[network]
    if arm.recipe == "short":
        short = read_config("train", "train_short")
        overrides |= {key: short[key] for key in _SHORT_KEYS + _SHORT_START}
    if arm.on_repeats:  # interpolation would change the noise that is to be learnt
        overlays, overrides["resample"] = (*overlays, "train_real_repeats"), Steps()
    places = {"dataset_dir": arm.scans_dir, "output_dir": arm.run_folder(network), "device": device}
    return read_config("train", *overlays, **places, **arm.schedule, fitted=arm.schedule, **overrides)


@dataclass
class _Batches(Dataset):
    """A batch of the paper's patches that depends on the step's number alone, so that a stop changes nothing."""

    patches: GridPatches
    arm: Arm

    def __len__(self) -> int:
        return self.arm.schedule["steps_per_epoch"]

    def __getitem__(self, step: int) -> Item:
        with seeded(10_000_000 * (self.arm.seed + 1) + step):
            indices = torch.randint(len(self.patches), (self.arm.schedule["batch_size"],)).tolist()
            return default_collate([self.patches[index] for index in indices])


def make_trainers(arm: Arm, device: torch.device, **overrides: Any) -> tuple[dict[str, SupervisedTrainer], Feed]:
    """A trainer for each network, which has no data of its own, and the batches for all of them."""
    parser = training_config(arm, PUBLISHED, device, **overrides)
    feed = Feed(_Batches(build(parser, "train#dataset"), arm), device, build(parser, "workers"))
    # As tuples, which the config parser leaves alone.
    overrides |= {key: tuple(build(parser, key)) for key in ("train#volumes", "validate#volumes")}
    overrides |= {"train#dataloader": None, "train#trainer#epoch_length": len(feed)}
    trainers = {}
    for network in OVERLAYS:
        torch.manual_seed(arm.seed)
        label = {"train#handlers#0#tag_name": network}
        trainers[network] = build(training_config(arm, network, device, **overrides, **label), "train#trainer")
    return trainers, feed


def train_together(trainers: Mapping[str, SupervisedTrainer], feed: Feed) -> None:
    """Give each batch to every trainer in turn. After a stop, those whose checkpoints are older catch up first."""
    batch: Item = {}

    def batches_for(network: str) -> Iterator[Item]:
        while True:  # all but the published network see the repeats' average
            image = batch["image"]
            yield {**batch, "image": image if network == PUBLISHED else image.unflatten(1, (-1, 2)).mean(1)}

    with ExitStack() as cleanup:
        for network, trainer in trainers.items():
            trainer.data_loader = batches_for(network)
            trainer.add_event_handler(Events.GET_BATCH_STARTED, trainer.interrupt)  # `run` returns for each batch
            trainer.run()
            cleanup.callback(_end_if_waiting, trainer)
        steps = len(feed) * trainers[PUBLISHED].state.max_epochs
        feed.first_step = min(trainer.state.iteration for trainer in trainers.values())
        for step, batch in zip(range(feed.first_step, steps), feed, strict=False):  # noqa: B007
            for trainer in trainers.values():
                if trainer.state.iteration == step:
                    trainer.run()


def _end_if_waiting(trainer: SupervisedTrainer) -> None:
    """When another trainer has failed. ignite prints a traceback for each engine that is dropped while it waits."""
    if trainer.last_event_name == Events.INTERRUPT:
        trainer.set_data([None])
        trainer.terminate()
        trainer.run()


def train_networks(arm: Arm, device: torch.device) -> None:
    """Train the arm's five networks, unless that is done. A run that was stopped goes on from its checkpoints."""
    finished = arm.run_folder(PUBLISHED).with_name("finished")
    if not finished.exists():
        _log.info("%s arm: training %s.", arm.name.capitalize(), ", ".join(OVERLAYS))
        train_together(*make_trainers(arm, device))
        finished.touch()
        torch.cuda.empty_cache()  # what comes next sizes itself by the free memory

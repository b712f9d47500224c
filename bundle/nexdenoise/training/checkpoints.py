"""Checkpoints from which a killed run goes on.

MONAI's CheckpointSaver does not write atomically, and its CheckpointLoader resumes only at the start of an epoch.
"""

import logging
import math
import time
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Engine, Events

from nexdenoise.errors import Refusal
from nexdenoise.io import atomic_path
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.networks.base import WEIGHTS_FORMAT
from nexdenoise.networks.weights import save_weights
from nexdenoise.training import ranks
from nexdenoise.training.datasets import Item, Step
from nexdenoise.training.splits import fingerprint
from nexdenoise.training.start import CHECKPOINT, start_from

_log = logging.getLogger(__name__)


def run_folder(folder: str, bundle_root: str) -> str:
    """`folder`, checked before any handler writes there."""
    if Path(folder).resolve() == Path(bundle_root, "models").resolve():
        raise Refusal(f"{folder}: the shipped weights are there. Choose another --output_dir.")
    return folder


def _migrate(saved: dict[str, Any]) -> None:
    """Bring a checkpoint of release 0.1.0 or 0.2.0 up to date."""
    recipe, states = saved["recipe"], saved["optimizer"]["state"]
    if recipe["kind of target"] == "Steps":
        recipe["kind of target"] = "RealRepeatsd"
    if recipe["optimiser"] == "ConvMuon":  # its score is of other validation patches
        saved["best_score"] = -math.inf
    if "NoiseUNet" in recipe["network"] and all(states.values()):
        _log.warning("This run no longer trains its noise estimator. Finish that with train_noise_level.json.")


class Checkpoints:
    """Keep the weights that `evaluator` scores best in `model.pt`, and all that resuming needs in `checkpoint.pt`.

    A run resumes by itself if `folder` holds a checkpoint of the same `scans`, `target`, optimiser and network. A new
    run starts from `initial_weights`, if given. Attach this last, so that it saves after the schedule has stepped.
    """

    def __init__(
        self,
        folder: str,
        network: DenoisingNetwork,
        optimizer: torch.optim.Optimizer,
        scheduler: torch.optim.lr_scheduler.LRScheduler,
        evaluator: Any,
        scans: list[Item],
        target: Step,
        initial_weights: str | None = None,
        every_seconds: float = 60.0,
    ) -> None:
        self.checkpoint, self.best = Path(folder, CHECKPOINT), Path(folder, "model.pt")
        if self.best.exists() and not self.checkpoint.exists():
            raise Refusal(f"{self.best}: exists, and no checkpoint says how to go on. Choose another --output_dir.")
        self.network, self.evaluator, self.initial_weights = network, evaluator, initial_weights
        self.parts: dict[str, Any] = {"network": network, "optimizer": optimizer, "scheduler": scheduler}
        self.recipe = {
            "set of scans": fingerprint(scans),
            "kind of target": type(target).__name__,
            "optimiser": type(optimizer).__name__,
            "learning_rate": optimizer.defaults["lr"],
            "network": bytes(network.description.tolist()).decode(),
        }
        self.every_seconds, self.best_score, self.saved_at = every_seconds, -math.inf, time.monotonic()

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._save_when_due)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def _start(self, engine: Engine) -> None:
        seen = ranks.gather(self.checkpoint.exists())
        if any(seen) != all(seen):
            raise Refusal(f"{self.checkpoint}: only some machines have it. Put --output_dir on a disk that all share.")
        if all(seen):
            self._resume(engine)
        elif self.initial_weights:
            start_from(self.network, self.initial_weights)
            self.evaluator.run()
            _log.info("Starting validation score %.5g.", self.evaluator.state.best_metric)
        self.evaluator.add_event_handler(Events.COMPLETED, self._keep_if_best)
        if not all(seen):
            self._save(engine)

    def _resume(self, engine: Any) -> None:
        saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        if "layout" not in saved:
            _migrate(saved)
        rate = self.recipe["learning_rate"] = saved["recipe"]["learning_rate"]
        if changed := [key for key, value in self.recipe.items() if saved["recipe"][key] != value]:
            raise Refusal(f"{self.checkpoint}: that run had another {changed[0]}. Choose another --output_dir.")
        for name, part in self.parts.items():
            part.load_state_dict(saved[name])
        self.best_score, state = saved["best_score"], engine.state
        # With other free memory or other ranks, an epoch may now have another number of steps.
        state.iteration = saved["iteration"] * state.epoch_length // saved["epoch_length"]
        state.epoch = state.iteration // state.epoch_length
        state.dataloader.first_step = state.iteration  # a Feed's batch depends only on its step
        _log.info("Resuming %s after %d steps, at its learning_rate of %g.", self.checkpoint, state.iteration, rate)
        if state.epoch >= state.max_epochs:
            _log.info("That run is complete. Raise --epochs to go on, or choose another --output_dir.")

    def _save_when_due(self, engine: Any) -> None:
        # An epoch's last step is saved only after its validation, which a resumed run would otherwise skip.
        within_epoch = engine.state.iteration % engine.state.epoch_length
        if within_epoch and any(ranks.gather(time.monotonic() - self.saved_at >= self.every_seconds)):
            self._save(engine)

    def _save(self, engine: Engine) -> None:
        if not all(weight.isfinite().all() for weight in self.network.state_dict().values()):
            raise Refusal(f"{self.checkpoint}: training diverged after this. Start anew at a lower --learning_rate.")
        if idist.get_rank() == 0:
            state = {name: part.state_dict() for name, part in self.parts.items()}
            state.update(format=WEIGHTS_FORMAT, recipe=self.recipe, best_score=self.best_score)
            state.update(layout=2, iteration=engine.state.iteration, epoch_length=engine.state.epoch_length)
            with atomic_path(self.checkpoint) as partial, partial.open("wb") as file:
                torch.save(state, file)
        self.saved_at = time.monotonic()

    def _keep_if_best(self, evaluator: Any) -> None:
        score = float(evaluator.state.metrics[evaluator.state.key_metric_name])
        is_best, self.best_score = score > self.best_score, max(self.best_score, score)
        if idist.get_rank() == 0:
            if is_best:
                save_weights(self.network, self.best)
            _log.info("Validation score %.5g; the best, %.5g, is in %s.", score, self.best_score, self.best)

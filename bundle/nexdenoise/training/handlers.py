"""Ignite handlers: checkpoints that survive a kill, gradient clipping, and progress."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Engine, Events
from monai.engines.utils import IterationEvents
from torch import Tensor
from torch.utils.data import DataLoader

from nexdenoise.errors import Refusal
from nexdenoise.io import atomic_path
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.networks.base import WEIGHTS_FORMAT
from nexdenoise.networks.weights import find_weights, load_network, save_weights
from nexdenoise.training import ranks
from nexdenoise.training.datasets import Item, Step
from nexdenoise.training.splits import fingerprint

CHECKPOINT = "checkpoint.pt"
_log = logging.getLogger(__name__)


class _Draws:
    """Where a run is in its random draws, so that a resumed run gets the very patches of an unbroken one.

    Left to itself, ignite resumes an epoch from its first batch, and in a new order. Workers have draws of their
    own, so with them the rest of that epoch has new noise.
    """

    def __init__(self) -> None:
        self.at_epoch_start = torch.get_rng_state()
        self.resumed: Tensor | None = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._note_epoch_start)
        engine.add_event_handler(Events.GET_BATCH_STARTED, self._skip_finished_batches)

    def state(self) -> tuple[Tensor, Tensor]:
        return self.at_epoch_start, torch.get_rng_state()

    def resume(self, state: tuple[Tensor, Tensor]) -> None:
        self.at_epoch_start, self.resumed = state
        torch.set_rng_state(self.resumed)

    def _note_epoch_start(self, engine: Engine) -> None:
        if engine.state.iteration % (engine.state.epoch_length or 1) == 0:
            self.at_epoch_start, self.resumed = torch.get_rng_state(), None

    def _skip_finished_batches(self, engine: Engine) -> None:
        loader = engine.state.dataloader
        if self.resumed is None or not isinstance(loader, DataLoader):
            return
        torch.set_rng_state(self.at_epoch_start)
        iter(loader)  # draws a seed before the order is drawn, as it did then
        left = list(loader.batch_sampler or ())[engine.state.iteration % len(loader) :]
        same = {name: getattr(loader, name) for name in ("collate_fn", "num_workers", "multiprocessing_context")}
        worker_seeds = torch.Generator().manual_seed(int(torch.randint(2**62, ())) + engine.state.iteration)
        engine.set_data(DataLoader(loader.dataset, batch_sampler=left, generator=worker_seeds, **same))
        engine.state.dataloader = loader  # for the epochs after this one
        torch.set_rng_state(self.resumed)
        self.resumed = None


def run_folder(folder: str, bundle_root: str) -> str:
    """`folder`, checked before any handler writes there."""
    if Path(folder).resolve() == Path(bundle_root, "models").resolve():
        raise Refusal(f"{folder}: the shipped weights are there. Choose another --output_dir.")
    return folder


class Checkpoints:
    """Keep the best weights in `model.pt`, and all that a resumed run needs in `checkpoint.pt`.

    A run resumes by itself if `folder` holds a checkpoint of the same recipe. A new run starts from
    `initial_weights`, if given. Attach this last, so that it saves after the schedule has stepped.
    With several ranks, all read and the first writes.
    """

    def __init__(
        self,
        folder: str,
        network: DenoisingNetwork,
        optimizer: torch.optim.Optimizer,
        scheduler: torch.optim.lr_scheduler.LRScheduler,
        evaluator: Engine,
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
        self.every_seconds, self.saved_at = every_seconds, time.monotonic()
        self.best_score = -float("inf")
        self.draws = _Draws()

    def attach(self, engine: Engine) -> None:
        self.draws.attach(engine)
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._save_when_due)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)
        self.evaluator.add_event_handler(Events.COMPLETED, self._keep_if_best)

    def _start(self, engine: Engine) -> None:
        seen = ranks.gather(self.checkpoint.exists())
        if any(seen) != all(seen):
            raise Refusal(f"{self.checkpoint}: only some machines have it. Put --output_dir on a disk that all share.")
        if all(seen):
            self._resume(engine)
            return
        if self.initial_weights:
            start = load_network(find_weights(self.initial_weights))
            if not torch.equal(start.description, self.network.description.cpu()):
                raise Refusal(f"{self.initial_weights}: these weights are of another network. Use their overlay.")
            self.network.load_state_dict(start.state_dict())
            self._log_starting_score()
        self._save(engine)

    def _log_starting_score(self) -> None:
        self.evaluator.remove_event_handler(self._keep_if_best, Events.COMPLETED)  # model.pt is of this run's making
        with torch.random.fork_rng(devices=[]):
            self.evaluator.run()
        self.evaluator.add_event_handler(Events.COMPLETED, self._keep_if_best)
        if idist.get_rank() == 0:
            _log.info("Starting validation score %.5g.", validation_score(self.evaluator)(None))

    def _resume(self, engine: Engine) -> None:
        saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        if changed := [key for key, value in self.recipe.items() if saved["recipe"].get(key) != value]:
            raise Refusal(f"{self.checkpoint}: that run had another {changed[0]}. Choose another --output_dir.")
        for name, part in self.parts.items():
            part.load_state_dict(saved[name])
        if idist.get_rank() < len(saved.get("draws", ())):  # a rank that is new to the run keeps its own seed
            self.draws.resume(saved["draws"][idist.get_rank()])
        self.best_score = saved["best_score"]
        # With other free memory or other ranks, an epoch may now have another number of steps.
        length = engine.state.epoch_length or 1
        engine.state.iteration = saved["iteration"] * length // saved["epoch_length"]
        engine.state.epoch = engine.state.iteration // length
        _log.info("Resuming from %s after %d steps.", self.checkpoint, saved["iteration"])
        if engine.state.epoch >= (engine.state.max_epochs or 0):
            _log.info("That run is complete. Raise --epochs to go on, or choose another --output_dir.")

    def _save_when_due(self, engine: Engine) -> None:
        # An epoch's last step is saved only after its validation, which a resumed run would otherwise skip.
        within_epoch = engine.state.iteration % (engine.state.epoch_length or 1)
        if within_epoch and any(ranks.gather(time.monotonic() - self.saved_at >= self.every_seconds)):
            self._save(engine)

    def _save(self, engine: Engine) -> None:
        draws = ranks.gather(self.draws.state())
        if idist.get_rank() == 0:
            state = {name: part.state_dict() for name, part in self.parts.items()}
            state.update(format=WEIGHTS_FORMAT, recipe=self.recipe, draws=draws, best_score=self.best_score)
            state.update(iteration=engine.state.iteration, epoch_length=engine.state.epoch_length)
            with atomic_path(self.checkpoint) as partial, partial.open("wb") as file:
                torch.save(state, file)
        self.saved_at = time.monotonic()

    def _keep_if_best(self, evaluator: Engine) -> None:
        score = float(evaluator.state.metrics[evaluator.state.key_metric_name])  # type: ignore[attr-defined]
        is_best = score > self.best_score
        if is_best:
            self.best_score = score
        if idist.get_rank() == 0:
            if is_best:
                save_weights(self.network, self.best)
            _log.info("Validation score %.5g; the best, %.5g, is in %s.", score, self.best_score, self.best)


class ClipGradients:
    """Limit the gradient's norm, so that one odd patch does not steer the momentum for many steps."""

    def __init__(self, network: torch.nn.Module, norm: float) -> None:
        self.network, self.norm = network, norm

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._clip)

    def _clip(self, engine: Engine) -> None:
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.norm, error_if_nonfinite=True)


class Progress:
    """Log the step, the mean loss and the time left, at the first step and then every so many seconds."""

    def __init__(self, every_seconds: float = 30.0) -> None:
        self.every_seconds = every_seconds
        self.losses: list[float] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._step)

    def _start(self, engine: Engine) -> None:
        self.since, self.due = time.monotonic(), 0.0

    def _step(self, engine: Any) -> None:
        state = engine.state
        self.losses.append(float(state.output["loss"].detach()))
        if (now := time.monotonic()) >= self.due:
            steps, pace = state.max_epochs * state.epoch_length, (now - self.since) / len(self.losses)
            _log.info(
                "Epoch %d/%d, step %d/%d: loss %.4g, %.3g s a step, %.1f h left",
                *(state.epoch, state.max_epochs, state.iteration, steps),
                *(sum(self.losses) / len(self.losses), pace, (steps - state.iteration) * pace / 3600),
            )
            self.losses, self.since, self.due = [], now, now + self.every_seconds


def batch_loss(output: Mapping[str, Any]) -> float:
    """The loss in a trainer's output, for TensorBoard."""
    return float(output["loss"].detach())


def validation_score(evaluator: Any) -> Any:
    """A `step_transform` that gives a plateau schedule the evaluator's latest score."""
    return lambda _: evaluator.state.metrics[evaluator.state.key_metric_name]

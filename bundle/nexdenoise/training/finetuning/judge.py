"""Spend a time budget on training, and keep the new weights only if they beat the old on held-out data."""

import copy
import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from ignite.engine import Engine, Events
from torch import Tensor

from nexdenoise.assessment.risk import mean_and_error
from nexdenoise.inference import Pipeline
from nexdenoise.networks.weights import save_weights
from nexdenoise.training.finetuning.data import SplitScans

_log = logging.getLogger(__name__)
_LEAST_GAIN = 0.02  # of the error's power: smaller gains are within the estimate's own bias
_CHECKS = (0.25, 0.5, 1.0)  # shares of the time; a small scan is overfitted before the end


@dataclass
class Outcome:
    improved: bool
    decibels: float  # the best gain on held-out tissue, by SURE; not a number if it could not be told
    steps: int

    def __str__(self) -> str:
        if self.improved:
            return f"Kept the new weights: {self.decibels:+.2f} dB on held-out tissue, after {self.steps} steps."
        return f"Kept the starting weights: {self.steps} steps did not clearly beat them on held-out tissue."


class Judge:
    """Lowers the learning rate to zero as `minutes` run out, then ends the run and writes the better weights."""

    def __init__(
        self,
        pipeline: Pipeline,
        scans: SplitScans,
        optimizer: torch.optim.Optimizer,
        output: str | Path,
        minutes: float,
        started: float,
    ) -> None:
        self.pipeline, self.held_out, self.optimizer, self.output = pipeline, scans.held_out, optimizer, Path(output)
        self.deadline = started + 60 * minutes
        self.rate = optimizer.param_groups[0]["lr"]
        self.best = copy.deepcopy(pipeline.network)
        self.outcome = Outcome(False, math.nan, 0)
        self.checks = list(_CHECKS)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_STARTED, self._set_rate)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._check)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _start(self, engine: Engine) -> None:
        before = time.monotonic()
        self.baseline = self._errors()
        self.first_step = time.monotonic()
        self.last_step = self.deadline - 1.5 * (self.first_step - before)  # leaves time for the last check

    def _share_spent(self) -> float:
        return (time.monotonic() - self.first_step) / max(self.last_step - self.first_step, 1e-9)

    def _set_rate(self, engine: Engine) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate * max(0.0, min(engine.state.iteration / 10, 1 - self._share_spent()))

    def _check(self, engine: Engine) -> None:
        if (spent := self._share_spent()) < self.checks[0]:
            return
        self.checks = [share for share in self.checks if share > spent]
        decibels, clear = compare(self.baseline, self._errors())
        _log.info("%.0f%% of the time: %+.2f dB on held-out tissue.", 100 * min(spent, 1), decibels)
        if clear and not (self.outcome.improved and decibels <= self.outcome.decibels):
            self.best = copy.deepcopy(self.pipeline.network)
            self.outcome = Outcome(True, decibels, engine.state.iteration)
        if not self.checks:
            engine.terminate()

    def _finish(self, engine: Engine) -> None:
        if not self.outcome.improved:
            self.outcome.steps = engine.state.iteration
        save_weights(self.best, self.output)
        _log.info("%s Wrote %s.", self.outcome, self.output)

    def _errors(self) -> list[Tensor]:
        return [
            probe(lambda repeats: self.pipeline.run_aligned(repeats).working_image).denoised for probe in self.held_out
        ]


def compare(before: list[Tensor], after: list[Tensor]) -> tuple[float, bool]:
    """The gain in dB from each scan's voxelwise errors, and whether it is beyond doubt and no scan clearly loses."""
    changes, doubts = [], []
    for old, new in zip(before, after, strict=True):
        level, level_doubt = mean_and_error(old)
        change, doubt = (value / max(level, level_doubt, 1e-30) for value in mean_and_error(new - old))
        changes.append(change)
        doubts.append(doubt)
    change, doubt = sum(changes) / len(changes), math.hypot(*doubts) / len(doubts)
    none_loses = all(own < max(_LEAST_GAIN, 2 * own_doubt) for own, own_doubt in zip(changes, doubts, strict=True))
    return -10 * math.log10(max(1 + change, 0.01)), none_loses and -change > max(_LEAST_GAIN, 2.5 * doubt)

"""Spend a time budget on training, and keep the new weights only if they beat the old on held-out data."""

import copy
import math
import sys
import time
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from torch import Tensor
from tqdm import tqdm

from nexdenoise.assessment.risk import mean_and_error
from nexdenoise.inference import Pipeline
from nexdenoise.networks.weights import save_weights
from nexdenoise.training.finetuning.data import SplitScans

_LEAST_GAIN = 0.02  # of the mean squared error: smaller gains are within the estimate's own bias
_CHECKS = (0.25, 0.5, 1.0)  # shares of the time; a small scan is overfitted before the end


class Judge:
    """A trainer's handler. It lowers the learning rate to zero as the time runs out, and then ends the run.

    The best weights of `pipeline`, by their error on the held-out part of `scans`, are written to `output`. The
    `minutes` count from `started`, a value of `time.monotonic()`.
    """

    def __init__(self, pipeline: Pipeline, scans: SplitScans, output: Path, minutes: float, started: float) -> None:
        self.pipeline, self.held_out, self.output = pipeline, scans.held_out, Path(output)
        self.deadline, self.checks = started + 60 * minutes, list(_CHECKS)
        self.best, self.best_decibels, self.best_step = copy.deepcopy(pipeline.network), 0.0, 0

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_STARTED, self._set_rate)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._check)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _start(self) -> None:
        # disable=None draws the bar on a terminal only.
        self.bar = tqdm(desc="Fine-tuning", total=1, disable=None, leave=False, bar_format="{l_bar}{bar}| {elapsed}")
        before = time.monotonic()
        self.baseline = self._errors()
        self.first_step = time.monotonic()
        self.last_step = self.deadline - 1.5 * (self.first_step - before)  # leaves time for the last check

    def _share_spent(self) -> float:
        return (time.monotonic() - self.first_step) / max(self.last_step - self.first_step, 1e-9)

    def _set_rate(self, engine: Any) -> None:
        factor = max(0.0, min(engine.state.iteration / 10, 1 - self._share_spent()))
        for group in engine.optimizer.param_groups:
            group["lr"] = factor * engine.optimizer.defaults["lr"]

    def _check(self, engine: Engine) -> None:
        spent = self._share_spent()
        self.bar.update(min(spent, 1) - self.bar.n)
        if spent < self.checks[0]:
            return
        self.checks = [share for share in self.checks if share > spent]
        decibels, clear = compare(self.baseline, self._errors())
        self.bar.write(f"{min(spent, 1):.0%} of the time: {decibels:+.2f} dB on held-out tissue.", sys.stderr)
        if clear and decibels > self.best_decibels:
            self.best = copy.deepcopy(self.pipeline.network)
            self.best_decibels, self.best_step = decibels, engine.state.iteration
        if not self.checks:
            engine.terminate()

    def _finish(self, engine: Engine) -> None:
        save_weights(self.best, self.output)
        self.bar.close()
        if self.best_step:
            gain = f"{self.best_decibels:+.2f} dB on held-out tissue"
            print(f"Kept the new weights: {gain}, after {self.best_step} steps.")
        else:
            steps = engine.state.iteration
            print(f"Kept the starting weights: {steps} steps did not clearly beat them on held-out tissue.")
        print(f"Wrote {self.output}")

    def _errors(self) -> list[Tensor]:
        return [
            probe(lambda repeats: self.pipeline.run_aligned(repeats).working_image).denoised for probe in self.held_out
        ]


def compare(before: list[Tensor], after: list[Tensor]) -> tuple[float, bool]:
    """From each scan's squared errors by voxel: the gain in dB, and whether it is significant with no scan worse."""
    changes, errors = [], []
    for old, new in zip(before, after, strict=True):
        level, level_error = mean_and_error(old)
        change, error = (value / max(level, level_error, 1e-30) for value in mean_and_error(new - old))
        changes.append(change)
        errors.append(error)
    change, error = sum(changes) / len(changes), math.hypot(*errors) / len(errors)
    none_loses = all(own < max(_LEAST_GAIN, 2 * own_error) for own, own_error in zip(changes, errors, strict=True))
    return -10 * math.log10(max(1 + change, 0.01)), none_loses and -change > max(_LEAST_GAIN, 2.5 * error)

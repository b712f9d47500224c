"""What a worker does with one scan.

Only paths and options are sent to it. It finds the scans again itself, since their headers hold patient details.
"""

import logging
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field, replace
from functools import lru_cache
from logging.handlers import QueueHandler
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from nexdenoise.batch.in_process import Outcome, denoise_in_process, type_and_place
from nexdenoise.batch.one_scan import FinishedScan
from nexdenoise.batch.run import Run
from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan


class UnfitWorker(Refusal):
    """A fault that every scan would meet on this worker. It ends the run."""


Message = float | str | Outcome  # the fraction of a scan that is done, a warning, and last its outcome


class Resources(NamedTuple):
    """What one worker may use."""

    device: str | None
    threads: int


@dataclass(frozen=True)
class Assignment:
    """What the workers are told of a run."""

    name: str  # random
    run: Run = field(compare=False)  # a copy, which holds no scans
    provenance: dict[str, Any] = field(compare=False)  # which a worker's pipeline must match
    folder: Path = field(compare=False)  # where relative paths start


def scan_key(scan: FoundScan) -> tuple[object, ...]:
    """What a worker knows a scan by."""
    return scan.name, scan.description, scan.sources, scan.sidecars


def work(
    assignment: Assignment, resources: Resources, key: tuple[object, ...], send: Callable[[Message], None]
) -> None:
    """Denoise the scan with this key. Warnings and errors name patients' files, so they are sent and not logged."""

    def finish(_: FoundScan, outcome: Outcome) -> None:
        send(outcome._replace(scan=None) if isinstance(outcome, FinishedScan) else outcome)  # type: ignore[arg-type]

    logger = logging.getLogger("nexdenoise")
    handler = QueueHandler(SimpleNamespace(put_nowait=lambda record: send(record.message)))
    handler.setLevel(logging.WARNING)
    previous, logger.handlers, logger.propagate = (logger.handlers, logger.propagate), [handler], False
    try:
        send(0.0)
        with chdir(assignment.folder):
            run, scans = _prepare(assignment, resources)
            if key in scans:
                denoise_in_process(run, [scans[key]], lambda _, fraction: send(float(fraction)), finish)
            else:
                send(Refusal(f"{key[0]}: a worker finds other files for it. Keep the inputs unchanged, and shared."))
    except Refusal as refusal:
        send(UnfitWorker(str(refusal)))
    except Exception as error:
        send(UnfitWorker(f"a worker failed ({type_and_place(error)}). Check that `nexdenoise demo` runs on it."))
    finally:
        logger.handlers, logger.propagate = previous


@lru_cache(maxsize=2)  # runs may share a cluster
def _prepare(assignment: Assignment, resources: Resources) -> tuple[Run, dict[tuple[object, ...], FoundScan]]:
    """The run with this worker's pipeline, and its scans by their keys."""
    pipeline = assignment.run.load(replace(assignment.run.options, device=resources.device))
    if pipeline.provenance != assignment.provenance:
        raise Refusal("a worker has other weights than this machine. Install one build everywhere, or share --model.")
    import torch  # after `load`, which may prepare its import

    torch.set_num_threads(resources.threads)
    run = replace(assignment.run, load=lambda _: pipeline)
    return run, {scan_key(scan): scan for scan in run.survey.scans}

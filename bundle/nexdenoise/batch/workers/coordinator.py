"""Hand a run's scans to workers, start again what a dead worker left, and report the outcomes in order."""

import logging
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from nexdenoise.batch.in_process import OnOutcome, OnProgress
from nexdenoise.batch.one_scan import FinishedScan
from nexdenoise.batch.run import Run
from nexdenoise.batch.workers.worker import Assignment, Message, UnfitWorker
from nexdenoise.errors import Refusal


class Workers(Protocol):
    """Local processes or a cluster. Each worker denoises one scan at a time."""

    def submit(self, index: int) -> None:
        """Queue the scan that has this index in the run."""

    def poll(self) -> Iterator[tuple[int, Message | None]]:
        """Wait a moment, and give the new messages with their scan's index. None means that its worker died."""


def denoise_on_workers(
    run: Run, start: Callable[[Run, Assignment, ExitStack], Workers], progress: OnProgress, finish: OnOutcome
) -> None:
    """Call `finish` once for each scan, in order. `start` puts on the stack whatever stops its workers."""
    scans = run.survey.scans
    provenance = run.load(replace(run.options, device="cpu")).provenance  # this machine may have no GPU
    inbox: defaultdict[int, deque[Message]] = defaultdict(deque)  # messages wait here for their scan's turn
    fractions, retried, current = [0.0] * len(scans), set(), 0
    with ExitStack() as stack:
        workers = start(run, Assignment(secrets.token_hex(8), replace(run), provenance, Path.cwd()), stack)
        progress(0, 0)
        for index in range(len(scans)):
            workers.submit(index)
        while current < len(scans):
            for index, message in workers.poll():
                if isinstance(message, UnfitWorker):
                    raise message
                if message is None:
                    run.clean_up(scans[index])
                    if index not in retried:
                        retried.add(index)
                        workers.submit(index)
                        continue
                    message = Refusal(
                        f"{scans[index].sources[0]}: more than one worker ended while denoising it, perhaps for lack "
                        "of memory or time. Run it again without --jobs or --scheduler, or on workers that have more."
                    )
                if not isinstance(message, str):
                    fractions[index] = max(fractions[index], message if isinstance(message, float) else 1)
                inbox[index].append(message)
            index = min(int(sum(fractions)), len(scans) - 1)
            progress(index, sum(fractions) - index)
            while inbox[current]:
                if isinstance(message := inbox[current].popleft(), str):
                    logging.getLogger(__name__).warning("%s", message)
                elif not isinstance(message, float):
                    scan, current = scans[current], current + 1
                    finish(scan, message._replace(scan=scan) if isinstance(message, FinishedScan) else message)

"""Denoise scans in this process, while two threads read the next scan and write the previous one."""

import logging
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nexdenoise.batch.one_scan import FinishedScan, denoise_scan, memory_needed
from nexdenoise.batch.run import PipelineFailed, Run
from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan
from nexdenoise.memory import free_bytes

Outcome = FinishedScan | Refusal
OnProgress = Callable[[int, float], None]  # gets a scan's index, and the fraction of it that is done
OnOutcome = Callable[[FoundScan, Outcome], None]


def denoise_in_process(run: Run, scans: Sequence[FoundScan], progress: OnProgress, finish: OnOutcome) -> None:
    """Call `finish` once for each scan, in order. Two scans overlap only if the free memory holds both."""

    def job_for(index: int, reads_ahead: bool) -> _Job:
        def report(done: int, total: int) -> None:
            progress(index, done / max(total, 1))

        steps = denoise_scan(scans[index], run.destinations, run.extras, lambda: run.pipeline, report, reads_ahead)
        return unfinished.enter_context(closing(_Job(scans[index], steps)))

    reading: Future[_Job] | None = None
    writing: Future[None] = Future()
    writing.set_result(None)
    with ExitStack() as unfinished, _ordered_messages(lambda: writing.exception()), ThreadPoolExecutor(2) as threads:
        for index, scan in enumerate(scans):
            progress(index, 0)
            job = reading.result() if reading else job_for(index, reads_ahead=False).step()
            job.step()  # read
            overlaps = index + 1 < len(scans) and sum(map(memory_needed, (scan, scans[index + 1]))) <= free_bytes()
            reading = threads.submit(job_for(index + 1, reads_ahead=True).step) if overlaps else None
            job.step()  # denoise
            writing.result()
            if overlaps:
                writing = threads.submit(job.write, finish)
            else:
                job.write(finish)


@dataclass
class _Job:
    """The steps of one scan. Once it has an outcome, because it was done already or has failed, they do nothing."""

    scan: FoundScan
    steps: Generator[FinishedScan | None, None, None]
    outcome: Outcome | None = None
    context: Context = field(default_factory=copy_context)  # lists the locks held, in whichever thread a step runs

    def step(self) -> "_Job":
        try:
            self.outcome = self.outcome or self.context.run(next, self.steps)
        except PipelineFailed as failure:
            raise failure.__cause__ or failure from None
        except Exception as error:
            self.outcome = _as_refusal(error, self.scan)
        return self

    def write(self, finish: OnOutcome) -> None:
        self.step().close()
        assert self.outcome
        finish(self.scan, self.outcome)

    def close(self) -> None:
        """Release the locks and free the voxels."""
        self.context.run(self.steps.close)


@contextmanager
def _ordered_messages(wait_for_previous_scan: Callable[[], object]) -> Iterator[None]:
    """Keep the threads from changing what users are told: this one logs only after the previous scan's messages."""
    make_record, caller = logging.getLogRecordFactory(), threading.current_thread()

    def make_record_in_turn(name: str | None, *arguments: Any, **keywords: Any) -> logging.LogRecord:
        if str(name).startswith("nexdenoise") and threading.current_thread() is caller:
            wait_for_previous_scan()
        return make_record(name, *arguments, **keywords)

    logging.setLogRecordFactory(make_record_in_turn)
    try:
        # These warnings can quote patient details. Readers and writers hide them too, but threads undo that.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom|nibabel")
            yield
    finally:
        logging.setLogRecordFactory(make_record)


def _as_refusal(error: Exception, scan: FoundScan) -> Refusal:
    """Always a new one, as the error's traceback keeps the scan's voxels in memory."""
    if isinstance(error, Refusal):
        return Refusal(str(error))
    if isinstance(error, MemoryError):
        return Refusal(f"{scan.sources[0]}: not enough memory for {scan.description}. Crop it, or free some memory.")
    return Refusal(
        f"{scan.sources[0]}: nexdenoise failed on it ({type_and_place(error)}). "
        "Please report that, with what `nexdenoise inspect` says of the scan."
    )


def type_and_place(error: Exception) -> str:
    """Describe an error without its message, which can quote patient details."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"

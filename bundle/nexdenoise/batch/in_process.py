"""Denoise scans in this process, while two threads read the next scan and write the previous one."""

import itertools
import logging
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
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

    def start(index: int, reads_ahead: bool) -> Iterator[Any]:
        steps = _steps(run, scans[index], lambda done, total: progress(index, done / max(total, 1)), reads_ahead)
        next(unfinished.enter_context(closing(steps)))  # closing them releases the scan's locks
        return steps

    def write(scan: FoundScan, steps: Iterator[Outcome]) -> None:
        finish(scan, next(steps))

    reading: Future[Iterator[Any]] | None = None
    writing: Future[None] = Future()
    writing.set_result(None)
    with ExitStack() as unfinished, _ordered_messages(lambda: writing.exception()), ThreadPoolExecutor(2) as threads:
        for index, scan in enumerate(scans):
            progress(index, 0)
            steps = reading.result() if reading else start(index, reads_ahead=False)
            next(steps)  # read
            overlaps = index + 1 < len(scans) and sum(map(memory_needed, (scan, scans[index + 1]))) <= free_bytes()
            reading = threads.submit(start, index + 1, reads_ahead=True) if overlaps else None
            next(steps)  # denoise
            writing.result()
            if overlaps:
                writing = threads.submit(write, scan, steps)
            else:
                write(scan, steps)


def _steps(
    run: Run, scan: FoundScan, progress: Callable[[int, int], None], reads_ahead: bool
) -> Generator[Outcome | None, None, None]:
    """The steps of `denoise_scan`. Once the scan is done or has failed, every further step gives its outcome."""
    try:
        outcome: Outcome = yield from denoise_scan(run, scan, progress, reads_ahead)
    except PipelineFailed as failure:
        raise failure.__cause__ or failure from None
    except Exception as error:
        outcome = _as_refusal(error, scan)
    yield from itertools.repeat(outcome)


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

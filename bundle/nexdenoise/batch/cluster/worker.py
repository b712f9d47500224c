"""One scan on a Dask worker.

Only paths and options travel. The worker surveys the inputs itself: headers hold patient details, and the numbers by
which inputs are told from outputs differ from machine to machine.
"""

import logging
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from distributed import Queue, Reschedule, get_client, get_worker

from nexdenoise.batch.one_scan import FinishedScan
from nexdenoise.batch.run import Outcome, Request, Run, place_of
from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan
from nexdenoise.options import Options

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline

_MOST_DEATHS = 2  # a scan that has ended so many workers is given no more
_turn = threading.Lock()  # a scan takes all of a worker's threads, and its working directory


class Seat(NamedTuple):
    """What one worker may use."""

    device: str | None
    threads: int


@dataclass(frozen=True)
class Order:
    """What the workers know of a run. Orders of one name are equal."""

    name: str  # random; it is all that Dask shows of the run
    request: Request = field(compare=False)
    provenance: dict[str, Any] = field(compare=False)
    folder: Path = field(compare=False)  # where relative paths start
    markers: tuple[Path, ...] = field(compare=False)  # a file beside each output, for as long as the run lasts
    seats: tuple[Seat, ...] = field(compare=False)  # of a local cluster, whose workers are named 0, 1, …


class Answer(NamedTuple):
    outcome: Outcome  # a FinishedScan comes without its FoundScan
    ends_the_run: bool = False


def identity(scan: FoundScan) -> tuple[object, ...]:
    return scan.name, scan.description, scan.sources, scan.sidecars


def ended_its_workers(scan: FoundScan) -> Refusal:
    return Refusal(
        f"{scan.sources[0]}: more than one worker ended while denoising it, perhaps for lack of memory or time. "
        "Run it again without --jobs or --scheduler, or on workers that have more."
    )


def work(order: Order, index: int, wanted: tuple[object, ...]) -> None:
    """Send the scan's Answer. Returned, it could be lost with the worker; and Dask would log an error's words."""
    if not _turn.acquire(timeout=1):
        raise Reschedule  # a worker with many threads must not hoard scans
    try:
        client, topic = get_client(), f"{order.name}-{index}"  # the scheduler's events outlive a worker
        history = [event for _, event in client.get_events(topic)]
        if "answered" not in history:
            client.log_event(topic, "started")
            with _messages(order.name) as send:
                answer = _answer(order, wanted, len(history), lambda fraction: send([index, fraction]))
                send([index, pickle.dumps(answer)])
            client.log_event(topic, "answered")
    finally:
        _turn.release()


def _answer(order: Order, wanted: tuple[object, ...], deaths: int, report: Callable[[float], None]) -> Answer:
    def progress(fraction: float) -> None:
        _check_shared(order)  # Dask cannot stop a task, so this does once the run is over
        report(fraction)

    try:
        progress(0)
        with chdir(order.folder):
            return Answer(_denoise(order, wanted, deaths, progress))
    except Refusal as refusal:
        return Answer(Refusal(str(refusal)), ends_the_run=True)
    except Exception as error:
        cause = f"nexdenoise failed there ({place_of(error)})"
        return Answer(_unfit(cause, "Check that `nexdenoise demo` runs on it."), ends_the_run=True)


def _denoise(order: Order, wanted: tuple[object, ...], deaths: int, progress: Callable[[float], None]) -> Outcome:
    run, scans = _prepare(order)
    if (scan := scans.get(wanted)) is None:
        cause = f"it finds other files than this machine does for {wanted[0]}"
        return _unfit(cause, "Keep the inputs unchanged, on a file system that the workers share.")
    if deaths:
        run.tidy(scan)
    outcome = run.attempt(scan, progress) if deaths < _MOST_DEATHS else ended_its_workers(scan)
    return outcome._replace(scan=None) if isinstance(outcome, FinishedScan) else outcome  # type: ignore[arg-type]


def _check_shared(order: Order) -> None:
    unseen = [marker.parent for marker in order.markers if not marker.exists()]
    if unseen := unseen or [order.folder] * (not order.folder.is_dir()):
        cause = f"it does not share {unseen[0]} with this machine"
        raise _unfit(cause, "Run in, and write to, folders on a file system that the workers share.")


@lru_cache(maxsize=2)  # runs may share a cluster
def _prepare(order: Order) -> tuple[Run, dict[tuple[object, ...], FoundScan]]:
    run = Run(replace(order.request, load=partial(_load, order)))
    return run, {identity(scan): scan for scan in run.survey.scans}


def _load(order: Order, options: Options) -> "Pipeline":
    worker: Any = get_worker()
    seat = order.seats[worker.name] if order.seats else Seat(options.device, worker.state.nthreads)
    pipeline = order.request.load(replace(options, device=seat.device))
    if pipeline.provenance != order.provenance:
        raise _unfit("it has other weights than this machine", "Install one build everywhere, or share --model.")
    import torch  # after `load`, which may prepare its import

    torch.set_num_threads(seat.threads)
    return pipeline


@contextmanager
def _messages(name: str) -> Iterator[Callable[[Any], None]]:
    """Gives a function that sends to the command. Warnings go that way too, and stay out of the worker's log."""

    class Sent(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            queue.put(record.getMessage().encode(errors="backslashreplace").decode())

    queue, logger, handler = Queue(name), logging.getLogger("nexdenoise"), Sent(logging.WARNING)
    logger.addHandler(handler)
    propagated, logger.propagate = logger.propagate, False
    try:
        yield queue.put
    finally:
        logger.propagate = propagated
        logger.removeHandler(handler)
        queue.close()


def _unfit(cause: str, remedy: str) -> Refusal:
    return Refusal(f"the worker at {get_worker().address}: {cause}. {remedy}")

"""The workers of --scheduler: a running Dask cluster. Dask is an extra, so only that option imports this."""

import logging
import pickle
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from distributed import Client, Future, KilledWorker, Queue, Reschedule, get_client, get_worker

from nexdenoise import __version__
from nexdenoise.batch.run import Run
from nexdenoise.batch.workers.worker import Assignment, Message, Resources, UnfitWorker, scan_key, work
from nexdenoise.errors import Refusal

_CHECK_SECONDS = 10  # between checks that the cluster can still work
_one_scan_at_a_time = threading.Lock()  # a scan takes all of a worker's threads, and its working directory


class _Client(Client):
    def start(self, **settings: Any) -> None:
        try:
            super().start(**settings)
        except BaseException:
            self.close()  # Dask would leave it half open, and Python would then hang at its exit
            raise


class ClusterWorkers:
    """Each attempt at a scan is a Dask task. Messages come through a queue, so Dask's logs never show them."""

    def __init__(self, address: str, run: Run, assignment: Assignment, stack: ExitStack) -> None:
        try:
            self._client = stack.enter_context(_Client(address, set_as_default=False))
        except Exception as error:
            raise Refusal(
                f"--scheduler {address}: no Dask scheduler answers there ({error}). Give the address that it printed. "
                "For encryption, that starts with tls://, and Dask's configuration names the certificates."
            ) from None
        self._assignment, self._queue = assignment, stack.enter_context(closing(Queue(assignment.name, self._client)))
        self._shared = [assignment.folder, *(_marker(path, stack) for path in run.destinations.paths.values())]
        self._scans = run.survey.scans
        self._tasks: dict[str, tuple[int, Future]] = {}  # the unfinished ones by name, with their scan's index
        self._started: set[str] = set()  # the names of tasks
        self._next_check, self._has_warned, self._was_stalled = time.monotonic() + _CHECK_SECONDS, False, False

    def submit(self, index: int) -> None:
        name = f"nexdenoise-{secrets.token_hex(16)}"
        task = _opaque_task(pickle.dumps((self._assignment, self._shared, name, scan_key(self._scans[index]))))
        self._tasks[name] = index, self._client.submit(task, key=name, priority=-index)

    def poll(self) -> Iterator[tuple[int, Message | None]]:
        time.sleep(0.1)
        try:
            yield from self._messages()
            if time.monotonic() > self._next_check:
                self._check_workers()
        except (CancelledError, OSError):
            raise Refusal("the Dask scheduler was lost, or cancelled the work. Run the command again.") from None

    def _messages(self) -> Iterator[tuple[int, Message | None]]:
        failed = {name for name, (_, future) in self._tasks.items() if future.status in ("error", "cancelled")}
        for name, message in map(pickle.loads, self._queue.get(batch=True)):  # with all that those have sent
            if name in self._tasks:
                self._started.add(name)
                index, _ = self._tasks[name] if isinstance(message, float | str) else self._tasks.pop(name)
                yield index, message
        for name in [name for name in self._tasks if name in failed]:
            index, future = self._tasks.pop(name)
            if (error := future.exception()) is None:
                raise CancelledError
            if not isinstance(error, KilledWorker):
                raise Refusal(
                    f"a worker cannot run nexdenoise {__version__} ({type(error).__name__}). "
                    "Install that version, with the same Python and Dask, on every worker."
                )
            if self._started and name not in self._started:
                self.submit(index)  # Dask also blames the scans that only waited for a dead worker
            else:
                yield index, None

    def _check_workers(self) -> None:
        """Dask pauses a worker that is near its memory limit. If it is between scans, it stays paused."""
        self._next_check, workers = time.monotonic() + _CHECK_SECONDS, self._client.scheduler_info()["workers"]
        if not workers and not self._has_warned:
            logging.getLogger(__name__).warning("Waiting for a worker: the Dask cluster has none.")
        paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
        is_stalled = 0 < len(paused) == len(workers) and bool(self._tasks) and self._started.isdisjoint(self._tasks)
        if is_stalled and self._was_stalled:
            raise Refusal(
                "Dask has paused every worker for lack of memory. Restart them with a higher --memory-limit, and run "
                "the command again: finished results are kept."
            )
        self._has_warned, self._was_stalled = not workers, is_stalled
        if paused:  # Dask gives new tasks only to running workers
            stuck = {name for names in self._client.processing(paused).values() for name in names} - self._started
            for name in stuck.intersection(self._tasks):
                self.submit(self._tasks.pop(name)[0])


def _marker(output: Path, stack: ExitStack) -> Path:
    """A file that lasts as long as the run. A worker that cannot see it would write to a disk of its own."""
    folder = next(path for path in (output.absolute(), *output.absolute().parents) if path.is_dir())
    return Path(stack.enter_context(NamedTemporaryFile(prefix=".running-", dir=folder)).name)


def _opaque_task(arguments: bytes) -> Callable[[], None]:
    """A task that shows Dask's logs no path, and that a scheduler without nexdenoise can hold."""
    version = __version__

    def denoise() -> None:
        import nexdenoise

        if nexdenoise.__version__ != version:
            raise ImportError(f"this worker has nexdenoise {nexdenoise.__version__}, not {version}")
        from nexdenoise.batch.workers.cluster import run_task

        run_task(*pickle.loads(arguments))

    return denoise


def run_task(assignment: Assignment, shared: list[Path], name: str, key: tuple[object, ...]) -> None:
    """Runs on a worker, which must see the paths in `shared`. `name` is the task's."""

    def send(message: Message | None) -> None:
        # Dask cannot stop a task, so a scan also ends here once the run has removed its markers.
        if isinstance(message, float) and (unseen := [path for path in shared if not path.exists()]):
            raise Refusal(f"a worker does not share {unseen[0]} with this machine. Use folders that all share.")
        if isinstance(message, UnfitWorker):
            message = UnfitWorker(f"{worker.address}: {message}")
        queue.put(pickle.dumps((name, message)))

    if not _one_scan_at_a_time.acquire(timeout=1):
        raise Reschedule
    try:
        client, worker = get_client(), get_worker()
        with closing(Queue(assignment.name)) as queue:
            if client.get_events(name):  # Dask has started this task before, so that worker died
                send(None)
            else:
                client.log_event(name, "started")
                work(assignment, Resources(assignment.run.options.device, worker.state.nthreads), key, send)
    finally:
        _one_scan_at_a_time.release()

"""Hand a run's scans to a Dask cluster, and give their outcomes in order."""

import logging
import pickle
import secrets
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from distributed import Client, Future, KilledWorker, Queue

from nexdenoise import __version__
from nexdenoise.batch.cluster.worker import Answer, Order, Seat, ended_its_workers, identity
from nexdenoise.batch.one_scan import FinishedScan
from nexdenoise.batch.run import Outcome, Run
from nexdenoise.errors import Refusal

_POLL = 0.1  # seconds
_PATIENCE = 30  # seconds without a worker before users are told
_log = logging.getLogger(__name__)


@contextmanager
def existing_cluster(address: str) -> Iterator[Client]:
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(
            f"--scheduler {address}: no Dask scheduler answers there ({type(error).__name__}). "
            "Give the address that it printed, such as tcp://HOST:8786."
        ) from None
    with client:
        yield client


def spread(
    run: Run,
    provenance: dict[str, Any],
    cluster: AbstractContextManager[Client],
    seats: Sequence[Seat],
    progress: Callable[[int, float], None],
) -> Generator[Outcome, None, None]:
    """`seats` are those of a local cluster, whose workers end with `cluster`."""
    scans, name = run.survey.scans, f"nexdenoise-{secrets.token_hex(8)}"
    with ExitStack() as stack:
        afterwards = stack.enter_context(ExitStack())  # once the workers are gone
        client = stack.enter_context(cluster)
        markers = tuple(stack.enter_context(_marker(output.output)) for output in run.outputs)
        order = Order(name, run.request, provenance, Path.cwd(), markers, tuple(seats))
        tasks = stack.enter_context(closing(_Tasks(client, run, order, progress)))
        try:
            yield from map(tasks.outcome, range(len(scans)))
        finally:
            for index in tasks.under_way() if seats else ():
                afterwards.callback(run.tidy, scans[index])


@contextmanager
def _marker(output: Path) -> Iterator[Path]:
    """A worker that cannot see this file would write its results to a disk of its own."""
    folder = next(path for path in (output.absolute(), *output.absolute().parents) if path.is_dir())
    with NamedTemporaryFile(prefix=".running-", dir=folder) as file:
        yield Path(file.name)


class _Tasks:
    def __init__(self, client: Client, run: Run, order: Order, progress: Callable[[int, float], None]) -> None:
        self._client, self._run, self._order, self._progress = client, run, order, progress
        self._scans, self._messages = run.survey.scans, Queue(order.name, client)
        self._pending: dict[int, Future] = {}
        self._answers: dict[int, Answer] = {}
        self._fractions: dict[int, float] = {}
        self._heard = 0  # how many reports of progress have come
        self._heard_at_submission: dict[int, int] = {}
        self._worry_at = time.monotonic() + _PATIENCE
        progress(0, 0)
        for index in range(len(self._scans)):
            self._submit(index)

    def outcome(self, index: int) -> Outcome:
        while index not in self._answers:
            time.sleep(_POLL)
            try:
                self._poll()
            except (CancelledError, OSError):
                raise Refusal(
                    "the Dask scheduler was lost, or cancelled the work. Run the command again: results are kept."
                ) from None
            for outcome, ends_the_run in self._answers.values():
                if ends_the_run:
                    raise outcome  # type: ignore[misc]
        outcome = self._answers.pop(index).outcome
        return outcome._replace(scan=self._scans[index]) if isinstance(outcome, FinishedScan) else outcome

    def under_way(self) -> list[int]:
        self._read_messages()
        return [index for index in self._pending if index in self._fractions]

    def close(self) -> None:
        self._pending.clear()
        self._messages.close()

    def _submit(self, index: int) -> None:
        task = _sealed(pickle.dumps((self._order, index, identity(self._scans[index]))))
        key = f"nexdenoise-{secrets.token_hex(16)}"
        self._pending[index] = self._client.submit(task, key=key, priority=-index)
        self._heard_at_submission[index] = self._heard

    def _poll(self) -> None:
        failed = {index for index, future in self._pending.items() if future.status in ("error", "cancelled")}
        self._read_messages()  # after `failed`, so that it gets all that those have sent
        for index in failed & self._pending.keys():
            self._handle_failure(index)
        total = sum(self._fractions.values())
        current = min(int(total), len(self._scans) - 1)
        self._progress(current, total - current)
        if time.monotonic() > self._worry_at:
            is_empty = not self._client.nthreads()
            self._worry_at = float("inf") if is_empty else time.monotonic() + _PATIENCE
            if is_empty:
                _log.warning("Waiting for a worker: the Dask cluster has none.")

    def _read_messages(self) -> None:
        """Each is a warning, or a scan's index with its progress or its Answer."""
        for message in self._messages.get(batch=True):
            if isinstance(message, str):
                _log.warning("%s", message)
                continue
            index, news = message
            if isinstance(news, bytes):
                self._settle(index, pickle.loads(news))
            else:
                self._fractions[index] = max(news, self._fractions.get(index, 0))
                self._heard += 1

    def _settle(self, index: int, answer: Answer) -> None:
        if self._pending.pop(index, None) is not None:  # a worker that died just after answering causes a second
            self._answers[index], self._fractions[index] = answer, 1

    def _handle_failure(self, index: int) -> None:
        if (error := self._pending[index].exception()) is None:
            raise CancelledError
        if not isinstance(error, KilledWorker):
            raise Refusal(
                f"a worker cannot run nexdenoise {__version__} ({type(error).__name__}). "
                "Install that version, with the same Python and Dask, on every worker."
            )
        # Dask blames every scan that was waiting for the worker. Workers count the deaths, and refuse the culprit.
        if self._heard > self._heard_at_submission[index]:
            self._submit(index)
        else:
            self._settle(index, Answer(ended_its_workers(self._scans[index])))


def _sealed(arguments: bytes) -> Callable[[], None]:
    """A task that shows Dask's logs no path, and that a scheduler without nexdenoise can hold."""
    version = __version__

    def denoise() -> None:
        import nexdenoise

        if nexdenoise.__version__ != version:
            raise ImportError(f"this worker has nexdenoise {nexdenoise.__version__}, not {version}")
        from nexdenoise.batch.cluster.worker import work

        work(*pickle.loads(arguments))

    return denoise

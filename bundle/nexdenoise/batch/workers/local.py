"""The workers of --jobs: processes on this machine, each with a pipe of its own, so that one's death harms no other."""

import logging
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import accumulate
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any

from nexdenoise.batch.one_scan import memory_needed
from nexdenoise.batch.run import Run
from nexdenoise.batch.workers.worker import Assignment, Message, Resources, scan_key, work
from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan
from nexdenoise.memory import free_bytes
from nexdenoise.options import Options

_SPARE_BYTES = 3 * 2**29  # for each worker, since `memory_needed` is a lower bound


def plan_workers(scans: Sequence[FoundScan], options: Options, jobs: int) -> list[Resources]:
    """Up to `jobs`: one for each GPU, and no more than could hold the largest scans at once. They share the threads."""
    import torch

    from nexdenoise.inference.devices import devices_for

    wanted, devices, free = min(jobs, len(scans)), devices_for(options.device), free_bytes()
    if devices[0].type == "cpu":
        devices *= wanted
    needs = sorted(map(memory_needed, scans), reverse=True)
    totals = accumulate(need + _SPARE_BYTES for need in needs if need <= free)  # larger scans will be refused
    fitting = max(1, sum(total <= free for total in totals))
    if (count := min(wanted, len(devices), fitting)) < wanted:
        cause = "each needs a GPU of its own" if count == len(devices) else f"{free / 2**30:.1f} GiB of memory are free"
        logging.getLogger(__name__).warning("Using %d of the %d jobs, as %s.", count, jobs, cause)
    return [Resources(str(device), max(1, torch.get_num_threads() // count)) for device in devices[:count]]


class LocalWorkers:
    """One process for each item of `plan`. One that has died is replaced when there is work for it."""

    def __init__(self, plan: Sequence[Resources], run: Run, assignment: Assignment, stack: ExitStack) -> None:
        self._run, self._assignment, self._unstarted = run, assignment, deque(plan)
        self._waiting: deque[int] = deque()
        self._processes: dict[Any, tuple[Any, Resources]] = {}  # by their pipe
        self._busy: dict[Any, int] = {}  # the scan's index, by the pipe
        self._any_has_started = False
        stack.callback(self._stop)

    def submit(self, index: int) -> None:
        self._waiting.append(index)

    def poll(self) -> Iterator[tuple[int, Message | None]]:
        while self._waiting and (self._unstarted or len(self._busy) < len(self._processes)):
            pipe = next((pipe for pipe in self._processes if pipe not in self._busy), None) or self._start()
            self._busy[pipe] = self._waiting.popleft()
            with suppress(OSError):  # a death shows below
                pipe.send(scan_key(self._run.survey.scans[self._busy[pipe]]))
        ready: list[Any] = wait(self._processes, timeout=0.1)
        for pipe in ready:
            try:
                message, self._any_has_started = pipe.recv(), True
            except (EOFError, OSError):
                message = None
                if self._end(pipe) == 1 and not self._any_has_started:  # a Python error, not a kill
                    raise Refusal('the workers cannot start. Call this under `if __name__ == "__main__":`.') from None
            if pipe in self._busy:
                yield self._busy[pipe] if isinstance(message, float | str) else self._busy.pop(pipe), message

    def _start(self) -> Any:
        context, resources = multiprocessing.get_context("spawn"), self._unstarted.popleft()
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._assignment, resources), daemon=True)
        with theirs, ExitStack() as restore:
            if os.name == "posix":  # Ctrl-C must not reach a worker even while it starts, so it inherits this mask
                resource_tracker.ensure_running()  # its start would undo the mask
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            process.start()
            self._processes[ours] = process, resources
        return ours

    def _end(self, pipe: Any) -> int:
        process, resources = self._processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()
        self._unstarted.append(resources)
        return process.exitcode

    def _stop(self) -> None:
        for pipe in list(self._processes):
            self._end(pipe)
        for index in self._busy.values():
            self._run.clean_up(self._run.survey.scans[index])


def _serve(pipe: Connection, assignment: Assignment, resources: Resources) -> None:
    """A worker's life. It ends by itself if the command is killed, which closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        while True:
            work(assignment, resources, pipe.recv(), pipe.send)

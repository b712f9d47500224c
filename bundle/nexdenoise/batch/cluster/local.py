"""The cluster of --jobs: how many workers this machine has room for, and their start and end."""

import logging
import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate
from multiprocessing import resource_tracker

import dask
import psutil
from distributed import Client, LocalCluster

from nexdenoise.batch.cluster.worker import Seat
from nexdenoise.io import FoundScan
from nexdenoise.memory import free_bytes, needed_bytes
from nexdenoise.options import Options
from nexdenoise.scan import GROUP_SIZE

_SPARE_BYTES = 3 * 2**29  # for a worker's windows and for Dask, which `needed_bytes` leaves out
_SETTINGS = {
    # Dask always has HTTP ports. With no routes, they serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # it makes every tensor fault in its pages
}
_SILENCE = "import logging; logging.getLogger('distributed').setLevel(logging.CRITICAL)"


def plan_workers(scans: Sequence[FoundScan], options: Options, jobs: int) -> list[Seat]:
    """Up to `jobs`: one for each GPU, and no more than could hold the largest scans at once. They share the threads."""
    import torch

    from nexdenoise.inference.devices import devices_for

    wanted, devices, free = min(jobs, len(scans)), devices_for(options.device), free_bytes()
    if devices[0].type == "cpu":
        devices *= wanted
    needs = sorted((_needed_bytes(scan) for scan in scans), reverse=True)
    # A scan that cannot fit even alone is refused from its header.
    totals = list(accumulate(need + _SPARE_BYTES for need in needs if need <= free))
    room = max(1, sum(total <= free for total in totals))
    if (count := min(wanted, len(devices), room)) < wanted:
        cause = "a GPU takes one" if count == len(devices) else f"{free / 2**30:.1f} GiB of memory are free"
        logging.getLogger(__name__).warning("Using %d of the %d jobs, as %s.", count, jobs, cause)
    return [Seat(str(device), max(1, torch.get_num_threads() // count)) for device in devices[:count]]


def _needed_bytes(scan: FoundScan) -> int:
    (x, y, z), held = scan.shape, GROUP_SIZE if scan.is_long else scan.repeat_count
    return needed_bytes(x * y * z, held, scan.is_complex, scan.options.each)


@contextmanager
def local_cluster(count: int) -> Iterator[Client]:
    """It listens on loopback only. A worker that dies is started again."""
    with ExitStack() as stack:
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        stack.enter_context(dask.config.set(_SETTINGS))
        with ThreadPoolExecutor(1) as apart:  # Ctrl-C waits for it, as half a cluster cannot be closed
            cluster = apart.submit(_start, count, stack).result()
        yield stack.enter_context(Client(cluster, set_as_default=False))


def _start(count: int, stack: ExitStack) -> LocalCluster:
    if os.name == "posix":  # a terminal sends Ctrl-C to the workers too, which inherit this thread's mask
        resource_tracker.ensure_running()  # its start would undo the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    cluster = LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,  # a key for this run alone, or any user of the machine could run code on the workers
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,  # Dask would kill a worker whose scan takes more than an equal share
        silence_logs=logging.CRITICAL,
        preload=[_SILENCE],
    )
    stack.enter_context(cluster)
    stack.callback(_kill_workers, cluster)
    return cluster


def _kill_workers(cluster: LocalCluster) -> None:
    """Closing the cluster would wait for their scans."""
    for nanny in cluster.workers.values():
        nanny.close_gracefully()  # or it would start another
        with suppress(psutil.NoSuchProcess):
            if pid := nanny.pid:
                psutil.Process(pid).kill()

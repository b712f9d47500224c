"""A stand-in for the pipeline that workers can import. A scan's name says what befalls it."""

import logging
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from stand_ins import Average

from nexdenoise.errors import Refusal

_ballast = []


def note(event):
    """One line for each event, in the folder that the command runs in."""
    with Path("events").open("a") as file:
        file.write(f"{event} {os.getpid()}\n")


def noted(folder, event):
    """The ids of the processes that noted this event."""
    lines = (folder / "events").read_text().splitlines() if (folder / "events").exists() else []
    return [int(line.split()[1]) for line in lines if line.split()[0] == event]


def _stall(*_):
    note("stalled")
    time.sleep(300)


class Eventful(Average):
    def __init__(self, options):
        super().__init__(options)
        note("loaded")
        note(f"device={options.device}")
        if multiprocessing.parent_process():  # spares each worker seconds of imports
            sys.modules["torch"] = SimpleNamespace(set_num_threads=lambda count: note(f"threads={count}"))
        if options.model == "differs":
            self.provenance["weights_sha256"] = str(os.getpid())

    def denoise(self, scan, progress=None):
        if "stalls" in scan.name and not noted(Path(), "stalled"):
            Path.replace = _stall  # with its partial files written, until the process is killed
        if "kills" in scan.name:
            note("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        if "hungry" in scan.name:
            raise MemoryError
        if "refused" in scan.name:
            raise Refusal("the repeats moved.")
        if "fails" in scan.name:
            raise KeyError(scan.name)
        if "slow" in scan.name:  # until a later scan has warned
            while not noted(Path(), "warned"):
                time.sleep(0.01)
        if "warns" in scan.name:
            logging.getLogger("nexdenoise.inference").warning("%s: take care.", scan.name)
            note("warned")
        if "bloats" in scan.name:
            _ballast.append(b"x" * 300 * 2**20)
            time.sleep(0.5)  # Dask looks at a worker's memory ten times a second
        while "endless" in scan.name:
            note("working")
            time.sleep(0.05)
            progress(1, 2)
        return super().denoise(scan, progress)

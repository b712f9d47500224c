"""Helpers for tests that start workers."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from eventful import Eventful

import nexdenoise
from nexdenoise.batch import denoise_files
from nexdenoise.io import read_scan
from nexdenoise.options import Options

from ..io.synthetic import levels, save_nifti

SEARCH_PATH = os.pathsep.join(str(Path(file).parents[1]) for file in (nexdenoise.__file__, __file__))
WITH_A_STAND_IN = """
import signal, sys, eventful
from nexdenoise.batch import driver
from nexdenoise.batch.workers.worker import Resources
from nexdenoise.cli import commands
signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite started in the background passes on "ignore"
commands._load_pipeline = eventful.Eventful
driver.plan_workers = lambda *_: [Resources("cpu", 1)] * 2  # spares the import of torch
sys.exit(commands.main(sys.argv[1:]))
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def start(stack, *arguments, **settings):
    """A Python process in a group of its own, which ends with `stack`."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([SEARCH_PATH, os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, *map(str, arguments)]
    process = stack.enter_context(subprocess.Popen(command, env=environment, start_new_session=True, **settings))
    stack.enter_context(suppress(ProcessLookupError))
    stack.callback(os.killpg, process.pid, signal.SIGKILL)
    return process


def save_scans(*names):
    for seed, name in enumerate(names):
        save_nifti(Path(f"in/{name}.nii"), levels(seed, 2))


def run(output="out", options=None, **settings):
    return denoise_files([Path("in")], Path(output), options or Options(), load=Eventful, **settings)


def hidden_files():
    return list(Path().rglob(".*"))


def assert_whole(results):
    for result in results:
        np.testing.assert_allclose(read_scan(result.path).repeats[0], result.scan.load().repeats.mean(0), atol=0.5)
    assert hidden_files() == []

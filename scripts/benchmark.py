"""Time the command beside BM4D, ANTs and DIPY on one simulated scan, and report its peak memory.

The peers come with the `peers` extra; any that is absent is reported as such. Run it on a quiet machine.
"""

import argparse
import functools
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from nexdenoise.physics.filters import resize
from nexdenoise.simulation import fields
from nexdenoise.simulation.phantoms import knee_phantom

SIGMA = 0.1
# A child's peak memory starts from its parent's, so a small process in between starts the command.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
# In a process of its own, since the command sets up the allocator before torch is imported.
_AFTER_START_UP = (
    "import gc, statistics, sys, timeit; from nexdenoise.cli import main, startup; startup.import_inference();"
    "print(statistics.median(timeit.repeat(lambda: main(sys.argv[2:]), gc.enable, repeat=int(sys.argv[1]), number=1)))"
)


def write_scan(shape: list[int], path: Path) -> np.ndarray:
    """Write two complex repeats of a knee phantom; return their average's magnitude, which the peers get."""
    with fields.seeded(0):
        clean = resize(knee_phantom([min(size, 168) for size in shape]), shape).clamp_min(0)
        phasor = torch.polar(torch.ones(()), fields.smooth_field(shape, 48))
        repeats = fields.noisy_repeats(clean * phasor, SIGMA, torch.ones(2))
    nib.save(nib.Nifti1Image(repeats.movedim(0, -1).numpy(), np.eye(4)), path)
    return repeats.mean(0).abs().numpy()


def median_seconds(work: Callable[[], object], runs: int) -> float:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def time_ours(source: Path, model: str, device: str | None, runs: int) -> dict[str, float]:
    output, peaks = source.with_name("denoised.nii"), []
    arguments = ["denoise", str(source), "--output", str(output), "--overwrite", "--model", model]
    arguments += ["--device", device] if device else []
    command = [sys.executable, "-m", "nexdenoise", *arguments]
    whole = median_seconds(
        lambda: peaks.append(int(subprocess.check_output([sys.executable, "-c", _MEASURE, *command]))), runs
    )
    print(f"nexdenoise {model}: peak memory {max(peaks) / (2**30 if sys.platform == 'darwin' else 2**20):.2f} GiB")
    warm = float(subprocess.check_output([sys.executable, "-c", _AFTER_START_UP, str(runs), *arguments]).split()[-1])
    return {f"nexdenoise {model}, whole command": whole, f"nexdenoise {model}, without start-up": warm}


def time_peers(average: np.ndarray) -> dict[str, float]:
    """One pass each, on an array in memory, told the noise level where they ask for it."""
    sigma = SIGMA / 2**0.5
    peers: dict[str, tuple[str, Callable[..., object]]] = {
        "BM4D": ("bm4d", lambda bm4d: bm4d.bm4d(average, sigma)),
        "ANTs DenoiseImage": ("ants", lambda ants: ants.denoise_image(ants.from_numpy(average), noise_model="Rician")),
        "DIPY nlmeans": (
            "dipy.denoise.nlmeans",
            lambda dipy: dipy.nlmeans(average.astype(float), sigma, patch_radius=1, block_radius=2),
        ),
    }
    seconds = {}
    for name, (module, run) in peers.items():
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            print(f"{name} is not installed")
        else:
            seconds[name] = median_seconds(functools.partial(run, importlib.import_module(module)), 1)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[168, 168, 168])
    parser.add_argument("--models", nargs="+", default=["default", "large", "paper"])
    parser.add_argument("--device")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is reported")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    print(f"{arguments.shape} × 2 complex repeats, {os.cpu_count()} cores, torch {torch.__version__}")
    seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "scan.nii")
        average = write_scan(arguments.shape, source)
        for model in arguments.models:
            seconds |= time_ours(source, model, arguments.device, arguments.runs)
    if not arguments.no_peers:
        seconds |= time_peers(average)
    for name, value in seconds.items():
        ratio = f"{seconds['BM4D'] / value:6.1f}× as fast as BM4D" if "BM4D" in seconds else ""
        print(f"{name:40} {value:7.2f} s {ratio}")


if __name__ == "__main__":
    main()

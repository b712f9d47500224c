"""Check that a GPU gives the CPU's image of one simulated scan, and time it. Run it on a GPU that is otherwise idle."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from benchmark import SIGMA, median_seconds, write_scan

from nexdenoise import Refusal
from nexdenoise.inference import load_pipeline
from nexdenoise.inference.devices import choose_device
from nexdenoise.io import read_scan
from nexdenoise.scan import Scan

_MOST_DIFFERENCE = 0.02  # root mean square, in σ of one repeat; leaves room for bfloat16


def warm_seconds(work: Callable[[], object], device: torch.device, runs: int) -> float:
    def to_the_end() -> None:
        work()
        torch.cuda.synchronize(device)

    to_the_end()
    return median_seconds(to_the_end, runs)


def check(scan: Scan, model: str, device: torch.device, runs: int) -> bool:
    """Print the model's line. True if the GPU did the work and agrees with the CPU."""
    pipeline = load_pipeline(model, str(device))
    result = pipeline.run(scan)
    if not result.working_image.is_cuda:
        print(f"{model}: FAILED, as the scan does not fit in the GPU's free memory. Free some, or lower --shape.")
        return False
    difference = np.sqrt(np.mean((result.image - load_pipeline(model, "cpu")(scan)) ** 2)) / SIGMA
    whole = warm_seconds(lambda: pipeline(scan), device, runs)
    image = pipeline.preprocessing({"image": scan})["image"][None]
    network = warm_seconds(lambda: pipeline.safely(lambda: pipeline.inferer(image, pipeline.network)), device, runs)
    agrees = bool(difference < _MOST_DIFFERENCE)
    print(
        f"{model}: {'agrees with' if agrees else 'FAILED, differs from'} the CPU ({difference:.1e} σ; the limit is "
        f"{_MOST_DIFFERENCE}). Network alone {network:.3f} s, whole pipeline without files {whole:.3f} s."
    )
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[168, 168, 168])
    parser.add_argument("--models", nargs="+", default=["default", "large", "paper"])
    parser.add_argument("--device", default="cuda", help="such as cuda:1")
    parser.add_argument("--runs", type=int, default=5, help="the median of this many is reported")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(f"Nothing was checked: torch {torch.__version__} finds no CUDA GPU. It needs one, and a CUDA build.")
    try:
        device = choose_device(arguments.device)
    except Refusal as refusal:
        sys.exit(f"Nothing was checked: {refusal}")
    print(f"{arguments.shape} × 2 complex repeats, {torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        write_scan(arguments.shape, Path(folder, "scan.nii"))
        scan = read_scan([Path(folder, "scan.nii")])
    passed = [check(scan, model, device, arguments.runs) for model in arguments.models]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()

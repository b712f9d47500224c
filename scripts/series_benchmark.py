"""Measure the maps fitted to series that were denoised by `--series`, `--each` and MRtrix3's dwidenoise."""

import argparse
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

import nibabel as nib
import numpy as np

from nexdenoise.evaluation import series_maps
from nexdenoise.evaluation.anatomy import central_anatomy
from nexdenoise.evaluation.tables import markdown_table
from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan
from nexdenoise.simulation import fields
from nexdenoise.training.splits import list_scans

_AIR = ((12, 12), (12, 12), (0, 0))  # voxels around the anatomy, as a scanner's field of view has
TRIALS: dict[str, Callable[[np.ndarray], series_maps.Trial]] = {
    "diffusion": series_maps.diffusion,
    "t2": partial(series_maps.relaxometry, coils=1),
    "t2-coils": partial(series_maps.relaxometry, coils=8),
    "asl": series_maps.spin_labelling,
    "activation": series_maps.activation,
}


def dwidenoise(trial: series_maps.Trial) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "source.nii"), Path(folder, "result.nii")
        nib.save(nib.Nifti1Image(np.moveaxis(trial.noisy, 0, -1), np.eye(4)), source)
        subprocess.run(["dwidenoise", "-quiet", source, result], check=True)
        return np.moveaxis(nib.Nifti1Image.from_filename(result).get_fdata(), -1, 0)


def ours(option: str, trial: series_maps.Trial) -> np.ndarray:
    scan = Scan(trial.noisy, np.eye(4), noise_volumes=trial.noise_volumes)
    return load_pipeline(None, None, **{option: True})(scan)


METHODS: dict[str, Callable[[series_maps.Trial], np.ndarray]] = {
    "noisy": lambda trial: trial.noisy,
    "dwidenoise": dwidenoise,
    "each": partial(ours, "each"),
    "series": partial(ours, "series"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset_dir", help="clean scans, split as for training (default: knee phantoms)")
    parser.add_argument("--split", default="test")
    parser.add_argument("--scans", type=int, default=3, help="how many of them, spread over the split")
    parser.add_argument("--voxels", type=int, default=40**3, help="of each scan")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    arguments = parser.parse_args()
    if "dwidenoise" in arguments.methods and not shutil.which("dwidenoise"):
        parser.error("dwidenoise is missing. Install MRtrix3, or leave it out of --methods")
    items = list_scans(arguments.dataset_dir, arguments.split)
    errors: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed, item in enumerate(items[:: max(1, len(items) // arguments.scans)][: arguments.scans]):
        anatomy = np.pad(central_anatomy(item, arguments.voxels).numpy(), _AIR)
        for name in arguments.trials:
            with fields.seeded(seed):
                trial = TRIALS[name](anatomy)
            for method in arguments.methods:
                for measure, error in trial.errors(METHODS[method](trial)).items():
                    errors[measure][method].append(error)
    rows = [[measure, *(f"{fmean(own):.2f}" for own in by_method.values())] for measure, by_method in errors.items()]
    print(markdown_table(["Per cent", *arguments.methods], *rows))


if __name__ == "__main__":
    main()

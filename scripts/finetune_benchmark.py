"""Fine-tune on one simulated two-repeat scan, and score against the truth on it and on another."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from nexdenoise import denoise
from nexdenoise.evaluation.anatomy import central_anatomy
from nexdenoise.physics.image_quality import psnr
from nexdenoise.simulation import fields
from nexdenoise.training.splits import list_scans

SIGMA = 0.1
KINDS = ("familiar", "streaks")


def acquire(clean: torch.Tensor, kind: str) -> np.ndarray:
    """Familiar noise is white. Streaks add noise that is correlated along a diagonal, which training never has."""
    noise = fields.noisy_repeats(torch.zeros(clean.shape), SIGMA, torch.ones(2))
    if kind == "streaks":
        other = fields.noisy_repeats(torch.zeros(clean.shape), SIGMA, torch.ones(2))
        streaks = torch.stack([other.roll((step, step), (1, 2)) for step in range(6)]).sum(0) / 6**0.5
        noise = 0.5 * noise + 0.75**0.5 * streaks
    phasor = torch.polar(torch.ones(()), fields.smooth_field(clean.shape, 40))
    return ((clean + noise * fields.random_noise_map(clean.shape)) * phasor).movedim(0, -1).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset_dir", help="clean scans, split as for training (default: knee phantoms)")
    parser.add_argument("--split", default="test", help="its last two scans are used")
    parser.add_argument("--minutes", default="10")
    parser.add_argument("--model", default="default", help="to start from")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--magnitude", action="store_true", help="drop the phase")
    arguments = parser.parse_args()
    items = list_scans(arguments.dataset_dir, arguments.split)[-2:]
    own, other = (central_anatomy(item, 96**3) for item in items)
    for kind in arguments.kinds:
        with fields.seeded(0), tempfile.TemporaryDirectory() as folder:
            scans = [
                np.abs(scan) if arguments.magnitude else scan for scan in (acquire(own, kind), acquire(other, kind))
            ]
            source, weights = Path(folder, "scan.nii"), Path(folder, "adapted.pt")
            nib.save(nib.Nifti1Image(scans[0], np.eye(4)), source)
            command = ["finetune", str(source), "--output", str(weights), "--minutes", arguments.minutes]
            subprocess.run([sys.executable, "-m", "nexdenoise", *command, "--model", arguments.model], check=True)
            for role, item, scan, clean in zip(("learnt from", "unseen"), items, scans, (own, other), strict=True):
                images = (denoise(scan, model=model) for model in (arguments.model, weights))
                before, after = (psnr(torch.from_numpy(image), clean, 1) for image in images)
                print(
                    f"{kind}, {item['name']} ({role}): {before:.2f} → {after:.2f} dB, {after - before:+.2f}", flush=True
                )


if __name__ == "__main__":
    main()

"""Write simulated 8-NEX scans, so that the real-repeats arm can run where there are none."""

import json
import zlib

import nibabel as nib
import numpy as np
import torch

from nexdenoise.evaluation.study.plan import Arm
from nexdenoise.inference.configs import build, read_config
from nexdenoise.io import atomic_path
from nexdenoise.simulation.fields import seeded, smooth_field
from nexdenoise.steps import Steps
from nexdenoise.training.datasets import prepare
from nexdenoise.training.splits import SPLITS, list_scans
from nexdenoise.transforms import CentreCropd, RandNoised, RandPhased


def simulate_scans(arm: Arm) -> None:
    """The centre of each clean scan, with SENSE edges, a k-space window and drift. Subjects keep their splits."""
    if arm.scans_dir.exists():
        return
    load_clean, crop = build(read_config("train"), "volume_transform"), CentreCropd(["image", "label"], arm.crop_size)
    acquire = Steps([load_clean, crop, RandPhased(), RandNoised(repeats=8, sigma=(0.1, 0.1), scanner=1.0)])
    rows: list[dict[str, str]] = []
    subjects: dict[str, str] = {}
    with atomic_path(arm.scans_dir) as partial:
        partial.mkdir()
        for split in SPLITS:
            for item in list_scans(arm.dataset_dir, split):
                with seeded(zlib.crc32(item["name"].encode())):
                    scan = prepare(item, acquire)
                    drift = torch.stack([0.3 * smooth_field(repeat.shape, 96) for repeat in scan["image"]])
                affine = scan["affine"].copy()
                affine[:3, :3] *= scan["spacing"] / np.linalg.norm(affine[:3, :3], axis=0)
                repeats = (scan["image"] * torch.exp(1j * drift)).movedim(0, -1).numpy()
                file = f"simulated-{len(rows) + 1}.nii"
                nib.save(nib.Nifti1Image(repeats, affine), partial / file)
                subject = subjects.setdefault(item["subject"], str(len(subjects) + 1))
                rows.append({"file": file, "subject": subject, "split": split})
        (partial / "manifest.json").write_text(json.dumps(rows, indent=1))

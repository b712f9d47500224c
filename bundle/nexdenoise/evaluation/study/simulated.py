"""Simulate 8-NEX scans, so that the real-repeats arm can run where there are none."""

from collections.abc import Iterable

import numpy as np
import torch

from nexdenoise.evaluation.cases import make_case
from nexdenoise.evaluation.study.plan import Arm
from nexdenoise.inference.configs import build, read_config
from nexdenoise.scan import Scan
from nexdenoise.simulation.fields import smooth_field
from nexdenoise.steps import Steps
from nexdenoise.training.datasets import Item
from nexdenoise.training.splits import list_scans


def scans_of(arm: Arm, split: str) -> Iterable[Item]:
    """The arm's scans in `split`, as from `list_scans`. Simulated ones are made as they are read.

    Those are the centre of each clean scan, with SENSE edges, a k-space window and drift.
    """
    scans = list_scans(arm.dataset_dir, split)
    if arm.name != "simulated":
        return scans
    parser = read_config("evaluate", crop_size=arm.crop_size, repeats=8, **{"noise#scanner": 1.0})
    simulate = Steps([build(parser, "validate#dataset#transform"), _as_scan_with_drift])
    return (make_case(scan, simulate) for scan in scans)


def _as_scan_with_drift(case: Item) -> Item:
    drift = torch.stack([0.3 * smooth_field(repeat.shape, 96) for repeat in case["image"]])
    affine = case["affine"].copy()
    affine[:3, :3] *= case["spacing"] / np.linalg.norm(affine[:3, :3], axis=0)
    scan = Scan((case["image"] * torch.exp(1j * drift)).numpy(), affine)
    return {"image": scan, "name": case["name"], "subject": case["subject"]}

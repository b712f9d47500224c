"""Test cases and their scores, for MONAI's SupervisedEvaluator and for the study.

A case is the dictionary that the transforms of configs/evaluate.json make of a scan. `image` holds its (repeat, x, y,
z) repeats and `label` its (1, x, y, z) reference, on the file's axes and scaled to about 1. `spacing` is in mm.
"""

import logging
import zlib
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import ignite.distributed as idist
import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.data import Dataset
from nibabel.orientations import apply_orientation, io_orientation
from torch import Tensor

from nexdenoise.evaluation.figures import PLANES
from nexdenoise.evaluation.tables import write_csv
from nexdenoise.inference import Pipeline
from nexdenoise.physics.image_quality import ms_ssim, psnr, ssim
from nexdenoise.scan import Scan
from nexdenoise.simulation.fields import seeded
from nexdenoise.training import ranks
from nexdenoise.training.datasets import Item, Step, prepare

_log = logging.getLogger(__name__)
_EMPTY_SLICE = 0.05  # of the peak


def make_case(scan: Item, transform: Step) -> Item:
    """Run `transform` on a whole `scan`, as from `list_scans`, with its name as the seed."""
    with seeded(zlib.crc32(scan["name"].encode())):
        return prepare(scan, transform)


class Cases(Dataset):
    """The case that `transform` makes of each scan in `data`."""

    def _transform(self, index: int) -> Item:
        return make_case(self.data[index], self.transform)


@dataclass
class PipelineInferer:
    """Takes a case to its denoised (x, y, z) magnitude by the whole `pipeline`, so that scores are what users get."""

    pipeline: Pipeline

    def __call__(self, case: Item, network: Any = None) -> Tensor:
        return torch.from_numpy(self.pipeline(Scan(case["image"].numpy(), np.diag([*case["spacing"], 1]))))


def to_ras(volume: Tensor, case: Item) -> Tensor:
    """Turn an (x, y, z) volume of `case` to RAS+, for scores and figures. Denoising keeps the file's axes."""
    return torch.from_numpy(apply_orientation(volume.numpy(), io_orientation(case["affine"])).copy())


def score(image: Tensor, reference: Tensor) -> dict[str, float]:
    """The paper's metrics for (sagittal, coronal, axial) magnitudes. Slices with no anatomy do not count in 2D."""
    peak = float(reference.max())
    scores = {}
    for normal, plane in enumerate(PLANES):
        axes = [axis - 3 for axis in range(3) if axis != normal]
        filled = reference.amax(axes) > _EMPTY_SLICE * peak
        scores[f"psnr_{plane}"] = float(psnr(image, reference, peak, axes)[filled].mean())
        scores[f"ssim_{plane}"] = float(ssim(image, reference, peak, axes)[filled].mean())
    scores["psnr_3d"] = float(psnr(image, reference, peak))
    scores["ms_ssim_3d"] = float(ms_ssim(image, reference, peak))
    return scores


class ScoreTable:
    """An evaluator's handler that writes `folder`/metrics.csv: for each case, the average's and the result's scores."""

    def __init__(self, folder: str) -> None:
        self.path = Path(folder, "metrics.csv")
        self.rows: list[dict[str, Any]] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, lambda _: self.rows.clear())
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add)
        engine.add_event_handler(Events.COMPLETED, self._write)

    def _add(self, engine: Any) -> None:
        case = engine.state.batch
        reference = to_ras(case["label"][0].abs(), case)
        for method, image in {"average": case["image"].mean(0).abs(), "denoised": engine.state.output["pred"]}.items():
            self.rows.append({"case": case["name"], "method": method, **score(to_ras(image, case), reference)})
        _log.info("%s: 3D PSNR %.2f → %.2f dB", case["name"], self.rows[-2]["psnr_3d"], self.rows[-1]["psnr_3d"])

    def _write(self, engine: Engine) -> None:
        rows = [row for share in ranks.gather(self.rows) for row in share]
        if idist.get_rank() == 0:
            write_csv(self.path, rows)
            before, after = (fmean(row["psnr_3d"] for row in rows[start::2]) for start in (0, 1))
            _log.info("Mean 3D PSNR %.2f → %.2f dB. Wrote %s.", before, after, self.path)

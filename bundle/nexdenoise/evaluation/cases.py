"""What MONAI's SupervisedEvaluator needs to score the pipeline case by case."""

import logging
import zlib
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

import ignite.distributed as idist
import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.data import Dataset
from monai.inferers import Inferer
from nibabel.orientations import io_orientation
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


class Cases(Dataset):
    """Whole scans, each after `transform` with its name as the seed. `also` names more entries to keep."""

    def __init__(self, data: Sequence[Item], transform: Step, also: Sequence[str] = ()) -> None:
        super().__init__(data)
        self.make_pair, self.keys = transform, ("image", "label", *also)

    def _transform(self, index: int) -> Item:
        with seeded(zlib.crc32(self.data[index]["name"].encode())):
            case = prepare(self.data[index], self.make_pair)
        return {
            **{key: case[key] for key in self.keys},
            "spacing": torch.tensor(case["spacing"]),
            "orientation": torch.from_numpy(io_orientation(case["affine"])).long(),
            "name": case["name"],
        }


def to_ras(volume: Tensor, orientation: Tensor) -> Tensor:
    """Turn the last three axes to RAS+ for scoring, by nibabel's (3, 2) `orientation`. Denoising keeps the file's."""
    normals, directions = orientation.T
    flipped = volume.flip([axis - 3 for axis in range(3) if directions[axis] < 0])
    return flipped.movedim((-3, -2, -1), (normals - 3).tolist())


def with_spacing(batch: Item, device: torch.device, non_blocking: bool = False) -> tuple[Any, ...]:
    """A `prepare_batch` that hands the inferer the voxel size. The pipeline moves the image itself."""
    return batch["image"], batch["label"], (), {"spacing": batch["spacing"]}


class PipelineInferer(Inferer):
    """Runs the whole inference pipeline on each (repeat, x, y, z) of a batch, so that scores are what users get."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        affines = [np.diag([*spacing.tolist(), 1]) for spacing in kwargs["spacing"]]
        images = [self.pipeline(Scan(scan.numpy(), affine)) for scan, affine in zip(inputs, affines, strict=True)]
        return torch.from_numpy(np.stack(images))[:, None]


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
        output = engine.state.output
        for index, name in enumerate(engine.state.batch["name"]):
            orientation = engine.state.batch["orientation"][index]
            reference = to_ras(output["label"][index, 0].abs(), orientation)
            images = {"average": output["image"][index].mean(0).abs(), "denoised": output["pred"][index, 0]}
            for method, image in images.items():
                self.rows.append({"case": name, "method": method, **score(to_ras(image, orientation), reference)})
            _log.info("%s: 3D PSNR %.2f → %.2f dB", name, self.rows[-2]["psnr_3d"], self.rows[-1]["psnr_3d"])

    def _write(self, engine: Engine) -> None:
        shares = [zip(rows[::2], rows[1::2], strict=True) for rows in ranks.gather(self.rows)]
        if idist.get_rank() > 0:
            return
        # The cases were dealt to the ranks in turn.
        self.rows = [row for turn in zip_longest(*shares, fillvalue=()) for case in turn for row in case]
        write_csv(self.path, self.rows)
        before, after = (fmean(row["psnr_3d"] for row in self.rows[start::2]) for start in (0, 1))
        _log.info("Mean 3D PSNR %.2f → %.2f dB. Wrote %s.", before, after, self.path)

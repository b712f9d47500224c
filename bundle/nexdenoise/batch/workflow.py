"""The bundle's inference workflow: every scan in a folder, reported to the log."""

import logging
from dataclasses import dataclass
from pathlib import Path

from monai.data import Dataset

from nexdenoise.batch.driver import denoise_files
from nexdenoise.batch.one_scan import FinishedScan
from nexdenoise.errors import Refusal
from nexdenoise.inference import Pipeline

_log = logging.getLogger(__name__)


@dataclass
class FileEvaluator:
    """The bundle's `evaluator`. The `image` of each item is a folder of scans, or a scan's file.

    It is no MONAI engine, since those end at the first refused scan.
    """

    dataset: Dataset
    pipeline: Pipeline
    output_dir: str
    format: str | None = None
    overwrite: bool = False

    def run(self) -> list[Path]:
        """Return the results' paths. Refused scans do not stop the rest, and are raised together at the end."""
        results, refusals = [], []
        for item in self.dataset.data:
            if not item["image"]:
                raise Refusal("there is nothing to denoise. Give --dataset_dir the folder that holds the scans.")
            source, output = Path(str(item["image"])), Path(str(self.output_dir))
            summary = denoise_files(
                [source], output, self.pipeline, format=self.format, overwrite=self.overwrite, on_result=_report
            )
            for path, reason in summary.unused_images:
                _log.warning("Passed over %s: %s", path, reason)
            results += [path for finished in summary.results for path in finished.results]
            refusals += [str(refused.refusal) for refused in summary.refused]
        if refusals:
            raise Refusal("\n".join(refusals))
        return results


def _report(result: FinishedScan) -> None:
    _log.info(
        "%s %s (%s).",
        "Wrote" if result.is_new else "Kept",
        ", ".join(map(str, result.results)),
        result.scan.description,
    )

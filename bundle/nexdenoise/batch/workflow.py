"""The bundle's inference workflow: every scan in a folder, reported to the log."""

import logging
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from monai.data import Dataset, MetaTensor

from nexdenoise.batch.driver import denoise_files
from nexdenoise.batch.one_scan import FinishedScan
from nexdenoise.errors import Refusal
from nexdenoise.inference import Pipeline
from nexdenoise.inference.sources import in_memory
from nexdenoise.io import already_exists, image_suffix, write_image
from nexdenoise.scan import Scan

_log = logging.getLogger(__name__)


@dataclass
class FileEvaluator:
    """The bundle's `evaluator`. It is no MONAI engine, since those end at the first refused scan.

    Args:
        dataset: after its `transform`, the `image` of each item is a folder of scans, a scan's file, or a
            channel-first MetaTensor that MONAI has loaded from a file. The result of that is written as NIfTI.
        pipeline: denoises each scan.
        output_dir, format, overwrite: as the command's `--output`, `--format` and `--overwrite`.
    """

    dataset: Dataset
    pipeline: Pipeline
    output_dir: str
    format: str | None = None
    overwrite: bool = False

    def run(self) -> list[Path]:
        """Return the results' paths. Refused scans do not stop the rest, and are raised together at the end."""
        results: list[Path] = []
        refusals, output = [], Path(str(self.output_dir))
        for index in range(len(self.dataset)):
            image = self.dataset[index]["image"]
            try:
                if isinstance(image, MetaTensor):
                    results.append(self._denoise_loaded(image, output, results))
                else:
                    results += self._denoise_files(image, output)
            except Refusal as refusal:
                refusals.append(str(refusal))
        if refusals:
            raise Refusal("\n".join(refusals))
        return results

    def _denoise_files(self, image: object, output: Path) -> list[Path]:
        if not isinstance(image, str | int | PathLike) or image == "":
            raise Refusal("there is nothing to denoise. Give --dataset_dir the folder that holds the scans.")
        summary = denoise_files(
            [Path(str(image))], output, self.pipeline, format=self.format, overwrite=self.overwrite, on_result=_report
        )
        for path, reason in summary.unused_images:
            _log.warning("Passed over %s: %s", path, reason)
        summary.raise_if_refused()
        return [path for finished in summary.results for path in finished.results]

    def _denoise_loaded(self, image: MetaTensor, output: Path, earlier: list[Path]) -> Path:
        source = in_memory(image).source(self.pipeline.options)
        file = Path(source.file or "image")
        path = output / f"{file.name.removesuffix(image_suffix(file))}_denoised.nii.gz"
        if path in earlier:
            raise Refusal(f"{file}: {path} is the result of another image with that name. Rename one of them.")
        if path.exists() and not self.overwrite:
            raise already_exists(path)
        try:
            denoised, findings = self.pipeline.denoise(source.scan)
        except Refusal as refusal:
            raise Refusal(f"{file}: {refusal}") from None
        grid = Scan(denoised.reshape(-1, *denoised.shape[-3:]), findings.affine)
        write_image(grid, denoised, path, self.pipeline.provenance | findings.record())
        _log.info("Wrote %s.", path)
        return path


def _report(result: FinishedScan) -> None:
    paths = ", ".join(map(str, result.results))
    _log.info("%s %s (%s).", "Wrote" if result.is_new else "Kept", paths, result.scan.description)

"""The one pipeline: the components that configs/inference.json declares, run on a scan."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nexdenoise import __version__
from nexdenoise.errors import Refusal
from nexdenoise.findings import NO_FINDINGS, Findings
from nexdenoise.inference.configs import build, read_config
from nexdenoise.inference.devices import choose_device, with_enough_memory
from nexdenoise.inference.precision import standard_settings
from nexdenoise.inference.tiling import HaloInferer, OnTile
from nexdenoise.io import FoundScan, digest_of_files, find_scans
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.networks.weights import find_weights
from nexdenoise.options import Options
from nexdenoise.scan import GROUP_SIZE, Scan, Series
from nexdenoise.steps import AlignRepeats, CombineRepeats, LoadScan, Repeats, Result, ResultAsPred, Steps
from nexdenoise.steps.long_scans import fold_into_two
from nexdenoise.steps.series import DenoiseSeries, combine_contrasts
from nexdenoise.steps.stages import to_device


@dataclass
class Pipeline:
    """Call it with a Scan to get the denoised (x, y, z) image, or (volume, x, y, z) of a series."""

    preprocessing: Steps
    network: DenoisingNetwork
    inferer: HaloInferer
    postprocessing: Steps
    series: DenoiseSeries
    weights: Path
    options: Options
    resample_millimetres: float | None = None

    def __call__(self, scan: Scan | FoundScan, progress: OnTile | None = None) -> np.ndarray:
        return self.denoise(scan, progress)[0]

    def denoise(self, scan: Scan | FoundScan, progress: OnTile | None = None) -> tuple[np.ndarray, Findings]:
        """The image, and what was found in the scan."""
        (image,), findings = self.collect(scan, lambda result: [result.image], progress)
        return image, findings

    def is_one_image(self, scan: Scan | FoundScan) -> bool:
        """Whether the scan's volumes are repeats. If not, results have a first axis of volumes."""
        return not (self.options.each or self.options.series or scan.contrasts)

    def collect(
        self, scan: Scan | FoundScan, take: Callable[[Result], list[np.ndarray]], progress: OnTile | None = None
    ) -> tuple[list[np.ndarray], Findings]:
        """The arrays that `take` makes of the Result, or of each volume's if they are denoised one by one."""

        def finish(result: Result) -> tuple[list[np.ndarray], Findings]:
            return take(result), result.findings

        def alone(scan: Scan | FoundScan, progress: OnTile | None) -> tuple[list[np.ndarray], Findings]:
            return self.safely(lambda: finish(self.run(scan, progress)))

        if self.is_one_image(scan):
            return alone(scan, progress)
        scan = LoadScan()({"image": scan})
        if together := self.safely(lambda: (result := self.run_series(scan, progress)) and finish(result)):
            return together
        series = Series.of_volumes(scan) if self.options.each else Series.of_contrasts(scan)
        stacks: list[np.ndarray] = []
        for index, volume in enumerate(series):
            arrays, _ = alone(volume, None)
            stacks = stacks or [np.empty((len(series), *array.shape), array.dtype) for array in arrays]
            for stack, array in zip(stacks, arrays, strict=True):
                stack[index] = array
            if progress is not None:
                progress(index + 1, len(series))
        return stacks, NO_FINDINGS

    def run(self, scan: Scan | FoundScan, progress: OnTile | None = None) -> Result:
        """Of repeats. A series goes through `collect`."""
        if scan.contrasts:
            raise Refusal("its volumes are a series, and only repeats can be used here. Give one contrast.")
        if isinstance(scan, FoundScan) and scan.is_long:
            return self.run_aligned(self.align(scan), progress)
        return self.safely(lambda: self._denoise({"image": scan}, 0, progress))

    def run_series(self, scan: Scan, progress: OnTile | None = None) -> Result | None:
        """None if its volumes are to be denoised one by one: by choice, for this pipeline, or as they share nothing."""
        scan = replace(scan, contrasts=scan.contrasts or tuple(range(len(scan.repeats))))
        takes_components = self.network.takes_any_image and self.resample_millimetres is None
        if self.options.each or not takes_components or max(scan.contrasts) == 0:
            return None
        step = _index_of(AlignRepeats, self.preprocessing)
        align = partial(self.preprocessing, start=step, end=self._halfway)
        series = combine_contrasts(self.preprocessing({"image": scan}, end=step), scan.contrasts, align)
        return self.series(series, self._run_network, progress)

    def align(self, scan: Scan | FoundScan) -> Repeats:
        """The first half of `run`, for those who need the repeats too. Those of a long scan become two."""
        if isinstance(scan, FoundScan) and scan.is_long:
            return self.safely(lambda: fold_into_two(scan.load_groups(GROUP_SIZE), self._align_part))
        return self.safely(lambda: self.preprocessing({"image": scan}, end=self._halfway))

    def _align_part(self, group: Scan, numbers: tuple[int, ...]) -> Repeats:
        step = _index_of(AlignRepeats, self.preprocessing)
        part = replace(self.preprocessing({"image": group}, end=step), numbers=numbers, is_part=True)
        return self.preprocessing(part, start=step, end=self._halfway)

    def run_aligned(self, repeats: Repeats, progress: OnTile | None = None) -> Result:
        """The second half."""
        return self.safely(lambda: self._denoise(to_device(repeats, self.network.device), self._halfway, progress))

    def _denoise(self, source: object, first_step: int, progress: OnTile | None) -> Result:
        data = self.preprocessing(source, start=first_step)
        context, reports = data["context"], iter([progress])  # a second pass, if one is needed, reports none
        output = self.network.infer(
            data["image"], context.encoding, lambda batch: self._run_network(batch, next(reports, None))
        )
        data = {"context": context, "pred": output}  # frees the input, which the largest scans need
        return self.postprocessing(data, end=_index_of(ResultAsPred, self.postprocessing))

    def _run_network(self, batch: Tensor, progress: OnTile | None = None) -> Tensor:
        """A zeroed background around the scan costs no time."""
        x, y, z = self.network.box_to_denoise(batch)
        output = self.inferer(batch[..., x, y, z], self.network, progress).to(batch.device)
        if output.shape[2:] == batch.shape[2:]:
            return output
        whole = output.new_zeros(*output.shape[:2], *batch.shape[2:])
        whole[..., x, y, z] = output
        return whole

    @property
    def _halfway(self) -> int:
        return _index_of(CombineRepeats, self.preprocessing)

    def safely(self, work: Callable[[], Any]) -> Any:
        """For all work on a scan's tensors, up to the arrays: any of it can find the GPU full."""
        with standard_settings(), torch.no_grad():
            return with_enough_memory(work, self.network)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """All that changes the result, to be recorded beside it."""
        options = {
            "strength": float(self.options.strength),
            "complex": bool(self.options.complex_output),
            "each": bool(self.options.each),
            "series": bool(self.options.series),
            "sigma": _identity(self.options.sigma),
            "coils": self.options.coils,
            "resample_mm": self.resample_millimetres,
        }
        digest = hashlib.sha256(self.weights.read_bytes()).hexdigest()
        return {"version": __version__, "weights_sha256": digest, "options": options}


def _identity(sigma: Any) -> float | str | None:
    """A number as it is, and the checksum of a map."""
    if isinstance(sigma, str | Path):
        return digest_of_files(find_scans([Path(sigma)]).only_scan("Give one image as --sigma.").sources)
    if sigma is None or np.ndim(sigma) == 0:
        return sigma and float(sigma)
    return hashlib.sha256(np.ascontiguousarray(sigma, np.float32).tobytes()).hexdigest()


def _index_of(kind: type, steps: Steps) -> int:
    return steps.get_index_of_first(lambda step: isinstance(step, kind))


def load_pipeline(model: str | Path | None = None, device: str | None = None, **options: Any) -> Pipeline:
    """The bundle's inference pipeline. `options` are the other fields of Options."""
    return pipeline_for(Options(model=model, device=device, **options))


def pipeline_for(options: Options) -> Pipeline:
    settings: dict[str, Any] = {
        "strength": float(options.strength),
        "complex": bool(options.complex_output),
        "coils": options.coils,
    }
    settings["sigma"] = Path(options.sigma) if isinstance(options.sigma, str) else options.sigma
    with standard_settings():
        weights, device = find_weights(options.model), choose_device(options.device)
        pipeline = build(read_config("inference", weights=weights, device=device, **settings), "pipeline")
    return replace(pipeline, options=options)

"""The one pipeline: the components that configs/inference.json declares, run on a scan."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.transforms import Compose
from torch import Tensor

from nexdenoise import __version__
from nexdenoise.errors import Refusal
from nexdenoise.findings import Findings, joined_findings
from nexdenoise.inference.configs import build, read_config
from nexdenoise.inference.devices import choose_device, with_enough_memory
from nexdenoise.inference.precision import standard_settings
from nexdenoise.inference.result import Result
from nexdenoise.inference.tiling import HaloInferer, OnProgress
from nexdenoise.io import FoundScan, digest_of_files, read_noise_scan
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.networks.weights import digest_of_weights, find_weights
from nexdenoise.options import Options, files_of
from nexdenoise.physics.tissue import box_around
from nexdenoise.scan import Scan
from nexdenoise.steps import Context, Data, Repeats, ToAcquiredGrid
from nexdenoise.steps.context import to_device
from nexdenoise.steps.loading import load
from nexdenoise.steps.series import BetterAlone

_MARGIN_OF_ZEROS = 8  # voxels of a zeroed background that go through the network


@dataclass
class Pipeline:
    """Runs `preprocessing`, the `inferer` on each image of the stack, and `finishing`, each whole and in order.

    Call it with a Scan to get the denoised (x, y, z) image, or the (volume, x, y, z) of a series.
    """

    preprocessing: Compose
    network: DenoisingNetwork
    inferer: Inferer
    finishing: Compose  # the config's `postprocessing`
    options: Options
    resample_millimetres: float | None = None

    def __post_init__(self) -> None:
        # Taken now, before a transform changes its own state.
        settings = _settings([self.preprocessing.transforms, self.inferer, self.finishing.transforms], depth=12)
        self._steps_digest = hashlib.sha256(repr(settings).encode()).hexdigest()

    def __call__(self, scan: Scan | FoundScan, progress: OnProgress | None = None) -> np.ndarray:
        return self.denoise(scan, progress)[0]

    def denoise(self, scan: Scan | FoundScan, progress: OnProgress | None = None) -> tuple[np.ndarray, Findings]:
        """The image, and what was found in the scan. `progress` is called with the work done and the work in all."""
        (image,), findings = self.collect(scan, lambda result: [result.image], progress)
        return image, findings

    def is_one_image(self, scan: Scan | FoundScan) -> bool:
        """Whether the scan's volumes are repeats. If not, results have a first axis of volumes."""
        return not (self.options.each or self.options.series or scan.contrasts)

    def collect(
        self, scan: Scan | FoundScan, take: Callable[[Result], list[np.ndarray]], progress: OnProgress | None = None
    ) -> tuple[list[np.ndarray], Findings]:
        """The arrays that `take` makes of the Result. Volumes that are denoised one by one have theirs stacked."""

        def run(scan: Scan | FoundScan, progress: OnProgress | None) -> tuple[list[np.ndarray], Findings]:
            return self.safely(lambda: (take(result := self.run(scan, progress)), result.findings))

        if self.is_one_image(scan):
            return run(scan, progress)
        scan = load(scan)
        if self.options.each or not scan.contrasts:
            scan = replace(scan, contrasts=tuple(range(len(scan.repeats))))
        if not self.options.each and self.network.takes_any_image and max(scan.contrasts) > 0:
            try:
                return run(scan, progress)
            except BetterAlone:
                pass
        parts, found = scan.split_contrasts(), []
        stacks: list[np.ndarray] = []
        for index, part in enumerate(parts):
            arrays, findings = run(part, None)
            stacks = stacks or [np.empty((len(parts), *array.shape), array.dtype) for array in arrays]
            for stack, array in zip(stacks, arrays, strict=True):
                stack[index] = array
            found.append(findings)
            if progress is not None:
                progress(index + 1, len(parts))
        return stacks, joined_findings(found)

    def run(self, scan: Scan | FoundScan, progress: OnProgress | None = None) -> Result:
        """One pass over one image's repeats, or over a series."""
        return self.safely(lambda: self._finish(self.preprocessing({"image": scan}), progress))

    def align(self, scan: Scan | FoundScan) -> Repeats:
        """`run` up to the aligned repeats, for those who change them and then call `run_aligned`."""
        if scan.contrasts:
            raise Refusal("its volumes are a series, and only repeats can be used here. Give one contrast.")
        return self.safely(lambda: self.preprocessing({"image": scan}, end=self._after_alignment)["image"])

    def run_aligned(self, repeats: Repeats, progress: OnProgress | None = None) -> Result:
        """The rest of `run`."""

        def rest() -> Result:
            data = {"image": to_device(repeats, self.network.device)}
            return self._finish(self.preprocessing(data, start=self._after_alignment), progress)

        return self.safely(rest)

    def postprocessing(self, data: Data) -> Data:
        """Run `finishing`, and give its `pred` the shape and the type of the pipeline's image."""
        data = self.finishing(data)
        return {**data, "pred": Result(data["pred"], data["context"]).tensor}

    def safely(self, work: Callable[[], Any]) -> Any:
        """Run `work` with standard torch settings, and again with less on the GPU if that is full."""
        with standard_settings(), torch.no_grad():
            return with_enough_memory(work, self.network)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """All that changes the result, to be recorded beside it."""
        given = self.options
        options = {
            "strength": float(given.strength),
            "complex": bool(given.complex_output),
            "each": bool(given.each),
            "series": bool(given.series),
            "sigma": _identity(given.sigma),
            "coils": given.coils,
            "noise_scan": _identity(given.noise_scan),
            "noise_mask": _identity(given.noise_mask),
            "resample_mm": self.resample_millimetres,
        }
        return {
            "version": __version__,
            "weights_sha256": digest_of_weights(self.network),
            "options": options,
            "steps_sha256": self._steps_digest,
        }

    @property
    def _after_alignment(self) -> int:
        return self.preprocessing.get_index_of_first(lambda step: isinstance(step, ToAcquiredGrid))

    def _finish(self, data: Data, progress: OnProgress | None) -> Result:
        data["pred"] = self._infer(data.pop("image"), data["context"], progress)  # the input is then freed
        data = self.finishing(data)
        return Result(data["pred"], replace(data["context"], stack=(), series=(), unresampled=(), phasor=None))

    def _infer(self, channels: Tensor, context: Context, progress: OnProgress | None) -> Tensor:
        """The network's output for each image of the stack in turn. A zeroed background around it costs no time."""
        count, inside = len(context.stack), context.stack[0].inside
        box: Any = (..., *([] if inside is None else box_around(inside, _MARGIN_OF_ZEROS, self.network.grid)))
        outputs = []
        for index, image in enumerate(channels.chunk(count)):

            def on_window(done: int, total: int, before: int = index) -> None:
                if progress is not None:
                    progress(before * total + done, count * total)

            own = {"on_window": on_window} if isinstance(self.inferer, HaloInferer) else {}
            outputs.append(self.inferer(image[None][box], self.network, **own)[0].to(channels.device))
        output = torch.cat(outputs) if count > 1 else outputs[0]
        if output.shape[1:] != channels[box].shape[1:]:
            raise Refusal("the network's output has another size than its input. Use a network that keeps the size.")
        if output.shape[1:] == channels.shape[1:]:
            return output
        whole = output.new_zeros(len(output), *channels.shape[1:])
        whole[box] = output
        return whole


def _settings(value: Any, depth: int) -> Any:
    """The class and the plain attributes of a step, so that a rerun can tell that a config has changed."""
    if isinstance(value, str | int | float | slice | None):
        return value
    if isinstance(value, np.ndarray | Tensor):
        return _identity(np.asarray(value))
    if depth == 0 or isinstance(value, torch.nn.Module | type):
        return None
    if isinstance(value, FunctionType):
        value = [value.__code__.co_code.hex(), value.__code__.co_names, value.__code__.co_consts]
    if isinstance(value, list | tuple):
        return [_settings(item, depth - 1) for item in value]
    attributes = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return type(value).__name__, {str(key): _settings(item, depth - 1) for key, item in attributes.items()}


def _identity(given: Any) -> float | str | None:
    """A number as it is, and the checksum of files or of an array."""
    if files := files_of(given):
        return digest_of_files(read_noise_scan(files).sources)
    if given is None or np.ndim(given) == 0:
        return given and float(given)
    return hashlib.sha256(np.ascontiguousarray(given).tobytes()).hexdigest()


def load_pipeline(model: str | Path | None = None, device: str | None = None, **options: Any) -> Pipeline:
    """The bundle's inference pipeline. The arguments are the fields of Options."""
    return pipeline_for(Options(model=model, device=device, **options))


def pipeline_for(options: Options) -> Pipeline:
    """The bundle's inference pipeline with these options."""
    settings: dict[str, Any] = {
        "strength": float(options.strength),
        "complex": bool(options.complex_output),
        "each": bool(options.each),
        "series": bool(options.series),
        "coils": options.coils,
    }
    for name in ("sigma", "noise_scan", "noise_mask"):  # as paths, since MONAI would run a string's leading $
        settings[name] = files_of(getattr(options, name)) or getattr(options, name)
    with standard_settings():
        weights, device = find_weights(options.model), choose_device(options.device)
        pipeline = build(read_config("inference", weights=weights, device=device, **settings), "pipeline")
    return replace(pipeline, options=options)

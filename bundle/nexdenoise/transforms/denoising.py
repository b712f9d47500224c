"""The whole pipeline as one step of a MONAI Compose."""

import threading
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from nexdenoise.errors import Refusal
from nexdenoise.inference.arrays import FullResult, denoise_source, with_plain_arrays
from nexdenoise.inference.pipeline import Pipeline, pipeline_for
from nexdenoise.inference.sources import has_channels_last, in_memory
from nexdenoise.networks.weights import find_weights
from nexdenoise.options import Options

# MONAI's data sets call transforms from threads, and a pipeline sets torch's global precision while it runs.
_ONE_AT_A_TIME = threading.Lock()


class DenoiseMRI(Transform):
    """(repeat, x, y, z) to (1, x, y, z). With `series` or `each`, the channels differ and all come back.

    So they do if the image was loaded from a file that marks it as a series, unless `as_repeats` is given.

    The result is a MetaTensor with the input's affine, metadata and device. The arguments are those of
    `nexdenoise.denoise`, but the work is done where the input is unless `device` is given, since a forked DataLoader
    worker cannot use a GPU. The model is loaded at the first call, and kept.
    """

    def __init__(
        self,
        *,
        model: str | Path | None = None,
        strength: float = 1.0,
        complex_output: bool = False,
        each: bool = False,
        series: bool = False,
        sigma: Any = None,
        coils: float | None = None,
        noise_scan: Any = None,
        noise_mask: Any = None,
        as_repeats: bool = False,
        device: str | None = None,
    ) -> None:
        self.options = Options(
            model=find_weights(model).resolve(),
            device=device,
            strength=strength,
            sigma=sigma,
            coils=coils,
            noise_scan=noise_scan,
            noise_mask=noise_mask,
            as_repeats=as_repeats,
            complex_output=complex_output,
            each=each,
            series=series,
        )
        self._pipelines: dict[str, Pipeline] = {}  # by device

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads its own model."""
        return {**vars(self), "_pipelines": {}}

    def __call__(self, img: NdarrayOrTensor) -> MetaTensor:
        return self._denoise(img, full_result=False)

    def full_result(self, img: NdarrayOrTensor) -> FullResult:
        """With the average, the noise map and the findings."""
        return self._denoise(img, full_result=True)

    def _denoise(self, img: NdarrayOrTensor, full_result: bool) -> Any:
        image = img if isinstance(img, MetaTensor) else MetaTensor(img)
        if image.ndim != 4 or has_channels_last(image):
            raise Refusal(
                f"expected one 3D image as (channel, x, y, z), and got {tuple(image.shape)}. "
                "Put EnsureChannelFirst before this transform, and batching after it."
            )
        source, device = in_memory(image).source(self.options), str(self.options.device or image.device)
        options = with_plain_arrays(replace(self.options, device=device), source)
        with _ONE_AT_A_TIME:
            if device not in self._pipelines:
                self._pipelines[device] = pipeline_for(options)
            return denoise_source(self._pipelines[device], source, full_result)


class DenoiseMRId(MapTransform):
    """DenoiseMRI, with its `options`, on each of `keys`. With `noise_map`, `KEY_noise_map` gets that of each."""

    def __init__(
        self, keys: KeysCollection, allow_missing_keys: bool = False, *, noise_map: bool = False, **options: Any
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.denoiser, self.noise_map = DenoiseMRI(**options), noise_map

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        results = dict(data)
        for key in self.key_iterator(data):
            if self.noise_map:
                full = self.denoiser.full_result(data[key])
                results |= {key: full.image, f"{key}_noise_map": full.noise_map}
            else:
                results[key] = self.denoiser(data[key])
        return results

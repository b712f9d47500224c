"""The steps around the network: Repeats → Prepared → its input, and its output → Result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from monai.transforms import Transform

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import resize
from nexdenoise.physics.noise import Coverage
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.transforms.acquired_grid import noise_on_grid, to_scans_grid
from nexdenoise.transforms.noise_estimator import NoiseEstimator
from nexdenoise.transforms.stages import Context, Prepared, Repeats, Result
from nexdenoise.transforms.volumes import Data


class CombineRepeats(Transform):
    """Average aligned repeats on the grid that was acquired, and estimate their NoiseModel.

    `sigma` and `coils` overrule the estimates. `resample` may put the repeats on a grid of its own choice instead.
    """

    def __init__(
        self,
        network: DenoisingNetwork,
        complex_output: bool = False,
        resample: Callable[[Data], Data] = dict,
        sigma: Any = None,
        coils: float | None = None,
    ) -> None:
        self.network, self.complex_output, self.resample = network, complex_output, resample
        self.estimate = NoiseEstimator(network, sigma, coils)

    def __call__(self, repeats: Repeats) -> Prepared:
        drops_phase = repeats.values.is_complex() and not self.complex_output
        average = voxelwise(lambda slab: modulus(slab.mean(0)) if drops_phase else slab.mean(0), repeats.values)
        seen = self.resample({"image": repeats.values, "spacing": repeats.spacing, "inside": repeats.frame.measured})
        if seen["image"] is repeats.values:
            combined = self.estimate(repeats)
        else:
            coverage = Coverage(averaged=repeats.coverage.averaged)
            combined = self.network.combine(seen["image"], seen["inside"], repeats.is_signed, coverage)
        return Prepared(combined, average, repeats.frame, repeats.changes)


class EncodeInput(Transform):
    """`image` is the network's input, as MONAI's inferers expect. `context` is what DecodeOutput needs."""

    def __init__(self, network: DenoisingNetwork, complex_output: bool = False) -> None:
        self.network, self.complex_output = network, complex_output

    def __call__(self, prepared: Prepared) -> Data:
        channels, encoding = self.network.encode(prepared.combined, self.complex_output)
        return {"image": channels, "context": Context(encoding, prepared.average, prepared.frame, prepared.changes)}


class DecodeOutput(Transform):
    """From the network's output `pred` to a Result."""

    def __init__(self, network: DenoisingNetwork, complex_output: bool = False, strength: float = 1.0) -> None:
        self.network, self.complex_output, self.strength = network, complex_output, float(strength)

    def __call__(self, data: Mapping[str, Any]) -> Result:
        context: Context = data["context"]
        encoding, average = context.encoding, context.average
        image = self.network.decode(data["pred"], encoding, self.complex_output)
        noise = encoding.noise
        if noise.floor is not None:
            noise = replace(noise, floor=noise.floor.removed_from(image[None], encoding.inside, image.new_ones(1)))
        noise = noise_on_grid(noise, average.shape)
        if noise.band is not None:
            image = to_scans_grid(image, average, noise, context.frame.measured)
        elif image.shape != average.shape:
            # Detail too fine for the network's grid never reached it, and stays as it was measured.
            seen = resize(resize(average, image.shape), average.shape)
            image = resize(image, average.shape) + (average - seen)
            image = image if self.complex_output or noise.is_signed else image.clamp_min_(0)
        if not image.sum().isfinite():
            raise Refusal("its values span more than float32 can compute with. Mask the extreme voxels with NaN.")
        return Result(image, average, noise, context.changes, context.frame, self.strength)


class ResultAsPred(Transform):
    """MONAI's form of a Result: `pred` is its image."""

    def __call__(self, result: Result) -> Data:
        return {"pred": result.frame.restore(result.blended)}

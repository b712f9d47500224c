"""The steps around the network: Repeats → Prepared → its input, and its output → Result."""

from collections.abc import Callable, Mapping
from typing import Any

from monai.transforms import Transform

from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.steps.chain import Data
from nexdenoise.steps.finishing import finished
from nexdenoise.steps.network_grid import from_networks_grid, to_networks_grid
from nexdenoise.steps.noise_estimator import NoiseEstimator
from nexdenoise.steps.stages import Context, Prepared, Repeats, Result


class CombineRepeats(Transform):
    """Average aligned repeats on the grid that was acquired, and estimate their NoiseModel.

    `sigma` and `coils` overrule the estimates. `resample` may then choose another grid for the network.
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
        acquired = self.estimate(repeats)
        drops_phase = repeats.values.is_complex() and not self.complex_output and acquired.noise.band is None
        average = voxelwise(lambda slab: modulus(slab.mean(0)) if drops_phase else slab.mean(0), repeats.values)
        if (resampled := to_networks_grid(acquired, repeats, self.resample)) is None:
            return Prepared(acquired, average, repeats.frame, repeats.changes)
        return Prepared(resampled, average, repeats.frame, repeats.changes, acquired)


class EncodeInput(Transform):
    """`image` is the network's input, as MONAI's inferers expect. `context` is what DecodeOutput needs."""

    def __init__(self, network: DenoisingNetwork, complex_output: bool = False) -> None:
        self.network, self.complex_output = network, complex_output

    def __call__(self, prepared: Prepared) -> Data:
        channels, encoding = self.network.encode(prepared.combined, self.complex_output)
        context = Context(encoding, prepared.average, prepared.frame, prepared.changes, prepared.acquired)
        return {"image": channels, "context": context}


class DecodeOutput(Transform):
    """From the network's output `pred` to a Result."""

    def __init__(self, network: DenoisingNetwork, complex_output: bool = False, strength: float = 1.0) -> None:
        self.network, self.complex_output, self.strength = network, complex_output, float(strength)

    def __call__(self, data: Mapping[str, Any]) -> Result:
        context: Context = data["context"]
        image = self.network.decode(data["pred"], context.encoding, self.complex_output)
        if context.acquired is not None:
            image = from_networks_grid(image, context.acquired)
        source = context.acquired or context.encoding
        images, averages, noise = finished(
            image[None], context.average[None], source.noise, source.inside, context.frame
        )
        return Result(images[0], averages[0], noise, context.changes, context.frame, self.strength)


class ResultAsPred(Transform):
    """MONAI's form of a Result: `pred` is its image."""

    def __call__(self, result: Result) -> Data:
        return {"pred": result.frame.restore(result.blended)}

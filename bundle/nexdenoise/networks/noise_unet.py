"""The default and the large model: a U-Net that steers the shrinkage of local spectra, in units of the local noise."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from nexdenoise.networks.blocks import fold, scale_blocks, unfold
from nexdenoise.networks.local_spectrum import COEFFICIENTS, LocalSpectrum, log_power, shrinkage_head
from nexdenoise.networks.noise_level import NoiseLevelNet
from nexdenoise.networks.noise_units import NoiseUnitNetwork, is_measured, magnitude_in_sigma
from nexdenoise.networks.similar_voxels import SimilarVoxels
from nexdenoise.physics.filters import cosine_basis


def _block_kernel() -> Tensor:
    """A fixed convolution that reads 2³ blocks: each voxel of three channels, the noise's Haar bands, and the floor."""
    pair = cosine_basis(2)
    each_voxel, haar_bands = torch.eye(8), torch.kron(torch.kron(pair, pair), pair)
    return torch.block_diag(each_voxel, each_voxel, haar_bands, each_voxel, torch.full((1, 8), 1 / 8)).view(
        -1, 5, 2, 2, 2
    )


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(width, width, 3, padding=1)
        self.second = nn.Conv3d(width, width, 3, padding=1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(functional.leaky_relu_(self.first(features), 0.1)).add_(features)


def _stage(width: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(*(_Block(width) for _ in range(blocks)))


class NoiseUNet(NoiseUnitNetwork):
    """(batch, 5, x, y, z) to (batch, 1, x, y, z), encoded as in noise_units.py. A stack of n images has 5n channels.

    The U-Net says what share of each coefficient of the local spectrum is noise. It does so twice: the first result is
    a pilot estimate, whose cleaner spectrum informs the second. It also adds a correction of its own, such as for the
    Rician bias. SimilarVoxels then puts back what voxels of similar brightness all lost.

    Args:
        width, coarse_width: the channels at half and at quarter resolution.
        blocks: the residual blocks of each stage, or of the three in turn: at half, quarter and half resolution.
    """

    grid = 4

    def __init__(self, width: int = 64, coarse_width: int = 96, blocks: int | Sequence[int] = 2) -> None:
        super().__init__(width=width, coarse_width=coarse_width, blocks=blocks)
        encoding, coarse, decoding = [blocks] * 3 if isinstance(blocks, int) else blocks
        self.receptive_radius = 24 + 4 * (encoding + decoding) + 8 * coarse
        self.bytes_per_voxel = 102 + 2 * width
        self.noise_level = NoiseLevelNet()
        self.block_kernel: Tensor
        self.register_buffer("block_kernel", _block_kernel(), persistent=False)
        self.stem = nn.Conv3d(20, width, 3, padding=1)
        self.context = nn.Sequential(
            nn.Conv3d(12, 32, 3, padding=1), nn.LeakyReLU(0.1, inplace=True), nn.Conv3d(32, width, 3, padding=1)
        )
        self.encoder = _stage(width, encoding)
        self.down = nn.Conv3d(width, coarse_width, 2, stride=2)
        self.coarse = _stage(coarse_width, coarse)
        self.up = nn.Conv3d(coarse_width, 8 * width, 1, bias=False)
        self.decoder = _stage(width, decoding)
        self.spectrum = LocalSpectrum()
        self.read_noisy = nn.Conv3d(COEFFICIENTS, width, 1, bias=False)
        self.read_pilot = nn.Conv3d(COEFFICIENTS, width, 1, bias=False)
        self.pilot_shrinkage, self.final_shrinkage = shrinkage_head(width), shrinkage_head(width)
        self.head = nn.Conv3d(width, 8, 3, padding=1)
        self.similar = SimilarVoxels(width)
        for parameter in (*self.head.parameters(), self.up.weight):
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> Tensor:
        batch, x, y, z = image.shape[0], image.shape[2], image.shape[3], image.shape[4]
        image = functional.pad(image.unflatten(1, (-1, 5)).flatten(0, 1), (0, -z % 4, 0, -y % 4, 0, -x % 4))
        correction, shift, features = self._shrink(image)
        estimate, measured = fold(magnitude_in_sigma(image)) + correction, fold(is_measured(image)).float()
        del image
        correction = correction + self.similar(estimate, shift - correction, measured, features)
        return unfold(correction)[:, 0, :x, :y, :z].unflatten(0, (batch, -1))

    def _shrink(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At half resolution: the correction, the part of it that `_read` made, and the last features."""
        features, noisy, shift = self._read(image)
        coefficients = self.spectrum(noisy)
        power = log_power(coefficients)
        features = self.read_noisy(power).add_(features)
        for block in self.encoder:  # a call of the whole stage would keep its input in memory
            features = block(features)
        features = unfold(self.up(self.coarse(self.down(features)))).add_(features)
        pilot = noisy - self.spectrum.noise(coefficients, self.pilot_shrinkage(features).sub_(power))
        del power
        power = log_power(self.spectrum(2 * pilot))
        features = self.read_pilot(power).add_(features)
        for block in self.decoder:
            features = block(features)
        noise = self.spectrum.noise(coefficients, self.final_shrinkage(features).sub_(power))
        return self.head(features).float() + shift.float() - noise.float(), shift, features

    def _read(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At half resolution: the first features, the image to shrink, and how far that lies from the magnitude."""
        blocks = functional.conv3d(image, self.block_kernel, stride=2).permute(0, 2, 3, 4, 1)
        detail, deficit, noise, level, floor = blocks.split([8, 8, 8, 8, 1], -1)
        # The real part is the better image only below an SNR of about 5. Above, the magnitude is as good and safer.
        # For magnitude input, the deficit is a first guess at the Rician bias, and always applies.
        shift = deficit * ((level - 0.9) * 2 + 3 * floor).clamp(0, 1)
        # Edges reach hundreds of σ in a good scan. The root keeps them in range and leaves the noise linear.
        compressed = detail * (1 + detail.square() / 16).sqrt().rsqrt()
        # The constants centre these, since inputs with a large mean drive units out of use.
        bands = noise.abs() - 0.6  # the noise's strength, and its correlation along each axis
        conditions = torch.stack([level.mean(-1) - 1, level.amin(-1) - 1, floor[..., 0] - 0.4, bands.mean(-1)], -1)
        pooled = functional.avg_pool3d(torch.cat([bands, conditions], -1).float().permute(0, 4, 1, 2, 3), 2)
        features = self.stem(torch.cat([compressed, deficit, conditions], -1).permute(0, 4, 1, 2, 3))
        features = scale_blocks(features, 1 + self.context(pooled))
        return features, (detail + shift).permute(0, 4, 1, 2, 3), shift.permute(0, 4, 1, 2, 3)

"""Reconstruct one complex image for each average, repetition and contrast of Cartesian MRD raw data."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.guards import damaged, reading
from nexdenoise.io.base.parts import Component, Part
from nexdenoise.io.formats.mrd.header import Header
from nexdenoise.io.formats.mrd.layout import KIND, unsupported
from nexdenoise.io.formats.mrd.sampling import Sampling, echo_samples, find_sampling, flagged, is_siemens
from nexdenoise.physics.reconstruction.coils import centred_ifft, coil_weights, covariance, noise_level
from nexdenoise.physics.reconstruction.grappa import CALIBRATION_SIZE

_PIECE = 256  # acquisitions that are read at a time
_NOISE_SAMPLES_PER_COIL = 8  # with fewer, the covariance is too uncertain to whiten by


def raw_part(path: Path, header: Header, dataset: h5py.Dataset) -> Part | None:
    """From the acquisitions' headers. None if there are no imaging lines."""
    # Asked for the headers alone, h5py still reads every sample, and never frees them.
    heads = np.concatenate([dataset[start : start + _PIECE]["head"].copy() for start in range(0, len(dataset), _PIECE)])
    if (sampling := find_sampling(path, header, heads)) is None:
        return None
    reconstruction = _Reconstruction(sampling, heads, dataset.name)
    part = sampling.layout.part(Component.COMPLEX, reconstruction.slices, reconstruction.counters)
    # Partial Fourier leaves one side of k-space whole, and with it the resolution.
    extent = np.append(2 * abs(sampling.lines[sampling.is_imaging]).max(0), header.number("encodedSpace/matrixSize/x"))
    z, y, x = np.minimum(sampling.matrix, np.ceil(extent * sampling.matrix / sampling.fft_size)).astype(int).tolist()
    is_2d = bool(sampling.fft_size[0] == 1)
    thickness = header.number("reconSpace/fieldOfView_mm/z") if is_2d else None
    acquisitions = tuple(
        replace(one, acquired_matrix=(x, y, z or None), is_2d=is_2d, slice_thickness=thickness)
        for one in part.acquisitions
    )
    return replace(part, acquisitions=acquisitions, sigma=reconstruction.take_sigma)


class _Reconstruction:
    """Holds in memory the finished images, and the coil weights and k-space lines of one slab of one volume."""

    def __init__(self, sampling: Sampling, heads: np.ndarray, name: str) -> None:
        self._sampling, self._layout, self._name = sampling, sampling.layout, name
        imaging = heads[sampling.records[sampling.is_imaging]]
        self._coils, self._dwell_times = int(imaging["active_channels"][0]), np.unique(imaging["sample_time_us"])
        self._noise = np.flatnonzero(flagged(heads, "NOISE_MEASUREMENT") & (heads["active_channels"] == self._coils))
        self._sigma: np.ndarray | None = None
        # A cine or a time series has no repeats in the pipeline, so its averages are summed here.
        self._volumes = np.unique(self._layout.volume[sampling.is_imaging])
        counters = self._layout.counters[self._volumes] * (1, 1, 1, 1, not self._layout.series)
        self.counters, self._targets, self._averages = np.unique(counters, False, True, True, axis=0)

    def take_sigma(self) -> np.ndarray | None:
        """The σ map (x, y, z) of the last reading. It is not kept, as a survey holds all its scans' parts."""
        sigma, self._sigma = self._sigma, None
        return sigma

    def slices(self) -> Iterator[np.ndarray]:
        with reading(self._layout.path, KIND), h5py.File(self._layout.path, "r") as file:
            images = self._images(file[self._name])
        for volume in images:
            yield from volume.mT

    def _images(self, dataset: h5py.Dataset) -> np.ndarray:
        """(volume, z, y, x)"""
        sampling, layout = self._sampling, self._layout
        slabs = [layout.slab == slab for slab in range(layout.slab.max() + 1)]
        measured = self._measured_noise(dataset)
        noise = self._white_noise(dataset) if measured is None else measured
        calibrations = [self._calibration(dataset, slab & sampling.in_calibration) for slab in slabs]
        positions = [
            (np.arange(n) - n // 2) / whole for n, whole in zip(sampling.matrix, sampling.fft_size, strict=True)
        ]
        all_weights = coil_weights(calibrations, noise, positions, sampling.lattice)
        images = np.zeros((len(self.counters), len(slabs), *sampling.matrix), np.complex64)
        sigma = np.zeros(images.shape[1:], np.float32)
        for index, slab in enumerate(slabs):
            try:
                weights = next(all_weights)
            except Refusal as cause:
                raise unsupported(layout.path, str(cause)) from None
            shares = []
            for volume, target in zip(self._volumes, self._targets.ravel(), strict=True):
                image, share = self._combined(dataset, slab & sampling.is_imaging & (layout.volume == volume), weights)
                images[target, index] += image / self._averages[target]
                shares.append(share / self._averages[target])
            sigma[index] = noise_level(weights, noise * np.mean(shares))
        shape = layout.grid.shape[::-1]
        self._sigma = None if measured is None or len(self._dwell_times) > 1 else sigma.reshape(shape).T
        return images.reshape(-1, *shape)

    def _combined(self, dataset: h5py.Dataset, chosen: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The image (z, y, x) of the chosen lines, and the share of the FFT's grid that their samples fill."""
        size, matrix = self._sampling.fft_size, self._sampling.matrix
        z, y, x = (slice(start, start + n) for start, n in zip(size // 2 - matrix // 2, matrix, strict=True))
        lines, filled, count = np.empty((matrix[2], chosen.sum(), self._coils), np.complex64), 0, 0
        for piece in self._lines(dataset, chosen, size[2]):
            lines[:, filled : filled + len(piece)] = centred_ifft(piece, (1,))[:, x].swapaxes(0, 1)
            filled, count = filled + len(piece), count + piece.any(-1).sum()
        kz, ky = ((self._sampling.lines[chosen] + size[:2] // 2) % size[:2]).T
        image, plane = np.empty(matrix, np.complex64), np.zeros((*size[:2], self._coils), np.complex64)
        for column, samples in enumerate(lines):
            plane[kz, ky] = samples
            image[..., column] = np.einsum("zyc,zyc->zy", centred_ifft(plane, (0, 1))[z, y], weights[:, :, column])
        return image, count / size.prod()

    def _calibration(self, dataset: h5py.Dataset, chosen: np.ndarray) -> np.ndarray:
        """The centre of k-space (volume, kz, ky, kx, coil) of each volume that has all of it, or else their mean."""
        sampling = self._sampling
        length = min(sampling.fft_size[2], round(CALIBRATION_SIZE * sampling.fft_size[2] / sampling.matrix[2]))
        lines = sampling.lines[chosen] - sampling.lines[chosen].min(0)
        volumes = np.unique(self._layout.volume[chosen], return_inverse=True)[1]
        block = np.zeros((volumes.max() + 1, *lines.max(0) + 1, length, self._coils), np.complex64)
        samples = np.concatenate(list(self._lines(dataset, chosen, length)))
        # A separate calibration scan has its own contrast, so its lines replace the imaging lines.
        for own in (sampling.is_imaging[chosen], ~sampling.is_imaging[chosen]):
            block[volumes[own], *lines[own].T] = samples[own]
        acquired = block.any((3, 4), keepdims=True)
        is_whole = (acquired == acquired.any(0)).all((1, 2, 3, 4))
        return block[is_whole] if is_whole.any() else block.sum(0)[None] / acquired.sum(0, np.float32).clip(1)

    def _measured_noise(self, dataset: h5py.Dataset) -> np.ndarray | None:
        """The coils' covariance in one imaging sample, from the noise acquisitions."""
        # The receiver's filter lowers the noise at the edges of the oversampled band, but not within the image.
        bandwidth = self._layout.header.number("relativeReceiverNoiseBandwidth") or 1
        samples = [
            line[line.any(1)] * math.sqrt(_ratio(head["sample_time_us"], self._dwell_times[0]) / bandwidth)
            for heads, lines in self._read(dataset, self._noise)
            for head, line in zip(heads, lines, strict=True)
        ]
        is_enough = sum(map(len, samples)) >= _NOISE_SAMPLES_PER_COIL * self._coils
        return covariance(np.concatenate(samples)) if is_enough else None

    def _white_noise(self, dataset: h5py.Dataset) -> np.ndarray:
        """Equal, independent noise in all coils, at the level of the outermost lines."""
        distance = np.square(self._sampling.lines).sum(1) * self._sampling.is_imaging
        _, lines = next(self._read(dataset, self._sampling.records[distance == distance.max()]))
        power = np.abs(np.concatenate(lines, dtype=np.complex128)) ** 2
        return np.median(power[power > 0]) / math.log(2) * np.eye(self._coils)

    def _lines(self, dataset: h5py.Dataset, chosen: np.ndarray, length: int) -> Iterator[np.ndarray]:
        """Pieces (line, kx, coil), cropped or zero-filled to `length` with the echo at `length // 2`."""
        for heads, lines in self._read(dataset, self._sampling.records[chosen]):
            piece = np.zeros((len(lines), length, self._coils), np.complex64)
            for row, line, start in zip(piece, lines, length // 2 - echo_samples(heads), strict=True):
                line = line[max(0, -start) : length - start]
                row[max(0, start) :][: len(line)] = line
            yield piece

    def _read(self, dataset: h5py.Dataset, records: np.ndarray) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Pieces of headers and their samples (sample, coil), in forward order and with discarded samples zeroed."""
        # Siemens states its directions for a forward FFT. Without the conjugate, every encoded axis would be mirrored.
        is_conjugate = is_siemens(self._layout.header)
        for start in range(0, len(records), _PIECE):
            piece, lines = dataset[records[start : start + _PIECE]], []
            for (head, trajectory, values), is_reversed in zip(piece, flagged(piece["head"], "REVERSE"), strict=True):
                line = values.view(np.complex64).reshape(self._coils, head["number_of_samples"]).T
                travel = np.ptp(trajectory.reshape(len(line), -1), axis=0) if len(trajectory) else np.zeros(1)
                if (travel[1:] > 0.01 * travel[0]).any():
                    raise unsupported(self._layout.path, "its lines have non-Cartesian trajectories")
                line[: head["discard_pre"]] = line[len(line) - int(head["discard_post"]) :] = 0
                if not (np.isfinite(line).all() and line.any()):
                    raise damaged(
                        self._layout.path, "some k-space lines are empty, or hold values that are not numbers"
                    )
                lines.append((line.conj() if is_conjugate else line)[:: -1 if is_reversed else 1])
            yield piece["head"], lines


def _ratio(noise_dwell_time: float, dwell_time: float) -> float:
    """Noise variance is inversely proportional to the dwell time. Some writers state none."""
    return noise_dwell_time / dwell_time if noise_dwell_time and dwell_time else 1.0

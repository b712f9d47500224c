"""Work out from the acquisitions' headers how k-space was sampled, and refuse what cannot be reconstructed."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import ismrmrd
import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.guards import check_size, damaged
from nexdenoise.io.formats.mrd.header import Header
from nexdenoise.io.formats.mrd.layout import COUNTERS, Layout, arrange, unsupported
from nexdenoise.physics.reconstruction.grappa import CALIBRATION_SIZE, Lattice

_NOT_IMAGING = (
    *("NOISE_MEASUREMENT", "NAVIGATION_DATA", "PHASECORR_DATA", "DUMMYSCAN_DATA", "HPFEEDBACK_DATA", "RTFEEDBACK_DATA"),
    *("SURFACECOILCORRECTIONSCAN_DATA", "PHASE_STABILIZATION", "PHASE_STABILIZATION_REFERENCE"),
)
_STEPS = ("kspace_encoding_step_2", "kspace_encoding_step_1")


@dataclass(frozen=True, eq=False)
class Sampling:
    """The imaging and calibration lines of a measurement. Sizes are along z, y and x."""

    layout: Layout
    records: np.ndarray  # of each line: its index in the file
    lines: np.ndarray  # (line, 2): kz and ky, from the centre of k-space
    is_imaging: np.ndarray  # of each line: whether it lies on its volume's lattice
    in_calibration: np.ndarray  # of each line: whether it lies in the block that calibrates the coils
    lattice: Lattice
    fft_size: np.ndarray  # spans the encoded field of view, oversampling included
    matrix: np.ndarray  # the central voxels of `fft_size` that are kept


def flagged(heads: np.ndarray, *names: str) -> np.ndarray:
    """Which acquisitions have any of the flags ACQ_IS_<name>."""
    return (heads["flags"] & sum(1 << (getattr(ismrmrd, f"ACQ_IS_{name}") - 1) for name in names)) != 0


def is_siemens(header: Header) -> bool:
    return "siemens" in "".join(header.texts("systemVendor")).lower()


def echo_samples(heads: np.ndarray) -> np.ndarray:
    """The index of each line's k-space centre, once it runs forward. Some writers leave it at 0."""
    return np.where(heads["center_sample"], heads["center_sample"], heads["number_of_samples"] // 2).astype(int)


def find_sampling(path: Path, header: Header, all_heads: np.ndarray) -> Sampling | None:
    """None if there are no imaging lines, as in a noise or adjustment measurement."""
    records = np.flatnonzero(~flagged(all_heads, *_NOT_IMAGING))
    heads = all_heads[records]
    is_both = flagged(heads, "PARALLEL_CALIBRATION_AND_IMAGING")
    is_imaging = is_both | ~flagged(heads, "PARALLEL_CALIBRATION")
    if not is_imaging.any():
        return None
    _check_method(path, header, all_heads, heads, is_imaging)
    fft_size, matrix, spacing = _image_size(path, header, heads[is_imaging])
    layout = arrange(path, header, heads, heads["idx"], matrix[::-1], spacing[::-1])
    steps = np.stack([heads["idx"][f"kspace_encode_step_{axis}"] for axis in (2, 1)], 1).astype(int)
    has_ended = bool(all_heads["flags"][-1] & (1 << (ismrmrd.ACQ_LAST_IN_MEASUREMENT - 1)))
    acceleration = math.prod(max(1, int(header.number(f"accelerationFactor/{step}"))) for step in _STEPS)
    _check_complete(path, header, heads["idx"][is_imaging], steps[is_imaging], acceleration, has_ended)
    lines = steps - _centre(header, heads[is_imaging][0], steps[is_imaging])
    if (np.ptp(lines[is_imaging], axis=0) >= fft_size[:2]).any():
        raise damaged(path, "it has more k-space lines than its header's matrix")
    lattice, on_lattice = _find_lattice(layout, lines, is_imaging, acceleration)

    # Calibration lines are flagged as such, or lie between the lattice's lines near the centre.
    is_extra = ~is_imaging | is_both | (~on_lattice & (abs(lines) <= CALIBRATION_SIZE // 2).all(1))
    block = lines[is_extra if lattice.acceleration > 1 and is_extra.any() else on_lattice]
    size = np.minimum(np.ptp(block, axis=0) + 1, CALIBRATION_SIZE)
    start = np.clip(-(size // 2), block.min(0), block.max(0) + 1 - size)
    in_calibration = ((lines >= start) & (lines < start + size)).all(1) & (is_imaging | (lattice.acceleration > 1))
    if len(set(lattice.interleave(*lines[in_calibration].T))) < lattice.acceleration:
        raise unsupported(path, "undersampled, with no calibration lines")
    if heads["active_channels"][0] < lattice.acceleration:
        raise unsupported(path, f"{lattice.acceleration}-fold undersampled, with fewer coils than that")
    return Sampling(layout, records, lines, on_lattice, in_calibration, lattice, fft_size, matrix)


def _check_method(path: Path, header: Header, all_heads: np.ndarray, heads: np.ndarray, is_imaging: np.ndarray) -> None:
    """Siemens's converter calls EPI Cartesian, so that is also known by its description and its navigators."""
    trajectory = "".join(header.texts("trajectory")[:1])
    names = " ".join([trajectory, *header.texts("trajectoryDescription/identifier", "sequence_type")])
    is_bipolar = len(set(flagged(heads[heads["idx"]["contrast"] == 0], "REVERSE"))) > 1
    has_epi_navigators = (flagged(all_heads, "PHASECORR_DATA") & flagged(all_heads, "REVERSE")).any()
    fields_of_view = np.transpose([header.numbers(f"encodedSpace/fieldOfView_mm/{axis}") for axis in "xy"])
    spaces = heads["encoding_space_ref"]
    refusals = {
        "echo-planar (EPI) data": re.search(r"\bepi\b|EPI", names) or (is_bipolar and has_epi_navigators),
        "non-Cartesian data, such as radial or spiral": trajectory != "cartesian",
        "multiband (simultaneous multi-slice) data": header.number("multiband_factor") > 1,
        "diffusion data, whose shots need phase correction": header.texts("diffusionDimension"),
        "lines from different sets of coils": np.ptp(heads["active_channels"]),
        "lines of several encoding spaces": spaces[is_imaging].any() or np.ptp(fields_of_view[spaces], axis=0).any(),
    }
    for cause, applies in refusals.items():
        if applies:
            raise unsupported(path, f"it holds {cause}")


def _image_size(path: Path, header: Header, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The size of the FFT, the voxels that are kept of it, and their size in mm: the scanner's own grid."""
    tags = (f"{space}Space/{size}" for space in ("encoded", "recon") for size in ("matrixSize", "fieldOfView_mm"))
    encoded, encoded_mm, wanted, wanted_mm = sizes = np.array(list(map(header.zyx, tags)))
    if encoded[0] <= 1:
        sizes[:, 0] = (1, wanted_mm[0] or encoded_mm[0]) * 2
    if sizes.min() <= 0:
        raise damaged(path, "the header gives no valid matrix and field of view")
    if (wanted_mm > 1.02 * encoded_mm).any():
        raise unsupported(path, "its encoded field of view is smaller than its image's, so it would fold over")
    fft_size = np.maximum(encoded, encoded_mm * wanted / wanted_mm).round().astype(int)
    check_size(path, tuple(fft_size.tolist()), int(heads["active_channels"][0]))
    samples, echoes = heads["number_of_samples"].astype(int), echo_samples(heads)
    kept, longer_side = samples - heads["discard_pre"] - heads["discard_post"], np.maximum(echoes, samples - echoes)
    if kept.max() > encoded[2] or longer_side.min() < 0.4 * encoded[2] or (echoes >= samples).any():
        raise unsupported(path, f"readouts of {kept.max()} samples do not fit its encoded matrix of {encoded[2]:.0f}")
    spacing = encoded_mm / fft_size
    return fft_size, np.clip((wanted_mm / spacing).round().astype(int), 1, fft_size), spacing


def _centre(header: Header, head: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The partition and line at the centre of k-space."""
    centre = np.array([header.number(f"encodingLimits/{step}/center") for step in _STEPS], int)
    if is_siemens(header):  # its converter estimates the header's centre, and keeps the scanner's own here
        centre = np.where(head["idx"]["user"][[6, 5]], head["idx"]["user"][[6, 5]], centre)
    low, high = steps.min(0), steps.max(0)
    return np.where((low < centre) & (centre < high), centre, (low + high + 1) // 2)


def _check_complete(
    path: Path, header: Header, counters: np.ndarray, steps: np.ndarray, acceleration: int, has_ended: bool
) -> None:
    """Compare with the header's limits: a file that was cut short would otherwise pass for partial Fourier."""
    found = {name: len(set(counters[name].tolist())) for name in ("slice", *COUNTERS)}
    found |= dict(zip(_STEPS, np.ptp(steps, axis=0) + 1, strict=True))
    encoded = dict(zip(_STEPS, header.zyx("encodedSpace/matrixSize"), strict=False))
    for name, count in found.items():
        last = header.number(f"encodingLimits/{name}/maximum", encoded.get(name, 1) - 1)
        stated = last - header.number(f"encodingLimits/{name}/minimum") + 1
        slack = 2 * acceleration - 1 if name in _STEPS else 0
        if count + slack < stated and (name == "slice" or not has_ended):
            cause = "incomplete, or multiband" if name == "slice" else "incomplete"
            raise damaged(path, f"{cause}: its `{name}` counter covers {count} of the header's {stated:.0f} values")


def _find_lattice(
    layout: Layout, lines: np.ndarray, is_imaging: np.ndarray, acceleration: int
) -> tuple[Lattice, np.ndarray]:
    """Full sampling or a lattice of the header's acceleration, and which lines lie on it. Volumes may interleave."""
    image = layout.volume * (layout.slab.max() + 1) + layout.slab
    order = np.lexsort((lines[:, 0], lines[:, 1], image))
    order = order[is_imaging[order]]
    images = np.split(order, np.flatnonzero(np.diff(image[order])) + 1)
    if any(not np.diff(lines[own], axis=0).any(1).all() for own in images):
        raise unsupported(
            layout.path, "some lines are acquired twice under the same counters, as in retrospective gating"
        )
    uneven = Refusal(
        f"{layout.path}: incomplete: its slices, averages or contrasts do not all cover the same k-space lines. "
        "Convert it again; if it was acquired so, reconstruct it elsewhere and give complex images."
    )
    if len(images) < len(set(layout.volume[order])) * (layout.slab.max() + 1):
        raise uneven
    fullest = lines[max(images, key=len)]
    steps = [(y, acceleration // y) for y in range(1, min(acceleration, 64) + 1) if acceleration % y == 0]
    lattices = [Lattice(), *(Lattice(y, z, shift) for y, z in steps for shift in range(min(z, 64)))]
    lattice = next((one for one in lattices if _fills(one, fullest, fullest)), None)
    if lattice is None:
        raise unsupported(layout.path, "irregular sampling, as for compressed sensing, or missing k-space lines")
    on_lattice = np.zeros_like(is_imaging)
    patterns: dict[np.intp, np.ndarray] = {}  # images on one interleave must have the very same lines
    for own in images:
        interleaves = lattice.interleave(*lines[own].T)
        interleave = np.bincount(interleaves).argmax()
        kept = own[interleaves == interleave]
        on_lattice[kept] = True
        if not (
            _fills(lattice, lines[own], fullest)
            and np.array_equal(patterns.setdefault(interleave, lines[kept]), lines[kept])
        ):
            raise uneven
    return lattice, on_lattice


def _fills(lattice: Lattice, lines: np.ndarray, extent: np.ndarray) -> bool:
    """Whether lines, sorted by ky and then kz, leave no gap in the lattice and reach as far as `extent` does.

    Rows may differ in length, as in elliptical sampling.
    """
    interleaves = lattice.interleave(*lines.T)
    own = lines[interleaves == np.bincount(interleaves).argmax()]
    dz, dy = np.diff(own, axis=0).T
    shortfall = np.maximum(own.min(0) - extent.min(0), extent.max(0) - own.max(0))
    return bool(np.where(dy, dy == lattice.y, dz == lattice.z).all() and shortfall.max() <= lattice.acceleration)

"""All that users can say about how scans are read and denoised."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from nexdenoise.errors import Refusal

MAX_COILS = 64


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str | Path | None = None  # a shipped model's name, or a weights file
    device: str | None = None  # by default, a GPU if there is one
    strength: float = 1.0  # from 0, the aligned average, to 1
    complex_output: bool = False
    each: bool = False  # volumes are denoised one by one, so they need not share a contrast
    series: bool = False  # the volumes differ, and are denoised together
    sigma: Any = None  # of one component of one repeat, in the image's units: a number, an image file or an array
    coils: float | None = None  # in a sum of squares
    noise_scan: Any = None  # volumes acquired with no excitation, on the scan's grid: files or an array
    noise_mask: Any = None  # voxels of the scan that hold only noise: an image file or an array

    # What the files are, where names and headers do not say.
    as_repeats: bool = False  # separate series or files are repeats of one scan
    phase: tuple[Path, ...] = ()  # the phase images of the inputs, which are magnitudes
    imaginary: tuple[Path, ...] = ()  # the imaginary parts of the inputs, which are real parts
    phase_units: str | None = None
    ignore_phase: bool = False  # read magnitudes alone
    participant_label: Sequence[str] = ()  # read only these subjects of a BIDS dataset

    def __post_init__(self) -> None:
        if not 0 <= self.strength <= 1:
            raise Refusal(f"--strength is {self.strength}. Give a number from 0 (the average) to 1 (fully denoised).")
        if self.series and (self.each or self.as_repeats):
            raise Refusal("--series contradicts --each and --as-repeats. Give one of them.")
        if self.coils is not None and not 1 <= self.coils <= MAX_COILS:
            raise Refusal(f"--coils is {self.coils}. Give a number from 1 to {MAX_COILS}.")
        if isinstance(self.sigma, int | float) and not 0 < self.sigma < math.inf:
            raise Refusal(f"--sigma is {self.sigma}. Give a positive number in the image's units, or an image file.")
        if sum(given is not None for given in (self.sigma, self.noise_scan, self.noise_mask)) > 1:
            raise Refusal("--sigma, --noise-scan and --noise-mask each say what the noise is. Give one of them.")
        if self.phase and self.imaginary:
            raise Refusal("--phase and --imaginary describe the inputs in two ways. Give one of them.")
        if self.ignore_phase and (self.phase or self.imaginary or self.phase_units):
            raise Refusal("--ignore-phase contradicts --phase, --imaginary and --phase-units. Give one or the other.")


DEFAULT_OPTIONS = Options()


def files_of(given: Any) -> tuple[Path, ...]:
    """A path or a list of paths as a tuple of them. Anything else, such as a number or an array, gives none."""
    items = given if isinstance(given, list | tuple) else [given]
    return tuple(map(Path, items)) if all(isinstance(item, str | PathLike) for item in items) else ()

"""What users can say about their files where names and headers do not."""

from dataclasses import dataclass
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.io.phase import PHASE_UNITS


@dataclass(frozen=True)
class ReadOptions:
    phase: tuple[Path, ...] = ()  # the phase images of the inputs, which are magnitudes
    imaginary: tuple[Path, ...] = ()  # the imaginary parts of the inputs, which are real parts
    phase_units: str | None = None  # a key of PHASE_UNITS
    ignore_phase: bool = False  # read magnitudes alone
    as_repeats: bool = False  # separate series or files are repeats of one scan
    each: bool = False  # volumes are denoised one by one, so they need not share a contrast

    def __post_init__(self) -> None:
        if self.phase_units is not None and self.phase_units not in PHASE_UNITS:
            raise Refusal(f"--phase-units {self.phase_units}: unknown units. Choose from {', '.join(PHASE_UNITS)}.")
        if self.phase and self.imaginary:
            raise Refusal("--phase and --imaginary describe the inputs in two ways. Give one of them.")
        if self.ignore_phase and (self.phase or self.imaginary or self.phase_units):
            raise Refusal("--ignore-phase contradicts --phase, --imaginary and --phase-units. Give one or the other.")


DEFAULT_OPTIONS = ReadOptions()

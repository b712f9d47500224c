"""The commands and options of `nexdenoise`. To keep `--help` fast, nothing here imports NumPy."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import nexdenoise

_DEVICE_HELP = "such as cpu or cuda:0 (default: a GPU if there is one)"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def _number(kind: type, is_valid: Callable[[float], bool], expected: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if is_valid(number := kind(text)):
                return number
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return parse


_strength = _number(float, lambda strength: 0 <= strength <= 1, "a number from 0 to 1, such as 0.5")
_jobs = _number(int, lambda jobs: jobs > 0, "a positive whole number, such as 4")
_minutes = _number(float, lambda minutes: 0 < minutes < float("inf"), "a positive number, such as 10")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nexdenoise", description="Remove noise from 3D MRI. For research; not a medical device.")
    parser.add_argument("--version", action="version", version=f"nexdenoise {nexdenoise.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    denoise = _add_command(commands, "denoise", "denoise one scan, or every scan in a folder")
    add = denoise.add_argument
    add("--output", type=_path, required=True, metavar="PATH", help="a .nii, .nii.gz, .nrrd or .mha file, or a folder")
    add("--complex", action="store_true", dest="complex_output", help="write complex64 NIfTI, not the magnitude")
    add_denoising_arguments(denoise)
    add("--format", help="nifti, dicom, nrrd or metaimage, for a folder (default: the input's, where it can be)")
    add("--noise-map", type=_path, metavar="PATH", help="also write the noise's sigma: an image file, or a folder")
    add("--report", type=_path, metavar="PATH", help="also write a page to check the result: .html, or a folder")
    add = denoise.add_mutually_exclusive_group().add_argument
    add("--jobs", type=_jobs, default=1, metavar="N", help="denoise up to N scans at once, one on each GPU if any")
    add("--scheduler", metavar="ADDRESS", help="denoise on the Dask cluster at this address, such as tcp://HOST:8786")
    _add_input_arguments(denoise)

    _add_input_arguments(_add_command(commands, "inspect", "list the scans found, and what is passed over"))

    demo = _add_command(commands, "demo", "simulate a knee, denoise it and report on the result")
    demo.add_argument("--output", type=_path, required=True, metavar="DIR", help="the folder for images and report")
    demo.add_argument("--overwrite", action="store_true", help="replace an earlier demo")

    finetune = _add_command(commands, "finetune", "adapt the model to your own scans of two or more repeats")
    add = finetune.add_argument
    add("--output", type=_path, required=True, metavar="FILE", help="the .pt file to write, for denoise --model")
    add("--minutes", type=_minutes, default=10.0, metavar="M", help="the time to spend in all (default: 10)")
    add("--model", metavar="START", help="'large' or your own weights (default: the default model)")
    add("--device", metavar="D", help=_DEVICE_HELP)
    add("--overwrite", action="store_true", help="replace an existing --output")
    _add_input_arguments(finetune)
    return parser


def add_denoising_arguments(command: argparse.ArgumentParser) -> None:
    """Add the options that `nexdenoise denoise` shares with the MONAI Deploy application."""
    add = command.add_argument
    add("--model", metavar="NAME_OR_FILE", help="'large' (better, slower on a CPU), 'paper' or your own weights")
    add("--strength", type=_strength, default=1.0, metavar="S", help="0 is the aligned average, 1 (default) denoised")
    add("--sigma", type=_sigma, metavar="VALUE_OR_FILE", help="of one component of one repeat (default: estimated)")
    add("--coils", type=float, metavar="N", help="the coils in a sum of squares, 1 to 64 (default: 1, or as measured)")
    add(
        "--noise-scan",
        type=_path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="volumes with no excitation, on the scan's grid",
    )
    add("--noise-mask", type=_path, metavar="FILE", help="an image that marks the voxels that hold only noise")
    add("--device", metavar="D", help=_DEVICE_HELP)
    add("--overwrite", action="store_true", help="replace existing results; inputs are never replaced")


def _add_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")


def _add_input_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "inputs",
        type=_path,
        nargs="+",
        metavar="INPUT",
        help="folders of scans, or one scan's repeats and parts: NIfTI, DICOM, PAR/REC, NRRD, MetaImage, M4Raw or MRD",
    )
    add = command.add_argument_group("what the inputs are").add_argument
    files: dict[str, Any] = {"type": _path, "nargs": "+", "action": "extend", "default": [], "metavar": "FILE"}
    add("--series", action="store_true", help="the volumes differ, as in diffusion or fMRI: denoise them together")
    add("--each", action="store_true", help="denoise every volume on its own")
    add("--as-repeats", action="store_true", help="all the series or files found are repeats of one scan")
    add("--phase", **files, help="the inputs are magnitudes, and these their phases, in the same order")
    add("--imaginary", **files, help="the inputs are real parts, and these their imaginary parts, in the same order")
    add("--phase-units", metavar="UNITS", help="radians, milliradians, degrees, signed-4096 or unsigned-4096")
    add("--ignore-phase", action="store_true", help="use the magnitude images alone")
    add("--participant-label", nargs="+", action="extend", default=[], metavar="ID", help="only these BIDS subjects")


def _path(text: str) -> Path:
    if not text:  # an unset shell variable, which Path would take for the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def _sigma(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return _path(text)

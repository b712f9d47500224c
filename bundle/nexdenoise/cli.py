"""The `nexdenoise` command: arguments in, messages out. Each command imports what it needs, so help is instant."""

import argparse
import importlib
import io
import math
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from nexdenoise.errors import Refusal

if TYPE_CHECKING:
    from nexdenoise.batch import Progress, Result, ScanDenoiser, Summary
    from nexdenoise.io import ReadOptions

_MOST_LISTED = 5  # files passed over for one reason


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a file's name need not be printable
    arguments = _parser().parse_args(argv)
    # Treat a polite kill as Ctrl-C, so that partial files are removed.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _import_nibabel_alone()
        status = int(arguments.run(arguments))
        sys.stdout.flush()
        return status
    except Refusal as refusal:
        _complain(refusal)
    except KeyboardInterrupt:
        _complain("interrupted. Finished results are kept, and no partial one is left.")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
    except OSError as error:
        _complain(f"{error.filename or 'a file'}: {error.strerror or error}. Check the path and the disk.")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 1


def _parser() -> argparse.ArgumentParser:
    import nexdenoise

    parser = _Parser(prog="nexdenoise", description="Remove noise from 3D MRI. For research; not a medical device.")
    parser.add_argument("--version", action="version", version=f"nexdenoise {nexdenoise.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    denoise = _add_command(commands, "denoise", "denoise one scan, or every scan in a folder", _denoise)
    add = denoise.add_argument
    add("--output", type=_path, required=True, metavar="PATH", help="a .nii, .nii.gz, .nrrd or .mha file, or a folder")
    add("--model", metavar="NAME_OR_FILE", help="'paper' or your own weights (default: the best shipped model)")
    add("--complex", action="store_true", help="write complex64 NIfTI instead of the magnitude")
    add("--strength", type=_strength, default=1.0, metavar="S", help="0 is the aligned average, 1 (default) denoised")
    add("--format", help="nifti, dicom, nrrd or metaimage, for a folder (default: the input's; nifti for PAR/REC)")
    add("--device", metavar="D", help="such as cpu or cuda:0 (default: a GPU if there is one)")
    add("--overwrite", action="store_true", help="replace existing results; inputs are never replaced")
    _add_input_arguments(denoise)

    _add_input_arguments(_add_command(commands, "inspect", "list the scans found, and what is passed over", _inspect))

    demo = _add_command(commands, "demo", "simulate a knee, denoise it and draw the result", _demo)
    demo.add_argument("--output", type=_path, required=True, metavar="DIR", help="the folder for images and picture")
    demo.add_argument("--overwrite", action="store_true", help="replace an earlier demo")
    return parser


def _add_command(commands: Any, name: str, summary: str, run: Any) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
    command.set_defaults(run=run)
    return command


def _add_input_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "inputs",
        type=_path,
        nargs="+",
        metavar="INPUT",
        help="folders of scans, or the repeats and parts of one scan: DICOM, PAR/REC, NIfTI, NRRD or MetaImage",
    )
    add = command.add_argument_group("what the inputs are").add_argument
    files: dict[str, Any] = {"type": _path, "nargs": "+", "action": "extend", "default": [], "metavar": "FILE"}
    add("--each", action="store_true", help="a series, not repeats: denoise every volume on its own")
    add("--as-repeats", action="store_true", help="all the series or files found are repeats of one scan")
    add("--phase", **files, help="the inputs are magnitudes, and these their phases, in the same order")
    add("--imaginary", **files, help="the inputs are real parts, and these their imaginary parts, in the same order")
    add("--phase-units", metavar="UNITS", help="radians, milliradians, degrees, signed-4096 or unsigned-4096")
    add("--ignore-phase", action="store_true", help="use the magnitude images alone")


def _path(text: str) -> Path:
    if not text:  # an unset shell variable, which Path would take for the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def _strength(text: str) -> float:
    try:
        strength = float(text)
    except ValueError:
        strength = math.nan
    if not 0 <= strength <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, such as 0.5, not {text!r}")
    return strength


def _import_nibabel_alone() -> None:
    """nibabel would import pydicom and all its decoders, for a NIfTI extension that is never read here."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("nibabel")
        finally:
            del sys.modules["pydicom"]


def _read_options(arguments: argparse.Namespace) -> "ReadOptions":
    from nexdenoise.io import ReadOptions

    return ReadOptions(
        phase=tuple(arguments.phase),
        imaginary=tuple(arguments.imaginary),
        phase_units=arguments.phase_units,
        ignore_phase=arguments.ignore_phase,
        as_repeats=arguments.as_repeats,
        each=arguments.each,
    )


def _denoise(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from nexdenoise.batch import denoise_files

    def make_denoiser() -> "ScanDenoiser":
        from nexdenoise.inference import load_pipeline

        return load_pipeline(arguments.model, arguments.device, arguments.strength, arguments.complex, arguments.each)

    # disable=None draws the bar on a terminal only.
    with tqdm(total=1, disable=None, leave=False, bar_format="{desc}{percentage:3.0f}%|{bar}| {elapsed}") as bar:

        def show_progress(progress: "Progress") -> None:
            bar.n = (progress.scan + progress.fraction) / progress.scans
            bar.set_description(f"Scan {progress.scan + 1} of {progress.scans}")

        def show_result(result: "Result") -> None:
            if result.is_new:
                bar.write(f"{result.scan.name}: read {result.scan.description}; wrote {result.path}")
            else:
                bar.write(f"{result.scan.name}: already done; kept {result.path}")

        summary = denoise_files(
            arguments.inputs,
            arguments.output,
            make_denoiser,
            format=arguments.format,
            overwrite=arguments.overwrite,
            read_options=_read_options(arguments),
            complex_output=arguments.complex,
            on_progress=show_progress,
            on_result=show_result,
        )
    _show_summary(summary)
    return 1 if summary.refused else 0


def _show_summary(summary: "Summary") -> None:
    for path, reason in summary.unused_images:
        print(f"Not used: {reason} ({path})")
    if len(summary.results) + len(summary.refused) > 1:
        written = sum(result.is_new for result in summary.results)
        print(f"{written} written, {len(summary.results) - written} already done, {len(summary.refused)} refused")
    sys.stdout.flush()
    for refused in summary.refused:
        _complain(refused.refusal)


def _inspect(arguments: argparse.Namespace) -> int:
    from nibabel.orientations import aff2axcodes

    from nexdenoise.io import find_scans

    survey = find_scans(arguments.inputs, _read_options(arguments))
    for scan in survey.scans:
        origin = ", ".join(f"{value + 0:.1f}" for value in scan.affine[:3, 3])
        print(f"{scan.name}: {scan.description}")
        print(f"    axes towards {''.join(aff2axcodes(scan.affine))}, first voxel at ({origin}) mm in RAS")
        print(f"    {scan.format}: {scan.sources[0]}{_and_more(len(scan.sources) - 1)}")
    by_reason = defaultdict(list)
    for path, reason in survey.passed_over:
        by_reason[reason].append(path)
    for reason, paths in by_reason.items():
        print(
            f"Passed over, {reason}: {', '.join(map(str, paths[:_MOST_LISTED]))}{_and_more(len(paths) - _MOST_LISTED)}"
        )
    sys.stdout.flush()
    for refused in survey.refused:
        _complain(refused.refusal)
    survey.require_scans()
    return 1 if survey.refused else 0


def _and_more(count: int) -> str:
    return f" and {count} more file{'s' * (count > 1)}" if count > 0 else ""


def _demo(arguments: argparse.Namespace) -> int:
    from nexdenoise.demo import run_demo

    result = run_demo(arguments.output, arguments.overwrite)
    print(f"PSNR before: {result.psnr_before:.1f} dB, after: {result.psnr_after:.1f} dB. See {result.picture}")
    return 0


def _complain(message: object) -> None:
    print(f"nexdenoise: {message}", file=sys.stderr)

"""The `nexdenoise` command: arguments in, messages out. Each command imports what it needs, so help is instant."""

import argparse
import io
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING

from nexdenoise.cli.arguments import make_parser
from nexdenoise.cli.startup import import_inference, import_without, prepare_memory
from nexdenoise.errors import Refusal
from nexdenoise.options import Options

if TYPE_CHECKING:
    from nexdenoise.batch import FinishedScan, Progress, Summary
    from nexdenoise.findings import RepeatChange
    from nexdenoise.inference import Pipeline
    from nexdenoise.io import FoundScan, Refused

_MOST_LISTED = 5  # files passed over for one reason
_LEAST_LEFT_OUT = 0.0005  # of the voxels; the sidecar gives smaller shares too


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's, and return its exit status."""
    started = time.monotonic()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a file's name need not be printable
    arguments = make_parser().parse_args(argv, argparse.Namespace(started=started))
    run = {"denoise": _denoise, "inspect": _inspect, "demo": _demo, "finetune": _finetune}[arguments.command]
    # Treat SIGTERM as Ctrl-C, so that partial files are removed.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        import_without("nibabel", ["pydicom"])  # it would load every DICOM decoder, for an extension never read here
        status = run(arguments)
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


def _options(arguments: argparse.Namespace) -> Options:
    given = {field.name: getattr(arguments, field.name) for field in fields(Options) if field.name in arguments}
    given.update(phase=tuple(arguments.phase), imaginary=tuple(arguments.imaginary))
    return Options(**given)


def _load_pipeline(options: Options) -> "Pipeline":
    import_inference()
    from nexdenoise.inference import pipeline_for

    return pipeline_for(options)


def _prepare_memory(has_workers: bool, scans: "Sequence[FoundScan]") -> None:
    from nexdenoise.batch.one_scan import memory_needed
    from nexdenoise.memory import BYTES_AT_LEAST, free_bytes

    needed = max(map(memory_needed, scans), default=0)
    prepare_memory(needed - BYTES_AT_LEAST, spare_bytes=0 if has_workers else (free_bytes() - needed) // 2)


def _denoise(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from nexdenoise.batch import denoise_files

    # disable=None draws the bar on a terminal only.
    with tqdm(total=1, disable=None, leave=False, bar_format="{desc}{percentage:3.0f}%|{bar}| {elapsed}") as bar:

        def show_progress(progress: "Progress") -> None:
            bar.n = (progress.scan + progress.fraction) / progress.scans
            bar.set_description(f"Scan {progress.scan + 1} of {progress.scans}")

        summary = denoise_files(
            arguments.inputs,
            arguments.output,
            _options(arguments),
            load=_load_pipeline,
            format=arguments.format,
            overwrite=arguments.overwrite,
            noise_map=arguments.noise_map,
            report=arguments.report,
            jobs=arguments.jobs,
            scheduler=arguments.scheduler,
            on_start=partial(_prepare_memory, arguments.jobs > 1 or arguments.scheduler is not None),
            on_progress=show_progress,
            on_result=lambda result: bar.write(result_line(result)),
        )
    return show_summary(summary)


def result_line(result: "FinishedScan") -> str:
    """One line on a scan: what was read, what was found in it, and which files were written or kept."""
    done = f"read {result.scan.description}" if result.written else "already done"
    files = {"wrote": result.written, "kept": result.kept}
    lists = [f"{verb} {', '.join(map(str, paths))}" for verb, paths in files.items() if paths]
    findings = result.findings
    sigma = [f"noise σ = {findings.noise.sigma_text}"] if findings.noise else []
    return f"{result.scan.name}: {'; '.join([done, *_changes(findings.changes), *sigma, *findings.phrases(), *lists])}"


def _changes(changes: "Sequence[RepeatChange]") -> list[str]:
    moved = [
        f"repeat {one.number} by {one.millimetres:.2f} mm and {one.degrees:.1f}°" for one in changes if one.millimetres
    ]
    if not changes:
        return []
    worst = max(changes, key=lambda one: one.left_out)
    left_out = [f"left out: up to {worst.left_out:.1%} of a repeat (number {worst.number})"]
    return [f"moved: {', '.join(moved)}" if moved else "no motion", *left_out * (worst.left_out >= _LEAST_LEFT_OUT)]


def show_summary(summary: "Summary") -> int:
    """Print the images that were not used, the counts and the refusals. Returns the exit status."""
    for path, reason in summary.unused_images:
        print(f"Not used: {reason} ({path})")
    if len(summary.results) + len(summary.refused) > 1:
        written = sum(bool(result.written) for result in summary.results)
        print(f"{written} written, {len(summary.results) - written} already done, {len(summary.refused)} refused")
    return _show_refusals(summary.refused)


def _show_refusals(refused: "Sequence[Refused]") -> int:
    sys.stdout.flush()
    for one in refused:
        _complain(one.refusal)
    return 1 if refused else 0


def _inspect(arguments: argparse.Namespace) -> int:
    from nibabel.orientations import aff2axcodes

    from nexdenoise.io import find_scans

    survey = find_scans(arguments.inputs, _options(arguments))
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
    status = _show_refusals(survey.refused)
    survey.require_scans()
    return status


def _and_more(count: int) -> str:
    return f" and {count} more file{'s' * (count > 1)}" if count > 0 else ""


def _demo(arguments: argparse.Namespace) -> int:
    from nexdenoise.cli.demo import run_demo

    run_demo(arguments.output, arguments.overwrite)
    return 0


def _finetune(arguments: argparse.Namespace) -> int:
    from nexdenoise.training.finetuning.inputs import scans_to_learn_from

    output, minutes, started = arguments.output, arguments.minutes, arguments.started
    scans = scans_to_learn_from(arguments.inputs, output, minutes, arguments.overwrite, _options(arguments))

    from nexdenoise.training.finetuning.run import finetune

    finetune(scans, output, minutes, started, arguments.model, arguments.device)
    return 0


def _complain(message: object) -> None:
    print(f"nexdenoise: {message}", file=sys.stderr)

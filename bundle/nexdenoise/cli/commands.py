"""The `nexdenoise` command: arguments in, messages out. Each command imports what it needs, so help is instant."""

import argparse
import io
import logging
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING

from nexdenoise.cli.arguments import make_parser
from nexdenoise.cli.startup import import_inference, import_without
from nexdenoise.errors import Refusal
from nexdenoise.options import Options

if TYPE_CHECKING:
    from nexdenoise.batch import FinishedScan, Progress, Summary
    from nexdenoise.findings import RepeatChange
    from nexdenoise.inference import Pipeline

_MOST_LISTED = 5  # files passed over for one reason
_LEAST_LEFT_OUT = 0.0005  # of the voxels; the sidecar gives smaller shares too
_BAR = "{desc}{percentage:3.0f}%|{bar}| {elapsed}"


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a file's name need not be printable
    arguments = make_parser().parse_args(argv, argparse.Namespace(started=started))
    run = {"denoise": _denoise, "inspect": _inspect, "demo": _demo, "finetune": _finetune}[arguments.command]
    # Treat a polite kill as Ctrl-C, so that partial files are removed.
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


def _denoise(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from nexdenoise.batch import denoise_files

    # disable=None draws the bar on a terminal only.
    with tqdm(total=1, disable=None, leave=False, bar_format=_BAR) as bar:

        def show_progress(progress: "Progress") -> None:
            bar.n = (progress.scan + progress.fraction) / progress.scans
            bar.set_description(f"Scan {progress.scan + 1} of {progress.scans}")

        def show_result(result: "FinishedScan") -> None:
            done = f"read {result.scan.description}" if result.written else "already done"
            files = {"wrote": result.written, "kept": result.kept}
            lists = [f"{verb} {', '.join(map(str, paths))}" for verb, paths in files.items() if paths]
            findings = result.findings
            sigma = [f"noise σ = {findings.noise.sigma_text}"] if findings.noise else []
            found = [*_changes(findings.changes), *sigma, *findings.phrases()]
            bar.write(f"{result.scan.name}: {'; '.join([done, *found, *lists])}")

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
            on_progress=show_progress,
            on_result=show_result,
        )
    _show_summary(summary)
    return 1 if summary.refused else 0


def _changes(changes: "Sequence[RepeatChange]") -> list[str]:
    moved = [
        f"repeat {one.number} by {one.millimetres:.2f} mm and {one.degrees:.1f}°" for one in changes if one.millimetres
    ]
    if not changes:
        return []
    worst = max(changes, key=lambda one: one.left_out)
    left_out = [f"left out: up to {worst.left_out:.1%} of a repeat (number {worst.number})"]
    return [f"moved: {', '.join(moved)}" if moved else "no motion", *left_out * (worst.left_out >= _LEAST_LEFT_OUT)]


def _show_summary(summary: "Summary") -> None:
    for path, reason in summary.unused_images:
        print(f"Not used: {reason} ({path})")
    if len(summary.results) + len(summary.refused) > 1:
        written = sum(bool(result.written) for result in summary.results)
        print(f"{written} written, {len(summary.results) - written} already done, {len(summary.refused)} refused")
    sys.stdout.flush()
    for refused in summary.refused:
        _complain(refused.refusal)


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
    sys.stdout.flush()
    for refused in survey.refused:
        _complain(refused.refusal)
    survey.require_scans()
    return 1 if survey.refused else 0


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
    with _clock(started, 60 * minutes) as show:
        from nexdenoise.training.finetuning.judge import Outcome
        from nexdenoise.training.finetuning.run import finetune

        # The outcome is logged for the bundle's users; here it goes to standard output, once.
        with _log_shown(show, lambda record: not any(isinstance(value, Outcome) for value in record.args or ())):
            outcome = finetune(scans, output, minutes, started, arguments.model, arguments.device)
    print(f"{outcome}\nWrote {output}")
    return 0


@contextmanager
def _clock(started: float, seconds: float) -> Iterator[Callable[[str], None]]:
    """On a terminal, a bar of the time spent. Gives a function that writes a line above it."""
    from tqdm import tqdm

    finished = threading.Event()
    with tqdm(desc="Fine-tuning: ", total=1, disable=None, leave=False, bar_format=_BAR) as bar:

        def tick() -> None:
            while not finished.wait(min(1, seconds / 100)):
                bar.n = min(1, (time.monotonic() - started) / seconds)
                bar.refresh()

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield lambda line: bar.write(line, file=sys.stderr)
        finally:
            finished.set()
            ticker.join()


@contextmanager
def _log_shown(show: Callable[[str], None], is_wanted: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    class Shown(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if is_wanted(record):
                show(record.getMessage())

    logger, handler = logging.getLogger("nexdenoise"), Shown()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def _complain(message: object) -> None:
    print(f"nexdenoise: {message}", file=sys.stderr)

"""One scan, from its files to the files of its result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nexdenoise.batch.extras import NoiseMaps, Reports
from nexdenoise.errors import Refusal
from nexdenoise.findings import NO_FINDINGS, Findings
from nexdenoise.io import (
    Destinations,
    FoundScan,
    Output,
    check_apart,
    claimed,
    digest_of_files,
    reading,
    unwritable,
    write_image,
)
from nexdenoise.memory import free_bytes, needed_bytes
from nexdenoise.scan import GROUP_SIZE, MAX_REPEATS

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline

Extra = NoiseMaps | Reports


class FinishedScan(NamedTuple):
    scan: FoundScan
    path: Path
    is_new: bool  # False where an earlier run had already made it
    written: tuple[Path, ...]  # by this run, among the result, its noise map and its report
    kept: tuple[Path, ...]
    findings: Findings  # if this run denoised it


def denoise_scan(
    found: FoundScan,
    destinations: Destinations,
    extras: Sequence[Extra],
    get_pipeline: Callable[[], "Pipeline"],
    progress: Callable[[int, int], None],
) -> FinishedScan:
    """Make those of the scan's files that are not there yet."""
    paths: dict[Output, Path] = {output: output.path_for(found) for output in (destinations, *extras)}
    check_apart(paths)
    with claimed(*paths.values(), option=destinations.option):  # another run may be making them right now
        for output, path in paths.items():
            output.check_free(path)
        kept = {output: path for output, path in paths.items() if path.exists() and not output.overwrite}
        due = {output: path for output, path in paths.items() if output not in kept}
        if due:
            _check_size(found)
        origin = _origin(found, with_checksum=not all(output.is_one_file for output in paths))
        for output, path in kept.items():
            output.check_up_to_date(path, origin, lambda: get_pipeline().provenance)
        due_extras = {extra: due[extra] for extra in extras if extra in due}
        findings = (
            _make(found, get_pipeline, due.get(destinations), due_extras, origin, progress) if due else NO_FINDINGS
        )
    written = tuple(due.values())
    return FinishedScan(found, paths[destinations], destinations in due, written, tuple(kept.values()), findings)


def _make(
    found: FoundScan,
    get_pipeline: Callable[[], "Pipeline"],
    result: Path | None,
    extras: Mapping[Extra, Path],
    origin: Mapping[str, Any],
    progress: Callable[[int, int], None],
) -> Findings:
    """Read, denoise and write. The extras keep hidden names until the result is written, so it is all files or none."""
    scan = next(found.load_groups(1)) if found.is_long else found.load()
    source, pipeline = found if found.is_long else scan, get_pipeline()
    try:
        if extras:
            from nexdenoise.assessment.assess import assess

            assessment = assess(pipeline, source, any(extra.shows_gain for extra in extras), progress)
        image, findings = (assessment.image, assessment.findings) if extras else pipeline.denoise(source, progress)
    except Refusal as refusal:
        named = any(str(refusal).startswith(str(path)) for path in found.sources)
        raise Refusal(str(refusal) if named else f"{found.sources[0]}: {refusal}") from None
    provenance = {**pipeline.provenance, **origin}
    with ExitStack() as renames:
        for extra, path in extras.items():
            try:
                extra.stage(renames, path, scan, assessment, provenance)
            except OSError as error:
                raise unwritable(path, error, extra.option) from error
        if result is not None:
            write_image(scan, image, result, provenance | findings.record())
    return findings


def _check_size(found: FoundScan) -> None:
    if found.is_long and not found.options.as_repeats:
        raise Refusal(
            f"{found.sources[0]}: {found.repeat_count} volumes, and over {MAX_REPEATS} are seldom repeats. "
            "Give --as-repeats if they are, or --each to denoise every volume on its own."
        )
    (x, y, z), held = found.shape, GROUP_SIZE if found.is_long else found.repeat_count
    needed, free = needed_bytes(x * y * z, held, found.is_complex, found.options.each), free_bytes()
    if needed > free:
        raise Refusal(
            f"{found.sources[0]}: not enough memory. {found.description} need at least {needed / 2**30:.1f} GiB, and "
            f"{free / 2**30:.1f} GiB are free. Crop the scan, or free some memory."
        )


def _origin(scan: FoundScan, with_checksum: bool) -> dict[str, Any]:
    """What the sidecar says of the input. It names no file, as file names can hold patient details."""
    origin = {
        "format": scan.format,
        "components": [str(component) for component in scan.components],
        "volumes": scan.repeat_count,
        "phase_units": scan.options.phase_units,
    }
    if with_checksum:  # only a folder run is ever resumed
        with reading(scan.sources[0], "an image"):
            origin["sha256"] = digest_of_files(scan.sources + scan.sidecars)
    return {"input": origin}

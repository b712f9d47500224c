"""One scan, from its files to the files of its result."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nexdenoise.batch.extras import NoiseMaps, Reports
from nexdenoise.errors import Refusal
from nexdenoise.findings import NO_FINDINGS, Findings
from nexdenoise.io import (
    Destinations,
    FoundScan,
    Target,
    check_apart,
    claimed,
    digest_of_files,
    reading,
    staged_image,
    unwritable,
)
from nexdenoise.memory import free_bytes, needed_bytes
from nexdenoise.scan import GROUP_SIZE, MAX_REPEATS

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline

_WORTH_READING_AGAIN = 2**29  # bytes
Extra = NoiseMaps | Reports


class FinishedScan(NamedTuple):
    scan: FoundScan
    path: Path  # of its first result
    is_new: bool  # False where an earlier run had already made it
    written: tuple[Path, ...]  # by this run, among the results, their noise maps and the report
    kept: tuple[Path, ...]
    findings: Findings  # if this run denoised it
    results: tuple[Path, ...] = ()  # several where each echo or inversion time has its own


def denoise_scan(
    found: FoundScan,
    destinations: Destinations,
    extras: Sequence[Extra],
    get_pipeline: Callable[[], "Pipeline"],
    progress: Callable[[int, int], None],
) -> FinishedScan:
    """Make those of the scan's files that are not there yet."""
    targets = [target for output in (destinations, *extras) for target in output.targets(found)]
    check_apart(targets)
    with claimed(*(target.path for target in targets), option=destinations.option):  # another run may be making them
        for output, scan, path in targets:
            output.check_free(path, scan)
        kept = [target for target in targets if target.path.exists() and not target.output.overwrite]
        due = [target for target in targets if target not in kept]
        if due:
            _check_size(found)
        origin = _origin(found, with_checksum=not all(target.output.is_one_file for target in targets))
        for output, _, path in kept:
            output.check_up_to_date(path, origin, lambda: get_pipeline().provenance)
        findings = _make(found, destinations, get_pipeline, due, origin, progress) if due else NO_FINDINGS
    with _naming_failures(destinations.output, destinations.option):
        destinations.describe(found, extras, lambda: get_pipeline().provenance)
    new = [target for target in due if target.output is destinations]
    for remark in dict.fromkeys(remark for target in new for remark in destinations.remarks(target.scan)):
        logging.getLogger(__name__).warning("%s: %s", found.name, remark)
    written, unchanged = (tuple(target.path for target in some) for some in (due, kept))
    results = tuple(target.path for target in targets if target.output is destinations)
    return FinishedScan(found, results[0], bool(new), written, unchanged, findings, results)


def _make(
    found: FoundScan,
    destinations: Destinations,
    get_pipeline: Callable[[], "Pipeline"],
    targets: Sequence[Target],
    origin: Mapping[str, Any],
    progress: Callable[[int, int], None],
) -> Findings:
    """Read, denoise and write. All files keep hidden names until the last is written, so it is all of them or none."""
    scan = next(found.load_groups(1)) if found.is_long else found.load()
    fields = {target.scan: destinations.fields(target.scan) for target in targets if target.output is destinations}
    source, pipeline = found if found.is_long else scan, get_pipeline()
    extras = [target.output for target in targets if isinstance(target.output, Extra)]
    if scan.repeats.nbytes > _WORTH_READING_AGAIN and not extras:  # the pipeline lets go of what it reads itself
        source, scan = found, replace(scan, repeats=np.broadcast_to(scan.repeats.dtype.type(0), scan.repeats.shape))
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
        for output, member, path in reversed(targets):  # so the results land first
            part, volumes = found.part_of(scan, member)
            at = volumes if image.ndim == 4 else ...
            renames.enter_context(_naming_failures(path, output.option))
            if isinstance(output, Extra):
                output.stage(renames, path, part, assessment, at, provenance)
            else:
                record = provenance | findings.record() | fields[member]
                renames.enter_context(staged_image(part, image[at], path, record, copied=destinations.copied(member)))
    return findings


@contextmanager
def _naming_failures(path: Path, option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error, option) from error


def _check_size(found: FoundScan) -> None:
    if found.is_long and not found.options.as_repeats:
        raise Refusal(
            f"{found.sources[0]}: {found.repeat_count} volumes, and over {MAX_REPEATS} are seldom repeats. "
            "Give --as-repeats if they are; if they differ, --series or --each."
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
        **({"series": str(scan.kind), "contrasts": scan.result_volumes} if scan.kind else {}),
        "phase_units": scan.options.phase_units,
    }
    if with_checksum:  # only a folder run is ever resumed
        with reading(scan.sources[0], "an image"):
            origin["sha256"] = digest_of_files(scan.sources + scan.sidecars)
    return {"input": origin}

"""Read, denoise and write one scan."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nexdenoise.batch.extras import Extra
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
from nexdenoise.scan import GROUP_SIZE, MAX_REPEATS, Scan

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline

_LARGE_SCAN_BYTES = 2**29
_AXIS_FIELDS = ("PhaseEncodingDirection", "SliceEncodingDirection", "SliceTiming")


class FinishedScan(NamedTuple):
    """A scan whose files are all there."""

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
    reads_ahead: bool,
) -> Generator[FinishedScan | None, None, None]:
    """Make those of the scan's files that are missing, in four steps: read ahead, read, denoise and write.

    Each step ends at a `yield`, so that the caller can choose its thread. The last yields the FinishedScan.
    """
    targets = [target for output in (destinations, *extras) for target in output.targets(found)]
    check_apart(targets)
    origin, loaded = None, None
    with suppress(Exception):  # the next step meets it again, after the checks that come first
        if reads_ahead and _missing(targets):
            _check_size(found)
            origin, loaded = _origin(found, targets), _read(found, extras)
    yield None
    with claimed(*(target.path for target in targets), option=destinations.option):  # another run may be making them
        for output, member, path in targets:
            output.check_free(path, member)
        due, findings = _missing(targets), NO_FINDINGS
        kept = [target for target in targets if target not in due]
        if due and not loaded:
            _check_size(found)
        origin = origin or _origin(found, targets)
        for output, _, path in kept:
            output.check_up_to_date(path, origin, lambda: get_pipeline().provenance)
        if due:
            loaded = loaded or _read(found, extras)
            findings = yield from _make(found, *loaded, destinations, get_pipeline, due, origin, progress)
    with _naming_failures(destinations.output, destinations.option):
        destinations.describe(found, extras, lambda: get_pipeline().provenance)
    new = [target for target in due if target.output is destinations]
    for remark in dict.fromkeys(remark for target in new for remark in destinations.remarks(target.scan)):
        logging.getLogger(__name__).warning("%s: %s", found.name, remark)
    written, unchanged = (tuple(target.path for target in some) for some in (due, kept))
    results = tuple(target.path for target in targets if target.output is destinations)
    yield FinishedScan(found, results[0], bool(new), written, unchanged, findings, results)


def _missing(targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if target.output.overwrite or not target.path.exists()]


def _read(found: FoundScan, extras: Sequence[Extra]) -> tuple[Scan, Scan | FoundScan]:
    """The scan whose headers the results get, and the pipeline's input."""
    scan = next(found.load_groups(1)) if found.is_long else found.load()
    if scan.repeats.nbytes > _LARGE_SCAN_BYTES and not extras:  # the pipeline frees early what it reads itself
        return scan.without_voxels(), found
    return scan, found if found.is_long else scan


def _make(
    found: FoundScan,
    scan: Scan,
    source: Scan | FoundScan,
    destinations: Destinations,
    get_pipeline: Callable[[], "Pipeline"],
    targets: Sequence[Target],
    origin: Mapping[str, Any],
    progress: Callable[[int, int], None],
) -> Generator[None, None, Findings]:
    """Denoise, and write all of the files or none: they keep hidden names until the last is complete."""
    fields = {target.scan: destinations.fields(target.scan) for target in targets if target.output is destinations}
    pipeline = get_pipeline()
    extras = [target.output for target in targets if isinstance(target.output, Extra)]
    yield
    try:
        if extras:
            from nexdenoise.assessment.assess import assess

            assessment = assess(pipeline, source, any(extra.shows_gain for extra in extras), progress)
        image, findings = (assessment.image, assessment.findings) if extras else pipeline.denoise(source, progress)
    except Refusal as refusal:
        named = any(str(refusal).startswith(str(path)) for path in found.sources)
        raise Refusal(str(refusal) if named else f"{found.sources[0]}: {refusal}") from None
    provenance = {**pipeline.provenance, **origin}
    affine = scan.affine if findings.affine is None else findings.affine
    has_moved = image.shape[-3:] != scan.repeats.shape[1:] or not np.allclose(affine, scan.affine)
    if has_moved and (extras or any(target.path.suffix == "" for target in targets)):
        raise Refusal(f"{found.sources[0]}: a transform changed its grid. Write NIfTI, with no report or noise map.")
    yield
    with ExitStack() as renames:
        for output, member, path in reversed(targets):  # so the results are renamed first
            part, volumes = found.part_of(scan, member)
            if has_moved:  # by a transform in the user's config, so the scan's headers no longer hold
                blank = np.broadcast_to(np.float32(0), (len(part.repeats), *image.shape[-3:]))
                part = replace(part, repeats=blank, affine=affine, header=None)
                fields[member] = {key: value for key, value in fields[member].items() if key not in _AXIS_FIELDS}
            at = volumes if image.ndim == 4 else ...
            renames.enter_context(_naming_failures(path, output.option))
            if isinstance(output, Extra):
                renames.enter_context(output.staged(path, part, assessment, at, provenance))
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


def memory_needed(scan: FoundScan) -> int:
    """The least memory, in bytes, that denoising this scan takes."""
    (x, y, z), volumes = scan.shape, GROUP_SIZE if scan.is_long else scan.repeat_count
    return needed_bytes(x * y * z, volumes, scan.is_complex, scan.options.each)


def _check_size(found: FoundScan) -> None:
    if found.is_long and not found.options.as_repeats:
        raise Refusal(
            f"{found.sources[0]}: {found.repeat_count} volumes, and over {MAX_REPEATS} are seldom repeats. "
            "Give --as-repeats if they are; if they differ, --series or --each."
        )
    if (needed := memory_needed(found)) > (free := free_bytes()):
        raise Refusal(
            f"{found.sources[0]}: not enough memory. {found.description} need at least {needed / 2**30:.1f} GiB, and "
            f"{free / 2**30:.1f} GiB are free. Crop the scan, or free some memory."
        )


def _origin(scan: FoundScan, targets: Sequence[Target]) -> dict[str, Any]:
    """What the sidecar says of the input. It names no file, as file names can hold patient details."""
    origin = {
        "format": scan.format,
        "components": [str(component) for component in scan.components],
        "volumes": scan.repeat_count,
        **({"series": str(scan.kind), "contrasts": scan.result_volumes} if scan.kind else {}),
        "phase_units": scan.options.phase_units,
    }
    if not all(target.output.is_one_file for target in targets):  # only a folder run is ever resumed
        with reading(scan.sources[0], "an image"):
            origin["sha256"] = digest_of_files(scan.sources + scan.sidecars)
    return {"input": origin}

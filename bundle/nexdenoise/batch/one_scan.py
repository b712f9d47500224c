"""Read, denoise and write one scan."""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nexdenoise.assessment.report.page import render_report
from nexdenoise.batch.existing import check_free, check_up_to_date
from nexdenoise.batch.run import Run
from nexdenoise.errors import Refusal
from nexdenoise.findings import NO_FINDINGS, Findings
from nexdenoise.io import (
    NOISE_MAP,
    REPORT,
    RESULT,
    FoundScan,
    Target,
    claimed,
    complete_derivative,
    digest_of_files,
    reading,
    staged,
    staged_image,
    writing_to,
)
from nexdenoise.memory import free_bytes, needed_bytes
from nexdenoise.scan import GROUP_SIZE, MAX_REPEATS, Scan

_LARGE_SCAN_BYTES = 2**29
_AXIS_FIELDS = {"PhaseEncodingDirection", "SliceEncodingDirection", "SliceTiming"}
_NOISE_CONTENT = "noise map: the standard deviation of one component of the repeats' average, in the image's units"


class FinishedScan(NamedTuple):
    """A scan whose files are all there."""

    scan: FoundScan
    path: Path  # of its first result
    is_new: bool  # False where an earlier run had already made it
    written: tuple[Path, ...]  # by this run, among the results, their noise maps and the report
    kept: tuple[Path, ...]
    findings: Findings  # if this run denoised it
    results: tuple[Path, ...] = ()  # several where each echo or inversion time has its own


class _Input(NamedTuple):
    """A scan that has been read."""

    origin: dict[str, Any]  # what the sidecars say of it
    scan: Scan  # whose headers the results get
    source: Scan | FoundScan  # for the pipeline


def denoise_scan(
    run: Run, found: FoundScan, progress: Callable[[int, int], None], reads_ahead: bool
) -> Generator[None, None, FinishedScan]:
    """Make those of the scan's files that are missing, in four steps: read ahead, read, denoise and write.

    A `yield` parts the steps, so that the caller can choose a thread for each.
    """
    destinations, given, findings = run.destinations, None, NO_FINDINGS
    targets = destinations.targets(found)
    with suppress(Exception):  # the next step meets it again, after the checks that come first
        if reads_ahead and _missing(run, targets):
            given = _read(run, found)
    yield
    with claimed(*(file for target in targets for file in target.files), option=RESULT):  # against other runs
        for target in targets:
            check_free(target, run)
        due = _missing(run, targets)
        kept = [target for target in targets if target not in due]
        given = (given or _read(run, found)) if due else None
        check_up_to_date(kept, given.origin if given else _origin(run, found), run)
        if given:
            findings = yield from _make(run, found, given, due, progress)
    if destinations.is_derivative(found):
        output, version = destinations.paths[RESULT], run.pipeline.provenance["version"]
        with writing_to(output):
            complete_derivative(found, output, destinations.paths.values(), version, run.overwrite)
    new = [target for target in due if target.option == RESULT]
    for remark in dict.fromkeys(remark for target in new for remark in destinations.remarks(target.scan)):
        logging.getLogger(__name__).warning("%s: %s", found.name, remark)
    written, unchanged = (tuple(target.path for target in some) for some in (due, kept))
    results = tuple(target.path for target in targets if target.option == RESULT)
    return FinishedScan(found, results[0], bool(new), written, unchanged, findings, results)


def _missing(run: Run, targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if run.overwrite or not target.path.exists()]


def _read(run: Run, found: FoundScan) -> _Input:
    _check_size(found)
    origin = _origin(run, found)
    scan = next(found.load_groups(1)) if found.is_long else found.load()
    if scan.repeats.nbytes > _LARGE_SCAN_BYTES and run.destinations.paths.keys() == {RESULT}:
        return _Input(origin, scan.without_voxels(), found)  # the pipeline frees early what it reads itself
    return _Input(origin, scan, found if found.is_long else scan)


def _make(
    run: Run, found: FoundScan, given: _Input, targets: Sequence[Target], progress: Callable[[int, int], None]
) -> Generator[None, None, Findings]:
    """Denoise, and write all of the files or none: they keep hidden names until the last is complete."""
    fields = {target.scan: run.destinations.fields(target.scan) for target in targets if target.option == RESULT}
    pipeline, scan = run.pipeline, given.scan
    extras = {target.option for target in targets} - {RESULT}
    yield
    try:
        if extras:
            from nexdenoise.assessment.assess import assess

            assessment = assess(pipeline, given.source, REPORT in extras, progress)
            image, findings = assessment.image, assessment.findings
        else:
            image, findings = pipeline.denoise(given.source, progress)
    except Refusal as refusal:
        named = any(str(refusal).startswith(str(path)) for path in found.sources)
        raise Refusal(str(refusal) if named else f"{found.sources[0]}: {refusal}") from None
    affine, dropped = scan.affine if findings.affine is None else findings.affine, set()
    if image.shape[-3:] != scan.repeats.shape[1:] or not np.allclose(affine, scan.affine):
        # A transform in the user's config did that, so the scan's headers no longer hold.
        if extras or any(target.path.suffix == "" for target in targets):
            remedy = "Write NIfTI, with no report or noise map."
            raise Refusal(f"{found.sources[0]}: a transform changed its grid. {remedy}")
        blank = np.broadcast_to(np.float32(0), (len(scan.repeats), *image.shape[-3:]))
        scan, dropped = replace(scan, repeats=blank, affine=affine, header=()), _AXIS_FIELDS
    provenance = pipeline.provenance | given.origin
    yield
    with ExitStack() as renames:
        for option, member, path, _ in reversed(targets):  # so the results are renamed first
            part, volumes = found.part_of(scan, member)
            at = volumes if image.ndim == 4 else ...
            renames.enter_context(writing_to(path, option))
            if option == REPORT:
                renames.enter_context(staged(path)).write_bytes(render_report(part, assessment, provenance))
            elif option == NOISE_MAP:
                record = {"content": _NOISE_CONTENT, **provenance}
                renames.enter_context(staged_image(part, assessment.noise_map[at], path, record, with_gradients=False))
            else:
                record = provenance | findings.record()
                record |= {key: value for key, value in fields[member].items() if key not in dropped}
                copied = run.destinations.copied(member)
                renames.enter_context(staged_image(part, image[at], path, record, copied=copied))
    return findings


def memory_needed(scan: FoundScan) -> int:
    """The least memory, in bytes, that denoising this scan takes."""
    (x, y, z), volumes = scan.shape, GROUP_SIZE if scan.is_long else scan.repeat_count
    return needed_bytes(x * y * z, volumes, scan.is_complex, scan.options.each, scan.kind is not None)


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


def _origin(run: Run, scan: FoundScan) -> dict[str, Any]:
    """What the sidecar says of the input. It names no file, as file names can hold patient details."""
    origin = {
        "format": scan.format,
        "components": [str(component) for component in scan.components],
        "volumes": scan.repeat_count,
        **({"series": str(scan.kind), "contrasts": scan.result_volumes} if scan.kind else {}),
        "phase_units": scan.options.phase_units,
    }
    if not all(map(run.destinations.is_one_file, run.destinations.paths)):  # only a folder run is ever resumed
        with reading(scan.sources[0], "an image"):
            origin["sha256"] = digest_of_files(scan.sources + scan.sidecars)
    return {"input": origin}

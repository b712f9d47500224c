"""Denoise every scan among some files and folders. The command, the bundle and the apps all call this."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nexdenoise.batch.in_process import Outcome, denoise_in_process
from nexdenoise.batch.one_scan import FinishedScan
from nexdenoise.batch.run import Run
from nexdenoise.batch.workers.coordinator import denoise_on_workers
from nexdenoise.batch.workers.local import LocalWorkers, plan_workers
from nexdenoise.errors import Refusal
from nexdenoise.io import NOISE_MAP, REPORT, RESULT, Destinations, FoundScan, PassedOver, Refused
from nexdenoise.options import Options

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline


class Progress(NamedTuple):
    """How far a run is. With several workers, their progress is summed as if they took turns."""

    scan: int  # counted from 0
    scans: int
    fraction: float  # of this scan


@dataclass
class Summary:
    """What a run made, refused and did not use."""

    results: list[FinishedScan] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    unused_images: list[PassedOver] = field(default_factory=list)  # users must be told: they may have meant these

    def raise_if_refused(self) -> None:
        if self.refused:
            raise Refusal("\n".join(str(refused.refusal) for refused in self.refused))


def _load(options: Options) -> "Pipeline":
    from nexdenoise.inference import pipeline_for

    return pipeline_for(options)


def denoise_files(
    inputs: Sequence[Path],
    output: Path,
    denoiser: "Pipeline | Options",
    *,
    format: str | None = None,
    overwrite: bool = False,
    noise_map: Path | None = None,
    report: Path | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    load: Callable[[Options], "Pipeline"] = _load,
    on_start: Callable[[list[FoundScan]], None] = lambda scans: None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    on_result: Callable[[FinishedScan], None] = lambda result: None,
) -> Summary:
    """Write one result for each scan, or keep the one that the same input, weights and options made before.

    Args:
        inputs: Files and folders of scans.
        output: A folder, or the file of a single scan. So are `noise_map` and `report`.
        denoiser: A pipeline, or the Options with which to call `load` once a scan has been read. Workers need Options.
        format, overwrite, jobs, scheduler: As the command's options of those names.
        on_start: Called with the scans that were found, before any is read.
        on_progress: Called often during the run.
        on_result: Called for each finished scan, in order. The thread that wrote the scan may call it.

    With a folder as `output`, a scan that fails is listed in the summary and the rest go on. Other refusals are raised.
    """
    if jobs < 1 or (jobs > 1 and scheduler is not None):
        raise Refusal(f"--jobs is {jobs}. Give 1 or more, or --scheduler in its place.")
    if (jobs > 1 or scheduler is not None) and not isinstance(denoiser, Options):
        raise Refusal("workers load their own pipeline. Give Options in place of a Pipeline.")
    if scheduler is not None and not importlib.util.find_spec("distributed"):
        raise Refusal("--scheduler needs the extra `cluster`. Install it with: pip install distributed")
    options, load = (denoiser, load) if isinstance(denoiser, Options) else (denoiser.options, lambda _: denoiser)
    if report is not None and options.each:
        raise Refusal(
            f"{report}: a report shows one denoising, and --each makes one for every volume. "
            "Leave out --report or --each."
        )
    named = {RESULT: output, NOISE_MAP: noise_map, REPORT: report}
    paths = {option: Path(path) for option, path in named.items() if path is not None}
    run = Run(tuple(inputs), Destinations(paths, format, options.complex_output), overwrite, options, load)
    scans, summary = run.survey.scans, Summary([], list(run.survey.refused), run.survey.unused_images)
    on_start(scans)

    def progress(index: int, fraction: float) -> None:
        on_progress(Progress(index, len(scans), fraction))

    def finish(scan: FoundScan, outcome: Outcome) -> None:
        if isinstance(outcome, FinishedScan):
            summary.results.append(outcome)
            on_result(outcome)
        elif run.destinations.is_one_file(RESULT):
            raise outcome
        else:
            summary.refused.append(Refused(scan.sources[0], outcome))

    if scans and scheduler is not None:
        from nexdenoise.batch.workers.cluster import ClusterWorkers

        denoise_on_workers(run, partial(ClusterWorkers, scheduler), progress, finish)
    elif scans and jobs > 1 and len(allotments := plan_workers(scans, options, jobs)) > 1:
        denoise_on_workers(run, partial(LocalWorkers, allotments), progress, finish)
    else:
        denoise_in_process(run, scans, progress, finish)
    return summary

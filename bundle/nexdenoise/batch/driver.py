"""Denoise every scan among some files and folders: the one driver behind every entrance that takes files."""

import importlib.util
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nexdenoise.batch.one_scan import FinishedScan
from nexdenoise.batch.run import Outcome, Request, Run
from nexdenoise.errors import Refusal
from nexdenoise.io import PassedOver, Refused
from nexdenoise.options import Options

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline


class Progress(NamedTuple):
    """With several workers, the shares of all scans are added up, as if they were done one by one."""

    scan: int  # counted from 0
    scans: int
    fraction: float  # of this scan


@dataclass
class Summary:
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
    on_progress: Callable[[Progress], None] = lambda progress: None,
    on_result: Callable[[FinishedScan], None] = lambda result: None,
) -> Summary:
    """Write one result for each scan, or keep the one that the same input, weights and options made before.

    Given only Options, it does not `load` their pipeline until a scan has been read, so bad input is refused at once.
    `noise_map` and `report` are each a file or a folder, like `output`.

    Scans are spread over up to `jobs` local workers, or over the Dask cluster at the address `scheduler`. Each worker
    calls `load` itself, so these two need Options.

    With a folder as `output`, a scan that fails is listed in the summary and the rest go on. Other refusals are raised.
    """
    options, load = (denoiser, load) if isinstance(denoiser, Options) else (denoiser.options, lambda _: denoiser)
    if uses_workers := jobs != 1 or scheduler is not None:
        _check_workers(denoiser, jobs, scheduler)
    run = Run(Request(tuple(inputs), Path(output), options, load, format, overwrite, noise_map, report))
    scans = run.survey.scans

    def progress(index: int, fraction: float) -> None:
        on_progress(Progress(index, len(scans), fraction))

    spread = _on_workers(run, jobs, scheduler, progress) if uses_workers and scans else None
    summary = Summary(refused=list(run.survey.refused), unused_images=run.survey.unused_images)
    with closing(spread or _one_by_one(run, progress)) as outcomes:
        for scan, outcome in zip(scans, outcomes, strict=True):
            if isinstance(outcome, FinishedScan):
                summary.results.append(outcome)
                on_result(outcome)
            elif run.destinations.is_one_file:
                raise outcome
            else:
                summary.refused.append(Refused(scan.sources[0], outcome))
    return summary


def _one_by_one(run: Run, progress: Callable[[int, float], None]) -> Generator[Outcome, None, None]:
    for index, scan in enumerate(run.survey.scans):
        yield run.attempt(scan, partial(progress, index))


def _check_workers(denoiser: "Pipeline | Options", jobs: int, scheduler: str | None) -> None:
    if jobs < 1 or (jobs > 1 and scheduler is not None):
        raise Refusal(f"--jobs is {jobs}. Give 1 or more, or --scheduler in its place.")
    if not isinstance(denoiser, Options):
        raise Refusal("workers load their own pipeline. Give Options in place of a Pipeline.")
    option, needed = (
        ("--jobs", ["distributed", "cryptography"]) if scheduler is None else ("--scheduler", ["distributed"])
    )
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        raise Refusal(f"{option} needs the extra `cluster`. Install it with: pip install {' '.join(missing)}")


def _on_workers(
    run: Run, jobs: int, scheduler: str | None, progress: Callable[[int, float], None]
) -> Generator[Outcome, None, None] | None:
    """None where only one local worker would have work and room."""
    from nexdenoise.batch.cluster.local import local_cluster, plan_workers
    from nexdenoise.batch.cluster.spread import existing_cluster, spread

    provenance = run.provenance()  # a bad model is refused here, before any worker starts
    if scheduler is not None:
        return spread(run, provenance, existing_cluster(scheduler), (), progress)
    seats = plan_workers(run.survey.scans, run.request.options, jobs)
    return spread(run, provenance, local_cluster(len(seats)), seats, progress) if len(seats) > 1 else None

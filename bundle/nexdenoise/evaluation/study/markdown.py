"""The study's tables as Markdown."""

from collections.abc import Sequence

from nexdenoise.evaluation.figures import PLANES
from nexdenoise.evaluation.study.costs import COUNTED_SIDE
from nexdenoise.evaluation.study.methods import BLIND_BM4D
from nexdenoise.evaluation.study.plan import ABLATION, OVERLAYS, PUBLISHED
from nexdenoise.evaluation.study.statistics import METRICS, SIGNIFICANT, Row
from nexdenoise.evaluation.tables import markdown_table


def scores_section(reference: str, scans: int, summary: list[Row], tests: list[Row]) -> str:
    subjects, compared = summary[0]["subjects"], len(tests) // len(METRICS)
    means = {(row["method"], row["metric"]): _mean_and_sd(row) for row in summary}
    leads = {(row["method"], row["metric"]): _lead_and_p(row) for row in tests}
    return "\n\n".join(
        [
            f"## Against the {reference}",
            f"Mean ± SD over subjects, n = {subjects}. The number of scans is {scans}; a subject's are averaged first. "
            "PSNR is in dB.",
            _by_method_and_metric(means),
            _order({row["method"]: row["mean"] for row in summary if row["metric"] == "psnr_3d"}),
            f"The gain of {PUBLISHED} over each method, with p of a two-sided t-test paired by subject, "
            f"n = {subjects}, times {compared} (Bonferroni). An asterisk marks p < {SIGNIFICANT}."
            + (" One subject allows no test." if subjects == 1 else ""),
            _by_method_and_metric(leads),
        ]
    )


def figures_section() -> str:
    pictures = [f"![{name}]({name}.png)" for name in ("noise_map", *PLANES)]
    return "\n\n".join(["## The first test scan", *pictures])


def costs_section(costs: Sequence[Row], batch: str, device: str) -> str:
    header = ["Network", "Parameters", "GFLOP", "Forward/backward, MiB", "Forward, s", "Forward and backward, s"]
    cells = ["{network}", "{parameters:,}", "{forward_gflop:.0f}", "{forward_backward_mib:.0f}"]
    cells += ["{forward_seconds:.3g}", "{forward_backward_seconds:.3g}"]
    return "\n\n".join(
        [
            "## Costs",
            f"FLOPs of one forward pass, and the memory that it keeps for the backward pass, are for one "
            f"{COUNTED_SIDE}³ patch in float32. Times are for a batch of {batch} on {device}.",
            markdown_table(header, *([cell.format(**row) for cell in cells] for row in costs)),
        ]
    )


def _order(psnr: dict[str, float]) -> str:
    networks = [network for network in OVERLAYS if network != ABLATION]
    claims = {
        f"{PUBLISHED} is the best of the four networks": max(networks, key=psnr.__getitem__) == PUBLISHED,
        "Separate repeats beat their average": psnr[PUBLISHED] > psnr[ABLATION],
    }
    if BLIND_BM4D in psnr:
        claims["Every network is above blind BM4D"] = min(map(psnr.__getitem__, networks)) > psnr[BLIND_BM4D]
    verdicts = [f"- {claim}: {'yes' if held else 'no'}." for claim, held in claims.items()]
    return "\n".join(["The paper's claims, by mean 3D PSNR alone:", "", *verdicts])


def _by_method_and_metric(cells: dict[tuple[str, str], str]) -> str:
    methods = dict.fromkeys(method for method, _ in cells)
    rows = ([method, *(cells[method, metric] for metric in METRICS)] for method in methods)
    return markdown_table(["Method", *METRICS.values()], *rows)


def _digits(row: Row) -> int:
    return 2 if row["metric"].startswith("psnr") else 4


def _mean_and_sd(row: Row) -> str:
    return " ± ".join(f"{row[key]:.{_digits(row)}f}" for key in ("mean", "sd") if row[key] is not None)


def _lead_and_p(row: Row) -> str:
    lead, p = f"{row['lead']:+.{_digits(row)}f}", row["p_bonferroni"]
    return lead if p is None else f"{lead} (p {p:.2g})" + r"\*" * int(p < SIGNIFICANT)

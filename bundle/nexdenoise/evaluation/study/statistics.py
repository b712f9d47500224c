"""Means and paired tests over subjects. Slices and scans of one subject are not independent, so they count once."""

import math
from collections import defaultdict
from statistics import fmean, stdev
from typing import Any

from scipy import stats

Row = dict[str, Any]
_PLANES = ("axial", "coronal", "sagittal")  # in the order of the tables' columns
METRICS = {f"{kind}_{plane}": f"{kind.upper()} {plane}" for kind in ("psnr", "ssim") for plane in _PLANES}
METRICS |= {"psnr_3d": "3D PSNR", "ms_ssim_3d": "3D MS-SSIM"}
SIGNIFICANT = 0.001


def by_subject(scores: list[Row], metric: str) -> dict[str, list[float]]:
    """From rows of `scores`, each method's mean `metric` for every subject, in the subjects' order."""
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in scores:
        values[row["method"]][row["subject"]].append(row[metric])
    return {method: [fmean(own[subject]) for subject in sorted(own)] for method, own in values.items()}


def summarise(scores: list[Row]) -> list[Row]:
    return [
        {"method": method, "metric": metric, "subjects": len(values), "mean": fmean(values), "sd": _spread(values)}
        for metric in METRICS
        for method, values in by_subject(scores, metric).items()
    ]


def paired_tests(scores: list[Row], against: str) -> list[Row]:
    """Two-sided t-tests of `against` and each other method. Bonferroni's factor is their number for one metric."""
    rows = []
    for metric in METRICS:
        others = by_subject(scores, metric)
        own = others.pop(against)
        for method, values in others.items():
            leads = [a - b for a, b in zip(own, values, strict=True)]
            t, p = stats.ttest_rel(own, values)[:2] if _spread(leads) else (None, None)
            row = {"method": method, "metric": metric, "paired_by": "subject", "n": len(leads), "lead": fmean(leads)}
            rows.append({**row, "t": t, "p": p, "p_bonferroni": None if p is None else min(1.0, p * len(others))})
    return rows


def _spread(values: list[float]) -> float | None:
    return stdev(values) if len(values) > 1 and all(map(math.isfinite, values)) else None

"""The test scans of an arm, with what each is scored against."""

from collections.abc import Iterable

from nexdenoise.evaluation.cases import make_case
from nexdenoise.evaluation.study.plan import Arm
from nexdenoise.inference.configs import build, read_config
from nexdenoise.physics.complex_parts import power
from nexdenoise.physics.filters import blur
from nexdenoise.steps import Steps
from nexdenoise.training.datasets import Item


def load_cases(arm: Arm, scans: Iterable[Item]) -> list[Item]:
    """The cases that configs/evaluate.json makes of `scans` for this kind of `arm`.

    In place of its label, each has (x, y, z) magnitudes as `references`, by name; figures show the first. Its
    (x, y, z) `sigma` is that of one component of the repeats' average: the true map, or as all the repeats show it.
    """
    overlays, overrides = (["evaluate_real_repeats"], {"resample": Steps()}) if arm.on_repeats else ([], {})
    parser = read_config("evaluate", *overlays, crop_size=arm.crop_size, **overrides)
    transform, cases = build(parser, "validate#dataset#transform"), []
    for scan in scans:
        case = make_case(scan, transform)
        repeats, label = case["image"].clone(), case.pop("label")[0].abs()  # a view would keep all the repeats
        if arm.on_repeats:
            others = case.pop("left_out")[0]
            references = {"mean of all repeats": label, "repeats left out": others.abs()}
            variance_of_difference = blur(power(repeats.mean(0) - others), 3.0, others != 0) / 2
            sigma = (variance_of_difference * (case["count"] - len(repeats)) / case["count"]).sqrt()
        else:
            references, sigma = {"clean volume": label}, case["sigma"][0]
        cases.append(case | {"image": repeats, "references": references, "sigma": sigma})
    return cases

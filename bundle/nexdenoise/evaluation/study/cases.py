"""The test scans of an arm, with what each is scored against."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nexdenoise.evaluation.cases import Cases, to_ras
from nexdenoise.evaluation.study.plan import Arm
from nexdenoise.inference.configs import build, read_config
from nexdenoise.physics.complex_parts import power
from nexdenoise.physics.filters import blur
from nexdenoise.steps import Steps
from nexdenoise.training.datasets import Item


@dataclass
class Case:
    """Volumes have the file's axes, and are scaled to about 1."""

    name: str
    subject: int  # counts from 1, so that no identifier reaches the results
    repeats: Tensor
    spacing: list[float]
    sigma: Tensor  # of one component of the repeats' average: the true map, or as all the repeats show it
    references: dict[str, Tensor]  # magnitudes; figures show the first
    orientation: Tensor

    def in_ras(self) -> "Case":
        return replace(
            self,
            repeats=to_ras(self.repeats, self.orientation),
            spacing=[self.spacing[axis] for axis in self.orientation[:, 0].argsort()],
            sigma=to_ras(self.sigma, self.orientation),
            references={key: to_ras(volume, self.orientation) for key, volume in self.references.items()},
            orientation=torch.tensor([[0, 1], [1, 1], [2, 1]]),
        )


def load_cases(arm: Arm, items: list[Item]) -> list[Case]:
    """The scans in `items`, as from `list_scans`, prepared as configs/evaluate.json does for this kind of `arm`."""
    overlays, overrides = (["evaluate_real_repeats"], {"resample": Steps()}) if arm.on_repeats else ([], {})
    parser = read_config("evaluate", *overlays, crop_size=arm.crop_size, **overrides)
    pairs = Cases(items, build(parser, "validate#dataset#transform"), also=["left_out" if arm.on_repeats else "sigma"])
    subjects = list(dict.fromkeys(item["subject"] for item in items))
    cases = []
    for index, item in enumerate(items):
        pair = pairs[index]
        repeats, label = pair["image"], pair["label"][0]
        if arm.on_repeats:
            left_out = pair["left_out"][0]
            references = {"mean of all repeats": label.abs(), "repeats left out": left_out.abs()}
            sigma = _sigma_of_average(repeats, left_out, item["image"].repeat_count - len(repeats))
        else:
            references, sigma = {"clean volume": label.abs()}, pair["sigma"][0]
        subject = subjects.index(item["subject"]) + 1
        spacing = pair["spacing"].tolist()
        cases.append(Case(item["name"], subject, repeats, spacing, sigma, references, pair["orientation"]))
    return cases


def _sigma_of_average(repeats: Tensor, left_out: Tensor, others: int) -> Tensor:
    variance_of_difference = blur(power(repeats.mean(0) - left_out), 3.0, left_out != 0) / 2
    return torch.sqrt(variance_of_difference * others / (others + len(repeats)))

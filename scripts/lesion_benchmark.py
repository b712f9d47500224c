"""Measure what the average, BM4D and the shipped models leave of small lesions. Prints Markdown tables."""

import argparse
import importlib
from statistics import fmean

import numpy as np
import torch

from nexdenoise.evaluation.anatomy import central_anatomy
from nexdenoise.evaluation.bm4d import MISSING, is_installed
from nexdenoise.evaluation.lesions import CONTRASTS, FALSE_ALARMS, SHAPES, LesionTrial, Method, Tally
from nexdenoise.evaluation.tables import markdown_table
from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan
from nexdenoise.simulation import fields
from nexdenoise.training.splits import list_scans

SIGMA = 0.06


def methods(models: list[str]) -> dict[str, Method]:
    def shipped(model: str) -> Method:
        pipeline = load_pipeline(model)
        return lambda repeats, _: pipeline(Scan(np.moveaxis(repeats, -1, 0), np.eye(4)))

    chosen: dict[str, Method] = {"average": lambda repeats, _: np.abs(repeats.mean(-1))}
    if is_installed():
        bm4d = importlib.import_module("bm4d").bm4d
        chosen["BM4D"] = lambda repeats, phasor: bm4d((repeats.mean(-1) * phasor.conj()).real, SIGMA).clip(0)
    else:
        print(MISSING, end="\n\n")
    return chosen | {model: shipped(model) for model in models}


def print_tables(tallies: dict[str, Tally]) -> None:
    def table(*rows: list[str]) -> None:
        print(markdown_table(*rows), end="\n\n")

    levels = " / ".join(map(str, CONTRASTS))
    for title, results in (("Contrast kept", "kept"), (f"Found at {FALSE_ALARMS:.0%} false alarms", "detected")):
        cells = {name: getattr(tally, results) for name, tally in tallies.items()}
        rows = [
            [shape, *(" / ".join(f"{100 * fmean(own[shape, c]):.0f}" for c in CONTRASTS) for own in cells.values())]
            for shape in SHAPES
        ]
        overall = [f"{100 * fmean(value for cell in own.values() for value in cell):.1f}" for own in cells.values()]
        table([f"{title}, %, at {levels} σ", *tallies], *rows, ["all", *overall])
    biases = [100 * np.array(tally.regional_bias) for tally in tallies.values()]
    table(
        [f"Bias of {len(biases[0])} regional means, %", *tallies],
        ["mean", *(f"{bias.mean():+.2f}" for bias in biases)],
        ["95th percentile of its size", *(f"{np.percentile(np.abs(bias), 95):.2f}" for bias in biases)],
        ["largest", *(f"{np.abs(bias).max():.2f}" for bias in biases)],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset_dir", help="clean scans, split as for training (default: knee phantoms)")
    parser.add_argument("--split", default="test")
    parser.add_argument("--draws", type=int, default=2, help="sets of lesions for each scan")
    parser.add_argument("--models", nargs="+", default=["default", "large", "paper"])
    arguments = parser.parse_args()
    trial, count = LesionTrial(methods(arguments.models), SIGMA), 0
    with fields.seeded(0):
        for item in list_scans(arguments.dataset_dir, arguments.split):
            clean = central_anatomy(item, 72**3)
            phasor = torch.polar(torch.ones(()), fields.smooth_field(clean.shape, 32))
            count += trial.add(clean.numpy(), phasor.numpy(), arguments.draws)
    print(f"{count} lesions\n")
    print_tables(trial.tallies)


if __name__ == "__main__":
    main()

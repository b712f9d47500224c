"""Repeat the paper's comparison: train every network, score the test subjects, and write tables and figures."""

import argparse
import logging
import sys
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.evaluation.study.plan import ARMS, RECIPES, Arm
from nexdenoise.evaluation.study.run import run_study
from nexdenoise.inference.devices import choose_device


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--dataset_dir", type=Path, required=True, help="scans, split by subject as for training")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/study"), help="run again to resume")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=["synthetic", "real"], help="what to train on")
    parser.add_argument(
        "--steps", nargs="+", type=positive, default=[500], help="for each network; or one for each arm"
    )
    parser.add_argument("--recipe", choices=RECIPES, default="short", help="paper needs a GPU and far more steps")
    parser.add_argument("--weights", type=Path, help="score the five networks in this folder, and train none")
    parser.add_argument("--also_test", type=Path, help="a file or folder with more real repeats to score")
    parser.add_argument("--crop_size", type=positive, default=168, help="of the test scans")
    for option in ("batch_size", "patch_size", "width"):
        parser.add_argument(f"--{option}", type=positive, help="instead of the recipe's or the network's")
    parser.add_argument("--seed", type=int, default=0, help="of the initial weights and the patches")
    parser.add_argument("--device", help="instead of the GPU, if there is one")
    given = parser.parse_args()
    steps = given.steps * len(given.arms) if len(given.steps) == 1 else given.steps
    if len(steps) != len(given.arms) or len(set(given.arms)) < len(given.arms):
        parser.error("name each arm once, and give --steps one number, or one for each arm")
    if (given.patch_size or 4) < 4:
        parser.error("--patch_size must be at least 4")
    if given.seed < 0:
        parser.error("--seed must not be negative")
    if given.weights and len(given.arms) > 1:
        parser.error("--weights are those of one arm. Name it, as in --arms synthetic")
    keys = ("recipe", "crop_size", "batch_size", "patch_size", "width", "seed", "weights")
    shared = {key: getattr(given, key) for key in keys}
    arms = [
        Arm(name, given.dataset_dir, given.output_dir / name, count, **shared)
        for name, count in zip(given.arms, steps, strict=True)
    ]
    logging.basicConfig(stream=sys.stdout, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("nexdenoise").setLevel(logging.INFO)
    try:
        pages = run_study(arms, choose_device(given.device), given.also_test)
    except Refusal as refusal:
        sys.exit(str(refusal))
    print("The results are in", ", ".join(map(str, pages)))


if __name__ == "__main__":
    main()

"""What one arm of the study is to do, and the checks that come before any training."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nexdenoise.errors import Refusal
from nexdenoise.evaluation.study.code import code_digest
from nexdenoise.inference.configs import read_config
from nexdenoise.io import atomic_path, digest_of_files
from nexdenoise.networks.weights import load_network
from nexdenoise.training.datasets import Item
from nexdenoise.training.memory import free_memory, largest_batch
from nexdenoise.training.splits import SPLITS, list_scans

INPUT_REPEATS = 2
PUBLISHED = "Multi-channel"
ABLATION = "Multi-channel on the average"
OVERLAYS: dict[str, tuple[str, ...]] = {
    "3D-DnCNN": ("train_dncnn",),
    "3D-EnsembleNet": ("train_ensemble",),
    "3D-Parallel-RicianNet": ("train_rician",),
    ABLATION: ("train_averaged",),
    PUBLISHED: (),
}
ARMS = {
    "synthetic": "Synthetic noise",
    "real": "Real repeats",
    "simulated": "The real-repeats arm on simulated 8-NEX scans",
}
# The batch, the patch's side, and the most steps between two validations.
RECIPES = {"paper": (8, 64, 900), "short": (4, 24, 100)}


@dataclass(frozen=True)
class Arm:
    """One kind of training data, a key of ARMS, and its settings. They are the options of scripts/study.py."""

    name: str
    dataset_dir: Path
    folder: Path
    steps: int
    recipe: str = "short"
    crop_size: int = 168
    batch_size: int | None = None
    patch_size: int | None = None
    width: int | None = None
    seed: int = 0
    weights: Path | None = None  # a folder of trained networks, which are then scored without any training

    @property
    def on_repeats(self) -> bool:
        return self.name != "synthetic"

    @property
    def cache(self) -> Path:
        """The folder of weights and denoised images. Each version of the code has its own."""
        return self.folder / "cache" / code_digest()

    @property
    def schedule(self) -> dict[str, int]:
        """As the training config names it. Epochs are of one length, so the steps may be rounded up."""
        batch_size, patch_size, longest_epoch = RECIPES[self.recipe]
        epochs = math.ceil(self.steps / longest_epoch)
        return {
            "epochs": epochs,
            "steps_per_epoch": math.ceil(self.steps / epochs),
            "batch_size": self.batch_size or batch_size,
            "patch_size": self.patch_size or patch_size,
            "seed": self.seed,
            **({"width": self.width} if self.width else {}),
        }

    def run_folder(self, network: str) -> Path:
        return self.cache / "networks" / _file_name(network)

    def weights_of(self, network: str) -> Path:
        if self.weights is None:
            return self.run_folder(network) / "model.pt"
        return self.weights / f"{_file_name(network)}.pt"

    def check(self, device: torch.device, also_tested: list[Item]) -> None:
        """Refuse data or a batch that the arm cannot use, and a folder that holds results of other settings."""
        if self.weights is not None:
            self._check_given_weights()
        splits = {split: list_scans(self.dataset_dir, split) for split in SPLITS}
        if self.name == "real":
            check_repeats([item for items in splits.values() for item in items])
        contents = {split: [_content(item) for item in items] for split, items in splits.items()}
        for item in (*splits["test"], *also_tested):
            if _content(item) in contents["train"] + contents["validation"]:
                raise Refusal(f"{item['name']}: this scan is also in the train or validation split. Test on others.")
        if self.weights is not None:
            return
        self._check_memory(device)
        settings: dict[str, Any] = {"recipe": self.recipe, "crop_size": self.crop_size, "width": None, **self.schedule}
        settings["steps"] = settings.pop("epochs") * settings.pop("steps_per_epoch")
        self._record(settings | {f"{split} scans": digests for split, digests in contents.items()})

    def _check_given_weights(self) -> None:
        for file in map(self.weights_of, OVERLAYS):
            if not file.is_file():
                raise Refusal(f"{file}: no such file. --weights needs one for each of the five networks.")
            load_network(file).check_input(INPUT_REPEATS, is_complex=True)

    def _check_memory(self, device: torch.device) -> None:
        wanted = self.schedule["batch_size"], self.schedule["patch_size"]
        widest = read_config("train", "train_rician", **self.schedule).get_parsed_content("fitted#width")
        if (fits := largest_batch(*wanted, widest, free_memory(device))) != wanted:
            raise Refusal(
                f"batches of {wanted[0]} × {wanted[1]}³ do not fit in the free memory for every network. "
                f"Use --batch_size {fits[0]} --patch_size {fits[1]}."
            )

    def _record(self, settings: dict[str, Any]) -> None:
        record = self.folder / "settings.json"
        if record.exists() and any(self.folder.rglob("checkpoint.pt")):
            earlier = json.loads(record.read_bytes())
            if changed := [key for key, value in settings.items() if earlier.get(key) != value]:
                raise Refusal(f"{self.folder}: that study differs in {changed[0]}. Choose another --output_dir.")
        with atomic_path(record) as partial:
            partial.write_text(json.dumps(settings, indent=2) + "\n")


def _file_name(network: str) -> str:
    return network.lower().replace(" ", "-")


def _content(item: Item) -> str:
    """A digest of the scan's files, since names can repeat and can change."""
    return digest_of_files(item["image"].sources)[:16]


def check_repeats(items: list[Item]) -> None:
    for item in items:
        scan = item["image"]
        if scan.repeat_count <= INPUT_REPEATS or not scan.is_complex:
            raise Refusal(
                f"{item['name']}: real repeats must be more than {INPUT_REPEATS} and complex, and this scan has "
                f"{scan.repeat_count} {'complex' if scan.is_complex else 'magnitude'}. "
                "Leave it out, or use --arms synthetic simulated."
            )

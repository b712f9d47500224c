"""Every method that the study compares, and a store of their results so that none is computed twice."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nexdenoise.evaluation import bm4d
from nexdenoise.evaluation.cases import PipelineInferer
from nexdenoise.evaluation.study.plan import OVERLAYS, Arm
from nexdenoise.inference import load_pipeline
from nexdenoise.io import atomic_path
from nexdenoise.training.datasets import Item

AVERAGE = "Average"
BLIND_BM4D = "BM4D, blind"
SHIPPED = {"Shipped `paper`": "paper", "Shipped default": "default", "Shipped `large`": "large"}
_log = logging.getLogger(__name__)


@dataclass
class Method:
    name: str
    denoise: Callable[[Item], Tensor]
    weights_sha256: str = ""

    def result(self, case: Item, store: Path) -> Tensor:
        """The denoised (x, y, z) magnitude, cached in the folder `store` under a digest of the method and the case."""
        digest = hashlib.sha256(f"{self.name} {self.weights_sha256} {case['spacing']}".encode())
        digest.update(case["image"].numpy().tobytes() + case["sigma"].numpy().tobytes())
        path = store / f"{digest.hexdigest()[:32]}.npy"
        if not path.exists():
            _log.info("Running %s.", self.name)
            with atomic_path(path) as partial:
                np.save(partial, self.denoise(case).numpy())
        return torch.from_numpy(np.load(path))


def all_methods(arm: Arm, device: torch.device) -> list[Method]:
    methods = [Method(AVERAGE, lambda case: case["image"].mean(0).abs())]
    if bm4d.is_installed():
        name, is_white = ("BM4D, measured noise", False) if arm.on_repeats else ("BM4D, true noise map", True)
        methods.append(Method(BLIND_BM4D, lambda case: bm4d.blind_bm4d(case["image"].mean(0).abs())))
        methods.append(Method(name, lambda case: bm4d.informed_bm4d(case["image"], case["sigma"], is_white)))
    models: dict[str, str | Path] = {network: arm.weights_of(network) for network in OVERLAYS}
    for name, model in (models | SHIPPED).items():
        pipeline = load_pipeline(model, str(device))
        methods.append(Method(name, PipelineInferer(pipeline), pipeline.provenance["weights_sha256"]))
    return methods

"""Training, evaluation and fine-tuning, from their configs and on the default device."""

import itertools
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from bundles import workflow, write_subjects
from ignite.engine import Events
from scans import acquire, knee
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from nexdenoise import denoise
from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import save_weights
from nexdenoise.training.finetuning import judge

from .simulated import is_on_gpu

TINY = {"width": 8, "patch_size": 12, "batch_size": 2, "epochs": 1, "validation_patches": 2}
SHORT = {"steps_per_epoch": 4, "patch_shapes": [[16, 16, 12]], "shape_phantoms": 0}
SHORT |= {"validation_shapes": [[16, 16, 12]], "initial_weights": ""}
RECIPES = {
    "paper": ((), 0),
    "real repeats": (("train_real_repeats",), 4),
    "default": (("train_short", "train_default"), 0),
    "noise level": (("train_short", "train_default", "train_noise_level"), 0),
}


def assert_learns_on_the_gpu(flow, network):
    weights = list(flow.parser.get_parsed_content(network).parameters())
    start = [weight.clone() for weight in weights]
    flow.run()
    assert all(weight.is_cuda for weight in weights)
    assert not all(map(torch.equal, weights, start))


def assert_usable_on_a_cpu(weights):
    assert all(weight.is_cpu for weight in torch.load(weights).values())
    assert np.isfinite(denoise(acquire(knee((16, 16, 8))), model=weights, device="cpu")).all()


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains(gpu, recipe, tmp_path):
    overlays, repeats = RECIPES[recipe]
    folders = {"dataset_dir": write_subjects(tmp_path / "in", 3, repeats, (16, 16, 16)), "output_dir": str(tmp_path)}
    settings = TINY | folders | (SHORT if "train_short" in overlays else {})
    for epochs in (1, 2) if recipe == "paper" else (1,):  # the second run resumes the first
        flow = workflow("train", *overlays, **settings | {"epochs": epochs})
        assert_learns_on_the_gpu(flow, "network")
        assert flow.parser.get_parsed_content("workers") > 0 or sys.platform != "linux"
    assert_usable_on_a_cpu(tmp_path / "model.pt")


class ReadBacks(TorchFunctionMode):
    """Notes each call that takes a tensor on the GPU and gives numbers, or a tensor on the CPU or of unknown size."""

    NUMBERS = frozenset(["item", "tolist", "numpy", "__bool__", "__float__", "__int__", "__index__", "equal"])
    SIZES = frozenset(["nonzero", "unique", "masked_select"])

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        given = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor) and is_on_gpu(leaf)]
        is_masked = name == "__getitem__" and any(index.dtype == torch.bool for index in given[1:])
        is_copied = name in ("to", "cpu", "copy_") and not is_on_gpu(result)
        if given and (name in self.NUMBERS | self.SIZES or is_masked or is_copied):
            self.calls.append(name)
        return result


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_a_step_reads_nothing_back_from_the_gpu_unless_it_is_logged(simulated, recipe, tmp_path):
    overlays = RECIPES[recipe][0]
    folders = {"dataset_dir": write_subjects(tmp_path / "in", 3, 0, (22, 22, 22)), "output_dir": str(tmp_path)}
    flow, counts = workflow("train", *overlays, **TINY | folders | SHORT | {"log_interval": 2}), []
    with ReadBacks() as reads:
        trainer = flow.parser.get_parsed_content("train#trainer")
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: counts.append(len(reads.calls)))
        flow.run()
    assert np.diff(counts)[:3].tolist() == [0, 2, 0]  # the third step's loss, for the log and for TensorBoard


@pytest.mark.parametrize(("overlays", "repeats"), [((), 0), (("evaluate_real_repeats",), 4)])
def test_evaluation_gives_the_cpus_scores(gpu, overlays, repeats, tmp_path):
    data, before = write_subjects(tmp_path / "in", 3, repeats), gpu()
    for name, device in (("gpu", {}), ("cpu", {"device": "cpu"})):
        workflow("evaluate", *overlays, dataset_dir=data, output_dir=str(tmp_path / name), **device).run()
    assert gpu() > before + 100
    on_gpu, on_cpu = (np.genfromtxt(tmp_path / name / "metrics.csv", delimiter=",")[1:, 2:] for name in ("gpu", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=0.005, equal_nan=False)


def test_fine_tuning_trains_and_judges(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(judge, "time", SimpleNamespace(monotonic=itertools.count().__next__))  # a second for each look
    save_weights(NoiseUNet(8, 8, 1), tmp_path / "start.pt")
    folders = {"dataset_dir": write_subjects(tmp_path / "in", 1, 2, (64, 48, 24)), "output_dir": str(tmp_path)}
    flow = workflow("finetune", model=str(tmp_path / "start.pt"), minutes=0.15, started=0, **folders)
    assert_learns_on_the_gpu(flow, "network_def")
    assert_usable_on_a_cpu(tmp_path / "model.pt")

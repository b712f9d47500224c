"""Files that release 0.1.0 wrote, in format1/, and what it made of them. They are never made again.

If a change to a network or its encoding fails these tests, it needs a new format and a migration from this one.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from bundles import pipeline_of, workflow
from ignite.engine import Events
from scans import rms
from torch.utils.data import DataLoader, default_collate

from nexdenoise.networks.weights import load_network
from nexdenoise.scan import Scan
from nexdenoise.simulation.fields import seeded
from nexdenoise.steps import Guard, LeaveDetail
from nexdenoise.steps.working_frame import to_working_frame
from nexdenoise.training.sampling import GridBatches

FROZEN = Path(__file__).with_name("format1")
SIGMA = 42  # of the recorded repeats' noise
KINDS = {"complex": np.asarray, "magnitudes": np.abs, "single": lambda repeats: np.abs(repeats[:1])}
RUN = {"width": 4, "patch_size": 12, "batch_size": 2, "epochs": 2, "validation_patches": 2}
DEFAULT_RUN = {
    "steps_per_epoch": 4,
    "patch_shapes": [[16, 16, 12]],
    "shape_phantoms": 0,
    "network_def#coarse_width": 4,
    "network_def#blocks": 1,
}


@pytest.mark.parametrize("model", ["default", "paper", "finetuned"])
def test_weights_open_whole(model):
    stored = torch.load(FROZEN / f"{model}.pt")
    torch.testing.assert_close(load_network(FROZEN / f"{model}.pt").state_dict(), stored, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "kind"), [("paper", "complex"), *((model, kind) for model in ("default", "finetuned") for kind in KINDS)]
)
def test_weights_give_their_recorded_result(model, kind):
    """From aligned repeats on, exactly. From the scan, nearly, since alignment is no part of a format.

    one_look.npz is from release 0.1.0 with its second look switched off.
    """
    exact_file = "from_aligned.npz" if model == "paper" else "one_look.npz"
    with np.load(FROZEN / "results.npz") as recorded, np.load(FROZEN / exact_file) as from_aligned:
        scan = Scan(KINDS[kind](recorded["repeats"]), np.eye(4))
        expected, exact = recorded[f"{model}_{kind}"], from_aligned[f"{model}_{kind}"]
    pipeline = pipeline_of("inference", model=str(FROZEN / f"{model}.pt"), **{"inferer#reduced_precision": False})
    assert rms((pipeline(scan) - expected)[expected > 0.3 * expected.max()]) < 0.15 * SIGMA
    later_steps = (Guard, LeaveDetail) if model == "paper" else Guard  # which that release did not have
    pipeline.finishing.transforms = [
        step for step in pipeline.finishing.transforms if not isinstance(step, later_steps)
    ]
    image = pipeline.run_aligned(to_working_frame(torch.from_numpy(scan.repeats), scan)).image
    np.testing.assert_allclose(image, exact, atol=1e-4 * exact.max())


def resume(name, folder, *overlays, **options):
    """Run the released command again. Returns the state that its first step started from, and the last checkpoint."""
    shutil.copy(FROZEN / f"{name}_checkpoint.pt", folder / "checkpoint.pt")
    places = {"dataset_dir": str(FROZEN / "subjects"), "output_dir": str(folder), "device": "$torch.device('cpu')"}
    flow = workflow("train", *overlays, **RUN | places | options | {"inferer#reduced_precision": False})
    trainer, first = flow.parser.get_parsed_content("train#trainer"), folder / "first.pt"

    @trainer.on(Events.ITERATION_STARTED)
    def note_the_start():
        if not first.exists():
            parts = {part: flow.parser.get_parsed_content(part).state_dict() for part in ("network", "optimizer")}
            torch.save({**parts, "iteration": trainer.state.iteration}, first)

    flow.run()
    return torch.load(first), torch.load(folder / "checkpoint.pt")


@pytest.mark.parametrize(
    ("name", "overlays", "options"), [("paper", (), {}), ("default", ("train_short", "train_default"), DEFAULT_RUN)]
)
def test_a_checkpoint_resumes_where_it_stopped(tmp_path, name, overlays, options):
    stored = torch.load(FROZEN / f"{name}_checkpoint.pt")
    first, last = resume(name, tmp_path, *overlays, **options)
    assert (first["iteration"], last["iteration"]) == (5, 8)
    torch.testing.assert_close(first["network"], stored["network"], rtol=0, atol=0)
    torch.testing.assert_close(first["optimizer"]["state"], stored["optimizer"]["state"], rtol=0, atol=0)
    assert last["scheduler"]["last_epoch"] == 2 * stored["scheduler"]["last_epoch"]


def test_a_checkpoint_keeps_its_network_though_the_shipped_weights_have_another(tmp_path):
    options = {key: value for key, value in DEFAULT_RUN.items() if not key.startswith("network_def")}
    first, _ = resume("default", tmp_path, "train_default", **options, initial_weights="default", learning_rate=0.005)
    torch.testing.assert_close(first["network"], torch.load(FROZEN / "default_checkpoint.pt")["network"])


class BatchesOfTheRelease(GridBatches):
    """That release drew the order and the noise from torch's generator, whose state it kept in the checkpoint."""

    def __getitem__(self, step):
        _, epoch_start = torch.load(FROZEN / "paper_checkpoint.pt")["draws"][0]
        with seeded(0):
            torch.set_rng_state(epoch_start)
            batches = list(DataLoader(range(len(self.cubes)), self.batch_size, shuffle=True, collate_fn=self.collate))
        return batches[step % len(self)]

    def collate(self, cubes):
        return default_collate(list(map(self._pair, cubes)))


def test_the_papers_recipe_ends_where_the_release_did_if_given_its_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("nexdenoise.training.sampling.GridBatches", BatchesOfTheRelease)
    ended, recorded = resume("paper", tmp_path)[1]["network"], torch.load(FROZEN / "paper_resumed.pt")
    # Not the biases: before a batch norm their gradient is rounding error, which Adam scales up to a full step.
    kernels = [name for name, weight in recorded.items() if weight.ndim == 5]
    misses = torch.cat([(ended[name] - recorded[name]).flatten() for name in kernels])
    assert misses.abs().median() < 1e-5  # a step is 1e-3

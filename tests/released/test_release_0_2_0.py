"""Files that release 0.2.0 wrote, in release_0.2.0/, and what it made of them. They are never made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from bundles import pipeline_of, workflow
from ignite.engine import Events
from scans import rms

from nexdenoise.networks.weights import load_network
from nexdenoise.scan import Scan

FROZEN = Path(__file__).with_name("release_0.2.0")
EARLIER = Path(__file__).with_name("format1")
SIGMA = 42  # of the recorded repeats' noise
RUN = {"width": 4, "patch_size": 12, "batch_size": 2, "epochs": 2, "validation_patches": 2}
DEFAULT_RUN = {
    "steps_per_epoch": 4,
    "patch_shapes": [[16, 16, 12]],
    "noise_level_shapes": [[16, 16, 16]],
    "shape_phantoms": 0,
}


def test_weights_open_whole_and_give_their_recorded_output():
    network = load_network(FROZEN / "default.pt")
    torch.testing.assert_close(network.state_dict(), torch.load(FROZEN / "default.pt"), rtol=0, atol=0)
    with np.load(FROZEN / "results.npz") as recorded, torch.no_grad():
        output = network(torch.from_numpy(recorded["channels"])[None])[0]
        np.testing.assert_allclose(output, recorded["output"], atol=1e-4)


def test_weights_give_about_their_recorded_image():
    with np.load(EARLIER / "results.npz") as given, np.load(FROZEN / "results.npz") as recorded:
        scan, expected = Scan(given["repeats"], np.eye(4)), recorded["image"]
    image = pipeline_of("inference", model=str(FROZEN / "default.pt"))(scan)
    assert rms((image - expected)[expected > 0.3 * expected.max()]) < 0.05 * SIGMA


@pytest.mark.parametrize(
    ("name", "scans", "options", "steps"),
    [("default", EARLIER / "subjects", DEFAULT_RUN, (5, 8)), ("real_repeats", FROZEN / "repeats", {}, (1, 2))],
)
def test_a_checkpoint_resumes_where_it_stopped(tmp_path, caplog, name, scans, options, steps):
    stored = torch.load(shutil.copy(FROZEN / f"{name}_checkpoint.pt", tmp_path / "checkpoint.pt"))
    places = {"dataset_dir": str(scans), "output_dir": str(tmp_path), "device": "$torch.device('cpu')"}
    flow = workflow("train", f"train_{name}", **RUN | places | options)
    trainer, starts = flow.parser.get_parsed_content("train#trainer"), []

    @trainer.on(Events.ITERATION_STARTED)
    def check_the_start():
        if not starts:
            network, optimizer = (
                flow.parser.get_parsed_content(part).state_dict() for part in ("network", "optimizer")
            )
            torch.testing.assert_close(network, stored["network"], rtol=0, atol=0)
            torch.testing.assert_close(optimizer["state"], stored["optimizer"]["state"], rtol=0, atol=0)
        starts.append(trainer.state.iteration - 1)

    flow.run()
    assert (starts[0], trainer.state.iteration) == steps
    assert ("no longer trains its noise estimator" in caplog.text) == (name == "default")


def test_a_best_score_on_the_releases_validation_patches_does_not_keep_later_weights_from_being_saved(tmp_path):
    torch.save(torch.load(FROZEN / "default_checkpoint.pt") | {"best_score": 99.0}, tmp_path / "checkpoint.pt")
    places = {"dataset_dir": str(EARLIER / "subjects"), "output_dir": str(tmp_path), "device": "cpu"}
    workflow("train", "train_default", **RUN | places | DEFAULT_RUN, teacher="", validation_shapes=[[16] * 3]).run()
    assert (tmp_path / "model.pt").is_file()

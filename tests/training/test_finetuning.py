import re
import sys
import time

import nibabel as nib
import numpy as np
import pytest
import torch
from bundles import workflow, write_subjects
from scans import gain_db, knee

from nexdenoise import Refusal, denoise
from nexdenoise.cli import main
from nexdenoise.inference import load_pipeline
from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import find_weights, load_network, save_weights
from nexdenoise.resources import BUNDLE_ROOT
from nexdenoise.training.finetuning import judge
from nexdenoise.training.finetuning.data import split_scans
from nexdenoise.training.finetuning.inputs import scans_to_learn_from
from nexdenoise.training.finetuning.run import finetune

SHAPE = (48, 40, 16)


@pytest.fixture
def ticking(monkeypatch):
    """A clock that moves a second each time the judge reads it, so that runs do not depend on the machine."""
    ticks = iter(range(10**6))
    monkeypatch.setattr(judge, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))}))


def same_weights(first, second):
    return all(map(torch.equal, load_network(first).parameters(), load_network(second).parameters()))


@pytest.mark.parametrize(("part", "count"), [(np.asarray, 2), (np.abs, 3)])
def test_poor_weights_improve_against_a_truth_that_they_never_saw(tmp_path, ticking, capsys, part, count):
    clean = knee(SHAPE) + 0.4
    scans = part(clean[..., None] + 0.1 * np.random.default_rng(0).standard_normal((2, *SHAPE, count, 2)) @ [1, 1j])
    nib.save(
        nib.Nifti1Image(scans[0].astype(np.complex64 if part is np.asarray else np.float32), np.eye(4)),
        tmp_path / "a.nii",
    )
    start, output = tmp_path / "start.pt", tmp_path / "new.pt"
    network = NoiseUNet(8, 8, 1)
    network.final_shrinkage.bias.data.fill_(-1)  # lets most of the noise through
    save_weights(network, start)
    finetune(scans_to_learn_from([tmp_path / "a.nii"], output, 5), output, 5, 0, str(start), "cpu")
    claimed = float(re.search(r"Kept the new weights: (\S+) dB", capsys.readouterr().out)[1])
    true = gain_db(denoise(scans[1], model=start), denoise(scans[1], model=output), clean)
    assert true > 0.5
    assert claimed == pytest.approx(true, abs=1)


def test_the_starting_weights_are_kept_if_training_harms_them(tmp_path, ticking, capsys):
    data = write_subjects(tmp_path / "data", 1, 2, (64, 48, 24))
    flow = workflow("finetune", dataset_dir=data, output_dir=str(tmp_path), minutes=0.3, started=0, learning_rate=1.0)
    flow.run()
    assert "Kept the starting weights" in capsys.readouterr().out
    assert same_weights(tmp_path / "model.pt", find_weights(None))
    assert not torch.equal(
        flow.parser.get_parsed_content("network_def").head.weight, load_network(find_weights(None)).head.weight
    )


def test_the_command_fine_tunes_the_large_model_and_shows_its_progress(tmp_path, ticking, monkeypatch, capsys):
    data, output = write_subjects(tmp_path / "data", 1, 2, (48, 40, 16)), tmp_path / "mine.pt"
    monkeypatch.setattr("nexdenoise.training.finetuning.data._PATCH_VOXELS", 12**3)
    monkeypatch.setattr("nexdenoise.cli.commands.time", judge.time)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(judge, "compare", lambda *_: (1.0, True))  # so that the trained weights are the ones written
    assert main(["finetune", data, "--output", str(output), "--model", "large", "--minutes", "0.12"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("Kept the new weights") and out.endswith(f"steps.\nWrote {output}\n")
    assert re.search(r"Fine-tuning: +[1-9]\d*%", err) and "100% of the time: +1.00 dB" in err
    adapted, large = load_network(output), load_network(find_weights("large"))
    assert torch.equal(adapted.description, large.description)
    assert not torch.equal(adapted.head.weight, large.head.weight)


def test_held_out_voxels_are_never_trained_on(tmp_path):
    scans = scans_to_learn_from([write_subjects(tmp_path, 1, 2, (64, 48, 24))], tmp_path / "w.pt", 1)
    split = split_scans(scans, load_pipeline(), tmp_path)
    trained = np.concatenate([piece.repeats.flatten().numpy() for piece in split.pieces])
    held = split.held_out[0].aligned.values.flatten().numpy()
    assert len(trained) > 3 * len(held)
    assert not np.isin(held, trained).any()


def test_a_gain_on_one_scan_does_not_excuse_a_loss_on_another():
    errors = [1 + 0.1 * torch.randn(5000) for _ in range(2)]
    assert judge.compare(errors, [0.5 * errors[0], errors[1]])[1]
    assert not judge.compare(errors, [0.5 * errors[0], 1.1 * errors[1]])[1]
    assert not judge.compare(errors, [own + 3 * torch.randn(5000) - 0.03 for own in errors])[1]


@pytest.mark.parametrize(
    ("repeats", "output", "minutes", "message"),
    [
        (1, "w.pt", 1, "one repeat"),
        (2, "w.pt", 0, "positive"),
        (2, "taken.pt", 1, "already exists"),
        (2, "data/sub-0.nii", 1, r"\.pt"),
        (2, BUNDLE_ROOT / "models/new.pt", 1, "shipped weights"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, repeats, output, minutes, message):
    (tmp_path / "taken.pt").touch()
    with pytest.raises(Refusal, match=message):
        scans_to_learn_from([write_subjects(tmp_path / "data", 1, repeats)], tmp_path / output, minutes)


@pytest.mark.parametrize(("model", "message"), [("paper", "only the default model"), (None, "too little tissue")])
def test_other_networks_and_tiny_scans_are_refused(tmp_path, model, message):
    scans = scans_to_learn_from([write_subjects(tmp_path, 1, 2, (12, 12, 12))], tmp_path / "w.pt", 1)
    with pytest.raises(Refusal, match=message):
        finetune(scans, tmp_path / "w.pt", 1, time.monotonic(), model, None)
    assert not (tmp_path / "w.pt").exists()

import random
import runpy
from types import SimpleNamespace

import pytest
import torch

from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import load_network, save_weights
from nexdenoise.resources import BUNDLE_ROOT

script = SimpleNamespace(**runpy.run_path(str(BUNDLE_ROOT / "scripts/distil.py")))


@pytest.fixture
def teacher():
    torch.manual_seed(0)
    network = NoiseUNet(width=8, coarse_width=8)
    for parameter in network.parameters():
        parameter.data += 0.04 * torch.randn_like(parameter)
    return network.eval()


@torch.no_grad()
def test_two_blocks_that_each_use_half_their_channels_merge_into_nearly_the_same(teacher):
    for block in teacher.encoder:
        block.second.weight[:, 4:] = 0
    image = torch.rand(4, 5, 24, 24, 24)
    student = script.prune(teacher, ["encoder"], [torch.cat([image, image[:, :3]], 1)])
    features = torch.randn(1, 8, 8, 8, 8)
    merged, dropped = (stage(features) - teacher.encoder(features) for stage in (student.encoder, teacher.encoder[:1]))
    assert merged.std() < 0.5 * dropped.std()


def test_training_brings_the_student_nearer_to_its_teacher():
    torch.manual_seed(0)
    random.seed(0)
    image = torch.rand(2, 5, 12, 12, 8)
    taught = 0.5 - image[:, :1]
    student = NoiseUNet(width=8, coarse_width=8, blocks=1)
    before = (student(image) - taught).square().mean()
    script.distil(student, [torch.cat([image, taught, torch.ones_like(taught), taught], 1)], 40, 0.02)
    assert (student(image) - taught).square().mean() < 0.5 * before


def test_the_script_writes_weights_that_open_and_keep_the_noise_estimator(teacher, tmp_path, monkeypatch):
    save_weights(teacher, tmp_path / "teacher.pt")
    files = [str(tmp_path / name) for name in ("teacher.pt", "student.pt")]
    monkeypatch.setattr("sys.argv", ["distil.py", *files, "--merge", "coarse", "--batches", "4", "--steps", "1"])
    script.main()
    student = load_network(files[1])
    assert [len(getattr(student, name)) for name in script.STAGES] == [2, 1, 2]
    torch.testing.assert_close(student.noise_level.state_dict(), teacher.noise_level.state_dict())

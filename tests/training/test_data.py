import json
import logging

import psutil
import pytest
import torch
from bundles import write_manifest, write_subjects
from monai.transforms import Compose, CopyItemsd, RandGaussianNoised

from nexdenoise import Refusal
from nexdenoise.simulation.fields import noisy_repeats
from nexdenoise.steps import Steps
from nexdenoise.training.datasets import crop_and_weigh, prepare_volumes
from nexdenoise.training.memory import fit_batch
from nexdenoise.training.sampling import GridBatches, GridPatches, RandCutd, RandomBatches
from nexdenoise.training.splits import SPLITS, list_scans
from nexdenoise.transforms import BandLimitedSpacingd, CleanTargetd, LoadAlignedd, RandNoised, RandPhased, RealRepeatsd


def test_the_papers_volume_has_144_patches():
    assert len(GridPatches([{"label": torch.empty(1, 224, 224, 168)}], Compose(), 64)) == 144


def test_interpolation_reaches_the_papers_grid():
    data = BandLimitedSpacingd("image")({"image": torch.ones(1, 200, 10, 150), "spacing": (0.8, 0.8, 0.8)})
    assert data["image"].shape == (1, 224, 11, 168)
    assert data["spacing"][0] == pytest.approx(0.714, abs=1e-3)


def test_patches_get_new_noise_in_training_and_the_same_noise_in_validation():
    label = torch.rand(1, 12, 12, 3)
    volumes, steps = [{"image": label, "label": label}], Steps([RandPhased(), RandNoised()])
    training, validation = GridBatches(volumes, steps, 8, batch_size=4, seed=0), GridPatches(volumes, steps, 8)
    assert validation[0]["image"].shape == training[0]["image"].shape[1:] == (2, 8, 8, 8)
    assert torch.allclose(validation[3]["label"].abs()[..., :3], label[:, 4:, 4:], atol=1e-6)
    assert len({float(image.abs().sum()) for epoch in range(3) for image in training[epoch]["image"]}) == 12
    assert torch.equal(validation[0]["image"], validation[0]["image"])


def test_each_epoch_takes_every_patch_in_a_new_order_that_depends_only_on_the_seed():
    volumes = [volume(torch.full((1, 4, 4, 4), float(number))) for number in range(11)]

    def order(epoch, seed=0):
        batches = GridBatches(volumes, Compose(), 4, batch_size=4, seed=seed)
        steps = range(epoch * len(batches), (epoch + 1) * len(batches))
        return [int(label.max()) for step in steps for label in batches[step]["label"]]

    assert len(order(0)) == 12
    assert set(order(0)) == set(order(1)) == set(range(11))
    assert order(1) == order(1) != order(0) != order(0, seed=1)


def volume(label, **entries):
    return {"image": label, "label": label, "spacing": (1.0, 1.0, 1.0), "weight": 1, "own_noise": 0} | entries


def random_batches(volumes, shapes, *more_steps, **options):
    steps = Compose(
        [RandCutd(), lambda data: {"label": data["label"]}, CopyItemsd("label", names="image"), *more_steps]
    )
    return RandomBatches(volumes, steps, shapes, length=1, **options)


def test_random_batches_put_thick_slices_last_and_hold_as_many_voxels_in_each_shape():
    label = torch.arange(1.0, 41).view(1, 40, 1, 1).expand(1, 40, 30, 30)
    batches = random_batches([volume(label, spacing=(4.0, 1.0, 1.0))], [(8, 8, 6, 3), (8, 8, 2)], voxels=768)
    labels = [batches[step]["label"] for step in range(100)]
    assert {label.shape for label in labels} == {(2, 1, 8, 8, 6), (6, 1, 8, 8, 2)}
    assert sum(len(label) == 2 for label in labels) == pytest.approx(75, abs=12)
    assert all(torch.allclose(label, label[:, :, :1, :1], atol=1e-3) for label in labels)


def test_a_random_batch_depends_on_its_step_and_seed_alone_even_with_monais_transforms():
    volumes, noise = [volume(torch.rand(1, 12, 12, 12))], RandGaussianNoised("image", prob=1)
    first, second = (random_batches(volumes, [(4, 4, 4)], noise, seed=seed) for seed in (0, 1))
    images = [batches[step]["image"] for batches, step in [(first, 7), (first, 8), (second, 7), (first, 7)]]
    assert [torch.equal(images[0], image) for image in images[1:]] == [False, False, True]


def test_volumes_are_drawn_by_weight_and_those_of_few_slices_rarely_fill_thick_patches():
    shapes, weights = [(16, 16, 16), (16, 16, 16), (16, 16, 4)], (1, 3, 4)
    volumes = [volume(torch.full((1, *shapes[n]), n + 1.0), weight=weights[n]) for n in range(3)]
    for slices, expected in (4, [1 / 8, 3 / 8, 4 / 8]), (16, [2 / 9, 6 / 9, 1 / 9]):
        labels = random_batches(volumes, [(4, 4, slices)], voxels=300 * 16 * slices)[0]["label"]
        assert (labels.mean((1, 2, 3, 4)).round().long().bincount()[1:] / 300).tolist() == pytest.approx(
            expected, abs=0.07
        )


def test_only_thin_patches_end_in_empty_slices():
    for slices, expected in (2, {1, 2}), (8, {5, 6, 7, 8}), (16, {16}):
        batches = random_batches(
            [volume(torch.ones(1, 16, 16, 16))], [(4, 4, slices)], most_empty_slices=3, voxels=4000
        )
        assert set(batches[0]["label"][:, 0, 0, 0].count_nonzero(-1).tolist()) == expected


def test_a_volume_is_cropped_to_the_magnitude_of_its_tissue_and_weighed_by_its_size():
    weights = []
    for side in 12, 24:
        clean = torch.zeros(64, 64, 64)
        clean[20 : 20 + side, 20 : 20 + side, 20:44] = 1
        cropped = crop_and_weigh(
            {"label": noisy_repeats(clean * torch.exp(6j * torch.rand(64)), 0.02, torch.ones(1)), "weight": 2}
        )
        assert cropped["label"].numel() < clean.numel() / 3
        assert int((cropped["label"] > 0.9).sum()) == clean.sum()
        assert 0.012 < cropped["own_noise"] < 0.025  # Rayleigh air varies by 0.655 σ
        weights.append(cropped["weight"] / clean.sum() ** 0.5)
    assert weights == pytest.approx([2, 2], rel=0.2)


def test_a_manifest_gives_weights(tmp_path):
    write_subjects(tmp_path, 2, shape=(4, 4, 4))
    rows = [{"file": f"sub-{index}.nii", "subject": index, "split": "train"} for index in range(2)]
    (tmp_path / "manifest.json").write_text(json.dumps([rows[0], rows[1] | {"weight": 2.5}]))
    assert [scan["weight"] for scan in list_scans(tmp_path, "train")] == [1, 2.5]
    (tmp_path / "manifest.json").write_text(json.dumps([rows[0] | {"weight": -1}]))
    with pytest.raises(Refusal, match="positive number"):
        list_scans(tmp_path, "train")


@pytest.mark.parametrize(
    ("spacing", "phase"),
    [((0.9, 0.9, 5.0), torch.tensor([0, 3.0, 1, -2, 0.5, 3])), ((0.4, 0.4, 0.4), 2.5 * torch.arange(24.0)[:, None])],
    ids=["new in every slice", "too steep for larger voxels"],
)
def test_interpolation_keeps_the_signal_and_the_noise_of_complex_pairs(spacing, phase):
    repeats = noisy_repeats(torch.exp(1j * phase).expand(24, 24, 6), 0.05, torch.ones(8))
    pair = BandLimitedSpacingd(["image", "label"])(RealRepeatsd()({"image": repeats, "spacing": spacing}))
    assert float((pair["label"].abs() - 1).abs().max()) < 0.1
    assert float((pair["image"] - pair["label"]).abs().max()) < 0.3
    kept = min(1, pair["label"].numel() / repeats[0].numel()) ** 0.5
    assert float((pair["image"][0] - pair["image"][1]).real.std()) == pytest.approx(0.05 * 2**0.5 * kept, rel=0.15)


def test_more_volumes_than_open_files_are_prepared(tmp_path):
    resource = pytest.importorskip("resource")
    limits, room = resource.getrlimit(resource.RLIMIT_NOFILE), psutil.Process().num_fds() + 20
    write_subjects(tmp_path / "data", room, repeats=1, shape=(4, 4, 4))
    steps = Steps([LoadAlignedd(), CleanTargetd()])
    resource.setrlimit(resource.RLIMIT_NOFILE, (room, limits[1]))
    try:
        scans = [scan for split in SPLITS for scan in list_scans(tmp_path / "data", split)]
        volumes = prepare_volumes(scans, steps, tmp_path / "run")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(volumes) == room
    assert all(torch.equal(volume["label"], steps(scan)["label"]) for volume, scan in zip(volumes, scans, strict=True))
    assert list((tmp_path / "run").iterdir()) == []


def test_real_repeats_are_two_in_and_the_mean_of_all_as_target():
    repeats = torch.arange(8).view(8, 1, 1, 1) * 1j
    pair = RealRepeatsd()({"image": repeats})
    assert pair["image"].flatten().tolist() == [0, 1j]
    assert pair["label"].item() == 3.5j
    with pytest.raises(Refusal, match="more than 2"):
        RealRepeatsd()({"image": repeats[:2]})


def test_a_subjects_scans_stay_in_one_split(tmp_path):
    for subject in "abcde":
        folder = tmp_path / subject
        write_subjects(folder, 2, shape=(4, 4, 4))
        for index, name in enumerate(("t1", "t2")):
            (folder / f"sub-{index}.nii").rename(folder / f"{name}.nii")
    folders = [[item["image"].sources[0].parent.name for item in list_scans(tmp_path, split)] for split in SPLITS]
    assert [len(names) for names in folders] == [6, 2, 2]
    assert sorted(name for names in folders for name in set(names)) == list("abcde")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("sub-0.nii", "a", "train"), ("sub-1.nii", "A ", "test")], "both test and train"),
        ([("sub-0.nii", "a", "train"), ("./sub-0.nii", "b", "test")], "both test and train"),
        ([("sub-0.nii", "a", "val")], "Choose from"),
        ([("sub-0.nii", "a", "test")], "no scan is in the train split"),
        ([("gone.nii", "a", "train")], "gone.nii"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, rows, message):
    write_subjects(tmp_path, 2, shape=(4, 4, 4))
    write_manifest(tmp_path, rows)
    with pytest.raises(Refusal, match=message):
        list_scans(tmp_path, "train")


@pytest.mark.parametrize(("count", "message"), [(0, "no MR scan"), (1, "one subject")])
def test_too_few_subjects_are_refused(tmp_path, count, message):
    with pytest.raises(Refusal, match=message):
        list_scans(write_subjects(tmp_path, count, shape=(4, 4, 4)), "train")


@pytest.mark.parametrize(("gibibytes", "expected"), [(48, (8, 64)), (16, (4, 64)), (4, (2, 48)), (1.2, (2, 16))])
def test_the_batch_shrinks_to_the_free_memory_and_says_so(caplog, monkeypatch, gibibytes, expected):
    monkeypatch.setattr("nexdenoise.training.memory.free_memory", lambda _: int(gibibytes * 2**30))
    with caplog.at_level(logging.WARNING):
        fitted = fit_batch(8, 64, 64, torch.device("cpu"))
    assert (fitted["batch_size"], fitted["patch_size"]) == expected
    assert (f"batches of {expected[0]} × {expected[1]}³" in caplog.text) == (expected != (8, 64))

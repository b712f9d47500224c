"""The whole study at toy size."""

import csv
import runpy
import shutil
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from bundles import write_manifest, write_subjects
from matplotlib.figure import Figure
from matplotlib.image import imread
from monai.engines import SupervisedTrainer
from scipy import ndimage

from nexdenoise.errors import Refusal
from nexdenoise.evaluation import bm4d
from nexdenoise.evaluation.cases import to_ras
from nexdenoise.evaluation.study import figures, methods, plan
from nexdenoise.evaluation.study.cases import load_cases
from nexdenoise.evaluation.study.code import PACKAGE, code_digest
from nexdenoise.evaluation.study.plan import OVERLAYS, PUBLISHED, Arm
from nexdenoise.evaluation.study.run import run_study
from nexdenoise.evaluation.study.simulated import scans_of
from nexdenoise.evaluation.study.training import train_networks
from nexdenoise.physics.complex_parts import split_complex
from nexdenoise.resources import BUNDLE_ROOT
from nexdenoise.training.splits import list_scans

CPU = torch.device("cpu")
SPLITS = [("sub-0.nii", "a", "train"), ("sub-1.nii", "b", "validation"), ("sub-2.nii", "Jane Doe", "test")]


def write_data(folder, repeats=4):
    write_subjects(folder, 4, repeats, shape=(16, 16, 12))
    write_manifest(folder, [*SPLITS, ("sub-3.nii", "d", "test")])
    return folder


def toy_arm(tmp_path, name="real", repeats=4, **settings):
    data = write_data(tmp_path / "data", repeats)
    return Arm(name, data, tmp_path / name, **{"steps": 4, "batch_size": 2, "patch_size": 12, "width": 2, **settings})


def command(*arguments, render=False):
    """Figures are always composed, but rendering them takes a third of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["study.py", *map(str, arguments)])
        if not render:
            patch.setattr(Figure, "savefig", lambda _, path, dpi: path.touch())
        runpy.run_path(str(BUNDLE_ROOT / "scripts/study.py"), run_name="__main__")


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    data = write_data(folder / "data")
    arguments = ["--dataset_dir", data, "--output_dir", folder, "--steps", 2, "--width", 2, "--patch_size", 12]
    arguments += ["--batch_size", 2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bm4d, "is_installed", lambda: False)
        command(*arguments, "--arms", "synthetic", "simulated", "--also_test", data / "sub-3.nii")
        patch.setattr(bm4d, "is_installed", lambda: True)
        patch.setattr(bm4d, "_filter", lambda volume, spectrum=None: ndimage.uniform_filter(volume, 2))
        command(*arguments, "--arms", "real", render=True)
    return folder, arguments


@pytest.mark.parametrize(
    ("arm", "title", "references"),
    [("synthetic", "Synthetic noise", 1), ("simulated", "simulated 8-NEX", 2), ("real", "# Real repeats", 2)],
)
def test_every_arm_writes_its_tables_and_figures(study, arm, title, references):
    folder = study[0] / arm / "results"
    page, scores = (folder / "README.md").read_text(encoding="utf-8"), table(folder / "scores.csv")
    count = 11 if arm == "real" else 9
    assert title in page.splitlines()[0]
    assert ("BM4D is missing" in page) == ("BM4D, blind" not in page) == (arm != "real")
    assert page.count("paired by subject, n = 2") == references
    assert {row["scan"] for row in scores} == {"1", "2"}
    assert len(scores) == 2 * count * references
    assert len(table(folder / "summary.csv")) == 8 * count * references
    assert len(table(folder / "tests.csv")) == 8 * (count - 1) * references
    assert [row["network"] for row in table(folder / "costs.csv")] == list(OVERLAYS)
    assert {path.stem for path in folder.glob("*.png")} == {"noise_map", "axial", "coronal", "sagittal"}
    assert not any(b"jane" in path.read_bytes().lower() for path in folder.parent.rglob("*.[cjm][sd]*"))


def test_the_figures_are_pictures(study):
    spreads = [imread(path)[..., :3].std() for path in (study[0] / "real/results").glob("*.png")]
    assert len(spreads) == 4
    assert min(spreads) > 0.1


def test_a_target_that_contains_the_input_flatters_it(study):
    rows = [row for row in table(study[0] / "real/results/summary.csv") if row["metric"] == "psnr_3d"]
    psnr = {row["reference"]: float(row["mean"]) for row in rows if row["method"] == "Average"}
    # The average of 2 is half as far from that of all 4 as from that of the other 2: 6 dB, and less in air.
    assert 3 < psnr["mean of all repeats"] - psnr["repeats left out"] < 6.5


def test_scans_from_elsewhere_are_scored_apart_and_labelled(study):
    page = (study[0] / "simulated/also_tested/README.md").read_text(encoding="utf-8")
    assert page.startswith("# Real repeats from elsewhere, with the networks of the simulated arm")
    assert "One subject allows no test" in page


def test_a_second_run_trains_and_denoises_nothing_again(study, monkeypatch):
    folder, arguments = study
    monkeypatch.setattr(bm4d, "is_installed", lambda: False)  # as in the first run
    stored = {
        path: path.stat().st_mtime_ns for path in (folder / "synthetic").rglob("*.[np][pt]*") if path.suffix != ".png"
    }
    command(*arguments, "--arms", "synthetic")
    assert len(stored) == 2 * len(OVERLAYS) + 2 * 9
    assert all(path.stat().st_mtime_ns == time for path, time in stored.items())


def test_given_weights_are_scored_and_nothing_is_trained(study, tmp_path, monkeypatch):
    folder, weights = study[0], tmp_path / "weights"
    weights.mkdir()
    for file in folder.glob("synthetic/cache/*/networks/*/model.pt"):
        shutil.copy(file, weights / f"{file.parent.name}.pt")
    monkeypatch.setattr(bm4d, "is_installed", lambda: False)
    monkeypatch.setattr(methods, "SHIPPED", {})
    arguments = [*study[1], "--output_dir", tmp_path, "--arms", "synthetic", "--weights", weights]
    command(*arguments)
    given, trained = (table(place / "synthetic/results/scores.csv") for place in (tmp_path, folder))
    assert given == [row for row in trained if not row["method"].startswith("Shipped")] and len(given) == 12
    assert "weights were given" in (tmp_path / "synthetic/results/README.md").read_text(encoding="utf-8")
    assert not list((tmp_path / "synthetic").rglob("*.pt"))
    (weights / "3d-dncnn.pt").unlink()
    with pytest.raises(SystemExit, match=r"3d-dncnn\.pt: no such file"):
        command(*arguments)


def test_nothing_that_other_code_stored_is_found(tmp_path, monkeypatch):
    arm, places = Arm("simulated", tmp_path, tmp_path, 1), set()
    for digest in ("before", "after"):
        monkeypatch.setattr(plan, "code_digest", lambda digest=digest: digest)
        places |= {arm.cache, arm.run_folder(PUBLISHED)}
    assert len(places) == 4


def test_the_digest_follows_code_and_configs_but_not_their_place_or_the_write_up(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    configs = shutil.copytree(BUNDLE_ROOT / "configs", tmp_path / "configs")
    digests = [code_digest()]
    for file in (
        package / "evaluation/study/markdown.py",
        package / "physics/filters.py",
        configs / "train_short.json",
    ):
        file.write_bytes(file.read_bytes() + b"\n")
        digests.append(code_digest.__wrapped__(package, configs))
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


def test_other_settings_never_mix_with_stored_results(study):
    with pytest.raises(SystemExit, match="differs in steps"):
        command(*study[1], "--arms", "synthetic", "--steps", 3)


class Stopped(BaseException):
    pass


@pytest.mark.parametrize(("name", "recipe"), [("synthetic", "paper"), ("real", "short")])
def test_all_networks_get_the_same_batches_even_across_a_stop(tmp_path, monkeypatch, name, recipe):
    arm, seen = toy_arm(tmp_path, name, recipe=recipe, patch_size=6), []
    monkeypatch.setitem(plan.RECIPES, recipe, (2, 6, 2))  # a checkpoint after every 2 of the 4 steps
    step, stops = SupervisedTrainer._iteration, [10]

    def note(self, engine, batch):
        if len(seen) in stops:
            raise Stopped(stops.pop())
        seen.append(batch)
        return step(self, engine, batch)

    monkeypatch.setattr(SupervisedTrainer, "_iteration", note)
    with pytest.raises(Stopped):
        train_networks(arm, CPU)
    train_networks(arm, CPU)
    assert len(seen) == 4 * len(OVERLAYS)
    separate = seen[-4:]
    assert len({float(batch["label"].sum()) for batch in separate}) == 4
    for ours, theirs in zip(separate * 4, seen[:-4], strict=True):
        torch.testing.assert_close(ours["label"], theirs["label"])
        torch.testing.assert_close(ours["image"].unflatten(1, (2, 2)).mean(1), theirs["image"])


@pytest.mark.parametrize("name", ["synthetic", "real"])
def test_a_case_knows_the_noise_of_its_average(tmp_path, name):
    arm = toy_arm(tmp_path, name, repeats=8 if name == "real" else 0)
    case = load_cases(arm, list_scans(arm.dataset_dir, "test"))[0]
    noise = split_complex((case["image"][:1] - case["image"][1:]) / 2)
    assert float((noise / case["sigma"]).std()) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("empty", "no MR scan"),
        ("two splits", "both test and train"),
        ("two repeats", "has 2 complex"),
        ("one", "has 1 magn"),
    ],
)
def test_unusable_data_is_refused_before_any_training(tmp_path, fault, message):
    arm = toy_arm(tmp_path, repeats={"two repeats": 2, "one": 0}.get(fault, 4))
    if fault == "two splits":
        write_manifest(arm.dataset_dir, [*SPLITS, ("sub-3.nii", "A", "test")])
    if fault == "empty":
        arm = replace(arm, dataset_dir=tmp_path / "empty")
        arm.dataset_dir.mkdir()
    with pytest.raises(Refusal, match=message):
        run_study([replace(arm, name="synthetic", folder=tmp_path / "synthetic"), arm], CPU)
    assert not list(tmp_path.rglob("*.pt"))


def test_a_scan_that_trained_is_never_tested(tmp_path):
    arm = toy_arm(tmp_path)
    with pytest.raises(Refusal, match="also in the train or validation split"):
        run_study([arm], CPU, shutil.copy(arm.dataset_dir / "sub-0.nii", tmp_path / "other.nii"))


def test_a_batch_that_one_network_cannot_fit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "free_memory", lambda _: 30 * 2**30)
    with pytest.raises(Refusal, match="--batch_size 2 --patch_size 64"):
        toy_arm(tmp_path, recipe="paper", batch_size=None, patch_size=None, width=None).check(CPU, [])


def test_scans_of_one_name_stay_apart_and_cannot_change_splits_unnoticed(tmp_path):
    arm = toy_arm(tmp_path, "simulated")
    files = [f"{subject}/knee.nii" for subject in "abcd"]
    for index, file in enumerate(files):
        (arm.dataset_dir / file).parent.mkdir()
        (arm.dataset_dir / f"sub-{index}.nii").rename(arm.dataset_dir / file)

    def assign(*splits):
        write_manifest(arm.dataset_dir, zip(files, "abcd", splits, strict=True))
        arm.check(CPU, [])

    assign("train", "validation", "test", "test")
    assert len({item["name"] for item in list_scans(arm.dataset_dir, "test")}) == 2
    assign("test", "validation", "train", "test")
    assert [scan["subject"] for scan in scans_of(arm, "test")] == ["a", "d"]
    arm.run_folder(PUBLISHED).mkdir(parents=True)
    (arm.run_folder(PUBLISHED) / "checkpoint.pt").touch()
    with pytest.raises(Refusal, match="differs in train scans"):
        assign("train", "validation", "test", "test")


def test_scans_are_denoised_on_their_own_axes_and_scored_in_ras(tmp_path):
    arm = toy_arm(tmp_path)
    file = arm.dataset_dir / "sub-2.nii"
    sagittal = np.array([[0, 0, 3, 0], [-1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 1]])
    image = nib.Nifti1Image(np.asarray(nib.load(file, mmap=False).dataobj), sagittal)
    nib.save(image, file)
    case = load_cases(arm, list_scans(arm.dataset_dir, "test"))[0]
    assert (case["spacing"], figures._ras_spacing(case)) == ((1, 2, 3), [3, 1, 2])
    native = case["image"][0].abs()
    for own, expected in ((native, image), (to_ras(native, case), nib.as_closest_canonical(image))):
        first = np.abs(np.asarray(expected.dataobj)[..., 0])
        assert np.allclose(own / own.max(), first / first.max(), atol=1e-5)

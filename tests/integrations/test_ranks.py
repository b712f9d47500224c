import csv
import os
import sys
from pathlib import Path

import pytest
import torch
from bundles import CONFIGS, workflow, write_manifest, write_subjects

from nexdenoise import Refusal
from nexdenoise.networks.weights import load_network
from nexdenoise.training import ranks

from .routes import TINY_TRAINING, as_flags, free_port, run

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def torchrun(*arguments):
    launch = ["--nproc_per_node", 2, "--master_addr", "127.0.0.1", "--master_port", free_port()]
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    return run(
        sys.executable,
        "-m",
        "torch.distributed.run",
        *launch,
        *arguments,
        GLOO_SOCKET_IFNAME=LOOPBACK,
        PYTHONPATH=path,
    )


def table(folder):
    return list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    write_subjects(folder / "data", count=5, shape=(20, 20, 17))
    splits = ("train", "validation", "test", "test", "test")
    write_manifest(folder / "data", [(f"sub-{index}.nii", index, split) for index, split in enumerate(splits)])
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    """What each of two processes saw."""
    torchrun(Path(__file__).with_name("two_ranks.py"), folder)
    return [torch.load(folder / f"rank{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_ranks_see_different_patches_and_end_with_equal_weights_and_scores(seen, recipe):
    first, second = (rank[recipe] for rank in seen)
    assert first["missing properties"] == []
    assert first["wrapper"] == "DistributedDataParallel"
    assert first["steps"] == second["steps"] != []
    assert not set(first["patches"]) & set(second["patches"])
    assert first["scores"] == second["scores"] != []
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)


def test_the_papers_patches_are_split_between_the_ranks(seen):
    first, second = (rank["paper"]["places"] for rank in seen)
    assert sorted(first + second) == list(range(2 * len(first)))


def test_one_rank_writes_weights_that_load(seen, folder):
    writers = {file.name.split(".")[-2] for file in (folder / "paper").glob("events.out.*")}  # process ids
    assert len(writers) == 1
    assert load_network(folder / "paper/model.pt").state_dict().keys() == seen[0]["paper"]["weights"].keys()


@pytest.mark.parametrize(("recipe", "steps"), [("paper", [2, 3, 4]), ("default", [5, 6])])
def test_a_killed_run_goes_on_as_an_unbroken_one_in_every_rank(seen, recipe, steps):
    for rank in seen:
        resumed, unbroken = rank[f"resumed {recipe}"], rank[recipe]
        assert resumed["steps"] == steps
        assert resumed["patches"] == unbroken["patches"][-2 * len(steps) :]
        torch.testing.assert_close(resumed["weights"], unbroken["weights"], rtol=0, atol=0)


def test_ranks_take_the_batch_that_fits_the_smallest_memory(seen):
    assert [rank["fitted"] for rank in seen] == [{"batch_size": 4, "patch_size": 64}] * 2


def test_evaluation_counts_each_case_once_and_gives_one_processs_table(seen, folder, tmp_path):
    assert [rank["evaluated"] for rank in seen] == [["sub-2"], ["sub-3", "sub-4"]]
    workflow("evaluate", dataset_dir=str(folder / "data"), output_dir=str(tmp_path), crop_size=16, device="cpu").run()
    for ours, alone in zip(table(folder / "scores"), table(tmp_path), strict=True):
        assert (ours["case"], ours["method"]) == (alone["case"], alone["method"])
        assert float(ours["psnr_3d"]) == pytest.approx(float(alone["psnr_3d"]), abs=0.01)


def test_more_ranks_than_cases_are_refused(seen):
    assert all("2 processes but only 1" in rank["refusal"] for rank in seen)


def test_the_overlay_without_torchrun_is_refused():
    with pytest.raises(Refusal, match="started by torchrun"):
        ranks.join("cpu")


def test_torchrun_without_the_overlay_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(Refusal, match="Add the multi_gpu overlay"):
        ranks.gather(None)


@pytest.mark.integration
def test_the_documented_commands_train_and_evaluate(folder, tmp_path):
    def bundle(name, config, **options):
        files = [str(CONFIGS / f"{config}.json"), str(CONFIGS / f"multi_gpu_{config}.json")]
        flags = as_flags({"config_file": files, "dataset_dir": folder / "data", "output_dir": tmp_path} | options)
        return torchrun("-m", "monai.bundle", "run", name, *flags)

    assert bundle("training", "train", **TINY_TRAINING).count("Validation score") == 2  # once an epoch
    bundle("evaluation", "evaluate", model=tmp_path / "model.pt", crop_size=16)
    assert [row["case"] for row in table(tmp_path)[::2]] == ["sub-2", "sub-3", "sub-4"]

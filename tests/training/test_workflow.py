import csv
import itertools
import logging
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
from bundles import CONFIGS, workflow, write_manifest, write_subjects
from ignite.engine import Events
from scans import acquire, gain_db, gentle_phase, knee, rms
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader

from nexdenoise import Refusal, denoise
from nexdenoise.networks.weights import find_weights, load_network
from nexdenoise.resources import BUNDLE_ROOT

TINY = {"width": 4, "patch_size": 12, "batch_size": 2, "epochs": 2, "validation_patches": 2, "device": "cpu"}
TINY |= {"steps_per_epoch": 4, "patch_shapes": [[16, 16, 12]], "validation_shapes": [[16, 16, 12]], "shape_phantoms": 0}
TINY |= {"noise_level_shapes": [[20, 20, 12]], "noise_level_validation_shapes": [[20, 20, 12]]}
NARROW = {"network_def#coarse_width": 4, "network_def#blocks": 1}
DEFAULT, NOISE_LEVEL = "train_default", "train_noise_level"
OVERLAYS = sorted(file.stem for file in CONFIGS.glob("train_*.json"))


def training(tmp_path, *overlays, repeats_in_file=0, output="run", **options):
    data = options.get("dataset_dir") or write_subjects(tmp_path / "data", repeats=repeats_in_file)
    settings = TINY | {"dataset_dir": data, "output_dir": str(tmp_path / output)}
    return workflow("train", *overlays, **settings | (NARROW if {DEFAULT, NOISE_LEVEL} & {*overlays} else {}) | options)


def part(flow, name):
    return flow.parser.get_parsed_content(name)


def root_cause(error):
    return root_cause(error.__cause__) if error.__cause__ and not isinstance(error, Refusal) else error


@pytest.mark.parametrize("overlays", [(), *zip(OVERLAYS)], ids=str)
def test_every_recipe_has_the_properties_that_monai_asks_for(tmp_path, overlays):
    flow = training(tmp_path, *overlays, repeats_in_file=3, workflow_type="train")
    assert flow.check_properties() == []
    assert flow.trainer.data_loader.dataset is flow.train_dataset


@pytest.mark.parametrize("name", ["train", "inference"])
def test_the_properties_need_no_data(tmp_path, name):
    assert workflow(name, workflow_type=name, output_dir=str(tmp_path)).check_properties() == []


@pytest.mark.parametrize("stack", [("train_short", DEFAULT), ("train_short", DEFAULT, NOISE_LEVEL)])
def test_the_stacked_overlays_of_the_first_release_are_the_last_one_alone(stack):
    assert workflow("train", *stack).parser.get() == workflow("train", stack[-1]).parser.get()


@pytest.mark.parametrize(
    "overlays",
    [(), ("train_real_repeats",), ("train_short",), ("train_ensemble",), (DEFAULT,), (NOISE_LEVEL,)],
    ids=str,
)
def test_every_recipe_trains_logs_and_leaves_weights_that_denoise_loads(tmp_path, overlays):
    flow = training(tmp_path, *overlays, repeats_in_file=3, epochs=1)
    weights = dict(part(flow, "network").named_parameters())
    start = {name: weight.clone() for name, weight in weights.items()}
    flow.run()
    for name, weight in weights.items():
        is_trained = name.startswith("noise_level.") or NOISE_LEVEL not in overlays
        assert torch.equal(weight, start[name]) != is_trained, name
    assert denoise(acquire(knee((20, 20, 20))), model=tmp_path / "run/model.pt").shape == (20, 20, 20)
    events = EventAccumulator(str(tmp_path / "run")).Reload()
    assert {"train_loss", "validation_score"} <= set(events.Tags()["scalars"])


@pytest.fixture(scope="module")
def mixed_scans(tmp_path_factory):
    """Each split has blocks, thin stacks of thick slices and single slices: complex or not, with 1 or 3 repeats."""
    folder, rows = tmp_path_factory.mktemp("mixed"), []
    for slices, count, kind in itertools.product((12, 4, 1), (1, 3), (np.asarray, np.abs)):
        clean = knee((20, 20, 12))[..., 6 - slices // 2 :][..., :slices]
        repeats = kind(acquire(clean, count, 0.02, gentle_phase(clean.shape) + 2.5 * np.arange(slices)))
        for split in ("train", "validation", "test"):
            rows.append((f"{len(rows)}.nii", split, split))
            nib.save(nib.Nifti1Image(repeats, np.diag([0.9, 0.9, 3 if slices == 4 else 0.9, 1])), folder / rows[-1][0])
    write_manifest(folder, rows)
    return str(folder)


@pytest.mark.parametrize("overlays", [(), ("train_short",), (DEFAULT,), (NOISE_LEVEL,)], ids=str)
def test_every_kind_of_scan_gives_pairs_to_learn_from(tmp_path, mixed_scans, overlays):
    flow = training(
        tmp_path,
        *overlays,
        dataset_dir=mixed_scans,
        patch_shapes=[[16, 16, 12], [16, 16, 3]],
        steps_per_epoch=2,
        batch_size=1,
    )
    patches = part(flow, "train#dataset")
    network, inferer, loss = (part(flow, f"learner#{name}") for name in ("network", "inferer", "loss"))
    volumes = patches.data
    assert len(volumes) == 12
    for volume in volumes:
        patches.data = [volume] * len(volumes)
        patches.places = patches.places[:2] if overlays else patches.places[:1]
        for batch in DataLoader(patches):
            assert loss(inferer(batch["image"], network), batch["label"]).isfinite()


def test_every_kind_of_scan_is_evaluated_against_its_whole_signal(tmp_path, mixed_scans):
    flow = workflow("evaluate", dataset_dir=mixed_scans, output_dir=str(tmp_path), crop_size=16, device="cpu")
    flow.run()
    signals = [case["label"].abs() for case in part(flow, "validate#dataset")]
    for index, signal in enumerate(signals):  # each anatomy's fourth scan is of magnitudes
        assert rms(signal - signals[index // 4 * 4 + 3]) < 0.05
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert len(rows) == 24
    assert all(np.isfinite(float(value)) for row in rows for value in list(row.values())[2:])
    for average, denoised in zip(rows[::2], rows[1::2], strict=True):
        assert float(denoised["psnr_3d"]) > float(average["psnr_3d"]) + 1


def test_the_documented_options_change_the_distribution(tmp_path):
    options = {"noise#single_share": 1.0, "noise#usual_sigma": [0.02, 0.02], "noise#usual_sigma_share": 1.0}
    options |= {"noise#signed_share": 0.0}
    noise = part(training(tmp_path, DEFAULT, **options), "noise")
    scans = [noise({"label": torch.ones(1, 8, 8, 8)}) for _ in range(20)]
    assert {len(scan["image"]) for scan in scans} == {1}
    assert np.median([scan["sigma"].median() for scan in scans]) == pytest.approx(0.02, rel=0.3)


def test_a_short_run_learns_to_denoise_and_to_estimate_the_noise(tmp_path):
    training(tmp_path, DEFAULT, width=16, epochs=1, steps_per_epoch=120, learning_rate=0.02).run()
    clean = knee((32, 32, 32))
    noisy = acquire(clean, sigma=0.15)
    assert gain_db(np.abs(noisy.mean(-1)), denoise(noisy, model=tmp_path / "run/model.pt"), clean) > 1.5
    air = torch.from_numpy(np.abs(acquire(np.zeros_like(clean), 1, 0.15)[..., 0]))
    sigma = load_network(tmp_path / "run/model.pt").single_image_sigma(air)
    assert float(sigma.median()) == pytest.approx(0.15, rel=0.32)  # it starts at about 0.6 of that


class Killed(BaseException):
    pass


def same_weights(first, second):
    return all(map(torch.equal, part(first, "network").parameters(), part(second, "network").parameters()))


@pytest.mark.parametrize("step", [3, 5])
def test_a_killed_run_goes_on_where_it_stopped(tmp_path, step):
    def kill():
        raise Killed

    options = {"checkpoints#every_seconds": 0}
    broken = training(tmp_path, DEFAULT, **options)
    part(broken, "train#trainer").add_event_handler(Events.ITERATION_STARTED(once=step), kill)
    with pytest.raises(Killed):
        broken.run()
    resumed, steps = training(tmp_path, DEFAULT, **options), {}
    trainer = part(resumed, "train#trainer")
    trainer.add_event_handler(
        Events.ITERATION_STARTED, lambda: steps.update({trainer.state.iteration: same_weights(resumed, broken)})
    )
    resumed.run()
    assert steps == {number: number == step for number in range(step, 9)}
    if step == 5:  # from an epoch's start, even the patches are those of an unbroken run
        whole = training(tmp_path, DEFAULT, output="whole", **options)
        whole.run()
        assert same_weights(resumed, whole)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
def test_workers_repeat_no_patch_even_after_a_kill(tmp_path):
    seen = []

    def run(killed_at):
        flow = training(tmp_path, DEFAULT, workers=2, **{"checkpoints#every_seconds": 0})
        trainer = part(flow, "train#trainer")

        @trainer.on(Events.ITERATION_STARTED)
        def watch():
            if trainer.state.iteration == killed_at:
                raise Killed
            seen.extend(float(patch.sum()) for patch in trainer.state.batch["label"][0])

        flow.run()

    with pytest.raises(Killed):
        run(3)
    run(None)
    assert len(set(seen)) == len(seen) == 16


def test_a_finished_run_is_left_as_it_is(tmp_path):
    training(tmp_path).run()
    weights = (tmp_path / "run/model.pt").read_bytes()
    again = training(tmp_path)
    again.run()
    assert part(again, "train#trainer").state.output is None
    assert (tmp_path / "run/model.pt").read_bytes() == weights


def test_worse_weights_never_replace_the_best(tmp_path):
    flow = training(tmp_path, DEFAULT, epochs=2)
    saved = []

    def spoil():
        saved.append((tmp_path / "run/model.pt").read_bytes())
        part(flow, "network").head.bias.data += 5

    part(flow, "train#trainer").add_event_handler(Events.EPOCH_STARTED(once=2), spoil)
    flow.run()
    assert (tmp_path / "run/model.pt").read_bytes() == saved[0]


def test_training_can_start_from_the_shipped_weights_and_says_their_score(tmp_path, caplog):
    options = TINY | {
        "width": 64,
        "epochs": 1,
        "steps_per_epoch": 1,
        "learning_rate": 0.0,
        "initial_weights": "default",
    }
    flow = workflow(
        "train", DEFAULT, dataset_dir=write_subjects(tmp_path / "data"), output_dir=str(tmp_path), **options
    )
    with caplog.at_level(logging.INFO, "nexdenoise"):
        flow.run()
    assert torch.equal(part(flow, "network").head.weight, load_network(find_weights(None)).head.weight)
    assert f"Starting validation score {part(flow, 'validate#evaluator').state.best_metric:.5g}." in caplog.text
    assert (tmp_path / "model.pt").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"width": 2}, "another network"), ({"output_dir": str(BUNDLE_ROOT / "models")}, "shipped weights")],
)
def test_other_weights_are_never_overwritten(tmp_path, options, message):
    training(tmp_path, epochs=1).run()
    with pytest.raises(Exception) as error:
        training(tmp_path, **options).run()
    assert message in str(root_cause(error.value))


def test_without_data_it_trains_on_phantoms_and_says_so(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        flow = training(tmp_path, "train_short", dataset_dir="", epochs=1)
        flow.run()
    assert "generated knee phantoms" in caplog.text
    assert (tmp_path / "run/model.pt").is_file()

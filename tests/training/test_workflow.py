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

from nexdenoise import Refusal, denoise
from nexdenoise.networks.weights import find_weights, load_network
from nexdenoise.resources import BUNDLE_ROOT
from nexdenoise.training.start import start_from

TINY = {"width": 4, "patch_size": 12, "batch_size": 2, "epochs": 2, "validation_patches": 2, "device": "cpu"}
TINY |= {"steps_per_epoch": 4, "patch_shapes": [[16, 16, 12]], "validation_shapes": [[16, 16, 12]], "shape_phantoms": 0}
NARROW = {
    "network_def#coarse_width": 4,
    "network_def#blocks": 1,
    "initial_weights": "",
    "teacher": "",
    "patch_size": 15,
}
DEFAULT, LARGE, NOISE_LEVEL = "train_default", "train_large", "train_noise_level"
OVERLAYS = [(DEFAULT, LARGE) if file.stem == LARGE else (file.stem,) for file in sorted(CONFIGS.glob("train_*.json"))]


def training(tmp_path, *overlays, repeats_in_file=0, output="run", **options):
    data = options.get("dataset_dir") or write_subjects(tmp_path / "data", repeats=repeats_in_file)
    settings = TINY | {"dataset_dir": data, "output_dir": str(tmp_path / output)}
    return workflow("train", *overlays, **settings | (NARROW if {DEFAULT, NOISE_LEVEL} & {*overlays} else {}) | options)


def part(flow, name):
    return flow.parser.get_parsed_content(name)


def root_cause(error):
    return root_cause(error.__cause__) if error.__cause__ and not isinstance(error, Refusal) else error


@pytest.mark.parametrize("overlays", [(), *OVERLAYS], ids=str)
def test_every_recipe_has_the_properties_that_monai_asks_for(tmp_path, overlays):
    flow = training(tmp_path, *overlays, repeats_in_file=3, workflow_type="train")
    assert flow.check_properties() == []
    assert flow.trainer.data_loader.dataset is flow.train_dataset


@pytest.mark.parametrize("name", ["train", "inference"])
def test_the_properties_need_no_data(tmp_path, name):
    assert workflow(name, workflow_type=name, output_dir=str(tmp_path)).check_properties() == []


@pytest.mark.parametrize("stack", [("train_short", DEFAULT), ("train_short", DEFAULT, NOISE_LEVEL)])
def test_the_stacked_overlays_of_the_first_release_train_as_the_last_one_alone(tmp_path, stack):
    flows = []
    for overlays in stack, stack[-1:]:
        flows.append(training(tmp_path, *overlays, output=str(len(overlays)), epochs=1, steps_per_epoch=2))
        flows[-1].run()
    assert same_weights(*flows)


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
        is_trained = name.startswith("noise_level.") == (NOISE_LEVEL in overlays)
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
    )
    patches = part(flow, "train#dataset")
    network, inferer, loss = (part(flow, name) for name in ("network", "inferer", "loss"))
    volumes = patches.data
    assert len(volumes) == 12
    for step, volume in enumerate(volumes):
        patches.data, patches.voxels, patches.cubes = [volume], 0, [(0, (0, 0, 0))]
        for patches.shapes in ([(16, 16, 12)], [(16, 16, 3)]) if overlays else [None]:
            batch = patches[step]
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


def test_short_runs_learn_to_estimate_the_noise_and_then_to_denoise(tmp_path):
    short = {"width": 16, "epochs": 1, "steps_per_epoch": 120, "learning_rate": 0.02}
    training(tmp_path, NOISE_LEVEL, output="estimator", patch_shapes=[[20, 20, 12]], **short, patch_size=17).run()
    training(tmp_path, DEFAULT, initial_weights=str(tmp_path / "estimator/model.pt"), **short).run()
    clean = knee((32, 32, 32))
    noisy = acquire(clean, sigma=0.15)
    assert gain_db(np.abs(noisy.mean(-1)), denoise(noisy, model=tmp_path / "run/model.pt"), clean) > 1.5
    air = torch.from_numpy(np.abs(acquire(np.zeros_like(clean), 1, 0.15)[..., 0]))
    sigma = load_network(tmp_path / "run/model.pt").noise_level(air[None]).detach().exp()
    assert float(sigma.median()) == pytest.approx(0.15, rel=0.32)  # it starts at about 0.6 of that


def test_a_denoiser_that_starts_untrained_has_the_shipped_noise_estimator(tmp_path):
    estimator = part(training(tmp_path, DEFAULT), "network").noise_level
    torch.testing.assert_close(estimator.state_dict(), load_network(find_weights(None)).noise_level.state_dict())


def test_the_large_recipe_starts_as_the_default_model_widened_and_the_default_one_learns_from_it(tmp_path):
    settings = {key: value for key, value in TINY.items() if key != "width"} | {"epochs": 1, "steps_per_epoch": 1}
    settings |= {"dataset_dir": write_subjects(tmp_path / "data"), "inferer#reduced_precision": False}
    large, default = (
        workflow("train", *stack, output_dir=str(tmp_path / stack[-1]), **settings)
        for stack in ((DEFAULT, LARGE), (DEFAULT,))
    )
    batch, outputs = part(default, "train#dataset")[0], {}
    for name, flow in ("large", large), ("default", default):
        network, shipped = part(flow, "network"), load_network(find_weights(name))
        assert torch.equal(network.description, shipped.description)
        start_from(network, flow.parser["initial_weights"])
        with torch.no_grad():
            outputs[name] = shipped(batch["image"])
            torch.testing.assert_close(
                network(batch["image"]), load_network(find_weights(None))(batch["image"]), atol=1e-3, rtol=0
            )
    assert torch.equal(part(large, "train#trainer#prepare_batch")(batch)[1], batch["label"])
    target = part(default, "train#trainer#prepare_batch")(batch)[1][:, 2:]
    assert rms((target - 0.7 * outputs["large"] - 0.3 * batch["label"][:, :1]).numpy()) < 0.02


def test_weights_that_have_diverged_never_replace_a_checkpoint(tmp_path):
    flow = training(tmp_path)
    weight = next(part(flow, "network").parameters()).data
    part(flow, "train#trainer").add_event_handler(Events.EPOCH_STARTED(once=2), lambda: weight.fill_(torch.nan))
    with pytest.raises(Exception) as error:
        flow.run()
    assert "diverged" in str(root_cause(error.value))
    assert all(weight.isfinite().all() for weight in torch.load(tmp_path / "run/checkpoint.pt")["network"].values())


class Killed(BaseException):
    pass


def same_weights(first, second):
    return all(map(torch.equal, part(first, "network").parameters(), part(second, "network").parameters()))


@pytest.mark.parametrize(("overlays", "step"), [((DEFAULT,), 3), ((DEFAULT,), 5), ((), 3)])
def test_a_killed_run_goes_on_where_it_stopped(tmp_path, overlays, step):
    def kill():
        raise Killed

    options = {"checkpoints#every_seconds": 0}
    broken = training(tmp_path, *overlays, **options)
    part(broken, "train#trainer").add_event_handler(Events.ITERATION_STARTED(once=step), kill)
    with pytest.raises(Killed):
        broken.run()
    resumed, steps = training(tmp_path, *overlays, **options), {}
    trainer = part(resumed, "train#trainer")
    trainer.add_event_handler(
        Events.ITERATION_STARTED, lambda: steps.update({trainer.state.iteration: same_weights(resumed, broken)})
    )
    resumed.run()
    assert steps == {number: number == step for number in range(step, 9)}
    whole = training(tmp_path, *overlays, output="whole", **options)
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
            seen.extend(float(patch.sum()) for patch in trainer.state.batch["label"])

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
        "width": None,
        "epochs": 1,
        "steps_per_epoch": 1,
        "learning_rate": 0.0,
        "teacher": "",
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
    [
        ({"width": 2}, "another network"),
        ({"initial_weights": "paper", "output": "new"}, "of another network"),
        ({"output_dir": str(BUNDLE_ROOT / "models")}, "shipped weights"),
    ],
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

import sys

import pytest
import torch
from monai.data import DataLoader, Dataset
from monai.transforms import Compose
from monai.utils import set_determinism

from nexdenoise.networks import NoiseUNet
from nexdenoise.physics.filters import low_pass_matrix
from nexdenoise.simulation import fields
from nexdenoise.simulation.phantoms import knee_phantom
from nexdenoise.transforms import (
    NoiseLevelPaird,
    NoiseUnitPaird,
    RandAcquisitiond,
    RandContrastd,
    RandNoised,
    RandPhased,
    RandSingleImaged,
    RandUnsteadyd,
)

SHAPE = (40, 40, 40)


@pytest.mark.parametrize("window", [[None] * 3, [low_pass_matrix(40, 0.6, 0.3)] * 3])
def test_noise_has_the_sigma_asked_for_in_each_part_of_each_repeat(window):
    sigma, factors = 0.1 * fields.random_noise_map(SHAPE, sense_edges=True), torch.tensor([0.8, 1.2])
    noise = (fields.noisy_repeats(torch.ones(SHAPE), sigma, factors, window) - 1) / sigma
    covariance = torch.cat([noise.real, noise.imag]).flatten(1).cov()
    assert torch.allclose(covariance, torch.diag(factors.repeat(2) ** 2), atol=0.06)


def test_windowed_noise_has_its_sigma_in_every_voxel():
    window = [low_pass_matrix(size, 0.5, 0.3) for size in (8, 8, 4)]
    noise = fields.noisy_repeats(torch.zeros(8, 8, 4), 1.0, torch.ones(4000), window)
    torch.testing.assert_close(noise.real.std(0), torch.ones(8, 8, 4), atol=0.05, rtol=0)


KINDS = {  # and how many components have noise
    "magnitude": ({"complex_single_share": 0, "complex_repeats_share": 0}, 2),
    "complex": ({"complex_single_share": 1, "complex_repeats_share": 1, "real_part_share": 0}, 2),
    "real part": ({"complex_single_share": 1, "complex_repeats_share": 1, "real_part_share": 1}, 1),
}


@pytest.mark.parametrize("window_share", [0, 1])
@pytest.mark.parametrize("single_share", [0, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_the_sigma_label_is_that_of_the_first_repeats_noise(kind, single_share, window_share):
    shares, components = KINDS[kind]
    shares = shares | {
        "even_repeats_share": 0.5,
        "masked_share": 0,
        "padded_share": 0,
        "signed_share": 0,
        "spotless_share": 0,
    }
    acquire = RandAcquisitiond(single_share=single_share, window_share=window_share, **shares)
    for shape in (24, 24, 24), (72, 72, 3), (120, 120, 1):
        for signal, variance in (0.0, components), (50.0, 1):  # air, and tissue far above the Rician floor
            scan = acquire({"label": torch.full((1, *shape), signal)})
            noise = (scan["image"][0].abs() - scan["label"][0]) / scan["sigma"]
            assert float(noise.square().mean().sqrt()) == pytest.approx(variance**0.5, rel=0.04)


@pytest.mark.parametrize("snr", [0.0, 3.0, 30.0])
@pytest.mark.parametrize("coils", [2, 8, 64])
def test_a_quick_sum_of_squares_is_distributed_as_a_true_one(coils, snr):
    clean, levels = torch.full((32, 32, 32), snr), torch.tensor([0.03, 0.2, 0.5, 0.8, 0.97])
    true = fields.noisy_repeats(clean / coils**0.5, 1.0, torch.ones(coils)).abs().square().sum(0).sqrt()
    quick = fields.sums_of_squares(2 * clean, torch.tensor(2.0), torch.ones(1), coils) / 2
    torch.testing.assert_close(quick.quantile(levels), true.quantile(levels), atol=0.12, rtol=0)
    moments = fields.sum_of_squares_moments(torch.tensor(snr), coils)
    torch.testing.assert_close(moments, (true.mean(), true.std()), atol=0, rtol=0.02)


@pytest.mark.parametrize("single_share", [0, 1])
@pytest.mark.parametrize("coils_share", [0, 1])
def test_a_signed_pair_asks_to_remove_unit_noise_and_no_floor(coils_share, single_share):
    shares = {"single_share": 0, "signed_single_share": single_share, "even_repeats_share": 1}
    acquire = RandAcquisitiond(signed_share=1, coils_share=coils_share, signed_window_share=0, **shares)
    network = NoiseUNet(4, 4, 1)
    for _ in range(6):
        scan = acquire({"label": knee_phantom(SHAPE)[None]})
        correction, weight = NoiseUnitPaird(network=network)(scan)["label"]
        noise = (correction * weight)[weight > 0]
        assert float(noise.mean()) == pytest.approx(0, abs=0.04)
        assert float(noise.std()) == pytest.approx(1, rel=0.03 if single_share or coils_share else 0.25)


@pytest.mark.parametrize(
    ("shares", "raised", "spread"),
    [
        ({"signed_share": 0}, 0, 0.655),
        ({"signed_share": 0}, 1, 1),
        ({"signed_share": 1, "coils_share": 0}, 0, 1),
        ({"signed_share": 1, "coils_share": 1}, 0, 1),
        ({"signed_share": 1, "coils_share": 1}, 1, 1),
    ],
    ids=["magnitude", "raised magnitude", "signed", "coils", "raised coils"],
)
def test_the_estimators_label_is_the_standard_deviation_but_in_rayleigh_air(shares, raised, spread):
    scan = RandSingleImaged(window_share=0, signed_window_share=0, **shares)({"label": torch.zeros(1, *SHAPE)})
    pair = NoiseLevelPaird(raised_coils_share=raised, raised_magnitude_share=raised, rounded_share=0)(scan)
    image, (log_sigma, measured) = pair["image"][0], pair["label"]
    assert image.min() >= 0
    noise = (image.diff(dim=0) / log_sigma[1:].exp())[measured[1:] * measured[:-1] > 0] / 2**0.5
    assert float(noise.abs().median()) / 0.6745 == pytest.approx(spread, rel=0.06)


@pytest.mark.parametrize("scanner", [0, 1])
@pytest.mark.parametrize("repeats", [1, 2, 8])
def test_the_papers_sigma_label_is_that_of_the_averages_noise(repeats, scanner):
    label = fields.random_phase(SHAPE)[None]
    scan = RandNoised(repeats=repeats, factors=(0.3, 1.7), scanner=scanner)({"label": label})
    noise = (scan["image"].mean(0) - label) / scan["sigma"]
    assert [float(noise.real.std()), float(noise.imag.std())] == pytest.approx([1, 1], rel=0.03)


def test_each_draw_has_a_new_smooth_map():
    first, second = (fields.random_noise_map(SHAPE).log() for _ in range(2))
    assert (first - second).std() > 0.03
    assert first.diff(dim=0).abs().max() < 0.06


def test_each_repeat_has_its_own_factor_within_the_papers_range():
    label = torch.zeros((1, 24, 24, 24), dtype=torch.complex64)
    levels = torch.stack([RandNoised()({"label": label})["image"].real.std((1, 2, 3)) for _ in range(40)])
    ratios = levels[:, 0] / levels[:, 1]
    assert 0.8 / 1.2 - 0.03 < ratios.min() < 0.85
    assert 1.15 < ratios.max() < 1.2 / 0.8 + 0.05


def test_synthetic_phase_includes_steep_ramps():
    phasors = [fields.random_phase((16, 16, 16)) for _ in range(60)]
    assert max((phasor[1:] * phasor[:-1].conj()).mean().angle().abs() for phasor in phasors) > 0.75
    assert torch.allclose(phasors[0].abs(), torch.ones(()))


ONE_COIL_PAIR = {"signed_share": 0, "single_share": 0, "pair_share": 1, "window_share": 0, "spotless_share": 0}
ONE_COIL_PAIR |= {"masked_share": 0, "padded_share": 0, "empty_air_share": 0, "usual_sigma_share": 1}


def test_bent_repeats_differ_at_edges_and_their_label_is_their_mean_in_place():
    clean = knee_phantom(SHAPE)[None] + 1
    scan = RandAcquisitiond(bent_share=1, bending=(1, 1), usual_sigma=(1e-4, 1e-4), **ONE_COIL_PAIR)({"label": clean})
    first, second = scan["image"].abs()
    assert (first - second).std() > 0.05
    assert (scan["label"] - (first + second) / 2).abs().max() < 0.2 * (first - second).abs().max()


@pytest.mark.parametrize("complex_share", [0, 1])
@pytest.mark.parametrize("kind", ["shift_share", "pulsation_share", "slice_gain_share"])
def test_physiological_noise_has_its_size_differs_between_repeats_and_spares_air(kind, complex_share):
    clean = knee_phantom(SHAPE)[None] + 1
    clean[..., :4] = 0
    acquire = RandAcquisitiond(usual_sigma=(1e-3, 1e-3), complex_repeats_share=complex_share, **ONE_COIL_PAIR)
    scan = acquire({"label": clean})
    shares = {"shift_share": 0, "pulsation_share": 0, "slice_gain_share": 0, kind: 1}
    unsteady = RandUnsteadyd(share=1, size=(2, 2), **shares)(scan)
    change = (unsteady["image"].abs() - scan["image"].abs()) / scan["sigma"].mean()
    assert 1.2 < change.square().mean().sqrt() < 2.02  # less what a shift would have added to air
    assert (change[0] - change[1]).std() > 0.5
    assert not change[..., :4].any()
    assert unsteady["label"] is scan["label"]


def test_lesions_are_as_dense_in_large_patches_as_in_small_ones():
    contrast = RandContrastd(gamma_share=0, reordered_share=0, shaded_share=0, gain=(1, 1), lesion_share=1)
    small, large = (
        torch.cat([contrast({"label": torch.ones(1, n, n, n)})["label"] for _ in range(8)]) for n in (36, 72)
    )
    assert float((large != 1).float().mean() / (small != 1).float().mean()) == pytest.approx(1, abs=0.4)


TRANSFORMS = {
    RandContrastd: "label",
    RandPhased: "label",
    RandNoised: "image",
    RandAcquisitiond: "image",
    RandSingleImaged: "image",
}


@pytest.mark.parametrize("kind", TRANSFORMS)
def test_a_transform_follows_its_random_state_and_leaves_torchs_alone(kind):
    clean, outside = {"label": torch.rand(1, 8, 8, 8)}, torch.get_rng_state()
    transform, results = kind(), []
    for seed in 1, None, 2, 1:
        results.append((transform if seed is None else transform.set_random_state(seed))(clean)[TRANSFORMS[kind]])
    assert [torch.equal(results[0].abs() + results[0].real, other.abs() + other.real) for other in results[1:]] == [
        False,
        False,
        True,
    ]
    assert torch.equal(torch.get_rng_state(), outside)


def test_set_determinism_reaches_the_transforms_alone_and_in_a_compose():
    clean, images = {"label": torch.ones(1, 4, 4, 4)}, []
    try:
        for seed in 1, 2, 1:
            set_determinism(seed)
            images.append(
                torch.stack([step(clean)["image"] for step in (RandNoised(), Compose([RandPhased(), RandNoised()]))])
            )
    finally:
        set_determinism(None)
    assert torch.equal(images[0], images[2])
    assert (images[0] != images[1]).all()


@pytest.mark.skipif(sys.platform != "linux", reason="starting workers takes seconds without fork")
@pytest.mark.parametrize("loader", [DataLoader, torch.utils.data.DataLoader], ids=["MONAI", "torch"])
def test_workers_draw_new_noise_for_each_item_and_epoch_and_the_same_under_one_seed(loader):
    def two_epochs():
        torch.manual_seed(0)
        dataset = Dataset([{"label": torch.ones(1, 2, 2, 2)}] * 2, Compose([RandNoised()]).set_random_state(0))
        batches = loader(dataset, num_workers=2, multiprocessing_context="fork")
        return [complex(batch["image"].sum()) for _ in range(2) for batch in batches]

    first = two_epochs()
    assert len(set(first)) == 4
    assert two_epochs() == first


def test_keys_choose_the_entries_and_all_get_the_same_draws():
    clean = torch.rand(1, 8, 8, 8)
    steps = [RandContrastd(["a", "b"], lesion_share=1), RandPhased(["a", "b", "absent"], allow_missing_keys=True)]
    data = Compose([*steps, RandNoised("a", sigma=(1e-4, 1e-4))])({"a": clean, "b": clean, "label": clean})
    assert torch.equal(data["a"], data["b"])
    assert data["label"] is clean
    assert 0 < (data["image"] - data["b"]).abs().max() < 0.01
    with pytest.raises(KeyError, match="absent"):
        RandPhased("absent")(data)
    with pytest.raises(ValueError, match="takes one key"):
        RandNoised(["a", "b"])

import pickle
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import CacheDataset, DataLoader, Dataset, MetaTensor
from monai.transforms import Compose, Flipd, LoadImage, LoadImaged
from scans import acquire, as_tensor, knee

from nexdenoise import Refusal, denoise
from nexdenoise.transforms import DenoiseMRI, DenoiseMRId, denoising

NOISY = acquire(knee((12, 16, 14)), 2, 0.05)
AFFINE = np.diag([4.0, -1, 1, 1])
IMAGE = MetaTensor(as_tensor(NOISY), AFFINE)


@pytest.fixture(scope="module")
def expected():
    return denoise(NOISY, (4, 1, 1), device="cpu", full_result=True)


@pytest.fixture
def file(tmp_path):
    nib.save(nib.Nifti1Image(NOISY, AFFINE), tmp_path / "scan.nii")
    return tmp_path / "scan.nii"


def test_it_is_one_step_of_a_compose_whose_others_can_be_inverted(file, expected):
    step = ConfigParser({"_target_": "nexdenoise.transforms.DenoiseMRId", "keys": "image", "noise_map": True})
    load = LoadImaged("image", dtype=None, ensure_channel_first=True)
    result = Compose([load, step.get_parsed_content()])({"image": file, "age": 40})
    np.testing.assert_array_equal(result["image"].numpy(), expected.image[None])
    np.testing.assert_array_equal(result["image_noise_map"].numpy(), expected.noise_map[None])
    assert (result["image"].meta["filename_or_obj"], result["age"]) == (str(file), 40)
    flipped = Compose([Flipd("image", 0), DenoiseMRId(["image", "absent"], allow_missing_keys=True)])
    np.testing.assert_array_equal(flipped.inverse(flipped({"image": IMAGE}))["image"].affine, AFFINE)


def test_channels_that_differ_all_come_back():
    result = DenoiseMRI(each=True)(as_tensor(NOISY).numpy())
    assert isinstance(result, MetaTensor)
    np.testing.assert_array_equal(result.movedim(0, -1).numpy(), denoise(NOISY, each=True, device="cpu"))


def test_all_calls_and_threads_share_one_model_and_leave_the_input_alone(monkeypatch, expected):
    loads, load = [], denoising.pipeline_for
    monkeypatch.setattr(denoising, "pipeline_for", lambda options: loads.append(options) or load(options))
    item = {"image": IMAGE}
    results = CacheDataset([item] * 3, DenoiseMRId("image"), num_workers=3, progress=False)
    assert len(loads) == 1
    assert item["image"] is IMAGE and torch.equal(IMAGE, as_tensor(NOISY))
    np.testing.assert_array_equal(results[2]["image"][0].numpy(), expected.image)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker takes seconds to start")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_used_transform_survives_pickling_and_a_worker(expected):
    transform = DenoiseMRI()
    transform(IMAGE)
    pickled = pickle.dumps(transform)
    assert len(pickled) < 10_000
    for one in (transform, pickle.loads(pickled)):
        (batch,) = DataLoader(Dataset([IMAGE], one), num_workers=1, multiprocessing_context="fork")
        np.testing.assert_allclose(batch[0, 0].numpy(), expected.image, atol=2e-3)


def test_mistakes_are_refused_with_their_remedy(file):
    for image in (LoadImage(dtype=None)(file), IMAGE[0], IMAGE[None]):
        with pytest.raises(Refusal, match="EnsureChannelFirst"):
            DenoiseMRI(each=True)(image)
    with pytest.raises(Refusal, match="no such model"):
        DenoiseMRId("image", model="absent.pt")

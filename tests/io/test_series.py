"""Which files are a series, of what kind, and which of their volumes are repeats."""

import json
import shutil
import tracemalloc
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan
from nexdenoise.io.discovery.result_fields import result_fields
from nexdenoise.options import Options

from .synthetic import affine, classic, levels, save_dicom, save_nifti, save_parrec

THREE, AS_REPEATS, SERIES = levels(repeats=3), Options(as_repeats=True), Options(series=True)


def only(inputs, options=None):
    return find_scans(inputs if isinstance(inputs, list) else [inputs], options or Options()).only_scan("")


def assert_kind(source, kind):
    found = only(source)
    assert (found.kind, found.load().contrasts) == (kind, (0, 1, 2) if kind else ())
    assert found.description.startswith(f"{kind} series of 3" if kind else "3 magnitude repeats")
    np.testing.assert_array_equal(found.load().repeats, THREE)
    assert (read_scan(source, AS_REPEATS).contrasts, read_scan(source, SERIES).contrasts) == ((), (0, 1, 2))


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        ({}, None),
        ({"ScanningSequence": ["EP", "SE"]}, None),
        ({"ScanningSequence": "EP", "SequenceName": "epse2d1_64"}, None),
        ({"ContrastBolusAgent": "NONE", "SeriesDescription": "nasal medicine"}, None),
        ({"ScanningSequence": ["EP", "GR"]}, "fMRI"),
        ({"ScanningSequence": "EP", "SeriesDescription": "pcasl_2d"}, "ASL"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "ASL", "NONE"]}, "ASL"),
        ({"DiffusionBValue": 800.0}, "diffusion"),
        ({"CardiacNumberOfImages": 3}, "cine"),
        ({"SeriesDescription": "knee T1rho"}, "spin-lock"),
        ({"ContrastBolusAgent": "Gadovist"}, "contrast-enhanced"),
    ],
)
def test_dicom_is_a_series_by_its_marks(tmp_path, tags, kind):
    save_dicom(tmp_path, classic(THREE, **tags))
    assert_kind(tmp_path, kind)


@pytest.mark.parametrize(
    ("name", "sidecar", "kind"),
    [
        ("a", {}, None),
        ("a", {"ScanningSequence": "EP_SE"}, None),
        ("a", {"ScanningSequence": "EP\\GR"}, "fMRI"),
        ("a", {"TaskName": "rest"}, "fMRI"),
        ("sub-1_task-rest_bold", {}, "fMRI"),
        ("sub-1_dwi", {}, "diffusion"),
        ("sub-1_asl", {}, "ASL"),
        ("a", {"ArterialSpinLabelingType": "PCASL", "ScanningSequence": "EP"}, "ASL"),
        ("a", {"ContrastBolusIngredient": "GADOLINIUM"}, "contrast-enhanced"),
    ],
)
def test_a_4d_image_is_a_series_by_its_name_or_sidecar_and_one_volume_never(tmp_path, name, sidecar, kind):
    assert_kind(save_nifti(tmp_path / f"{name}.nii", THREE, **sidecar), kind)
    assert only(save_nifti(tmp_path / f"{name}.nii", THREE[:1], **sidecar), SERIES).kind is None


@pytest.mark.parametrize(("technique", "kind"), [("TSE", None), ("FEEPI", "fMRI")])
def test_par_dynamics_are_a_series_if_they_are_gradient_echo_epi(tmp_path, technique, kind):
    path = save_parrec(tmp_path / "a.PAR", [{"stored": stored, "dynamic": n} for n, stored in enumerate(THREE, 1)])
    path.write_bytes(path.read_bytes().replace(b".  Patient", f". Technique : {technique}\r\n.  Patient".encode()))
    assert_kind(path, kind)


@pytest.mark.parametrize("options", [Options(), SERIES, AS_REPEATS])
@pytest.mark.parametrize("form", ["dicom", "par", "bids", "named", "listed"])
def test_two_echoes_of_two_repeats_are_two_contrasts(tmp_path, form, options):
    stored, inputs = levels(repeats=4), [tmp_path]
    volumes = [(stored[index], index // 2 + 1, index % 2 + 1) for index in range(4)]
    if form == "dicom":
        save_dicom(tmp_path, classic(stored[:2]) + classic(stored[2:], EchoTime=60))
    elif form == "par":
        save_parrec(tmp_path / "a.PAR", [{"stored": one, "echo": echo, "dynamic": run} for one, echo, run in volumes])
    elif form == "bids":
        for one, echo, run in volumes:
            save_nifti(tmp_path / f"sub-1_run-{run}_echo-{echo}_MEGRE.nii", one[None])
    elif form == "named":
        inputs = [save_nifti(tmp_path / f"{echo}{run}.nii", one[None], EchoTime=echo) for one, echo, run in volumes]
    else:
        save_nifti(tmp_path / "a.nii", stored, EchoTime=[1, 1, 2, 2])
    found = only(inputs, options)
    assert found.description.startswith("multi-echo series of 4 magnitude volumes in 2 contrasts")
    assert found.load().contrasts == (0, 0, 1, 1)
    np.testing.assert_array_equal(found.load().repeats, stored)


def test_the_echoes_of_a_time_series_are_joined_and_no_volume_is_merged(tmp_path):
    paths = [save_nifti(tmp_path / f"sub-1_echo-{echo}_bold.nii", levels(echo, 2)) for echo in (10, 2)]
    for inputs in (tmp_path, paths):
        found = only(inputs)
        assert (found.name, found.kind, found.contrasts) == ("sub-1_bold", "fMRI", (0, 1, 2, 3))
        assert [result.sources[0] for result in found.results] == paths[::-1]


@pytest.mark.parametrize("pattern", ["e{}", "echo-{}", "inv-{}"])
def test_files_that_are_named_by_nothing_but_their_echo_or_inversion_are_one_series(tmp_path, pattern):
    paths = [save_nifti(tmp_path / f"{pattern.format(number)}.nii", levels(number)) for number in (1, 2)]
    for inputs in (tmp_path, paths):
        found = only(inputs)
        assert found.contrasts == (0, 1) and [result.name for result in found.results] == [path.stem for path in paths]


def test_echoes_on_different_grids_stay_apart(tmp_path):
    save_nifti(tmp_path / "a_e1.nii", levels())
    save_nifti(tmp_path / "a_e2.nii", levels(), affine(origin=(0, 0, 0)))
    assert [scan.name for scan in find_scans([tmp_path]).scans] == ["a_e1", "a_e2"]


def test_two_series_are_joined_only_on_request(tmp_path):
    paths = [save_nifti(tmp_path / f"sub-1_run-{run}_bold.nii", THREE) for run in (1, 2)]
    with pytest.raises(Refusal, match=r"a series in itself.*their folder.*--series"):
        read_scan(paths)
    assert [len(scan.contrasts) for scan in find_scans([tmp_path]).scans] == [3, 3]
    assert read_scan(paths, SERIES).contrasts == tuple(range(6))


def diffusion_series(directions, b_values, series=3):
    return [
        image
        for n, (direction, b_value) in enumerate(zip(directions, b_values, strict=True))
        for image in classic(
            levels(n),
            series=series,
            AcquisitionNumber=n + 1,
            SequenceName=f"*ep_b{b_value}#{n}",
            DiffusionBValue=float(b_value),
            DiffusionGradientOrientation=direction,
        )
    ]


def test_diffusion_volumes_keep_their_order_and_are_merged_only_with_a_second_series(tmp_path):
    weightings = ([[0, 0, 0], [1, 0, 0], [0, 0, 0], [0, 1, 0]], [0, 900, 0, 900])
    save_dicom(tmp_path, diffusion_series(*weightings))
    scan = read_scan(tmp_path)
    assert scan.contrasts == (0, 1, 2, 3) and [one.b_value for one in scan.acquisitions] == weightings[1]
    np.testing.assert_array_equal(scan.repeats, [levels(n)[0] for n in range(4)])
    with pytest.raises(Refusal, match=r"differ in.*--series"):
        read_scan(tmp_path, AS_REPEATS)
    save_dicom(tmp_path, diffusion_series(*weightings, series=4))
    assert read_scan(tmp_path, AS_REPEATS).contrasts == (0, 1, 2, 3) * 2


def test_a_trace_image_is_left_out_only_beside_its_directions(tmp_path):
    save_dicom(tmp_path / "tensor", diffusion_series([[0, 0, 0], [1, 0, 0], [0, 0, 0]], [0, 900, 900]))
    survey = find_scans([tmp_path / "tensor"])
    assert survey.scans[0].repeat_count == 2 and "trace" in survey.unused_images[0].reason
    save_dicom(tmp_path / "trace", diffusion_series([[0, 0, 0]] * 2, [0, 900]))
    assert only(tmp_path / "trace").repeat_count == 2


def test_inversion_times_that_differ_between_slices_are_matched_by_rank(tmp_path):
    images = classic(THREE)
    for index, image in enumerate(images):
        image.InversionTime = (1100, 100, 180)[index // 4] + 40 * (index % 4)  # slice 2's 180 is not slice 0's
    save_dicom(tmp_path / "whole", images)
    found = only(tmp_path / "whole")
    assert [result.name[-3:] for result in found.results] == ["_c1", "_c2", "_c3"]
    np.testing.assert_array_equal(found.load().repeats, THREE[[1, 2, 0]])
    assert result_fields(found.results[0])["SliceInversionTimes"] == pytest.approx([0.1, 0.14, 0.18, 0.22])
    save_dicom(tmp_path / "short", images[:-1])
    with pytest.raises(Refusal, match="an image is missing"):
        read_scan(tmp_path / "short")


def test_sidecars_are_inherited_as_in_bids(tmp_path):
    image = save_nifti(tmp_path / "sub-1/dwi/sub-1_acq-a_dwi.nii", THREE, EchoTime=0.08)
    (tmp_path / "dwi.bval").write_text("0 5 1000")
    for name, fields in (("dwi", {"EchoTime": 1, "TotalReadoutTime": 0.05}), ("acq-b_dwi", {"FlipAngle": 5})):
        (tmp_path / f"{name}.json").write_text(json.dumps(fields))
    assert result_fields(only(image)) == {"EchoTime": 0.08}
    (tmp_path / "dataset_description.json").write_text("{}")
    assert result_fields(only(image)) == {"EchoTime": 0.08, "TotalReadoutTime": 0.05}
    assert [one.b_value for one in only(image).acquisitions] == [0, 5, 1000]


def test_a_real_image_beside_a_magnitude_is_a_scan_of_its_own(tmp_path):
    save_dicom(tmp_path, classic(levels(1), vendor="philips") + classic(levels(2), "R", "philips"))
    magnitude, real = find_scans([tmp_path]).scans
    assert real.name == f"{magnitude.name}_real" and not real.is_complex
    np.testing.assert_array_equal(real.load().repeats, levels(2) - 2047.5)


def test_training_gets_each_echo_and_no_time_series(tmp_path):
    save_dicom(tmp_path, classic(THREE) + classic(THREE, EchoTime=60))
    assert [(scan.repeat_count, scan.contrasts) for scan in find_scans([tmp_path]).all_scans()] == [(3, ())] * 2
    save_nifti(tmp_path / "sub-1_bold.nii", THREE)
    with pytest.raises(Refusal, match="fMRI series"):
        find_scans([tmp_path]).all_scans()


def test_a_thousand_volumes_load_without_a_second_copy(tmp_path):
    stored = levels(repeats=1000, shape=(16, 16, 8))
    found = only(save_nifti(tmp_path / "sub-1_bold.nii.gz", stored))
    tracemalloc.start()
    scan = found.load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(scan.contrasts) == 1000 and peak < 1.15 * scan.repeats.nbytes


@pytest.mark.parametrize("version", ["DTI", "DTIv40"])
def test_par_diffusion_with_and_without_numbered_directions(tmp_path, version):
    path = Path(shutil.copy(Path(nib.__file__).parent / f"tests/data/{version}.PAR", tmp_path))
    np.arange(80, dtype="<u2").repeat(80 * 80).tofile(path.with_suffix(".REC"))
    scan = read_scan(path)
    assert [one.b_value for one in scan.acquisitions] == [1000] * 6 + [0] + [1000] * (version == "DTIv40")
    assert (np.diff(scan.repeats[:, 0, 0].ravel()) > 0).all()
    assert scan.acquisition.acquired_matrix == (62, 76, None)


@pytest.mark.parametrize(
    ("case", "start"),
    [
        ("dce_averaged/in", "contrast-enhanced series of 6"),
        ("fmri_averaged/in", "fMRI series of 3"),
        ("molli_ti_per_slice/in", "inversion-recovery series of 5 magnitude volumes, 32×32×3"),
        ("siemens_pcasl_averaged/in", "ASL series of 4"),
        ("tr_lost/in", "fMRI series of 2"),
        ("par_v40_dti", "diffusion series of 8 magnitude volumes, 80×80×10"),
    ],
)
def test_real_series_are_known(shared_data, case, start):
    assert only(shared_data / "faults" / case).description.startswith(start)

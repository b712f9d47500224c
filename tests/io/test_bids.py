"""A BIDS dataset in, and a derivative of it out."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from bids import BIDSLayout
from bidsschematools.schema import load_schema
from stand_ins import Average, never

from nexdenoise.batch import denoise_files
from nexdenoise.cli import main
from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan
from nexdenoise.io.base.bids import acquisition_fields
from nexdenoise.options import Options

from .synthetic import affine, complex_values, levels, save_nifti

VALUES = complex_values(repeats=1)
EPI = {"PhaseEncodingDirection": "j", "TotalReadoutTime": 0.05}
ASL = {"EchoTime": 0.01, "RepetitionTimePreparation": 4, "MRAcquisitionType": "3D", "MagneticFieldStrength": 3}
LABELLING = {"ArterialSpinLabelingType": "PCASL", "PostLabelingDelay": 1.8, "LabelingDuration": 1.5}
LABELLING |= {"BackgroundSuppression": False, "M0Type": "Separate", "TotalAcquiredPairs": 1}
CONTEXT = "volume_type\nlabel\ncontrol\n"
RESULTS = """
    sub-01/anat/sub-01_desc-denoised_T1w
    sub-01/anat/sub-01_run-1_desc-denoised_T2w
    sub-01/anat/sub-01_run-2_desc-denoised_T2w
    sub-01/anat/sub-01_echo-1_part-mag_desc-denoised_MEGRE
    sub-01/anat/sub-01_echo-2_part-mag_desc-denoised_MEGRE
    sub-01/anat/sub-01_part-mag_desc-denoised_PDw
    sub-01/dwi/sub-01_desc-denoised_dwi
    sub-01/perf/sub-01_desc-denoised_asl
    sub-01/perf/sub-01_desc-denoised_m0scan
    sub-010/ses-a/anat/sub-010_ses-a_desc-denoised_T1w
    sub-010/ses-b/anat/sub-010_ses-b_desc-denoised_T1w
    sub-010/ses-a/fmap/sub-010_ses-a_dir-PA_desc-denoised_epi
    sub-010/ses-a/fmap/sub-010_ses-a_desc-denoised_magnitude1
    sub-010/ses-a/func/sub-010_ses-a_task-rest_run-1_desc-denoised_bold
    sub-010/ses-a/func/sub-010_ses-a_task-rest_run-2_desc-denoised_bold
    sub-010/ses-a/func/sub-010_ses-a_task-rest_run-1_desc-denoised_sbref
    sub-010/ses-a/func/sub-010_ses-a_task-rest_run-2_desc-denoised_sbref
    sub-010/ses-a/fmap/sub-010_ses-a_desc-denoised_phasediff
""".split()  # noqa: SIM905


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def new_dataset(root):
    write(root / "dataset_description.json", {"Name": "Ann Müller", "BIDSVersion": "1.10.0"})
    return root


@pytest.fixture
def dataset(tmp_path):
    root = new_dataset(tmp_path / "Müller")

    def add(name, values=None, **rest):
        values = levels(sum(name.encode()), values or 1) if not isinstance(values, np.ndarray) else values
        return save_nifti(root / f"{name}.nii.gz", values, **rest)

    write(root / "T1w.json", {"RepetitionTime": 2.3, "FlipAngle": 8, "InstitutionName": "Müller Clinic"})
    write(root / "task-rest_bold.json", {"TaskName": "rest", "RepetitionTime": 2, **EPI})
    write(root / "dwi.bval", "0 1000 1000\n")
    write(root / "dwi.bvec", "0 1 0\n0 0 0.6\n0 0 0.8\n")
    write(root / "sub-01/perf/sub-01_aslcontext.tsv", CONTEXT)
    for run in (1, 2):
        add(f"sub-01/anat/sub-01_run-{run}_T1w", FlipAngle=9, PatientName="Müller")
        add(f"sub-01/anat/sub-01_run-{run}_T2w", matrix=affine(origin=(5 * run, 0, 0)))
        add(f"sub-01/anat/sub-01_echo-{run}_part-mag_MEGRE", np.abs(VALUES), EchoTime=0.01 * run)
        add(f"sub-01/anat/sub-01_echo-{run}_part-phase_MEGRE", np.angle(VALUES), EchoTime=0.01 * run, Units="rad")
        add(f"sub-010/ses-a/func/sub-010_ses-a_task-rest_run-{run}_bold", 3)
        add(f"sub-010/ses-a/func/sub-010_ses-a_task-rest_run-{run}_sbref")
        add(f"sub-010/ses-{'ab'[run - 1]}/anat/sub-010_ses-{'ab'[run - 1]}_T1w")
    add("sub-01/anat/sub-01_part-real_PDw", VALUES.real)
    add("sub-01/anat/sub-01_part-imag_PDw", VALUES.imag)
    add("sub-01/dwi/sub-01_dwi", 3)
    add("sub-01/perf/sub-01_asl", 2, **ASL, **LABELLING)
    add("sub-01/perf/sub-01_m0scan", **ASL, IntendedFor="perf/sub-01_asl.nii.gz")
    bold = "bids::sub-010/ses-a/func/sub-010_ses-a_task-rest_run-2_bold.nii.gz"
    add("sub-010/ses-a/fmap/sub-010_ses-a_dir-PA_epi", **EPI, IntendedFor=[bold])
    add("sub-010/ses-a/fmap/sub-010_ses-a_magnitude1")
    add("sub-010/ses-a/fmap/sub-010_ses-a_phasediff", EchoTime1=0.005, EchoTime2=0.007, IntendedFor=bold)
    for name in ("sub-01/anat/sub-01_T1map", "derivatives/x/sub-01/anat/sub-01_T1w", "sourcedata/sub-01/t1"):
        add(name)
    return root


@pytest.fixture
def bare_extras(monkeypatch):
    """Noise maps and reports with nothing in them, so that no network runs."""

    def assess(pipeline, scan, *_):
        image, findings = pipeline.denoise(scan)
        return SimpleNamespace(image=image, noise_map=image, findings=findings)

    monkeypatch.setitem(sys.modules, "nexdenoise.assessment.assess", SimpleNamespace(assess=assess))
    monkeypatch.setattr("nexdenoise.batch.one_scan.render_report", lambda *_: b"page")


def images(folder):
    return sorted(path.relative_to(folder).as_posix().partition(".")[0] for path in folder.rglob("*.nii*"))


def sidecar(folder, ending):
    (path,) = folder.rglob(f"*{ending}.json")
    return json.loads(path.read_text())


def test_a_dataset_gives_a_derivative(dataset, tmp_path):
    summary = denoise_files([dataset], out := tmp_path / "out", Average())
    assert not summary.refused and images(out) == sorted(RESULTS)
    *unused, copied = summary.unused_images
    assert [path.name for path, _ in unused] == ["derivatives", "sourcedata", "sub-01_T1map.nii.gz"]
    assert copied.path.name.endswith("phasediff.nii.gz") and "unchanged copy" in copied.reason
    assert sidecar(out, "description")["GeneratedBy"] == [{"Name": "nexdenoise", "Version": "1.2.3"}]
    runs = [nib.load(path).get_fdata() for path in dataset.glob("sub-01/anat/*T1w.nii.gz")]
    np.testing.assert_array_equal(nib.load(out / f"{RESULTS[0]}.nii.gz").get_fdata(), np.mean(runs, axis=0))
    assert sidecar(out, RESULTS[0]).items() >= {"RepetitionTime": 2.3, "FlipAngle": 9, "SkullStripped": False}.items()
    assert sidecar(out, "run-1_desc-denoised_bold").items() >= {"TaskName": "rest", **EPI}.items()
    assert sidecar(out, "m0scan")["IntendedFor"] == ["bids::sub-01/perf/sub-01_desc-denoised_asl.nii.gz"]
    assert sidecar(out, "epi")["IntendedFor"] == [f"bids::{RESULTS[14]}.nii.gz"]
    for suffix in (".bval", ".bvec"):
        np.testing.assert_allclose(np.loadtxt(out / f"{RESULTS[6]}{suffix}"), np.loadtxt(dataset / f"dwi{suffix}"))
    assert next(out.glob("sub-01/perf/*aslcontext.tsv")).read_text() == CONTEXT
    assert not any(b"ller" in path.read_bytes() for path in out.rglob("*.json"))


def test_a_run_inside_the_dataset_resumes_participant_by_participant(dataset):
    out, second = dataset / "derivatives/nexdenoise", Average()
    denoise_files([dataset], out, Average(participant_label=["01"])).raise_if_refused()
    assert images(out) == sorted(RESULTS[:9])
    assert sidecar(out, "description")["DatasetLinks"] == {"source": "../.."}
    assert sidecar(out, RESULTS[0])["Sources"] == [f"bids:source:sub-01/anat/sub-01_run-{n}_T1w.nii.gz" for n in (1, 2)]
    (out / "dataset_description.json").unlink()
    denoise_files([dataset], out, second).raise_if_refused()
    assert images(out) == sorted(RESULTS) and second.calls == 8 and sidecar(out, "description")
    write(dataset / "sub-01/perf/sub-01_aslcontext.tsv", "volume_type\ncontrol\nlabel\n")
    (refused,) = denoise_files([dataset], out, second).refused
    assert "made from other input" in str(refused.refusal) and second.calls == 8


def test_a_folder_of_the_dataset_keeps_its_place_and_a_named_file_does_not(dataset, tmp_path):
    denoise_files([dataset / "sub-01/dwi"], tmp_path / "a", Average())
    denoise_files([dataset / "sub-01/dwi/sub-01_dwi.nii.gz"], tmp_path / "b", Average())
    assert images(tmp_path / "a") + images(tmp_path / "b") == [RESULTS[6], "sub-01_dwi_denoised"]
    assert not (tmp_path / "b/dataset_description.json").exists()


def test_names_that_bids_leaves_open(tmp_path):
    root = new_dataset(tmp_path / "in")
    for name in ("desc-preproc_T1w.nii", "T2w.nii", "run-1_T2w.nii", "run-2_T2w.nii", "FLAIR.nii", "FLAIR.nii.gz"):
        save_nifti(root / f"sub-1/anat/sub-1_{name}", levels(len(name)))
    write(root / "T1w.json", {"SkullStripped": True})
    save_nifti(root / "sub-1/anat/sub-1_part-real_PDw.nii", VALUES.real)
    save_nifti(root / "sub-1/anat/sub-1_part-imag_PDw.nii", VALUES.imag)
    denoise_files([root], out := tmp_path / "out", Average(complex_output=True)).raise_if_refused()
    names = ["desc-denoised_T2w", "desc-preprocDenoised_T1w", "part-mag_desc-denoised_PDw"]
    names += ["part-phase_desc-denoised_PDw", "run-1_desc-denoised_T2w"]
    assert images(out / "sub-1/anat") == [f"sub-1_{name}" for name in names]
    assert len(list(out.glob("sub-1_FLAIR_*_denoised.nii.gz"))) == 2
    assert sidecar(out, "T1w")["SkullStripped"] is True


def test_noise_maps_and_reports_keep_their_folders_and_are_hidden_from_the_validator(dataset, tmp_path, bare_extras):
    write(tmp_path / "out/.bidsignore", "notes.txt")
    denoise_files([dataset / "sub-01/perf"], out := tmp_path / "out", Average(), noise_map=out, report=out / "qc")
    assert (out / "sub-01/perf/sub-01_asl_noise_map.nii.gz").exists()
    assert (out / "qc/sub-01/perf/sub-01_asl_report.html").exists()
    assert {"notes.txt", "/qc"} < set((out / ".bidsignore").read_text().split())


def test_results_never_join_another_dataset(dataset):
    for output in (dataset, new_dataset(dataset / "derivatives/x")):
        with pytest.raises(Refusal, match=r"a BIDS dataset already.*derivatives.nexdenoise"):
            denoise_files([dataset], output, Options(), load=never, overwrite=True)


def test_participants_are_chosen_by_their_whole_label(dataset, capsys):
    write(dataset / "sub-02/anat/sub-02_T1w.nii", "damaged")
    assert main(["inspect", str(dataset), "--participant-label", "sub-010"]) == 0
    assert capsys.readouterr().out.count("\n    nifti:") == 8
    with pytest.raises(Refusal, match=r"no files of sub-1\."):
        find_scans([dataset], Options(participant_label=["01", "1"]))


def validator_errors(folder):
    validator = Path(sys.executable).with_name("bids-validator-deno")  # the environment need not be on the PATH
    done = subprocess.run([validator, "--format", "json", folder], capture_output=True, check=False)
    report = json.loads(done.stdout)
    assert report["summary"]["totalFiles"] > 2 * len(list(folder.rglob("*desc-*.nii.gz")))
    return [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"]


def test_the_validator_finds_no_error(dataset, bare_extras):
    save_nifti(dataset / "extra/knee.nii", levels())
    save_nifti(dataset / "sub-010/ses-b/dwi/sub-010_ses-b_dir-AP_dwi.nii", levels(repeats=3))
    save_nifti(
        dataset / "sub-010/ses-b/perf/sub-010_ses-b_asl.nii",
        levels(repeats=2),
        **ASL,
        **LABELLING | {"M0Type": "Absent"},
    )
    write(dataset / "aslcontext.tsv", CONTEXT)
    out = dataset / "derivatives/nexdenoise"
    denoise_files([dataset], out, Average(), noise_map=out, report=out / "reports").raise_if_refused()
    assert validator_errors(out) == []


def layout(folder):
    return BIDSLayout(folder, validate=False, is_derivative=True)


def test_pybids_gives_each_result_the_fields_of_its_source_and_no_others(dataset, tmp_path):
    save_nifti(dataset / "sub-01/anat/sub-01_acq-fast_T1w.nii", levels(), ShimSetting=[1, -2, 3])
    save_nifti(dataset / "sub-01/anat/sub-01_run-1_T1w.nii.gz", levels(), FlipAngle=9, InversionTime=0.9)
    denoise_files([dataset], out := dataset / "derivatives/nexdenoise", Average()).raise_if_refused()
    source, results = BIDSLayout(dataset, validate=False), layout(out).get(extension=".nii.gz")
    assert len(results) == len(RESULTS) + 1
    for result in results:
        fields = result.get_metadata()
        stated = source.get_metadata(dataset / fields["Sources"][0].removeprefix("bids:source:"))
        assert acquisition_fields(fields) == acquisition_fields(stated)
    assert (out / "sub-01/anat/sub-01_run-1_desc-denoised_T1w.nii.gz").exists()
    assert sidecar(out, "acq-fast_desc-denoised_T1w")["ShimSetting"] == [1, -2, 3]


def test_every_acquisition_field_of_bids_is_kept_but_free_text_and_the_site():
    groups = [load_schema().rules.sidecars[name] for name in ("mri", "func", "fmap", "dwi", "asl", "qmri")]
    names = {name.partition("__")[0] for group in groups for rule in group.values() for name in rule["fields"]}
    private = ("Institution", "Station", "Device", "Hardcopy", "Deidentification", "BodyPartDetails", "Instructions")
    dropped = names - set(acquisition_fields(dict.fromkeys(names, 1))) - {"IntendedFor", "Units"}  # set for each file
    assert [name for name in dropped if not (name.startswith(private) or name.endswith("Description"))] == []


@pytest.mark.parametrize(
    "maps",
    [
        {"magnitude1": {}, "magnitude2": {}, "phasediff": {"EchoTime1": 0.005, "EchoTime2": 0.007}},
        {"magnitude1": {}, "magnitude2": {}, "phase1": {"EchoTime": 0.005}, "phase2": {"EchoTime": 0.007}},
        {"magnitude": {}, "fieldmap": {"Units": "Hz"}},
        {"TB1map": {"Units": "percent"}},
    ],
    ids=lambda maps: list(maps)[-1],
)
def test_field_maps_are_carried_over_whole_also_in_stages(tmp_path, maps):
    root, out = new_dataset(tmp_path / "in"), tmp_path / "out"
    save_nifti(root / "sub-1/func/sub-1_task-a_bold.nii", levels(repeats=3), B0FieldSource="b0")
    links = {"B0FieldIdentifier": "b0", "IntendedFor": "func/sub-1_task-a_bold.nii"}
    for suffix, fields in maps.items():
        values = np.abs(VALUES) if "magnitude" in suffix else np.angle(VALUES)
        last = save_nifti(root / f"sub-1/fmap/sub-1_{suffix}.nii", values, **fields, **links)
    for part in [root / "sub-1/fmap"] * (len(maps) > 1) + [root]:
        denoise_files([part], out, Average()).raise_if_refused()
    files = layout(out).get(datatype="fmap", extension=".nii.gz")
    assert sorted(file.entities["suffix"] for file in files) == sorted(maps)
    assert len({file.filename.rpartition("_")[0] for file in files}) == 1  # tools pair them by their names
    links["IntendedFor"] = ["bids::sub-1/func/sub-1_task-a_desc-denoised_bold.nii.gz"]
    for file in files:
        assert file.get_metadata().items() >= (maps[file.entities["suffix"]] | links).items()
        if "magnitude" not in file.filename:
            np.testing.assert_array_equal(file.get_image().get_fdata(), np.angle(VALUES[0]))
    save_nifti(last, -np.angle(VALUES))
    assert "--overwrite" in str(denoise_files([root], out, Average()).refused[0].refusal)
    denoise_files([root], out, Average(), overwrite=True).raise_if_refused()
    np.testing.assert_array_equal(nib.load(*out.rglob(f"*{suffix}.nii.gz")).get_fdata(), -np.angle(VALUES[0]))


def test_links_from_one_folder_lead_to_combined_runs_in_another(dataset, tmp_path):
    save_nifti(dataset / "sub-01/fmap/sub-01_dir-AP_epi.nii", levels(), IntendedFor="anat/sub-01_run-2_T1w.nii.gz")
    denoise_files([dataset / "sub-01/fmap"], tmp_path / "out", Average()).raise_if_refused()
    assert sidecar(tmp_path / "out", "epi")["IntendedFor"] == [f"bids::{RESULTS[0]}.nii.gz"]


@pytest.mark.parametrize(
    "parts",
    [
        {"part-mag_bold": np.abs, "part-phase_bold": np.angle},
        {"bold": np.abs, "phase": np.angle},
        {"part-real_bold": np.real, "part-imag_bold": np.imag},
        {"bold": np.asarray},
    ],
    ids=lambda parts: list(parts)[-1],
)
def test_a_complex_result_is_a_magnitude_and_a_phase_that_stay_together(tmp_path, parts):
    root, out, values = new_dataset(tmp_path / "in"), tmp_path / "out", complex_values(repeats=3)
    for name, part in parts.items():
        save_nifti(root / f"sub-1/func/sub-1_task-a_{name}.nii", part(values), TaskName="a", RepetitionTime=1)

    def run(complex_output=True, **settings):
        return denoise_files([root], out, Average(complex_output=complex_output), **settings)

    assert [run().results[0].is_new for _ in range(2)] == [True, False]
    assert images(out / "sub-1/func") == [f"sub-1_task-a_part-{part}_desc-denoised_bold" for part in ("mag", "phase")]
    np.testing.assert_allclose(read_scan(out).repeats, values, rtol=1e-5)
    assert sidecar(out, "phase_desc-denoised_bold")["Units"] == "rad"
    if "phase" in parts:
        assert validator_errors(out) == []
    next(out.rglob("*part-phase*.nii.gz")).unlink()
    assert "changed or cut short" in str(run().refused[0].refusal)
    run(overwrite=True).raise_if_refused()
    if "part-mag_bold" in parts:
        run(complex_output=False, overwrite=True).raise_if_refused()
        assert not list(out.rglob("*part-phase*"))


def test_with_complex_a_field_map_that_has_no_phase_is_copied_whole(tmp_path):
    root, out, values = new_dataset(tmp_path / "in"), tmp_path / "out", complex_values(repeats=3)
    fields = {"TaskName": "a", "Manufacturer": "Siemens", "ImageType": ["ORIGINAL", "PRIMARY"]}
    for name, part in (("mag", np.abs), ("phase", np.angle)):
        save_nifti(root / f"sub-1/func/sub-1_task-a_part-{name}_bold.nii", part(values), **fields)
    names = [f"sub-1_{name}" for name in ("dir-PA_epi", "magnitude1", "magnitude2", "phasediff")]
    for seed, name in enumerate(names):
        save_nifti(root / f"sub-1/fmap/{name}.nii", levels(seed), IntendedFor="func/sub-1_task-a_part-mag_bold.nii")
    write(root / "sub-1/fmap/sub-1_dir-PA_epi.bval", "5\n")
    summary = denoise_files([root], out, Average(complex_output=True))
    assert not summary.refused and ["unchanged copy" in reason for _, reason in summary.unused_images] == [True] * 4
    assert images(out / "sub-1/fmap") == names and (out / "sub-1/fmap/sub-1_dir-PA_epi.bval").read_text() == "5\n"
    for seed, name in enumerate(names):
        np.testing.assert_array_equal(nib.load(out / f"sub-1/fmap/{name}.nii.gz").get_fdata(), levels(seed)[0])
        assert [(out / link[6:]).exists() for link in sidecar(out, name)["IntendedFor"]] == [True, True]
    np.testing.assert_allclose(read_scan(out / "sub-1/func").repeats, values, rtol=1e-5)


def test_a_flip_angle_map_is_copied_and_its_anatomical_image_denoised(tmp_path):
    root, out = new_dataset(tmp_path / "in"), tmp_path / "out"
    for name in ("anat", "famp"):
        save_nifti(root / f"sub-1/fmap/sub-1_acq-{name}_TB1TFL.nii", levels())
    assert len(denoise_files([root], out, Average()).results) == 1
    assert images(out / "sub-1/fmap") == ["sub-1_acq-anat_desc-denoised_TB1TFL", "sub-1_acq-famp_TB1TFL"]


def test_field_maps_follow_magnitudes_that_are_denoised_together(tmp_path):
    root, out = new_dataset(tmp_path / "in"), tmp_path / "out"
    for name in ("run-1_magnitude1", "run-1_phasediff", "run-2_magnitude1", "run-2_phasediff"):
        save_nifti(root / f"sub-1/fmap/sub-1_{name}.nii", levels())
    assert len(denoise_files([root], out, Average(series=True)).results) == 1
    assert len(list(out.rglob("*phasediff.nii.gz"))) == 2

import os
import pydoc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stand_ins import Average

from nexdenoise.batch import denoise_files
from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan, write_image

from .synthetic import classic, levels, save_dicom, save_nifti


def test_names_are_unique_safe_and_stable(tmp_path):
    for name in ("a/t1.nii", "b/t1.nii", "b/T1.nii.gz", "a_t1.nii", "-c d;e.nii", "x" * 240 + ".nii"):
        save_nifti(tmp_path / name, levels())
    before = {scan.sources: scan.name for scan in find_scans([tmp_path]).scans}
    assert len({name.lower() for name in before.values()}) == 6
    assert all(name.replace("_", "").isalnum() and len(name) < 200 for name in before.values())
    save_nifti(tmp_path / "0/t1.nii", levels())
    assert before.items() < {scan.sources: scan.name for scan in find_scans([tmp_path]).scans}.items()


def test_a_dicom_scan_has_the_name_that_release_0_2_gave_it(tmp_path):
    save_dicom(tmp_path, classic(levels()))
    assert find_scans([tmp_path]).scans[0].name == "s3_7522b2df20"


def test_subjects_follow_the_patient_then_bids_then_the_first_folder(tmp_path):
    for name in ("a/x/t1.nii", "a/t2.nii", "b/t1.nii", "c/sub-1_T1w.nii", "d/sub-1_T2w.nii", "e.nii"):
        save_nifti(tmp_path / name, levels())
    for folder, series, patient in (("f", 1, "Ann"), ("g", 2, "Ann"), ("g", 3, "Bob")):
        save_dicom(tmp_path / folder, classic(levels(), series=series, patient=patient))
    subjects = {}
    for scan in find_scans([tmp_path]).scans:
        subjects.setdefault(scan.subject, []).append(scan.sources[0].relative_to(tmp_path).parts[0][0])
    assert sorted(subjects.values()) == [["a", "a"], ["b"], ["c", "d"], ["e"], ["f", "g"], ["g"]]


def test_the_same_file_twice_is_refused(tmp_path):
    path = save_nifti(tmp_path / "a.nii", levels())
    (tmp_path / "b.nii").symlink_to(path)
    for again in (path, tmp_path / "b.nii"):
        with pytest.raises(Refusal, match="twice"):
            read_scan([path, again])


def test_stray_files_are_passed_over_and_broken_ones_refused(tmp_path):
    save_nifti(tmp_path / "a.nii", levels())
    for name in ("notes.txt", "._a.nii", "b.nii", "c.REC"):
        (tmp_path / name).write_text("text")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.nii").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe")
    survey = find_scans([tmp_path])
    assert [scan.name for scan in survey.scans] == ["a"]
    assert {path.name for path, _ in survey.passed_over} == {"notes.txt", "._a.nii", "pipe"}
    assert {path.name for path, _ in survey.refused} == {"b.nii", "c.REC", "gone.nii"}


def test_one_broken_named_repeat_refuses_the_scan(tmp_path):
    (tmp_path / "b.nii").touch()
    survey = find_scans([save_nifti(tmp_path / "a.nii", levels()), tmp_path / "b.nii"])
    assert (survey.scans, len(survey.refused)) == ([], 1)


def test_read_scan_takes_exactly_one_scan(tmp_path):
    with pytest.raises(Refusal, match="No such file"):
        read_scan(tmp_path / "a.nii")
    with pytest.raises(Refusal, match="no MR scan"):
        read_scan(tmp_path)
    (tmp_path / "a.png").write_text("text")
    with pytest.raises(Refusal, match=r"a\.png: not a format"):
        read_scan(tmp_path / "a.png")
    save_nifti(tmp_path / "a.nii", levels())
    save_nifti(tmp_path / "b.nii", levels())
    with pytest.raises(Refusal, match="2 scans"):
        read_scan(tmp_path)


@pytest.mark.parametrize("inode", [0, 7])
def test_files_are_told_apart_where_inode_numbers_repeat(tmp_path, monkeypatch, inode):
    def stat(path, **options):
        status = os.stat(path, **options)  # noqa: PTH116
        return os.stat_result((status[0], inode, *status[2:]))

    first, second = (save_nifti(tmp_path / f"in/{seed}/a.nii", levels(seed)) for seed in (1, 2))
    save_dicom(tmp_path / "in/series", classic(levels()))
    (tmp_path / "in/link.nii").symlink_to(first)
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    monkeypatch.setattr(Path, "stat", stat)
    survey = find_scans([tmp_path / "in"])
    assert ([scan.shape[2] for scan in survey.scans], survey.refused) == ([4] * 3, [])
    for _ in range(2):
        denoise_files([first, second], tmp_path / "a.nii", Average(), overwrite=True)
    scan = read_scan([first, second])
    for output in (first, tmp_path / "in/loop/1/a.nii"):
        with pytest.raises(Refusal, match="never overwritten"):
            denoise_files([first, second], output, Average(), overwrite=True)
        with pytest.raises(Refusal, match="never overwritten"):
            write_image(scan, scan.repeats[0], output, {})
    with pytest.raises(ValueError, match="on the scan's grid"):
        write_image(scan, scan.repeats[0, 1:], tmp_path / "a.nii", {})


@pytest.mark.parametrize("suffix", [".bval", ".bvec", ".json"])
@pytest.mark.parametrize("text", ["", "\n", "b", "0 0 0 0", "0 inf", "0 0\n0", "[" * 5000])
def test_an_odd_sidecar_refuses_only_its_scan(tmp_path, suffix, text):
    for name in "ab":
        save_nifti(tmp_path / f"{name}.nii", levels(repeats=2))
    (tmp_path / f"a{suffix}").write_text(text)
    survey = find_scans([tmp_path])
    assert [scan.name for scan in survey.scans] == ["b"]
    assert [str(refusal).split(": ")[0] for _, refusal in survey.refused] == [str(tmp_path / f"a{suffix}")]


@pytest.mark.parametrize("step", ["discovery.image_files._candidate", "formats.dicom.series._stacks"])
def test_an_unforeseen_fault_refuses_one_scan_without_quoting_it(tmp_path, monkeypatch, step):
    real, calls = pydoc.locate(f"nexdenoise.io.{step}"), []

    def faulty(*arguments):
        calls.append(arguments)
        return real(*arguments) if len(calls) > 1 else {}["Müller"]

    for number in (1, 2):
        save_nifti(tmp_path / f"{number}.nii", levels())
        save_dicom(tmp_path / "series", classic(levels(), series=number))
    monkeypatch.setattr(f"nexdenoise.io.{step}", faulty)
    survey = find_scans([tmp_path])
    assert len(survey.scans) == 3 and ["Müller" in str(refusal) for _, refusal in survey.refused] == [False]


@pytest.mark.parametrize("saved", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("name", ["b", "b.nii", "b.nii.gz", "b.nrrd", "b.dcm", "b.dat"])
def test_nifti_is_known_by_its_content(tmp_path, saved, name):
    save_nifti(tmp_path / saved, levels()).rename(tmp_path / name)
    np.testing.assert_array_equal(read_scan(tmp_path).repeats, levels())


@pytest.mark.parametrize("suffix", [".img", ".nii", ".raw", ".REC"])
def test_dicom_is_known_by_its_content(tmp_path, suffix):
    paths = [path.rename(path.with_suffix(suffix)) for path in save_dicom(tmp_path, classic(levels()))]
    for given in (tmp_path, paths):
        np.testing.assert_array_equal(read_scan(given).repeats, levels())


def test_nifti_is_read_and_written_without_the_other_formats_packages(tmp_path):
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "pydicom", "itk", "h5py"]))  # importing one now fails
        from nexdenoise.io import read_scan, write_image
        scan = read_scan("a.nii")
        write_image(scan, scan.repeats[0], "b.nii", {})"""
    save_nifti(tmp_path / "a.nii", levels())
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(read_scan(tmp_path / "b.nii").repeats, levels())

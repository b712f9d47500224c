import os

import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan

from .synthetic import classic, levels, save_dicom, save_nifti


def test_names_are_unique_safe_and_stable(tmp_path):
    for name in ("a/t1.nii", "b/t1.nii", "b/T1.nii.gz", "a_t1.nii", "-c d;e.nii", "x" * 240 + ".nii"):
        save_nifti(tmp_path / name, levels())
    before = {scan.sources: scan.name for scan in find_scans([tmp_path]).scans}
    assert len({name.lower() for name in before.values()}) == 6
    assert all(name.replace("_", "").isalnum() and len(name) < 200 for name in before.values())
    save_nifti(tmp_path / "0/t1.nii", levels())
    assert before.items() < {scan.sources: scan.name for scan in find_scans([tmp_path]).scans}.items()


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

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from stand_ins import Average

import nexdenoise
from nexdenoise.cli import main
from nexdenoise.io import PHASE_UNITS, WRITABLE_FORMATS, read_scan
from nexdenoise.io.formats import FORMATS, titles

from ..io.synthetic import classic, complex_values, levels, save_dicom, save_nifti


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command line in the test's folder, with an average for the model; gives status, stdout and stderr."""
    monkeypatch.setitem(sys.modules, "nexdenoise.inference", SimpleNamespace(pipeline_for=Average))
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def test_denoise_says_in_one_line_what_it_read_and_wrote(run, tmp_path):
    values = complex_values()
    save_nifti(tmp_path / "a.nii", np.abs(values))
    save_nifti(tmp_path / "b.nii", np.angle(values, deg=True))
    assert run("denoise a.nii --phase b.nii --phase-units degrees --complex --output c.nii") == (
        0,
        "a: read 2 complex repeats (magnitude + phase), 6×5×4 voxels of 0.8×1.1×2.5 mm; wrote c.nii\n",
        "",
    )
    np.testing.assert_allclose(read_scan(tmp_path / "c.nii").repeats[0], values.mean(axis=0), atol=1e-3)


def test_a_folder_run_names_what_was_refused_and_what_was_not_used(run, tmp_path):
    save_dicom(tmp_path / "in", classic(levels()) + classic(levels(), "P", series=4, SequenceName="fm2d2"))
    (tmp_path / "in/b.nii").write_text("text")
    status, out, err = run("denoise in --output out")
    assert status == 1 and err.startswith("nexdenoise: in/b.nii: ")
    assert "Not used: a phase difference" in out and out.endswith("1 written, 0 already done, 1 refused\n")
    (tmp_path / "in/b.nii").unlink()
    status, out, err = run("denoise in --output out")
    assert (status, err) == (0, "") and "already done" in out


def test_inspect_shows_scans_and_what_was_passed_over(run, tmp_path):
    save_dicom(tmp_path, classic(levels(repeats=2), "R") + classic(levels(repeats=2), "I"))
    (tmp_path / "notes.txt").write_text("text")
    status, out, err = run("inspect .")
    assert (status, err) == (0, "")
    assert "2 complex repeats (real + imaginary), 6×5×4" in out and "RAS, first voxel at (-31.0, 12.0, 7.0)" in out
    assert "not an image file: notes.txt" in out
    assert not any(detail in out for detail in ("ller", "Ann", "1970"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("denoise a.nii", "--output"),
        ("denoise a.nii --output=", "empty"),
        ("denoise a.nii --output b.nii --over", "--over"),
        ("denoise a.nii --output b.nii --strength nan", "from 0 to 1"),
        ("denoise a.nii --output b.nii --strength 0,5", "from 0 to 1"),
        ("denoise a.nii --output b.nii --phase-units turns", "unknown units"),
        ("denoise a.nii --output b.nii --phase-units degrees", "no phase image"),
        ("denoise a.nii --output b.nii --phase-units degrees --ignore-phase", "contradicts"),
        ("denoise a.nii a.nii --output b.nii", "twice"),
        ("denoise gone.nii --output b.nii", "gone.nii"),
        ("denoise a.nii --output b.nii --noise-map b.nii.gz", "both --output and --noise-map"),
        ("denoise a.nii --output b.nii --report b.html --each", "--report or --each"),
        ("denoise a.nii --output b.nii --jobs 0", "positive whole number"),
        ("inspect gone", "gone"),
        ("finetune a.nii --output b.pt", "one repeat"),
        ("finetune a.nii --output b.nii", ".pt"),
        ("finetune a.nii --output b.pt --minutes 0", "positive number"),
    ],
)
def test_a_refusal_is_one_line_on_stderr_and_no_file(run, tmp_path, line, cause):
    source = save_nifti(tmp_path / "a.nii", levels())
    status, out, err = run(line)
    assert status != 0 and out == "" and err.count("\n") == 1 and cause in err
    assert list(tmp_path.iterdir()) == [source]


def test_a_polite_kill_leaves_nothing(run, tmp_path, monkeypatch):
    def killed_while_writing(result, path, *_):
        path.write_text("half")
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("nexdenoise.io.writing.results.make_record", killed_while_writing)
    source = save_nifti(tmp_path / "a.nii", levels())
    status, _, err = run("denoise a.nii --output b.nii")
    assert status == 130 and "interrupted" in err
    assert list(tmp_path.iterdir()) == [source]


def test_help_names_every_unit_and_format_and_version_is_the_package_s(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = run("denoise --help")[1]
    assert all(word in text for word in (*PHASE_UNITS, *WRITABLE_FORMATS, titles(FORMATS.values())))
    assert run("--version") == (0, f"nexdenoise {nexdenoise.__version__}\n", "")


def test_finetune_passes_its_options_on(run, tmp_path, monkeypatch):
    given = []
    training = SimpleNamespace(finetune=lambda *arguments: given.append(arguments))
    monkeypatch.setitem(sys.modules, "nexdenoise.training.finetuning.run", training)
    save_nifti(tmp_path / "pair.nii", levels(repeats=2))
    (tmp_path / "b.pt").write_text("old")
    before = time.monotonic()
    assert run("finetune pair.nii --output b.pt --minutes 2.5 --model start.pt --device cpu --overwrite")[0] == 0
    (((scan,), output, minutes, started, model, device),) = given
    assert (scan.name, str(output), minutes, model, device) == ("pair", "b.pt", 2.5, "start.pt", "cpu")
    assert before <= started <= time.monotonic()


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"numpy", "torch"}),
        ("denoise a.nii --output a.nii", {"torch", "pydicom.dataset", "itk"}),
        ("denoise a.nii --output b.nii --noise-map a.nii --report b.html", {"torch"}),
        ("finetune a.nii --output b.pt", {"torch"}),
    ],
)
def test_help_and_refusals_import_nothing_heavy(tmp_path, line, unwanted):
    save_nifti(tmp_path / "a.nii", levels())
    command = [sys.executable, "-X", "importtime", "-m", "nexdenoise", *line.split()]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
    assert "nexdenoise.cli" in imported and not imported & unwanted


@contextmanager
def on_a_terminal(monkeypatch):
    """Gives a buffer that, afterwards, holds what standard error showed."""
    screen, terminal = pty.openpty()
    shown = bytearray()
    with os.fdopen(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        patch.setattr("tqdm.std._screen_shape_wrapper", lambda: lambda file: (80, 24))
        yield shown
    with suppress(OSError):  # the end of what a closed terminal held
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)


def test_a_terminal_shows_progress(run, tmp_path, monkeypatch):
    save_nifti(tmp_path / "a.nii", levels())
    with on_a_terminal(monkeypatch) as shown:
        assert run("denoise a.nii --output b.nii")[0] == 0
    assert b"Scan 1 of 1: 100%" in shown

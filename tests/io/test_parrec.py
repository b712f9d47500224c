import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan
from nexdenoise.options import Options

from .synthetic import levels, save_parrec

A, B = levels(1, 2), levels(2, 2)
PHASE = {"intercept": -3142, "slope": 1.53455, "scale": 651.74}
RADIANS = (B * 1.53455 - 3142) / (1.53455 * 651.74)


def test_interleaved_rows_are_sorted_and_scaled_one_by_one(tmp_path):
    scale = np.array([0.5, 1, 2, 4])
    volumes = [
        {"stored": stored[index], "type": code, "dynamic": index + 1, "intercept": -4095, "scale": scale}
        for code, stored in ((1, A), (2, B))
        for index in (0, 1)
    ]
    path = save_parrec(tmp_path / "Müller_3_1.PAR", volumes)
    for inputs in (path, path.with_suffix(".REC"), [path, path.with_suffix(".REC")], tmp_path):
        scan = read_scan(inputs)
        np.testing.assert_allclose(scan.repeats, (A - 2047.5 + 1j * (B - 2047.5)) / scale, rtol=1e-6)
    assert scan.spacing == pytest.approx((1.5, 1.25, 3))
    assert "ller" not in scan.name


def test_echoes_have_a_result_each(tmp_path):
    save_parrec(tmp_path / "a.PAR", [{"stored": A[index], "echo": index + 1} for index in (0, 1)])
    scans = find_scans([tmp_path]).scans[0].results
    assert [scan.name[-3:] for scan in scans] == ["_e1", "_e2"]
    np.testing.assert_array_equal([scan.load().repeats[0] for scan in scans], A)
    np.testing.assert_array_equal(read_scan(tmp_path, Options(each=True)).repeats, A)


def test_only_real_time_exports_are_joined_in_a_folder(tmp_path):
    for index, number in enumerate((9, 10)):
        volumes = [{"stored": B[index], "type": 17, **PHASE}, {"stored": A[index], "type": 16}]
        save_parrec(tmp_path / f"live/Dump-{number}.par", volumes)
        save_parrec(tmp_path / f"plain/scan_{index}.PAR", [{"stored": A[index]}])
    np.testing.assert_allclose(read_scan(tmp_path / "live").repeats, A * np.exp(1j * RADIANS), rtol=1e-5)
    assert len(find_scans([tmp_path / "plain"]).scans) == 2
    np.testing.assert_array_equal(read_scan(sorted(tmp_path.glob("plain/*.PAR"))).repeats, A)


def test_two_patients_are_not_joined(tmp_path):
    paths = [save_parrec(tmp_path / f"{name}.PAR", [{"stored": A[0]}], name) for name in ("Müller", "Möller")]
    with pytest.raises(Refusal, match="another patient"):
        read_scan(paths)


def test_a_map_that_is_labelled_phase_is_left_unused(tmp_path):
    save_parrec(tmp_path / "a.PAR", [{"stored": A[0]}, {"stored": B[0], "type": 3, "intercept": -500}])
    np.testing.assert_array_equal(read_scan(tmp_path).repeats, A[:1])
    assert "±500" in find_scans([tmp_path]).unused_images[0].reason


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        (".REC", lambda data: data[:-2], "fewer voxels"),
        (".REC", lambda data: data * 2, "more images"),
        (".PAR", lambda data: data[:-200], "truncated"),
        (".PAR", lambda data: b"\n".join(data.splitlines()[:-2]), "truncated"),
        (".PAR", lambda data: data.replace(b"locations : 4", b"locations : 5"), "4 of the 5 slices"),
        (".PAR", lambda data: data.replace(b" 100 6 5 ", b" 100 60000 50000 "), "limit"),
        (".PAR", lambda data: b"not a header", "damaged"),
    ],
)
def test_damaged_files_are_refused(tmp_path, suffix, damage, cause):
    path = save_parrec(tmp_path / "a.PAR", [{"stored": A[0]}]).with_suffix(suffix)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(Refusal, match=cause):
        read_scan(tmp_path)

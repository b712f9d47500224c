"""Which GPUs the workers of --jobs get."""

import pytest
from bundles import write_subjects

from nexdenoise.batch.workers import local
from nexdenoise.io import find_scans
from nexdenoise.options import Options


@pytest.mark.parametrize(
    ("device", "jobs", "expected"),
    [
        (None, 4, ["cuda:0", "cuda:1", "cuda:2"]),
        ("cuda", 2, ["cuda:0", "cuda:1"]),
        ("cuda:1", 4, ["cuda:1"]),
        ("cpu", 4, ["cpu"] * 4),
    ],
)
def test_a_gpu_takes_one_worker(simulated, monkeypatch, tmp_path, device, jobs, expected):
    simulated.majors *= 3
    monkeypatch.setattr(local, "free_bytes", lambda: 2**36)
    scans = find_scans([write_subjects(tmp_path / "in", 4)]).scans
    assert [worker.device for worker in local.plan_workers(scans, Options(device=device), jobs)] == expected

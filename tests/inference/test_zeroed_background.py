import numpy as np
import pytest
import torch
from scans import acquire, gain_db, knee

from nexdenoise.inference import load_pipeline
from nexdenoise.physics.tissue import box_around
from nexdenoise.scan import Scan

PADDING = ((21, 30), (0, 19), (3, 0))
CLEAN = np.pad(knee((24, 24, 24)), PADDING)


def shapes_and_result(pipeline, repeats):
    shapes = []
    pipeline.network.register_forward_pre_hook(lambda _, given: shapes.append(tuple(given[0].shape[2:])))
    return shapes, pipeline(Scan(np.ascontiguousarray(np.moveaxis(repeats, -1, 0)), np.eye(4)))


@pytest.mark.parametrize("options", [{}, {"complex_output": True}, {"series": True}], ids=str)
def test_it_stays_out_of_the_network_and_the_result_is_as_good(options, monkeypatch):
    noisy = np.pad(acquire(knee((24, 24, 24)), 2, 0.05, phase=np.zeros((24, 24, 24))), (*PADDING, (0, 0)))
    shapes, result = shapes_and_result(load_pipeline(**options), noisy)
    assert set(shapes) == {(41, 32, 27)}
    assert not result[..., noisy[..., 0] == 0].any()

    whole = load_pipeline(**options)
    monkeypatch.setattr("nexdenoise.inference.pipeline.box_around", lambda *_: [])
    _, expected = shapes_and_result(whole, noisy)
    assert gain_db(expected, result, CLEAN) == pytest.approx(0, abs=0.1)


def test_one_measured_voxel_widens_the_box_and_none_leaves_all():
    mask = torch.zeros(40, 40, 1, dtype=torch.bool)
    assert box_around(mask, 2, 4) == [slice(0, 40), slice(0, 40), slice(0, 1)]
    mask[11, 20, 0] = mask[39, 21, 0] = True
    assert box_around(mask, 2, 4) == [slice(8, 40), slice(16, 24), slice(0, 1)]

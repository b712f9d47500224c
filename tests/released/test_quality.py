import numpy as np
import pytest
from scans import acquire, gain_db, knee

from nexdenoise import denoise

CLEAN = knee((64, 64, 48))
NOISY = acquire(CLEAN, 2, 0.1)
_ALLOWED_LOSS = 0.05  # dB; bfloat16 costs under 0.02


@pytest.mark.parametrize(
    ("model", "repeats", "recorded"),
    [
        ("default", NOISY, 14.67),
        ("default", np.abs(NOISY), 15.37),
        ("default", np.abs(NOISY[..., :1]), 15.20),
        ("large", NOISY, 15.11),
        ("large", np.abs(NOISY[..., :1]), 15.48),
        ("paper", NOISY, 13.25),
    ],
    ids=["complex", "magnitudes", "single", "large", "large, single", "paper"],
)
def test_a_shipped_model_keeps_its_recorded_gain(model, repeats, recorded):
    """Raise the record when a model improves."""
    assert gain_db(np.abs(repeats.mean(-1)), denoise(repeats, model=model), CLEAN) > recorded - _ALLOWED_LOSS

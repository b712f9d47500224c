import pytest

from nexdenoise.memory import needed_bytes


@pytest.mark.parametrize(
    ("volumes", "is_complex", "peak_gibibytes"), [(2, True, 3.7), (2, False, 4.4), (1, False, 3.9)]
)
def test_the_estimate_is_not_above_the_measured_peak_so_a_scan_that_fits_is_not_refused(
    volumes, is_complex, peak_gibibytes
):
    needed = needed_bytes(384 * 384 * 320, volumes, is_complex, each=False, is_series=False)
    assert 0.6 * peak_gibibytes < needed / 2**30 < peak_gibibytes

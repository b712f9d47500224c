import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def python_of():
    """The interpreter of one of the environments that `make integration` builds."""
    if "NEXDENOISE_VENVS" not in os.environ:
        pytest.fail("these tests need their environments: run `make integration`")
    return lambda name: str(Path(os.environ["NEXDENOISE_VENVS"], name, "bin/python"))

import os
import platform
import subprocess
import sys

import pytest

MIB = 2**20
# In a process of its own, since this changes the allocator.
PREPARE = """
import os, sys, threading, numpy, psutil
from nexdenoise.cli.startup import prepare_memory

before = psutil.Process().memory_info().rss
prepare_memory(*map(int, sys.argv[1:]))
for thread in threading.enumerate()[1:]:
    thread.join()
taken = psutil.Process().memory_info().rss - before
tensor = numpy.ones(taken // 2, numpy.uint8)
more = psutil.Process().memory_info().rss - before - taken
print(round(taken / 2**25) * 32, round(more / 2**25) * 32, os.environ.get("THP_MEM_ALLOC_ENABLE"))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set up")
@pytest.mark.parametrize(
    ("scan", "spare", "expected"),
    [
        (128, 999, "160 0 None"),
        (128, 70, "64 0 None"),
        (128, -5, "0 0 None"),
        (8, 999, "0 0 None"),
        (2000, 999, "0 0 1"),
    ],
)
def test_memory_is_taken_ahead_only_as_far_as_it_is_needed_and_spare_and_is_then_reused(scan, spare, expected):
    environment = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
    command = [sys.executable, "-c", PREPARE, str(scan * MIB), str(spare * MIB)]
    assert subprocess.check_output(command, text=True, env=environment).strip() == expected

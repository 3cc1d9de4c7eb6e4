import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, sys
from bids_app.core.allocator import reuse_freed_memory
if sys.argv[1] == "reuse":
    reuse_freed_memory()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    len(b"x" * (40 * 2**20))
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_second_array_needs_no_new_pages():
    usual, reused = (
        int(subprocess.check_output([sys.executable, "-c", FAULTS, way]))
        for way in ("usual", "reuse")
    )
    assert reused < usual / 10

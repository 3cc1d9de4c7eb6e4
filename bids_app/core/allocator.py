"""Make the C library reuse the memory of freed arrays.

By default glibc returns it to the system, which must then clear it again for the next fold's
arrays. That takes up to a tenth of an analysis.
"""

import ctypes
import platform

#: The numbers of two options of ``mallopt``.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
#: Larger arrays are still returned at once, and so is free memory beyond this much.
LARGEST_REUSED_BYTES, MOST_KEPT_BYTES = 2**26, 2**29


def reuse_freed_memory() -> None:
    """It holds for the whole process and its forks, so only the command calls it."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        # An old glibc refuses the first, and the second alone would slow it.
        if set_option(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES):
            set_option(M_TRIM_THRESHOLD, MOST_KEPT_BYTES)

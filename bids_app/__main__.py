"""The ``fmripredict`` process."""

import gc
import sys

from bids_app.cli import main
from bids_app.core.allocator import reuse_freed_memory
from bids_app.core.progress import survive_closed_pipes
from bids_app.reports.font_cache import provide_font_cache


def run() -> int:
    survive_closed_pipes()
    provide_font_cache()
    reuse_freed_memory()
    code = main()
    gc.freeze()  # Or Python's exit sweeps every imported object: a fifth of a short call.
    return code


if __name__ == "__main__":
    sys.exit(run())

"""Options that change how the work is run, but no result."""

import re
from pathlib import Path

from pydantic import field_validator

from bids_app.settings.options import OptionGroup, option

_MEMORY = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])i?B?)?", re.IGNORECASE)


def memory_bytes(text: str) -> float:
    """Bytes in a size such as ``8GB``; a bare number is megabytes, as in fMRIPrep."""
    if not (match := _MEMORY.fullmatch(text)):
        raise ValueError("give a size such as 8GB or 8000")
    return float(match[1]) * 1024 ** (1 + "KMGT".index((match[2] or "M").upper()))


class RunningOptions(OptionGroup):
    """Running"""

    nprocs: int | None = option(
        None, "Processes. Default: the CPUs that are granted.", "N", ("--n-cpus",), ge=1
    )
    mem: str | None = option(
        None, "Memory limit, such as 8GB. Default: what is available.", "SIZE", ("--mem-mb",)
    )
    work_dir: Path | None = option(
        None, "A folder for scratch files and checkpoints.", "DIR", ("-w",)
    )
    scheduler: str | None = option(
        None, "Spread the work over the Dask cluster of this scheduler.", "ADDRESS|FILE"
    )
    skip_bids_validation: bool = option(
        False, "Do not validate BIDS_DIR.", aliases=("--skip-bids-validator",)
    )
    dry_run: bool = option(False, "Check the inputs and print what would be done.")
    overwrite: bool = option(False, "Replace results, even those made with other settings.")
    no_reports: bool = option(False, "Write no HTML reports.")
    reports_only: bool = option(False, "Only write the reports, from the results that are there.")
    verbose: bool = option(False, "Print more, and the traceback of any error.", aliases=("-v",))

    @field_validator("mem")
    @classmethod
    def _is_a_size(cls, text: str | None) -> str | None:
        if text is not None:
            memory_bytes(text)
        return text

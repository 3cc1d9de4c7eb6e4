"""When a run's volumes were acquired. Sidecars decide: an image header's TR is often wrong."""

from pathlib import Path
from typing import Any

from bids_app.core.errors import DataError
from bids_app.inputs.discovery import Run
from bids_app.inputs.files import read_json, why_absent

MAX_REPETITION_TIME = 30.0


def read_timing(run: Run, slice_time_ref: float | None, notes: list[str]) -> tuple[float, float]:
    """The repetition time and the time of the first volume, in seconds."""
    known, whole = _metadata(run)
    if "RepetitionTime" not in known:
        uneven = " Uneven VolumeTiming is not supported." * ("VolumeTiming" in known)
        raise DataError(f"No sidecar of {run.bold} gives its RepetitionTime. Add it.{uneven}")
    seconds = _seconds(known, "RepetitionTime", 1e-3, MAX_REPETITION_TIME)
    if slice_time_ref is not None:
        return seconds, slice_time_ref * seconds
    if "StartTime" in known:
        return seconds, _seconds(known, "StartTime", -seconds, seconds)
    # Slice timing cannot have been corrected if the raw sidecars give none.
    possible = "SliceTiming" in known or not whole
    if known.get("SliceTimingCorrected", (possible,))[0]:
        notes.append(
            "The sidecar has no StartTime, so volumes are taken to be at the start of their TR. "
            "If slice timing was corrected to the middle, as fMRIPrep does by default, give "
            "--slice-time-ref 0.5."
        )
    return seconds, 0.0


def _metadata(run: Run) -> tuple[dict[str, tuple[Any, Path]], bool]:
    """Each key's value and file, and whether the raw dataset's sidecars were all read.

    General sidecars are opened only while they are needed, and may be unfetched.
    """
    known: dict[str, tuple[Any, Path]] = {}
    whole = any("_space-" not in path.name and "_desc-" not in path.name for path in run.sidecars)
    for path in reversed(run.sidecars):
        if "RepetitionTime" in known and {"StartTime", "SliceTimingCorrected"} & known.keys():
            break
        if "RepetitionTime" in known and why_absent(path):
            whole = False
        else:
            known = {key: (value, path) for key, value in read_json(path).items()} | known
    return known, whole


def _seconds(known: dict[str, tuple[Any, Path]], key: str, low: float, high: float) -> float:
    value, path = known[key]
    if type(value) not in (int, float) or not low <= value <= high:
        raise DataError(
            f"{path}: {key} is {value!r}; it must be a number of seconds, from {low:g} to {high:g}."
        )
    return float(value)

"""Options that say which files and subjects are used."""

import re
from pathlib import Path

from pydantic import field_validator

from bids_app.settings.options import Assignment, OptionGroup, option


def _bare(label: str) -> str:
    """A label without the folder and prefix that a shell's ``DIR/sub-*`` leaves on it."""
    return re.sub(r"(?i)^(sub|ses|task)-", "", Path(label).name)


class InputOptions(OptionGroup):
    """Finding the data"""

    participant_label: tuple[str, ...] = option(
        (), "Only these subjects, with or without 'sub-'.", "LABEL"
    )
    session_label: tuple[str, ...] = option((), "Only these sessions.", "LABEL")
    task: tuple[str, ...] = option(
        (), "Only these tasks. The group level takes one task at a time.", "TASK", ("-t",)
    )
    space: str | None = option(
        None,
        "The space of the images, such as MNI152NLin6Asym:res-2, or fsLR for CIFTI. Default: "
        "MNI152NLin2009cAsym, else the only template space, else the only space.",
    )
    bids_filter_file: Path | None = option(
        None, "A JSON file whose 'bold' entry selects runs by entity, as in fMRIPrep.", "FILE"
    )
    ignore_runs: tuple[str, ...] = option(
        (), "Leave out runs that have these entities, such as sub-07_task-nback_run-2.", "NAME"
    )
    derivatives: Path | None = option(
        None,
        "The fMRIPrep folder. Default: BIDS_DIR itself, or the one in BIDS_DIR/derivatives.",
        "DIR",
        ("-d",),
    )
    features_dir: Path | None = option(
        None,
        "Where the group level reads features: ours, or another tool's effect maps or time "
        "series. Default: OUTPUT_DIR, else the only such folder in BIDS_DIR/derivatives.",
        "DIR",
    )

    @field_validator("participant_label", "session_label", "task")
    @classmethod
    def _without_prefix(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_bare(label) for label in labels))


class CohortOptions(OptionGroup):
    """Who takes part"""

    phenotypes: tuple[Path, ...] = option(
        (), "Further tables, joined to participants.tsv on participant_id.", "FILE"
    )
    categorical: tuple[str, ...] = option((), "Read these columns as categories.", "COL")
    numeric: tuple[str, ...] = option((), "Read these columns as numbers.", "COL")
    include: tuple[Assignment, ...] = option(
        (), "Only subjects with these values; a repeated column means any of them.", "COL=VALUE"
    )
    exclude: tuple[Assignment, ...] = option(
        (), "Leave out subjects with any of these values.", "COL=VALUE"
    )
    max_mean_fd: float | None = option(
        None, "Leave out subjects whose mean framewise displacement is larger.", "MM", gt=0
    )
    min_minutes: float | None = option(
        None, "Leave out subjects with less data after censoring.", "MINUTES", gt=0
    )
    min_trials: int | None = option(
        None, "Leave out subjects with fewer trials in any condition that is used.", "N", gt=0
    )

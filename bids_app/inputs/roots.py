"""Locating the raw dataset and the fMRIPrep folder."""

import re
import shlex
from contextlib import suppress
from itertools import islice
from pathlib import Path

from bids_app.core.errors import (
    CannotWriteError,
    ExpectedError,
    MissingInputError,
    UsageError,
    join_names,
)
from bids_app.inputs.files import read_json
from bids_app.outputs.dataset import is_fmripredict_dataset
from bids_app.outputs.names import DESCRIPTION, PREPROCESSED_SERIES, subject_files
from bids_app.settings.model import Settings

_PREPROCESSED = re.compile(rf"{PREPROCESSED_SERIES}|[-_]confounds[._]")
#: The reference images and transforms, which fMRIPrep writes at every ``--level``.
_MINIMAL = re.compile(r"_desc-(hmc|coreg)_(boldref|xfm)\.")
#: More than one, as the first subject's preprocessing may have failed.
_SUBJECTS_TO_INSPECT = 5
#: The name of every dataset that we simulate, so that each page can say what it is.
SIMULATED = "Simulated cohort"


def raw_root(bids_dir: Path) -> Path:
    """``BIDS_DIR``; or, if that is a derivative, the raw dataset in or around it."""
    if not bids_dir.is_dir():
        raise MissingInputError(f"BIDS_DIR {bids_dir} is not a folder. Is it mounted?")
    source = bids_dir / "sourcedata"
    parents = bids_dir.absolute().parents[:2]
    enclosing = [path.parent for path in parents if path.name == "derivatives"]
    candidates = [source / "raw", source, *sorted(source.glob("*/")), *enclosing]
    if not (enclosing or source.is_dir()) or not _is_preprocessed(bids_dir):
        return bids_dir
    return next(filter(_is_raw, candidates), bids_dir)


def _is_raw(root: Path) -> bool:
    patterns = ("participants.tsv", "task-*", "sub-*/func", "sub-*/ses-*/func")
    return any(any(root.glob(pattern)) for pattern in patterns) and not _is_preprocessed(root)


def preprocessed_root(settings: Settings) -> Path:
    given = settings.derivatives
    if given and not given.is_dir():
        raise MissingInputError(f"--derivatives {given} is not a folder. Is it mounted?")
    roots = preprocessed_roots(settings)
    if len(roots) > 1:
        raise UsageError(
            f"Several fMRIPrep folders: {join_names(roots)}. Choose with --derivatives."
        )
    if not roots:
        start, parent, *below = _candidates(settings)
        for folder in (start, parent, *below):
            refuse_minimal_output(folder)
        hint = "Run fMRIPrep, or name its folder with --derivatives."
        if empty := [str(path) for path in below if not any(path.glob("*"))]:
            hint += f" If {empty[0]} is a subdataset: datalad get -n {shlex.quote(empty[0])}"
        raise MissingInputError(f"No fMRIPrep output in {parent}. {hint}")
    return roots[0]


def preprocessed_roots(settings: Settings) -> list[Path]:
    """Every fMRIPrep folder that the settings could mean."""
    start, *others = _candidates(settings)
    if _is_preprocessed(start):
        return [start]
    roots = [folder for folder in others if _is_preprocessed(folder)]
    return [folder for folder in roots if "fmriprep" in folder.name.lower()] or roots


def _candidates(settings: Settings) -> list[Path]:
    start = settings.derivatives or settings.bids_dir
    parent = settings.derivatives or settings.bids_dir / "derivatives"
    return [start, parent, *sorted(parent.glob("*/")), *sorted(parent.glob("*/fmriprep*/"))]


def refuse_minimal_output(root: Path) -> None:
    """Raise if fMRIPrep wrote its transforms here, but stopped before resampling the series."""
    if _has_files(root, _MINIMAL):
        raise MissingInputError(
            f"{root} has fMRIPrep's transforms but no preprocessed BOLD series, as after --level "
            "minimal or --level resampling. Run fMRIPrep again with --level full; given this "
            "folder as its --derivatives, it reuses the transforms."
        )


def require_outside(output_dir: Path, root: Path) -> None:
    """Refuse to write into an input dataset, except under its ``derivatives``."""
    output, source = output_dir.resolve(), root.resolve()
    if output.is_relative_to(source) and source / "derivatives" not in output.parents:
        raise CannotWriteError(
            f"{output_dir} lies in the input {root}. Choose a folder outside it."
        )


def _is_preprocessed(root: Path) -> bool:
    return not is_fmripredict_dataset(root) and _has_files(root, _PREPROCESSED)


def _has_files(root: Path, pattern: re.Pattern[str]) -> bool:
    by_subject = (list(subject_files(root, folder.name[4:])) for folder in root.glob("sub-*/"))
    inspected = islice(filter(None, by_subject), _SUBJECTS_TO_INSPECT)
    return any(pattern.search(path.name) for paths in inspected for path in paths)


def is_simulated(root: Path) -> bool:
    with suppress(ExpectedError):
        return read_json(root / DESCRIPTION).get("Name") == SIMULATED
    return False

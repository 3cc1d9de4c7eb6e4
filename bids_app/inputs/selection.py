"""Choosing files by session, task, space and BIDS filter, alike at both levels."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from bids_app.core.columns import ANY_MNI, CIFTI_SPACE, NATIVE_SPACES, is_adult_mni, space_of
from bids_app.core.errors import (
    NothingSelectedError,
    UsageError,
    counted,
    join_names,
    match_name,
    suggestion,
)
from bids_app.core.progress import log
from bids_app.inputs.files import read_json
from bids_app.inputs.stats_model import read_stats_model
from bids_app.outputs.names import (
    KEYS,
    RUN_KEYS,
    Entities,
    has_entities,
    parse_name,
    run_entities,
    same_label,
    stem,
)
from bids_app.settings.model import Settings

DEFAULT_SPACE = "MNI152NLin2009cAsym"


class HasEntities(Protocol):
    @property
    def entities(self) -> Entities: ...


File = TypeVar("File", bound=HasEntities)


def select(files: Sequence[File], settings: Settings) -> list[File]:
    """The files that pass the settings' filters. An error names a filter that leaves none."""
    filters: list[tuple[str, Sequence[Any]]] = [
        ("ses", settings.session_label),
        ("task", settings.task),
        *(_read_filter(settings.bids_filter_file) if settings.bids_filter_file else []),
    ]
    if settings.stats_model:
        inputs = _as_filters(read_stats_model(settings.stats_model).inputs, settings.stats_model)
        given = {"task": settings.task, "ses": settings.session_label, "space": settings.space}
        filters += [(key, wanted) for key, wanted in inputs if not given.get(key)]
    kept = list(files)
    for key, wanted in filters:
        present = {file.entities[key] for file in kept if key in file.entities}
        if wanted and not (kept := [f for f in kept if _allows(key, f.entities.get(key), wanted)]):
            hint = suggestion(str(wanted[0]), sorted(present))
            raise NothingSelectedError(f"Nothing has {key}-{join_names(wanted)}. {hint}")
    if settings.ignore_runs:
        ignored = [file for file in kept if is_ignored(file.entities, settings)]
        # A file that is combined over runs holds the ignored run too.
        combined = {stem(run_entities(file.entities, "run")) for file in ignored}
        kept = [
            file
            for file in kept
            if not is_ignored(file.entities, settings)
            and stem(run_entities(file.entities)) not in combined
        ]
    if not kept:
        raise NothingSelectedError("--ignore-runs leaves no run.")
    return kept


def is_ignored(entities: Entities, settings: Settings) -> bool:
    return any(has_entities(entities, _ignored(name)) for name in settings.ignore_runs)


def warn_of_unmatched(files: Sequence[File], settings: Settings) -> None:
    """Point out an ``--ignore-runs`` that names nothing, unless it is another job's subject."""
    for name in settings.ignore_runs:
        ignored, labels = _ignored(name), settings.participant_label
        elsewhere = labels and ignored.get("sub") not in labels
        if not elsewhere and not any(has_entities(file.entities, ignored) for file in files):
            log.warning(f"--ignore-runs {name} matches no run.")


def _ignored(name: str) -> Entities:
    ignored = run_entities(parse_name(name))
    named = [part.partition("-") for part in Path(name).name.split("_") if "-" in part]
    if not ignored or any(key not in KEYS or "-" in label for key, _, label in named):
        raise UsageError(f"--ignore-runs {name}: give entities, such as sub-07_run-2.")
    return ignored


def _read_filter(path: Path) -> list[tuple[str, list[Any]]]:
    document = read_json(path)
    if misplaced := [name for name in document if name in (*KEYS, *RUN_KEYS.values())]:
        raise UsageError(
            f'{path}: put it under "bold", as in {{"bold": {{"{misplaced[0]}": ...}}}}.'
        )
    query = document.get("bold", {})
    if not isinstance(query, dict):
        raise UsageError(f"{path}: 'bold' must map entities to values.")
    return _as_filters(query, path)


def _as_filters(query: Mapping[str, Any], path: Path) -> list[tuple[str, list[Any]]]:
    keys = {key: key for key in KEYS} | {name: key for key, name in RUN_KEYS.items()}
    keys |= {"resolution": "res", "density": "den"}
    return [
        (keys[match_name(name, keys, f"entity (in {path})")], v if isinstance(v, list) else [v])
        for name, v in query.items()
        if name not in ("datatype", "suffix", "extension")
    ]


def _allows(key: str, label: str | None, wanted: Sequence[Any]) -> bool:
    """Values are as in fMRIPrep's filters: null demands absence, and "*" presence."""
    if label is None:
        return None in wanted
    return any(
        value == "*" or same_label(key, label.casefold(), str(value).casefold()) for value in wanted
    )


def choose_space(files: Sequence[File], wanted: str | None) -> list[File]:
    """The files in one space: the one asked for, or else the most standard."""
    if wanted == ANY_MNI and (in_mni := [f for f in files if is_adult_mni(space_of(f.entities))]):
        files, wanted = in_mni, None
    spaces = sorted({file.entities.get("space", "") for file in files})
    templates = [space for space in spaces if space not in NATIVE_SPACES]
    templates = [space for space in templates if space != CIFTI_SPACE] or templates
    modifiers: Entities = {}
    if wanted:
        name, _, rest = wanted.partition(":")
        modifiers = parse_name(rest.replace(":", "_"))
        try:
            space = match_name(name, spaces, "space")
        except UsageError as error:
            raise NothingSelectedError(str(error)) from None
    elif DEFAULT_SPACE in spaces:
        space = DEFAULT_SPACE
    elif len(choices := templates or [s for s in spaces if s] or spaces) == 1:
        space = choices[0]
    else:
        raise UsageError(f"The images are in several spaces: {join_names(choices)}. Give --space.")
    in_space = [file for file in files if file.entities.get("space", "") == space]
    if not (chosen := [file for file in in_space if has_entities(file.entities, modifiers)]):
        present = " or ".join(sorted({space_of(file.entities) for file in in_space}))
        raise NothingSelectedError(
            f"No image is in {wanted}. They are in {present}: give that as --space, or run "
            f"fMRIPrep with --output-spaces {shlex.quote(str(wanted))}."
        )
    return chosen


def choose_template(files: Sequence[File], wanted: str | None) -> list[File]:
    """The files in one space, for pooling voxel by voxel: they must share its cohort too."""
    chosen = choose_space(files, wanted)
    subjects = defaultdict(set)
    for file in chosen:
        subjects[space_of(file.entities)].add(file.entities["sub"])
    if len(subjects) > 1:
        counts = (
            f"{name} ({counted(len(subjects[name]), 'subject')})" for name in sorted(subjects)
        )
        raise UsageError(
            "The maps are in different templates, whose voxels do not correspond: "
            f"{join_names(counts)}. Analyse one, as with --space {min(subjects)}, or run fMRIPrep "
            "with the same --output-spaces for everybody."
        )
    return chosen

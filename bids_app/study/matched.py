"""The files of ``--features-pattern``, as a store like any other."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bids_app.core.columns import Columns, Edges, Voxels
from bids_app.core.errors import MissingInputError, UsageError, counted, join_names
from bids_app.core.labels import to_label
from bids_app.core.progress import log
from bids_app.core.samples import TABLE
from bids_app.features.connectivity.layout import require_like_model, with_layouts
from bids_app.inputs.atlases import atlas_label, is_atlas_file, load_atlas
from bids_app.inputs.patterns import PLACEHOLDERS, match_pattern
from bids_app.inputs.placement import place_maps
from bids_app.inputs.region_files import EXTENSIONS as REGION_EXTENSIONS
from bids_app.inputs.region_labels import read_labels
from bids_app.inputs.selection import is_ignored
from bids_app.outputs.names import stem
from bids_app.outputs.store import FeatureStore, StoredFile
from bids_app.settings.model import Settings
from bids_app.study.design import StudyDesign

#: The condition of maps whose pattern has none.
ONLY_CONDITION = "map"
_FILES_SHOWN = 5


class MatchedStore(FeatureStore):
    """Maps are the glm family's files, and series and matrices the connectivity family's.

    ``saved`` has the columns of a saved model that is applied.
    """

    def __init__(self, settings: Settings, saved: Sequence[Columns] = ()) -> None:
        self.root = settings.features_dir or settings.bids_dir
        if not self.root.is_dir():
            raise MissingInputError(f"{self.root} is not a folder. Is it mounted?")
        self.records, self.outdated, self._set_aside, self._files = [], [], set(), []
        assert settings.features_pattern
        matches = match_pattern(self.root, settings.features_pattern)
        files = [StoredFile(path, entities) for path, entities in matches.items()]
        files = [file for file in files if not _is_table_of_subjects(file.path, settings)]
        wanted = settings.participant_label
        files = [file for file in files if not wanted or file.entities["sub"] in wanted]
        self.subjects = sorted({file.entities["sub"] for file in files})
        self._family = ""
        self._matched: list[StoredFile] = []
        if files := [file for file in files if not is_ignored(file.entities, settings)]:
            self._family = _family_of(files, settings)
            _require_distinct(files)
            if len(settings.task) == 1:  # As a saved model names it.
                files = [_with_defaults(file, task=settings.task[0]) for file in files]
            self._matched, how = (
                _as_maps(files, settings, saved)
                if self._family == "glm"
                else _as_regions(files, settings, saved)
            )
            _describe(self._matched, how, settings.dry_run or settings.verbose)

    def find(self, family: str, kind: str, **entities: str) -> list[StoredFile]:
        return self._matched if family == self._family else []


def _is_table_of_subjects(path: Path, settings: Settings) -> bool:
    """A pattern such as ``{subject}.csv`` also matches the table that lies among the files."""
    return path.stem == "participants" or any(
        table.name == path.name and table.resolve() == path.resolve()
        for table in settings.phenotypes
    )


def _with_defaults(file: StoredFile, **entities: str) -> StoredFile:
    return replace(file, entities={**entities, **file.entities})


def _family_of(files: Sequence[StoredFile], settings: Settings) -> str:
    example = {
        "connectivity" if file.entities["extension"] in REGION_EXTENSIONS else "glm": file.path
        for file in reversed(files)
    }
    if len(example) > 1:
        raise UsageError(
            f"--features-pattern matches both maps and tables: {join_names(example.values())}. "
            "End it with the extension of one."
        )
    ((family, path),) = example.items()
    if others := [name for name in settings.features if name not in (family, TABLE)]:
        asker = "The model needs" if settings.apply else "--features asks for"
        raise UsageError(f"{asker} {join_names(others)}, but {path} gives {family} features.")
    return family


def _require_distinct(files: Sequence[StoredFile]) -> None:
    seen: dict[str, StoredFile] = {}
    for file in files:
        entities = {**file.entities, "contrast": file.entities.get("contrast", "").casefold()}
        if (first := seen.setdefault(stem(entities), file)) is not file:
            raise UsageError(
                f"{first.path} and {file.path} both match as {stem(file.entities)}. Narrow "
                "--features-pattern, or mark what differs with {session}, {run} or {condition}."
            )


def _as_maps(
    files: Sequence[StoredFile], settings: Settings, saved: Sequence[Columns]
) -> tuple[list[StoredFile], str]:
    if settings.read_as != "auto":
        raise UsageError(f"--read-as is for series and matrices, and {files[0].path} is a map.")
    decodes = StudyDesign.of(settings).conditions
    if "contrast" not in files[0].entities and (decodes or len(settings.conditions) > 1):
        raise UsageError("Mark where the names give each map's condition with {condition}.")
    condition = to_label(next(iter(settings.conditions), ONLY_CONDITION))
    grid = next((columns.grid for columns in saved if isinstance(columns, Voxels)), None)
    placed, how = place_maps(files, settings, grid)
    return [_with_defaults(file, contrast=condition) for file in placed], how


def _as_regions(
    files: Sequence[StoredFile], settings: Settings, saved: Sequence[Columns]
) -> tuple[list[StoredFile], str]:
    if "contrast" in files[0].entities:
        raise UsageError(
            "{condition} is for maps. For series or matrices, write one condition's name in its "
            "place, or write {session} and choose with --sessions how they are used."
        )
    regions = next((columns.regions for columns in saved if isinstance(columns, Edges)), ())
    atlas = atlas_label(settings.atlas) if settings.atlas else "regions"
    files = [_with_defaults(file, seg=atlas) for file in files]
    files, how = with_layouts(files, settings.read_as, len(regions) or _listed(settings))
    require_like_model(files[0], regions)
    return files, how


def _listed(settings: Settings) -> int:
    """How many regions the user's atlas or table of labels has; 0 without either."""
    if is_atlas_file(settings.atlas):
        return len(load_atlas(settings.atlas, None, settings.atlas_labels).regions)
    return len(read_labels(settings.atlas_labels)) if settings.atlas_labels else 0


def _describe(files: Sequence[StoredFile], how: str, in_detail: bool) -> None:
    labels = {
        name: sorted({file.entities[key] for file in files if key in file.entities})
        for name, key in PLACEHOLDERS.items()
    }
    subjects = counted(len(labels.pop("subject")), "subject")
    log.info(f"Matched {counted(len(files), 'file')} of {subjects}: {how}.")
    for name, found in labels.items():
        if found and found != [ONLY_CONDITION]:
            log.info(f"  {name.capitalize()}s: {join_names(found)}")
    for file in files[:: -(-len(files) // _FILES_SHOWN)] if in_detail else ():
        read = (f"{n} {file.entities[k]}" for n, k in PLACEHOLDERS.items() if k in file.entities)
        log.info(f"  {file.path}: {', '.join(read)}")

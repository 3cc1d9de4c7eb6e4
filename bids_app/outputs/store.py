"""Participant-level features as the group level finds them: ours, or another tool's."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bids_app.core.errors import MissingInputError, UsageError, listing
from bids_app.core.progress import log
from bids_app.outputs.dataset import made_by_us
from bids_app.outputs.names import Entities, parse_name, subject_files, subjects_in
from bids_app.outputs.records import Record, read_record
from bids_app.settings.model import Settings

_FEATURE_FILE = re.compile(
    r"_record\.json|_stat-effect_.*statmap\.|_(seg|atlas)-.*_timeseries\.tsv"
)


@dataclass(frozen=True)
class StoredFile:
    """A file, its entities, and, if it is ours, the record that lists it."""

    path: Path
    entities: Entities
    record: Record | None = None

    @property
    def participant_id(self) -> str:
        return f"sub-{self.entities['sub']}"


def features_root(settings: Settings) -> Path:
    """The folder with the features: the one named, or else the only one below it or the dataset."""
    named = settings.features_dir or settings.output_dir
    if any(named.glob("sub-*/")):
        return named
    below = settings.features_dir or settings.bids_dir / "derivatives"
    candidates = [*sorted(below.glob("*/")), *sorted(below.glob("*/node-*/"))]
    candidates += [] if settings.features_dir else [settings.bids_dir]
    found = [folder for folder in candidates if _has_features(folder)]
    if len(found) > 1:
        raise UsageError(f"There are features in {listing(found)}. Choose with --features-dir.")
    if found:
        log.info(f"{named} has no subjects, so the features are read from {found[0]}.")
    return found[0] if found else named


def _has_features(root: Path) -> bool:
    some = islice(root.glob("sub-*/"), 5)
    paths = (path for folder in some for path in subject_files(root, folder.name[4:]))
    return any(_FEATURE_FILE.search(path.name) for path in paths)


class FeatureStore:
    """The feature files of a folder. Of our own outputs, only finished ones count."""

    def __init__(self, root: Path, subjects: Iterable[str] = ()) -> None:
        if not root.is_dir():
            raise MissingInputError(
                f"{root} does not exist. Run the participant level first, or give --features-dir."
            )
        self.root = root
        wanted = set(subjects)
        named = [label for label in sorted(wanted) if (root / f"sub-{label}").is_dir()]
        self.subjects = named if wanted else subjects_in(root)
        self.records: list[Record] = []
        self._files: list[tuple[Path, Record | None]] = []
        paths = [path for subject in self.subjects for path in subject_files(root, subject)]
        if not made_by_us(root):
            self._files = [(path, None) for path in paths]
            return
        for path in paths:
            if path.name.endswith("_record.json") and (record := read_record(path)):
                self.records.append(record)
                self._files += [(root / name, record) for name in record.outputs]

    def find(self, endings: tuple[str, ...], family: str, containing: str = "") -> list[StoredFile]:
        """Files whose names end so and contain that text, made by this family if they are ours."""
        return [
            StoredFile(path, parse_name(path.name), record)
            for path, record in self._files
            if path.name.endswith(endings)
            and containing in path.name
            and (record is None or record.family == family)
            and path.name.startswith("sub-")
        ]

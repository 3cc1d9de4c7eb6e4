"""Participant-level features as the group level finds them: ours, or another tool's."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from bids_app.core.columns import space_entities
from bids_app.core.errors import MissingInputError, UsageError, join_names
from bids_app.core.progress import log
from bids_app.outputs.dataset import is_fmripredict_dataset
from bids_app.outputs.names import (
    Entities,
    file_name,
    outputs_among,
    parse_name,
    run_entities,
    sidecar_of,
    stem,
    subject_files,
    subjects_in,
)
from bids_app.outputs.records import Record, read_record
from bids_app.settings.model import Settings

_FEATURE_FILE = re.compile(
    r"_record\.json|_stat-effect_.*statmap\.|_(seg|atlas)-.*_(timeseries|relmat|conmat)\.tsv"
    r"|[-_](alff|reho)[_.].*nii"
)


@dataclass(frozen=True)
class Layout:
    """How a file of ``regions`` is read. A matrix has a ``scale``; a ``transposed`` series has a
    row for each region."""

    regions: tuple[str, ...]
    transposed: bool = False
    scale: str = ""


@dataclass(frozen=True)
class StoredFile:
    """A file, its entities, and, if it is ours, the record that lists it."""

    path: Path
    entities: Entities
    record: Record | None = None
    layout: Layout | None = None

    @property
    def participant_id(self) -> str:
        return f"sub-{self.entities['sub']}"

    @property
    def session(self) -> str:
        """The session's label; empty if there is none."""
        return self.entities.get("ses", "")

    @property
    def run_name(self) -> str:
        return stem(run_entities(self.entities))

    def beside(self, kind: str, **entities: str) -> Path:
        """The output that differs from this one in its kind and these entities; "" drops one."""
        return self.path.with_name(file_name(kind, parse_name(self.path.name) | entities))


def _entities(path: Path, record: Record | None) -> Entities:
    """A file's entities, with its template's cohort even where only the record gives that."""
    recorded = space_entities(record.settings.get("space", "")) if record else {}
    return parse_name(path.name) | (recorded if "cohort" in recorded else {})


def features_root(settings: Settings) -> Path:
    """The folder with the features: the one named, or else the only one below it or the dataset."""
    named = settings.features_dir or settings.output_dir
    if any(named.glob("sub-*/")):
        return named
    below = settings.features_dir or settings.bids_dir / "derivatives"
    candidates = [*sorted(below.glob("*/")), *sorted(below.glob("*/node-*/"))]
    candidates += [] if settings.features_dir else [settings.bids_dir]
    roots = [folder for folder in candidates if _has_features(folder)]
    if len(roots) > 1:
        raise UsageError(f"There are features in {join_names(roots)}. Choose with --features-dir.")
    if roots:
        log.info(f"{named} has no subjects, so the features are read from {roots[0]}.")
    return roots[0] if roots else named


def _has_features(root: Path) -> bool:
    folders = islice(root.glob("sub-*/"), 5)
    paths = (path for folder in folders for path in subject_files(root, folder.name[4:]))
    return any(_FEATURE_FILE.search(path.name) for path in paths)


class FeatureStore:
    """The feature files of a folder. Of our own outputs, only finished ones count.

    ``outdated`` has the records that were set aside, each with the reason.
    """

    def __init__(self, root: Path, subjects: Iterable[str] = (), required: bool = True) -> None:
        if required and not root.is_dir():
            raise MissingInputError(
                f"{root} does not exist. Run the participant level first, or give --features-dir "
                "or --features-pattern."
            )
        self.root = root
        wanted = set(subjects)
        named = [label for label in sorted(wanted) if (root / f"sub-{label}").is_dir()]
        self.subjects = named if wanted else subjects_in(root)
        self.records: list[Record] = []
        self.outdated: list[tuple[Record, str]] = []
        self._set_aside: set[int] = set()
        self._files: list[tuple[Path, Record | None]] = []
        paths = [path for subject in self.subjects for path in subject_files(root, subject)]
        if not is_fmripredict_dataset(root):
            self._files = [(path, None) for path in paths]
            return
        for path in outputs_among(paths, "record"):
            if record := read_record(path):
                self.records.append(record)
        if any(not record.checksums for record in self.records):
            self.records = _with_dataset_names(self.records, root)
        self._files = [(root / name, record) for record in self.records for name in record.outputs]

    def set_aside(self, outdated: Sequence[tuple[Record, str]]) -> None:
        """Stop finding these records' files. Nothing changes on disk."""
        self._set_aside.update(id(record) for record, _ in outdated)
        self.outdated += outdated
        self.records = [record for record in self.records if id(record) not in self._set_aside]
        self._files = [(path, rec) for path, rec in self._files if id(rec) not in self._set_aside]

    def holds(self, file: StoredFile) -> bool:
        return id(file.record) not in self._set_aside

    def find(self, family: str, kind: str, **entities: str) -> list[StoredFile]:
        """Files of a kind in the table of names, made by this family if they are ours."""
        records = {path: rec for path, rec in self._files if rec is None or rec.family == family}
        return [
            StoredFile(path, _entities(path, records[path]), records[path])
            for path in outputs_among(records, kind, **entities)
            if path.name.startswith("sub-")
        ]

    def find_foreign(self, ending: str) -> list[StoredFile]:
        """Another tool's files whose names end in this regular expression."""
        name = re.compile(f"sub-.*{ending}")
        paths = (path for path, record in self._files if not record and name.fullmatch(path.name))
        return [StoredFile(path, parse_name(path.name)) for path in paths]


def _with_dataset_names(records: Sequence[Record], root: Path) -> list[Record]:
    """Format 1 names the dataset only in the sidecar of each subject's mean image."""
    names = {}
    for record in records:
        for image in outputs_among(record.outputs, "mean")[:1]:
            with suppress(OSError, ValueError, KeyError):
                sidecar = json.loads(sidecar_of(root / image).read_text(encoding="utf-8"))
                if not sidecar["DatasetName"].lower().startswith("fmriprep"):
                    names[record.subject] = sidecar["DatasetName"].strip()
    return [
        record if record.checksums else replace(record, dataset=names.get(record.subject))
        for record in records
    ]

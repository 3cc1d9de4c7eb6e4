"""Participant-level features as the group level finds them: ours, or another tool's."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bids_app.core.errors import MissingInputError
from bids_app.outputs.dataset import made_by_us
from bids_app.outputs.names import Entities, parse_name, subject_files, subjects_in
from bids_app.outputs.records import Record, read_record


@dataclass(frozen=True)
class StoredFile:
    """A file, its entities, and, if it is ours, the record that lists it."""

    path: Path
    entities: Entities
    record: Record | None = None

    @property
    def participant_id(self) -> str:
        return f"sub-{self.entities['sub']}"


class FeatureStore:
    """The feature files of a folder. Of our own outputs, only finished ones count."""

    def __init__(self, root: Path, subjects: Iterable[str] = ()) -> None:
        if not root.is_dir():
            raise MissingInputError(
                f"{root} does not exist. Run the participant level first, or give --features-dir."
            )
        self.root = root
        wanted = set(subjects)
        self.subjects = [label for label in subjects_in(root) if not wanted or label in wanted]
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

"""Partial results on disk, so that long work resumes after a kill."""

import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.parallel import Checkpoints
from bids_app.outputs.atomic import staged


@dataclass(frozen=True)
class CheckpointFolder(Checkpoints):
    """A folder that exists only while it holds something."""

    folder: Path

    def load(self, key: str) -> dict[str, Array] | None:
        try:
            with np.load(self.folder / f"{key}.npz") as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None

    def save(self, key: str, arrays: dict[str, Any]) -> None:
        with staged(self.folder / f"{key}.npz") as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)

    def discard(self, key: str) -> None:
        with suppress(OSError):
            (self.folder / f"{key}.npz").unlink()
            self.folder.rmdir()

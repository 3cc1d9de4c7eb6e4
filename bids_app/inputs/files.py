"""Opening the files that a run needs, with an error that says what to do when one cannot be."""

import json
import os
from pathlib import Path
from typing import Any

from bids_app.core.errors import DataError, MissingInputError


def require(path: Path) -> Path:
    """The path, if its content is there."""
    if path.exists():
        return path
    if path.is_symlink() and "annex" in os.readlink(path):
        raise MissingInputError(f"{path} has not been fetched. Run: datalad get '{path}'")
    cause = "is a link to a file that does not exist" if path.is_symlink() else "does not exist"
    raise MissingInputError(f"{path} {cause}. In a container, check that its folder is mounted.")


def read_text(path: Path) -> str:
    try:
        return require(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8 (Excel: CSV UTF-8).") from None
    except OSError as error:
        raise MissingInputError(f"Cannot read {path}: {error.strerror}.") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold a JSON object, in braces.")
    return content

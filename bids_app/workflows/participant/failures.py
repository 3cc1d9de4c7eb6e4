"""Telling the user what failed, without a page of like messages."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bids_app.core.errors import ExpectedError
from bids_app.core.progress import log
from bids_app.inputs.files import NotFetchedError

#: Messages of one kind that are printed without ``-v``.
MAX_ALIKE = 5


def print_failures(errors: Sequence[ExpectedError], every_subject: bool) -> None:
    by_kind: dict[str, dict[str, ExpectedError]] = defaultdict(dict)
    for error in errors:
        fetch = isinstance(error, NotFetchedError) and error.command
        by_kind[fetch or re.sub(r"\S*(sub-|\d)\S*", "", str(error))][str(error)] = error
    for kind, alike in by_kind.items():
        paths = [error.path for error in alike.values() if isinstance(error, NotFetchedError)]
        if len(paths) > MAX_ALIKE:
            patterns = " ".join(dict.fromkeys(_pattern(path, every_subject) for path in paths))
            log.error(
                f"{len(paths)} files have not been fetched. Narrow the call with --task or "
                f"--participant-label, or run: {kind} {patterns}"
            )
            continue
        for number, message in enumerate(alike):
            (log.error if number < MAX_ALIKE else log.debug)(message)
        if len(alike) > MAX_ALIKE:
            log.error(f"The same holds for {len(alike) - MAX_ALIKE} more; -v lists them.")


def _pattern(path: Path, every_subject: bool) -> str:
    """A shell pattern for a file and its like in other runs, sessions and subjects."""
    parts = path.parts
    first = max((n for n, part in enumerate(parts[:-1]) if part.startswith("sub-")), default=-1)
    keys = "sub|ses|run" if every_subject else "ses|run"
    below = re.sub(rf"({keys})-[A-Za-z0-9]+", r"\1-*", "/".join(parts[first:]))
    return f"{shlex.quote(str(Path(*parts[:first])))}/{below}"

"""Finding the files that ``--features-pattern`` describes, and whose they are."""

import glob
import math
import os
import re
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path

from bids_app.core.errors import MissingInputError, UsageError, join_names, suggestion
from bids_app.core.labels import to_label
from bids_app.inputs.images import ANALYZE
from bids_app.inputs.region_files import EXTENSIONS as REGION_EXTENSIONS
from bids_app.outputs.names import RUN_KEYS, parse_name

#: The entity that each placeholder stands for.
PLACEHOLDERS = {"subject": "sub", "session": "ses", "run": "run", "condition": "contrast"}
#: Those of regions come first, as ``.pconn.nii`` also ends in ``.nii``.
EXTENSIONS = (*REGION_EXTENSIONS, ".dscalar.nii", ".nii", ".nii.gz", *ANALYZE)
_TOKEN = re.compile(r"(\{[^{}/]*\}|(?<![^/])\*\*/|\*+)")
#: Beside a ``*``, a label is neither begun nor ended in the middle of a word or a number.
_BOUNDARY = r"(?:(?<![A-Za-z0-9])|(?![A-Za-z0-9]))"
_MAX_NAMES_SEARCHED = 2000
Matches = dict[Path, re.Match[str]]


def extension_of(path: Path) -> str:
    """The file's format, in lower case; empty if it is none that is read."""
    return next((ending for ending in EXTENSIONS if path.name.lower().endswith(ending)), "")


def match_pattern(root: Path, pattern: str) -> dict[Path, dict[str, str]]:
    """Each matching file's entities. A relative pattern starts at ``root``, or else here."""
    pattern = Path(os.path.expanduser(pattern)).as_posix()
    wildcards, expression = _translate(pattern)
    for folder in (root, Path()):
        names = sorted(glob.glob(wildcards, root_dir=folder, recursive=True))
        matches = {folder / name: m for name in names if (m := expression.fullmatch(name))}
        if matches := {path: m for path, m in matches.items() if not path.is_dir()}:
            break
    else:
        raise _nothing_matches(root, pattern)
    matches = _best_split(matches, _translate(pattern, others="[^/_]+?")[1])
    found = {
        _voxel_file(path): _entities(path, match, pattern)
        for path, match in matches.items()
        # SPM once kept an Analyze image's affine in a .mat beside it.
        if extension_of(path) and not (path.suffix == ".mat" and path.with_suffix(".img").exists())
    }
    if not found:
        raise UsageError(
            f"--features-pattern matches {join_names(matches, 2)}, in a format that is not read. "
            f"The formats are: {join_names(EXTENSIONS, len(EXTENSIONS))}."
        )
    return found


def _best_split(matches: Matches, other: re.Pattern[str]) -> Matches:
    """The matches, or the ``other`` expression's if those are more like a design.

    Underscores may lie in the IDs or in the other labels. Split rightly, the subjects share their
    labels, so that few combinations of labels lack a file.
    """
    rival = {path: m for path, match in matches.items() if (m := other.fullmatch(match.string))}

    def sparseness(candidates: Matches) -> tuple[int, bool]:
        sizes = [
            len(set(labels))
            for labels in zip(*(m.groups() for m in candidates.values()), strict=True)
        ]
        return math.prod(sizes), len({match["sub"] for match in candidates.values()}) == 1

    return min(matches, rival, key=sparseness) if len(rival) == len(matches) else matches


def _translate(pattern: str, others: str = "[^/]+?") -> tuple[str, re.Pattern[str]]:
    """The pattern for ``glob``, and as a regular expression with a group for each entity. Those
    beside the subject match ``others``."""
    tokens = [token for token in _TOKEN.split(pattern) if token]
    wildcards, expression = "", ""
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if not _TOKEN.fullmatch(token):
            wildcards, expression = wildcards + glob.escape(token), expression + re.escape(token)
            continue
        if token == "**/":
            wildcards, expression = wildcards + token, expression + "(?:.*/)?"
            continue
        wildcards += "" if wildcards.endswith("*") else "*"
        if token.startswith("*"):
            expression += "[^/]*"
        elif (key := PLACEHOLDERS.get(token[1:-1])) is None:
            hint = suggestion(token, [f"{{{name}}}" for name in PLACEHOLDERS])
            raise UsageError(f"--features-pattern has no placeholder {token}. {hint}")
        else:
            text = "[^/]+?" if key == "sub" else others
            label = f"(?P={key})" if f"<{key}>" in expression else f"(?P<{key}>{text})"
            start, end = (_BOUNDARY if t.endswith("*") else "" for t in (before, after))
            expression += f"{start}(?:{key}-)?{label}{end}"
    if "<sub>" not in expression:
        raise UsageError(
            f"--features-pattern {pattern} needs {{subject}} where the names have the subject's "
            "ID, as in 'maps/{subject}_con.nii'. Quote it for the shell."
        )
    return wildcards, re.compile(expression)


def _entities(path: Path, match: re.Match[str], pattern: str) -> dict[str, str]:
    """What the placeholders matched, and what else a BIDS name says of its run and its space."""
    named = parse_name(path.name) if path.name.startswith("sub-") else {}
    entities = {
        key: named[key]
        for key in (*RUN_KEYS, "space", "cohort")
        if key in named and f"{key}-{{" not in pattern
    }
    entities |= {key: to_label(label) for key, label in match.groupdict().items()}
    # An ID stays as the tables write it, such as 002_S_0295.
    return entities | {"sub": match["sub"], "extension": extension_of(_voxel_file(path))}


def _voxel_file(path: Path) -> Path:
    """Of an Analyze pair, the file that differs between subjects."""
    return path.with_name(re.sub(r"\.hdr(?=(\.gz)?$)", ".img", path.name))


def _nothing_matches(root: Path, pattern: str) -> MissingInputError:
    """The error that shows the expected name beside the most similar ones that are there."""
    fixed = Path(_TOKEN.split(pattern)[0] + "_").parent
    start = next((folder for folder in (fixed, *fixed.parents) if (root / folder).is_dir()), fixed)
    names = (
        (start / Path(folder).relative_to(root / start) / name).as_posix()
        for folder, _, files in os.walk(root / start)
        for name in sorted(files)[:50]
    )
    visible = (name for name in names if "/." not in f"/{name}".replace("/../", "/"))
    closest = sorted(
        islice(visible, _MAX_NAMES_SEARCHED),
        key=lambda name: (-SequenceMatcher(None, name, pattern).ratio(), name),
    )
    there = "\n            ".join(closest[:3]) or "no files"
    return MissingInputError(
        f"--features-pattern matches nothing in {root}.\n  Expected: {pattern}\n  Found:    "
        f"{there}\nWrite the path from that folder, with {{subject}} for the ID and * for "
        "whatever else varies."
    )

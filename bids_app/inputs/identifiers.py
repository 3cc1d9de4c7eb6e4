"""How the subjects and visits that a table names are matched with those of the scans."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from bids_app.core.errors import UsageError
from bids_app.core.labels import canonical, to_label

ID = "participant_id"
_SESSION_PREFIX = re.compile(r"^'?(ses(sion)?(\s*[-_\N{EN DASH}]\s*|\s+|(?=\d)))*", re.IGNORECASE)


def visit_id(subject: str, session: str) -> str:
    return f"{subject}_ses-{session}"


def split_visit_id(text: str) -> tuple[str, str]:
    """The subject and the session, which is "" in a plain participant ID."""
    subject, _, session = text.partition("_ses-")
    return subject, session


def session_label(text: str) -> str:
    """A visit's name as it is shown: without ``ses-``."""
    return canonical(re.sub(r"(?i)^'?(ses\s*[-_\N{EN DASH}]\s*(?=.))?", "", text))


@cache
def session_key(text: str) -> str:
    """What the spellings of one visit share: ``ses-week04``, ``Week 4`` and ``week_4``."""
    bare = canonical(_SESSION_PREFIX.sub("", text.strip()) or text)
    return re.sub(r"(?<!\d)(?<!\dp)0+(?=\d)", "", to_label(bare).casefold())


def match_subjects(written: Sequence[str], subjects: Collection[str]) -> list[str]:
    """Each row's subject. IDs may lack ``sub-``, or have lost their leading zeros."""
    exact = set(subjects)
    ids = [_as_id(text, exact) for text in written]
    by_key = defaultdict(list)
    for subject in exact - set(ids):
        by_key[_loose_key(subject)].append(subject)
    matched = []
    for text in ids:
        candidates = [text] if text in exact else by_key.get(_loose_key(text), [])
        if len(candidates) > 1:
            raise UsageError(f"The ID '{text}' could be {' or '.join(sorted(candidates))}.")
        matched.append(candidates[0] if candidates else text)
    return matched


def _as_id(text: str, subjects: set[str]) -> str:
    if not text:
        return ""
    if f"sub-{text}" in subjects:
        return f"sub-{text}"
    return "sub-" + re.sub(r"(?i)^'|^'?sub(\s*[-_\N{EN DASH}]\s*|\s*(?=\d))|[.,]0+$", "", text)


def _loose_key(subject: str) -> str:
    return subject[4:].casefold().lstrip("0") if subject else "-"

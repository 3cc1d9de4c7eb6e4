"""Users' names as BIDS labels."""

import re
import unicodedata
from collections.abc import Iterable

from bids_app.core.errors import DataError


def to_label(name: str) -> str:
    """An alphanumeric label: ``failed stop`` becomes ``failedStop``."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    first, *rest = re.findall(r"[A-Za-z0-9]+", plain) or [name.encode().hex()]
    return first + "".join(word[0].upper() + word[1:] for word in rest)


def to_labels(names: Iterable[str], where: str) -> dict[str, str]:
    """Label each distinct name; two names that would share a label are an error."""
    owners: dict[str, str] = {}
    for name in names:
        owner = owners.setdefault(to_label(name).casefold(), name)
        if owner != name:
            raise DataError(
                f"{where}: '{owner}' and '{name}' would both be written as '{to_label(name)}'. "
                "Make them differ by a letter or digit, or spell them alike."
            )
    return {name: to_label(name) for name in owners.values()}

"""The references that the methods text can cite."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

_ENTRY = re.compile(r"@\w+\{(\w+),\n.*?\n\}\n", re.DOTALL)
_FIELD = re.compile(r"^  (\w+) = \{(.*)\},$", re.MULTILINE)


@dataclass(frozen=True)
class Reference:
    bibtex: str
    fields: Mapping[str, str]

    @property
    def authors(self) -> str:
        """As a citation names them."""
        names = [name.split(",")[0] for name in self.fields["author"].split(" and ")]
        return " and ".join(names) if len(names) <= 2 else f"{names[0]} et al."

    @property
    def year(self) -> str:
        return self.fields["year"]

    def __str__(self) -> str:
        known = self.fields
        authors = known["author"].replace(" and others", ", et al.").replace(" and ", ", ")
        source = known.get("journal") or known.get("booktitle") or known["publisher"]
        place = ", ".join([source, *(known[key] for key in ("volume", "pages") if key in known)])
        doi = f" doi:{known['doi']}" if "doi" in known else ""
        words = f"{authors} ({self.year}). {known['title']}. {place}.{doi}"
        return re.sub("[{}]", "", words).replace("--", "\N{EN DASH}")


@cache
def references() -> dict[str, Reference]:
    """Entries by key. The file has one field on each line."""
    text = (files("bids_app.boilerplate") / "references.bib").read_text(encoding="utf-8")
    return {
        entry[1]: Reference(entry[0], dict(_FIELD.findall(entry[0])))
        for entry in _ENTRY.finditer(text)
    }

"""What a page is made of. Every field is plain text unless it says otherwise."""

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from markupsafe import Markup

from bids_app.core.progress import log
from bids_app.reports.drawing.svg import Drawing
from bids_app.reports.written import NotWrittenError, Results


@dataclass(frozen=True)
class Link:
    words: str
    target: str


@dataclass(frozen=True)
class Figure:
    """``name`` is that of its file. A ``folded`` block is shown when the reader opens it."""

    kind: ClassVar[str] = "figure"
    name: str
    title: str
    caption: str
    drawing: Drawing
    folded: bool = False

    @property
    def svg(self) -> Markup:
        return self.drawing.document(self.title)


@dataclass(frozen=True)
class Table:
    """``numeric`` says which columns align right, and ``marked`` which rows stand out."""

    kind: ClassVar[str] = "table"
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Link]]
    numeric: Sequence[bool] = ()
    meanings: Mapping[str, str] = field(default_factory=dict)
    source: str = ""
    folded: bool = False
    marked: Sequence[bool] = ()


@dataclass(frozen=True)
class Notes:
    kind: ClassVar[str] = "notes"
    title: str
    sentences: Sequence[str]
    warning: bool = False


@dataclass(frozen=True)
class Prose:
    """Text that is HTML already."""

    kind: ClassVar[str] = "prose"
    html: Markup
    links: Sequence[Link] = ()


@dataclass(frozen=True)
class Viewer:
    """``content`` is the JSON that viewer.js reads."""

    kind: ClassVar[str] = "viewer"
    content: Mapping[str, Any]


Block = Figure | Table | Notes | Prose | Viewer
Builder = Callable[[Results], Iterable[Block]]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def build(results: Results, *builders: Builder) -> list[Block]:
    """The blocks of each builder. One that fails leaves a note, and stops no other."""
    blocks: list[Block] = []
    for builder in builders:
        used = set(results.used)
        try:
            blocks.extend(builder(results))
        except NotWrittenError:
            results.used = used
        except Exception as error:
            results.used = used
            what = getattr(builder, "func", builder).__name__.replace("_", " ").strip()
            problem = f"Could not draw '{what}' ({error!r}). The results are not affected."
            log.debug(traceback.format_exc())
            log.warning(f"{results.folder}: {problem}")
            blocks.append(Notes("A part is missing", [problem], warning=True))
    return blocks

"""A page as one HTML file that needs nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from bids_app import __version__
from bids_app.reports.blocks import Figure, Link, Section, Viewer


@dataclass(frozen=True)
class Page:
    """``lead`` has the opening sentences by their labels. ``stamp`` names what was drawn."""

    title: str
    subtitle: str
    sections: Sequence[Section]
    lead: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    links: Sequence[Link] = ()
    stamp: str = ""

    @property
    def figures(self) -> list[Figure]:
        return [b for section in self.sections for b in section.blocks if isinstance(b, Figure)]

    def html(self) -> str:
        sections = [section for section in self.sections if section.blocks]
        viewing = any(isinstance(block, Viewer) for one in sections for block in one.blocks)
        scripts = ["page.js", "viewer.js"] if viewing else ["page.js"]
        return _template().render(
            page=self,
            sections=sections,
            style=_asset("page.css"),
            scripts=map(_asset, scripts),
            version=__version__,
        )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("bids_app.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja")


@cache
def _asset(name: str) -> Markup:
    return Markup((files("bids_app.reports") / "assets" / name).read_text(encoding="utf-8"))

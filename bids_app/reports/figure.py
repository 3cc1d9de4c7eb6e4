"""A figure of a page: its style, its place in the page, and its files.

Draw inside ``canvas``, with matplotlib's object API and never with pyplot::

    with canvas(HALF, 260) as drawing:
        axes = drawing.add_axes((0.15, 0.2, 0.8, 0.75))
        axes.plot(table["age"], table["score"], color=BLUE)
    yield Figure("age", "Score against age", "A caption.", drawing, table)

The files are cut to what was drawn, so a label beyond the canvas is not lost. Layout engines are
slow: place the axes yourself, or let ``panels.panels`` do it. Give ``rasterized=True`` to an artist
with thousands of marks.
"""

import gc
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote, unquote

import matplotlib.figure
import matplotlib.style
import pandas as pd
from markupsafe import Markup, escape
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.lines import Line2D

from bids_app.outputs.atomic import write_bytes, write_text
from bids_app.outputs.writer import as_tsv

#: Sizes are in CSS pixels. A third of a page is a journal's column of 90 mm.
THIRD, HALF, WHOLE = 340, 520, 1060
PIXELS_PER_INCH, POINTS_PER_INCH = 96, 72
#: The white around a figure, in pixels.
BORDER = 3
#: The resolution of what is rasterised.
RASTER_DPI = 200
INK, MUTED, FAINT = "#1c2430", "#66707d", "#e3e7ec"
#: Okabe and Ito's palette. Series also differ in marker or dash, so colour is never the only cue.
BLUE, RED, ORANGE, SKY = "#0072b2", "#d55e00", "#e69f00", "#56b4e9"
SERIES = (BLUE, RED, "#009e73", ORANGE, "#cc79a7", SKY, "#000000")
#: The colour map of signed values: negative is blue, and positive red.
DIVERGING = "RdBu_r"
STYLE = {
    # Text is measured in matplotlib's own font. A browser's substitutes for it are narrower.
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "font.size": 8,
    "text.parse_math": False,
    "text.color": INK,
    "figure.dpi": POINTS_PER_INCH,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-9, 12),
    **{f"{axis}tick.color": MUTED for axis in "xy"},
    **{f"{axis}tick.labelcolor": INK for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "lines.solid_capstyle": "butt",
    "legend.frameon": False,
    "legend.borderpad": 0.3,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.4,
    "image.interpolation": "none",
    "image.composite_image": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fmripredict",
    "pdf.fonttype": 42,
}
#: No dates, so that the same results give the same files.
_METADATA = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": {"CreationDate": None},
}


@cache
def _settings() -> dict[Any, Any]:
    with matplotlib.style.context(STYLE, after_reset=True):
        return {
            name: matplotlib.rcParams[name] for name in matplotlib.rcParams if name != "backend"
        }


@contextmanager
def styled() -> Iterator[None]:
    """Our style, whatever the user's matplotlibrc says. The user's settings return afterwards."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        for name, value in _settings().items():
            matplotlib.rcParams._set(name, value)  # Documented, and skips the slow validation.
        # SVG keeps such a character as text, and the browser finds a font for it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        # A figure is thousands of objects, and sweeping them would take a third of a page's time.
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


@contextmanager
def canvas(width: float, height: float) -> Iterator[matplotlib.figure.Figure]:
    """An empty matplotlib figure of this many CSS pixels. The style holds within the block."""
    with styled():
        drawing = matplotlib.figure.Figure((width / PIXELS_PER_INCH, height / PIXELS_PER_INCH))
        FigureCanvasSVG(drawing)
        yield drawing


def ruler() -> RendererSVG:
    """A renderer that only measures, in points."""
    return RendererSVG(1, 1, io.StringIO(), metadata=_METADATA["svg"])


def name_markers(markers: Line2D, names: Iterable[object]) -> None:
    """Show a name under the pointer at each marker. All of them must lie within the figure."""
    markers.set_gid("names:" + ",".join(quote(str(name)) for name in names))


@dataclass(eq=False)
class Figure:
    """A block of a page. It is rendered at once, so a failure is that of its builder.

    Attributes
    ----------
    name : str
        That of its files.
    drawing : matplotlib.figure.Figure
        From ``canvas`` or ``panels.panels``.
    data : DataFrame
        The values that are drawn. Its columns are saved as TSV, and its index is not.
    folded : bool
        Whether it is shown only when the reader opens it.
    fitted : bool
        Whether the drawing is already as large as its content, and need not be measured.
    """

    kind: ClassVar[str] = "figure"
    name: str
    title: str
    caption: str
    drawing: matplotlib.figure.Figure
    data: pd.DataFrame
    folded: bool = False
    fitted: bool = False
    #: Links from the page to the saved files, by format.
    links: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._box = None
        if not self.fitted:
            with styled():
                self._box = self.drawing.get_tightbbox(ruler()).padded(BORDER / PIXELS_PER_INCH)
        self.width = (self._box or self.drawing.bbox_inches).width * PIXELS_PER_INCH
        self.svg = _tidied(self._render("svg").decode(), self.title)

    def inline(self, number: int) -> Markup:
        """The SVG with ids that no other figure of the page has."""
        return Markup(re.sub(r'( id="|href="#|url\(#)(?=[^<>]*>)', rf"\1f{number}-", self.svg))

    def save(self, folder: Path) -> None:
        """Write the PDF, the SVG and the data into a folder beside the page."""
        write_text(folder / f"{self.name}.svg", self.svg)
        write_bytes(folder / f"{self.name}.pdf", self._render("pdf"))
        write_text(folder / f"{self.name}.tsv", as_tsv(self.data.reset_index(drop=True)))
        self.links = {f.upper(): f"{folder.name}/{self.name}.{f}" for f in ("pdf", "svg", "tsv")}

    def _render(self, form: str) -> bytes:
        content = io.BytesIO()
        with styled():
            self.drawing.savefig(
                content,
                format=form,
                dpi=RASTER_DPI,
                bbox_inches=self._box,
                metadata=_METADATA[form],
            )
        return content.getvalue()


def _tidied(svg: str, title: str) -> str:
    """matplotlib's SVG without its prologue, and without a style sheet that would reach a page."""
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") + 4 :], count=1)
    svg = re.sub(r'<g id="names:([^"]*)">(.*?</g>)', _with_names, svg, flags=re.DOTALL)
    svg = re.sub(r"\n +|[\x00-\x08\x0b-\x1f]", "", svg)  # XML allows no control characters.
    return f'<svg role="img" aria-label="{escape(title)}" stroke-linejoin="round"{svg}'


def _with_names(group: re.Match[str]) -> str:
    names = (escape(unquote(name)) for name in group[1].split(","))
    return "<g>" + re.sub(
        r"(<use [^>]*)/>", lambda use: f"{use[1]}><title>{next(names)}</title></use>", group[2]
    )

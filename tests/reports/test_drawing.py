"""Charts against independent implementations and planted values, and the files of a figure."""

import re
import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from bids_app.reports import charts
from bids_app.reports.brains import _glass_brain
from bids_app.reports.charts import Curve, ForestRow
from bids_app.reports.figure import DIVERGING, HALF, SERIES, canvas, ruler
from bids_app.reports.page import Page, Section
from bids_app.reports.panels import panels
from bids_app.reports.performance import calibration_bins, mean_roc
from bids_app.reports.wording import p_value
from tests.support import Analysis

pytestmark = pytest.mark.usefixtures("embedded_fonts")
SVG = "{http://www.w3.org/2000/svg}"
ODD = ["$5 or $6", "_first", '<b id="x">', "=1+1", "患者", "मरीज़"]
LONG = ["W" * 70, "patients who did not respond to either of the first two treatments " * 2, "x"]
#: Full protanopia, deuteranopia and tritanopia in linear RGB (Machado et al. 2009).
DEFICIENCIES = [
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def test_the_area_under_the_drawn_curve_is_the_mean_auc():
    rng = np.random.default_rng(0)
    positive, repeats = np.tile(np.arange(30) < 11, 4), np.repeat(np.arange(4), 30)
    scores = np.round(positive + rng.normal(size=120))  # With ties.
    false, true = mean_roc(positive, scores, repeats)
    aucs = [roc_auc_score(positive[repeats == k], scores[repeats == k]) for k in range(4)]
    assert np.trapezoid(true, false) == pytest.approx(np.mean(aucs), abs=1e-6)


def test_calibration_is_scikit_learns_at_the_samples_prior_and_allows_for_another():
    rng = np.random.default_rng(0)
    probabilities = rng.random(40_000)
    positive = rng.random(40_000) < probabilities
    shares, means = calibration_curve(positive, probabilities, n_bins=5, strategy="quantile")
    assert np.allclose(
        calibration_bins(positive, probabilities, positive.mean(), 5), [means, shares]
    )
    kept = ~positive | (rng.random(40_000) < 0.25)
    assert np.allclose(*calibration_bins(positive[kept], probabilities[kept], 0.5, 5), atol=0.03)


def every_chart(names):
    """A figure that has the names in every place where a user's text can go."""
    x = np.arange(3.0)
    with panels() as sheet:
        title = names[0]
        charts.forest(sheet.add(title=title), [ForestRow(n, 1, (0, 2), n) for n in names], title)
        charts.bars(sheet.add(title=names[1]), dict.fromkeys(names, -1234.5), title)
        charts.curves(sheet.add(), {n: Curve(x, 1e7 * x) for n in names}, title, names[1])
        charts.strips(sheet.add(), dict.fromkeys(names, x), title, dict.fromkeys(names, names[:3]))
        charts.matrix(sheet.add(HALF), np.eye(len(names)), names, title)
    return sheet.figure("chart", title, "")


def test_users_text_stays_text_in_every_file(tmp_path):
    every_chart([*ODD, "bell\a"]).save(tmp_path)
    texts = [e.text for e in ElementTree.parse(tmp_path / "chart.svg").iter(f"{SVG}text")]
    # Two legends, three sets of rows and the matrix's columns, unless those are wrapped.
    assert all(texts.count(name) >= 5 for name in ODD)
    table = pd.read_csv(tmp_path / "chart.tsv", sep="\t")
    assert set(table["series"].dropna()) == {*ODD, "bell\a", "'=1+1"} - {"=1+1"}
    assert b"/FontFile2" in (tmp_path / "chart.pdf").read_bytes()  # TrueType, which editors take.
    if shutil.which("pdftotext"):
        read = subprocess.check_output(["pdftotext", tmp_path / "chart.pdf", "-"], text=True)
        assert all(name in read for name in ODD[:4])


#: The labels that leave their figure, or that lie on a label of another panel.
MISPLACED = """[...document.querySelectorAll("figure svg")].flatMap((svg) => {
  const box = (e) => e.getBoundingClientRect(), all = box(svg);
  const panel = (e) => e.closest("svg > g > g"), texts = [...svg.querySelectorAll("text")];
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const within = (a) => a.left >= all.left && a.right <= all.right && a.top >= all.top && a.bottom <= all.bottom;
  return texts
    .filter((e) => !within(box(e)) || texts.some((o) => panel(o) != panel(e) && meet(box(e), box(o))))
    .map((e) => e.textContent);
})"""  # noqa: E501


@pytest.mark.parametrize("font", ["DejaVu Sans", "Missing"])
def test_no_label_is_clipped_and_figures_share_no_id(browser, tmp_path, font):
    figures = [every_chart(LONG), *(every_chart(ODD) for _ in range(2))]
    html = Page("", "", [Section("Charts", figures)]).html()
    (tmp_path / "page.html").write_text(html.replace("DejaVu Sans", font))
    assert browser.open(tmp_path / "page.html") == []
    assert browser.evaluate(MISPLACED) == []
    ids = browser.evaluate("[...document.querySelectorAll('[id]')].map((e) => e.id)")
    assert len(set(ids)) == len(ids)
    assert set(re.findall(r'(?:xlink:href="#|url\(#)([^")]+)', html)) <= set(ids)
    assert browser.evaluate("document.querySelectorAll('svg style').length") == 0


def test_files_depend_on_no_date_or_setting_and_leave_the_users_settings(tmp_path, monkeypatch):
    def saved(folder):
        with panels() as sheet:
            charts.bars(sheet.add(), {"a": 1, "b": 2}, "Count")
        sheet.figure("bars", "", "").save(folder)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    first = saved(tmp_path / "first")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "savefig.bbox": "tight"}):
        before = matplotlib.rcParams.copy()
        assert saved(tmp_path / "second") == first
        assert dict.__eq__(matplotlib.rcParams, before)


def scattered(x, y, names):
    with panels() as sheet:
        charts.scatter(sheet.add(), {"": (x, y, names)}, "x", "y")
    return sheet.figure("points", "", "")


def test_each_point_has_its_own_name_under_the_pointer():
    figure = scattered([3, np.nan, 1, 2], [0, 0, 0, 0], ["third", "missing", "<first>", "a, b"])
    named = [e for e in ElementTree.fromstring(figure.svg).iter(f"{SVG}use") if len(e)]
    named.sort(key=lambda use: float(use.get("x")))
    assert [use[0].text for use in named] == ["<first>", "a, b", "third"]


def test_many_points_make_a_small_figure_and_are_all_in_its_data():
    x, y = np.random.default_rng(0).normal(size=(2, 50_000))
    figure = scattered(x, y, np.arange(len(x)).astype(str))
    assert len(figure.svg) < 400_000
    assert np.array_equal(figure.data[["x", "y"]], np.c_[x, y])


@pytest.mark.parametrize("values", [[np.nan], [7, 7], [1e-9, 3e-9], [-5e6, 2e7], [0, np.inf, 40]])
def test_an_axis_holds_any_values_and_has_distinct_ticks(values):
    (axes,) = scattered(values, values, ["name"] * len(values)).drawing.axes
    low, high = axes.get_xlim()
    labels = [text.get_text() for text in axes.get_xticklabels()]
    assert 2 <= len(set(labels)) == len(labels)
    boxes = [text.get_window_extent(ruler()) for text in axes.get_xticklabels()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(low < value < high for value in values if np.isfinite(value))


def test_a_figures_data_are_the_reported_results(reported):
    auc = Analysis(reported / "group/a").metrics["cv"]["auc"]["value"]
    roc, null, confusion = (
        pd.read_csv(reported / f"group/a/figures/{name}.tsv", sep="\t")
        for name in ("roc", "null", "confusion")
    )
    assert np.trapezoid(roc.iloc[:, 2], roc.iloc[:, 1]) == pytest.approx(auc, abs=1e-5)
    assert null["series"].value_counts().to_dict() == {"permuted": 99, "observed": 1}
    assert null["AUC"][0] == pytest.approx(auc)
    assert confusion.groupby("observed")["samples"].sum().tolist() == pytest.approx([7, 7])


def test_p_is_not_rounded_to_significance():
    assert [p_value(p) for p in (0.0504, 0.05, 0.000999, 1e-9)] == [
        "0.0504",
        "0.05",
        "0.001",
        "< 0.0001",
    ]


def seen(rgb, deficiency):
    """CIELAB of sRGB bytes, for a reader with that deficiency."""
    shares = np.asarray(rgb) / 255
    linear = np.where(shares > 0.04045, ((shares + 0.055) / 1.055) ** 2.4, shares / 12.92)
    xyz = (linear @ np.transpose(deficiency)).clip(0, 1) @ TO_XYZ.T / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("deficiency", DEFICIENCIES)
def test_colour_blind_readers_tell_series_and_signs_apart(deficiency):
    series = seen([list(bytes.fromhex(colour[1:])) for colour in SERIES], deficiency)
    assert min(np.linalg.norm(a - b) for a, b in combinations(series, 2)) > 10
    lab = seen(
        matplotlib.colormaps[DIVERGING](np.linspace(0, 1, 99), bytes=True)[:, :3], deficiency
    )
    assert np.linalg.norm(lab - lab[::-1], axis=1)[:33].min() > 20


def test_the_glass_brain_looks_like_nilearns():
    from nilearn.plotting import plot_glass_brain

    def nilearns(axes):
        axes.set_axis_off()
        plot_glass_brain(None, display_mode="yz", figure=axes.figure, axes=axes, annotate=False)

    def picture(draw):
        with canvas(600, 300) as drawing:
            draw(drawing.add_axes((0.1, 0.05, 0.8, 0.9)))
            pixels, _ = FigureCanvasAgg(drawing).print_to_buffer()
        return np.frombuffer(pixels, np.uint8).astype(int)

    ours, theirs = picture(lambda axes: [*_glass_brain(axes)]), picture(nilearns)
    assert np.abs(ours - theirs).sum() < 0.02 * (255 - theirs).sum()

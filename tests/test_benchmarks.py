"""The benchmark's verdicts, and the page that it writes. Nothing here is timed."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks import page
from benchmarks.comparison import weighted_auc, weighted_r
from benchmarks.harness import HEADER, MISSED, WRONG, Row, Target, Timing
from benchmarks.sections import TITLES, measure_all


def section(row):
    return f"About it.\n\n{HEADER}\n{row}"


@pytest.mark.parametrize(
    "target, missed",
    [
        (Target(), False),
        (Target(3.1), True),
        (Target(leaner=4, over_floor=2, seconds=1, megabytes=100), False),
        (Target(leaner=5), True),
        (Target(over_floor=1.9), True),
        (Target(seconds=0.9), True),
        (Target(megabytes=99), True),
    ],
)
def test_a_target_is_judged_from_the_measurements(target, missed):
    row = Row("a", "b", Timing(1, 100), "peer", Timing(3, 400), floor=Timing(0.5), target=target)
    assert (MISSED in str(row)) == missed


def test_an_extrapolation_is_labelled():
    assert str(Timing(1, 50) + Timing(2, 10).scaled(10)) == "21 s (extrapolated), 50 MB"
    assert str(Timing(2).scaled(1)) == "2 s"


def test_writing_replaces_only_the_sections_that_were_measured(tmp_path, monkeypatch):
    path = tmp_path / "page.md"
    path.write_text(f"# Method\n\n{page.MARK}")
    slow, fast = (Row("maps", "", Timing(1), "peer", Timing(seconds)) for seconds in (1.5, 4))
    wrong = Row("components", "", Timing(1), agreement="r = 0.2", agrees=False)
    page.update(path, {"glm": section(slow), "ica": section(wrong)})
    assert path.read_text().count(str(slow)) == 2  # Also among the rows that fall short.

    page.update(path, {"glm": section(fast)})
    text = path.read_text()
    assert text.startswith("# Method") and MISSED not in text
    assert (text.count(str(fast)), text.count(str(wrong))) == (1, 2)

    first = page.machine()
    monkeypatch.setattr(page, "machine", lambda: "Another.")
    page.update(path, {"glm": section(fast)})
    text = path.read_text()
    assert f"{first} Sections: `ica`." in text and "Another. Sections: `glm`." in text
    assert (text.count(str(fast)), text.count(str(wrong))) == (1, 2)

    page.update(path, {"ica": section(fast)})
    assert "Another. Sections: `glm`, `ica`." in path.read_text() and first not in path.read_text()


def test_sections_that_fail_are_each_reported():
    texts = dict(measure_all(["absent", "lost"], quick=True, cpu_time=True, jobs=1))
    assert len(texts) == 2 and all(WRONG in text for text in texts.values())


def test_every_module_is_a_section():
    modules = (page.PAGE.parents[1] / "benchmarks").glob("bench_*.py")
    assert {path.stem.removeprefix("bench_") for path in modules} == set(TITLES)


def test_weighted_metrics_are_those_of_repeated_rows():
    rng = np.random.default_rng(0)
    labels, counts = np.arange(30) % 3, rng.integers(1, 4, 30)
    scores, rows = rng.dirichlet(np.ones(3), 30), np.repeat(np.arange(30), counts)
    auc = roc_auc_score(labels[rows], scores[rows], multi_class="ovr")
    assert weighted_auc(labels, scores, counts[None]) == pytest.approx(auc)
    r = np.corrcoef(labels[rows], scores[rows, 0])[0, 1]
    assert weighted_r(labels, scores[:, 0], counts[None]) == pytest.approx(r)

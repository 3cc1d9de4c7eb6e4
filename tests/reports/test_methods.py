"""The methods text says what ran, in every format, and lists only what it cites."""

import re
import shutil
import subprocess
from importlib.resources import files

import numpy as np
import pytest

from bids_app.reports.bibliography import references
from tests.reports.pages import FORMULA, MARKUP, words


def test_the_text_has_the_values_that_ran(reported):
    text = words(reported / "logs/CITATION.html")
    for phrase in (
        "above 0.3 mm were censored",
        "6 mm FWHM",
        "5-fold cross-validation over subjects, repeated 3 times",
        "99 permutations",
        f"{MARKUP} was the positive class",
        f"NumPy {np.__version__}",
    ):
        assert phrase in text
    assert not re.search("ComBat|Infomax|Gaussian process|tangent", text)
    assert text == words(reported / "group/a/methods/CITATION.html")


def test_the_bibliography_is_what_is_cited(reported):
    latex, bibtex = ((reported / f"logs/CITATION.{end}").read_text() for end in ("tex", "bib"))
    cited = {key for keys in re.findall(r"\\cite[pt]\{(.*?)\}", latex) for key in keys.split(",")}
    assert cited == set(re.findall(r"@\w+\{(\w+),", bibtex))
    assert {"haufe2014", "power2012"} <= cited < set(references())


def test_the_templates_and_the_references_match():
    templates = (p for p in files("bids_app.boilerplate").iterdir() if p.name.endswith(".jinja"))
    calls = re.findall(r"citet?\((.*?)\)", " ".join(p.read_text() for p in templates))
    assert set(re.findall(r'"(\w+)"', " ".join(calls))) == set(references())


def test_labels_are_escaped_for_each_format(reported):
    assert r"\<b\>A\&B\</b\>" in (reported / "logs/CITATION.md").read_text()
    latex = (reported / "logs/CITATION.tex").read_text()
    assert r"\textless{}b\textgreater{}A\&B" in latex
    assert FORMULA in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_latex_compiles_with_its_references(reported):
    latex = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "CITATION"]
    for command in (latex, ["bibtex", "CITATION"], latex, latex):
        done = subprocess.run(command, cwd=reported / "logs", capture_output=True, check=True)
    assert b"undefined" not in done.stdout


def test_the_checklist_has_every_item_and_marks_the_authors(reported):
    lines = (reported / "group/a/methods/TRIPOD-AI.md").read_text().splitlines()
    rows = {
        cells[0]: cells[2:] for line in lines if (cells := line[2:-2].split(" | "))[0][:1].isdigit()
    }
    assert {int(re.match(r"\d+", item)[0]) for item in rows} == set(range(1, 28))
    assert rows["20a"][0].startswith("14 included and 0 left out")
    assert rows["17"] == ["", "The committee, and consent."]

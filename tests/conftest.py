"""Fixtures: the command, small simulated cohorts, and the folder of public data."""

import gc
import os
import re
import shutil
from itertools import count
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Tests run in parallel already.

import pytest

from bids_app.cli import main
from bids_app.core.allocator import reuse_freed_memory
from bids_app.core.progress import log
from bids_app.reports import figure
from bids_app.simulate.cohort import Simulation, write_cohort
from tests.support import Analysis, Call

COHORT = Simulation(n_subjects=24, voxel_mm=10, effect=6.0)
QUIET = ("--nprocs", "1", "--no-reports")
REPORT_FAILURE = re.compile("results are not affected|The reports leave out")


def pytest_collection_finish():
    gc.freeze()  # Or every full collection sweeps all the modules that the tests import.
    reuse_freed_memory()


@pytest.fixture(scope="session", autouse=True)
def _quick_fonts():
    """Embedding TrueType in every PDF would take a tenth of the tests' time."""
    figure._settings()["pdf.fonttype"] = 3


@pytest.fixture
def embedded_fonts(monkeypatch):
    """PDFs get the fonts that users' PDFs have."""
    monkeypatch.setitem(figure._settings(), "pdf.fonttype", figure.STYLE["pdf.fonttype"])


@pytest.fixture(scope="session", autouse=True)
def _report_failures():
    """The warnings about figures and pages that failed, also within session fixtures."""
    failures = []

    def collect(record):
        if REPORT_FAILURE.search(record.getMessage()):
            failures.append(record.getMessage())
        return True

    log.addFilter(collect)
    yield failures
    log.removeFilter(collect)


@pytest.fixture(autouse=True)
def _reports_must_not_fail(_report_failures):
    """A figure or page that fails is only a warning for users, but it fails the test."""
    yield
    failures = _report_failures.copy()
    _report_failures.clear()
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.fixture
def reports_may_fail(_reports_must_not_fail, _report_failures):
    """For the tests of what happens when a figure or page fails."""
    yield
    _report_failures.clear()


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("FMRIPREDICT_TEST_DATA")) or not Path(folder).is_dir():
        pytest.skip("needs the public datasets: set FMRIPREDICT_TEST_DATA to their folder")
    return Path(folder).resolve()


@pytest.fixture
def command(capsys):
    """Call the command, on one process and without reports, and expect an exit code."""

    def call(bids_dir, output_dir, level, *options, expect=0):
        capsys.readouterr()
        code = main([bids_dir, output_dir, level, *QUIET, *options])
        result = Call(code, *capsys.readouterr())
        assert code == expect, result.err
        return result

    return call


@pytest.fixture
def analyse(command, tmp_path):
    """Run one group analysis on the features of a folder, and return its ``Analysis``."""
    numbers = count()

    def run(bids_dir, features_dir, *options):
        name, output_dir = f"a{next(numbers)}", tmp_path / "analyses"
        command(
            bids_dir, output_dir, "group", "--features-dir", features_dir, "--name", name, *options
        )
        return Analysis(output_dir / "group" / name)

    return run


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The dataset and the participant outputs of ``COHORT``. Read only."""
    root = tmp_path_factory.mktemp("cohort")
    write_cohort(root / "bids", COHORT)
    features = ("--features", "glm", "connectivity")
    assert main([root / "bids", root / "out", "participant", *features, *QUIET]) == 0
    return root / "bids", root / "out"


@pytest.fixture(scope="session")
def _tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    write_cohort(root, Simulation(n_subjects=3, n_runs=2, n_volumes=80, voxel_mm=12))
    return root


@pytest.fixture
def tiny(_tiny, tmp_path):
    """A dataset of three subjects with two runs each, for a test to alter."""
    return Path(shutil.copytree(_tiny, tmp_path / "bids"))

"""A browser, and a cohort whose labels look like markup and formulas."""

import shutil

import pytest

from bids_app.cli import main
from bids_app.simulate.cohort import Simulation, write_cohort
from tests.reports.browser import Browser
from tests.reports.pages import FORMULA, MARKUP, SERIAL


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    opened = Browser(program, tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def _reported(tmp_path_factory):
    root = tmp_path_factory.mktemp("reported")
    bids_dir, output_dir = root / "bids", root / "out"
    groups = (FORMULA, MARKUP)
    write_cohort(bids_dir, Simulation(n_subjects=14, voxel_mm=12, effect=8.0, groups=groups))
    options = [*SERIAL, "--features", "glm", "--fd-threshold", "0.3"]
    assert main([bids_dir, output_dir, "participant", *options]) == 0
    options += ["--classes", *groups, "--name", "a", "--repeats", "3", "--permutations", "99"]
    assert main([bids_dir, output_dir, "group", *options]) == 0
    shutil.rmtree(bids_dir)
    return output_dir


@pytest.fixture
def reported(_reported, tmp_path):
    """A copy of that cohort's output folder, with its pages. The inputs are gone."""
    return shutil.copytree(_reported, tmp_path / "out")

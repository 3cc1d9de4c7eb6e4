"""Pages beside nilearn's, what they add to each level, and their size in a large cohort."""

import shutil
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench_glm import described
from benchmarks.harness import Bench, Row
from benchmarks.peers import nilearn_reports
from bids_app.core.parallel import Workers
from bids_app.reports.analysis_page import report_path, write_analysis_page
from bids_app.reports.subject_page import write_subject_page
from bids_app.reports.written import read_analyses
from bids_app.simulate.cohort import Simulation, write_cohort

SMALL = Simulation(n_subjects=10, effect=3.0)
WHOLE_BRAIN = Simulation(n_subjects=10, voxel_mm=3, n_volumes=184, effect=3.0)
MANY = Simulation(n_subjects=300, voxel_mm=10, n_volumes=80, effect=3.0)
OPTIONS = ("--features", "glm", "--skip-bids-validation")
MOST_ADDED = 0.5
MOST_MEGABYTES = 10


def run(bench: Bench) -> Iterator[Row]:
    for simulation in (SMALL,) if bench.quick else (SMALL, WHOLE_BRAIN, MANY):
        folder = bench.scratch / "cohort"
        write_cohort(folder / "bids", simulation, Workers(2))
        yield from _levels(bench, folder, described(simulation))
        if simulation is (SMALL if bench.quick else WHOLE_BRAIN):
            with warnings.catch_warnings(action="ignore"):
                yield from _pages(bench, folder, described(simulation))
        shutil.rmtree(folder)


def _levels(bench: Bench, folder: Path, size: str) -> Iterator[Row]:
    """Each level through the command, with reports and without."""
    for level in ("participant", "group"):
        plain = bench.command(folder / "bids", folder / "plain", level, *OPTIONS, "--no-reports")
        ours = bench.command(folder / "bids", folder / "ours", level, *OPTIONS)
        added = ours.seconds / plain.seconds - 1
        megabytes = max(path.stat().st_size for path in folder.glob("ours/**/*.html")) / 1e6
        verdict = f"adds {added:.0%}; largest page {megabytes:.2f} MB"
        within = megabytes < MOST_MEGABYTES and (level == "group" or added <= MOST_ADDED)
        yield Row(f"{level} with reports", size, ours, "", None, verdict, within, floor=plain)


def _pages(bench: Bench, folder: Path, size: str) -> Iterator[Row]:
    """One page, with the imports and the model fits left out on both sides."""
    output_dir, page = folder / "ours", folder / "peer.html"
    model = nilearn_reports.fitted_model(folder / "bids")
    ours = bench.call(partial(write_subject_page, output_dir, "01", again=True), 3)
    theirs = bench.call(partial(nilearn_reports.subject_page, model, page), 2)
    yield Row(
        "subject page", size, ours, "nilearn", theirs, _sizes(output_dir / "sub-01.html", page)
    )

    (name,) = read_analyses(output_dir)
    analysis = output_dir / "group" / name
    ours = bench.call(lambda: write_analysis_page(read_analyses(output_dir)[name], {}), 3)
    theirs = bench.call(partial(nilearn_reports.analysis_page, analysis, page), 2)
    yield Row("analysis page", size, ours, "nilearn", theirs, _sizes(report_path(analysis), page))


def _sizes(ours: Path, theirs: Path) -> str:
    return " against ".join(f"{path.stat().st_size / 1e6:.2f} MB" for path in (ours, theirs))

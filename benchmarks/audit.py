"""Does the audit flag what it should, and only that? A study on simulated data.

    python -m benchmarks.audit [--datasets N] [--only TEXT...]

It prints the table, and exits with 1 if a criterion fails.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import argparse
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bids_app.analyses.predict import build_problem
from bids_app.core.arrays import Array
from bids_app.core.columns import Grid, Voxels
from bids_app.core.samples import Block, Samples
from bids_app.reports.verdict import nominal_chance
from bids_app.settings.model import Settings
from bids_app.study.cohort import assemble_cohort
from bids_app.study.study import define_study
from bids_app.validation.audit.explanation import Audit, audit_study
from bids_app.validation.evaluation import cross_validate

N, FEATURES, DATASETS = 160, 40, 200
SUBJECTS = [f"sub-{number:03}" for number in range(N)]
#: How far the classes lie apart in a confounder, in its standard deviations within them.
STRONG, MODERATE = 1.2, 0.6
MIN_FLAGGED, MIN_COVERAGE, MAX_FALSE_FLAGS, MAX_LOSS = 0.9, 0.9, 0.05, 0.03
NUMBERS = ("age_at_mri", "mean FD", "FSIQ", "education_years")
CATEGORIES = ("StudySite", "manufacturer", "sex", "medication")
HEADER = (
    "| Design | Through | Flagged | Figure | Adjusted | Adjusted covers chance |\n"
    + "|---" * 6
    + "|"
)


@dataclass(frozen=True)
class Cell:
    """``design`` is confounding, effect or none. ``through`` is the confounder's column, or one of
    the special cases in ``simulate``."""

    design: str
    through: str
    numeric: bool = False

    @property
    def name(self) -> str:
        return f"{self.design}, {self.through}{', a number' if self.numeric else ''}"


CELLS = [
    *(Cell("confounding", column) for column in (*NUMBERS, *CATEGORIES)),
    *(Cell("confounding", case) for case in ("U-shaped age", "voxel size", "missing age")),
    *(Cell("confounding", column, True) for column in ("mean FD", "U-shaped age", "diagnosis")),
    *(Cell("effect", "age_at_mri", numeric) for numeric in (False, True)),
    *(Cell("none", "all", numeric) for numeric in (False, True)),
]


def simulate(cell: Cell, rng: np.random.Generator) -> tuple[pd.DataFrame, Array, Array]:
    """The table, the features, and the features as they would be without the confounder.

    Every table has all the columns. With no confounding, the features reflect all of them and the
    target, which is unrelated to them.
    """
    y = rng.normal(size=N) if cell.numeric else rng.permutation(np.arange(N) % 2)
    latent = {name: rng.normal(size=N) for name in (*NUMBERS, *CATEGORIES)}
    shift = {"confounding": STRONG, "effect": MODERATE, "none": 0}[cell.design]
    cause = rng.normal(size=N) + shift * (y - y.mean()) / (2 * y.std())
    extra: dict[str, Array] = {}
    if cell.through == "U-shaped age":
        cause = cause - cause.min()
        latent["age_at_mri"] = cause * rng.choice([-1, 1], N)
    elif cell.through == "missing age":
        latent["age_at_mri"] = np.where(y == 1, np.nan, cause)
    elif cell.through == "voxel size":  # The files of the second half are coarser.
        y, cause = y[np.argsort(cause)], np.arange(N) >= N // 2
    elif cell.through == "diagnosis":
        cause = cause > 0
        extra["diagnosis"] = np.where(cause, "patient", "control")
    elif cell.through in latent:
        latent[cell.through] = cause
        cause = cause > 0 if cell.through in CATEGORIES else cause
    columns = {name: np.where(latent[name] > 0, "yes", "no") for name in CATEGORIES}
    columns |= {"sex": np.where(latent["sex"] > 0, "M", "F")}
    columns |= {name: (50 + 5 * latent[name]).round(2) for name in NUMBERS}
    outcome = y if cell.numeric else np.array(["no", "yes"])[y]
    table = pd.DataFrame({"participant_id": SUBJECTS, "outcome": outcome, **columns, **extra})
    clean = rng.normal(size=(N, FEATURES))
    if cell.design != "confounding":
        clean[:, :5] += 0.3 * (y / y.std())[:, None]
    causes = np.array([*latent.values()]) if cell.design == "none" else (cause / cause.std())[None]
    loadings = np.zeros((len(causes), FEATURES))
    loadings[:, 5:] = 0.4 * rng.normal(size=(len(causes), FEATURES - 5))
    return table, clean + causes.T @ loadings, clean


def write_files(root: Path, cell: Cell) -> None:
    """Maps whose names and headers the audit reads. Their values are not used."""
    for number, subject in enumerate(SUBJECTS):
        mm = 4.0 if cell.through == "voxel size" and number >= N // 2 else 3.0
        name = f"{subject}_task-x_space-box_contrast-a_stat-effect_statmap.nii"
        (folder := root / "maps" / subject / "func").mkdir(parents=True)
        image = nib.Nifti1Image(np.ones((2, 2, 2), np.float32), np.diag([mm, mm, mm, 1]))
        image.to_filename(folder / name)


def run_dataset(root: Path, cell: Cell, number: int) -> dict[str, float]:
    rng = np.random.default_rng([zlib.crc32(cell.name.encode()), number])
    table, features, clean = simulate(cell, rng)
    table.to_csv(root / "participants.tsv", sep="\t", index=False, na_rep="n/a")
    options = {"target": "outcome", "repeats": 2, "random_seed": number}
    study = define_study(
        assemble_cohort(Settings(bids_dir=root, features_dir=root / "maps", **options))
    )
    voxels = Voxels(Grid((FEATURES, 1, 1), np.eye(4)), np.arange(FEATURES))
    samples, unconfounded = (
        Samples({"glm": Block("glm", values.astype(np.float32), voxels)}, study.table())
        for values in (features, clean)
    )
    cv = cross_validate(build_problem(study, samples), 0)
    audit = Audit.read(audit_study(study, samples, {"cv": cv}).metrics)
    assert audit.metric and audit.adjusted and audit.adjusted.ci
    low, high = audit.adjusted.ci
    result = {
        "flagged": bool(audit.flagged),
        "figure": cv.metrics[audit.metric].value,
        "adjusted": audit.adjusted.value,
        "covers": low <= nominal_chance(audit.metric) <= high,
    }
    if cell.design == "effect":
        result["true"] = (
            cross_validate(build_problem(study, unconfounded), 0).metrics[audit.metric].value
        )
    return result


def run_cell(cell: Cell, n_datasets: int = DATASETS) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), cell)
        return pd.DataFrame([run_dataset(Path(folder), cell, n) for n in range(n_datasets)])


def passes(cell: Cell, results: pd.DataFrame) -> bool:
    """Rates may miss their criterion by Monte Carlo error."""

    def holds(column: str, rate: float, failing: str) -> bool:
        return binomtest(int(results[column].sum()), len(results), rate, failing).pvalue >= 0.05

    if cell.design == "none":
        return holds("flagged", MAX_FALSE_FLAGS, "greater")
    if cell.design == "effect":
        losses = results["true"] - results["adjusted"]
        return losses.mean() <= MAX_LOSS + 2 * losses.sem()
    return holds("flagged", MIN_FLAGGED, "less") and holds("covers", MIN_COVERAGE, "less")


def table_row(cell: Cell, results: pd.DataFrame) -> str:
    mean = results.mean()
    adjusted = f"{mean['adjusted']:z.2f}"
    adjusted += f" ({mean['true']:.2f} without the confounder)" if "true" in mean else ""
    covers = f"{mean['covers']:.0%}" if cell.design == "confounding" else ""
    cells = (
        *cell.name.split(", ", 1),
        f"{mean['flagged']:.1%}",
        f"{mean['figure']:.2f}",
        adjusted,
        covers,
    )
    return "| " + " | ".join(cells) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit")
    parser.add_argument("--datasets", type=int, default=DATASETS)
    parser.add_argument("--only", nargs="+", default=[""], help="Cells whose name has this text.")
    arguments, failed = parser.parse_args(), []
    print(HEADER)
    for cell in (cell for cell in CELLS if any(text in cell.name for text in arguments.only)):
        results = run_cell(cell, arguments.datasets)
        print(table_row(cell, results), flush=True)
        failed += [] if passes(cell, results) else [cell.name]
    print(f"\nFailed: {'; '.join(failed)}" if failed else "\nAll cells pass.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""The group level at its defaults on thousands of subjects, within ``--mem 8GB``.

The participant outputs are simulated directly, at a tenth of each size and, unless quick, in full.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, Row
from bids_app.core.findings import ResultTable
from bids_app.core.parallel import GIGABYTE, Workers
from bids_app.outputs.writer import Writer
from bids_app.simulate.brain import make_brain

MEMORY_GB = 8
REGIONS, VOLUMES = 300, 150


def write_map(root: Path, number: int) -> None:
    """Noise, networks of varying strength, one that follows the group, and a ragged mask."""
    rng, brain = np.random.default_rng(number), make_brain(3)
    strengths = rng.standard_normal(len(brain.networks)) + np.eye(len(brain.networks))[0] * (
        number % 2
    )
    values = strengths @ np.array(list(brain.networks.values())) + rng.normal(
        size=len(brain.voxels)
    )
    values[brain.voxels.coordinates[:, 2] < rng.normal(-60, 6)] = 0
    writer = Writer(root, {"sub": f"{number:04}", "task": "a"})
    writer.image("statmap", brain.voxels, values, "Simulated.", contrast="a", stat="effect")


def write_series(root: Path, number: int) -> None:
    rng = np.random.default_rng(number)
    courses = rng.standard_normal((VOLUMES, 10))
    courses[:, 1] += 0.2 * (number % 2) * courses[:, 0]
    series = courses[:, np.arange(REGIONS) % 10] + rng.standard_normal((VOLUMES, REGIONS))
    table = ResultTable(pd.DataFrame(series.round(3)).add_prefix("region"), "Simulated.")
    Writer(root, {"sub": f"{number:04}", "task": "rest", "seg": "a"}).table("timeseries", table)


FAMILIES = {
    "glm": (write_map, 2000, f"{len(make_brain(3).voxels):,} voxels"),
    "connectivity": (write_series, 2000, f"{REGIONS} regions"),
}


def group_row(
    bench: Bench, root: Path, family: str, write: Callable[[Path, int], None], n: int, size: str
) -> Row:
    """Write ``n`` subjects' features under ``root``, and time the analysis ``out/group/a``."""
    list(Workers(2).map(write, root / "features", range(n)))
    table = {"participant_id": [f"sub-{i:04}" for i in range(n)], "group": np.arange(n) % 2}
    (root / "bids").mkdir()
    pd.DataFrame(table).to_csv(root / "bids" / "participants.tsv", sep="\t", index=False)
    ours = bench.command(
        *(root / "bids", root / "out", "group", "--features-dir", root / "features"),
        *("--features", family, "--mem", f"{MEMORY_GB}GB", "--name", "a"),
        nprocs=2,
    )
    metrics = json.loads((root / "out/group/a/desc-a_metrics.json").read_text())
    fits = (ours.megabytes or 0) * 2**20 < MEMORY_GB * GIGABYTE
    found = f"AUC {metrics['cv']['auc']['value']:.2f}"
    step = f"group {family}, defaults, 2 CPUs"
    return Row(step, f"{n:,} subjects x {size}", ours, agreement=found, agrees=fits)


def run(bench: Bench) -> Iterator[Row]:
    root = bench.scratch / "cohort"
    for family, (write, full, size) in FAMILIES.items():
        for n in (full // 10,) if bench.quick else (full // 10, full):
            yield group_row(bench, root, family, write, n, size)
            shutil.rmtree(root)

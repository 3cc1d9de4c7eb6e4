"""The whole stop-signal recipe at its paper's size, beside CanICA alone on the same files.

The full size writes 13 GB of simulated images.
"""

import json
import shutil
from collections.abc import Iterator

from benchmarks.bench_glm import described
from benchmarks.bench_ica import canica, together
from benchmarks.harness import Bench, Row
from bids_app.core.parallel import Workers
from bids_app.simulate.cohort import Simulation, write_cohort

MAX_MEGABYTES = 4096
QUICK = Simulation(n_subjects=12, voxel_mm=8, n_volumes=150, effect=4)
FULL = Simulation(n_subjects=65, voxel_mm=3, n_volumes=330, effect=3)


def run(bench: Bench) -> Iterator[Row]:
    simulation, folder = QUICK if bench.quick else FULL, bench.scratch / "cohort"
    bids_dir, ours_dir = folder / "bids", folder / "ours"
    write_cohort(bids_dir, simulation, Workers(2))
    floor = bench.inflation(sorted(bids_dir.rglob("*_bold.nii.gz")))
    options = ("--recipe", "stop-signal-ica", "--no-reports", "--name", "a")
    ours = together(
        *(bench.command(bids_dir, ours_dir, level, *options) for level in ("participant", "group"))
    )
    metrics = json.loads((ours_dir / "group/a/desc-a_metrics.json").read_text())
    found = "AUC {:.2f}; {folds} folds, {permutations} permutations".format(
        metrics["cv"]["auc"]["value"], **metrics["validation"]
    )
    fits, theirs = (ours.megabytes or 0) < MAX_MEGABYTES, canica(bench, bids_dir)[0]
    step = "recipe stop-signal-ica, both levels"
    yield Row(step, described(simulation), ours, "CanICA alone", theirs, found, fits, floor)
    shutil.rmtree(folder)

"""The longest waits, through the command at its defaults, reports included, on simulated data.
With `FMRIPREDICT_BASELINE` set to the Python of another checkout's environment, that checkout
extracts its own features and runs each row too. Both must use as many folds and permutations.
As a machine's speed drifts, ours is repeated on a second CPU until the baseline ends, and its
time is the mean of those runs.
"""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import mean

from benchmarks.cohorts import metrics, write_features
from benchmarks.harness import Bench, Row, Target, Timing
from bids_app.simulate.cohort import Simulation

#: Each call, and how many times faster than the baseline it is to be.
SMALL = {
    "--features connectivity --model graph-likelihood": 3,
    "--features glm --top-k 100 1000": 3,
    "--features ica": 2,
}
LARGE = {"--features glm --model stepwise-lda": 3, "--features glm --model elastic-net": 3}
EFFORT = ("folds", "repeats", "permutations")


def run(bench: Bench) -> Iterator[Row]:
    checkouts = {"ours": bench}
    if python := os.environ.get("FMRIPREDICT_BASELINE"):
        checkouts["baseline"] = replace(bench, python=os.path.abspath(python))
    simulation = Simulation(
        voxel_mm=12 if bench.quick else 6, n_volumes=200, effect=8, coupling=0.7, spontaneous=1.0
    )
    size = f"{simulation.n_subjects} subjects, {len(simulation.brain.voxels):,} voxels"
    with bench.cohort(simulation) as folder:
        options = ("--paradigm", "stop-signal", "--features", "glm", "ica", "connectivity")
        for name, checkout in checkouts.items():
            checkout.command(folder / "bids", folder / name, "participant", *options)
        features = {name: folder / name for name in checkouts}
        for call, faster in SMALL.items():
            yield _compare(checkouts, folder, features, call, size, faster)
    with bench.folder() as folder:
        size = write_features(folder, "glm", 20 if bench.quick else 200, bench.workers)
        features = dict.fromkeys(checkouts, folder / "features")
        for call, faster in LARGE.items():
            yield _compare(checkouts, folder, features, call, size, faster)


def _compare(
    checkouts: dict[str, Bench],
    folder: Path,
    features: dict[str, Path],
    call: str,
    size: str,
    faster: float,
) -> Row:
    call += " --repeats 1 --permutations 9" * checkouts["ours"].quick
    results = {}

    def analyse(name: str) -> Timing:
        out = folder / f"out-{name}"
        start = (folder / "bids", out, "group", "--features-dir", features[name])
        timing = checkouts[name].command(*start, *call.split())
        results[name] = metrics(out)
        shutil.rmtree(out)
        return timing

    with ThreadPoolExecutor(1) as pool:
        baseline = pool.submit(analyse, "baseline") if "baseline" in checkouts else None
        runs = [analyse("ours")]
        while baseline and not baseline.done():
            runs.append(analyse("ours"))
    aucs = [f"{results[name]['cv']['auc']['value']:.3f}" for name in checkouts]
    efforts = [[results[name]["validation"][key] for key in EFFORT] for name in checkouts]
    return Row(
        f"`{call}`",
        size,
        replace(runs[0], seconds=mean(timing.seconds for timing in runs)),
        "the baseline" if baseline else "",
        baseline and baseline.result(),
        agreement=f"AUC {' against '.join(aucs)}; {efforts[0][-1]:,} permutations",
        agrees=efforts[0] == efforts[-1],
        target=Target(faster),
    )

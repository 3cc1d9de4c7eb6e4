"""100 numeric targets on connectivity: the whole group command at its defaults, reports included.
The floor is the same command with one of them. The targets are simulated, also for the real
dataset, which needs `FMRIPREDICT_TEST_DATA`. Each lacks a different tenth of the subjects, and
`age` and `sex` are audited. The true targets follow a trait: in the real dataset, age.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohorts import one, write_region_series
from benchmarks.harness import Bench, Row, Target, fastest
from bids_app.core.arrays import Array

N_TARGETS, MISSING = 100, 0.1
#: How many targets are true, and whether they also follow the audited age.
CASES = {"1 true": (1, False), "80 true": (80, False), "80 true and confounded": (80, True)}


def run(bench: Bench) -> Iterator[Row]:
    for n_subjects, n_regions in bench.sizes((100, 50), (600, 100)):
        with bench.folder() as folder:
            rng, size = np.random.default_rng(0), f"{n_subjects} subjects x {n_regions} regions"
            trait = rng.normal(size=n_subjects)
            for number, coupling in enumerate(trait):
                write_region_series(folder / "features", number, 0.6 * coupling, n_regions)
            ids = [f"sub-{number:04}" for number in range(n_subjects)]
            (folder / "bids").mkdir()
            for case, (n_true, confounded) in list(CASES.items())[: 1 if bench.quick else None]:
                age = 40 + 5 * (confounded * trait + rng.normal(size=n_subjects))
                table = {"participant_id": ids, "age": age, "sex": rng.choice(["F", "M"], len(ids))}
                pd.DataFrame(table).to_csv(folder / "bids/participants.tsv", sep="\t", index=False)
                inputs = folder / "bids", folder / "features"
                yield _row(bench, f"{size}, {case}", *inputs, pd.Series(trait, ids), n_true)
    if (data := os.environ.get("FMRIPREDICT_TEST_DATA")) and not bench.quick:
        bids_dir = Path(data) / "cni-adhd"
        age = pd.read_table(bids_dir / "participants.tsv", index_col=0)["age"]
        trait, features = 2 * (age - age.mean()) / age.std(), bids_dir / "derivatives/timeseries"
        for n_true in (1, 80):
            size = f"CNI ADHD (real), 240 x 116 regions, {n_true} true"
            yield _row(bench, size, bids_dir, features, trait, n_true)


def _targets(trait: Array, n_true: int) -> Array:
    """Simulated columns ``(subjects, N_TARGETS)``, of which the first follow the trait."""
    rng, shape = np.random.default_rng(1), (len(trait), N_TARGETS)
    values = 1.5 * np.outer(trait, np.arange(N_TARGETS) < n_true) + rng.normal(size=shape)
    return np.where(rng.random(shape) < MISSING, np.nan, values.round(4))


def _row(
    bench: Bench, size: str, bids_dir: Path, features: Path, trait: pd.Series, n_true: int
) -> Row:
    with bench.folder() as folder:
        columns = pd.DataFrame(_targets(trait.to_numpy(), n_true), trait.index).add_prefix("score")
        columns.to_csv(folder / "scores.tsv", sep="\t", na_rep="n/a", index_label="participant_id")
        options = ("group", "--features-dir", features, "--phenotypes", folder / "scores.tsv")
        single = fastest(
            bench.command(bids_dir, folder / f"one{n}", *options, "--target", "score0")
            for n in range(2)
        )
        ours = bench.command(bids_dir, folder / "many", *options, "--target", "score*")
        found = pd.read_table(one(folder / "many", "*_targets.tsv"))["p_fdr"] <= 0.05
    hits, false = found[:n_true].sum(), found[n_true:].sum()
    words = f"found {hits} of {n_true}, and {false} of the {N_TARGETS - n_true} null"
    agrees = hits >= 0.9 * n_true and false <= 1 + 0.05 * hits
    step, target = f"{N_TARGETS} targets", Target(over_floor=5)
    return Row(step, size, ours, agreement=words, agrees=agrees, floor=single, target=target)

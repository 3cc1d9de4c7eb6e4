"""Real patients' time series to a validated classifier, beside nilearn on the same folds."""

import json
from collections.abc import Iterator

import pandas as pd

from benchmarks.harness import Bench, Row
from benchmarks.peers.nilearn_tangent import mean_auc


def run(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    bids_dir, repeats = bench.data / "cni-adhd", 1 if bench.quick else 10
    features = bids_dir / "derivatives" / "timeseries"
    ours = bench.command(
        *(bids_dir, bench.scratch / "out", "group", "--features-dir", features, "--name", "a"),
        *("--classes", "Control", "ADHD", "--repeats", repeats, "--no-reports"),
    )
    folder = bench.scratch / "out" / "group" / "a"
    auc = json.loads((folder / "desc-a_metrics.json").read_text())["cv"]["auc"]["value"]
    predictions = pd.read_table(folder / "desc-a_predictions.tsv")
    theirs = bench.call(lambda: mean_auc(features, predictions, "ADHD"))
    yield Row(
        "group connectivity, ridge, 1,000 permutations",
        f"CNI ADHD (real), 240 x 116 regions, {5 * repeats} folds",
        ours,
        "nilearn, no permutations",
        theirs,
        f"AUC {auc:.3f}; peer {theirs.result:.3f}",
        auc >= theirs.result,
    )

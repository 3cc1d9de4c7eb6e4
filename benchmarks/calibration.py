"""Are the p values, intervals and estimates true? A study on simulated and real features.

    python -m benchmarks.calibration RESULTS.json [--only TEXT...] [--times N] [--nprocs N]

Each finished cell is added to the results file, so the study can be stopped and called again.
The real features need ``FMRIPREDICT_TEST_DATA``.
It prints the table, and exits with 1 if a criterion fails.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from benchmarks.calibration_cells import CELLS, Cell, Trial, run_trial
from benchmarks.calibration_data import DATA_VARIABLE, is_available
from bids_app.core.parallel import Workers
from bids_app.outputs.atomic import write_json
from bids_app.validation.statistics import holm

NULL_DATASETS, EFFECT_DATASETS = 500, 200
ALPHA, MIN_COVERAGE, MAX_NULL_BIAS = 0.05, 0.90, 0.02
HEADER = (
    "| Model | Scheme | n | Classes | Data | False positives | Power | Null estimate "
    "| Null coverage | True score | Bias | Coverage |\n" + "|---" * 12 + "|"
)


def summarise(trials: list[Trial]) -> dict:
    """Counts and means over datasets. Each entry of ``covered`` is one metric's."""
    errors = np.array([trial.estimate - trial.truth for trial in trials])
    return {
        "datasets": len(trials),
        "rejected": sum(trial.rejected for trial in trials),
        "covered": np.sum([trial.covered for trial in trials], axis=0).tolist(),
        "truth": float(np.mean([trial.truth for trial in trials])),
        "bias": float(errors.mean()),
        "bias_error": float(errors.std(ddof=1) / np.sqrt(len(errors))),
    }


def run_cell(cell: Cell, null: int = NULL_DATASETS, effect: int = EFFECT_DATASETS) -> dict:
    return {
        "null": summarise([run_trial(cell, number, effect=False) for number in range(null)]),
        "effect": summarise([run_trial(cell, number, effect=True) for number in range(effect)]),
    }


def failures(results: dict[str, dict]) -> list[str]:
    """The criteria that fail. Monte Carlo error is a one-sided test, or two standard errors."""
    failed = []
    excess = [
        binomtest(one["null"]["rejected"], one["null"]["datasets"], ALPHA, "greater").pvalue
        for one in results.values()
    ]
    for (name, one), p in zip(results.items(), holm(np.array(excess)), strict=True):
        if p < ALPHA:
            failed.append(f"{name}: too many false positives")
        if abs(one["null"]["bias"]) > MAX_NULL_BIAS + 2 * one["null"]["bias_error"]:
            failed.append(f"{name}: the null estimate is biased")
        for kind, part in one.items():
            if (
                binomtest(min(part["covered"]), part["datasets"], MIN_COVERAGE, "less").pvalue
                < ALPHA
            ):
                failed.append(f"{name}: intervals cover too seldom on {kind} data")
    return failed


def table_row(cell: Cell, result: dict) -> str:
    null, effect = result["null"], result["effect"]
    cells = (
        *(cell.model, cell.scheme, cell.n, cell.balance, cell.data),
        f"{null['rejected'] / null['datasets']:.1%}",
        f"{effect['rejected'] / effect['datasets']:.0%}",
        f"{null['truth'] + null['bias']:.3f}",
        f"{min(null['covered']) / null['datasets']:.1%}",
        f"{effect['truth']:.2f}",
        f"{effect['bias']:+.3f}",
        f"{min(effect['covered']) / effect['datasets']:.1%}",
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def _run(times: int, cell: Cell) -> dict:
    return run_cell(cell, times * NULL_DATASETS, times * EFFECT_DATASETS)


def _read(path: Path) -> dict[str, dict]:
    return json.loads(path.read_text()) if path.exists() else {}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration")
    parser.add_argument("results", type=Path, help="The JSON file of finished cells.")
    parser.add_argument("--only", nargs="+", default=[""], help="Cells whose name has this text.")
    parser.add_argument("--times", type=int, default=1, help="Multiplies the numbers of datasets.")
    parser.add_argument("--nprocs", type=int, default=1)
    arguments = parser.parse_args()
    done = _read(arguments.results)
    pending = [c for c in CELLS if c.name not in done and any(t in c.name for t in arguments.only)]
    if skipped := [cell for cell in pending if not is_available(cell.data)]:
        print(f"Skipped {len(skipped)} cells of real data: set {DATA_VARIABLE}.", file=sys.stderr)
        pending = [cell for cell in pending if cell not in skipped]
    for cell, result in zip(
        pending, Workers(arguments.nprocs).map(_run, arguments.times, pending), strict=True
    ):
        write_json(arguments.results, _read(arguments.results) | {cell.name: result})
        print(table_row(cell, result), file=sys.stderr, flush=True)
    results = _read(arguments.results)
    rows = [table_row(cell, results[cell.name]) for cell in CELLS if cell.name in results]
    failed = failures(results)
    print("\n".join([HEADER, *rows, "", *(failed or [f"All {len(rows)} cells pass."])]))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

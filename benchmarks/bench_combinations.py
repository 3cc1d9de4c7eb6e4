"""Every feature family with every model, and every recipe, through the command at its defaults.

There is no peer. The table is there so that no combination is slow unnoticed.
"""

import json
from collections.abc import Iterator

from benchmarks.harness import Bench, Row
from bids_app.core.parallel import Workers
from bids_app.core.registry import MODELS
from bids_app.simulate.cohort import Simulation, write_cohort

FAMILIES = ("glm", "ica", "connectivity", "network", "behavior")
QUICK = Simulation(n_subjects=20, voxel_mm=12, effect=4, coupling=0.7, spontaneous=1.0)
FULL = Simulation(n_subjects=40, voxel_mm=6, n_volumes=200, effect=4, coupling=0.7, spontaneous=1.0)
PARADIGM = ("--paradigm", "stop-signal")
RECIPES = {
    "stop-signal-ica": (),
    "condition-gp": ("--decode", "go", "stopSuccess", "--target", "group"),
    "group-gp": (),
    "network-gmrf": (),
}


def run(bench: Bench) -> Iterator[Row]:
    simulation = QUICK if bench.quick else FULL
    bids_dir, features = bench.scratch / "bids", bench.scratch / "features"
    write_cohort(bids_dir, simulation, Workers(2))
    size = f"{simulation.n_subjects} subjects, {len(simulation.brain.voxels):,} voxels"
    made = bench.command(bids_dir, features, "participant", *PARADIGM, "--features", *FAMILIES)
    yield Row("participant, every family", size, made)
    calls = {
        f"`{family}` x `{model}`": ("--features", family, "--model", model)
        for family in FAMILIES
        for model in MODELS
        if model != "graph-likelihood" or family == "connectivity"
    }
    calls |= {f"recipe `{name}`": ("--recipe", name, *own) for name, own in RECIPES.items()}
    shorter = ("--repeats", 1, "--permutations", 19) if bench.quick else ()
    for number, (step, options) in enumerate(calls.items()):
        out = bench.scratch / str(number)
        ours = bench.command(bids_dir, out, "group", "--features-dir", features, *options, *shorter)
        metrics = json.loads(min(out.glob("group/*/*_metrics.json")).read_text())
        found = ""
        if "cv" in metrics:
            count = metrics["validation"]["permutations"]
            found = f"AUC {metrics['cv']['auc']['value']:.2f}, {count} permutations"
        yield Row(step, size, ours, agreement=found)

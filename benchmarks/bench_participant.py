"""The default participant level beside its floor and on two CPUs; region series beside nilearn."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.bench_glm import described
from benchmarks.harness import Bench, Row
from bids_app.core.arrays import codes
from bids_app.core.parallel import Workers
from bids_app.outputs.writer import Writer
from bids_app.simulate.cohort import Simulation, write_cohort

QUICK = [Simulation(n_subjects=2, voxel_mm=4, n_volumes=200)]
FULL = [
    Simulation(n_subjects=16, voxel_mm=3, n_volumes=240, dtype="float32"),
    Simulation(n_subjects=16, voxel_mm=3, n_volumes=240, dtype="int16"),
]
REGIONS = Simulation(n_subjects=4, voxel_mm=3, n_volumes=240, dtype="float32")


def run(bench: Bench) -> Iterator[Row]:
    folder = bench.scratch / "cohort"
    for simulation in QUICK if bench.quick else FULL:
        write_cohort(folder / "bids", simulation, Workers(2))
        floor = bench.inflation(sorted(folder.glob("bids/**/*_bold.nii.gz")))
        one, two = (
            bench.command(folder / "bids", folder / str(n), "participant", "--no-reports", nprocs=n)
            for n in (1, 2)
        )
        size, over = described(simulation), f"{one.seconds / floor.seconds:.1f} times the floor"
        yield Row("participant, default features", size, one, agreement=over, floor=floor)
        maps = [sorted(folder.glob(f"{n}/sub-*/func/*.gz")) for n in (1, 2)]
        same = all(a.read_bytes() == b.read_bytes() for a, b in zip(*maps, strict=True))
        yield Row("the same on two CPUs", size, two, "one CPU", one, "identical images", same)
        shutil.rmtree(folder)
    yield _regions(bench, folder, QUICK[0] if bench.quick else REGIONS)


def _regions(bench: Bench, folder: Path, simulation: Simulation) -> Row:
    bids_dir, voxels = folder / "bids", simulation.brain.voxels
    write_cohort(bids_dir, simulation, Workers(2))
    cubes = 1 + codes(voxels.coordinates // 25 @ [1, 100, 10_000])
    atlas = Writer(folder, {"seg": "cubes"}).image("boldmap", voxels, cubes, "Simulated parcels.")
    options = ("--features", "connectivity", "--atlas", atlas, "--high-pass-period", 0)
    ours = bench.command(bids_dir, folder / "ours", "participant", *options, "--no-reports")
    theirs = bench.module("benchmarks.peers.nilearn_regions", bids_dir, folder / "peer", atlas)
    mine = pd.read_table(next(folder.glob("ours/sub-01/func/*seg-*_timeseries.tsv"))).to_numpy()[1:]
    other = pd.read_table(next(folder.glob("peer/sub-01*"))).to_numpy()
    r = min(np.corrcoef(a, b)[0, 1] for a, b in zip(mine.T, other.T, strict=True))
    floor = bench.inflation(sorted(bids_dir.rglob("*_bold.nii.gz")))
    size, agreement = f"{described(simulation)}, {cubes.max()} regions", f"worst r = {r:.4f}"
    return Row(
        "participant connectivity", size, ours, "nilearn", theirs, agreement, r > 0.99, floor
    )

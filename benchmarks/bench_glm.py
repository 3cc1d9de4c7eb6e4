"""BOLD files to effect maps, through the command, beside a nilearn script."""

import shutil
from collections.abc import Iterator

import nibabel as nib
import numpy as np

from benchmarks.harness import Bench, Row
from bids_app.core.parallel import Workers
from bids_app.simulate.cohort import Simulation, write_cohort

QUICK = [Simulation(n_subjects=2, voxel_mm=3, n_volumes=184, dtype="float32")]
FULL = [
    Simulation(n_subjects=8, voxel_mm=3, n_volumes=184, dtype="float32"),
    Simulation(n_subjects=8, voxel_mm=3, n_volumes=184, dtype="int16"),
    Simulation(n_subjects=2, voxel_mm=2, n_volumes=300, dtype="float32"),
    Simulation(n_subjects=2, voxel_mm=3, n_volumes=1200, repetition_time=0.7),
]


def described(simulation: Simulation) -> str:
    shape = "x".join(map(str, (*simulation.brain.voxels.grid.shape, simulation.n_volumes)))
    return f"{simulation.n_subjects * simulation.n_runs} runs, {shape}, {simulation.dtype}"


def run(bench: Bench) -> Iterator[Row]:
    for simulation in QUICK if bench.quick else FULL:
        folder = bench.scratch / "cohort"
        bids_dir, ours_dir, peer_dir = folder / "bids", folder / "ours", folder / "peer"
        write_cohort(bids_dir, simulation, Workers(2))
        floor = bench.inflation(sorted(bids_dir.rglob("*_bold.nii.gz")))
        ours = bench.command(bids_dir, ours_dir, "participant", "--features", "glm", "--no-reports")
        theirs = bench.module("benchmarks.peers.nilearn_glm", bids_dir, peer_dir)
        mine = nib.load(next(ours_dir.glob("sub-01/func/*contrast-go_stat-effect*.gz"))).get_fdata()
        other = nib.load(next(peer_dir.glob("sub-01*_go_effect_size*"))).get_fdata()
        r = np.corrcoef(mine[mine != 0], other[mine != 0])[0, 1]
        size, agreement = described(simulation), f"maps r = {r:.4f}"
        yield Row("participant glm", size, ours, "nilearn", theirs, agreement, r > 0.99, floor)
        shutil.rmtree(folder)

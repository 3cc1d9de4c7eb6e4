"""Infomax beside MNE and Picard, and BOLD files to group maps beside nilearn's CanICA."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench_glm import described
from benchmarks.harness import Bench, Row, Timing
from bids_app.core.arrays import Array
from bids_app.core.parallel import Workers
from bids_app.features.icasso import correlate_maps
from bids_app.features.infomax import infomax, random_rotation, whiten
from bids_app.inputs.images import read_maps
from bids_app.simulate.cohort import Simulation, write_cohort

COMPONENTS, RESTARTS = 30, 10
QUICK = Simulation(n_subjects=3, voxel_mm=6, n_volumes=150, dtype="float32")
FULL = Simulation(n_subjects=10, voxel_mm=3, n_volumes=330, dtype="float32")


def worst_match(maps: Array, others: Array) -> float:
    return float(np.abs(correlate_maps(maps, others)).max(axis=1).min())


def together(*timings: Timing) -> Timing:
    return Timing(sum(t.seconds for t in timings), max(t.megabytes or 0 for t in timings))


def canica(bench: Bench, bids_dir: Path) -> tuple[Timing, Path]:
    maps = bids_dir.parent / "canica.nii.gz"
    return bench.module(
        "benchmarks.peers.nilearn_canica", bids_dir, maps, COMPONENTS, RESTARTS
    ), maps


def recovery(simulation: Simulation, path: Path) -> float:
    """How well the worst of the planted networks is found in an image of maps."""
    brain = simulation.brain
    return worst_match(
        np.array([*brain.networks.values()]), read_maps(path)[1][:, brain.voxels.index]
    )


def solvers(bench: Bench) -> Iterator[Row]:
    from mne.preprocessing import infomax as mne_infomax
    from picard import picard
    from picard.densities import Tanh

    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(COMPONENTS, 20_000 if bench.quick else 70_000))
    white = whiten(rng.normal(size=(COMPONENTS, COMPONENTS)) @ sources)[0]
    start, double = random_rotation(COMPONENTS, rng), white.astype(np.float64)
    logistic = {"fun": Tanh({"alpha": 0.5}), "ortho": False, "extended": False, "whiten": False}
    peers = {
        "MNE": lambda: mne_infomax(double.T, extended=False, rng=0, verbose=False),
        "Picard, same tolerance": lambda: picard(double, w_init=start, tol=1e-4, **logistic)[1],
    }
    ours = bench.call(lambda: infomax(white, start, 1e-4), repeats=3)
    for name, peer in peers.items():
        theirs = bench.call(peer)
        r = worst_match(ours.result @ white, theirs.result @ white)
        size = "{} x {:,} Laplace sources".format(*white.shape)
        yield Row("Infomax", size, ours, name, theirs, f"worst r = {r:.5f}", r > 0.999)


def run(bench: Bench) -> Iterator[Row]:
    yield from solvers(bench)
    simulation, folder = QUICK if bench.quick else FULL, bench.scratch / "cohort"
    bids_dir, ours_dir, size = folder / "bids", folder / "ours", described(simulation)
    write_cohort(bids_dir, simulation, Workers(2))
    (bids_dir / "participants.tsv").unlink()  # With nothing to predict, there is one ICA.
    floor = bench.inflation(sorted(bids_dir.rglob("*_bold.nii.gz")))
    default = bench.command(bids_dir, folder / "default", "participant", "--no-reports")
    yield Row("participant glm, ica and connectivity", size, default, floor=floor)

    options = ("--features", "ica", "--no-reports", "--name", "a", "--ica-restarts", RESTARTS)
    levels = [
        bench.command(bids_dir, ours_dir, level, *options) for level in ("participant", "group")
    ]
    theirs, their_maps = canica(bench, bids_dir)
    mine = recovery(simulation, next(ours_dir.glob("group/a/*_components.nii.gz")))
    found = f"worst planted network r = {mine:.2f}; CanICA {recovery(simulation, their_maps):.2f}"
    step = f"BOLD to {COMPONENTS} group maps, {RESTARTS} restarts"
    yield Row(step, size, together(*levels), "CanICA", theirs, found, mine > 0.9, floor)
    shutil.rmtree(folder)

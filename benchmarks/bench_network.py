"""Degree maps beside the matrix-product rate, and the graphical lasso beside its peers."""

import contextlib
import io
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Bench, Row, Timing
from bids_app.features.design import Design
from bids_app.features.network import Network, spatial_order, sweep, unit_residuals
from bids_app.models import SparsePrecision
from bids_app.models.precision import Penalty, objective
from bids_app.simulate.brain import make_brain
from bids_app.simulate.cohort import Simulation, write_cohort

VOLUMES = 200
ALPHA = 0.1
#: Every solver must come this near to the best objective, for each node.
ACCURACY = 1e-5


def run(bench: Bench) -> Iterator[Row]:
    yield _degree_maps(bench, 6 if bench.quick else 3)
    yield _whole_command(bench, 6 if bench.quick else 2)
    for nodes in (100,) if bench.quick else (100, 400, 900):
        yield _graphical_lasso(bench, nodes)


def _degree_maps(bench: Bench, voxel_mm: float) -> Row:
    brain, rng = make_brain(voxel_mm), np.random.default_rng(0)
    voxels, maps = brain.voxels, np.array(list(brain.networks.values()), np.float32)
    noise = (rng.standard_normal(voxels.grid.shape, np.float32) for _ in range(VOLUMES))
    series = np.array([gaussian_filter(one, 0.85).ravel("F")[voxels.index] for one in noise])
    series = series / series.std() + 3 * rng.standard_normal((VOLUMES, len(maps)), "f") @ maps
    order = spatial_order(voxels.coordinates)
    units = unit_residuals(series, Design({}, {}, np.ones(VOLUMES, bool)), order)
    ours = bench.call(lambda: sweep(Network(units, voxels.coordinates[order]), 15.0))

    left, right = rng.standard_normal((2, 3000, 3000), np.float32)
    rate = 2 * 3000**3 / bench.call(lambda: left @ right, 3).seconds
    floor = Timing(len(units) ** 2 * units.shape[1] / rate)  # Each pair once.
    degree = ours.result.maps["degree"]
    expected = (units[::100].astype(float) @ units.T.astype(float) > 0.7).sum(axis=1) - 1
    return Row(
        "three degree maps",
        f"simulated, {len(units):,} voxels x {VOLUMES} volumes, mean degree {degree.mean():.0f}",
        ours,
        agreement=f"{floor.seconds / ours.seconds:.0%} of {rate / 1e9:.0f} float32 GFLOP/s",
        agrees=np.abs(degree[::100] - expected).max() <= 1,
        floor=floor,
    )


def _whole_command(bench: Bench, voxel_mm: float) -> Row:
    simulation = Simulation(n_subjects=1, n_volumes=VOLUMES, voxel_mm=voxel_mm, task="rest")
    write_cohort(bench.scratch / "bids", simulation)
    ours = bench.command(
        *(bench.scratch / "bids", bench.scratch / "out", "participant", "--no-reports"),
        *("--features", "network", "--network-measures", "degree"),
    )
    size = f"simulated, {len(simulation.brain.voxels):,} voxels x {VOLUMES} volumes"
    fits = (ours.megabytes or 0) < 1500
    return Row(
        "participant network, degree maps", size, ours, agreement="under 1.5 GB", agrees=fits
    )


def _correlations(nodes: int) -> np.ndarray:
    """Of series as in fMRI: seven networks, a global signal, and neighbours that are alike."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((2 * nodes, nodes + 1))
    networks = rng.standard_normal((2 * nodes, 7))[:, rng.integers(7, size=nodes)]
    shared = 0.8 * networks + 0.4 * rng.standard_normal((2 * nodes, 1))
    return np.corrcoef((noise[:, 1:] + 0.5 * noise[:, :-1] + shared).T)


def _by_scikit_learn(covariance: np.ndarray, tol: float) -> np.ndarray:
    from sklearn.covariance import graphical_lasso

    with warnings.catch_warnings(action="ignore"):
        return graphical_lasso(covariance, ALPHA, tol=100 * tol, enet_tol=tol / 10, max_iter=50)[1]


def _by_gglasso(covariance: np.ndarray, tol: float) -> np.ndarray:
    from gglasso.solver.single_admm_solver import ADMM_SGL

    with contextlib.redirect_stdout(io.StringIO()):
        start = np.eye(len(covariance))
        return ADMM_SGL(covariance, ALPHA, start, tol=tol / 1e4, rtol=tol)[0]["Theta"]


def _graphical_lasso(bench: Bench, nodes: int) -> Row:
    """Each peer gets the loosest of its tolerances that reaches the objective."""
    covariance, penalty = _correlations(nodes), Penalty(ALPHA)
    estimator = SparsePrecision(ALPHA, covariance="precomputed", tol=ACCURACY * nodes)
    repeats = 5 if nodes <= 100 else 1
    ours = bench.call(lambda: estimator.fit(covariance), repeats)
    reached = objective(covariance, estimator.precision_, penalty)
    peers: dict[str, Timing] = {}
    for name, solve in (("scikit-learn", _by_scikit_learn), ("gglasso", _by_gglasso)):
        solve(covariance[:10, :10], 1e-2)  # Imports and compiles.
        for tol in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5):
            timing = bench.call(lambda: solve(covariance, tol), repeats)  # noqa: B023
            if objective(covariance, timing.result, penalty) <= reached + ACCURACY * nodes:
                peers[name] = timing
                break
            if any(timing.seconds > other.seconds for other in peers.values()):
                break  # It is the slower peer already.
    peer = min(peers, key=lambda name: peers[name].seconds)
    theirs = objective(covariance, peers[peer].result, penalty)
    others = "".join(f"; {name} {timing}" for name, timing in peers.items() if name != peer)
    return Row(
        "graphical lasso",
        f"simulated, {nodes} nodes, penalty {ALPHA}",
        ours,
        peer,
        peers[peer],
        f"objective {reached:.4f}; peer {theirs:.4f}{others}",
        estimator.converged_ and reached <= theirs + ACCURACY * nodes,
    )

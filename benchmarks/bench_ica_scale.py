"""Group ICA in every fold of the default validation, for large cohorts, within ``--mem 8GB``.

The participant outputs are simulated directly, at 3 mm. They take 6 MB a subject.
"""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.bench_ica import recovery
from benchmarks.bench_scale import group_row
from benchmarks.harness import Bench, Row
from bids_app.features.design import Design
from bids_app.features.pca import reduce_run
from bids_app.outputs.writer import Writer
from bids_app.simulate.behaviour import autocorrelated
from bids_app.simulate.cohort import Simulation
from bids_app.workflows.families import ica_files

VOLUMES, PRINCIPAL, CONDITIONS = 60, 45, "abcde"
SIMULATION = Simulation(voxel_mm=3)


def write_subject(root: Path, number: int) -> None:
    """Networks in noise under a ragged mask; one's response to one condition follows the group."""
    rng, brain = np.random.default_rng(number), SIMULATION.brain
    inside = brain.voxels.coordinates[:, 2] > rng.normal(-60, 6)
    networks = np.array([*brain.networks.values()], np.float32)[:, inside]

    def images(strengths: np.ndarray) -> np.ndarray:
        noise = rng.standard_normal((len(strengths), inside.sum()), dtype=np.float32)
        return strengths.astype(np.float32) @ networks + noise / 3

    kept, series = (
        np.ones(VOLUMES, bool),
        images(autocorrelated((VOLUMES, len(networks)), 0.8, rng)),
    )
    mixing, bases = reduce_run(series, np.ones_like(series[0]), Design({}, {}, kept), PRINCIPAL)
    strengths = rng.standard_normal((len(CONDITIONS), len(networks)))
    strengths[0, 0] += 3 * (number % 2)
    betas = dict(zip(CONDITIONS, images(strengths), strict=True))
    writer = Writer(root, {"sub": f"{number:04}", "task": "a"}, {"RepetitionTime": 2.0})
    ica_files.write_maps(writer, brain.voxels.subset(inside), bases, betas)
    ica_files.write_courses(writer, mixing, mixing, {}, kept, dict.fromkeys(CONDITIONS, 1.0))


def run(bench: Bench) -> Iterator[Row]:
    root, size = bench.scratch / "cohort", f"{len(SIMULATION.brain.voxels):,} voxels"
    for n in (65,) if bench.quick else (65, 650):
        row = group_row(bench, root, "ica", write_subject, n, size)
        r = recovery(SIMULATION, next(root.glob("out/group/a/*_components.nii.gz")))
        found = f"{row.agreement}; worst planted network r = {r:.2f}"
        yield replace(row, agreement=found, agrees=row.agrees and r > 0.9)
        shutil.rmtree(root)

"""Simulated inputs that several sections share, and reading what the command made of them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.findings import ResultTable
from bids_app.core.parallel import Workers
from bids_app.features.design import Design
from bids_app.features.ica.reduction import reduce_run
from bids_app.features.ica.solver import correlate_maps
from bids_app.features.ica.storage import write_courses, write_maps
from bids_app.inputs.images import read_maps
from bids_app.outputs.writer import Writer
from bids_app.simulate.brain import Brain, make_brain
from bids_app.simulate.cohort import Simulation
from bids_app.simulate.signals import autocorrelated

#: The sizes of the participant outputs that are simulated directly.
VOXEL_MM, REGIONS = 3, 300


def described(simulation: Simulation) -> str:
    shape = "x".join(map(str, (*simulation.brain.voxels.grid.shape, simulation.n_volumes)))
    runs = simulation.n_subjects * simulation.n_runs
    return (
        f"{runs} run{'s' * (runs > 1)}, {simulation.voxel_mm:g} mm, {shape}, "
        f"TR {simulation.repetition_time:g} s, {simulation.dtype}"
    )


def bold_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("bids/derivatives/*/sub-*/func/*_bold.nii.gz"))


def one(folder: Path, pattern: str) -> Path:
    """The first file at any depth that matches."""
    return min(folder.rglob(pattern))


def metrics(folder: Path) -> dict[str, Any]:
    return json.loads(one(folder, "*_metrics.json").read_text())


def correlation(first: Array, second: Array) -> float:
    return float(np.corrcoef(np.ravel(first), np.ravel(second))[0, 1])


def worst_match(maps: Array, others: Array) -> float:
    return float(np.abs(correlate_maps(maps, others)).max(axis=1).min())


def recovery(brain: Brain, path: Path) -> float:
    """How well the worst of the planted networks is found in an image of maps."""
    planted = np.array([*brain.networks.values()])
    return worst_match(planted, read_maps(path)[1][:, brain.voxels.index])


def _write_effect_map(root: Path, number: int) -> None:
    """Noise, networks of varying strength, one that follows the group, and a ragged mask."""
    rng, brain = np.random.default_rng(number), make_brain(VOXEL_MM)
    strengths = rng.standard_normal(len(brain.networks))
    strengths[0] += 3 * (number % 2)
    values = strengths @ np.array([*brain.networks.values()]) + rng.normal(size=len(brain.voxels))
    values[brain.voxels.coordinates[:, 2] < rng.normal(-60, 6)] = 0
    writer = Writer(root, {"sub": f"{number:04}", "task": "a"})
    writer.image("statmap", brain.voxels, values, "Simulated.", contrast="a", stat="effect")


def write_region_series(
    root: Path, number: int, coupling: float | None = None, n_regions: int = REGIONS
) -> None:
    """Ten networks, two of which have this ``coupling``; by default, in one group only."""
    coupling = 0.6 * (number % 2) if coupling is None else coupling
    rng = np.random.default_rng(number)
    courses = rng.standard_normal((150, 10))
    courses[:, 1] += coupling * courses[:, 0]
    series = courses[:, np.arange(n_regions) % 10] + rng.standard_normal((len(courses), n_regions))
    table = ResultTable(pd.DataFrame(series.round(3)).add_prefix("region"), "Simulated.")
    Writer(root, {"sub": f"{number:04}", "task": "rest", "seg": "a"}).table("timeseries", table)


def _write_components(root: Path, number: int) -> None:
    """Networks in noise under a ragged mask; one's response to one condition follows the group."""
    rng, brain = np.random.default_rng(number), make_brain(VOXEL_MM)
    volumes, principal, conditions = 60, 45, "abcde"
    inside = brain.voxels.coordinates[:, 2] > rng.normal(-60, 6)
    networks = np.array([*brain.networks.values()], np.float32)[:, inside]

    def images(strengths: Array) -> Array:
        noise = rng.standard_normal((len(strengths), inside.sum()), dtype=np.float32)
        return strengths.astype(np.float32) @ networks + noise / 3

    kept = np.ones(volumes, bool)
    series = images(autocorrelated((volumes, len(networks)), 0.8, rng))
    mixing, bases = reduce_run(series, np.ones_like(series[0]), Design({}, {}, kept), principal)
    strengths = rng.standard_normal((len(conditions), len(networks)))
    strengths[0, 0] += 3 * (number % 2)
    betas = dict(zip(conditions, images(strengths), strict=True))
    writer = Writer(root, {"sub": f"{number:04}", "task": "a"}, {"RepetitionTime": 2.0})
    write_maps(writer, brain.voxels.subset(inside), bases, betas)
    write_courses(writer, mixing, mixing, {}, kept, dict.fromkeys(conditions, 1.0))


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "glm": _write_effect_map,
    "connectivity": write_region_series,
    "ica": _write_components,
}


def write_features(folder: Path, family: str, n_subjects: int, workers: Workers) -> str:
    """Participant outputs in ``features`` and two groups in ``bids``. Returns the size in words."""
    numbers = range(n_subjects)
    list(workers.map(WRITERS[family], folder / "features", numbers))
    table = {"participant_id": [f"sub-{n:04}" for n in numbers], "group": np.array(numbers) % 2}
    (folder / "bids").mkdir()
    pd.DataFrame(table).to_csv(folder / "bids" / "participants.tsv", sep="\t", index=False)
    voxels = f"{len(make_brain(VOXEL_MM).voxels):,} voxels"
    return (
        f"{n_subjects:,} subjects x {f'{REGIONS} regions' if family == 'connectivity' else voxels}"
    )


def group_level(folder: Path, output: str) -> tuple:
    """The command's first words, for the dataset and features in a folder."""
    return folder / "bids", folder / output, "group", "--features-dir", folder / "features"

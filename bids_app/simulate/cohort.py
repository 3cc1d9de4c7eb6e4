"""A raw dataset and fMRIPrep-shaped derivatives, with a planted group difference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.parallel import SERIAL, Workers
from bids_app.features.design import responses
from bids_app.inputs.roots import SIMULATED
from bids_app.outputs.atomic import write_json, write_text
from bids_app.outputs.names import sidecar_of
from bids_app.simulate.brain import NETWORKS, SPACE, Brain, make_brain
from bids_app.simulate.signals import (
    autocorrelated,
    percent_signal,
    simulate_confounds,
    stop_signal_events,
    write_bold,
    write_mask,
)

#: How much subjects differ in a network's response to a condition, in percent signal.
SUBJECT_SPREAD = 0.6


@dataclass(frozen=True)
class Simulation:
    """A cohort to simulate. Group differences are for each step from one group to the next.

    Attributes
    ----------
    effect : float
        Group difference in the response of ``network`` to ``condition``, in between-subject SDs.
    coupling : float
        Group difference in the correlation of the ``coupled`` networks' spontaneous activity.
    motion : float
        Group difference in mean framewise displacement, in millimetres.
    site_effect, site_bias : float
        A gain on the second site's responses, and the chance that site follows group.
    events, confounds : sequence of DataFrame
        Real tables for each subject, in place of simulated ones. Confounds set the run's length.
    """

    n_subjects: int = 20
    n_runs: int = 1
    n_volumes: int = 120
    voxel_mm: float = 8.0
    repetition_time: float = 2.0
    dtype: str = "int16"
    task: str = "stopsignal"
    groups: tuple[str, ...] = ("control", "patient")
    effect: float = 0.0
    network: str = "FrontoParietal"
    condition: str = "successful stop"
    coupling: float = 0.0
    coupled: tuple[str, str] = ("Visual", "DefaultMode")
    motion: float = 0.0
    site_effect: float = 0.1
    site_bias: float = 0.0
    noise: float = 1.0
    spontaneous: float = 0.6
    seed: int = 0
    events: Sequence[pd.DataFrame] = field(default=(), repr=False)
    confounds: Sequence[pd.DataFrame] = field(default=(), repr=False)

    @property
    def brain(self) -> Brain:
        return make_brain(self.voxel_mm)


def participants(simulation: Simulation) -> pd.DataFrame:
    """The table of participants. ``severity`` is each subject's planted response."""
    rng = np.random.default_rng([simulation.seed, 0])
    numbers = np.arange(simulation.n_subjects)
    pair, level = np.divmod(numbers, len(simulation.groups))
    site = np.where(rng.random(len(numbers)) < simulation.site_bias, level > 0, pair % 2)
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{n + 1:0{max(2, len(str(len(numbers))))}}" for n in numbers],
            "group": np.array(simulation.groups)[level],
            "age": rng.integers(20, 60, len(numbers)),
            "sex": rng.choice(["F", "M"], len(numbers)),
            "site": np.array(["north", "south"])[site],
            "pair": pair + 1,
            "severity": (simulation.effect * level + rng.standard_normal(len(numbers))).round(3),
        }
    )


def write_cohort(root: Path, simulation: Simulation, workers: Workers = SERIAL) -> pd.DataFrame:
    """Write the dataset, and return its participants. ``participants.tsv`` is written last."""
    table = participants(simulation)
    description = {"Name": SIMULATED, "BIDSVersion": "1.10.0"}
    write_json(root / "dataset_description.json", description | {"DatasetType": "raw"})
    generator = {"Name": "fMRIPrep", "Description": "Simulated by fmripredict in its layout."}
    write_json(
        root / "derivatives" / "fmriprep" / "dataset_description.json",
        description | {"DatasetType": "derivative", "GeneratedBy": [generator]},
    )
    timing = {"TaskName": simulation.task, "RepetitionTime": simulation.repetition_time}
    write_json(root / f"task-{simulation.task}_bold.json", timing)
    shared = (root, simulation, simulation.brain)
    list(workers.map(_write_subject, shared, list(enumerate(table.to_dict("records")))))
    _write_table(root / "participants.tsv", table)
    return table


def _write_subject(shared: tuple[Path, Simulation, Brain], item: tuple[int, Mapping]) -> None:
    root, simulation, brain = shared
    number, row = item
    subject, level = row["participant_id"], simulation.groups.index(row["group"])
    rng = np.random.default_rng([simulation.seed, 1, number])
    mean_fd = rng.lognormal(np.log(0.12), 0.3) + simulation.motion * level
    for run in range(1, simulation.n_runs + 1):
        name = f"{subject}_task-{simulation.task}"
        if simulation.n_runs > 1:
            name += f"_run-{run}"
        if simulation.confounds:
            confounds = simulation.confounds[number]
        else:
            confounds = simulate_confounds(simulation.n_volumes, mean_fd, rng)
        times = simulation.repetition_time * np.arange(len(confounds))
        courses = _spontaneous(simulation, level, len(times), rng)
        if simulation.task != "rest":
            if simulation.events:
                events = simulation.events[number]
            else:
                events = stop_signal_events(times[-1], rng)
            _write_table(root / subject / "func" / f"{name}_events.tsv", events)
            courses += _evoked(simulation, number, row, events, times)
        by_network = dict(zip(NETWORKS, courses.T, strict=True))
        percent = percent_signal(brain, by_network, confounds, simulation.noise, rng)

        folder = root / "derivatives" / "fmriprep" / subject / "func"
        bold = folder / f"{name}_space-{SPACE}_desc-preproc_bold.nii.gz"
        write_bold(bold, brain, percent, simulation.repetition_time, simulation.dtype)
        timing = {"RepetitionTime": simulation.repetition_time, "SliceTimingCorrected": False}
        write_json(sidecar_of(bold), timing | {"SkullStripped": False})
        write_mask(folder / f"{name}_space-{SPACE}_desc-brain_mask.nii.gz", brain.voxels)
        _write_table(folder / f"{name}_desc-confounds_timeseries.tsv", confounds)


def _spontaneous(
    simulation: Simulation, level: int, length: int, rng: np.random.Generator
) -> Array:
    courses = autocorrelated((length, len(NETWORKS)), 0.5, rng).astype(float)
    first, second = map(NETWORKS.index, simulation.coupled)
    r = min(simulation.coupling * level, 1.0)
    courses[:, second] = r * courses[:, first] + np.sqrt(1 - r**2) * courses[:, second]
    return simulation.spontaneous * courses


def _evoked(
    simulation: Simulation, number: int, row: Mapping, events: pd.DataFrame, times: Array
) -> Array:
    """Each network's evoked response, ``(volumes, networks)``.

    Amplitudes are seeded by the condition's name, so they are the same in every run.
    """
    courses = np.zeros((len(times), len(NETWORKS)))
    gain = 1 + simulation.site_effect * (row["site"] == "south")
    for condition, trials in events.groupby("trial_type"):
        key = list(str(condition).encode())
        amplitudes = np.random.default_rng(key).uniform(0, 2.5, len(NETWORKS))
        subject_rng = np.random.default_rng([simulation.seed, 2, number, *key])
        deviations = subject_rng.normal(size=len(NETWORKS))
        if condition == simulation.condition:
            deviations[NETWORKS.index(simulation.network)] = row["severity"]
        onsets, durations = trials["onset"].to_numpy(), trials["duration"].to_numpy()
        response = responses(onsets, durations, times, "spm")
        courses += np.outer(response.sum(axis=1), gain * (amplitudes + SUBJECT_SPREAD * deviations))
    return courses


def _write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.7g"))

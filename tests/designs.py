"""Simulated studies with relatives, visits and several tasks, as another tool would write them."""

import json

import numpy as np
import pandas as pd

from tests.effect_maps import EMOTION, save

QUICK = ("--repeats", "2", "--permutations", "99")
N_VOXELS = EMOTION.size


def subject(number):
    return f"sub-{number + 1:03}"


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(path, sep="\t", index=False, na_rep="n/a")


def write_people(root, **columns):
    """Write participants.tsv. Returns the dataset and the folder of its features."""
    n = len(next(iter(columns.values())))
    write_table(root / "participants.tsv", {"participant_id": map(subject, range(n)), **columns})
    description = {"Name": "Simulated", "BIDSVersion": "1.10.0"}
    (root / "dataset_description.json").write_text(json.dumps(description))
    return root, root / "features"


def write_sessions(root, **by_column):
    """Each subject's sessions.tsv, from ``column={session: values}``."""
    columns = list(by_column.values())
    for number in range(len(next(iter(columns[0].values())))):
        rows = {
            name: [v[number] for v in by_session.values()] for name, by_session in by_column.items()
        }
        sessions = [f"ses-{label}" for label in columns[0]]
        path = root / subject(number) / f"{subject(number)}_sessions.tsv"
        write_table(path, {"session_id": sessions, **rows})


def _stem(root, number, session, task):
    parts = [subject(number), *([f"ses-{session}"] if session else [])]
    return root.joinpath("features", *parts, "func", "_".join([*parts, f"task-{task}_space-box"]))


def write_maps(root, maps, session="", task="faces", condition="happy", skip=()):
    for number, values in enumerate(maps):
        if number not in skip:
            stem = _stem(root, number, session, task)
            save(
                stem.with_name(f"{stem.name}_contrast-{condition}_stat-effect_statmap.nii"), values
            )


def write_series(root, series, session="", task="rest", numbers=None):
    for number, values in zip(numbers or range(len(series)), series, strict=True):
        stem = _stem(root, number, session, task)
        columns = {f"region{k}": column for k, column in enumerate(values.round(4).T)}
        write_table(stem.with_name(f"{stem.name}_seg-parts_timeseries.tsv"), columns)


def noisy_maps(rng, effects):
    """Noise, and each subject's effect in one cube."""
    return rng.normal(size=(len(effects), N_VOXELS)) + np.outer(effects, EMOTION)


def coupled_series(rng, couplings, regions=8, volumes=120):
    """Noise in which the second region follows the first by each subject's coupling."""
    series = rng.normal(size=(len(couplings), volumes, regions))
    series[..., 1] += np.asarray(couplings)[:, None] * series[..., 0]
    return series


def two_groups(n):
    return np.resize(["control", "patient"], n)


def together(predictions, groups):
    """Whether each of the groups, given by row, lies in one fold of every repeat."""
    return (predictions.groupby(["repeat", groups])["fold"].nunique() == 1).all()

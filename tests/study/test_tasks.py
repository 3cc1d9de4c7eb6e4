"""Fusing several tasks, and every family in every design. All data are simulated."""

import shutil

import numpy as np
import pandas as pd
import pytest

from bids_app.simulate.cohort import Simulation, write_cohort
from tests import every_family
from tests.designs import (
    QUICK,
    coupled_series,
    noisy_maps,
    write_maps,
    write_people,
    write_series,
    write_table,
)
from tests.reports.pages import redraw, words

N = 50


def write_tasks(root, seed=0, rest="rest"):
    """The score is the sum of three traits, each of which one task shows."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(3, N))
    write_maps(root, noisy_maps(rng, 2 * traits[0]), task="faces")
    write_maps(root, 100 * noisy_maps(rng, 2 * traits[1]), task="money", condition="win", skip=[0])
    write_series(root, coupled_series(rng, 0.4 * traits[2]), task=rest)
    return write_people(root, score=traits.sum(axis=0))


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return write_tasks(tmp_path_factory.mktemp("tasks"))


def test_tasks_and_rest_are_fused_saved_and_applied(analyse, tasks, tmp_path):
    options = (*QUICK, "--target", "score", "--task")
    result = analyse(*tasks, *options, "faces", "money", "rest")
    assert list(result.metrics["blocks"]) == [
        "glm:faces happy",
        "glm:money win",
        "connectivity:rest",
    ]
    assert result.metrics["excluded"] == {"sub-001": "no glm:money features"}
    assert result.value("r") > 0.8 > analyse(*tasks, *options, "faces").value("r") + 0.1
    assert "for win in task money" in result.metrics["localisation"]["in_words"]
    new = write_tasks(tmp_path / "new", seed=1, rest="resting")
    write_series(new[0], coupled_series(np.random.default_rng(0), np.zeros(N)), task="faces")
    applied = analyse(*new, "--apply", result.folder, "--rename", "resting=rest")
    assert applied.value("r", "test") > 0.8
    assert redraw(result.folder.parents[1], "group") == 0
    methods = words(result.folder / "methods/CITATION.html")
    assert "tasks faces, money and rest" in methods
    assert "happy in task faces, win in task money and connectivity in task rest" in methods


def test_conditions_are_looked_for_in_each_task(analyse, command, tasks, tmp_path):
    options = (
        *QUICK,
        "--target",
        "score",
        "--task",
        "faces",
        "money",
        "--conditions",
        "happy",
        "win",
    )
    assert len(analyse(*tasks, *options).metrics["blocks"]) == 2
    given = ("--features-dir", tasks[1], *options, "loss")
    assert "loss" in command(tasks[0], tmp_path / "o", "group", *given, expect=64).err


def test_tasks_are_not_fused_unasked(command, tasks, tmp_path):
    options = ("--features-dir", tasks[1], "--target", "score")
    assert "several to fuse" in command(tasks[0], tmp_path / "o", "group", *options, expect=64).err


def _copy_renamed(source, root, session):
    """Copy a dataset's subjects into another, as one session."""
    for path in (path for path in source.rglob("*") if path.is_file()):
        name = str(path.relative_to(source))
        if "/func/" in name:
            name = name.replace("/func/", f"/ses-{session}/func/").replace(
                "_task-", f"_ses-{session}_task-"
            )
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / name)


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    """Two visits with two tasks each, and every family's features."""
    root = tmp_path_factory.mktemp("designs")
    for seed, (session, task) in enumerate(
        (s, t) for s in ("pre", "post") for t in ("stopa", "stopb")
    ):
        simulation = Simulation(n_subjects=12, voxel_mm=14, effect=6.0, seed=seed, task=task)
        write_cohort(root / str(seed), simulation)
        _copy_renamed(root / str(seed), root / "bids", session)
    scores = {"pre": np.arange(12.0), "post": np.arange(12.0) ** 1.5 % 7}
    rows = [(f"sub-{n + 1:02}", label, v) for label in scores for n, v in enumerate(scores[label])]
    table = pd.DataFrame(rows, columns=["participant_id", "session_id", "score"])
    write_table(root / "bids/phenotype/scores.tsv", table)
    every_family.extract(root / "bids", root / "out", every_family.write_atlas(root, simulation))
    return root / "bids", root / "out"


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name in every_family.FAMILIES if name != "trials"])
@pytest.mark.parametrize(
    "design",
    [
        ("--task", "stopa", "--sessions", "separate", "--target", "score"),
        (
            "--task",
            "stopa",
            "--sessions",
            "change",
            "--session-label",
            "pre",
            "post",
            "--target",
            "score@post - score@pre",
        ),
        ("--task", "stopa", "stopb", "--session-label", "pre", "--predictors", "score@post", "age"),
    ],
    ids=["separate", "change", "tasks and table"],
)
def test_every_family_in_every_design_is_applied_as_it_was_tested(
    analyse, command, extracted, tmp_path, family, design
):
    quick = ("--repeats", "1", "--folds", "3", "--permutations", "0", "--ica-components", "4")
    result = analyse(*extracted, "--features", family, *design, *quick, "--test-fraction", "0.25")
    tested = result.table("predictions").query("split == 'test'")
    labels = tested["participant_id"].unique()
    options = ("--apply", result.folder, "--participant-label", *labels, "--skip-bids-validation")
    command(extracted[0], tmp_path / "new", "participant", *options)
    command(
        extracted[0], tmp_path / "new", "group", *options, "--name", "again", "--permutations", "0"
    )
    applied = type(result)(tmp_path / "new/group/again").table("predictions")
    np.testing.assert_allclose(applied["score"], tested["score"], rtol=1e-2, atol=1e-2)
    assert redraw(result.folder.parents[1], "group") == redraw(tmp_path / "new", "group") == 0

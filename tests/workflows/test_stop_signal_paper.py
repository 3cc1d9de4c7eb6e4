"""The recipe at its paper's size: simulated images over the real events of ds000030."""

import pandas as pd
import pytest

from bids_app.simulate.cohort import Simulation, write_cohort
from tests.support import Analysis

RECIPE = ("--recipe", "stop-signal-ica")
pytestmark = pytest.mark.slow


def run_recipe(data, command, root, effect):
    paths = sorted(data.glob("openneuro/ds000030/sub-1*/func/*stopsignal_events.tsv"))[:65]
    # The simulator plants a response for each trial_type.
    events = [pd.read_table(p).assign(trial_type=lambda t: t["TrialOutcome"]) for p in paths]
    simulation = Simulation(
        n_subjects=65, n_volumes=184, effect=effect, condition="SuccessfulStop", events=events
    )
    write_cohort(root / "bids", simulation)
    for level in ("participant", "group"):
        result = command(
            root / "bids", root / "out", level, *RECIPE, "--site", "site", "--name", "a"
        )
    print(result.out)
    return Analysis(root / "out" / "group" / "a")


def test_the_planted_network_and_condition_are_chosen_most_often(data, command, tmp_path):
    result = run_recipe(data, command, tmp_path, effect=3.0)
    best = result.table("selection").iloc[0]
    assert best["variable"].endswith("FrontoParietal x stopSuccess")
    assert best["share"] == best["first_share"] == 1
    assert result.metrics["cv"]["auc"]["p"] < 0.01


def test_without_an_effect_only_the_papers_estimate_is_high(data, command, tmp_path):
    result = run_recipe(data, command, tmp_path, effect=0.0)
    for name in ("balanced_accuracy", "auc"):
        low, high = result.metrics["cv"][name]["ci"]
        assert low < 0.5 < high
        assert result.table("null")[name][1:].mean() == pytest.approx(0.5, abs=0.05)
    assert result.metrics["optimistic"]["balanced_accuracy"]["permuted_mean"] > 0.7

"""The Gaussian process designs through the command, on simulated maps and on real ones."""

import numpy as np
import pytest
from scipy.stats import f_oneway
from statsmodels.stats.multitest import multipletests

from tests.effect_maps import EMOTION, GROUPS, ILLNESS, save, write_maps
from tests.support import edit_table, volume

CONDITION_GP = ("--recipe", "condition-gp", "--decode", "neutral", "happy", "--target", "group")
TWO_GROUPS = ("--model", "gp", "--classes", "control", "bipolar", "--repeats", "1")


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    return write_maps(tmp_path_factory.mktemp("graded"), (2.0, 1.1, 0.3))


@pytest.fixture(scope="module")
def ill(tmp_path_factory):
    return write_maps(tmp_path_factory.mktemp("ill"), (1, 1, 1), size=12, illness=3.0)


@pytest.fixture
def small(tmp_path):
    return write_maps(tmp_path / "small", (3, 3, 0), size=6)


def test_left_and_right_clicks_are_decoded_with_useful_probabilities(analyse, data):
    options = ("--recipe", "condition-gp", "--decode", "left", "right")
    cv = analyse(data / "localizer", data / "localizer/derivatives/maps", *options).metrics["cv"]
    assert cv["accuracy"]["value"] >= 0.75 and cv["accuracy"]["p"] < 0.01
    assert cv["brier"]["value"] < 0.18


def test_the_planted_order_of_groups_comes_back(analyse, graded):
    counts = ("--permutations", "99", "--group-permutations", "29")
    result = analyse(*graded, *CONDITION_GP, "--covariates", "medication", *counts)
    metrics, predictions = result.metrics, result.table("predictions")
    overall = metrics["comparison"]["overall"]
    high, middle, low = (overall["means"][name] for name in GROUPS)
    assert high > middle + 0.1 > low + 0.2 and overall["p"] < 0.05
    assert all(pair["p"] < 0.05 for pair in overall["pairs"])
    accuracy = result.table("accuracy").set_index("group")
    assert accuracy["p"]["control"] == 0.01 and accuracy["p"]["bipolar"] > 0.05
    happy = predictions[predictions["observed"] == "happy"].groupby("group")["probability"]
    test = metrics["comparison"]["conditions"]["happy"]
    assert test["anova"]["p"] == pytest.approx(f_oneway(*(p for _, p in happy)).pvalue, rel=1e-4)
    for name, own in happy:
        assert accuracy["true_positive_rate"][name] == pytest.approx((own > 0.5).mean())
        assert metrics["groups"][name]["n_subjects"] == 18
        assert (result.folder / f"model-{name}" / "model.json").is_file()

    found = volume(result.folder, "*GroupControl_stat-logp*.gz") > -np.log10(0.05)
    assert found[EMOTION > 0].sum() >= 5 and not found[EMOTION == 0].any()
    weights = volume(result.folder, "*GroupControl_stat-weight_*.gz")
    shown = volume(result.folder, "*GroupControl_stat-weightThresholded*.gz")
    np.testing.assert_array_equal(shown != 0, np.abs(weights) > 0.3 * np.abs(weights).max())
    assert np.corrcoef(volume(result.folder, "*GroupControl_stat-gmap*.gz"), EMOTION)[0, 1] > 0.5
    largest = result.table("clusters").query("group == 'control'").iloc[0]
    assert largest["sign"] == 1 and 27 <= largest["voxels"] < 40
    assert all(3 <= largest[axis] <= 9 for axis in "xyz")


def test_a_group_scores_as_it_does_alone_with_any_model(analyse, small):
    options = ("--decode", "neutral", "happy", "--repeats", "2", "--permutations", "5")
    together = analyse(*small, *options, "--target", "group")
    alone = analyse(*small, *options, "--include", "group=unipolar")
    own = together.table("predictions").query("group == 'unipolar'")
    np.testing.assert_allclose(own["probability"], alone.table("predictions")["probability"], 1e-5)
    assert together.metrics["groups"]["unipolar"]["cv"]["auc"] == alone.metrics["cv"]["auc"]


def test_a_saved_model_repeats_its_test_set_probabilities(analyse, small):
    trained = analyse(*small, *CONDITION_GP, "--test-fraction", "0.3", "--permutations", "0")
    tested = trained.table("predictions").query("group == 'control' and split == 'test'")
    labels = tested["participant_id"].unique()
    model = trained.folder / "model-control"
    applied = analyse(*small, "--apply", model, "--participant-label", *labels)
    np.testing.assert_allclose(
        applied.table("predictions")["probability"], tested["probability"], 1e-4
    )


def test_only_the_ill_group_is_told_apart_and_only_on_its_condition(analyse, ill):
    tests = analyse(*ill, "--recipe", "group-gp", "--permutations", "199").table("tests")
    planted = (tests["condition"] == "happy") & tests[["negative", "positive"]].eq("bipolar").any(
        axis=1
    )
    assert len(tests) == 6 and ((tests["p_corrected"] <= 0.05) == planted).all()
    np.testing.assert_allclose(
        tests["p_corrected"], multipletests(tests["p"], method="holm")[1], 1e-6
    )


def test_subjects_without_a_partner_are_named(analyse, command, small, tmp_path):
    edit_table(small[0] / "participants.tsv", lambda table: table.drop(index=2))
    options = ("--recipe", "group-gp", "--conditions", "happy", "--permutations", "0")
    result = analyse(*small, *options)
    unmatched = {tuple(test["classes"]): test["unmatched"] for test in result.metrics["tests"]}
    assert unmatched == {
        ("control", "bipolar"): ["sub-01"],
        ("control", "unipolar"): [],
        ("bipolar", "unipolar"): ["sub-02"],
    }
    assert set(result.table("predictions").groupby(["groups", "fold"]).size()) == {2}
    matched = analyse(*small, *options, "--match", "age", "--caliper", "age=50")
    spare = matched.table("predictions").query("split == 'test' and groups == 'control vs bipolar'")
    assert matched.metrics["tests"][0]["unmatched"] == spare["participant_id"].tolist() != []
    edit_table(small[0] / "participants.tsv", lambda table: table.drop(columns="pair"))
    call = command(
        small[0], tmp_path / "o", "group", "--features-dir", small[1], *options, expect=64
    )
    assert "--match" in call.err


@pytest.mark.parametrize(
    "design",
    [("--recipe", "condition-gp", "--decode", "neutral", "happy"), ("--recipe", "group-gp")],
)
def test_a_number_cannot_name_groups(command, small, tmp_path, design):
    options = ("--features-dir", small[1], *design, "--target", "medication")
    assert "is a number" in command(small[0], tmp_path / "o", "group", *options, expect=64).err


def test_the_informative_condition_and_region_get_the_weight(analyse, ill, tmp_path):
    atlas = save(tmp_path / "parts.nii.gz", np.where(ILLNESS, 9, 1 + np.arange(800) // 100))
    result = analyse(*ill, *TWO_GROUPS, "--gp-regions", "--atlas", atlas, "--permutations", "0")
    assert result.metrics["gp"]["kernel_weights"]["glm happy"] > 0.8
    adds = result.table("contributions").set_index("kernel")
    assert adds["alone"]["glm happy"] > 0.9 and adds["added"]["glm happy"] > 0.2
    assert result.table("regions")["kernel"][0] == "glm happy: 9"
    assert result.metrics["regions"]["cv"]["accuracy"]["value"] > 0.9
    for table in ("clusters", "regionWeights"):
        assert result.table(table).query("map == 'glm happy'")["region"].iloc[0] == 9


def test_a_number_gets_intervals(analyse, ill):
    result = analyse(
        *ill, "--model", "gp", "--target", "age", "--repeats", "1", "--permutations", "0"
    )
    rows = result.table("predictions")
    share = rows["observed"].between(rows["lower"], rows["upper"]).mean()
    assert result.metrics["interval_coverage"] == pytest.approx(share) and share > 0.85


def test_ranked_voxels_and_three_classes(analyse, ill):
    options = ("--model", "gp", "--repeats", "1", "--permutations", "9")
    for more in ((), ("--top-k", "20")):
        confusion = analyse(*ill, *options, *more).table("confusion").set_index("observed")
        assert confusion["correct"]["bipolar"] > 0.9

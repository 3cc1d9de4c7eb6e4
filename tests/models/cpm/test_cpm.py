"""CPM against a plain implementation, planted edges and noise. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_app.models.cpm.solver import chance_correlation, critical_correlation
from bids_app.validation.evaluation import cross_validate, evaluate_part
from tests.designs import coupled_series, noisy_maps, write_maps, write_people, write_series
from tests.reports.pages import redraw, words
from tests.support import array_problem

N = 60
CPM = ("--model", "cpm", "--repeats", "1", "--permutations", "19")


def plain_cpm(x, y, train, test, threshold, signs=(1, -1), covariate=None):
    """The published protocol, edge by edge: the training rows' fit and the test rows'."""
    design = np.column_stack([np.ones(len(y)), *([] if covariate is None else [covariate])])
    x, residual = (v - design @ np.linalg.lstsq(design[train], v[train])[0] for v in (x, y))
    r = np.array([np.corrcoef(edge, residual[train])[0, 1] for edge in x[train].T])
    dof = len(train) - design.shape[1] - 1
    p = 2 * stats.t.sf(np.abs(r) * np.sqrt(dof / (1 - r**2)), dof)
    sums = [x[:, (p < threshold) & (sign * r > 0)].sum(axis=1) for sign in signs]
    strengths = np.column_stack([np.ones(len(y)), *sums])
    predicted = strengths @ np.linalg.lstsq(strengths[train], y[train])[0]
    return predicted[train], predicted[test]


def planted(rng, y, width=200):
    x = rng.normal(size=(len(y), width)) + 0.3 * rng.normal(size=(len(y), 1))
    x[:, :10] += np.outer(y, np.resize([0.5, -0.5], 10))
    return x


@pytest.mark.parametrize("adjusted", [False, True])
def test_each_network_predicts_a_number_as_the_published_protocol_does(adjusted):
    rng = np.random.default_rng(0)
    age = rng.normal(size=N)
    y = 10 + rng.normal(size=N) + age
    x, options = planted(rng, y), {"covariates": ["age"]} if adjusted else {}
    table = {"covariate:age": age} if adjusted else {}
    problem = array_problem(x, y, table, model="cpm", cpm_threshold=0.05, repeats=1, **options)
    cv = cross_validate(problem, 0)
    for split, ours, model in zip(cv.splits, cv.predictions, cv.models, strict=True):
        known, fit = y[split.train], model.learner
        for signs, prediction, part in (
            ((1, -1), ours, fit),
            ((1,), ours.parts["positive"], fit.parts["positive"]),
            ((-1,), ours.parts["negative"], fit.parts["negative"]),
        ):
            rows = split.train, split.test
            fitted, theirs = plain_cpm(x, y, *rows, 0.05, signs, age if adjusted else None)
            deviation = theirs - known.mean()
            expected = known.mean() + part.params["shrinkage"] * deviation
            np.testing.assert_allclose(prediction.scores[:, 0], expected, atol=1e-4)
            score = deviation * known.std() / fitted.std()
            np.testing.assert_allclose(prediction.columns["score"], score, atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_scores_are_the_protocol_on_each_indicator(n_classes):
    labels = np.arange(N) % n_classes
    x = planted(np.random.default_rng(0), 2.0 * labels)
    cv = cross_validate(array_problem(x, labels, model="cpm", cpm_threshold=0.1, repeats=1), 0)
    for split, ours in zip(cv.splits, cv.predictions, strict=True):
        for k in range(n_classes):
            theirs = plain_cpm(x, 1.0 * (labels == k), split.train, split.test, 0.1)[1]
            assert np.corrcoef(ours.scores[:, k], theirs)[0, 1] == pytest.approx(1)


def test_permuted_numbers_score_as_single_fits(monkeypatch):
    monkeypatch.setattr("bids_app.models.cpm.learner.VALUES_AT_ONCE", 400)
    rng = np.random.default_rng(0)
    y = rng.normal(size=N)
    problem = array_problem(planted(rng, y), y, model="cpm")
    learner, split = problem.pipeline.learner, problem.splits[0]
    _, train, test = problem.prepare(split)
    permuted = problem.permuted_labels(range(7))[:, split.train]
    singly = [learner.predict(learner.fit(train, labels), test).scores for labels in permuted]
    np.testing.assert_allclose(learner.score_permutations(train, permuted, test), singly, atol=1e-5)


def test_what_chance_selects_is_as_in_simulation():
    x, y = np.random.default_rng(0).normal(size=(2, 100_000, 12))
    r, p = stats.pearsonr(x, y, axis=1)
    critical = critical_correlation(0.05, 10)
    assert ((np.abs(r) > critical) == (p < 0.05)).all()
    assert chance_correlation(critical, 10) == pytest.approx(np.mean(r * (r > critical)), rel=0.05)


def test_noise_is_at_chance():
    rng, found = np.random.default_rng(0), []
    for _ in range(25):
        problem = array_problem(
            rng.normal(size=(N, 1000)), rng.normal(size=N), model="cpm", repeats=1
        )
        cv = cross_validate(problem, 0)
        alone = evaluate_part(problem, cv, "positive").metrics
        found.append([m[name].value for m in (cv.metrics, alone) for name in ("r", "r2")])
    assert np.abs(np.mean(found, axis=0)).max() < 0.06


@pytest.mark.parametrize("effect", [0, 1.5])
def test_the_boundary_does_not_favour_the_larger_class(effect):
    rng, labels, gaps = np.random.default_rng(0), (np.arange(100) % 4 == 0).astype(int), []
    for _ in range(5):
        problem = array_problem(planted(rng, effect * labels, 3000), labels, model="cpm", repeats=1)
        metrics = cross_validate(problem, 0).metrics
        gaps.append(metrics["specificity"].value - metrics["sensitivity"].value)
    assert abs(np.mean(gaps)) < 0.2


@pytest.mark.parametrize("rows", [3, 20])
def test_without_an_edge_the_training_mean_is_predicted(rows):
    y = np.arange(rows, dtype=float)
    x = np.column_stack([np.ones(rows), np.random.default_rng(0).normal(size=rows)])
    cv = cross_validate(array_problem(x, y, model="cpm", cpm_threshold=1e-9, repeats=1), 5)
    assert cv.metrics["r"].value == cv.metrics["r2"].value == 0


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The edge of regions 0 and 1 rises with the score, and that of 2 and 3 falls."""
    root, rng = tmp_path_factory.mktemp("cpm"), np.random.default_rng(0)
    score = rng.normal(size=N)
    series = coupled_series(rng, 0.2 * score)
    series[..., 3] -= 0.2 * score[:, None] * series[..., 2]
    write_series(root, series)
    write_maps(root, noisy_maps(rng, score), task="rest")
    stage = np.array(["a", "b", "c"])[np.digitize(score, [-0.4, 0.4])]
    return write_people(root, score=score, stage=stage, batch=np.resize([*"aaab"], N))


def test_planted_networks_are_found_reported_and_applied(analyse, study):
    options = ("--target", "score", "--test-set", "batch=b", "--cpm-threshold", "1e-4", "0.001")
    result = analyse(*study, *CPM, *options)
    assert list(result.metrics["blocks"]) == ["connectivity"] and result.value("r") > 0.85
    assert result.table("cpmEdges").to_numpy().tolist() == [
        ["positive", "region0", "region1", 1, 1],
        ["negative", "region2", "region3", 1, 1],
    ]
    assert result.table("cpmNodes")["negative_degree"].tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    selection = pd.read_table(next(result.folder.glob("*stat-selection*.tsv")), index_col=0)
    assert (selection.loc["region1", "region0"], selection.loc["region2", "region3"]) == (1, -1)
    r = result.table("cpmNetworks").query("metric == 'r'").set_index(["split", "network"])["value"]
    assert len(r) == 6 and r.min() > 0.7 and r["cv", "combined"] == pytest.approx(result.value("r"))
    applied = analyse(*study, "--apply", result.folder, "--include", "batch=b")
    assert applied.value("r", "test") == pytest.approx(r["test", "combined"], abs=1e-5)
    assert redraw(result.folder.parents[1], "group") == 0
    page = words(next(result.folder.glob("*report.html")))
    for text in ("The positive and negative networks", "Shen et al", "were Fisher-transformed"):
        assert text in page


def test_each_of_three_classes_has_its_networks(analyse, study):
    result = analyse(*study, *CPM, "--target", "stage", "--connectivity-kind", "tangent")
    edges = result.table("cpmEdges").query("region_1 == 'region0' and region_2 == 'region1'")
    assert dict(zip(edges["class"], edges["network"], strict=True)) == {
        "a": "negative",
        "c": "positive",
    }
    assert '"tangent"' in next(result.folder.glob("*_settings.json")).read_text()


def test_folds_without_an_edge_are_told(analyse, study):
    result = analyse(*study, *CPM, "--target", "batch", "--cpm-threshold", "1e-12")
    assert result.value("auc") == 0.5 and result.metrics["cpm"]["folds_without_edges"] == 5
    assert set(result.table("cpmNetworks")["network"]) == {"combined"}
    assert "The final model has no edge" in " ".join(result.metrics["warnings"])
    assert redraw(result.folder.parents[1], "group") == 0
    assert "No feature passed" in words(next(result.folder.glob("*report.html")))


@pytest.mark.parametrize("option", [("--top-k", "5"), ("--cpm-threshold", "5")])
def test_what_cannot_choose_edges_is_refused(command, study, tmp_path, option):
    given = ("--features-dir", study[1], "--target", "score", *CPM, *option)
    assert "--cpm-threshold" in command(study[0], tmp_path, "group", *given, expect=64).err

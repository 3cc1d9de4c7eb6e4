from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import binomtest, pearsonr, spearmanr
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bids_app.core.columns import Edges
from bids_app.core.samples import Block, Target
from bids_app.models.calibration import fit_calibration_slope
from bids_app.settings.model import Settings
from bids_app.validation.assembly import build_pipeline
from bids_app.validation.audit import solver
from bids_app.validation.audit.confounders import motion_in_edges
from bids_app.validation.audit.solver import partial_confounder_p, predict_from_confounders
from bids_app.validation.evaluation import cross_validate
from bids_app.validation.intervals import SHARED_TRAINING, bootstrap_metrics, compare_scores
from bids_app.validation.metrics import Scores, compute_metrics
from bids_app.validation.splits import ResamplingPlan
from tests.support import array_problem

CLASSES, NUMBER = Target("y", ("a", "b")), Target("y")


def test_confounders_alone_score_as_scikit_learn_does():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3 // 2
    x = rng.normal(size=(300, 2)) + labels[:, None]
    splits, named = ResamplingPlan().splits({"unit": np.arange(300)}), {"a": x[:, 0], "b": x[:, 1]}
    train, test = splits[0].train, splits[0].test
    jointly, _, (first, _) = predict_from_confounders(CLASSES, labels, named, splits)
    x = np.hstack([x, np.abs(x - np.median(x, axis=0))])
    for ours, own in ((jointly, x), (first, x[:, ::2])):
        theirs = LinearDiscriminantAnalysis(priors=[0.5, 0.5]).fit(own[train], labels[train])
        odds = theirs.decision_function(own[test])
        np.testing.assert_allclose(np.diff(ours.values[0, test])[:, 0], odds, rtol=0.03, atol=0.01)
    y = x[:, :2].sum(axis=1) + rng.normal(size=300)
    theirs = make_pipeline(StandardScaler(), Ridge(1)).fit(x[train], y[train]).predict(x[test])
    np.testing.assert_allclose(
        predict_from_confounders(NUMBER, y, named, splits).joint.values[0, test, 0], theirs
    )


@pytest.mark.parametrize("target", [CLASSES, NUMBER])
@pytest.mark.parametrize("categorical", [False, True])
def test_the_partial_test_finds_a_path_of_its_own_and_no_other(monkeypatch, target, categorical):
    monkeypatch.setattr(solver, "PERMUTATIONS", 19)
    rng = np.random.default_rng(0)

    def rejects(path):
        y = rng.normal(size=60) if target.numeric else np.arange(60) % 2
        confounder = np.tanh(2 * y) + 0.7 * rng.normal(size=60)
        confounder = np.digitize(confounder, [0, 1]) if categorical else confounder
        scores = 2 * np.tanh(y) + path * confounder + rng.normal(size=60)
        confounder = confounder.astype(str) if categorical else confounder
        return partial_confounder_p(target, y, scores[:, None], confounder, rng) <= 0.05

    assert binomtest(sum(rejects(0) for _ in range(100)), 100, 0.05, "greater").pvalue > 0.05
    assert sum(rejects(1.5) for _ in range(10)) >= 9


def test_motion_in_edges_matches_scipy_with_gaps():
    rng = np.random.default_rng(0)
    motion, edges = rng.random(40), Edges(tuple("abcdef"), rng.normal(size=(6, 3)))
    values = rng.normal(size=(40, 6, 6)) + 2 * motion[:, None, None] * rng.random((6, 6))
    values[3, 0], motion[7] = np.nan, np.nan
    columns = values[:, *edges.pairs].T
    tests = [pearsonr(c[ok], motion[ok]) for c in columns for ok in [np.isfinite(c + motion)]]
    r, p = np.array(tests).T
    lengths = np.linalg.norm(np.subtract(*edges.coordinates[np.array(edges.pairs)]), axis=1)
    assert motion_in_edges(Block("c", values, edges, "covariance"), motion) == pytest.approx(
        {
            "median_absolute_r": np.median(np.abs(r)),
            "share_significant": np.mean(p < 0.05),
            "distance_r": spearmanr(lengths, r)[0],
        }
    )


def test_equally_good_analyses_seldom_differ_and_unequal_ones_do():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2

    def p(*effects):
        features = [rng.normal(size=(40, 20)) + effect * labels[:, None] for effect in effects]
        repeats = [cross_validate(array_problem(x, labels, repeats=1), 0).scores for x in features]
        return compare_scores(CLASSES, labels, *repeats, np.arange(40), SHARED_TRAINING, 0).p

    for effect in (0, 0.3):
        rejected = sum(p(effect, effect) <= 0.05 for _ in range(40))
        assert binomtest(rejected, 40, 0.05, "greater").pvalue > 0.05
    assert p(1, 0) < 0.05


@pytest.mark.parametrize("model", ["ridge", "svm"])
@pytest.mark.parametrize(
    "removal", [{"covariates": ["sex"]}, {"site": "sex", "harmonize": "combat"}]
)
def test_a_balanced_covariate_does_not_make_noise_look_certain(model, removal):
    """Residuals sum to zero in each sex, which tells a careless inner loop the held-out label."""
    labels, groups = np.arange(24) % 2, np.arange(24) // 2 % 2
    column = {"site" if "site" in removal else "covariate:sex": np.array(["F", "M"])[groups]}

    def confidence(seed, offset, table, **options):
        rng = np.random.default_rng(seed)
        x, unseen = offset * rng.normal(size=(2, 500))[groups] + rng.normal(size=(2, 24, 500))
        problem = array_problem(x, labels, table, model=model, **options)
        final, _ = problem.pipeline.fit(problem.samples, labels)
        prediction = problem.pipeline.predict(final, array_problem(unseen, labels, table).samples)
        return prediction.probabilities.max(axis=1).mean()

    gaps = [confidence(seed, 2, column, **removal) - confidence(seed, 0, {}) for seed in range(12)]
    assert np.mean(gaps) < 0.03


@pytest.mark.parametrize(("n_classes", "effect"), [(2, 1), (2, 20), (4, 1), (4, 20), (8, 5)])
def test_the_slope_minimises_the_log_loss(n_classes, effect):
    members = np.tile(np.eye(n_classes), (10, 1))
    scores = np.random.default_rng(0).normal(size=members.shape) + effect * members
    targets = (10 * members + 1) / (10 + n_classes)
    best = minimize_scalar(
        lambda slope: -(targets * np.log(softmax(slope * scores, axis=-1))).sum(), bounds=(0, 10)
    )
    assert fit_calibration_slope(scores, members.argmax(axis=1)) == pytest.approx(best.x, rel=1e-3)


def test_ridge_gives_the_weight_to_the_family_with_the_signal():
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    signal = array_problem(rng.normal(size=(80, 5)) + labels[:, None], labels, repeats=1)
    noise = array_problem(rng.normal(size=(80, 5)), labels).samples.blocks["glm"]
    blocks = {"noise": replace(noise, family="noise"), **signal.samples.blocks}
    pipeline = build_pipeline(Settings(), signal.pipeline.learner, blocks, {"glm": [], "noise": []})
    final, rows = pipeline.fit(replace(signal.samples, blocks=blocks), labels)
    assert final.learner.params["families"]["glm"] > 0.9
    learner, permuted_labels = pipeline.learner, signal.permuted_labels(range(6))
    singly = [learner.predict(learner.fit(rows, one), rows).scores for one in permuted_labels]
    np.testing.assert_allclose(
        learner.score_permutations(rows, permuted_labels, rows), singly, atol=1e-3
    )


def test_runs_of_subjects_who_differ_give_the_subjects_interval():
    rows = np.arange(160)
    labels, subjects = rows % 2, rows // 20
    score = np.where(subjects % 4, 1.0, -1.0) * (labels - 0.5)
    repeats, runs = Scores(np.c_[-score, score][None]), {"unit": rows // 2}
    narrow, wide, expected = (
        bootstrap_metrics(CLASSES, labels, repeats, table, 1, 0)["accuracy"].ci
        for table in (runs, runs | {"participant_id": subjects}, {"unit": subjects})
    )
    assert wide == expected and np.ptp(wide) > 2 * np.ptp(narrow)


@pytest.mark.parametrize("options", [{"model": "svm", "svm_c": [1e-4, 1]}, {"model": "ridge"}])
def test_inner_folds_keep_a_unit_together(options):
    """Each unit is two copies of a row of noise. Split, one copy would give the other away."""
    rng, units = np.random.default_rng(0), np.arange(80) // 2
    x, labels = rng.normal(size=(40, 300))[units], units % 2
    problem = array_problem(x, labels, {"unit": units}, **options)
    final, _ = problem.pipeline.fit(problem.samples, labels)
    unseen = array_problem(rng.normal(size=x.shape), labels).samples
    split = array_problem(x, labels, **options)
    leaky, _ = split.pipeline.fit(split.samples, labels)
    honest, fooled = (
        np.abs(problem.pipeline.predict(one, unseen).probabilities - 0.5).mean()
        for one in (final, leaky)
    )
    assert honest < 0.1 < fooled


def test_several_classes_are_scored_as_scikit_learn_scores_them():
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 200, p=[0.1, 0.2, 0.3, 0.4])
    scores = rng.normal(size=(200, 4)) + np.eye(4)[labels]
    ours = compute_metrics(Target("y", tuple("abcd")), labels[None], Scores(scores[None]))
    for name, theirs in (
        ("accuracy", accuracy_score),
        ("balanced_accuracy", balanced_accuracy_score),
    ):
        assert ours[name][0] == pytest.approx(theirs(labels, scores.argmax(axis=1)))


def test_a_pair_that_spans_sites_keeps_its_labels():
    table = {"pair": np.arange(8) // 2, "site": np.array(list("aaaaabab"))}
    table["unit"] = table["pair"]
    permuted = ResamplingPlan(permute_within="pair").permuted_labels(
        table, np.arange(8) % 2, range(1, 30)
    )
    assert (permuted.std(axis=0) > 0).tolist() == [True] * 4 + [False] * 4

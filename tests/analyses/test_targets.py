"""Many targets in one call, on simulated region time series with simulated columns."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import KernelCenterer

from benchmarks.cohorts import write_region_series
from bids_app import registry
from bids_app.analyses.targets.findings import model_folders
from bids_app.analyses.targets.folds import SharedFolds, TargetProblem, _Refitted, permute_targets
from bids_app.cli import main
from bids_app.core.parallel import SERIAL
from bids_app.core.samples import Samples, Target
from bids_app.models.ridge import solver, subsets
from bids_app.models.ridge.kernel import Kernel
from bids_app.simulate.cohort import Simulation, write_cohort
from bids_app.validation.evaluation import evaluate_folds
from bids_app.validation.splits import Split
from tests.every_family import FAMILIES, extract, write_atlas
from tests.support import Analysis, array_problem, edit_table

N = 60
QUICK = ("--repeats", "2", "--permutations", "39")
FIGURES = ["value", "ci_low", "ci_high"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """``signal``, ``patchy``, ``group`` and ``aged`` follow a trait that the brain shows."""
    root, rng = tmp_path_factory.mktemp("targets"), np.random.default_rng(0)
    trait = rng.normal(size=N)
    for number, coupling in enumerate(trait):
        write_region_series(root / "features", number, 0.8 * coupling, 12)

    def noise(missing=0.0):
        return np.where(rng.random(N) < missing, np.nan, rng.normal(size=N))

    table = {
        "participant_id": [f"sub-{number:04}" for number in range(N)],
        "signal": trait + noise() / 2,
        "patchy": trait + noise(0.2) / 2,
        "group": np.where(trait + noise() / 4 > 0, "patient", "control"),
        "status": np.where(np.isnan(noise(0.2)), None, np.where(trait > 0, "ill", "healthy")),
        **{f"noise{number}": noise(0.15) for number in range(40)},
        "age": 40 + 5 * noise(),
        "sex": rng.choice(["F", "M"], N),
        "place": np.resize(["a", "b", "c"], N),
        "kin": np.arange(N) // 2,
        "release": np.where(np.arange(N) % 4, "first", "second"),
        "drive": trait + noise() / 4,
        "record_id": 1000 + rng.permutation(N),
        "comment": [f"note {number}" for number in range(N)],
        "constant": 1,
        "rare": np.where(np.arange(N) < 4, noise(), np.nan),
    }
    (root / "bids").mkdir()
    path = root / "bids/participants.tsv"
    pd.DataFrame(table).to_csv(path, sep="\t", index=False, na_rep="n/a", float_format="%.4f")
    return root / "bids", root / "features"


def targets(analysis):
    return analysis.table("targets").set_index("target")


def test_one_true_target_among_many_is_found_and_reported(dataset, tmp_path, capsys):
    options = ("--features-dir", dataset[1], "--name", "m", "--nprocs", "1", "--repeats", "2")
    assert main([dataset[0], tmp_path, "group", *options, "--target", "patchy", "noise*"]) == 0
    printed, analysis = capsys.readouterr().out, Analysis(tmp_path / "group/m")
    table = targets(analysis)
    assert list(table)[:7] == ["n_subjects", "metric", *FIGURES, "p", "p_fdr"]
    assert list(table.index[table["p_fdr"] <= 0.05]) == ["patchy"]
    assert "1 of 41 targets beat chance" in printed and len(printed.splitlines()) < 12
    counts = [t["cv"]["permutations"] for t in analysis.metrics["many_targets"]["targets"].values()]
    assert counts[0] == 50 * 41 and np.median(counts) < 200

    rows = analysis.table("predictions").query("target == 'patchy'")
    r = [np.corrcoef(part["score"], part["observed"])[0, 1] for _, part in rows.groupby("repeat")]
    assert np.mean(r) == pytest.approx(table.loc["patchy", "value"])
    assert rows["participant_id"].nunique() == table.loc["patchy", "n_subjects"] < N

    page = (analysis.folder / "desc-m_report.html").read_text()
    assert "Predicting 41 targets" in page and "1 of 41 targets beat chance" in page
    saved = sorted(path.name for path in (analysis.folder / "figures").iterdir())
    assert saved == ["targets.pdf", "targets.svg", "targets.tsv"]
    assert len(page) < 200_000 and "1 of 41 targets" in (tmp_path / "group.html").read_text()
    text = (analysis.folder / "methods/CITATION.md").read_text()
    for words in ("Each of 41 targets", "Benjamini", "who had it", "at most 2050 permutations"):
        assert words in text
    assert "41 targets" in (analysis.folder / "methods/TRIPOD-AI.md").read_text()


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--site", "place", "--harmonize", "combat", "--covariates", "age", "sex"),
        ("--family-id", "kin", "--test-fraction", "0.3"),
        ("--model", "svm", "--top-k", "5", "10"),
        ("--predictors", "age", "drive", "--test-set", "release=second"),
    ],
)
def test_complete_targets_equal_their_own_calls(dataset, analyse, options):
    options = (*options, "--repeats", "2", "--permutations", "0")
    many = analyse(*dataset, "--target", "signal", "--target", "group", "patchy", *options)
    for name, metric in (("signal", "r"), ("group", "auc")):
        alone, row = analyse(*dataset, "--target", name, *options), targets(many).loc[name]
        assert row["metric"] == metric and np.isnan(row["p"])
        for split, prefix in (("cv", ""), ("test", "test_")):
            if expected := alone.metrics.get(split):
                found = row[[prefix + column for column in FIGURES]].tolist()
                figures = [expected[metric]["value"], *expected[metric]["ci"]]
                assert found == pytest.approx(figures, abs=1e-5)
        if added := alone.metrics.get("added_value"):
            assert row["gain"] == pytest.approx(added["gain"]["value"], abs=1e-5)
            assert row["test_baseline"] == pytest.approx(added["test"]["baseline"]["value"])
        flagged = many.metrics["many_targets"]["targets"][name]["flagged"]
        assert flagged == alone.metrics["audit"]["flagged"]


def test_a_saved_model_is_that_of_its_own_call_and_can_be_applied(dataset, analyse):
    many = analyse(*dataset, "--target", "patchy", "status", *QUICK)
    for name in ("patchy", "status"):
        alone, folder = analyse(*dataset, "--target", name, *QUICK), many.folder / f"model-{name}"
        with (
            np.load(folder / "arrays.npz") as ours,
            np.load(alone.folder / "model/arrays.npz") as b,
        ):
            for key in b:
                np.testing.assert_array_equal(ours[key], b[key])
        assert json.loads((folder / "model.json").read_text())["settings"]["target"] == name
        assert analyse(*dataset, "--apply", folder).metrics["target"]["name"] == name


def test_targets_with_one_label_get_folders_of_their_own():
    folders = model_folders(["Q1_1", "Q11", "post - pre"])
    assert len(set(folders.values())) == 3 and folders["post - pre"] == "model-postPre"


@pytest.mark.parametrize("model", registry.MODELS)
def test_every_model_runs_with_its_page(dataset, tmp_path, model):
    names = ("group", "status", *["patchy"] * registry.MODELS[model].learner().predicts_numbers)
    options = ("--features-dir", dataset[1], "--name", "m", "--nprocs", "1", "--model", model)
    quick = ("--repeats", "1", "--permutations", "9")
    assert main([dataset[0], tmp_path, "group", *options, *quick, "--target", *names]) == 0
    table = targets(Analysis(tmp_path / "group/m"))
    assert (table["value"] > np.where(table["metric"] == "r", 0.3, 0.65)).all()
    assert "false discovery rate" in (tmp_path / "group/m/methods/CITATION.md").read_text()


@pytest.fixture(scope="module")
def every_family(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    simulation = Simulation(n_subjects=20, n_volumes=90, voxel_mm=14, effect=3.0, coupling=0.5)
    write_cohort(root / "bids", simulation)
    edit_table(
        root / "bids/participants.tsv",
        lambda table: table.assign(patchy=table["severity"].where(table.index % 7 > 0, "n/a")),
    )
    extract(root / "bids", root / "out", write_atlas(root, simulation))
    return root / "bids", root / "out"


@pytest.mark.parametrize("features", [*sorted(set(FAMILIES) - {"trials"}), "glm connectivity"])
def test_every_family_runs_with_its_page(every_family, analyse, command, tmp_path, features):
    options = ["--features", *features.split(), "--folds", "3", "--repeats", "1"]
    options += ["--ica-restarts", "1", "--ica-noise", "keep"] * (features == "ica")
    options += ["--predictors", "age", "sex"] * (features == "table")
    many = analyse(*every_family, *options, "--target", "group", "patchy", "--permutations", "9")
    alone = analyse(*every_family, *options, "--target", "group", "--permutations", "0")
    assert targets(many).loc["group", "value"] == pytest.approx(alone.value("auc"))
    assert "voxel_scaling" not in many.metrics["many_targets"]["described"]  # Each has its own.
    assert main([every_family[0], tmp_path / "analyses", "group", "--reports-only"]) == 0
    assert "Each of 2 targets" in (many.folder / "methods/CITATION.md").read_text()


@pytest.mark.parametrize(
    "options",
    [("--cv", "leave-one-out"), ("--site", "place", "--cv-unit", "site"), ("--pair", "kin")],
)
def test_other_folds_give_the_same_on_two_processes(dataset, analyse, options):
    options += ("--target", "patchy", "status", "noise1", "--permutations", "50")
    serial, parallel = (targets(analyse(*dataset, *options, "--nprocs", n)) for n in "12")
    pd.testing.assert_frame_equal(serial, parallel)
    assert (serial["p"][:2] < 0.05).all()


def test_each_visit_has_its_own_targets(dataset, analyse, tmp_path):
    """Two simulated subjects' series serve as one subject's visits."""
    bids_dir, features, rows = tmp_path / "bids", tmp_path / "features", []
    table = pd.read_table(dataset[0] / "participants.tsv")
    for number, row in table.iterrows():
        subject, session = f"sub-{number // 2:02}", f"ses-{number % 2 + 1}"
        path = features / subject / session / "func"
        path.mkdir(parents=True)
        (source,) = dataset[1].glob(f"{row['participant_id']}/func/*.tsv")
        shutil.copy(
            source, path / source.name.replace(row["participant_id"], f"{subject}_{session}")
        )
        rows.append({"participant_id": subject, "session_id": session, **row[["signal", "patchy"]]})
    bids_dir.mkdir()
    pd.DataFrame(rows).to_csv(tmp_path / "visits.tsv", sep="\t", index=False, na_rep="n/a")
    options = ("--phenotypes", tmp_path / "visits.tsv", "--sessions", "separate", *QUICK)
    many = analyse(bids_dir, features, *options, "--target", "signal", "patchy")
    alone = analyse(bids_dir, features, *options, "--target", "signal")
    assert targets(many).loc["signal", "value"] == pytest.approx(alone.value("r"), abs=1e-5)
    predicted = many.table("predictions").query("target == 'patchy' and repeat == 1")
    assert predicted["observed"].tolist() == table["patchy"].dropna().tolist()
    assert (predicted.groupby("participant_id")["fold"].nunique() == 1).all()


def test_a_wildcard_skips_what_cannot_be_a_target_and_says_so(dataset, analyse):
    options = (
        "--covariates",
        "age",
        "--site",
        "place",
        "--family-id",
        "kin",
        "--permutations",
        "0",
    )
    analysis = analyse(*dataset, "--target", "*", *options, "--repeats", "1")
    skipped = {"age", "place", "kin", "record_id", "comment", "constant", "rare"}
    assert set(analysis.metrics["many_targets"]["skipped"]) == skipped
    assert any("Skipped 7 columns" in line for line in analysis.metrics["summary"])
    assert targets(analysis)["within_site"].notna().all()


@pytest.mark.parametrize(
    "options, words",
    [
        (("rare",), "--target rare"),
        (("comment",), "--target comment"),
        (("absent",), "no column 'absent'"),
        (("age", "--covariates", "age"), "among --covariates"),
        (("group", "--model", "logistic"), "tells classes apart"),
        (("group", "--pairwise"), "--pairwise"),
        (("group", "--match", "age"), "--match"),
        (("group", "--classes", "control", "patient"), "--classes"),
        (("group", "--decode", "a", "b"), "--decode"),
        (("group", "--apply", "model"), "apply each model"),
        (("group", "--learning-curve"), "--learning-curve"),
        (("group", "--features", "trials"), "within a scan"),
    ],
)
def test_what_cannot_work_is_refused_before_fitting(dataset, tmp_path, capsys, options, words):
    call = [dataset[0], tmp_path, "group", "--features-dir", dataset[1], "--dry-run"]
    assert main([*call, "--target", "signal", *options]) in (64, 65)
    assert words in capsys.readouterr().err


def test_the_audit_flags_a_confounded_target_and_tells_what_it_did_not_check(dataset, analyse):
    analysis = analyse(*dataset, "--target", "patchy", "noise1", "--audit", "drive", *QUICK)
    assert targets(analysis)["flagged"].tolist() == ["group, drive", "none"]
    assert any("confounded by drive for 1 target" in w for w in analysis.metrics["warnings"])
    options = ("--target", "age", "drive", "--include", "sex=F", "group=patient", *QUICK)
    assert targets(analyse(*dataset, *options)).loc["age", "flagged"] == "not audited"


def test_too_few_permutations_for_the_correction_are_pointed_out(dataset, analyse):
    warnings = analyse(*dataset, "--target", "signal", "noise1*", *QUICK).metrics["warnings"]
    assert any("give 240 or more" in warning for warning in warnings)


def shared_folds(features, columns, table=None, **options):
    """The folds of numeric ``columns`` ``(targets, rows)``, with NaN where a target is missing."""
    problem, own = array_problem(features, np.zeros(len(features)), table, **options), []
    for values in columns:
        has = np.isfinite(values)
        number, rows = np.cumsum(has) - 1, np.flatnonzero(has)
        splits = [
            Split(s.repeat, s.fold, number[s.train[has[s.train]]], number[s.test[has[s.test]]])
            for s in problem.splits
            if has[s.test].any()
        ]
        samples = Samples({}, problem.samples.take(rows).table)
        own.append(
            TargetProblem(samples, values[has], problem.pipeline, problem.plan, rows, splits)
        )
    return SharedFolds.of(problem, own)


@pytest.mark.parametrize(
    "target", [Target("y"), Target("y", ("a", "b")), Target("y", tuple("abc"))]
)
@pytest.mark.parametrize("n_out", [0, 6, 20])
@pytest.mark.parametrize("design", ["plain", "families", "covariates", "lost category", "fused"])
def test_ridge_on_a_subset_equals_refitting_it(monkeypatch, target, n_out, design):
    # A subset keeps the whole fold's grid of penalties, so both get the same one here.
    monkeypatch.setattr(solver, "mean_diagonal", lambda gram: 30.0)
    rng, n = np.random.default_rng(1), 50
    table = {"unit": np.arange(n) // 3} if design == "families" else {}
    if design in ("covariates", "lost category"):
        level = np.where(np.arange(n) < 4, "c", np.resize(["a", "b"], n))
        table = {"covariate:age": rng.normal(size=n)}
        table |= {"covariate:level": level if design == "lost category" else rng.permutation(level)}
    x = rng.normal(size=(n, 30))
    covariates = ("age",) * ("covariate:age" in table)
    problem = array_problem(x, x[:, 0], table, covariates=covariates, plain_ridge=True)
    _, train, test = problem.prepare(Split(0, 0, np.arange(40), np.arange(40, n)))
    if design == "fused":
        train, test = (
            replace(s, blocks=s.blocks | {"b": replace(b, family="b", values=b.values[:, :5] * 3)})
            for s in (train, test)
            for b in s.blocks.values()
        )
    rows = [(np.arange(n_out, 40), np.arange(2, 10))]
    labels = x[n_out:40, :4].sum(axis=1) + 1000
    labels = labels if target.numeric else labels.argsort().argsort() % target.n_scores
    learner = replace(problem.pipeline.learner, target=target)
    folds = learner.shared_fit(train, test), _Refitted(learner, train, test)
    ours, refitted = (next(fold.on_subsets(rows)) for fold in folds)
    downdated = isinstance(ours.systems[0], subsets.Downdate)
    assert downdated == (n_out == 6 and design != "lost category")
    permuted = np.array([labels, labels[::-1]])
    expected = refitted.score(learner, permuted)
    np.testing.assert_allclose(ours.score(learner, permuted), expected, atol=1e-4)
    if not target.numeric:
        found, expected = (
            fit.predict(learner, labels)[0].probabilities for fit in (ours, refitted)
        )
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("n_out", [0, 6, 20])
def test_a_subset_of_wide_features_is_fitted_with_the_whole_folds_kernel(n_out):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(50, 300)) + 0.5 * rng.normal(size=(50, 4)) @ rng.normal(size=(4, 300))
    problem, labels = array_problem(x, x[:, 0]), x[n_out:40, :20].sum(axis=1)
    _, train, test = problem.prepare(Split(0, 0, np.arange(40), np.arange(40, 50)))
    learner, kept = problem.pipeline.learner, np.arange(n_out, 40)
    fit = next(learner.shared_fit(train, test).on_subsets([(kept, np.arange(10))]))
    found = fit.predict(learner, labels)[0].scores[:, 0]
    kernel, grams = Kernel.fit(train, plain=False)
    correlations = []
    for gram, across in zip(grams, kernel.between(test, train), strict=True):
        centred = KernelCenterer().fit_transform(gram[n_out:, n_out:])
        for penalty in solver.PENALTIES * gram.diagonal().mean():
            reference = KernelRidge(penalty, kernel="precomputed")
            reference.fit(centred, labels - labels.mean())
            correlations.append(np.corrcoef(found, reference.predict(across[:, kept]))[0, 1])
    assert max(correlations) > 1 - 1e-9


@pytest.mark.parametrize("model", ["ridge", "gp"])
def test_held_out_subjects_have_no_part_in_each_others_predictions(model):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(40, 20)), np.where(rng.random(40) < 0.2, np.nan, rng.normal(size=40))
    table, options = (
        {"covariate:age": rng.normal(size=40)},
        {"covariates": ("age",), "model": model},
    )
    folds = shared_folds(x, [y], table, **options)
    before, (target,) = folds.predictions(SERIAL)[0][0], folds.targets
    held_out = folds.problem.splits[0].test
    others = held_out[held_out != target.rows[target.splits[0].test[0]]]
    x[others], table["covariate:age"][others] = 5 * x[others] + 3, 9
    y[held_out] += 10
    after = shared_folds(x, [y], table, **options).predictions(SERIAL)[0][0]
    assert after.scores[0] == pytest.approx(before.scores[0], abs=1e-5)
    assert after.columns["score"][0] == pytest.approx(before.columns["score"][0], abs=1e-5)


@pytest.mark.parametrize("adjusted", [False, True])
def test_null_targets_with_different_subjects_are_calibrated(adjusted):
    """Who lacks a target depends on the features, and the targets follow the covariate."""
    rng, n, r, p, covered = np.random.default_rng(3), 50, [], [], []
    for _ in range(20):
        age = rng.normal(size=n)
        x = rng.normal(size=(n, 200)) + rng.normal(size=(n, 1)) + adjusted * age[:, None]
        lacking = x[:, :20].T + 2 * rng.normal(size=(20, n)) > rng.uniform(0, 4, (20, 1))
        columns = np.where(lacking, np.nan, 100 + rng.normal(size=(20, n)) + adjusted * age / 2)
        options = {"table": {"covariate:age": age}, "covariates": ("age",)} if adjusted else {}
        folds = shared_folds(x, columns, repeats=2, **options)
        for target, predictions in zip(folds.targets, folds.predictions(SERIAL), strict=True):
            estimate = evaluate_folds(target, predictions).metrics["r"]
            r.append(estimate.value)
            covered.append(estimate.ci[0] < 0 < estimate.ci[1])
        nulls = permute_targets(folds.targets, lambda *a, f=folds: f.statistics(SERIAL, *a), None)
        p += [null.p_value("r") for null in nulls]
    assert abs(np.mean(r)) < 0.03 and np.mean(covered) > 0.9
    assert 0.015 < np.mean(np.array(p) <= 0.05) < 0.08

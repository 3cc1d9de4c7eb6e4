"""The cells of the calibration study, and one simulated dataset's trial in a cell."""

import zlib
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from benchmarks.calibration_data import (
    REAL,
    draw_real,
    labels_by_site,
    noise_levels,
    planted_pattern,
    real_features,
    skewed_target,
)
from benchmarks.calibration_designs import (
    clustered_normal,
    clustered_table,
    table_and_brain,
)
from bids_app.analyses.added_value import measure_gain, part_problem
from bids_app.core.arrays import Array
from bids_app.core.columns import Edges, Grid, Named, Voxels
from bids_app.core.findings import Metrics
from bids_app.core.learning import Prediction
from bids_app.core.samples import TABLE, Block, Samples, Target
from bids_app.registry import ARRAY
from bids_app.settings.model import Settings
from bids_app.study.design import StudyDesign
from bids_app.validation.assembly import build_learner, build_pipeline, model_class
from bids_app.validation.cross_validation import Problem, Task, run_folds, scores_by_repeat
from bids_app.validation.evaluation import (
    cross_validate,
    evaluate_part,
    evaluate_test_set,
    permutation_statistics,
)
from bids_app.validation.metrics import Scores, compute_metrics, ranking_metric
from bids_app.validation.nested import Calibrated
from bids_app.validation.permutation import STATISTIC, NullDistribution
from bids_app.validation.stacking import BRAIN

FEATURES, REGIONS, VOLUMES, SITES, POPULATION = 40, 6, 40, 4, 2000
#: With 19 permutations, p <= 0.05 exactly if none does as well as the observed labels.
PERMUTATIONS = 19

SCHEMES: dict[str, dict] = {
    "5-fold": {},
    "5-fold x 10": {"repeats": 10},
    "leave-one-out": {"cv": "leave-one-out"},
    "leave-pair-out": {"cv": "leave-one-out", "cv_unit": "pair"},
    "leave-site-out": {"cv_unit": "site", "site": "site"},
    "within sites": {"site": "site"},
    "ComBat": {"site": "site", "harmonize": "combat"},
    "covariate": {"covariates": ["age"]},
    "top 5": {"top_k": [5]},
    "decode": {"decode": [["a", "b"]]},
    "leave-run-out": {"decode": [["a", "b"]], "cv": "leave-one-out", "cv_unit": "run"},
    "test set": {},
    "families": {},
    "visits": {"sessions": "separate"},
    "which visit": {"sessions": "separate", "target": "session"},
    "added value": {"features": ["glm", "table"], "repeats": 3},
}
CLUSTERED = ("families", "visits", "which visit")


@dataclass(frozen=True)
class Cell:
    """``n`` samples, whose classes are in the ratio ``balance``, or whose target is a number.
    In a ``CLUSTERED`` scheme, ``n`` counts the families or the people. ``data`` names real
    features, or how the simulated ones depart from equal noise and a normal target."""

    model: str
    scheme: str
    n: int
    balance: str
    data: str = ""

    @property
    def name(self) -> str:
        parts = self.model, self.scheme, str(self.n), self.balance, self.data
        return ", ".join(filter(None, parts))

    @property
    def settings(self) -> Settings:
        shared = {"model": self.model, "repeats": 1}
        return Settings(**shared | SCHEMES[self.scheme])


CELLS = [
    *(
        Cell(model, "5-fold", n, balance)
        for model in (
            *("ridge", "svm", "logistic", "naive-bayes", "gp"),
            *("stepwise-lda", "elastic-net", "gmrf", "graph-likelihood", "cpm"),
        )
        for n, balance in ((20, "1:1"), (40, "3:1"), (200, "3:1"))
    ),
    *(Cell(model, "5-fold", 40, "number") for model in ("svm", "gp", "elastic-net", "cpm")),
    *(
        Cell("ridge", *rest)
        for rest in (
            ("5-fold", 200, "1:1"),
            ("5-fold", 60, "1:1:1"),
            ("5-fold", 20, "number"),
            ("5-fold", 200, "number"),
            ("5-fold x 10", 20, "1:1"),
            ("leave-one-out", 20, "1:1"),
            ("leave-one-out", 40, "3:1"),
            ("leave-one-out", 20, "number"),
            ("leave-pair-out", 20, "1:1"),
            ("leave-site-out", 40, "3:1"),
            ("leave-site-out", 200, "1:1"),
            ("ComBat", 40, "3:1"),
            ("covariate", 40, "1:1"),
            ("top 5", 40, "3:1"),
            ("decode", 40, "1:1"),
            ("decode", 200, "1:1"),
            ("leave-run-out", 24, "1:1"),
            ("test set", 20, "1:1"),
            ("test set", 200, "3:1"),
            *product(("5-fold", "families", "visits"), [32], ("1:1", "number")),
            ("which visit", 20, "1:1"),
            *product(["added value"], (60, 200), ("1:1", "number")),
            ("5-fold x 10", 20, "number"),
            ("5-fold x 10", 40, "3:1"),
            ("5-fold x 10", 60, "number"),
            ("5-fold", 60, "4:1", "unequal noise"),
            ("5-fold", 200, "4:1", "unequal noise"),
            ("5-fold", 60, "3:1:1", "unequal noise"),
            ("5-fold", 60, "number", "skewed"),
            ("5-fold", 60, "number", "skewed with rising noise"),
            ("5-fold", 200, "number", "skewed with rising noise"),
            ("5-fold x 10", 60, "number", "skewed with rising noise"),
            ("test set", 60, "number", "skewed with rising noise"),
            ("within sites", 80, "1:1", "sites differ in target"),
            ("within sites", 80, "number", "sites differ in target"),
            ("5-fold", 100, "3:1", "abide"),
            ("5-fold", 100, "number", "abide"),
            ("5-fold x 10", 60, "1:1", "abide"),
            ("5-fold", 30, "1:1", "woo"),
            ("5-fold", 30, "number", "woo"),
            ("decode", 40, "1:1", "woo"),
            ("leave-one-out", 20, "number", "abide"),
            ("covariate", 40, "1:1", "abide"),
            ("ComBat", 60, "number", "abide"),
        )
    ),
    Cell("svm", "5-fold", 60, "4:1", "unequal noise"),
    Cell("stepwise-lda", "5-fold x 10", 40, "1:1"),
]


@dataclass(frozen=True)
class Trial:
    """The estimated and true AUC or r, whether its permutation test rejected, and whether the
    intervals of that metric and of balanced accuracy or mean absolute error held the truth."""

    estimate: float
    truth: float
    rejected: bool
    covered: tuple[bool, ...]


def simulate(
    cell: Cell,
    settings: Settings,
    n: int,
    effect: bool,
    rng: np.random.Generator,
    subjects: Array | None = None,
) -> tuple[Samples, Array]:
    """Independent normal features, shifted by the label; pairs and sites share an offset.
    Real features are those of these ``subjects``."""
    if cell.scheme in CLUSTERED:
        return _simulate_clustered(cell, n, effect, rng)
    if cell.scheme == "added value":
        columns, brain, labels = table_and_brain(n, FEATURES, cell.balance == "number", effect, rng)
        blocks = {"glm": _voxels(brain), TABLE: _named(TABLE, columns)}
        return Samples(blocks, {"unit": np.arange(n)}), labels
    rows, paired = np.arange(n), bool(settings.decode) or settings.cv_unit == "pair"
    numeric = cell.balance == "number"
    if "sites" in cell.data:
        labels = labels_by_site(rows % SITES, numeric, rng)
    elif numeric:
        labels = skewed_target(n, rng) if "skewed" in cell.data else rng.normal(size=n)
    else:
        parts = [int(part) for part in cell.balance.split(":")]
        labels = np.repeat(np.arange(len(parts)), parts)[rows % sum(parts)]
        labels = labels if paired else rng.permutation(labels)
    table = {"unit": rows // 2 if paired else rows}
    if settings.cv_unit in ("pair", "run"):
        table[settings.cv_unit] = table["unit"]
    if model_class(settings).input_kind != "matrix":
        series = rng.normal(size=(n, VOLUMES, REGIONS))
        series[..., 1] += 0.25 * effect * labels[:, None] * series[..., 0]
        series = (series - series.mean(axis=1, keepdims=True)) / series.std(axis=1, keepdims=True)
        values, edges = series.mT @ series / VOLUMES, Edges(tuple(map(str, range(REGIONS))))
        volumes = {"volumes": np.full(n, float(VOLUMES))}
        block = Block("connectivity", values.astype(np.float32), edges, "covariance", volumes)
        return Samples({block.family: block}, table), labels
    if subjects is not None:
        planted = np.outer(labels, planted_pattern(cell.data)) / (2 if numeric else 1)
        values = draw_real(cell.data, subjects, n, paired, rng) + effect * planted
        spread = real_features(cell.data).std(axis=(0, 1))
    else:
        noise = noise_levels(labels, numeric) if "noise" in cell.data else 1.0
        values = noise * rng.normal(size=(n, FEATURES)) + effect * _planted(cell, labels)
        spread = np.ones(FEATURES)
        if paired:
            values += 0.5 * rng.normal(size=(n // 2, FEATURES))[table["unit"]]
    if settings.site:
        table["site"] = (rows % SITES).astype(str)
        offsets = np.random.default_rng(0).normal(size=(SITES, len(spread)))
        values += 0.3 * spread * offsets[rows % SITES]
    if settings.covariates:
        table["covariate:age"] = rng.normal(size=n)
        values += 0.5 * spread * table["covariate:age"][:, None]
    # Real features come as principal components, which have no neighbours to be scaled by.
    block = _voxels(values) if subjects is None else _named(ARRAY, values)
    return Samples({block.family: block}, table), labels


def _simulate_clustered(
    cell: Cell, n: int, effect: bool, rng: np.random.Generator
) -> tuple[Samples, Array]:
    """Features and labels that are each alike within a unit. Some units are discordant."""
    table = clustered_table(n, cell.scheme)
    labels = clustered_normal(table["unit"], 1, rng)[:, 0]
    if cell.scheme == "which visit":
        labels = table["session"].astype(int)
    elif cell.balance != "number":
        labels = (labels > np.median(labels)).astype(int)
    values = clustered_normal(table["unit"], FEATURES, rng) + effect * _planted(cell, labels)
    return Samples({"glm": _voxels(values)}, table), labels


def _planted(cell: Cell, labels: Array) -> Array:
    size = 0.4 if cell.balance == "number" else 0.8
    return np.outer(labels, np.where(np.arange(FEATURES) < 5, size, 0))


def _named(family: str, values: Array) -> Block:
    return Block(family, values.astype(np.float32), Named(tuple(map(str, range(values.shape[1])))))


def _voxels(values: Array) -> Block:
    width = values.shape[1]
    voxels = Voxels(Grid((width, 1, 1), np.eye(4)), np.arange(width))
    return Block("glm", values.astype(np.float32), voxels)


def _pose(cell: Cell, settings: Settings, samples: Samples, labels: Array) -> Problem:
    classes = () if cell.balance == "number" else tuple("abc"[: cell.balance.count(":") + 1])
    plan = StudyDesign.of(settings).plan
    learner = build_learner(settings, Target("y", classes), plan)
    if isinstance(learner, Calibrated):  # It adds probabilities, and changes no score.
        learner = learner.inner
    pipeline = build_pipeline(settings, learner, samples.blocks, dict.fromkeys(samples.blocks, ()))
    return Problem(samples, labels, pipeline, plan)


def _cross_validate(problem: Problem) -> tuple[Metrics, bool]:
    """The metrics, and whether all permutations do worse than the observed labels. A model without
    a closed form permutes its first repeat, as in the product, but stops at one exceedance."""
    if problem.has_closed_form:
        metrics = cross_validate(problem, PERMUTATIONS).metrics
        return metrics, metrics[ranking_metric(problem.target)].p <= 0.05
    cv, ends = cross_validate(problem, 0), (1, 2, 3, 5, 9, 14, PERMUTATIONS + 1)
    observed = permutation_statistics(problem, problem.labels[None], [cv.scores[:1]])[STATISTIC]
    tasks = [Task(split, False, slice(None), keep_prepared=True) for split in problem.first_repeat]
    folds: list = []
    for numbers in map(range, ends, ends[1:]):
        permuted_labels = problem.permuted_labels(numbers)
        folds = list(run_folds(problem, tasks, permuted_labels, earlier=folds))
        repeats = scores_by_repeat(folds, len(problem.labels))
        null = permutation_statistics(problem, permuted_labels, repeats)[STATISTIC]
        if len(NullDistribution({STATISTIC: np.r_[observed, null]}).exceedances(STATISTIC)):
            return cv.metrics, False
    return cv.metrics, True


def run_trial(cell: Cell, number: int, effect: bool) -> Trial:
    """The truth is the score, in a large new sample, of the model trained on all the samples."""
    rng = np.random.default_rng([zlib.crc32(cell.name.encode()), number, effect])
    settings = cell.settings.updated(random_seed=number)
    studied = others = None
    if cell.data in REAL:
        shuffled = rng.permutation(len(real_features(cell.data)))
        studied, others = np.split(shuffled, [cell.n // 2 if settings.decode else cell.n])
    problem = _pose(cell, settings, *simulate(cell, settings, cell.n, effect, rng, studied))
    target, pipeline, labels = problem.target, problem.pipeline, problem.labels
    if cell.scheme == "added value":
        return _added_value_trial(problem, *simulate(cell, settings, POPULATION, effect, rng))
    by_site = "sites" in cell.data
    ranking = ("within_site_" if by_site else "") + ranking_metric(target)
    names = ranking, "mae" if target.numeric else "balanced_accuracy"
    needs_population = effect or target.numeric or by_site
    needs_model = needs_population or cell.scheme == "test set"
    final = pipeline.fit(problem.samples, labels)[0] if needs_model else None

    if cell.scheme == "test set":
        samples, own = simulate(cell, settings, cell.n, effect, rng)
        tested = replace(problem, samples=samples, labels=own)
        prediction = pipeline.predict(final, samples)
        metrics = evaluate_test_set(tested, prediction, labels, PERMUTATIONS).metrics
        rejected = metrics[ranking].p <= 0.05
    else:
        metrics, rejected = _cross_validate(problem)

    truth = {"balanced_accuracy": 1 / target.n_scores}
    if needs_population:
        samples, own = simulate(cell, settings, POPULATION, effect, rng, others)
        sites = samples.table["site"] if by_site else None
        truth = _true_metrics(problem, pipeline.predict(final, samples), own, sites)
    if not effect:
        truth[ranking] = 0.0 if target.numeric else 0.5
    covered = tuple(metrics[n].ci[0] <= truth[n] <= metrics[n].ci[1] for n in names)
    return Trial(metrics[ranking].value, float(truth[ranking]), bool(rejected), covered)


def _added_value_trial(problem: Problem, population: Samples, labels: Array) -> Trial:
    """The estimate, its test and its truth are those of the gain over the table alone."""
    combined = cross_validate(problem, 0)
    table = cross_validate(part_problem(problem, TABLE), 0)
    brain = evaluate_part(part_problem(problem, BRAIN), combined, BRAIN)
    gain = measure_gain(problem, combined, table, brain).gain
    final = problem.pipeline.fit(problem.samples, problem.labels)[0]
    both = problem.pipeline.predict(final, population)
    metric = ranking_metric(problem.target)
    with_brain, alone = (
        _true_metrics(problem, prediction, labels)[metric]
        for prediction in (both, both.parts[TABLE])
    )
    truth = with_brain - alone
    return Trial(gain.value, truth, gain.p <= 0.05, (gain.ci[0] <= truth <= gain.ci[1],))


def _true_metrics(
    problem: Problem, prediction: Prediction, labels: Array, sites: Array | None = None
) -> dict[str, float]:
    target, scores = problem.target, prediction.scores
    scores = Scores.from_regression(scores, problem.labels) if target.numeric else Scores(scores)
    metrics = compute_metrics(target, labels[None], scores[None], sites=sites)
    return {name: float(values[0]) for name, values in metrics.items()}

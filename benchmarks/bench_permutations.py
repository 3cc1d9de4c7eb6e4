"""Each model through the cross-validation loop, with a permutation test, beside a peer that
computes the same held-out scores. Ours also draws the permutations, and gives metrics, intervals
and probabilities. A peer that takes one permutation at a time runs the first few; the check is the
worst correlation among those. scikit-learn's Gaussian process is another approximation (Laplace),
and GPy's is ours (EP). No library has stepwise discriminant analysis.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks.arrays import region_series, two_classes
from benchmarks.cohorts import correlation
from benchmarks.harness import Bench, Row, Target
from benchmarks.peers import (
    classifiers,
    gaussian_process,
    graphical_lasso,
    numpy_cpm,
    sweep_discriminant,
)
from bids_app.core.arrays import Array
from bids_app.core.columns import Edges
from bids_app.core.samples import Block, Samples
from bids_app.core.samples import Target as Predicted
from bids_app.settings.model import Settings
from bids_app.study.design import StudyDesign
from bids_app.validation.assembly import build_learner, build_pipeline
from bids_app.validation.cross_validation import Problem, held_out_scores
from bids_app.validation.evaluation import cross_validate
from tests.support import array_problem

VOLUMES = 150


@dataclass(frozen=True)
class Peer:
    """``scores`` of a fold, from the data as ``prepare`` gives them once, for permutations."""

    name: str
    scores: Callable[[Array, Array, Array, Array], Array]
    n_label_sets: int
    prepare: Callable[[Array], Array] = np.asarray
    faster: float = 2
    least_r: float = 0.999


def run(bench: Bench) -> Iterator[Row]:
    count = 99 if bench.quick else 1000
    for n, width in bench.sizes((20, 5000), (200, 70_000)):
        x, labels = two_classes(n, width)
        peers = {
            "ridge": Peer("scikit-learn", classifiers.ridge, count + 1, classifiers.reduced),
            "svm": Peer("scikit-learn", classifiers.svm, 100, classifiers.gram),
            "logistic": Peer("scikit-learn", classifiers.logistic, 100, classifiers.reduced),
            "naive-bayes": Peer("scikit-learn", classifiers.naive_bayes, 10),
        }
        for model, peer in peers.items():
            yield from _rows(
                bench,
                model,
                array_problem(x, labels, model=model, repeats=1, plain_ridge=True),
                count,
                peer,
            )
    for n, width in bench.sizes((200, 10), (1000, 20_000)):
        problem = array_problem(*two_classes(n, width), model="svm", repeats=1)
        peer = Peer("scikit-learn", classifiers.svm, 5, classifiers.gram)
        yield from _rows(bench, "svm", problem, 99, peer)
    yield from _gaussian_process(bench, count)
    sweep = Peer("NumPy sweep", sweep_discriminant.stepwise_lda, 20)
    for n, width, cv in bench.sizes((44, 75, "leave-one-out"), (200, 300, "kfold")):
        problem = array_problem(*two_classes(n, width), model="stepwise-lda", cv=cv, repeats=1)
        yield from _rows(bench, "stepwise-lda", problem, count, sweep)
    yield from _graphical_models(bench, 19 if bench.quick else 99)
    yield from _cpm(bench, count)


def _cpm(bench: Bench, count: int) -> Iterator[Row]:
    """The edges of 116 and of 268 regions. An effect in 100 keeps the test from stopping.
    The peers leave the class boundary at the training mean, so pooled scores differ slightly."""
    peers = (
        Peer("plain NumPy loop", numpy_cpm.plain, 5, np.float64, 10, 0.99),
        Peer("NumPy loop, edges standardised once", numpy_cpm.scores, 100, np.float64, 2, 0.99),
    )
    for n, width in bench.sizes((100, 6670), (200, 35_778)):
        x, labels = np.random.default_rng(0).normal(size=(n, width)), np.arange(n) % 2
        x[:, :100] += np.outer(labels, np.resize([0.6, -0.6], 100))
        problem = array_problem(x, labels, model="cpm", repeats=1)
        yield from _rows(bench, "cpm", problem, count, *peers)


def _gaussian_process(bench: Bench, count: int) -> Iterator[Row]:
    """Two maps of each subject, who differ from each other as much as the noise does."""
    subjects, width = (8, 5000) if bench.quick else (18, 70_000)
    x, labels = two_classes(2 * subjects, width)
    x += np.random.default_rng(1).standard_normal((subjects, width), np.float32).repeat(2, axis=0)
    options = {"model": "gp", "cv": "leave-one-out", "decode": ["a", "b"]}
    problem = array_problem(x, labels, {"unit": np.arange(len(x)) // 2}, **options)
    laplace = partial(gaussian_process.distances, gaussian_process.by_laplace)
    gpy = partial(gaussian_process.distances, gaussian_process.by_gpy)
    peers = (
        Peer("scikit-learn on the voxels", laplace, 3, np.float64, 30),
        Peer("scikit-learn on reduced features", laplace, 10, classifiers.reduced, 3),
        Peer("GPy on reduced features", gpy, 2, classifiers.reduced),
    )
    yield from _rows(bench, "gp", problem, count, *peers)


def _graphical_models(bench: Bench, count: int) -> Iterator[Row]:
    def beside_faster_peer(model: str, problem: Problem, scores: Callable, least_r: float) -> Row:
        peers = [
            Peer(name, partial(scores, solve), 3, np.float64, least_r=least_r)
            for name, solve in graphical_lasso.SOLVERS.items()
        ]
        return min(_rows(bench, model, problem, count, *peers), key=lambda row: row.theirs.seconds)

    for n, nodes in bench.sizes((20, 30), (200, 100)):
        series, labels = region_series(n, VOLUMES, nodes), np.arange(n) % 2
        x = series[:, 0] + 2.0 * labels[:, None] * (np.arange(nodes) < 10)
        problem = array_problem(x, labels, model="gmrf", repeats=1)
        yield beside_faster_peer("gmrf", problem, graphical_lasso.gmrf, 0.99)
        # Under permutation the two graphs barely differ, so the solvers' tolerances show.
        # The observed labels must still reach 0.99.
        problem = _graph_problem(series.mT @ series / VOLUMES, labels)
        scores = partial(graphical_lasso.graph_likelihood, volumes=VOLUMES)
        yield beside_faster_peer("graph-likelihood", problem, scores, 0.97)


def _graph_problem(correlations: Array, labels: Array) -> Problem:
    n, edges = len(labels), Edges(tuple(map(str, range(correlations.shape[1]))))
    volumes = {"volumes": np.full(n, float(VOLUMES))}
    blocks = {"graph": Block("graph", np.float32(correlations), edges, "covariance", volumes)}
    settings = Settings(model="graph-likelihood", repeats=1)
    learner = build_learner(
        settings, Predicted("y", ("a", "b")), plan := StudyDesign.of(settings).plan
    )
    pipeline = build_pipeline(settings, learner, blocks, {"graph": []})
    return Problem(Samples(blocks, {"unit": np.arange(n)}), labels, pipeline, plan)


def _rows(bench: Bench, model: str, problem: Problem, count: int, *peers: Peer) -> Iterator[Row]:
    (block,) = problem.samples.blocks.values()
    ours = bench.call(lambda: cross_validate(replace(problem), count))
    done = ours.result.null.n_permutations
    step = f"`{model}`, {len(problem.splits)} folds, {done:,} permutations"
    size = " x ".join(f"{length:,}" for length in block.values.shape)
    for peer in peers:
        permuted_labels = problem.permuted_labels(range(min(peer.n_label_sets, done + 1)))
        prepared = bench.call(partial(peer.prepare, block.values))
        theirs = bench.call(partial(_held_out, peer, prepared.result, problem, permuted_labels), 2)
        theirs = prepared + theirs.scaled((done + 1) / len(permuted_labels))
        r = list(
            map(
                correlation,
                np.diff(held_out_scores(problem, permuted_labels).values),
                theirs.result,
            )
        )
        agreement = (f"scores r = {min(r):.4f}", min(r) > peer.least_r and r[0] > 0.99)
        yield Row(step, size, ours, peer.name, theirs, *agreement, target=Target(peer.faster))


def _held_out(peer: Peer, data: Array, problem: Problem, permuted_labels: Array) -> Array:
    scores = np.zeros(permuted_labels.shape)
    for split in problem.splits:
        known = permuted_labels[:, split.train]
        scores[:, split.test] = peer.scores(data, split.train, split.test, known)
    return scores

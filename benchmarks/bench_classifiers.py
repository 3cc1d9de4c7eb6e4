"""A permutation test of each plain classifier on voxels, beside scikit-learn on the same folds.

The peer's kernel models get one precomputed Gram matrix, and its ridge a fixed penalty.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import permutation_test_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

from benchmarks.harness import Bench, Row
from bids_app.validation.evaluation import cross_validate
from bids_app.validation.loop import Problem
from tests.support import array_problem


def scikit_learn(model: str, problem: Problem, permutations: int) -> float:
    features, splits = problem.samples.matrix, [(s.train, s.test) for s in problem.splits]
    features = features - features.mean(axis=0)
    gram = (features @ features.T).astype(float)
    estimator, data = {
        "ridge": (KernelRidge(gram.diagonal().mean(), kernel="precomputed"), gram),
        "svm": (SVC(kernel="precomputed", class_weight="balanced"), gram),
        "naive-bayes": (GaussianNB(), features),
    }[model]
    labels = 2 * problem.labels - 1
    return permutation_test_score(
        estimator, data, labels, cv=splits, n_permutations=permutations, scoring=_accuracy
    )[0]


def _accuracy(estimator: Any, data: np.ndarray, labels: np.ndarray) -> float:
    return np.mean(np.sign(estimator.predict(data)) == labels)


def run(bench: Bench) -> Iterator[Row]:
    for n, width in [(40, 5_000)] + [(200, 70_000)] * (not bench.quick):
        rng, labels = np.random.default_rng(0), np.arange(n) % 2
        x = rng.standard_normal((n, width), dtype=np.float32)
        x[:, :100] += 3 * (width / n) ** 0.25 / 10 * labels[:, None]
        for model, count in (("ridge", 199), ("svm", 199), ("naive-bayes", 39)):
            problem = array_problem(x, labels, model=model, repeats=1)
            ours = bench.call(partial(cross_validate, problem, count))
            theirs = bench.call(partial(scikit_learn, model, problem, count))
            accuracy = ours.result.metrics["accuracy"]["value"]
            agrees = ours.result.n_permutations == count and accuracy > theirs.result - 0.1
            size = f"{n} x {width:,}, 5 folds, {count} permutations"
            found = f"accuracy {accuracy:.2f}; peer {theirs.result:.2f}"
            yield Row(f"`{model}`", size, ours, "scikit-learn", theirs, found, agrees)

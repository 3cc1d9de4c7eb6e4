"""One permutation of a leave-one-subject-out Gaussian process, beside scikit-learn's."""

import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct
from threadpoolctl import threadpool_limits

from benchmarks.harness import Bench, Row, Timing
from bids_app.core.columns import Grid, Voxels
from bids_app.core.samples import Block, Samples, Target
from bids_app.settings.model import Settings
from bids_app.validation.assembly import build_learner, build_pipeline, build_plan
from bids_app.validation.evaluation import cross_validate
from bids_app.validation.loop import Problem

SUBJECTS = 18


def simulated(width: int) -> Problem:
    """Two maps of each subject, who differ from each other as much as the noise does."""
    rng, rows = np.random.default_rng(0), np.arange(2 * SUBJECTS)
    maps = rng.normal(size=(SUBJECTS, width)).repeat(2, axis=0) + rng.normal(
        size=(len(rows), width)
    )
    maps[1::2] += 2 * width**-0.25
    voxels = Voxels(Grid((width, 1, 1), np.eye(4)), np.arange(width))
    blocks = {"glm": Block("glm", maps.astype(np.float32), voxels)}
    settings = Settings(model="gp", cv="leave-one-out", decode=["a", "b"])
    plan = build_plan(settings)
    learner = build_learner(settings, Target("condition", ("a", "b")), plan)
    pipeline = build_pipeline(settings, learner, blocks, {"glm": []})
    return Problem(Samples(blocks, {"unit": rows // 2}), rows % 2, pipeline, plan)


def peer_accuracies(features: np.ndarray, problem: Problem, labellings: np.ndarray) -> np.ndarray:
    """scikit-learn with our kernel and bounds, its scale refitted in every fold."""
    correct = np.zeros(labellings.shape)
    for split in problem.splits:
        centred = features - features[split.train].mean(axis=0)
        centred /= np.sqrt((centred[split.train] ** 2).sum(axis=1).mean())
        kernel = ConstantKernel(1, (1e-4, 1e4)) * DotProduct(0, "fixed") + ConstantKernel(
            1, "fixed"
        )
        for own, labels in zip(correct, labellings, strict=True):
            model = GaussianProcessClassifier(kernel).fit(centred[split.train], labels[split.train])
            own[split.test] = model.predict(centred[split.test]) == labels[split.test]
    return correct.mean(axis=1)


def run(bench: Bench) -> Iterator[Row]:
    width, count, peer_count = (10_000, 199, 2) if bench.quick else (70_000, 1000, 5)
    problem = simulated(width)
    maps = problem.samples.matrix.astype(np.float64)
    left, singular, _ = np.linalg.svd(maps, full_matrices=False)
    labellings = problem.labellings(range(peer_count))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        # The Gram matrix, the observed models and the intervals are all counted in ours.
        ours = bench.call(lambda: cross_validate(problem, count))
        accuracy = ours.result.metrics["accuracy"]["value"]
        for name, features in (("the voxels", maps), ("features reduced by SVD", left * singular)):
            theirs = bench.call(lambda x=features: peer_accuracies(x, problem, labellings))
            yield Row(
                "Gaussian process, one permutation, scale refitted",
                f"simulated, {2 * SUBJECTS} maps x {width:,} voxels, {SUBJECTS} folds",
                Timing(ours.seconds / (ours.result.n_permutations + 1)),
                f"scikit-learn (Laplace) on {name}",
                Timing(theirs.seconds / peer_count),
                f"accuracy {accuracy:.2f}; peer {theirs.result[0]:.2f}",
                accuracy >= theirs.result[0] - 0.06,
            )

"""The fits of permutations and inner folds score as exact ones do."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import ElasticNet

from bids_app.models.elastic_net import approximate
from bids_app.models.elastic_net.approximate import Layouts, approximate_elastic_net
from bids_app.models.elastic_net.solver import solve_elastic_net
from tests.support import array_problem

N, COUNT = 60, 400


def smooth_maps(n=N):
    rng = np.random.default_rng(0)
    x = gaussian_filter1d(rng.normal(size=(n, 8000)), 2) + rng.normal(size=(n, 1)) / 10
    return (x - x.mean(axis=0)).astype(np.float32)


def centred_targets(count):
    targets = np.random.default_rng(1).normal(size=(count, N))
    return targets - targets.mean(axis=1, keepdims=True)


def test_weights_and_leverages_are_close_to_those_of_scikit_learn(monkeypatch):
    monkeypatch.delattr(approximate, "solve_elastic_net")  # It must settle without that.
    layouts, targets = Layouts(smooth_maps()), centred_targets(3)
    x = layouts.matrix * layouts.unit_scales
    solutions = approximate_elastic_net(
        layouts, layouts.unit_scales, targets, 2.0, count=COUNT, leverages=True
    )
    for y, ours in zip(targets, solutions, strict=True):
        theirs = ElasticNet((ours.l1 / 2 + 2) / N, l1_ratio=ours.l1 / (ours.l1 + 4), tol=1e-9)
        weights = theirs.fit(x, y).coef_.copy()
        assert len(ours.active) == COUNT == pytest.approx(np.count_nonzero(weights), abs=4)
        weights[ours.active] -= ours.weights
        assert np.linalg.norm(weights) < 0.01 * np.linalg.norm(ours.weights)
        kept = x[:, ours.active]
        hat = kept @ np.linalg.solve(kept.T @ kept + 2 * np.eye(COUNT), kept.T)
        np.testing.assert_allclose(ours.leverages, hat.diagonal(), atol=1e-4)


def test_a_target_is_solved_alike_in_any_batch():
    layouts, targets = Layouts(smooth_maps()), centred_targets(60)
    batch = approximate_elastic_net(layouts, layouts.unit_scales, targets, 2.0, count=COUNT)
    for i in (0, 59):
        (alone,) = approximate_elastic_net(
            layouts, layouts.unit_scales, targets[[i]], 2.0, count=COUNT
        )
        np.testing.assert_allclose(alone.residual, batch[i].residual, atol=1e-5)


@pytest.mark.parametrize("copies", [1, 500, 2000])
def test_copied_columns_and_an_empty_target_get_the_exact_solution(copies):
    layouts = Layouts(np.tile(smooth_maps()[:, : 8000 // copies], copies))
    scales, targets = layouts.unit_scales, centred_targets(2) * [[0], [1]]
    ours = approximate_elastic_net(layouts, scales, targets, 2.0, count=COUNT)
    exact = solve_elastic_net(layouts.matrix, scales, targets, 2.0, count=COUNT)
    for one, other in zip(ours, exact, strict=True):
        np.testing.assert_allclose(one.residual, other.residual, atol=0.01)


@pytest.mark.parametrize("labels", [np.arange(N) % 4 // 3, np.arange(N) % 3, np.arange(N) / 7])
def test_permutations_of_many_features_score_as_exact_fits(labels):
    x = smooth_maps(2 * N)
    x[:N, :300] += labels[:, None] / labels.std() / 4
    problem = array_problem(x[:N], labels, model="elastic-net", active_voxels=COUNT)
    steps, rows = problem.pipeline.fit_steps(problem.samples)
    new = problem.pipeline.transform(steps, array_problem(x[N:], labels).samples)
    learner, permuted = problem.pipeline.learner.members()[-1], problem.permuted_labels(range(4))
    for own, scores in zip(permuted, learner.score_permutations(rows, permuted, new), strict=True):
        exact = learner.predict(learner.fit(rows, own), new).scores
        assert np.sqrt(np.mean((scores - exact) ** 2)) < 0.01 * exact.std()


@pytest.mark.parametrize("misleading", [False, True])
def test_a_working_set_has_exactly_the_largest_columns(misleading):
    sizes = np.random.default_rng(0).random(20_000)
    sizes[:: approximate.SAMPLE_STRIDE] += misleading
    expected = np.sort(np.argsort(sizes)[-1500:])
    np.testing.assert_array_equal(approximate._largest(sizes, 1500), expected)

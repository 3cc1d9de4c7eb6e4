"""Inner folds that are fitted in one go score as if each had been fitted alone."""

from dataclasses import replace

import numpy as np
import pytest

from bids_app.core.columns import Named
from bids_app.core.samples import Block
from bids_app.validation.cross_validation import Problem, held_out_scores
from bids_app.validation.nested import FitsSubsets, inner_scores, refitted_pipeline
from tests.support import array_problem

N = 43
LABELS = {"two": np.arange(N) % 2, "three": np.arange(N) % 3, "number": np.arange(N) / 7}


@pytest.mark.parametrize("width", [40, 7000])
@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("stepwise-lda", "two"),
        ("stepwise-lda", "three"),
        *(("elastic-net", kind) for kind in LABELS),
    ],
)
def test_inner_folds_in_one_go_equal_separate_fits(model, kind, width):
    labels, x = LABELS[kind], np.random.default_rng(0).normal(size=(N, width))
    x[:, :5] += labels[:, None]
    x[:, 6], x[1:, 7] = 0, 0  # Constant in all folds, and in the one that holds out the first row.
    problem = array_problem(x, labels, model=model)
    learner, (_, rows) = (
        problem.pipeline.learner.members()[-1],
        problem.pipeline.fit_steps(problem.samples),
    )
    assert isinstance(learner, FitsSubsets)
    separately = Problem(rows, labels, refitted_pipeline(learner, rows), problem.plan.inner())
    np.testing.assert_allclose(
        inner_scores(learner, problem.plan, rows, labels[None]).values,
        held_out_scores(separately, labels[None]).values,
        atol=1e-3,
    )


def test_inner_folds_of_several_blocks_are_centred_as_the_pipeline_would():
    labels, x = LABELS["two"], np.random.default_rng(0).normal(size=(N, 90))
    problem = array_problem(x + labels[:, None] / 4, labels, model="svm")
    learner, (_, rows) = problem.pipeline.learner, problem.pipeline.fit_steps(problem.samples)
    rows = replace(
        rows,
        blocks={
            name: Block(name, values.copy(), Named(tuple(map(str, range(values.shape[1])))))
            for name, values in zip("ab", np.hsplit(rows.matrix, [30]), strict=True)
        },
    )
    permuted_labels = problem.permuted_labels(range(3))
    separately = Problem(rows, labels, refitted_pipeline(learner, rows), problem.plan.inner())
    np.testing.assert_allclose(
        inner_scores(learner, problem.plan, rows, permuted_labels).values,
        held_out_scores(separately, permuted_labels).values,
        atol=1e-6,
    )

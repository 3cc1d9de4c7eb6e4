"""How well the pattern repeats in other subjects.

Training sets of different folds share most subjects, so their patterns agree even on noise. Two
halves share none.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from bids_app.analyses.localisation.associations import blocks_with_patterns
from bids_app.analyses.localisation.sections import PatternStability
from bids_app.core.arrays import Array, safe_divide
from bids_app.core.errors import DataError
from bids_app.validation.cross_validation import Problem
from bids_app.validation.evaluation import Outcome, workers_for_folds
from bids_app.validation.nested import Rescaled

#: The sample is halved once for so many folds, which adds a tenth to their cost.
FOLDS_PER_SPLIT, MAX_SPLITS = 10, 5
#: A half needs this many units of each class, and a pattern this many features to correlate.
MIN_UNITS, MIN_FEATURES = 5, 10


def pattern_stability(outcome: Outcome) -> PatternStability | None:
    """None if the halves are too small to fit, or the features too few."""
    problem = outcome.problem
    if problem.samples.n_features < MIN_FEATURES:
        return None
    if isinstance(learner := problem.pipeline.learner, Rescaled):  # No correlation depends on it.
        problem = replace(problem, pipeline=replace(problem.pipeline, learner=learner.inner))
    count = min(ceil(len(problem.splits) / FOLDS_PER_SPLIT), MAX_SPLITS)
    plan = replace(problem.plan, split_by="unit", folds=2, repeats=count)
    splits = [split for split in plan.splits(problem.samples.table) if split.fold == 0]
    halves = [(s.train, s.test) for s in splits if all(_can_fit(problem, s.train, s.test))]
    workers = workers_for_folds(problem, outcome.workers)
    found = [r for r in workers.map(_correlate_halves, problem, halves) if np.isfinite(r)]
    if not found:
        return None
    return PatternStability(float(np.mean(found)), min(found), max(found), len(found))


def _can_fit(problem: Problem, *halves: Array) -> list[bool]:
    units, target = problem.samples.table["unit"], problem.target
    classes = np.zeros(len(units)) if target.numeric else problem.labels
    return [
        len(set(units[rows][classes[rows] == number])) >= MIN_UNITS
        for rows in halves
        for number in range(target.n_scores)
    ]


def _correlate_halves(problem: Problem, halves: tuple[Array, Array]) -> float:
    """The mean over blocks and classes. A model that learned nothing has no pattern, and so 0."""
    patterns = []
    for half in map(problem.take, halves):
        try:
            fitted, prepared = half.pipeline.fit(half.samples, half.labels)
        except DataError:  # What the whole sample allows, half of it may not.
            return np.nan
        blocks = blocks_with_patterns(half.pipeline, fitted, prepared).values()
        patterns.append([p - p.mean(axis=0) for _, p in blocks if len(p) >= MIN_FEATURES])
    correlations = [
        safe_divide((a * b).sum(axis=0), np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0))
        for a, b in zip(*patterns, strict=True)
    ]
    return float(np.mean(correlations)) if correlations else np.nan

"""Nested stepwise discriminant analysis under permutation, beside a textbook sweep in NumPy."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench, Row
from benchmarks.peers import sweep_discriminant
from bids_app.core.columns import Named
from bids_app.core.samples import Block, Samples, Target
from bids_app.models.stepwise import StepwiseDiscriminant, default_cap
from bids_app.validation.plan import Plan


def nested(bench: Bench, n: int, width: int, folds: int | None, count: int, peer: bool) -> Row:
    features = np.random.default_rng(0).standard_normal((n, width), dtype=np.float32)
    block = Block("x", features, Named(tuple(map(str, range(width)))))
    samples, plan = Samples({"x": block}, {"unit": np.arange(n)}), Plan(folds=folds)
    labellings = plan.labellings(samples.table, (np.arange(n) < 0.6 * n).astype(int), range(count))
    splits, learner = plan.splits(samples.table), StepwiseDiscriminant(Target("y", ("a", "b")))

    def batched() -> np.ndarray:
        parts = [
            learner.score_labellings(
                samples.take(s.train), labellings[:, s.train], samples.take(s.test)
            )
            for s in splits
        ]
        return np.diff(np.hstack(parts))[..., 0]

    def singly() -> np.ndarray:
        x = features.astype(np.float64)
        return np.hstack(
            [
                [
                    sweep_discriminant.scores(
                        x[s.train], y[s.train], x[s.test], default_cap(len(s.train))
                    )
                    for y in labellings
                ]
                for s in splits
            ]
        )

    step, ours = f"stepwise-lda, {len(splits)} folds x {count} labellings", bench.call(batched)
    size = f"noise, {n} x {width:,}"
    if not peer:
        return Row(step, size, ours, agreement="the sweep's matrices would not fit in memory")
    theirs = bench.call(singly)
    same = np.isclose(ours.result, theirs.result, rtol=1e-6, atol=1e-6).mean()
    return Row(step, size, ours, "NumPy sweep", theirs, f"{same:.1%} of scores equal", same == 1)


def run(bench: Bench) -> Iterator[Row]:
    count = 40 if bench.quick else 1000
    yield nested(bench, 44, 75, None, count, peer=True)
    yield nested(bench, 200, 300, 5, count // 5, peer=True)
    yield nested(bench, 44, 70_000, 5, count // 5, peer=False)

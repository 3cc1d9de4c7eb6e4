"""How the permutations of many targets are shared out."""

from collections.abc import Callable, Sequence
from typing import Any

from bids_app.core.arrays import Array
from bids_app.validation.cross_validation import Problem
from bids_app.validation.permutation import (
    NullDistribution,
    choose_n_permutations,
    separate_tests,
)

#: A target may get this many permutations for each that there is. A sole real effect can then
#: reach a corrected p of 0.02.
RESOLUTION = 50
#: The undecided targets share this many permutations for each target that there is.
SHARE = 200


def permute_targets(
    problems: Sequence[Problem],
    statistics_of: Callable[[range, Sequence[int]], Sequence[dict[str, Array]]],
    requested: int | None,
    cost: float = 0.0,
    **options: Any,
) -> list[NullDistribution]:
    """Test each problem; its null distribution is empty if it cannot be permuted.

    ``statistics_of`` gives a batch's statistics for the problems with these numbers. ``requested``
    is ``--permutations``, and ``cost`` that of one permutation, as ``choose_n_permutations`` takes
    it. ``options`` are those of ``permutation_test``.
    """
    nulls = [NullDistribution(sequential=True)] * len(problems)
    tested = [n for n, p in enumerate(problems) if p.plan.can_permute(p.samples.table, p.labels)]
    most, budget = choose_n_permutations(requested, cost), float("inf")
    if not most or not tested:
        return nulls
    if requested is None:
        # Up to ten targets all get as many as they would alone.
        budget = max(10 * most, min(SHARE, most) * len(tested))
        most = max(most, RESOLUTION * len(tested))

    def of_tested(batch: range, chosen: Sequence[int]) -> Sequence[dict[str, Array]]:
        return statistics_of(batch, [tested[place] for place in chosen])

    found = separate_tests(of_tested, len(tested), most, budget, **options)
    for number, null in zip(tested, found, strict=True):
        nulls[number] = null
    return nulls

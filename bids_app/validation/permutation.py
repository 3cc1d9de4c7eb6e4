"""The one permutation test: how many permutations to run, when to stop, and the p values.

Permutations are numbered, and a number fixes its permutation. Number 0 leaves the labels as they
were observed and counts as one of the permutations, so p is never zero.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bids_app import __version__
from bids_app.core.arrays import Array
from bids_app.core.parallel import SERIAL, Workers
from bids_app.core.progress import log, track
from bids_app.validation.metrics import LOSSES

ALPHA = 0.05
DEFAULT_PERMUTATIONS = 1000
#: Where the default costs more than ``BUDGET`` nanoseconds, the first of these that does not.
FEWER_PERMUTATIONS = (499, 199, 99)
BUDGET = 1.2e11
#: A sequential test stops once this many permutations did as well as the observed labels.
EXCEEDANCES = 20
LARGEST_BATCH, LARGEST_SEQUENTIAL_BATCH = 1001, 200
#: The statistic that a test goes by. Any others beside it are only recorded.
STATISTIC = "statistic"

#: From the numbers of a batch of permutations to each statistic's values ``(len(batch),)``.
BatchStatistics = Callable[[range], Mapping[str, Array]]


@dataclass(frozen=True)
class NullDistribution:
    """What a permutation test found.

    Attributes
    ----------
    statistics : dict of str to array of shape (1 + n_permutations,)
        Each statistic for the observed labels, then for each permutation.
    sequential : bool
        Whether the test was allowed to stop early.
    """

    statistics: Mapping[str, Array] = field(default_factory=dict)
    sequential: bool = False

    @property
    def n_permutations(self) -> int:
        return max((len(values) - 1 for values in self.statistics.values()), default=0)

    def exceedances(self, name: str) -> Array:
        """The numbers of the permutations that did as well as the observed labels, or gave NaN."""
        values = -self.statistics[name] if name in LOSSES else self.statistics[name]
        return 1 + np.flatnonzero(~(values[1:] < _tie_threshold(values[0])))

    @property
    def undecided(self) -> list[str]:
        """Of the statistics that are tested, those whose p is not yet known to be large."""
        tested = [name for name in self.statistics if name.endswith(STATISTIC)] or self.statistics
        return [name for name in tested if len(self.exceedances(name)) < EXCEEDANCES]

    def p_value(self, name: str) -> float:
        """The one-sided p; of a sequential test, that of Besag and Clifford (1991)."""
        exceedances = self.exceedances(name)
        if self.sequential and len(exceedances) >= EXCEEDANCES:
            return EXCEEDANCES / int(exceedances[EXCEEDANCES - 1])
        return (len(exceedances) + 1) / len(self.statistics[name])

    def family_wise_p(self, name: str, observed: Array) -> Array:
        """The p of each feature's ``observed`` value, where ``name`` is their maximum."""
        maxima = np.sort(self.statistics[name])
        return (len(maxima) - np.searchsorted(maxima, _tie_threshold(observed))) / len(maxima)


@dataclass(frozen=True)
class FeatureTests:
    """Each feature's observed statistic, its own p and its family-wise p, all ``(features,)``."""

    statistic: Array
    p: Array
    p_fwe: Array


def choose_n_permutations(
    requested: int | None, cost: float = 0.0, most: int = DEFAULT_PERMUTATIONS
) -> int:
    """The requested number, or else the default for permutations of ``cost`` nanoseconds each.

    The cost is estimated from the problem's size, never measured, so results repeat on any machine.
    """
    if requested is not None:
        return requested
    counts = (DEFAULT_PERMUTATIONS, *FEWER_PERMUTATIONS)
    return min(most, next((count for count in counts if count * cost <= BUDGET), counts[-1]))


def permutation_test(
    statistics_of: BatchStatistics,
    n_permutations: int,
    *,
    sequential: bool = False,
    batch_size: int = LARGEST_BATCH,
    workers: Workers = SERIAL,
    fingerprint: Callable[[], Iterable[Array]] = tuple,
    progress: str = "",
    proceed: Callable[[NullDistribution], bool] = lambda null: True,
) -> NullDistribution:
    """Compute statistics for the observed labels and their permutations, batch by batch.

    Parameters
    ----------
    statistics_of : callable
        Gives the statistics of a batch. The first batch starts with permutation 0.
    n_permutations : int
        The most permutations to run, beside the observed labels.
    sequential : bool
        Start with a small batch, and stop once every p that is wanted is known to be large.
    batch_size : int
        The size of the batches of a test that is not sequential.
    workers : Workers
        Their checkpoints keep the finished batches, so that a killed call resumes.
    fingerprint : callable
        Gives, after the first batch, further results that tell this test from others. Results that
        agree to the last bit come from the same data, model and seed, and name the checkpoint.
    progress : str
        The title of the progress bar; none is shown without one.
    proceed : callable
        Decides, from what was found so far, whether to run another batch. A statistic that a
        batch does not give keeps the permutations that it has.
    """
    first, *later = _batches(n_permutations, sequential, batch_size)
    null = NullDistribution(statistics_of(first), sequential)
    if not later:
        return null
    digest = hashlib.sha256(f"{__version__} {later[-1]}".encode())
    for values in (*fingerprint(), *null.statistics.values()):
        digest.update(values.tobytes())
    key = digest.hexdigest()[:24]
    if saved := workers.checkpoints.load(key):
        null = NullDistribution(saved, sequential)
        later = [batch for batch in later if batch.start > null.n_permutations]
        log.info(f"Resuming after {null.n_permutations} permutations.")
    title = progress and f"{progress}, up to {n_permutations} permutations"
    for batch in track(later, len(later), title):
        if (sequential and not null.undecided) or not proceed(null):
            break
        joined = dict(null.statistics)
        for name, added in statistics_of(batch).items():
            joined[name] = np.concatenate([joined[name], added])
        null = NullDistribution(joined, sequential)
        workers.checkpoints.save(key, joined)
    workers.checkpoints.discard(key)
    return null


def separate_tests(
    statistics_of: Callable[[range, Sequence[int]], Sequence[Mapping[str, Array]]],
    n_tests: int,
    n_permutations: int,
    budget: float,
    **options: Any,
) -> list[NullDistribution]:
    """Sequential tests that each stop by their own ``STATISTIC``.

    ``statistics_of`` gives a batch's statistics for the tests with these numbers. The undecided
    tests all stop once they have had ``budget`` permutations between them. So a few get many, as a
    correction for multiplicity then needs small p values, and many get few. When one of them stops
    depends only on how many others are left. ``options`` are those of ``permutation_test``.
    """
    undecided = list(range(n_tests))

    def proceed(null: NullDistribution) -> bool:
        undecided[:] = (int(key.partition(" ")[0]) for key in null.undecided)
        return len(undecided) * null.n_permutations < budget

    def of_undecided(batch: range) -> dict[str, Array]:
        found = zip(undecided, statistics_of(batch, undecided), strict=True)
        return {f"{n} {name}": values for n, own in found for name, values in own.items()}

    null = permutation_test(
        of_undecided, n_permutations, sequential=True, proceed=proceed, **options
    )
    by_test: list[dict[str, Array]] = [{} for _ in range(n_tests)]
    for key, values in null.statistics.items():
        number, name = key.split(" ", 1)
        by_test[int(number)][name] = values
    return [NullDistribution(statistics, True) for statistics in by_test]


def max_statistic_test(
    statistics_of: Callable[[range], Iterator[Array]], n_permutations: int
) -> FeatureTests:
    """Test each feature, correcting for all of them by their maximum.

    ``statistics_of`` yields each permutation's ``(features,)`` in turn, as all would fill memory.
    """
    observed = next(statistics_of(range(1)))
    threshold, n_exceeding = _tie_threshold(observed), np.ones(len(observed), np.int32)

    def maxima_of(batch: range) -> dict[str, Array]:
        maxima = []
        for number, statistics in zip(batch, statistics_of(batch), strict=True):
            maxima.append(statistics.max())
            if number:
                np.add(n_exceeding, statistics >= threshold, out=n_exceeding)
        return {"maximum": np.array(maxima)}

    null = permutation_test(maxima_of, n_permutations)
    p = n_exceeding / (n_permutations + 1)
    return FeatureTests(observed.astype(float), p, null.family_wise_p("maximum", observed))


def _batches(n_permutations: int, sequential: bool, batch_size: int) -> Iterator[range]:
    start, size = 0, 2 * EXCEEDANCES + 1 if sequential else batch_size
    while start <= n_permutations:
        yield range(start, min(start + size, n_permutations + 1))
        start += size
        if sequential:
            size = min(2 * size, LARGEST_SEQUENTIAL_BATCH)


def _tie_threshold(observed: Array) -> Array:
    """The least value that ties with the observed one, allowing for its precision's rounding."""
    return observed - (1e-4 * np.abs(observed) if observed.dtype == np.float32 else 1e-9)

"""The default analysis of every public dataset, beside other pipelines on the same 5 folds x 3
repeats. Accuracy is the AUC or r within each fold, averaged. Differences are ours less the peer's,
with 95% intervals from a Bayesian bootstrap of the subjects (for Haxby, the runs) that keeps the
fitted models. Our time is the whole command's, without permutations or reports; a peer's is that
of fitting and predicting. `--plain-ridge` ranks subjects as the default of release 0.1.0 did.
Needs `FMRIPREDICT_TEST_DATA`.
"""

import os
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from benchmarks.calibration_data import DATA_VARIABLE
from benchmarks.comparison import Comparison, run_default
from benchmarks.harness import Bench, Timing
from benchmarks.peers.pipelines import FOR_CONNECTIVITY, FOR_MAPS, Study, tangent, tangent_features
from benchmarks.public import DATASETS, Dataset
from bids_app.core.arrays import Array

REPEATS, DRAWS = 3, 2000
OURS, PLAIN = "fmripredict", "`--plain-ridge`"


@dataclass(frozen=True)
class Result:
    """By pipeline: its accuracy as observed and then in each bootstrap draw, and its time."""

    title: str
    is_main: bool
    accuracies: Mapping[str, Array]
    times: Mapping[str, Timing]


@dataclass
class SharedTangents:
    """Spares the benchmark refitting nilearn's tangent space for targets with the same folds.
    ``spared`` is the time that this saved, with which the peer is still charged."""

    bench: Bench
    known: dict[tuple[str, ...], Timing] = field(default_factory=dict)
    spared: float = 0.0

    def __call__(self, study: Study, train: Array, test: Array) -> tuple[Array, Array]:
        if (key := (*study.units[train], "", *study.units[test])) in self.known:
            self.spared += self.known[key].seconds
        else:
            self.known[key] = self.bench.once(partial(tangent_features, study, train, test))
        return self.known[key].result


def markdown(bench: Bench) -> str:
    if not os.environ.get(DATA_VARIABLE):
        return "Not measured: the public datasets were not found."
    results = [
        compare(bench, dataset, target, shared)
        for dataset in DATASETS
        for shared in [SharedTangents(bench)]
        for target in list(dataset.targets)[: 1 if bench.quick else None]
    ]
    means = ["| Mean over | Peer | Ours | Peer's | Difference |", "|---|---|---|---|---|"]
    means += _means("targets", results)
    means += _means("main targets", [result for result in results if result.is_main])
    rows = ["| Target | Pipeline | Accuracy | Difference | Time |", "|---|---|---|---|---|"]
    rows += [row for result in results for row in _rows(result)]
    return "\n".join([*means, "", *rows])


def compare(bench: Bench, dataset: Dataset, target: str, shared: SharedTangents) -> Result:
    options = ("--repeats", 1 if bench.quick else REPEATS, "--permutations", 0, "--no-reports")
    comparison = run_default(bench, dataset, target, *options)
    plain = run_default(bench, dataset, target, *options, "--plain-ridge")
    assert np.array_equal(plain.folds, comparison.folds)
    study, times = comparison.study, {OURS: comparison.ours, PLAIN: plain.ours}
    for name, pipeline in (FOR_MAPS if study.mask else FOR_CONNECTIVITY).items():
        shared.spared = 0.0
        own = partial(tangent, features=shared) if pipeline is tangent else pipeline
        timing = bench.once(partial(comparison.held_out, own))
        times[name] = replace(timing, seconds=timing.seconds + shared.spared)
    weights = bootstrap_weights(comparison, dataset)
    result = Result(
        f"{dataset.title}: {target} ({'r' if study.is_numeric else 'AUC'}, {len(study.labels)})",
        target == next(iter(dataset.targets)),
        {name: comparison.accuracy(timing.result, weights) for name, timing in times.items()},
        {name: Timing(timing.seconds) for name, timing in times.items()},
    )
    print(*_rows(result), sep="\n", file=sys.stderr, flush=True)
    return result


def bootstrap_weights(comparison: Comparison, dataset: Dataset) -> Array:
    """``(1 + DRAWS, rows)``, starting with ones. A unit has the same weights for every target."""
    seeds = [zlib.crc32(f"{dataset.title} {unit}".encode()) for unit in comparison.study.units]
    return np.array([[1, *np.random.default_rng(s).exponential(size=DRAWS)] for s in seeds]).T


def difference(ours: Array, theirs: Array) -> str:
    observed, *draws = ours - theirs
    low, high = np.quantile(draws, [0.025, 0.975])
    text = f"{observed:+.3f} ({low:+.3f} to {high:+.3f})"
    return f"**behind**: {text}" if high < 0 else text


def _rows(result: Result) -> Iterator[str]:
    for name, accuracy in result.accuracies.items():
        title = result.title if name == OURS else ""
        gap = "" if name == OURS else difference(result.accuracies[OURS], accuracy)
        yield f"| {title} | {name} | {accuracy[0]:.3f} | {gap} | {result.times[name]} |"


def _means(what: str, results: Sequence[Result]) -> Iterator[str]:
    """Each peer's mean beside ours, over the targets that the peer applies to."""
    for name in (PLAIN, *(FOR_CONNECTIVITY | FOR_MAPS)):
        shared = [result.accuracies for result in results if name in result.accuracies]
        ours, theirs = (np.mean([one[key] for one in shared], axis=0) for key in (OURS, name))
        cells = f"{ours[0]:.3f} | {theirs[0]:.3f} | {difference(ours, theirs)}"
        yield f"| {len(shared)} {what} | {name} | {cells} |"

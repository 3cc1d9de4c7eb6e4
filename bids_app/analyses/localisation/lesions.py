"""``--lesions``: held-out performance without each network or region, and with it alone.

A tangent or partial-correlation edge depends on every region, so dropping its column would leave a
network's signal in the others. Networks are therefore cut from the correlation matrices, and their
steps are fitted again. Voxels and plain correlations are dropped as columns, after steps that each
fold fits once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
import pandas as pd

from bids_app.analyses.localisation.associations import correlation_pipeline
from bids_app.analyses.localisation.regions import called, region_columns
from bids_app.analyses.localisation.sections import Lesions
from bids_app.analyses.outcome import StudyOutcome
from bids_app.core.arrays import Array, inner_products, mean_diagonal
from bids_app.core.columns import Edges, Named, Voxels, is_adult_mni
from bids_app.core.errors import DataError, UsageError
from bids_app.core.findings import Estimate, Findings, ResultTable
from bids_app.core.restriction import Selection
from bids_app.core.samples import OWN_UNITS, TABLE, Block, Samples
from bids_app.inputs.anatomy import load_anatomy
from bids_app.inputs.atlases import load_atlas
from bids_app.reports.verdict import is_significant, nominal_chance
from bids_app.reports.wording import METRICS, fixed, is_known, series
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort
from bids_app.study.restriction import select
from bids_app.validation.assembly import model_class
from bids_app.validation.cross_validation import Problem, cross_predict, score_fold
from bids_app.validation.evaluation import workers_for_folds
from bids_app.validation.intervals import (
    SHARED_TRAINING,
    bootstrap_metrics,
    compare_scores,
    interval_columns,
)
from bids_app.validation.metrics import Scores, ranking_metric
from bids_app.validation.permutation import ALPHA
from bids_app.validation.splits import Split
from bids_app.validation.statistics import holm

#: Further repeats are run while all the lesions' folds hold fewer values than this.
BUDGET = 1e9
#: Added to a Gram matrix's diagonal, as a share of it, so that it has a Cholesky factor.
JITTER = 1e-10
COLUMNS = {
    "network": "The network, or the region where the atlas has no networks.",
    "whole": "The held-out metric with nothing removed, on the same folds.",
    "without": "With the model trained and tested without it.",
    "change": "without minus whole. Near zero if the rest carries the same information.",
    "alone": "With nothing else. For connectivity: the connections within the network, or those "
    "of the region with all others.",
    "p_holm": "The two-sided p of the change, corrected for the number of rows (Holm).",
    "without_low": "Columns that end in low and high are 95% intervals, each for its own row: they "
    "are not corrected for the number of rows.",
}


def check_lesions(cohort: Cohort) -> None:
    """Refuse ``--lesions`` where there is nothing with a name to remove."""
    settings = cohort.settings
    if not settings.lesions:
        return
    if model_class(settings).input_kind != "matrix":
        raise UsageError(f"--lesions does not work with --model {settings.model}. Choose another.")
    for family in [f for f in cohort.families if f.name != TABLE] or cohort.families:
        if family.gives_maps:
            space = cohort.space_of(family.name)
            if space and not (settings.atlas or is_adult_mni(space)):
                raise _needs_atlas(space)
            if space and settings.atlas:
                load_atlas(settings.atlas, space, settings.atlas_labels)
        elif family.name != "connectivity":
            raise UsageError(
                f"--lesions removes regions from maps or connectivity, and {family.name} is "
                "neither. Choose other --features."
            )


def _needs_atlas(space: str) -> UsageError:
    return UsageError(
        "--lesions needs an --atlas, as the default regions are volumes in adult MNI space and the "
        f"maps {f'are in {space}' if space else 'name no space'}."
    )


@dataclass(frozen=True)
class _Plan:
    """``members`` has, by block and by name, the voxels or regions that a lesion removes.
    ``refitted`` are the blocks that are cut before their steps."""

    problem: Problem
    names: Sequence[str]
    members: Mapping[str, Mapping[str, Array]]
    refitted: Sequence[str]


def describe_lesions(outcome: StudyOutcome, brain_only: bool) -> Findings:
    """``brain_only`` says that the outcome is of the brain's part of a model with predictors."""
    problem, blocks = outcome.problem, outcome.problem.samples.blocks
    kinds, members = {}, {}
    for name, block in blocks.items():
        kinds[name], members[name] = _members(block, outcome.settings)
    names = list(dict.fromkeys(name for own in members.values() for name in own))
    if len(names) < 2:
        return Findings(warnings=["--lesions found fewer than two regions in the features."])
    of_edges = [name for name, block in blocks.items() if isinstance(block.columns, Edges)]
    # Refitting a tangent space for each of a hundred regions would take hours.
    if plain := any(kinds[name] == "region" for name in of_edges):
        problem = replace(problem, pipeline=correlation_pipeline(outcome))
    size = len(names) * len(problem.first_repeat) * sum(b.values.size for b in blocks.values())
    affordable = int(BUDGET // size) if problem.has_closed_form else 1
    repeats = min(max(affordable, 1), outcome.cv.n_repeats)
    problem = replace(problem, plan=replace(problem.plan, repeats=repeats))
    score = partial(_score_fold, _Plan(problem, names, members, [] if plain else of_edges))
    workers = workers_for_folds(problem, outcome.workers)
    scores = cross_predict(score, problem.splits, len(problem.samples), workers, "Lesions")
    whole = scores[:, 0]
    measured = [
        {"network": name} | _compare(problem, whole, scores[:, 2 * n + 1], scores[:, 2 * n + 2])
        for n, name in enumerate(names)
    ]
    section = Lesions(
        of=" or ".join(sorted({kinds[name] for name in blocks if members[name]})),
        metric=ranking_metric(problem.target),
        whole=_metric(problem, whole),
        repeats=repeats,
        on_correlations=plain,
        brain_only=brain_only,
    )
    rows = pd.DataFrame(measured).sort_values("change", kind="stable")
    rows["p_holm"] = holm(rows.pop("p").to_numpy(float))
    rows.insert(1, "metric", section.metric)
    rows.insert(2, "whole", section.whole.value)
    description = f"Held-out performance without each {section.of}, and with it alone."
    if plain:
        description += " The model was refitted to plain correlations, also for the whole."
    if brain_only:
        description += " It had the brain data alone, without the subjects' table."
    table = ResultTable(rows, description, COLUMNS)
    section = replace(section, in_words=_in_words(outcome, section, rows))
    return Findings(section.as_metrics(), {"lesions": table}, summary=[section.in_words])


def _members(block: Block, settings: Settings) -> tuple[str, dict[str, Array]]:
    """Whether the block has networks or only regions, and each one's voxels or regions."""
    columns, networks = block.columns, {}
    if not isinstance(columns, Voxels):
        means = block.selection.regions if block.selection else ()
        regions = columns.regions if isinstance(columns, Edges) else means
        members = {name: np.array([number]) for number, name in enumerate(regions)}
        if isinstance(columns, Edges):
            networks = dict(zip(regions, columns.networks, strict=False))
    elif settings.atlas:
        atlas = load_atlas(settings.atlas, columns.grid.space or None, settings.atlas_labels)
        members = region_columns(atlas, columns)
        networks = dict(zip(atlas.regions, atlas.networks, strict=False))
    elif anatomy := load_anatomy(columns.grid.space):
        names = anatomy.names_of(columns)
        members = pd.Series(names).groupby(names).indices
        members.pop("", None)
    else:
        raise _needs_atlas(columns.grid.space)
    of_network: dict[str, list[Array]] = {}
    for region in filter(networks.get, members):
        of_network.setdefault(networks[region], []).append(members[region])
    if len(of_network) < 2:
        return "region", members
    return "network", {name: np.unique(np.concatenate(own)) for name, own in of_network.items()}


def _score_fold(plan: _Plan, split: Split) -> Scores:
    """The held-out scores with nothing removed, then without each name and with it alone. They are
    NaN where no feature remains."""
    problem, learner = plan.problem, plan.problem.pipeline.learner
    _, train, test = problem.prepare(split)
    labels, n_train = problem.labels[None, split.train], len(train)
    is_scaled = any(block.divided_by is not None for block in train.blocks.values())
    own_units = is_scaled and learner.fit(train, labels[0]).params.get(OWN_UNITS, False)
    train, test = _without_places(train, own_units), _without_places(test, own_units)
    scores = [score_fold(learner, train, labels, test)]
    by_kernel = all(member.rotation_invariant for member in learner.members())
    columns = {
        name: _Columns(np.vstack([block.values, test.blocks[name].values]), by_kernel)
        for name, block in train.blocks.items()
        if name not in plan.refitted
    }
    for lesion, alone in product(plan.names, (False, True)):
        pairs = {}
        for name, block in train.blocks.items():
            members = plan.members[name].get(lesion, np.zeros(0, dtype=int))
            if name in plan.refitted:
                pairs[name] = _refit(problem, split, name, members, alone)
                continue
            if isinstance(block.columns, Edges):
                members = np.flatnonzero(np.isin(block.columns.pairs, members).any(axis=0))
            if (values := columns[name].cut(members, alone)).size:
                unnamed = Named(("",) * values.shape[1])
                pairs[name] = [
                    replace(rows.blocks[name], values=own, columns=unnamed)
                    for rows, own in ((train, values[:n_train]), (test, values[n_train:]))
                ]
        if not any(pairs.values()):
            scores.append(replace(scores[0], values=scores[0].values * np.nan))
            continue
        cut_train, cut_test = (
            replace(rows, blocks={name: pair[side] for name, pair in pairs.items() if pair})
            for side, rows in enumerate((train, test))
        )
        scores.append(score_fold(learner, cut_train, labels, cut_test))
    return Scores.combine(np.concatenate, scores)


def _without_places(samples: Samples, own_units: bool) -> Samples:
    """A lesion's voxels are plain columns, in which ridge has no global signal to damp and no
    units to choose. The whole must be fitted so too, or every lesion would seem costly."""
    blocks = dict(samples.blocks)
    for name, block in samples.blocks.items():
        if isinstance(block.columns, Voxels):
            values, unnamed = block.values, Named(("",) * len(block.columns))
            if own_units and block.divided_by is not None:
                values = values * (block.divided_by / _usual_divisor(samples, block.source))
            blocks[name] = replace(block, values=values, columns=unnamed, divided_by=None)
    return replace(samples, blocks=blocks)


def _usual_divisor(samples: Samples, family: str) -> float:
    """Of a family's voxels. In these units it keeps its size beside the other families."""
    divisors = [block.divided_by for block in samples.blocks.values() if block.source == family]
    squares = np.concatenate([one for one in divisors if one is not None], dtype=float) ** 2
    return float(np.sqrt(squares[squares > 0].mean())) if squares.any() else 1.0


@dataclass(frozen=True)
class _Columns:
    """A fold's rows of one block. A kernel model sees only their inner products, so it can have a
    square root of the Gram matrix, from which a lesion's part is cheaply subtracted."""

    values: Array
    by_kernel: bool

    @cached_property
    def gram(self) -> Array:
        return inner_products(self.values, self.values)

    def cut(self, members: Array, alone: bool) -> Array:
        (n_rows, width), own = self.values.shape, self.values[:, members]
        if alone:
            return own
        if not self.by_kernel or width - len(members) <= n_rows:
            return np.delete(self.values, members, axis=1)
        jitter = JITTER * mean_diagonal(self.gram) * np.eye(n_rows)
        return np.linalg.cholesky(self.gram - inner_products(own, own) + jitter)


def _refit(problem: Problem, split: Split, name: str, members: Array, alone: bool) -> list[Block]:
    """A block's training and test rows, made from some regions only; empty if they have no edge."""
    block = problem.samples.blocks[name]
    edges = block.columns
    assert isinstance(edges, Edges)
    kept = members if alone else np.delete(np.arange(len(edges.regions)), members)
    if len(kept) < 2:
        return []
    cut = select(block, Selection(edges, kept), edges.subset(kept))
    problem = replace(problem, samples=replace(problem.samples, blocks={name: cut}))
    try:
        sides = problem.prepare(split)[1:]
    except DataError:  # Too few subjects have these regions.
        return []
    return [rows.blocks[name] for rows in sides]


def _compare(problem: Problem, whole: Scores, without: Scores, alone: Scores) -> dict[str, float]:
    change = Estimate(np.nan)
    if np.isfinite(without.values).all():
        units, seed = problem.samples.table["unit"], problem.plan.seed
        change = compare_scores(
            problem.target, problem.labels, without, whole, units, SHARED_TRAINING, seed
        )
    row: dict[str, float] = {}
    for column, metric in (
        ("without", _metric(problem, without)),
        ("change", change),
        ("alone", _metric(problem, alone)),
    ):
        row |= {column: metric.value, **interval_columns(metric, column)}
    return row | {"p": np.nan if change.p is None else change.p}


def _metric(problem: Problem, scores: Scores) -> Estimate:
    if not np.isfinite(scores.values).all():
        return Estimate(np.nan)
    table = {k: v for k, v in problem.samples.table.items() if k in ("unit", "participant_id")}
    return bootstrap_metrics(
        problem.target, problem.labels, scores, table, SHARED_TRAINING, problem.plan.seed
    )[ranking_metric(problem.target)]


def _beats_chance(outcome: StudyOutcome, section: Lesions) -> bool:
    """By the interval of the whole, and by the study's permutation test if it had one."""
    p, whole = outcome.cv.metrics[section.metric].p, section.whole
    above = whole.ci is not None and whole.ci[0] > nominal_chance(section.metric)
    return above and (not is_known(p) or is_significant(p))


def _in_words(outcome: StudyOutcome, section: Lesions, rows: pd.DataFrame) -> str:
    metric = "correlation" if section.metric == "r" else METRICS[section.metric]
    noun, whole, n_repeats = section.of, fixed(section.whole.value), outcome.cv.n_repeats
    differences = ["the brain data alone"] * section.brain_only
    differences += ["plain correlations"] * section.on_correlations
    differences += [f"{section.repeats} of the {n_repeats} repeats"] * (section.repeats < n_repeats)
    start = f"The lesions used {series(differences)}. " if differences else ""
    if not _beats_chance(outcome, section):
        return (
            f"{start}With nothing removed, the {metric} of {whole} was not clearly above chance, "
            f"so the lesions point to no {noun}."
        )
    needed = rows[(rows["change"] < 0) & (rows["p_holm"] <= ALPHA)]
    loss = f"Removing any one {noun} did not clearly lower the {metric} of {whole}."
    if len(needed):
        name, without = needed.iloc[0][["network", "without"]]
        loss = (
            f"Allowing for their number, the model needed {len(needed)} of the {len(rows)} "
            f"{noun}s: without {called(name, noun)}, the {metric} fell from {whole} to "
            f"{fixed(without)}."
        )
    best = rows.sort_values("alone", ascending=False).iloc[0]
    return (
        f"{start}{loss} The best alone was {called(best['network'], noun)} "
        f"({fixed(best['alone'])}); as the best of {len(rows)}, that figure is optimistic."
    )

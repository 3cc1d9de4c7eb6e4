"""What the flagged confounders leave of a study's headline, and what a user can do about them."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum, auto

import pandas as pd

from bids_app.core.errors import ExpectedError
from bids_app.core.findings import Estimate
from bids_app.inputs.vocabulary import names_mean_fd
from bids_app.reports.verdict import Verdict, judge, nominal_chance
from bids_app.reports.wording import METRICS, estimate
from bids_app.study.design import SampleKind
from bids_app.study.matching import matched_sets
from bids_app.study.study import Study
from bids_app.validation.assembly import model_class
from bids_app.validation.audit.confounders import Confounder
from bids_app.validation.audit.verdicts import LEAST_DROP, STRONG

#: An interval that includes chance, and spans this share of the metric's range, tells nothing.
UNINFORMATIVE = 0.6
#: Matching is advised only if it would leave this many sets to train on.
MIN_MATCHED_SETS = 10


class Remainder(StrEnum):
    #: Subjects who are alike in the confounders hardly ever differ in the target.
    UNKNOWN = auto()
    #: There was no result for them to explain.
    NO_RESULT = auto()
    ALL = auto()
    PART = auto()
    UNCERTAIN = auto()
    NOTHING = auto()


@dataclass(frozen=True)
class Conclusion:
    """``adjusted`` is the ``metric`` of the headline's ``split``, among subjects who are alike."""

    split: str
    metric: str
    adjusted: Estimate
    remainder: Remainder

    @classmethod
    def of(
        cls,
        split: str,
        metric: str,
        pooled: Estimate,
        headline: Estimate,
        adjusted: Estimate,
        only_site: bool,
    ) -> "Conclusion":
        """``headline`` is the ``pooled`` estimate, or that within sites. If ``only_site`` was
        flagged, the latter estimates the same as ``adjusted``, and a gap between them is noise."""
        drop = 0 if only_site and headline is not pooled else headline.value - adjusted.value
        chance = nominal_chance(metric)
        low, high = adjusted.ci or (-1, 1)
        has_result = _is_promising(headline, chance)
        if adjusted.p is None or (
            low <= chance and high - low > 2 * UNINFORMATIVE * (1 - chance) and has_result
        ):
            remainder = Remainder.UNKNOWN
        elif not has_result:
            # A figure over all sites, or of a small study, may look good all the same.
            looks_good = pooled.value >= STRONG[metric]
            remainder = Remainder.NOTHING if looks_good else Remainder.NO_RESULT
        elif drop < LEAST_DROP and _is_promising(adjusted, chance):
            remainder = Remainder.ALL
        else:
            by_verdict = {Verdict.BETTER: Remainder.PART, Verdict.BORDERLINE: Remainder.UNCERTAIN}
            remainder = by_verdict.get(judge(adjusted, chance), Remainder.NOTHING)
        return cls(split, metric, adjusted, remainder)

    @property
    def is_threat(self) -> bool:
        return self.remainder not in (Remainder.ALL, Remainder.NO_RESULT)

    def in_words(self, confounders: str, target: str) -> str:
        """A sentence without its capital and its full stop."""
        # A second p is given only where it answers a question that the result's own does not.
        has_moved = self.remainder in (Remainder.PART, Remainder.UNCERTAIN)
        figure = estimate(self.adjusted if has_moved else replace(self.adjusted, p=None))
        who = "test subjects" if self.split == "test" else "subjects"
        among = f"among {who} who are alike in that, {METRICS[self.metric]} is {figure}"
        doubt = f"the result may be confounded by {confounders}"
        related = f"the target goes with {confounders}, but"
        return {
            Remainder.UNKNOWN: f"{doubt}: subjects who are alike in that hardly ever differ in "
            f"{target}, so these data cannot tell the two apart",
            Remainder.NO_RESULT: f"{related} there is no result for that to explain",
            Remainder.ALL: f"{related} that does not explain the result: {among}",
            Remainder.PART: f"part of {doubt}, but some remains: {among}",
            Remainder.UNCERTAIN: f"{doubt}, and it is uncertain whether any of it remains: {among}",
            Remainder.NOTHING: f"{doubt}, and none of it is shown to remain: {among}",
        }[self.remainder]


def _is_promising(result: Estimate, chance: float) -> bool:
    """Whether p or the interval puts it above chance."""
    return judge(replace(result, p=result.p or 1.0), chance) is not Verdict.NOT_SHOWN


def remedies(study: Study, flagged: Mapping[str, Confounder]) -> Iterator[str]:
    """Options for training anew. Only those that would work are advised."""
    if study.design.external:
        return
    settings, phenotypes = study.cohort.settings, study.cohort.phenotypes
    columns = [confounder.column for confounder in flagged.values() if confounder.column]
    removed = list(map(phenotypes.column, settings.covariates))
    taken = {*removed, *settings.predictors}
    if model_class(settings).input_kind == "matrix" and (
        new := [c for c in columns if c not in taken]
    ):
        yield f"--covariates {shlex.join([*removed, *new])}"
    if columns and _can_match(study, columns):
        yield f"--match {shlex.join(columns)}"
    if not settings.max_mean_fd and (motion := [c for c in columns if names_mean_fd(c)]):
        is_only = len([name for name in phenotypes.columns if names_mean_fd(name)]) == 1
        yield "--max-mean-fd MM" if is_only else f"--exclude {shlex.quote(f'{motion[0]}>MM')}"
    if "missing_conditions" in flagged:
        yield "--conditions that everybody has"
    if "session" in flagged and study.design.sample is SampleKind.VISIT:
        yield "one --session-label"


def _can_match(study: Study, columns: list[str]) -> bool:
    cohort, settings = study.cohort, study.cohort.settings
    is_free = study.design.sample is SampleKind.SUBJECT and study.design.unit == "subject"
    if not is_free or study.target.numeric or settings.match or study.related:
        return False
    training = study.rows[study.rows["split"] == "cv"]
    trial = replace(cohort, settings=settings.updated(match=columns))
    try:
        sets = matched_sets(
            trial, study.target, pd.Series(training["label"].to_numpy(), training["participant_id"])
        )
    except ExpectedError:
        return False
    return sets[sets != ""].nunique() >= MIN_MATCHED_SETS

"""Which phenotype is predicted, the order of its classes, and their priors."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array
from bids_app.core.errors import UsageError, join_names, match_name
from bids_app.core.labels import canonical, split_words, to_labels
from bids_app.core.samples import Target
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.settings.model import Settings
from bids_app.study.cohort import Cohort
from bids_app.study.design import SESSION, USUAL_TARGETS, SampleKind, check_design
from bids_app.study.renaming import HINT, Renaming, renamable

_CONTROL_WORDS = r"control|healthy|comparison|placebo|(neuro)?typical|\bnormal\b"
_CONTROL_NAMES = "sham|(?:hc|hv|nt|ctrl?|ctl|nc|tdc?)s?|nd|con|cn|0"
_NEGATED_CONTROL = re.compile(
    rf"\b(a|ab|un|non|not|no) ?(control|healthy|(neuro)?typical|normal|({_CONTROL_NAMES})$)"
)
_NEGATION = re.compile(
    r"^n$|\b(no|not|non\w*|never\w*|without|w o|absent|absence|false|free|naive|minus|un|un\w+ed)\b"
    r"|neg(ative)?\b"
)
#: As in ``APOE4-`` and ``A-T-``, but not the hyphen of ``at-risk`` or the sign of ``-1``.
_MINUS_SIGN = re.compile(r"[-\N{MINUS SIGN}\N{EN DASH}](?=$|[)/,]|[A-Z][+-]|\s(?<=\S.\s))|^-ve$")
#: These negate only if the rest is another class: ``asymptomatic``, but not ``anxious``.
_PREFIXES = ("a", "an", "un", "in", "im", "ir", "dis", "no", "not")
MAX_CLASSES = 20


def order_classes(names: Iterable[str], meanings: Mapping[str, str]) -> list[str]:
    """The distinct classes in order. Codes are judged by their ``meanings``, if they have any."""
    described = {name: meanings.get(name, "") for name in set(names)}
    folded = {"".join(split_words(text)) for pair in described.items() for text in pair}

    def sort_key(name: str) -> tuple[tuple[int, int], str]:
        # A name in words says more than its description, which may mention controls in passing.
        text = described[name] if described[name] and (len(name) == 1 or name.isdigit()) else name
        return _rank(text, folded), name.casefold().zfill(20 if name.isdigit() else 0)

    return sorted(described, key=sort_key)


def _rank(name: str, classes: Collection[str]) -> tuple[int, int]:
    """Sort key: controls, then the most negated names, the others, and negated controls last."""
    words = split_words(name)
    spaced, joined = " ".join(words), "".join(words)
    if _NEGATED_CONTROL.search(spaced):
        return 2, 0
    if re.search(_CONTROL_WORDS, spaced) or re.fullmatch(_CONTROL_NAMES, name.casefold()):
        return 0, 0
    stems = [joined.removeprefix(prefix) for prefix in _PREFIXES if joined.startswith(prefix)]
    prefixed = [stem for stem in stems if len(stem) > 2 and stem in classes]
    return 1, -len(_NEGATION.findall(spaced) + _MINUS_SIGN.findall(name) or prefixed)


def correlated_measure(phenotypes: Phenotypes, name: str) -> pd.Series:
    """A ``--correlate`` column as numbers by subject. Two categories count as 0 and 1."""
    if phenotypes.is_numeric(name):
        return phenotypes.numbers(name)
    values = phenotypes.categories(name)
    levels = order_classes(set(values) - {""}, phenotypes.meanings(name))
    if len(levels) > 2:
        raise UsageError(
            f"--correlate takes numbers, and '{name}' has {len(levels)} categories. If they are "
            f"numbers, give --numeric {shlex.quote(name)}."
        )
    return values.map({level: number for number, level in enumerate(levels)}).astype(float)


@dataclass(frozen=True)
class ModelTarget:
    """A saved model's target, and how this dataset names it. Unless it ``is_observed``, subjects
    are predicted without their labels."""

    target: Target
    renaming: Renaming
    is_observed: bool


class SubjectLabels(NamedTuple):
    """Those who have the target, and their ``labels`` by ``Cohort.sample_ids``: class numbers, or
    the values. ``class_of`` names everybody's class, if subjects have classes.
    """

    cohort: Cohort
    target: Target
    labels: pd.Series
    class_of: Mapping[str, str | None] | None = None


def target_column(cohort: Cohort) -> str:
    phenotypes = cohort.phenotypes
    if cohort.settings.target:
        return phenotypes.column(cohort.settings.target)
    for usual in USUAL_TARGETS:
        if phenotypes.has(usual):
            return phenotypes.column(usual)
    raise UsageError(
        "Say what to predict: --decode conditions, or a --target among "
        f"{join_names(phenotypes.columns, 40) or 'the columns of --phenotypes'}."
    )


def subject_labels(cohort: Cohort, model: ModelTarget | None = None) -> SubjectLabels:
    phenotypes, settings = cohort.sample_phenotypes, cohort.settings
    if model and not model.is_observed:
        return SubjectLabels(cohort, model.target, pd.Series(0, list(cohort.sample_ids)))
    if settings.targets and not model:  # The study that they share is drawn without labels.
        ids = list(cohort.sample_ids)
        return SubjectLabels(cohort, Target("the targets"), pd.Series(np.arange(len(ids)), ids))
    if cohort.design.classifies_visits:
        return _session_labels(cohort, model)
    if model:
        with renamable():
            asked = settings.target or model.renaming.in_dataset(model.target.name)
            name = phenotypes.column(asked)
        cohort = replace(cohort, settings=settings.updated(target=name))
        numeric = model.target.numeric
    else:
        name = target_column(cohort)
        own_table = settings.features_pattern and settings.phenotypes
        unlisted = "not in --phenotypes" if own_table else "not in participants.tsv"
        cohort = cohort.without(set(cohort.subjects) - cohort.phenotypes.listed, unlisted)
        numeric = phenotypes.is_numeric(name) and not settings.classes
    cohort.require_one_visit(name)
    values = phenotypes.numbers(name) if numeric else phenotypes.categories(name)
    missing = values.isna() if numeric else values == ""
    cohort = cohort.without(values.index[missing], f"{name} is missing")
    if numeric:
        return SubjectLabels(cohort, Target(name), values[list(cohort.sample_ids)])
    if model:
        classes, values = model.target.classes, _as_model_classes(cohort, name, values, model)
    else:
        classes = _classes(cohort, name, values)
    cohort = cohort.without(values.index[~values.isin(classes)], f"{name} is another class")
    labels = values[list(cohort.sample_ids)].map(classes.index)
    class_of = None if cohort.design.sample is SampleKind.VISIT else values.to_dict()
    return SubjectLabels(cohort, Target(name, classes), labels, class_of)


def _session_labels(cohort: Cohort, model: ModelTarget | None) -> SubjectLabels:
    """Each visit's class is its session. Only subjects who have them all take part."""
    settings = cohort.settings
    present = list(cohort.session_counts)
    asked = (
        list(map(model.renaming.in_dataset, model.target.classes)) if model else settings.classes
    )
    classes = [
        match_name(name.removeprefix("ses-"), present, "session") for name in asked
    ] or present
    if len(classes) > MAX_CLASSES:
        raise UsageError(f"There are {len(classes)} sessions. Choose some with --session-label.")
    lacking = [who for who, labels in cohort.visits.items() if not set(classes) <= set(labels)]
    cohort = cohort.without(lacking, f"lacks one of the sessions {join_names(classes)}")
    sessions = pd.Series([*chain(*cohort.visits.values())], cohort.visit_ids)
    cohort = cohort.without(sessions.index[~sessions.isin(classes)], "another session")
    labels = sessions[cohort.visit_ids].map(classes.index)
    return SubjectLabels(cohort, Target(SESSION, tuple(classes)), labels)


def _classes(cohort: Cohort, column: str, values: pd.Series) -> tuple[str, ...]:
    """The classes that were asked for, or else all that the subjects have."""
    present = order_classes(values[list(cohort.sample_ids)], cohort.phenotypes.meanings(column))
    asked = (canonical(name) for name in cohort.settings.classes)
    classes = [*dict.fromkeys(match_name(name, present, f"class of '{column}'") for name in asked)]
    classes = classes or present
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UsageError(
            f"'{column}' gives {len(classes)} classes ({join_names(classes)}), and 2 to "
            f"{MAX_CLASSES} are needed. Choose with --classes, or give --numeric "
            f"{shlex.quote(column)}."
        )
    return tuple(classes)


def _as_model_classes(
    cohort: Cohort, column: str, values: pd.Series, model: ModelTarget
) -> pd.Series:
    """The values under the model's names for its classes, and missing where it has none."""
    classes = model.target.classes
    renamed = values.map(lambda value: model.renaming.category(value, classes))
    taking_part = renamed[list(cohort.sample_ids)]
    absent = [name for name in classes if name not in set(taking_part)]
    if absent and taking_part.isna().any():
        others = join_names(sorted(set(values[taking_part.index[taking_part.isna()]])))
        raise UsageError(f"Nobody's '{column}' is {join_names(absent)}; it has {others}. {HINT}")
    return renamed


def subject_groups(cohort: Cohort, option: str) -> tuple[Cohort, Target, pd.Series, dict[str, str]]:
    """``subject_labels`` for an ``option`` that needs groups, and their labels in file names."""
    check_design(cohort.settings)
    name = target_column(cohort) if cohort.design.within_scans else None
    if name and cohort.design.sessions == "separate" and cohort.phenotypes.varies_by_visit(name):
        raise UsageError(
            f"With {option}, --target names groups of subjects, and '{name}' differs between "
            f"visits. Name one, as in {shlex.quote(name)}@SESSION."
        )
    cohort, target, numbers, _ = subject_labels(cohort)
    if target.numeric:
        raise UsageError(
            f"With {option}, --target names groups, and '{target.name}' is a number. "
            f"Give --categorical {shlex.quote(target.name)}, or another column."
        )
    return cohort, target, numbers, to_labels(target.classes, f"The column '{target.name}'")


def priors(settings: Settings, target: Target) -> Array | None:
    """Each class's share by ``--prevalence``, if it is given."""
    if not (shares := settings.prevalence):
        return None
    if target.numeric:
        raise UsageError(f"--prevalence is for classes, and '{target.name}' is a number.")
    if len(shares) == 1:
        shares = (1 - shares[0], shares[0])
    if len(shares) != target.n_scores or abs(sum(shares) - 1) > 0.02:
        raise UsageError(
            f"--prevalence needs shares that add up to 1 for {join_names(target.classes)}, in that "
            "order. Of two classes, the second's is enough."
        )
    return np.array(shares) / sum(shares)


def at_prevalence(probabilities: Array, settings: Settings, target: Target) -> Array:
    """Probabilities ``(rows, classes)`` at equal priors, adjusted to ``--prevalence``."""
    if (shares := priors(settings, target)) is None:
        return probabilities
    return probabilities * shares / (probabilities @ shares)[:, None]

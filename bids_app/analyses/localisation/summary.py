"""The sentence that says where the signal is, and which way it goes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from bids_app.analyses.localisation.associations import Association
from bids_app.analyses.localisation.regions import called, structure_names, with_anatomy
from bids_app.analyses.localisation.sections import Localisation
from bids_app.analyses.sections import Question
from bids_app.core.columns import Voxels
from bids_app.core.errors import counted
from bids_app.core.findings import ResultTable
from bids_app.reports.wording import CONFOUNDER_KINDS, block_in_words, series
from bids_app.validation.audit.explanation import Audit
from bids_app.validation.permutation import ALPHA

NAMED_IN_SUMMARY = 3
NOUNS = {"voxel": "voxel", "grayordinate": "grayordinate", "edge": "connection", "region": "region"}
#: The tables in which the summary looks for each kind's strongest.
SUMMARISED = {
    "voxel": ["peaks"],
    "edge": ["patternEdges", "edges"],
    "region": ["associations"],
    "network pair": ["networks"],
}


def in_words(
    section: Localisation,
    tested: Sequence[Association],
    tables: Mapping[str, ResultTable],
    question: Question,
    confounders: Sequence[str],
) -> str:
    """Nothing if the features are variables without a place."""
    if not (kinds := [kind for kind in NOUNS if kind in section.tested]):
        return ""
    nouns, target = series((NOUNS[kind] for kind in kinds), "or"), question.target
    if section.too_few:
        return f"There were too few {section.too_few} to test any single {nouns}."
    effect = "difference" if target.classes else f"association with {target.name}"
    directions = _directions(tested, question)
    clauses = [
        counted(count, noun) + _strongest(_places(kind, tested, tables), directions)
        for kind, noun in (NOUNS | {"network pair": "network average"}).items()
        if (count := section.significant.get(kind))
    ]
    start = "After correction for the number of tests, there was"
    if not clauses:
        return f"{start} no clear {effect} in any single {nouns}, though a diffuse one may exist."
    sentence = f"{start} {'a' if target.classes else 'an'} {effect} in {'; and in '.join(clauses)}."
    if question.unit == "run":
        sentence += " That holds for these subjects only."
    if confounders:
        sentence += f" It may also reflect {series(confounders, 'or')}."
    return sentence


def open_confounders(audit: Audit | None, within_sites: bool) -> list[str]:
    """The flagged confounders in plain words, but for the site if the test held it constant."""
    tests = (audit and audit.confounders) or {}
    kinds = {name: tests[name].kind for name in (audit.flagged if audit else ())}
    left = (name for name, kind in kinds.items() if not (within_sites and kind == "site"))
    return list(dict.fromkeys(CONFOUNDER_KINDS.get(kinds[name], name) for name in left))


def _directions(tested: Sequence[Association], question: Question) -> dict[tuple[str, bool], str]:
    """By contrast, and by whether t is positive: what that means."""
    target, words = question.target, {}
    several = len({each.block for each in tested}) > 1
    for each in tested:
        of = f", for {block_in_words(each.block)}" * several
        for positive in (True, False):
            way = f"{'rising' if positive else 'falling'} with {target.name}"
            if target.classes:
                way = f"{'higher' if positive else 'lower'} in {question.name_of(each.label)}"
            words[each.contrast, positive] = (
                way + " than in the rest" * (len(target.classes) > 2) + of
            )
    return words


def _places(
    kind: str, tested: Sequence[Association], tables: Mapping[str, ResultTable]
) -> pd.DataFrame:
    """The significant rows, the strongest first, with their ``place`` where it has a name."""
    if kind == "grayordinate":
        rows = pd.concat(_by_structure(tested))
    elif table := next(filter(None, map(tables.get, SUMMARISED[kind])), None):
        rows = table.rows
    else:
        return pd.DataFrame()
    rows = rows[rows["p_fwe"] <= ALPHA].sort_values("t", key=lambda t: -t.abs(), kind="stable")
    if kind in ("edge", "network pair"):
        noun = "region" if kind == "edge" else "network"
        top = rows.iloc[0]
        first, second = (
            with_anatomy(called(top[f"{noun}_{side}"], noun), top.get(f"near_{side}", ""))
            for side in (1, 2)
        )
        place = f"within {first}" if first == second else f"between {first} and {second}"
        return rows[:1].assign(place=place)
    names = rows["variable" if kind == "region" else "region"]
    return rows.assign(place=[name and f"in {called(name)}" for name in names])


def _by_structure(tested: Sequence[Association]) -> Iterator[pd.DataFrame]:
    for each in tested:
        if isinstance(each.columns, Voxels) and (layout := each.columns.grid.grayordinates):
            names = np.char.add("the ", structure_names(layout))[each.columns.index]
            rows = {"contrast": each.contrast, "region": names, "t": each.t, "p_fwe": each.p_fwe}
            yield pd.DataFrame(rows)


def _strongest(rows: pd.DataFrame, directions: Mapping[tuple[str, bool], str]) -> str:
    """Up to three places, each with its direction."""
    if rows.empty:
        return ""
    rows = rows.assign(
        way=list(map(directions.get, zip(rows["contrast"], rows["t"] > 0, strict=True)))
    )
    named = rows[rows["place"] != ""].drop_duplicates("place")[:NAMED_IN_SUMMARY]
    if named.empty:
        return f" (the strongest {rows['way'].iloc[0]})"
    groups = [
        f"{series([first, *(place.removeprefix('in ') for place in others)])} ({way})"
        for way, (first, *others) in named.groupby("way", sort=False)["place"]
    ]
    return f", most strongly {series(groups)}"

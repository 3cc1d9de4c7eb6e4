"""Finding a study's possible confounders among its phenotypes, files and features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array, gen_slices, safe_divide
from bids_app.core.columns import Edges
from bids_app.core.errors import DataError, UsageError
from bids_app.core.progress import log
from bids_app.core.samples import Block, Samples, Table
from bids_app.inputs.vocabulary import Meaning, is_clinical, meaning_of, words_of
from bids_app.study.study import Study
from bids_app.validation.audit.file_facts import file_facts
from bids_app.validation.audit.redundancy import TargetColumn, repeats
from bids_app.validation.audit.solver import MIN_ROWS, is_known
from bids_app.validation.intervals import Z

#: How many columns of each kind are audited unasked, in the order in which they are listed.
MOST_OF_KIND = {
    "motion": 3, "missing": 1, "site": 3, "scanner": 5, "age": 2, "sex": 2, "iq": 2,
    "education": 2, "medication": 3, "diagnosis": 2,
}  # fmt: skip
#: How many columns of a kind are read in search of those.
MOST_READ = 30
#: A part or a stand-in, such as verbal IQ, is not needed if this share of rows have the real thing.
WELL_KNOWN = 0.8
#: Missingness is audited from this share of the rows, or from half of the smallest class.
MIN_SHARE_MISSING = 0.1
MIN_PER_GROUP = 3
MAX_CATEGORIES = 200


def missing_data(blocks: Mapping[str, Block]) -> Table:
    """Each row's share of missing features, and which blocks it lacks altogether."""
    shares = {name: missing_share(block) for name, block in blocks.items()}
    lacking = np.array(list(shares.values())).T == 1
    return {
        "missing_data": np.mean(list(shares.values()), axis=0),
        "missing_conditions": np.array([row.tobytes().hex() for row in lacking]),
    }


def missing_share(block: Block) -> Array:
    values = block.values
    if block.kind == "covariance":
        values = np.diagonal(values, axis1=1, axis2=2)
    elif values.dtype.kind != "f":
        return np.zeros(len(values))
    return np.array([np.count_nonzero(np.isnan(row)) / row.size for row in values])


def motion_in_edges(block: Block, motion: Array) -> dict[str, float]:
    """QC-FC (Ciric et al., 2017), the correlation of each edge with head motion over the rows:
    its median size, the share with p < 0.05, and its rank correlation with the edge's length."""
    edges, rows = block.columns, np.flatnonzero(is_known(motion))
    assert isinstance(edges, Edges)
    first, second = edges.pairs
    sums = np.zeros((6, len(edges)))
    for part in gen_slices(len(rows), 32):
        values = block.values[rows[part]][:, first, second]
        known, x = np.isfinite(values), motion[rows[part]] - motion[rows].mean()
        values, powers = np.where(known, values, 0).astype(float), x ** np.arange(3)[:, None]
        sums += np.vstack([powers @ known, powers[:2] @ values, (values**2).sum(axis=0)])
    n, (x, xx, y, xy, yy) = sums[0], safe_divide(sums[1:], sums[0])
    variances = (xx - x**2) * (yy - y**2)
    used = (n >= MIN_ROWS) & (variances > 1e-18)
    if not used.any():
        return {}
    r = ((xy - x * y)[used] / np.sqrt(variances[used])).clip(-0.999999, 0.999999)
    summary = {
        "median_absolute_r": float(np.median(np.abs(r))),
        "share_significant": float(np.mean(np.abs(np.arctanh(r)) * np.sqrt(n[used] - 3) > Z)),
    }
    if edges.coordinates is not None:
        ends = edges.coordinates.astype(float)
        lengths = np.linalg.norm(ends[first] - ends[second], axis=1)[used]
        if np.ptp(lengths) > 0 and np.ptp(r) > 0:
            correlations = pd.DataFrame({"length": lengths, "r": r}).corr(method="spearman")
            summary["distance_r"] = float(correlations.to_numpy()[0, 1])
    return summary


@dataclass(frozen=True)
class Confounder:
    """Something other than the brain that may predict the target.

    Attributes
    ----------
    kind : str
        One of ``MOST_OF_KIND``, or visit, covariate or audit.
    values : array of shape (n_samples,)
        Floats with NaN, or strings with "" for missing.
    column : str or None
        Its name for options such as ``--covariates``; none if it is no column of the phenotypes.
    """

    kind: str
    values: Array
    column: str | None = None


def find_confounders(study: Study, samples: Samples) -> dict[str, Confounder]:
    """The confounders that vary, by name. A faulty column is an error only if the user named it."""
    phenotypes, target = study.cohort.phenotypes, TargetColumn(study)
    asked = _asked_for(study)
    found = {name: c for name, c in asked.items() if _can_be_tested(study, c.values)}
    for name in sorted(set(map(phenotypes.column, study.cohort.settings.audit)) - found.keys()):
        log.warning(
            f"'{name}' is not audited: it is the target, constant, an identifier, or missing in "
            "all classes but one."
        )
    expected = {n: c for n, c in asked.items() if not is_clinical(n, phenotypes.description(n))}
    for kind, meanings in _recognised(study, target).items():
        for position, name in enumerate(list(meanings)[:MOST_READ]):
            alike = [c.values for c in found.values() if c.kind == kind]
            if name in asked or not _is_needed(meanings[name], alike):
                continue
            if not (candidate := _read(study, name, kind, target)):
                continue
            if kind in ("age", "sex", "motion") and not (position or alike):
                expected[name] = candidate
            if _can_be_tested(study, candidate.values) and _is_new(candidate, found.values()):
                found[name] = candidate
    if "session" in study.rows and not study.design.classifies_visits:
        visit = Confounder("visit", samples.table["session"])
        found |= {"session": visit} if is_informative(visit.values) else {}
    for name, values in missing_data(samples.blocks).items():
        if is_informative(values):
            found.setdefault(name, Confounder("missing", values))
    derived = _from_files(study, samples, target) | _missingness(study, expected)
    for name, candidate in derived.items():
        if _can_be_tested(study, candidate.values) and _is_new(candidate, found.values()):
            # A column of that name says something else, or it would have made this a duplicate.
            found[f"{name}_in_files" if phenotypes.has(name) else name] = candidate
    order = [*MOST_OF_KIND, "visit", "covariate", "audit"]
    return dict(sorted(found.items(), key=lambda item: order.index(item[1].kind)))


def is_informative(values: Array) -> bool:
    """Whether enough rows have a value, and they neither all agree nor all have their own name."""
    known = values[is_known(values)]
    distinct = len(np.unique(known))
    most = len(known) if values.dtype.kind == "f" else min(len(known) // 2, MAX_CATEGORIES)
    return len(known) >= MIN_ROWS and 2 <= distinct <= most


def _can_be_tested(study: Study, values: Array) -> bool:
    """Whether it varies among those who have it, and they differ in the target."""
    counts = np.unique(study.labels[is_known(values)], return_counts=True)[1]
    least = 1 if study.target.numeric or is_known(values).all() else MIN_PER_GROUP
    return is_informative(values) and (counts >= least).sum() >= min(2, len(set(study.labels)))


def _asked_for(study: Study) -> dict[str, Confounder]:
    phenotypes, settings = study.cohort.phenotypes, study.cohort.settings
    kinds = dict.fromkeys(map(phenotypes.column, settings.audit), "audit")
    kinds |= dict.fromkeys(map(phenotypes.column, settings.covariates), "covariate")
    for name in kinds:
        if meaning := meaning_of(name, phenotypes.description(name)):
            kinds[name] = meaning.kind
    kinds |= {phenotypes.column(settings.site): "site"} if settings.site else {}
    return {
        name: Confounder(kind, study.column(name), name)
        for name, kind in kinds.items()
        if name not in (study.target.name, settings.target)
    }


def _recognised(study: Study, target: TargetColumn) -> dict[str, dict[str, Meaning]]:
    """By kind, the columns that are named like it, the best first. The target has no say in that
    order, as choosing by it would bias the tests."""
    phenotypes, predictors = study.cohort.phenotypes, set(study.cohort.settings.predictors)
    meanings = {
        name: meaning
        for name in phenotypes.columns
        if name not in predictors and name not in target.columns
        if (meaning := meaning_of(name, phenotypes.description(name)))
    }
    # A raw score mostly tells a child's age.
    ranked = sorted(meanings, key=lambda n: ("raw" in words_of(n), meanings[n], len(n)))
    return {
        kind: {name: meanings[name] for name in ranked if meanings[name].kind == kind}
        for kind in MOST_OF_KIND
        if kind not in target.kinds and (kind != "diagnosis" or study.target.numeric)
    }


def _is_needed(meaning: Meaning, alike: list[Array]) -> bool:
    """Whether a column could add to those of its kind that were found before."""
    is_one_thing = meaning.kind not in ("site", "scanner", "medication")
    is_stand_in = meaning.is_minor or (meaning.doubt > 0 and is_one_thing)
    is_covered = any(is_known(values).mean() >= WELL_KNOWN for values in alike)
    return len(alike) < MOST_OF_KIND[meaning.kind] and not (is_stand_in and is_covered)


def _read(study: Study, name: str, kind: str, target: TargetColumn) -> Confounder | None:
    """A column, unless it is faulty, is not what its name says, or restates the target."""
    try:
        values = study.column(name)
    except (DataError, UsageError) as error:
        log.warning(f"'{name}' is not audited. {error}")
        return None
    is_score = kind in ("sex", "diagnosis") and values.dtype.kind == "f"
    if is_score or target.is_restated_by(name, values):
        return None
    return Confounder(kind, values, name)


def _is_new(candidate: Confounder, found: Iterable[Confounder]) -> bool:
    """Whether it repeats nothing of its kind. If sex coincides with site, both are worth naming."""
    kinds = {"site", "scanner"} if candidate.kind in ("site", "scanner") else {candidate.kind}
    return not any(c.kind in kinds and repeats(candidate.values, c.values) for c in found)


def _from_files(study: Study, samples: Samples, target: TargetColumn) -> dict[str, Confounder]:
    found = {}
    if "scanner" not in target.kinds:
        found = {name: Confounder("scanner", values) for name, values in file_facts(study).items()}
    # Our own features record their duration, as minutes.
    volumes = [b.per_row["volumes"] for b in samples.blocks.values() if "volumes" in b.per_row]
    if volumes and not all(file.record for file in study.cohort.all_files):
        found["volumes"] = Confounder("missing", np.sum(volumes, axis=0, dtype=float))
    return found


def _missingness(study: Study, columns: Mapping[str, Confounder]) -> dict[str, Confounder]:
    """Who lacks each column, if they are enough to be a class or one end of the target."""
    least = MIN_SHARE_MISSING * len(study.rows)
    if not study.target.numeric:
        least = min(least, np.unique(study.labels, return_counts=True)[1].min() / 2)
    known = {name: is_known(column.values) for name, column in columns.items()}
    return {
        f"{name}_missing": Confounder("missing", np.where(has, "known", "missing"))
        for name, has in known.items()
        if (~has).sum() >= max(least, MIN_PER_GROUP)
    }

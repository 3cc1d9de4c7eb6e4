"""Finding a study's possible confounders among its phenotypes and features."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array, gen_slices, safe_divide
from bids_app.core.columns import Edges
from bids_app.core.errors import DataError, UsageError
from bids_app.core.progress import log
from bids_app.core.samples import Block, Samples, Table
from bids_app.inputs.cells import SITE_LIKE
from bids_app.study.run_quality import names_mean_fd
from bids_app.study.study import Study
from bids_app.validation.audit.solver import MIN_ROWS, is_known
from bids_app.validation.intervals import Z

#: Columns with these names are audited by default.
_NAME_PATTERNS = {
    "motion": r"(func[_.]?)?(head[_.]?|mean[_.]?)?motion",
    "missing": r"minutes",
    "age": r"(interview[_.]?|scan[_.]?)?age([_. ]?(at[_.]?scan|(in[_.]?)?(years|yrs|months)))?",
    "sex": r"(biological[_.]?)?(sex|gender)([_.]?at[_.]?birth)?",
}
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
    """``kind`` is motion, missing, site, visit, age, sex, covariate or audit. ``values`` follow
    the rows: floats with NaN, or strings with "" for missing."""

    kind: str
    values: Array


def find_confounders(study: Study, samples: Samples) -> dict[str, Confounder]:
    """The confounders that vary, by name. A faulty column is an error only if the user named it."""
    phenotypes, settings = study.cohort.phenotypes, study.cohort.settings
    asked = dict.fromkeys(map(phenotypes.column, settings.audit), "audit")
    asked |= dict.fromkeys(map(phenotypes.column, settings.covariates), "covariate")
    asked |= {phenotypes.column(settings.site): "site"} if settings.site else {}
    recognised = {name: kind for name in phenotypes.columns if (kind := _kind_of(name))}
    candidates = {}
    for name, kind in (recognised | asked | recognised).items():
        if name in (study.target.name, settings.target) or (
            name in settings.predictors and name not in asked
        ):
            continue
        try:
            candidates[name] = Confounder(kind, study.column(name))
        except (DataError, UsageError) as error:
            if name in asked:
                raise
            log.warning(f"'{name}' is not audited. {error}")
    if "session" in study.rows and not study.design.classifies_visits:
        candidates["session"] = Confounder("visit", study.rows["session"].to_numpy(str))
    for name, values in missing_data(samples.blocks).items():
        candidates.setdefault(name, Confounder("missing", values))
    usable = {name: c for name, c in candidates.items() if _is_informative(c.values)}
    for name in sorted(set(map(phenotypes.column, settings.audit)) - usable.keys()):
        log.warning(
            f"'{name}' is not audited: it is the target, constant, missing or an identifier."
        )
    return usable


@cache
def _kind_of(name: str) -> str | None:
    if SITE_LIKE.search(name):
        return "site"
    if names_mean_fd(name):
        return "motion"
    return next((k for k, regex in _NAME_PATTERNS.items() if re.fullmatch(regex, name, re.I)), None)


def _is_informative(values: Array) -> bool:
    known = values[is_known(values)]
    distinct = len(np.unique(known))
    most = len(known) if values.dtype.kind == "f" else min(len(known) // 2, MAX_CATEGORIES)
    return len(known) >= MIN_ROWS and 2 <= distinct <= most

"""Whether a new row is unlike those that a model was trained on."""

from collections.abc import Mapping, Sequence

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.samples import COVARIATE, Samples
from bids_app.models.covariates import enough_subjects, removed_basis, subjects_of
from bids_app.study.study import Study
from bids_app.validation.audit.confounders import missing_share

#: A trait is unusual this many robust standard deviations from the training median.
LIMIT = 4.0
#: Each kind of trait: its least standard deviation, and the words for too little and too much.
#: Over thousands of features, training rows are more alike in size than new rows would be.
_TRAITS = {
    "size": (0.12, "{} varies far less", "{} lies far from the training mean"),
    "distance": (0.12, "", "{} lies far from the training mean"),
    "missing": (0.025, "", "much more of {} is missing"),
    "motion": (0.1, "", "far more head motion"),
    "covariate": (0.0, "{} is far lower", "{} is far higher"),
}
#: With fewer features, lying close to the mean is ordinary.
MANY_FEATURES = 100


def mean_motion(study: Study) -> Array:
    """Each row's mean framewise displacement, as its runs' summaries have it, or NaN."""
    known = {
        subject: [run["mean_fd"] for run in runs.values() if run["mean_fd"]]
        for subject, runs in study.cohort.runs().items()
    }
    return np.array([np.mean(known.get(s) or np.nan) for s in study.rows["participant_id"]])


def traits(raw: Samples, prepared: Samples, motion: Array) -> dict[str, Array]:
    """Summaries of each row, keyed like ``missing glm``, with NaN where there is none: the log
    norm and missing share of each block, log motion, and the numeric covariates."""
    by_name = {"motion": np.log(motion)}
    for name, block in prepared.blocks.items():
        # Scaled, the rows' sizes would mostly tell of each scanner's noise.
        units = 1 if block.divided_by is None else block.divided_by
        squares = np.array([np.nansum(np.square(row * units, dtype=float)) for row in block.values])
        trait = "size" if len(block.columns) >= MANY_FEATURES else "distance"
        missing = missing_share(raw.blocks[name])
        by_name[f"missing {name}"] = missing
        by_name[f"{trait} {name}"] = np.log(np.where(missing < 1, squares.clip(1e-30), np.nan)) / 2
    for name, values in raw.table.items():
        if name.startswith(COVARIATE) and values.dtype.kind == "f":
            by_name[f"covariate {name.removeprefix(COVARIATE)}"] = values
    return by_name


def typical(raw: Samples, prepared: Samples, motion: Array) -> dict[str, list[float]]:
    """Each trait's median and robust standard deviation, from the training rows."""
    # Having set the mean and the covariates' slopes, these rows lie nearer than new ones will.
    n, k = removed_basis(prepared).shape
    optimism = np.log((n + k) / max(n - k, 1)) / 2
    summary = {}
    for name, values in traits(raw, prepared, motion).items():
        if enough_subjects(np.isfinite(values)[:, None], subjects_of(raw.table)).item():
            known = values[np.isfinite(values)]
            if name.startswith(("size", "distance")):
                known = known + optimism
            low, middle, high = np.quantile(known, [0.16, 0.5, 0.84]).tolist()
            spread = max((high - low) / 2, _TRAITS[name.split()[0]][0]) or float(known.std())
            summary[name] = [float(f"{middle:.3g}"), float(f"{spread:.3g}")]
    return summary


def unlike(
    row_traits: Mapping[str, Array], usual: Mapping[str, Sequence[float]]
) -> list[list[str]]:
    """For each row, the ways in which it is unusual."""
    reasons: list[list[str]] = [[] for _ in row_traits["motion"]]
    for name in (name for name in usual if name in row_traits):
        trait, _, label = name.partition(" ")
        median, spread = usual[name]
        for sign, words in zip((-1, 1), _TRAITS[trait][1:], strict=True):
            if words:
                for row in np.flatnonzero(sign * (row_traits[name] - median) > LIMIT * spread):
                    reasons[row].append(words.format(label))
    return reasons

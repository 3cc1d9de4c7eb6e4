"""Finding subjects whose maps are grossly off: in other units, offset, spiked, constant or empty.

Nothing here sees a label. The maps of a scan, which is a subject or one of its runs, are judged
together by their extremes, so it does not matter which map is of which condition.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bids_app.core.arrays import MAD_TO_SD, Array, encode_labels
from bids_app.core.columns import Voxels
from bids_app.core.errors import DataError, join_names
from bids_app.core.samples import Samples
from bids_app.features.maps import condition_of
from bids_app.models.covariates import present_regions
from bids_app.study.sources import task_of
from bids_app.study.study import Study

#: A map is off if its standard deviation over voxels is this many times larger or smaller than is
#: usual, or if its mean lies this many of the usual standard deviations from the usual mean.
MAX_RATIO = 5.0
#: The same for its most extreme voxel, which varies more between sound maps.
MAX_PEAK_RATIO = 50.0
#: Where sound maps differ widely, as degree maps do, the limits widen to this many robust
#: standard deviations between scans.
MAX_DEVIATIONS = 5.0
#: With more than this share of the scans off, it is unclear which are the sound ones.
MAX_SHARE = 1 / 3
MIN_SCANS = 3
#: A map's centre and spread are those of at most this many of its voxels.
MAX_VOXELS = 4096
#: The standard deviation that rounding to float32 leaves in a constant map, relative to its value.
ROUNDING = 1e-6
#: Each measure of a scan, and the sign of the direction in which it can be off.
_SIGNS = {"high_mean": 1, "low_mean": -1, "high_log_sd": 1, "low_log_sd": -1, "log_peak": 1}
#: For each measure, its usual value and how far from that a scan may lie.
Limits = Mapping[str, Sequence[float]]
#: What every such reason for leaving a subject out starts with.
GROSSLY_OFF = "grossly off: "
REMEDY = (
    "Make all the features in the same way and units, or leave those out with --ignore-runs or "
    "--exclude."
)


def measure_scans(maps: Array, scans: Array) -> pd.DataFrame:
    """A row for each scan, from ``maps`` ``(rows, voxels)`` and the scan of each row.

    ``flaw`` is "empty" or "constant" if any of its maps is, and otherwise "".
    """
    moments = np.full((len(maps), 3), np.nan)
    for row, values in enumerate(maps):
        if len(known := values[np.isfinite(values)].astype(float)):
            # Medians, as other units change every voxel, and even a huge effect only some.
            sample = known[:: 1 + len(known) // MAX_VOXELS]
            centre = np.median(sample)
            deviations = np.abs(sample[sample != centre] - centre)
            peak = np.abs(known - centre).max()
            spread = MAD_TO_SD * np.median(deviations) if len(deviations) else peak
            moments[row] = centre, spread, peak
    means, sds, peaks = moments.T
    varying = peaks > ROUNDING * np.abs(means)
    # A region of one voxel cannot vary.
    flaws = np.select([np.isnan(means), ~varying & (maps.shape[1] > 1)], ["empty", "constant"], "")
    log_sds, log_peaks = np.log(np.where(varying, [sds, peaks], np.nan))
    rows = {"mean": np.where(varying, means, np.nan), "log_sd": log_sds, "log_peak": log_peaks}
    by_scan = pd.DataFrame(rows | {"flaw": flaws}).groupby(scans)
    return by_scan.agg(
        high_mean=("mean", "max"),
        low_mean=("mean", "min"),
        high_log_sd=("log_sd", "max"),
        low_log_sd=("log_sd", "min"),
        log_peak=("log_peak", "max"),
        flaw=("flaw", "max"),
    )


def learn_limits(training: pd.DataFrame) -> Limits:
    """The limits that the measures of training scans set; none if there are too few."""
    training = training.dropna()
    if len(training) < MIN_SCANS:
        return {}
    limits = {}
    for name, minimum in _minimum_tolerances(training).items():
        values = training[name].to_numpy()
        # Scans that are off must not widen the limit that they are judged by.
        near = values[np.abs(values - np.quantile(values, 0.5, method="lower")) <= minimum]
        usual = np.median(near)
        limits[name] = [float(usual), float(_tolerance(near - usual, minimum))]
    return limits


def find_errors(measures: pd.DataFrame, limits: Limits) -> dict[int, str]:
    """For each scan that is off, what is wrong with a map of it, such as "is empty"."""
    errors = {scan: f"is {flaw}" for scan, flaw in measures["flaw"].items() if flaw}
    for name in ("high_log_sd", "low_log_sd", "high_mean", "low_mean", "log_peak"):
        if name in limits:
            usual, tolerance = limits[name]
            excess = _SIGNS[name] * (measures[name] - usual)
            for scan in measures.index[excess > tolerance]:
                errors.setdefault(scan, _in_words(name, measures[name][scan], usual))
    return errors


def split_in_two(training: pd.DataFrame) -> tuple[list[int], str] | None:
    """If the scans form two large groups that are grossly apart, the smaller and how it differs.

    A median cannot show that, as it may lie between the two.
    """
    training = training.dropna()
    fewest = max(MIN_SCANS, int(MAX_SHARE * len(training)) + 1)
    if len(training) < 2 * fewest:
        return None
    tolerances = _minimum_tolerances(training)
    for name in ("high_log_sd", "low_log_sd", "high_mean", "low_mean"):
        ordered = training[name].sort_values()
        gaps = np.diff(ordered)[fewest - 1 : len(ordered) - fewest]
        cut = fewest + int(gaps.argmax())
        fewer, more = sorted((ordered.iloc[cut:], ordered.iloc[:cut]), key=len)
        residuals = np.concatenate([part - part.median() for part in (fewer, more)])
        if abs(fewer.median() - more.median()) > _tolerance(residuals, tolerances[name]):
            return sorted(fewer.index), _in_words(name, fewer.median(), more.median())
    return None


def _minimum_tolerances(training: pd.DataFrame) -> dict[str, float]:
    offset = MAX_RATIO * float(np.exp(training["high_log_sd"].median()))
    return {
        **dict.fromkeys(("high_mean", "low_mean"), offset),
        **dict.fromkeys(("high_log_sd", "low_log_sd"), np.log(MAX_RATIO)),
        "log_peak": np.log(MAX_PEAK_RATIO),
    }


def _tolerance(residuals: Array, minimum: float) -> float:
    return max(minimum, MAX_DEVIATIONS * MAD_TO_SD * float(np.median(np.abs(residuals))))


def _in_words(name: str, value: float, usual: float) -> str:
    if name.endswith("mean"):
        return f"has a mean of {value:.3g}, where {usual:.2g} is usual"
    times = f"about {float(f'{np.exp(abs(value - usual)):.1g}'):g} times"
    if name == "log_peak":
        return f"has voxels {times} as extreme as is usual"
    return f"varies {times} {'more' if value > usual else 'less'} than is usual"


def grossly_off(study: Study, samples: Samples) -> dict[str, str]:
    """The reason for each subject who is off, by limits that the training rows alone set."""
    reasons, scans = _without_regions(study, samples), _scans(study)
    for name, measures in _measured_maps(study, samples):
        training = scans.loc[measures.index, "split"] == "cv"
        pooled = learn_limits(measures[training])
        for _, of_site in measures.groupby(scans.loc[measures.index, "site"]):
            reference = of_site[training[of_site.index]]
            if split := split_in_two(reference):
                raise DataError(
                    f"The maps are of two kinds, perhaps in different units: {name} {split[1]} in "
                    f"{len(split[0])} of {len(reference)} scans "
                    f"({join_names(scans['name'][split[0]], 5)}). {REMEDY}"
                )
            errors = find_errors(of_site, learn_limits(reference) or pooled)
            reasons = _by_subject(name, errors, scans) | reasons
    return reasons


def off_for_model(
    study: Study, samples: Samples, training: Mapping[str, Any], traits: Mapping[str, Array]
) -> dict[str, str]:
    """The reason for each subject who is off, by what a saved model knows of its ``training``.

    A model that has no limits for a block goes by the distances among the rows' ``traits``.
    """
    reasons, scans = _without_regions(study, samples), _scans(study)
    for name, measures in _measured_maps(study, samples):
        limits = training.get("map_limits", {}).get(name, {})
        errors = find_errors(measures, limits)
        if not limits:
            far = _scan_numbers(study)[grossly_far(traits, training["typical"], name)]
            errors = dict.fromkeys(far, "lies many times too far from the training mean") | errors
        reasons = _by_subject(name, errors, scans) | reasons
    return reasons


def limits_to_save(study: Study, samples: Samples) -> dict[str, Limits]:
    """Each block's limits. There are none with ComBat, whose sites may differ in their units."""
    if study.cohort.settings.harmonize != "none":
        return {}
    training = _scans(study)["split"] == "cv"
    return {
        name: learn_limits(measures[training[measures.index]])
        for name, measures in _measured_maps(study, samples)
    }


def require_few_excluded(study: Study, reasons: Mapping[str, str]) -> None:
    """Refuse to go on without a large part of the training set or of the test set."""
    for split, rows in study.rows.groupby("split"):
        subjects = rows["participant_id"].unique()
        off = [subject for subject in subjects if subject in reasons]
        if len(off) == len(subjects) or len(off) > max(1, MAX_SHARE * len(subjects)):
            cases = (f"{subject} ({reasons[subject].removeprefix(GROSSLY_OFF)})" for subject in off)
            raise DataError(
                f"The features of {len(off)} of {len(subjects)} "
                f"{'training' if split == 'cv' else 'test'} subjects are grossly off, too many to "
                f"leave out: {join_names(cases, 3)}. {REMEDY}"
            )


def _scan_names(study: Study) -> pd.Series:
    """Each row's subject, with its run or visit where those are rows of their own."""
    rows = study.rows
    if "scan" in rows:
        return rows["scan"]
    if "run" in rows:
        return rows["participant_id"] + " run " + rows["run"]
    if "session" in rows:
        return rows["participant_id"] + " session " + rows["session"]
    return rows["participant_id"]


def _scan_numbers(study: Study) -> Array:
    return encode_labels(_scan_names(study).to_numpy(str))


def _scans(study: Study) -> pd.DataFrame:
    """By scan number: ``name``, ``participant_id``, ``split``, and the ``site`` to compare with."""
    scans = study.rows[["participant_id", "split"]].assign(name=_scan_names(study))
    # ComBat brings the sites to one scale, so a scan need only be like those of its own.
    harmonised = study.cohort.settings.harmonize != "none" and "site" in study.rows
    scans["site"] = study.rows["site"] if harmonised else ""
    return scans.groupby(_scan_numbers(study)).first()


def _measured_maps(study: Study, samples: Samples) -> Iterator[tuple[str, pd.DataFrame]]:
    """The name of each block of maps, and the measures of the scans that have a file of it."""
    rows, numbers = study.rows, _scan_numbers(study)
    for name, restricted in samples.blocks.items():
        block = restricted.whole
        if block.kind != "matrix" or not isinstance(block.columns, Voxels):
            continue
        condition = name.partition(" ")[2].casefold()
        task = study.renaming.as_label(block.task).casefold()
        having = {
            (file.participant_id, file.session if "session" in rows else "")
            for file in study.cohort.files[block.family]
            if (not condition or condition_of(file) in ("", condition))
            and (not block.task or task_of(file).casefold() == task)
        }
        sessions = rows.get("session", [""] * len(rows))
        has_file = [visit in having for visit in zip(rows["participant_id"], sessions, strict=True)]
        yield name, measure_scans(block.values, numbers).loc[np.unique(numbers[has_file])]


def _by_subject(block: str, errors: Mapping[int, str], scans: pd.DataFrame) -> dict[str, str]:
    reasons: dict[str, str] = {}
    for scan, error in sorted(errors.items()):
        subject, name = scans.loc[scan, ["participant_id", "name"]]
        where = "" if name == subject else f" in {name}"
        reasons.setdefault(subject, f"{GROSSLY_OFF}a map of {block}{where} {error}")
    return reasons


def _without_regions(study: Study, samples: Samples) -> dict[str, str]:
    """A reason for each subject with under two regions. Correlations have no units to be off."""
    reason = f"{GROSSLY_OFF}the time series are constant, empty or wholly censored"
    return {
        subject: reason
        for block in samples.blocks.values()
        if block.kind == "covariance"
        for subject in study.rows["participant_id"][present_regions(block.values).sum(axis=1) < 2]
    }


def grossly_far(
    traits: Mapping[str, Array], usual: Mapping[str, Sequence[float]], block: str
) -> Array:
    """Indices of the rows whose ``block`` lies many times too far from the training mean."""
    for name in (f"size {block}", f"distance {block}"):
        if name in usual and name in traits:
            median, spread = usual[name]
            limit = median + max(np.log(MAX_RATIO), MAX_DEVIATIONS * spread)
            return np.flatnonzero(traits[name] > limit)
    return np.empty(0, dtype=int)

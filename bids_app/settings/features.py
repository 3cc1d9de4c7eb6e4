"""Options that say how features are made."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from bids_app.core.errors import match_name
from bids_app.registry import ARRAY, FAMILIES, VARIABLES
from bids_app.settings.options import (
    EVENTS,
    Assignments,
    OptionGroup,
    Scope,
    analysed,
    extracted,
    given,
    option,
    uses_model,
)

#: What a value in the events can mean. ``stop`` and ``junk`` leave the outcome to other columns.
KINDS = (
    *("go", "goError", "miss", "stopSuccess", "stopFailure", "stop", "junk"),
    *("otherTrial", "otherEvent", "ignore"),
)
#: The columns that are read beside the one that names the trials, and their usual names.
COLUMNS = {
    "response_time": ("response_time", "reaction_time", "rt", "resp_time", "key_resp.rt"),
    "delay": ("stop_signal_delay", "ssd", "stop_delay"),
    "accuracy": ("response_accuracy", "SubjectResponseCorrectness", "CorrectGo", "accuracy"),
}
MAX_COMPONENTS = 300
_USES_ATLAS = extracted("connectivity") | analysed("glm", "alff", "reho", "network", "trials")


class FeatureOptions(OptionGroup):
    """Features"""

    features: tuple[str, ...] = option(
        (),
        f"The kinds of feature to extract or analyse: {', '.join(FAMILIES)}. Default: the "
        "participant level extracts glm, ica and connectivity where the data allow; the group "
        "level uses glm if there are effect maps, otherwise connectivity. Several are combined "
        "in one model.",
        "FAMILY",
    )
    condition_column: str = option(
        "trial_type",
        "The column of the events that names the conditions.",
        "COL",
        needs=EVENTS,
        scope=Scope.DATASET | Scope.EVENTS,
    )
    baseline: tuple[str, ...] = option(
        (),
        "Conditions to leave unmodelled as the baseline, or none. Default: if the events fill "
        "the run, a condition named like rest, blank or fixation.",
        "CONDITION",
        needs=EVENTS,
        scope=Scope.EVENTS,
    )
    contrast: Assignments = option(
        {},
        "Named contrasts, such as 'faces=(happy + sad)/2 - neutral'.",
        "NAME=EXPR",
        needs=extracted("glm", "ica"),
        scope=Scope.EXTRACTION,
    )
    conditions: tuple[str, ...] = option(
        (),
        "The conditions or contrasts whose maps the group level uses. Default: those that at "
        "least 80% of the subjects have.",
        "CONDITION",
        needs=analysed("glm", "ica"),
    )
    stats_model: Path | None = option(
        None,
        "A BIDS Stats Model (_smdl.json). Its run-level node gives the task's regressors, "
        "confounds and contrasts.",
        "FILE",
        needs=EVENTS,
        scope=Scope.PRIVATE,
    )
    trial_maps: Literal["none", "separate", "all"] = option(
        "none",
        "Estimate a map for each trial, for --decode or --trial-target: with one GLM for each "
        "trial (separate), or one for all trials (all).",
    )
    trial_target: str | None = option(
        None,
        "Predict this numeric column of the events, such as a rating, from each trial's map. See "
        "also --attach-to.",
        "COL",
        scope=Scope.DATASET,
    )
    # Carried over, the training dataset's unit of time would misread right onsets without a sign.
    onsets: Literal["seconds", "milliseconds", "cumulative"] = option(
        "seconds",
        "How the events' onsets are written: in seconds or milliseconds from each run's start, "
        "or in seconds that accumulate over runs.",
        needs=EVENTS,
        scope=Scope.STUDY | Scope.DATASET | Scope.EVENTS,
    )
    slice_time_ref: float | None = option(
        None,
        "The reference time of slice-timing correction, as a fraction of the TR. Default: from "
        "the sidecar's StartTime.",
        "FRACTION",
        ge=0,
        le=1,
        needs=EVENTS,
        scope=Scope.DATASET | Scope.EVENTS,
    )
    smoothing_fwhm: float = option(
        6.0,
        "The width (FWHM) of the Gaussian smoothing of voxel features.",
        "MM",
        ge=0,
        le=50,
        needs=extracted("glm", "ica", "network", "trials", "timeseries"),
        scope=Scope.EXTRACTION,
    )
    hrf: Literal["spm", "glover"] = option(
        "spm", "The haemodynamic response function.", needs=EVENTS, scope=Scope.EVENTS
    )
    hrf_derivatives: Literal["none", "time", "dispersion"] = option(
        "none",
        "Also model the response's time derivative, or its time and dispersion derivatives.",
        needs=EVENTS,
        scope=Scope.EVENTS,
    )
    high_pass_period: float = option(
        128.0,
        "The high-pass filter's cutoff period; 0 turns it off.",
        "SECONDS",
        ge=0,
        scope=Scope.CLEANING,
    )
    low_pass_hz: float | None = option(
        None,
        "The low-pass filter's cutoff, for time series. The GLM is not low-pass filtered.",
        "HZ",
        gt=0,
        needs=extracted("connectivity", "ica", "network", "timeseries"),
        scope=Scope.EXTRACTION,
    )
    noise_model: Literal["ar1", "ols"] = option(
        "ar1",
        "The GLM's temporal noise model.",
        needs=extracted("glm", "timeseries"),
        scope=Scope.EXTRACTION,
    )
    fd_threshold: float | None = option(
        None,
        "Censor volumes whose framewise displacement exceeds this.",
        "MM",
        gt=0,
        scope=Scope.CLEANING,
    )
    denoise: tuple[str, ...] = option(
        ("basic",),
        "Confounds to regress out: presets basic (6 motion, CSF, white matter), motion, motion24, "
        "acompcor or none, and any column of the confounds table; * is a wildcard.",
        "NAME",
        scope=Scope.CLEANING,
    )
    task_response: Literal["keep", "remove"] = option(
        "keep",
        "Keep the task-evoked response in time series, or regress it out.",
        needs=extracted("connectivity", "ica", "network"),
        scope=Scope.EXTRACTION,
    )
    atlas: str | None = option(
        None,
        "The brain regions: a label image (NIfTI or .dlabel.nii), a 4-D image of overlapping "
        "maps, a TemplateFlow atlas such as Schaefer2018:200Parcels7Networks, or 'grid' for "
        "about 900 cubes of grey matter. At the group level, a file also locates another tool's "
        "regions. Default: Seitzman's 300 spheres.",
        "FILE|NAME",
        needs=_USES_ATLAS,
        scope=Scope.PRIVATE | Scope.BOTH_LEVELS,
    )
    atlas_labels: Path | None = option(
        None,
        "A table of the regions' names, and optionally their index, network, x, y and z: TSV, "
        "CSV, FreeSurfer's colour table, FSL's XML or a list. At the group level it also names "
        "another tool's regions. Default: the table beside --atlas.",
        "TABLE",
        needs=_USES_ATLAS,
        scope=Scope.PRIVATE | Scope.BOTH_LEVELS,
    )
    mask: Path | None = option(
        None, "Analyse only the voxels where this image is above zero.", "FILE", scope=Scope.PRIVATE
    )
    regions: tuple[str, ...] = option(
        (),
        "Analyse only these regions or networks: their voxels, or the edges among them. Whole "
        "words of a name are enough, and * is a wildcard.",
        "NAME",
    )
    region_means: bool = option(
        False, "Average maps within each region of --atlas, or else within --mask."
    )
    plain_ridge: bool = option(
        False,
        "Fit a textbook ridge, to the features in their own units. By default, ridge also "
        "tries scaled voxels with a damped global signal, and favours the variation that subjects "
        "share.",
        needs=uses_model("ridge"),
    )
    connectivity_kind: Literal["tangent", "correlation", "partial-correlation"] = option(
        "tangent",
        "How time series become features. With --model cpm the default is correlation, as "
        "Fisher's z.",
        needs=analysed("connectivity", "ica"),
    )

    @field_validator("features")
    @classmethod
    def _known_families(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if names in ((ARRAY,), (VARIABLES,), (ARRAY, "table"), (VARIABLES, "table")):
            return names
        return tuple(dict.fromkeys(match_name(name, FAMILIES, "feature family") for name in names))


class StopSignalOptions(OptionGroup):
    """Stop-signal task"""

    paradigm: Literal["stop-signal"] | None = option(
        None,
        "Derive the conditions and behavior of this paradigm from the events.",
        "stop-signal",
        scope=Scope.EVENTS,
    )
    stop_signal_values: Assignments = option(
        {},
        "What the events' trial names mean, if they are not recognised. KIND is one of: "
        f"{', '.join(KINDS)}.",
        "VALUE=KIND",
        needs=given("paradigm"),
        scope=Scope.DATASET | Scope.EVENTS,
    )
    stop_signal_columns: Assignments = option(
        {},
        "Which column of the events holds what, if its name is not recognised. ROLE is one of: "
        f"{', '.join(COLUMNS)}.",
        "ROLE=COL",
        needs=given("paradigm"),
        scope=Scope.DATASET | Scope.EVENTS,
    )
    stop_signal_rest: float | None = option(
        None,
        "A go trial that starts this long after a stop trial does not count as following it.",
        "SECONDS",
        gt=0,
        needs=given("paradigm"),
        scope=Scope.EVENTS,
    )

    @field_validator("stop_signal_values")
    @classmethod
    def _known_kinds(cls, values: dict[str, str]) -> dict[str, str]:
        return {value: match_name(kind, KINDS, "kind of trial") for value, kind in values.items()}

    @field_validator("stop_signal_columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, str]) -> dict[str, str]:
        return {match_name(role, COLUMNS, "column role"): name for role, name in columns.items()}


class IcaOptions(OptionGroup):
    """Independent components"""

    ica_components: int = option(
        30,
        "The number of components. The participant level keeps 1.5 times as many principal "
        "components of each run. The group level defaults to the participant level's number.",
        "N",
        ge=2,
        le=MAX_COMPONENTS,
        needs=extracted("ica"),
        scope=Scope.BOTH_LEVELS,
    )
    ica_restarts: int = option(
        10,
        "How often ICASSO repeats the ICA, to measure each component's stability.",
        "N",
        ge=1,
        le=100,
        needs=analysed("ica"),
    )
    ica_orders: tuple[Annotated[int, Field(ge=2, le=MAX_COMPONENTS)], ...] = option(
        (),
        "Also report the stability at these model orders, such as 20 30 35.",
        "N",
        needs=analysed("ica"),
    )
    ica_maps: Path | None = option(
        None,
        "An image of several maps to use in place of a group ICA.",
        "FILE",
        needs=extracted("ica"),
        scope=Scope.PRIVATE | Scope.BOTH_LEVELS,
    )
    ica_features: Literal["betas", "connectivity"] | None = option(
        None,
        "Each component's response to each condition, or the correlations between components. "
        "Default: betas if the task has conditions.",
        needs=analysed("ica"),
    )
    ica_scaling: Literal["percent", "z-score"] = option(
        "percent",
        "The unit of the betas: percent signal change at a component's peak voxels, or standard "
        "deviations of the run's time course.",
        needs=analysed("ica"),
    )
    ica_noise: Literal["drop", "keep"] = option(
        "drop",
        "Drop the components that are labelled noise, or keep them as features.",
        needs=analysed("ica"),
    )
    ica_labels: Path | None = option(
        None,
        "The components table of an earlier analysis, with your corrected labels. Matching "
        "components take these labels in every fold.",
        "TABLE",
        needs=analysed("ica"),
        scope=Scope.PRIVATE,
    )
    ica_label_maps: Path | None = option(
        None,
        "The maps that --ica-labels describes. Default: --ica-maps, else those beside the table.",
        "FILE",
        needs=given("ica_labels"),
        scope=Scope.PRIVATE,
    )
    ica_back_reconstruction: Literal["none", "regression", "gica"] = option(
        "none",
        "Also write each run's own maps and time courses of the group's components.",
        needs=analysed("ica"),
    )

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
_USES_ATLAS = (
    extracted("connectivity") | uses_model("gp") | given("regions") | given("region_means")
)


class FeatureOptions(OptionGroup):
    """Features"""

    features: tuple[str, ...] = option(
        (),
        f"Feature families: {', '.join(FAMILIES)}. Participant default: the standard ones that "
        "the data allow. Group default: glm if there are effect maps, else connectivity; several "
        "are fused.",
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
        "Conditions to leave unmodelled, or none. Default: if the events fill the run, one named "
        "like rest, blank or fixation.",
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
        "Conditions or contrasts whose maps are the group level's features. Default: those that "
        "at least four in five subjects have.",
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
        "Make single trials the samples of --decode or --trial-target. Each is fitted in a model "
        "of its own (separate), or all in one.",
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
        "How onsets are written: from each run's start, or cumulative over runs.",
        needs=EVENTS,
        scope=Scope.STUDY | Scope.DATASET | Scope.EVENTS,
    )
    slice_time_ref: float | None = option(
        None,
        "When a volume counts as acquired, as a fraction of the TR. Default: the sidecar's "
        "StartTime.",
        "FRACTION",
        ge=0,
        le=1,
        needs=EVENTS,
        scope=Scope.DATASET | Scope.EVENTS,
    )
    smoothing_fwhm: float = option(
        6.0,
        "Gaussian smoothing of voxel features.",
        "MM",
        ge=0,
        le=50,
        needs=extracted("glm", "ica", "network", "trials", "timeseries"),
        scope=Scope.EXTRACTION,
    )
    hrf: Literal["spm", "glover"] = option(
        "spm", "The haemodynamic response.", needs=EVENTS, scope=Scope.EVENTS
    )
    hrf_derivatives: Literal["none", "time", "dispersion"] = option(
        "none",
        "Also model the response's time derivative, or its time and dispersion derivatives.",
        needs=EVENTS,
        scope=Scope.EVENTS,
    )
    high_pass_period: float = option(
        128.0,
        "Remove drifts slower than this; 0 removes none.",
        "SECONDS",
        ge=0,
        scope=Scope.CLEANING,
    )
    low_pass_hz: float | None = option(
        None,
        "Remove faster fluctuations from time series (not from the GLM).",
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
        "Censor volumes with a larger framewise displacement.",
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
        "Whether time series keep the modelled response to the task.",
        needs=extracted("connectivity", "ica", "network"),
        scope=Scope.EXTRACTION,
    )
    atlas: str | None = option(
        None,
        "A label image (NIfTI, or .dlabel.nii for CIFTI), a 4-D image of overlapping maps, 'grid' "
        "for about 900 cubes of grey matter, or a TemplateFlow atlas such as "
        "Schaefer2018:200Parcels7Networks. Default: Seitzman's 300 spheres. At the group level, a "
        "file also gives the coordinates of another tool's regions.",
        "FILE|NAME",
        needs=_USES_ATLAS,
        scope=Scope.PRIVATE | Scope.BOTH_LEVELS,
    )
    atlas_labels: Path | None = option(
        None,
        "The regions' name, and optionally index, network, x, y and z: TSV, CSV, FreeSurfer's "
        "colour table, FSL's XML or a list. Default: the table beside --atlas. At the group level "
        "it also names another tool's regions.",
        "TABLE",
        needs=_USES_ATLAS,
        scope=Scope.PRIVATE | Scope.BOTH_LEVELS,
    )
    mask: Path | None = option(
        None, "Analyse only the voxels where this image is above zero.", "FILE", scope=Scope.PRIVATE
    )
    regions: tuple[str, ...] = option(
        (),
        "Analyse only these regions or networks: their voxels, or the edges among them. Words of "
        "a name will do, and * is a wildcard.",
        "NAME",
    )
    region_means: bool = option(
        False, "Average maps within each region of --atlas, or else within --mask."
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
        f"What unusual trial names mean. KIND is one of: {', '.join(KINDS)}.",
        "VALUE=KIND",
        needs=given("paradigm"),
        scope=Scope.DATASET | Scope.EVENTS,
    )
    stop_signal_columns: Assignments = option(
        {},
        f"Columns with unusual names. ROLE is one of: {', '.join(COLUMNS)}.",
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
        "Independent components. The participant level keeps 1.5 times as many of each run, and "
        "its number is the group level's default.",
        "N",
        ge=2,
        le=MAX_COMPONENTS,
        needs=extracted("ica"),
        scope=Scope.BOTH_LEVELS,
    )
    ica_restarts: int = option(
        10,
        "ICASSO's restarts of Infomax, which measure stability.",
        "N",
        ge=1,
        le=100,
        needs=analysed("ica"),
    )
    ica_orders: tuple[Annotated[int, Field(ge=2, le=MAX_COMPONENTS)], ...] = option(
        (),
        "Numbers of components whose stability is compared, such as 20 30 35.",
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
        "The unit of the betas: percent signal at a component's core, or deviations of the "
        "subject's own time course.",
        needs=analysed("ica"),
    )
    ica_noise: Literal["drop", "keep"] = option(
        "drop",
        "Whether components that are labelled noise give features.",
        needs=analysed("ica"),
    )
    ica_labels: Path | None = option(
        None,
        "An analysis's components table with your own labels. They pass to the matching "
        "components of every fold.",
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

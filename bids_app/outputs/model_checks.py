"""Validation of a saved model's description and arrays. A fault raises ValueError."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from bids_app.core.arrays import Array
from bids_app.core.columns import Columns, Edges, Grid, Voxels
from bids_app.core.learning import Fitted, FittedPipeline
from bids_app.core.restriction import Selection
from bids_app.core.samples import TABLE, Target

#: The categories of each covariate, or None for a number.
Levels = dict[str, list[str] | None]
#: Every model has these. A default in place of one would change its predictions without a sign.
REQUIRED_SETTINGS = (
    *("name", "model", "features", "task", "conditions", "decode", "cv_unit", "site"),
    *("covariates", "harmonize", "top_k", "connectivity_kind", "ica_features", "ica_scaling"),
    *("network_features", "degree_scaling", "trial_target"),
)
#: Each array's axes. An axis has one length throughout a step or learner.
_AXES = {
    "mean": ("features",),
    "factor": ("factors",),
    "centre": ("covariates",),
    "slopes": ("covariates", "features"),
    "shifts": ("sites", "features"),
    "stretches": ("sites", "features"),
    "regions": ("nodes",),
    "reference": ("nodes", "nodes"),
    "maps": ("components", "voxels"),
    "index": ("voxels",),
    "columns": ("features",),
    "shift": ("features",),
    "scale": ("features",),
    "weights": ("features", "scores"),
    "intercept": ("scores",),
    "slope": (),
    "quadratic": ("scores", "features"),
    "linear": ("scores", "features"),
    "constant": ("scores",),
    "precisions": ("graphs", "nodes", "nodes"),
    "shares": ("graphs", "scores"),
}


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _Grid(_Strict):
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    space: str
    structures: list[tuple[str, int, int]] = []
    volume_shape: list[int] = []


class _Voxels(_Grid):
    kind: Literal["voxels"]


class _Edges(_Strict):
    kind: Literal["edges"]
    regions: list[str]


class _Named(_Strict):
    kind: Literal["named"]
    names: list[str]


class _Block(_Strict):
    params: Annotated[_Voxels | _Edges | _Named, Field(discriminator="kind")]
    arrays: dict[str, str]
    parts: dict[str, Any] = Field(max_length=0)


class _Blocks(_Strict):
    params: dict[str, Any]
    arrays: dict[str, str]
    parts: dict[str, _Block] = Field(min_length=1)


class _Params(_Strict):
    """The parameters that predictions depend on. Each step or learner has some of them."""

    grid: _Grid | None = None
    names: list[str] = []
    used: list[NonNegativeInt] = []
    sites: list[str] = []
    levels: Levels = {}
    variables: list[NonNegativeInt] = []
    choice: str = ""
    slope: float = 0.0
    thresholds: dict[Annotated[str, Field(pattern=r"^\d\d$")], float] = {}
    gain: float = 0.0
    variance: NonNegativeFloat = 0.0
    n: PositiveInt = 1


class _Fitted(_Strict):
    params: _Params
    arrays: dict[str, str]
    parts: dict[str, "_Fitted"]


class _Target(_Strict):
    name: str
    classes: list[str]


class _Training(_Strict):
    n_subjects: PositiveInt
    mean: float | None
    covariates: Levels
    sites: list[str]
    typical: dict[str, tuple[float, NonNegativeFloat]]
    map_limits: dict[str, dict[str, Any]] = {}
    sessions: list[str] = []
    scans: list[str] = []


class _Extraction(_Strict):
    """The recorded settings that are read before ``Settings`` validates them."""

    space: str | None = None
    atlas: Annotated[str, Field(pattern=r"\S")] | None = None
    baseline: list[str] = []
    contrast: dict[str, str] = {}


class Description(_Strict):
    format_version: PositiveInt
    version: str
    settings: dict[str, Any]
    extraction: dict[str, _Extraction]
    target: _Target
    training: _Training
    columns: _Blocks
    fitted: _Fitted
    checksums: dict[str, str] = {}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if absent := [name for name in REQUIRED_SETTINGS if name not in self.settings]:
            raise ValueError(f"settings.{absent[0]} is missing")
        if not isinstance(self.settings["name"], str):
            raise ValueError("settings.name is not text")
        classes = self.target.classes
        if len(classes) == 1 or len(set(classes)) < len(classes):
            raise ValueError("target.classes are not several distinct names")
        if not classes and self.training.mean is None:
            raise ValueError("training.mean is missing for a number")
        return self


def check_arrays(fitted: FittedPipeline, columns: Mapping[str, Columns], target: Target) -> None:
    blocks = fitted.steps
    if list(blocks) != list(columns):
        raise ValueError("its steps are for other blocks than its columns")
    widths = {name: _check_block(name, blocks[name], columns[name]) for name in columns}
    learner = fitted.learner
    if TABLE in widths and len(widths) > 1:  # The table has a model of its own.
        _check_learner(learner.parts[TABLE], widths.pop(TABLE), target.n_scores)
        learner = learner.parts["brain"]
    _check_learner(learner, sum(widths.values()), target.n_scores)


def check_selection(block: str, selection: Selection, columns: Columns) -> None:
    source, weights = selection.source, selection.weights
    available, needed = (len(c.regions if isinstance(c, Edges) else c) for c in (source, columns))
    if isinstance(source, Voxels):
        _check_voxels(block, source)
    if weights:
        _check_indices(f"the regions' voxels in {block}", weights.voxel, available)
        available = int(weights.region.max()) + 1
    _check_indices(f"the columns that {block} keeps", selection.kept, available)
    if len(selection.kept) != needed:
        raise ValueError(f"{block} is restricted to other columns than it has")


def _check_block(block: str, steps: Mapping[str, Fitted], columns: Columns) -> int:
    """Check a block's steps, and return the number of features that it gives the learner."""
    n_features = len(columns)
    if isinstance(columns, Voxels):
        _check_voxels(block, columns)
    if ica := steps.get("ica"):
        grid = Grid.unpacked(ica.params["grid"], ica.arrays)
        _check_voxels(block, Voxels(grid, ica.arrays["index"]))
        n_components, n_used = len(ica.params["names"]), len(ica.params["used"])
        _check_indices(f"the components of {block}", np.array(ica.params["used"]), n_components)
        if isinstance(columns, Edges):
            n_features = n_used * (n_used - 1) // 2
        else:
            n_features = n_features // n_components * n_used
    for name, step in steps.items():
        levels = step.params.get("levels", {}).values()
        lengths = {
            "features": n_features,
            "factors": 1 if name == "balance" else n_features,
            "covariates": sum(1 if level is None else len(level) for level in levels),
            "sites": len(step.params.get("sites", ())),
            "components": len(step.params.get("names", ())),
        }
        arrays = dict(step.arrays)
        if name == "centre":  # NaN marks a column that is not used.
            arrays["mean"] = np.where(np.isnan(arrays["mean"]), 0, arrays["mean"])
        _check_part(block, arrays, lengths)
        if "regions" in arrays and isinstance(columns, Edges):
            _check_indices(f"the regions of {block}", arrays["regions"], len(columns.regions))
    return n_features


def _check_learner(learner: Fitted, n_features: int, n_scores: int) -> None:
    arrays, params = learner.arrays, learner.params
    if "columns" in arrays:
        _check_indices("the selected features", arrays["columns"], n_features)
        n_features = len(arrays["columns"])
    lengths = {"features": n_features, "scores": n_scores}
    if "regions" not in arrays:
        lengths["nodes"] = n_features
    _check_part("the learner", arrays, lengths)
    for part in learner.parts.values():
        _check_learner(part, n_features, n_scores)
    if "weights" in arrays:
        active = np.flatnonzero(arrays["weights"].any(axis=1)).tolist()
        listed = params.get("variables", active)
        if params.get("active", len(active)) != len(active) or not set(active) <= set(listed):
            raise ValueError("the weights are for other features than it selected")


def _check_part(part: str, arrays: Mapping[str, Array], lengths: dict[str, int]) -> None:
    """Check values and shapes. An axis not in ``lengths`` is set by the first array with it."""
    for name, values in arrays.items():
        if values.dtype.kind not in "fiu" or not np.isfinite(values).all():
            raise ValueError(f"'{name}' of {part} has values that are not finite numbers")
        if (axes := _AXES.get(name)) is not None and (
            values.ndim != len(axes)
            or any(lengths.setdefault(a, n) != n for a, n in zip(axes, values.shape, strict=True))
        ):
            raise ValueError(f"'{name}' of {part} has the wrong shape, {values.shape}")


def _check_voxels(block: str, voxels: Voxels) -> None:
    affine = voxels.grid.affine
    if affine.shape != (4, 4) or not np.isfinite(affine).all():
        raise ValueError(f"the affine of {block} is not valid")
    _check_indices(f"the voxels of {block}", voxels.index, voxels.grid.size)


def _check_indices(what: str, indices: Array, size: int) -> None:
    is_integer = indices.ndim == 1 and indices.dtype.kind in "iu"
    if not is_integer or ((indices < 0) | (indices >= size)).any():
        raise ValueError(f"{what} are not among its {size}")

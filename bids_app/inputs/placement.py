"""The space of maps whose names give none, from their headers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from bids_app.core.columns import ANY_MNI, CIFTI_SPACE, Grid, is_adult_mni, space_entities, space_of
from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.core.progress import log
from bids_app.inputs.images import grid_of, open_image, volume_count
from bids_app.outputs.store import StoredFile
from bids_app.settings.model import Settings

_SCANNER, _TALAIRACH, _MNI_152 = 1, 3, 4
#: The corners of SPM's box around the brain. FSL's and TemplateFlow's are up to 30 mm larger.
_MNI_BOX = np.array([[-78, -112, -60], [78, 76, 85]])
_BOX_TOLERANCE = np.array([22, 24, 30])


def place_maps(
    files: Sequence[StoredFile], settings: Settings, trained: Grid | None = None
) -> tuple[list[StoredFile], str]:
    """The maps, each with its ``space`` if anything shows it, and a description in words.

    ``trained`` is the grid of a saved model that is applied.
    """
    headers = {file.path: _read_header(file.path) for file in files}
    spaces = {
        f.path: space_of(f.entities) or _space(f.path, headers[f.path], settings, trained)
        for f in files
    }
    grids = list(headers.values())
    if unplaced := [path for path, space in spaces.items() if not space]:
        if len(unplaced) < len(files) or not all(grid.matches(grids[0]) for grid in grids):
            raise DataError(
                f"The maps differ in their grids, and the header of {unplaced[0]} does not place "
                f"it in MNI space ({len(unplaced)} of {len(files)} maps). Normalise them to a "
                "template. If they are in one, name it with --space."
            )
        log.warning(
            "The maps share a grid, but their headers do not show MNI space. They are taken to be "
            "aligned; name their template with --space."
        )
    placed = [
        replace(file, entities={**file.entities, **space_entities(spaces[file.path])})
        if spaces[file.path]
        else file
        for file in files
    ]
    sizes = join_names((size for size, _ in Counter(map(_size, grids)).most_common()), 3)
    where = join_names(sorted(set(spaces.values()))) or "an unknown"
    by_header = not (unplaced or settings.space or all("space" in f.entities for f in files))
    return placed, f"maps of {sizes}, in {where} space{' by their headers' if by_header else ''}"


def _space(path: Path, grid: Grid, settings: Settings, trained: Grid | None) -> str:
    """``--space`` is the user's word for it, but a saved model's only if the header agrees."""
    if (
        trained
        and not (grid.space or grid.matches(trained))
        and (is_adult_mni(trained.space) or not trained.space)
    ):
        raise DataError(
            f"{path} is neither on the model's grid nor, by its header, in MNI space. Normalise it "
            "as the maps that trained the model."
        )
    if not settings.space:
        return grid.space
    return space_of(space_entities(settings.space.split(":res-")[0]))


def _read_header(path: Path) -> Grid:
    with open_image(path) as (header, _):
        if (count := volume_count(header)) > 1:
            raise UsageError(
                f"{path} has {count} volumes, and --features-pattern takes one map from each file. "
                "Split it; for BOLD series, run the participant level."
            )
        grid, code = grid_of(header, ""), int(header["sform_code"] or header["qform_code"])
    if grid.grayordinates:
        return replace(grid, space=CIFTI_SPACE)
    is_mni = code == _MNI_152 or (code not in (0, _TALAIRACH) and _has_mni_box(grid, code))
    return replace(grid, space=ANY_MNI if is_mni else "")


def _has_mni_box(grid: Grid, code: int) -> bool:
    """SPM marks normalised and native images alike, but only the first have a template's box."""
    is_oblique = (np.abs(grid.affine[:3, :3]) > 1e-4).sum() > 3
    corners = np.array(list(product(*((0, size - 1) for size in grid.shape), [1]))) @ grid.affine.T
    box = np.array([corners.min(axis=0), corners.max(axis=0)])[:, :3]
    # A scanner's field of view is about its centre, and the template's reaches further back.
    reaches_back = box[:, 1].mean() < (-14 if code == _SCANNER else -10)
    return not is_oblique and reaches_back and bool((abs(box - _MNI_BOX) <= _BOX_TOLERANCE).all())


def _size(grid: Grid) -> str:
    if grid.grayordinates:
        return f"{grid.size:,} grayordinates"
    millimetres = " x ".join(dict.fromkeys(f"{round(float(mm), 1):g}" for mm in grid.spacing))
    return f"{' x '.join(map(str, grid.shape))} voxels of {millimetres} mm"

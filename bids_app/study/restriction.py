"""Restricting loaded features to a hypothesis: ``--mask``, ``--regions`` and ``--region-means``.

Nothing here sees a label. A restricted block keeps the whole one, by which subjects are screened:
a few voxels or regions cannot show that a map is in other units, or that two scans are one.
"""

from dataclasses import replace

import numpy as np

from bids_app.core.arrays import Array
from bids_app.core.columns import Columns, Edges, Named, Voxels, is_adult_mni
from bids_app.core.errors import DataError, UsageError, join_names
from bids_app.core.progress import log
from bids_app.core.restriction import RegionWeights, Selection
from bids_app.core.samples import TABLE, WHOLE_ROW, Block
from bids_app.features.change import FIRST_VISIT
from bids_app.features.regions import region_values
from bids_app.inputs.atlases import Atlas, OverlappingMaps, load_atlas, require_same_anatomy
from bids_app.inputs.files import require_file
from bids_app.inputs.images import read_mask
from bids_app.inputs.region_labels import read_labels
from bids_app.settings.model import Settings
from bids_app.settings.options import flag
from bids_app.study.cohort import Cohort
from bids_app.study.region_names import choose_regions, described

OPTIONS = ("mask", "regions", "region_means")
#: Features that are not of the brain, and so are left as they are.
_NOT_OF_THE_BRAIN = (TABLE, "behavior")


def _given(settings: Settings) -> list[str]:
    return [flag(name) for name in OPTIONS if getattr(settings, name)]


def check_restriction(cohort: Cohort) -> None:
    """Refuse a restriction that some features would escape, before any are read."""
    settings = cohort.settings
    if settings.atlas_labels:
        read_labels(settings.atlas_labels)
    if not (given := _given(settings)):
        return
    families = [family for family in cohort.families if family.name not in _NOT_OF_THE_BRAIN]
    for family in families or cohort.families:
        if not family.gives_maps and family.name != "connectivity":
            raise _cannot_restrict(given, family.name)
    maps = [family.name for family in families if family.gives_maps]
    if (settings.mask and len(maps) < len(families)) or (settings.region_means and not maps):
        raise UsageError(
            f"{given[0] if settings.mask else given[-1]} is for maps, and connectivity has no "
            "voxels. Choose its regions with --regions."
        )
    if settings.mask:
        require_file(settings.mask)
    for space in filter(None, map(cohort.space_of, maps)):
        if settings.mask:
            require_same_anatomy(settings.mask, space)
        if atlas := _atlas(settings, space):
            choose_regions(settings.regions, atlas.regions, atlas.networks)


def _cannot_restrict(given: list[str], features: str) -> UsageError:
    return UsageError(
        f"{join_names(given)} cannot restrict {features}, which has neither voxels nor an atlas's "
        "regions. Choose other --features."
    )


def restrict(name: str, block: Block, cohort: Cohort) -> Block:
    """A loaded block as the settings name and restrict it."""
    settings, source = cohort.settings, block.columns
    if block.family == "connectivity" and isinstance(source, Edges):
        imported = not any(file.record for file in cohort.files[block.family])
        edges = described(source, settings, imported)
        if edges is source and not settings.regions:
            return block
        return select(block, *_of_edges(source, edges, settings))
    if not _given(settings) or block.family in _NOT_OF_THE_BRAIN:
        return block
    if block.kind != "matrix" or not isinstance(source, Voxels):
        raise _cannot_restrict(_given(settings), name)
    selection, columns = _of_voxels(name, source, settings)
    return select(block, replace(selection, masked=bool(settings.mask)), columns)


def select(block: Block, selection: Selection, columns: Columns) -> Block:
    """The block with these columns, in training and for a saved model alike."""

    def reduced(values: Array) -> Array:
        kept = selection.kept
        if selection.weights:
            return region_values(values, selection.weights, selection.fitted).take(kept, axis=1)
        if np.array_equal(kept, np.arange(values.shape[1])):
            return values
        values = values.take(kept, axis=1)
        return values.take(kept, axis=2) if block.kind == "covariance" else values

    per_row = {**block.per_row, WHOLE_ROW: np.arange(len(block.values))}
    if FIRST_VISIT in per_row:
        per_row[FIRST_VISIT] = reduced(per_row[FIRST_VISIT])
        per_row[f"{FIRST_VISIT} {WHOLE_ROW}"] = per_row[WHOLE_ROW]
    return replace(
        block,
        values=reduced(block.values),
        columns=columns,
        per_row=per_row,
        selection=selection,
        loaded=block,
    )


def by_own_labels(
    block: Block, selection: Selection, columns: Columns, settings: Settings
) -> Selection:
    """A saved model's regions, found by name if the new data have ``--atlas-labels``."""
    if not (
        settings.atlas_labels and isinstance(block.columns, Edges) and isinstance(columns, Edges)
    ):
        return selection
    if columns.regions == block.columns.subset(selection.kept).regions:  # The model has no names.
        return selection
    own = described(block.columns, settings, imported=True).regions
    if absent := [name for name in columns.regions if name not in own]:
        raise DataError(
            f"{settings.atlas_labels} lacks the model's region {join_names(absent, 3)}. Name the "
            "regions as in its training."
        )
    return replace(selection, kept=np.array([own.index(name) for name in columns.regions]))


def _of_edges(source: Edges, edges: Edges, settings: Settings) -> tuple[Selection, Edges]:
    kept = choose_regions(settings.regions, edges.regions, edges.networks)
    if len(kept) < 2:
        raise UsageError(
            f"--regions leaves only {edges.regions[kept[0]]}, and an edge needs two regions. The "
            "edges among the chosen regions are used."
        )
    return Selection(source, kept), edges.subset(kept)


def _atlas(settings: Settings, space: str) -> Atlas | None:
    """The atlas that cuts up maps. Without one, ``--region-means`` averages the mask."""
    if not (settings.regions or (settings.region_means and (settings.atlas or not settings.mask))):
        return None
    if not settings.atlas and not is_adult_mni(space):
        raise UsageError(
            f"{_given(settings)[-1]} needs an --atlas, as the default one is in adult MNI space "
            f"and the maps {f'are in {space}' if space else 'name no space'}."
        )
    return load_atlas(settings.atlas, space or None, settings.atlas_labels)


def _of_voxels(name: str, voxels: Voxels, settings: Settings) -> tuple[Selection, Columns]:
    grid, inside = voxels.grid, np.arange(len(voxels))
    if settings.mask:
        inside = np.flatnonzero(np.isin(voxels.index, read_mask(settings.mask, grid).index))
        if not len(inside):
            raise DataError(f"No voxel of {name} lies in {settings.mask}. Check its space.")
    if not (atlas := _atlas(settings, grid.space)):
        if settings.region_means:
            return Selection(voxels, np.zeros(1, int), RegionWeights.of([inside])), Named(("mask",))
        return Selection(voxels, inside), voxels.subset(inside)

    chosen = choose_regions(settings.regions, atlas.regions, atlas.networks)
    fitted = settings.region_means and isinstance(atlas, OverlappingMaps)
    weights = atlas.weights(grid) if fitted else RegionWeights.of(atlas.members(grid))
    weights = weights.at(voxels.index[inside])
    weights = replace(weights, voxel=inside[weights.voxel].astype(np.int32))
    if not len(present := np.intersect1d(chosen, weights.region)):
        regions = join_names((atlas.regions[number] for number in chosen), 5)
        within = f" within {settings.mask}" if settings.mask else ""
        raise DataError(f"No voxel of {name}{within} lies in {regions}. Check the atlas's space.")
    if settings.regions and len(lost := np.setdiff1d(chosen, present)):
        log.warning(f"{name} has no voxel in {join_names(atlas.regions[n] for n in lost)}.")
    names = tuple(atlas.regions[number] for number in present)
    if settings.region_means:
        return Selection(voxels, present, weights, fitted, names), Named(names)
    kept = np.unique(weights.voxel[np.isin(weights.region, present)])
    return Selection(voxels, kept, regions=names), voxels.subset(kept)

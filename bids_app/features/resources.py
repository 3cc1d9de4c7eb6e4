"""Files that extraction reads beside the dataset: an atlas or a stats model.

The participant level keeps a copy of each with the features, and a saved model takes it from
there. So a model depends on no file that may be moved or changed.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.core.columns import Voxels
from bids_app.features.base import Family
from bids_app.inputs.atlases import OverlappingMaps, Parcels, load_atlas
from bids_app.inputs.files import read_json
from bids_app.outputs.atomic import write_json
from bids_app.outputs.writer import Writer

#: Settings that name a file. Records hold its checksum. ICA maps are part of the fitted model.
RESOURCES = ("atlas", "stats_model")


def keep_resources(families: Iterable[tuple[Family, str]]) -> None:
    """Copy each family's resources into the output folder. Concurrent jobs write equal bytes."""
    for (_, space), family in {(f.name, space): f for f, space in families}.items():
        settings, recorded = family.settings, family.recorded_settings(space)
        for name in RESOURCES:
            if not (recorded.get(name) and (given := getattr(settings, name))):
                continue
            folder = _folder(settings.output_dir, name, recorded[name])
            if name != "atlas":
                _write_stats_model(folder / given.name, given)
            elif isinstance(
                atlas := load_atlas(given, space, settings.atlas_labels), Parcels | OverlappingMaps
            ):
                _write_atlas(folder, atlas)


def kept_resources(root: Path, extraction: Mapping[str, Mapping[str, Any]]) -> dict[str, Path]:
    """By setting, the folder that holds the copy of what these features were made with."""
    folders = {
        name: _folder(root, name, recorded[name])
        for recorded in extraction.values()
        for name in RESOURCES
        if recorded.get(name)
    }
    return {name: folder for name, folder in folders.items() if folder.is_dir()}


def resource_file(folder: Path) -> Path:
    """The file that the setting names: the image, if a sidecar stands beside it."""
    return min(folder.glob("[!.]*"), key=lambda path: (path.suffix == ".json", path.name))


def _folder(root: Path, name: str, recorded: Any) -> Path:
    digest = hashlib.sha256(json.dumps(recorded, sort_keys=True).encode()).hexdigest()
    return root / "sourcedata" / name / digest[:12]


def _write_stats_model(path: Path, source: Path) -> None:
    """Copy only the run level. The rest selects training files, and may name subjects."""
    document = read_json(source)
    nodes = [node for node in document["Nodes"] if node["Level"].lower() == "run"]
    header = {key: document[key] for key in ("Name", "BIDSModelVersion") if key in document}
    write_json(path, header | {"Nodes": nodes})


def _write_atlas(folder: Path, atlas: Parcels | OverlappingMaps) -> None:
    sidecar = {"RegionNames": dict(zip(atlas.numbers, atlas.regions, strict=True))}
    if atlas.networks:
        sidecar["RegionNetworks"] = dict(zip(atlas.numbers, atlas.networks, strict=True))
    writer, meaning = Writer(folder, {"seg": atlas.label}, sidecar), "The atlas of these features."
    if isinstance(atlas, Parcels):
        labelled = Voxels(atlas.grid, np.flatnonzero(atlas.image))
        writer.image("atlas", labelled, atlas.image[labelled.index], meaning)
        return
    index, columns = np.unique(atlas.maps.voxel, return_inverse=True)
    maps = np.zeros((len(atlas.regions), len(index)), np.float32)
    maps[atlas.maps.region, columns] = atlas.maps.weight
    writer.image("overlapping atlas", Voxels(atlas.grid, index), maps, meaning)

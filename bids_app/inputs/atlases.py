"""Atlases: Seitzman's spheres, cubes, a label image, overlapping maps, or TemplateFlow's."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from bids_app.core.arrays import Array
from bids_app.core.columns import (
    CIFTI_SPACE,
    NATIVE_SPACES,
    Grid,
    Voxels,
    is_adult_mni,
    same_anatomy,
    space_of,
    split_cohort,
)
from bids_app.core.errors import (
    CannotWriteError,
    DataError,
    MissingInputError,
    UsageError,
    join_names,
)
from bids_app.core.labels import to_label
from bids_app.core.progress import log
from bids_app.core.restriction import RegionWeights
from bids_app.inputs.files import read_json
from bids_app.inputs.images import iter_maps, label_names, read_map, read_maps, read_shape, resample
from bids_app.inputs.region_labels import (
    Region,
    distinct_names,
    labels_of_maps,
    labels_of_values,
    read_labels,
)
from bids_app.outputs.atomic import CheckpointFolder
from bids_app.outputs.names import parse_name, sidecar_of

SPHERES = "Seitzman300"
CUBES = "grid"
CUBE_MM = 12
#: A cube is a node if the template's grey matter fills this share of it, which gives about 900.
MIN_GREY_SHARE = 0.3
#: The table that names each Harvard-Oxford atlas's regions. HOCPAL's own table counts from 0 where
#: its image counts from 1, and lacks 44 of the 96 rows, so its names are made from HOCPA's.
HARVARD_OXFORD_TABLES = {"HOCPA": "HOCPA", "HOCPAL": "HOCPA", "HOSPA": "HOSPA"}
#: The only template that has those tables.
_HARVARD_OXFORD_TEMPLATE = "MNI152NLin6Asym"
#: The finest atlases in use have about 1,000 regions.
MAX_REGIONS = 5000
#: An overlapping map's region is where it reaches this share of its peak.
CORE_SHARE = 0.25
#: Two volumes that are more alike than this are of a time series.
MAX_COSINE = 0.99
TABLE_ENDINGS = (".tsv", ".csv", ".txt", ".xml", ".lut")
#: As in ``FSLMNI152_2mm`` and ``ROI_MNI_V4``, but not ``MNIInfant``.
_MNI_IN_NAME = re.compile(r"MNI(?![A-Za-z])")


@dataclass(frozen=True, eq=False)
class Atlas(ABC):
    """A set of named brain regions.

    Attributes
    ----------
    label : str
        The atlas's ``seg-`` label in file names.
    regions : tuple of str
        The regions' names.
    coordinates : ndarray of shape (n_regions, 3)
        The regions' centres in millimetres; NaN on a surface.
    networks : tuple of str
        Each region's network, or empty if they are unknown.
    """

    label: str
    regions: tuple[str, ...]
    coordinates: Array
    networks: tuple[str, ...]

    @property
    def numbers(self) -> list[int]:
        """Each region's value in the image, or its volume counting from 1."""
        return list(range(1, len(self.regions) + 1))

    def described(self) -> list[Region]:
        networks = self.networks or [""] * len(self.regions)
        centres = map(tuple, self.coordinates.tolist())
        return list(map(Region, self.regions, self.numbers, networks, centres))

    @property
    def checksum(self) -> str:
        """A hash of the regions, which tells apart two atlases with the same name."""
        content = "".join(self.regions).encode() + np.round(self.coordinates, 1).tobytes()
        return hashlib.sha256(content).hexdigest()[:12]

    @abstractmethod
    def members(self, grid: Grid) -> list[Array]:
        """Each region's flat voxel indices on a grid; a region may have none."""

    def weights(self, grid: Grid) -> RegionWeights:
        """Each region's weight at the voxels of a grid."""
        return RegionWeights.of(self.members(grid))


@dataclass(frozen=True, eq=False)
class Spheres(Atlas):
    """Spheres, each with a radius in millimetres."""

    radii: Array

    def members(self, grid: Grid) -> list[Array]:
        inverse = np.linalg.inv(grid.affine)
        # The nudge settles ties in the same way however the image is oriented.
        nearest = np.rint(apply_affine(inverse, self.coordinates + 1e-3)).astype(int)
        reach = np.ceil(self.radii.max() / grid.spacing).astype(int) + 1
        offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
        neighbours = nearest[:, None] + offsets
        world = apply_affine(grid.affine, neighbours)
        inside = np.linalg.norm(world - self.coordinates[:, None], axis=2) <= self.radii[:, None]
        inside |= ~offsets.any(axis=1)  # On a coarse grid, a sphere keeps its nearest voxel.
        inside &= ((neighbours >= 0) & (neighbours < grid.shape)).all(axis=2)
        return [
            np.ravel_multi_index(tuple(subscripts[in_sphere].T), grid.shape, order="F")
            for subscripts, in_sphere in zip(neighbours, inside, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class Parcels(Atlas):
    """A flat label ``image`` on ``grid``, in which each region has one of ``values``."""

    grid: Grid
    image: Array
    values: Array

    @property
    def checksum(self) -> str:
        return hashlib.sha256(super().checksum.encode() + self.image.tobytes()).hexdigest()[:12]

    @property
    def numbers(self) -> list[int]:
        return [round(value) for value in self.values.tolist()]

    def members(self, grid: Grid) -> list[Array]:
        _require_same_format(self.label, self.grid, grid)
        return _voxels_by_value(resample(self.image, self.grid, grid, nearest=True), self.values)


@dataclass(frozen=True, eq=False)
class OverlappingMaps(Atlas):
    """A map of weights on ``grid`` for each region, as in DiFuMo and MSDL."""

    grid: Grid
    maps: RegionWeights

    @property
    def checksum(self) -> str:
        content = self.maps.voxel.tobytes() + self.maps.weight.tobytes()
        return hashlib.sha256(super().checksum.encode() + content).hexdigest()[:12]

    def members(self, grid: Grid) -> list[Array]:
        return _cores(self.weights(grid), len(self.regions))

    def weights(self, grid: Grid) -> RegionWeights:
        _require_same_format(self.label, self.grid, grid)
        return self.maps if self.grid.matches(grid) else _resampled(self, grid)


@lru_cache(maxsize=4)
def _resampled(atlas: OverlappingMaps, grid: Grid) -> RegionWeights:
    return _sparse_maps(
        resample(Voxels(atlas.grid, voxels).spread(weights), atlas.grid, grid)
        for voxels, weights in atlas.maps.by_region(len(atlas.regions))
    )


def _sparse_maps(volumes: Iterable[Array]) -> RegionWeights:
    voxels, weights = [], []
    for volume in volumes:
        voxels.append(np.flatnonzero(np.isfinite(volume) & (volume != 0)))
        weights.append(volume[voxels[-1]].astype(np.float32))
    return RegionWeights.of(voxels, weights)


def _cores(maps: RegionWeights, count: int) -> list[Array]:
    """Each map's voxels near its peak, which is negative if an ICA turned the map over."""
    return [
        voxels[weights / weights[np.abs(weights).argmax()] >= CORE_SHARE] if len(voxels) else voxels
        for voxels, weights in maps.by_region(count)
    ]


def _require_same_format(label: str, atlas: Grid, images: Grid) -> None:
    if bool(atlas.grayordinates) != bool(images.grayordinates):
        raise UsageError(
            f"--atlas {label} does not fit the images: CIFTI series (--space fsLR) take "
            "a .dlabel.nii atlas, and volumes a NIfTI one."
        )


def _voxels_by_value(image: Array, values: Array) -> list[Array]:
    labelled = np.flatnonzero(image > 0)
    labelled = labelled[np.argsort(image[labelled], kind="stable")]
    starts, ends = (np.searchsorted(image[labelled], values, side) for side in ("left", "right"))
    return [labelled[start:end] for start, end in zip(starts, ends, strict=True)]


def atlas_label(name: str | None) -> str:
    """The ``seg-`` label of what ``--atlas`` names."""
    if name is None:
        return SPHERES
    entities = parse_name(Path(name).name)
    if label := entities.get("atlas") or entities.get("seg"):
        return to_label(f"{label} {entities.get('desc', '')}")
    return to_label(Path(name).name.split(".")[0])


def _space_in_name(path: Path) -> str:
    """The space that a file's name gives it, by ``space-`` or TemplateFlow's ``tpl-``; or ""."""
    template = path.name.split("_")[0].removeprefix("tpl-") if path.name.startswith("tpl-") else ""
    return space_of({"space": template} | parse_name(path.name))


def require_same_anatomy(path: Path, space: str) -> None:
    """Refuse an atlas or maps whose file name gives another anatomy than that of ``space``."""
    file_space = _space_in_name(path)
    # A copy warped to a subject's native space may still have MNI in its name.
    if not file_space and _MNI_IN_NAME.search(path.name) and space not in NATIVE_SPACES:
        file_space = "MNI"
    if file_space and not same_anatomy(file_space, space):
        raise UsageError(
            f"{path} is in {file_space}, and the images are in {space or 'native'} space. Give a "
            "file in that space, with that space- in its name, or another --space."
        )


def check_atlas(name: str | None, spaces: Iterable[str], labels: Path | None) -> UsageError | None:
    """Return the error if the default atlas does not suit these spaces; raise it for any other."""
    for space in sorted(set(spaces)):
        if not name and not is_adult_mni(space):
            return _outside_adult_mni("The default atlas", space)
        if name and not space and _is_built_in(name):
            raise _outside_adult_mni(f"The atlas {name}", space)
        load_atlas(name, space, labels)
    return None


def is_atlas_file(name: str | None) -> bool:
    return bool(name and ("/" in name or ".nii" in name))


def _is_built_in(name: str | None) -> bool:
    return name is None or name.casefold() in (SPHERES.casefold(), CUBES)


def _outside_adult_mni(atlas: str, space: str) -> UsageError:
    if space == CIFTI_SPACE:
        return UsageError("CIFTI series need a parcellation: give --atlas FILE.dlabel.nii.")
    return UsageError(
        f"{atlas} is in adult MNI space, and the images are in {space or 'native'} space. Give an "
        "--atlas in that space, or another --space."
    )


@cache
def load_atlas(name: str | None, space: str | None, labels: Path | None = None) -> Atlas:
    """Load the atlas that ``--atlas`` names, and check that it suits images in ``space``, unless
    that is unknown. ``labels`` is the table of ``--atlas-labels``."""
    if labels and _is_built_in(name):
        raise UsageError("--atlas-labels names the regions of an image. Give that as --atlas.")
    # Other tools may leave out the space of maps that are in MNI space.
    if _is_built_in(name) and space and not is_adult_mni(space):
        raise _outside_adult_mni(f"The atlas {name or SPHERES}", space)
    if name is None or name.casefold() == SPHERES.casefold():
        return seitzman_spheres()
    if name.casefold() == CUBES:
        return _grey_matter_cubes()
    path = Path(name) if is_atlas_file(name) else fetch_atlas(name, space or "")
    if space is not None:
        require_same_anatomy(path, space)
    read = _read_overlapping if read_shape(path)[1] > 1 else _read_parcels
    return read(path, name, labels)


def mni_template(tissue: str) -> tuple[Grid, Array]:
    """Nilearn's 1 mm ICBM152 "t1", "gm" or "wm" template: its grid, and flat values from 0 to 1."""

    def load() -> dict[str, Array]:
        from nilearn import datasets

        image = {
            "t1": datasets.load_mni152_template,
            "gm": datasets.load_mni152_gm_template,
            "wm": datasets.load_mni152_wm_template,
        }[tissue]()
        # The templates have 256 levels, so bytes lose nothing.
        return {"affine": image.affine, "levels": np.rint(255 * image.get_fdata()).astype(np.uint8)}

    template = cached_from_nilearn(f"mni152-{tissue}", load)
    grid = Grid(template["levels"].shape, template["affine"], "MNI")
    return grid, template["levels"].ravel(order="F") / np.float32(255)


@cache
def seitzman_spheres() -> Spheres:
    def load() -> dict[str, Array]:
        from nilearn.datasets import fetch_coords_seitzman_2018  # It needs no network.

        atlas = fetch_coords_seitzman_2018(ordered_regions=False)
        return {
            "centres": atlas.rois.to_numpy(),
            "radii": atlas.radius.astype(float),
            "networks": np.array(atlas.networks, str),
        }

    atlas = cached_from_nilearn("seitzman", load)
    networks = tuple(atlas["networks"].tolist())
    regions = tuple(f"{network}_{number:03}" for number, network in enumerate(networks, 1))
    return Spheres(SPHERES, regions, atlas["centres"], networks, atlas["radii"])


def cached_from_nilearn(name: str, load: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    """Nilearn's data, kept in the user's cache because importing it doubles a small call."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    store, key = CheckpointFolder(folder / "fmripredict"), f"nilearn-{version('nilearn')}-{name}"
    if (arrays := store.load(key)) is None:
        arrays = load()
        with suppress(CannotWriteError, OSError):  # As in a container without a home folder.
            store.save(key, arrays)
    return arrays


def _grey_matter_cubes() -> Parcels:
    """Cubes that tile the grey matter. Their faces lie on the midline, so none spans it."""
    grid, grey = mni_template("gm")
    voxels = Voxels(grid, np.flatnonzero(grey > 0))
    subscripts = np.floor(voxels.coordinates / CUBE_MM).astype(int)
    lowest, shape = subscripts.min(axis=0), np.ptp(subscripts, axis=0) + 1
    cube_of_voxel = np.ravel_multi_index(tuple((subscripts - lowest).T), shape)
    is_node = np.bincount(cube_of_voxel, grey[voxels.index]) / CUBE_MM**3 >= MIN_GREY_SHARE
    labels = (is_node * is_node.cumsum()).astype(np.float32)
    corners = np.column_stack(np.unravel_index(np.flatnonzero(is_node), shape)) + lowest
    centres = CUBE_MM * (corners + 0.5)
    regions = tuple("x{:.0f}y{:.0f}z{:.0f}".format(*centre) for centre in centres)
    image = voxels.spread(labels[cube_of_voxel])
    return Parcels(CUBES, regions, centres, (), grid, image, np.arange(1, len(centres) + 1))


def fetch_atlas(name: str, space: str) -> Path:
    """Fetch TemplateFlow's finest label image of ``ATLAS[:VERSION]`` in this space."""
    atlas, template = name.partition(":")[0], split_cohort(space)[0]
    query = {"atlas": atlas, "suffix": "dseg"}
    try:
        from templateflow import api  # Late: importing it writes to the home folder.

        image = _choose_image(api.ls(template, extension=".nii.gz", **query), name, space)
        entities = parse_name(image.name)
        query |= {key: entities[key] for key in ("cohort", "desc") if key in entities}
        api.get(template, extension=".nii.gz", resolution=entities.get("res"), **query)
        api.get(template, extension=".tsv", **query)
        if table := HARVARD_OXFORD_TABLES.get(atlas):
            api.get(_HARVARD_OXFORD_TEMPLATE, atlas=table, suffix="dseg", extension=".tsv")
    except (OSError, RuntimeError) as error:
        raise MissingInputError(
            f"Cannot get the atlas {name} from TemplateFlow ({type(error).__name__}). Fetch it "
            "into a writable TEMPLATEFLOW_HOME while online, or give a label image."
        ) from error
    return image


def _choose_image(images: Sequence[Path], name: str, space: str) -> Path:
    atlas, _, version = name.partition(":")
    template, cohort = split_cohort(space)
    # An image with a stat, such as each label's confidence, holds no labels.
    entities = {path: parse_name(path.name) for path in images if "_stat-" not in path.name}
    in_cohort = [path for path in entities if entities[path].get("cohort", cohort) == cohort]
    if entities and not in_cohort:
        cohorts = sorted({entities[path]["cohort"] for path in entities})
        raise UsageError(
            f"TemplateFlow has the atlas {name} for cohorts {join_names(cohorts)} of "
            f"{template}, and the images name {f'cohort {cohort}' if cohort else 'none'}. "
            "Give --atlas a file."
        )
    if not in_cohort:
        raise UsageError(
            f"--atlas {name} is no file, and TemplateFlow has none in {space or 'native space'}."
        )
    versions = {
        path: entities[path].get("desc") or entities[path].get("seg", "") for path in in_cohort
    }
    available = sorted(set(versions.values()))
    if not version and len(available) == 1:
        version = available[0]
    if version not in available:
        choices = [f"{atlas}:{label}".rstrip(":") for label in available]
        raise UsageError(
            f"--atlas {name} is no file. Choose one of TemplateFlow's: {join_names(choices, 30)}."
        )
    matching = [path for path in in_cohort if versions[path] == version]
    return min(matching, key=lambda path: (entities[path].get("res", ""), path.name))


def _harvard_oxford_table(image: Path) -> Path | None:
    """The table for one of TemplateFlow's Harvard-Oxford images, beside it or in its archive."""
    if not (atlas := HARVARD_OXFORD_TABLES.get(parse_name(image.name).get("atlas", ""))):
        return None
    template = f"tpl-{_HARVARD_OXFORD_TEMPLATE}"
    folders = (image.parent, image.absolute().parent.parent / template)
    tables = (folder / f"{template}_atlas-{atlas}_dseg.tsv" for folder in folders)
    return next(filter(Path.is_file, tables), None)


def _read_parcels(path: Path, name: str, labels: Path | None) -> Parcels:
    grid, image = read_map(path, _space_in_name(path))
    values = np.unique(image[image > 0])
    if len(values) < 2 or np.abs(values - np.rint(values)).max() > 1e-3:
        raise DataError(f"{path} is not a label image: it needs two or more whole-number labels.")
    if len(values) > MAX_REGIONS:
        raise DataError(f"{path} has {len(values):,} labels, and the limit is {MAX_REGIONS:,}.")
    image = np.where(image > 0, np.rint(image), np.float32(0))
    values = np.unique(image[image > 0])
    numbers = [round(value) for value in values.tolist()]
    regions, networks = _names(
        path, labels, numbers, lambda table: labels_of_values(table, numbers)
    )
    members = _voxels_by_value(image, values)
    centres = np.array([Voxels(grid, index).coordinates.mean(axis=0) for index in members])
    return Parcels(atlas_label(name), regions, centres, networks, grid, image, values)


def _read_overlapping(path: Path, name: str, labels: Path | None) -> OverlappingMaps:
    grid, count = read_shape(path, _space_in_name(path))
    if count > MAX_REGIONS:
        raise DataError(f"{path} has {count:,} volumes, and the limit is {MAX_REGIONS:,} regions.")
    _require_maps(path, count)
    maps = _sparse_maps(iter_maps(path))
    if len(empty := np.flatnonzero(maps.totals(count) == 0)):
        raise DataError(f"{path}: map {join_names(empty + 1, 5)} is empty. Remove it.")
    centres = np.array(
        [Voxels(grid, core).coordinates.mean(axis=0) for core in _cores(maps, count)]
    )
    numbers = range(1, count + 1)
    regions, networks = _names(path, labels, numbers, lambda table: labels_of_maps(table, count))
    return OverlappingMaps(atlas_label(name), regions, centres, networks, grid, maps)


def _require_maps(path: Path, count: int) -> None:
    """Refuse a time series, and a stack of parcellations such as Craddock's."""
    first, second = np.nan_to_num(read_maps(path, count=2)[1]).astype(float)
    if first @ second > MAX_COSINE * np.linalg.norm(first) * np.linalg.norm(second):
        raise DataError(f"{path} has {count} volumes that are nearly alike, so it is no atlas.")
    if first.any() and ((first > 0) == (second > 0)).all() and not (first % 1).any():
        raise DataError(
            f"{path} has {count} volumes that each label the same voxels. Save the one "
            "parcellation that you want."
        )


def _names(
    image: Path, labels: Path | None, numbers: Sequence[int], read: Callable[[Path], list[Region]]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the regions with these numbers, and their networks if any is known."""
    regions = read(labels) if labels else _own_regions(image, numbers, read)
    networks = tuple(region.network for region in regions)
    return distinct_names([r.name for r in regions], numbers), networks if any(networks) else ()


def _own_regions(
    image: Path, numbers: Sequence[int], read: Callable[[Path], list[Region]]
) -> list[Region]:
    """The regions as the image, its sidecar or a table beside it names them."""
    sidecar = read_json(sidecar_of(image)) if sidecar_of(image).is_file() else {}
    names = label_names(image) or {int(n): v for n, v in sidecar.get("RegionNames", {}).items()}
    for table in () if names else _tables_beside(image):
        try:
            return read(table)
        except DataError as error:  # It may be a file of another kind, such as a licence.
            log.warning(f"Not used for the regions' names: {error}")
    names, networks = names or _harvard_oxford_names(image), sidecar.get("RegionNetworks", {})
    return [Region(names.get(n, ""), n, networks.get(str(n), "")) for n in numbers]


def _tables_beside(image: Path) -> list[Path]:
    """Tables named like the image, perhaps without its ``res-`` or with ``_labels``."""
    parts = image.name.split(".")[0].split("_")
    whole, coarse = "_".join(parts), "_".join(p for p in parts if not p.startswith("res-"))
    stems = dict.fromkeys([whole, coarse, f"{whole}_labels", f"{whole}.nii"])
    paths = (image.with_name(stem + ending) for ending in TABLE_ENDINGS for stem in stems)
    return list(filter(Path.is_file, paths))


def _harvard_oxford_names(image: Path) -> dict[int, str]:
    if not (table := _harvard_oxford_table(image)):
        return {}
    names = {region.index or 0: region.name for region in read_labels(table)}
    if parse_name(image.name)["atlas"] != "HOCPAL":
        return names
    left = {2 * number - 1: f"Left {name}" for number, name in names.items()}
    return left | {2 * number: f"Right {name}" for number, name in names.items()}

"""What the columns of a feature matrix stand for: voxels in a space, edges or named variables.

Spaces are written as ``--space`` takes them: ``MNI152NLin6Asym`` or ``MNIInfant:cohort-2``. Each
cohort of a template is the brain of a different age, and so counts as a separate space.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bids_app.core.arrays import Array

NATIVE_SPACES = frozenset({"", "T1w", "T2w", "anat", "func", "run", "boldref", "sbref", "fsnative"})
#: The space of fMRIPrep's CIFTI series.
CIFTI_SPACE = "fsLR"
#: The space of an image whose header alone shows it, and so not which version of the template.
ANY_MNI = "MNI"
_COHORT = ":cohort-"
#: MNI152 in all its versions, MNI305, Colin 27 and SPM's template agree to a few millimetres.
_ADULT_MNI = re.compile(r"MNI(\d.*|Colin27)?|IXI549Space", re.IGNORECASE)


class Structure(NamedTuple):
    """A CIFTI structure of ``size`` rows. ``mesh`` is its surface's vertex count; 0 for voxels."""

    name: str
    size: int
    mesh: int


@dataclass(frozen=True, eq=False)
class Grayordinates:
    """The rows of a CIFTI file.

    Attributes
    ----------
    places : ndarray of shape (grayordinates, 3)
        A voxel's subscripts within ``volume_shape``, or ``(vertex, -1, -1)``.
    """

    structures: tuple[Structure, ...]
    places: Array
    volume_shape: tuple[int, ...]

    @property
    def on_surface(self) -> Array:
        return self.places[:, 1] < 0

    def matches(self, other: "Grayordinates") -> bool:
        return self.structures == other.structures and np.array_equal(self.places, other.places)

    def vertex_name(self, number: int) -> str:
        ends = np.cumsum([structure.size for structure in self.structures])
        structure = self.structures[np.searchsorted(ends, number, "right")]
        return f"{structure.name.lower().replace('_', ' ')} vertex {self.places[number, 0]}"


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel grid. Voxels are numbered as in a NIfTI file, x fastest.

    Attributes
    ----------
    affine : ndarray of shape (4, 4)
        From voxel subscripts to millimetres in ``space``.
    grayordinates : Grayordinates or None
        Set for CIFTI, where ``shape`` is ``(n, 1, 1)`` and ``affine`` is that of the subcortex.
    """

    shape: tuple[int, ...]
    affine: Array
    space: str = ""
    grayordinates: Grayordinates | None = None

    def __eq__(self, other: object) -> bool:
        """Exact equality, for caches; ``matches`` allows for rounding."""
        return isinstance(other, Grid) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[Any, ...]:
        return self.shape, self.affine.tobytes(), self.space, self.grayordinates

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def spacing(self) -> Array:
        """Voxel edges in millimetres, shape (3,)."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def matches(self, other: "Grid") -> bool:
        mine, theirs = self.grayordinates, other.grayordinates
        return (
            self.shape == other.shape
            and np.allclose(self.affine, other.affine, atol=1e-3)
            and (mine is theirs or bool(mine and theirs and mine.matches(theirs)))
        )

    def packed(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Serialise the grid as JSON values and arrays, which ``unpacked`` reads back."""
        metadata: dict[str, Any] = {"shape": self.shape, "space": self.space}
        arrays = {"affine": self.affine}
        if layout := self.grayordinates:
            metadata |= {"structures": layout.structures, "volume_shape": layout.volume_shape}
            arrays["places"] = layout.places
        return metadata, arrays

    @classmethod
    def unpacked(cls, metadata: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Grid":
        layout = None
        if "structures" in metadata:
            structures = tuple(Structure(*part) for part in metadata["structures"])
            layout = Grayordinates(structures, arrays["places"], tuple(metadata["volume_shape"]))
        return cls(tuple(metadata["shape"]), arrays["affine"], metadata["space"], layout)


@dataclass(frozen=True, eq=False)
class Voxels:
    """A subset of a grid's voxels. ``index`` ``(n,)`` holds their numbers in ascending order."""

    grid: Grid
    index: Array

    def __len__(self) -> int:
        return len(self.index)

    @property
    def subscripts(self) -> Array:
        """Array subscripts, shape (n, 3)."""
        return np.column_stack(np.unravel_index(self.index, self.grid.shape, order="F"))

    @property
    def coordinates(self) -> Array:
        """World coordinates in millimetres, shape (n, 3). A surface's vertices have NaN."""
        if layout := self.grid.grayordinates:
            subscripts = np.where(layout.on_surface[:, None], np.nan, layout.places)[self.index]
        else:
            subscripts = self.subscripts
        return subscripts @ self.grid.affine[:3, :3].T + self.grid.affine[:3, 3]

    def subset(self, chosen: Array) -> "Voxels":
        return Voxels(self.grid, self.index[chosen])

    def spread(self, values: Array, outside: float = 0.0) -> Array:
        """Unmask values ``(..., n)`` onto the whole grid, ``(..., grid.size)``."""
        whole = np.full((*values.shape[:-1], self.grid.size), outside, dtype=values.dtype)
        whole[..., self.index] = values
        return whole

    def name(self, column: int) -> str:
        layout = self.grid.grayordinates
        if layout and layout.on_surface[self.index[column]]:
            return layout.vertex_name(self.index[column])
        x, y, z = self.subset(np.array([column])).coordinates[0]
        return f"({x:.0f}, {y:.0f}, {z:.0f}) mm"


@dataclass(frozen=True, eq=False)
class Edges:
    """Every pair of regions, in the order of ``numpy.triu_indices(n, 1)``.

    ``networks`` is empty, or has each region's network, which may be "".
    """

    regions: tuple[str, ...]
    coordinates: Array | None = None
    networks: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.regions) * (len(self.regions) - 1) // 2

    @property
    def pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(len(self.regions), 1)

    def subset(self, chosen: Array) -> "Edges":
        """The edges among the regions with these numbers."""
        return Edges(
            tuple(self.regions[number] for number in chosen),
            None if self.coordinates is None else self.coordinates[chosen],
            self.networks and tuple(self.networks[number] for number in chosen),
        )

    def square(self, values: Array) -> Array:
        """Edge values as a symmetric matrix with a zero diagonal."""
        matrix = np.zeros((len(self.regions),) * 2)
        matrix[self.pairs] = values
        return matrix + matrix.T

    def name(self, column: int) -> str:
        return " - ".join(self.regions[ends[column]] for ends in self.pairs)


@dataclass(frozen=True, eq=False)
class Named:
    """Variables that are known only by name, and may each be in a different unit."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def name(self, column: int) -> str:
        return self.names[column]


Columns = Voxels | Edges | Named


def space_of(entities: Mapping[str, str]) -> str:
    """The space that a file's entities name, with its cohort."""
    space, cohort = entities.get("space", ""), entities.get("cohort")
    return f"{space}{_COHORT}{cohort}" if space and cohort else space


def space_entities(space: str) -> dict[str, str]:
    """The BIDS entities that stand for a space in a file name."""
    template, _, cohort = space.partition(_COHORT)
    return {"space": template, "cohort": cohort} if cohort else {"space": template}


def split_cohort(space: str) -> tuple[str, str]:
    """A space's template and its cohort, or "". Some tools write them as ``MNIInfant+2``."""
    template, _, cohort = space.replace(_COHORT, "+").partition("+")
    return template, cohort


def is_adult_mni(space: str) -> bool:
    return bool(_ADULT_MNI.fullmatch(space))


def same_anatomy(first: str, second: str) -> bool:
    """Whether an image in one space can be overlaid on the other. A missing cohort matches any."""
    cohorts = {split_cohort(space)[1] for space in (first, second)} - {""}
    return _anatomy(first) == _anatomy(second) and len(cohorts) < 2


def _anatomy(space: str) -> str:
    if space in NATIVE_SPACES:
        return "native"
    # The subcortex of fsLR's grayordinates is in MNI152NLin6Asym.
    if is_adult_mni(space) or space.startswith(CIFTI_SPACE):
        return "adult MNI"
    return split_cohort(space)[0].casefold()

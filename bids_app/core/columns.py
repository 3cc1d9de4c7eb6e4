"""What the columns of a feature matrix stand for: voxels, edges or named variables."""

from dataclasses import dataclass

import numpy as np

from bids_app.core.arrays import Array

NATIVE_SPACES = frozenset({"", "T1w", "T2w", "anat", "func", "run", "boldref", "sbref", "fsnative"})


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel grid. Voxels are numbered as in a NIfTI file, x fastest."""

    shape: tuple[int, ...]
    affine: Array
    space: str = ""

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def spacing(self) -> Array:
        """Voxel edges in millimetres, shape (3,)."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=1e-3)


@dataclass(frozen=True, eq=False)
class Voxels:
    """Some voxels of a grid, by ascending number."""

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
        """World coordinates in millimetres, shape (n, 3)."""
        return self.subscripts @ self.grid.affine[:3, :3].T + self.grid.affine[:3, 3]

    def subset(self, chosen: Array) -> "Voxels":
        return Voxels(self.grid, self.index[chosen])

    def spread(self, values: Array, outside: float = 0.0) -> Array:
        """Lay values ``(..., n)`` out over the whole grid, ``(..., grid.size)``."""
        whole = np.full((*values.shape[:-1], self.grid.size), outside, dtype=values.dtype)
        whole[..., self.index] = values
        return whole

    def name(self, column: int) -> str:
        x, y, z = self.subset(np.array([column])).coordinates[0]
        return f"({x:.0f}, {y:.0f}, {z:.0f}) mm"


@dataclass(frozen=True, eq=False)
class Edges:
    """Every pair of regions, in the order of ``numpy.triu_indices(n, 1)``."""

    regions: tuple[str, ...]
    coordinates: Array | None = None

    def __len__(self) -> int:
        return len(self.regions) * (len(self.regions) - 1) // 2

    @property
    def pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(len(self.regions), 1)

    def square(self, values: Array) -> Array:
        """Edge values as a symmetric matrix with a zero diagonal."""
        matrix = np.zeros((len(self.regions),) * 2)
        matrix[self.pairs] = values
        return matrix + matrix.T

    def name(self, column: int) -> str:
        return " - ".join(self.regions[ends[column]] for ends in self.pairs)


@dataclass(frozen=True, eq=False)
class Named:
    """Variables that have only a name, and each a unit of its own."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def name(self, column: int) -> str:
        return self.names[column]


Columns = Voxels | Edges | Named

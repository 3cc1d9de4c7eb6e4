"""CIFTI-2 files, read as images of shape ``(grayordinates, 1, 1, maps)``."""

import struct
from collections.abc import Iterator
from typing import IO, Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np

from bids_app.core.arrays import Array, chunks
from bids_app.core.columns import Grid, Voxels
from bids_app.core.errors import DataError
from bids_app.outputs.cifti import EXTENSION_CODE, CiftiLayout, parse_header

INTENTS = range(3000, 3100)
#: fMRIPrep's densest header, of 170,494 grayordinates, is under 2 MB.
MAX_HEADER_BYTES = 64 * 2**20


class CiftiHeader(nib.Nifti2Header):
    """The NIfTI header that the file would have as a volume, and what its XML describes."""

    layout: CiftiLayout


def read_header(block: bytes, stream: IO[bytes]) -> CiftiHeader:
    header = CiftiHeader(block, check=False)
    stream.seek(header.single_vox_offset)
    extensions = stream.read(
        min(max(header.get_data_offset() - stream.tell(), 0), MAX_HEADER_BYTES)
    )
    try:
        size, code = struct.unpack_from(f"{header.endianness}ii", extensions)
        while code != EXTENSION_CODE:
            extensions = extensions[max(size, 8) :]
            size, code = struct.unpack_from(f"{header.endianness}ii", extensions)
        header.layout = parse_header(extensions[8:size].rstrip(b"\0"))
    except (struct.error, ExpatError, LookupError, nib.cifti2.Cifti2HeaderError) as error:
        raise ValueError("no readable CIFTI header") from error
    n_maps, size = header.get_data_shape()[4:]
    if size != header.layout.grid.size:
        raise ValueError("its two headers disagree")
    header.set_data_shape((size, 1, 1, n_maps))
    return header


def stored_maps(header: CiftiHeader, stream: Any) -> Iterator[Array]:
    """Each map ``(1, 1, grayordinates)``. The file has them transposed, a series after another."""
    size, _, _, n_maps = header.get_data_shape()
    stored = np.memmap(
        stream, header.get_data_dtype(), "r", header.get_data_offset(), (size, n_maps)
    )
    for part in chunks(n_maps, 32):
        maps = np.empty((part.stop - part.start, size), stored.dtype)
        for rows in chunks(size, 2048):
            maps[:, rows] = stored[rows, part].T
        yield from maps[:, None, None]


def carry_over(values: Array, source: Grid, target: Grid) -> Array:
    """Values at the vertices and voxels that two grids share, and NaN at the target's others."""
    if not (source.grayordinates and target.grayordinates):
        raise DataError("CIFTI and NIfTI images cannot be mixed. Check --space, and maps or atlas.")
    meshes: dict[str, int] = {}
    for part in (*source.grayordinates.structures, *target.grayordinates.structures):
        if part.mesh and meshes.setdefault(part.name, part.mesh) != part.mesh:
            raise DataError(
                f"The CIFTI files are on different meshes, of {meshes[part.name]:,} and "
                f"{part.mesh:,} vertices. Give files of one density, such as den-91k."
            )
    have, wanted = (_keys(grid, list(meshes)) for grid in (source, target))
    order = np.argsort(have)
    nearest = order[np.searchsorted(have, wanted, sorter=order).clip(max=len(have) - 1)]
    return np.where(have[nearest] == wanted, values[nearest], np.float32(np.nan))


def _keys(grid: Grid, surfaces: list[str]) -> Array:
    """A number for each place: negative from a surface and vertex, positive from millimetres."""
    layout = grid.grayordinates
    assert layout is not None
    surface = np.repeat(
        [surfaces.index(part.name) + 1 if part.mesh else 0 for part in layout.structures],
        [part.size for part in layout.structures],
    )
    millimetres = np.nan_to_num(Voxels(grid, np.arange(grid.size)).coordinates)
    voxel = (np.rint(10 * millimetres).astype(np.int64) + 2**15) @ [1, 2**16, 2**32]
    return np.where(layout.on_surface, -(surface << 32) - layout.places[:, 0], voxel)

"""NIfTI and CIFTI images: reading them, and moving them between grids."""

import io
import logging
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from isal.igzip_lib import DECOMP_GZIP, IgzipDecompressor, IsalError
from nibabel.filebasedimages import ImageFileError
from nibabel.nifti1 import data_type_codes
from nibabel.spatialimages import HeaderDataError

from bids_app.core.arrays import Array, gen_slices
from bids_app.core.columns import Grid, Voxels
from bids_app.core.errors import DataError, MissingInputError
from bids_app.inputs.files import require_file
from bids_app.outputs.images import CIFTI_EXTENSION_CODE, CiftiLayout, parse_cifti_header

BLOCK_BYTES = 2**17
ANALYZE = (".img", ".hdr", ".img.gz", ".hdr.gz")
CIFTI_INTENTS = range(3000, 3100)
#: fMRIPrep's densest header, of 170,494 grayordinates, is under 2 MB.
MAX_HEADER_BYTES = 64 * 2**20
#: Limits on what a header may claim: a 0.5 mm whole head, and hours at the shortest TR.
MAX_VOXELS = 100_000_000
MAX_VOLUMES = 50_000
#: Deflate cannot shrink anything further, so a header that claims more is wrong.
MAX_COMPRESSION = 1032
_UNREADABLE: Any = (OSError, EOFError, ValueError, IsalError, HeaderDataError, OverflowError)
#: Above the level of any header fault, so that nibabel repairs them without a word.
_ABOVE_ALL_LEVELS = 100
_SILENT = logging.Logger("header repairs", _ABOVE_ALL_LEVELS)


class GzipStream(io.BufferedIOBase):
    """A forward-only stream of a gzip file's members.

    ``igzip.open`` reads ahead, and fails on whatever follows the last member; nibabel does not.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0
        self._member = IgzipDecompressor(DECOMP_GZIP)

    def read(self, size: int | None = None, /) -> bytes:
        """Exactly ``size`` bytes, or an ``EOFError``."""
        assert size is not None
        parts, end = [], self._position + size
        while self._position < end:
            if self._member.eof:
                self._start_next_member()
            parts.append(self._inflate(end - self._position))
        return b"".join(parts)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        assert whence == io.SEEK_SET and offset >= self._position
        while self._position < offset:
            self.read(min(offset - self._position, BLOCK_BYTES))
        return self._position

    def verify_checksum(self) -> None:
        """Read to the end of the current member, where its checksum is."""
        while not self._member.eof:
            self._inflate(BLOCK_BYTES)

    def _start_next_member(self) -> None:
        self._file.seek(-len(self._member.unused_data), io.SEEK_CUR)
        while (byte := self._file.read(1)) == b"\0":  # Members may be padded with zeros.
            pass
        self._file.seek(-len(byte), io.SEEK_CUR)
        self._member = IgzipDecompressor(DECOMP_GZIP)

    def _inflate(self, limit: int) -> bytes:
        needs_input = self._member.needs_input
        block = self._file.read(BLOCK_BYTES) if needs_input else b""
        content = self._member.decompress(block, limit)
        if needs_input and not (block or content or self._member.eof):
            raise EOFError("it ends early")
        self._position += len(content)
        return content


class CiftiHeader(nib.Nifti2Header):
    """The NIfTI header that the file would have as a volume, and what its XML describes."""

    layout: CiftiLayout


@contextmanager
def open_image(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the NIfTI header, and a stream positioned at the first voxel."""
    if not path.name.lower().endswith((".nii", ".nii.gz", *ANALYZE)) and path.is_file():
        raise DataError(f"{path} is not a .nii, .nii.gz or .img image. Convert it to one.")
    try:
        if path.name.lower().endswith(ANALYZE):
            yield _open_pair(path)
            return
        with require_file(path).open("rb") as file:
            stream = GzipStream(file) if _is_compressed(path) else file
            header = _read_header(stream)
            _check_header(header, path)
            stream.seek(max(header.get_data_offset(), header.single_vox_offset))
            yield header, stream
    except (PermissionError, IsADirectoryError) as error:
        raise MissingInputError(f"Cannot read {path}: {error.strerror}.") from error
    except _UNREADABLE as error:
        raise DataError(f"{path} is truncated or corrupt ({error}). Fetch it again.") from error


def _open_pair(path: Path) -> tuple[Any, IO[bytes]]:
    """An Analyze or NIfTI pair as a single file in memory, placed as SPM would place it."""
    try:
        pair: Any = nib.load(require_file(path))
    except ImageFileError:
        raise DataError(f"{path} is no Analyze image. It needs both its .hdr and .img.") from None
    if np.prod(pair.shape, dtype=float) > MAX_VOXELS:
        raise DataError(f"{path} has shape {pair.shape}; the limit is {MAX_VOXELS:,} voxels.")
    known = pair.header if isinstance(pair, nib.Nifti1Pair) else None
    image = nib.Nifti1Image(pair.get_fdata(dtype=np.float32), pair.affine, known, dtype=np.float32)
    stream = io.BytesIO(image.to_bytes())
    header = _read_header(stream)
    stream.seek(header.get_data_offset())
    return header, stream


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _read_header(stream: Any) -> Any:
    """The header as nibabel repairs it on loading, so that the affine is the one it gives."""
    block, header_class = stream.read(nib.Nifti1Header.sizeof_hdr), nib.Nifti1Header
    if block[4:7] == b"n+2":
        header_class = nib.Nifti2Header
        block += stream.read(header_class.sizeof_hdr - len(block))
    if not header_class.may_contain_header(block):
        raise ValueError("no NIfTI header")
    header = header_class(block, check=False)
    if header_class is nib.Nifti2Header and header["intent_code"] in CIFTI_INTENTS:
        if isinstance(stream, GzipStream):
            raise ValueError("a CIFTI file must not be compressed")
        header = _read_cifti_header(block, stream)
    header.check_fix(_SILENT, error_level=_ABOVE_ALL_LEVELS)
    if len(shape := header.get_data_shape()) == 2:  # One slice.
        header.set_data_shape((*shape, 1))
    return header


def _read_cifti_header(block: bytes, stream: IO[bytes]) -> CiftiHeader:
    header = CiftiHeader(block, check=False)
    stream.seek(header.single_vox_offset)
    n_bytes = max(header.get_data_offset() - stream.tell(), 0)
    extensions = stream.read(min(n_bytes, MAX_HEADER_BYTES))
    try:
        size, code = struct.unpack_from(f"{header.endianness}ii", extensions)
        while code != CIFTI_EXTENSION_CODE:
            extensions = extensions[max(size, 8) :]
            size, code = struct.unpack_from(f"{header.endianness}ii", extensions)
        header.layout = parse_cifti_header(extensions[8:size].rstrip(b"\0"))
    except (struct.error, ExpatError, LookupError, nib.cifti2.Cifti2HeaderError) as error:
        raise ValueError("no readable CIFTI header") from error
    n_maps, size = header.get_data_shape()[4:]
    if size != header.layout.grid.size:
        raise ValueError("its two headers disagree")
    header.set_data_shape((size, 1, 1, n_maps))
    return header


def _check_header(header: Any, path: Path) -> None:
    shape = header.get_data_shape()
    if len(shape) < 3 or min(shape) < 1 or int(header["datatype"]) not in data_type_codes:
        raise ValueError(f"a header with shape {shape}")
    if header.get_data_dtype().kind not in "iuf":
        raise DataError(f"{path} does not hold real numbers.")
    if np.prod(shape[:3], dtype=float) > MAX_VOXELS or volume_count(header) > MAX_VOLUMES:
        raise DataError(
            f"{path} has shape {shape}; the limits are {MAX_VOXELS:,} voxels and "
            f"{MAX_VOLUMES:,} volumes."
        )
    claimed = header.get_data_offset() + np.prod(shape) * header.get_data_dtype().itemsize
    if claimed > path.stat().st_size * (MAX_COMPRESSION if _is_compressed(path) else 1):
        raise EOFError(f"too small for the shape {shape}")
    header.get_slope_inter()  # It raises if they are no numbers.
    affine = grid_of(header, "").affine
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-9:
        raise ValueError("its affine gives voxels no place")


def volume_count(header: Any) -> int:
    return int(np.prod(header.get_data_shape()[3:], dtype=float))


def grid_of(header: Any, space: str) -> Grid:
    if isinstance(header, CiftiHeader):
        return replace(header.layout.grid, space=space)
    return Grid(tuple(map(int, header.get_data_shape()[:3])), header.get_best_affine(), space)


def read_shape(path: Path, space: str = "") -> tuple[Grid, int]:
    """An image's grid and number of volumes, from its header alone."""
    with open_image(path) as (header, _):
        return grid_of(header, space), volume_count(header)


def stored_volumes(header: Any, stream: Any) -> Iterator[Array]:
    """Each volume ``(z, y, x)`` as it is stored, unscaled and read-only."""
    if isinstance(header, CiftiHeader):
        yield from _stored_cifti_maps(header, stream)
        return
    shape, dtype = header.get_data_shape()[2::-1], header.get_data_dtype()
    size = math.prod(shape) * dtype.itemsize
    for _ in range(volume_count(header)):
        if len(content := stream.read(size)) < size:
            raise EOFError("it ends early")
        yield np.frombuffer(content, dtype).reshape(shape)
    if isinstance(stream, GzipStream):
        stream.verify_checksum()


def _stored_cifti_maps(header: CiftiHeader, stream: Any) -> Iterator[Array]:
    """Yield each map ``(1, 1, grayordinates)``, from a file that stores them transposed."""
    size, _, _, n_maps = header.get_data_shape()
    stored = np.memmap(
        stream, header.get_data_dtype(), "r", header.get_data_offset(), (size, n_maps)
    )
    for part in gen_slices(n_maps, 32):
        maps = np.empty((part.stop - part.start, size), stored.dtype)
        for rows in gen_slices(size, 2048):
            maps[:, rows] = stored[rows, part].T
        yield from maps[:, None, None]


def apply_scaling(header: Any, values: Array) -> Array:
    """Apply the header's slope and intercept to float32 values, in place."""
    slope, intercept = header.get_slope_inter()
    if slope not in (None, 1):
        values *= np.float32(slope)
    if intercept:
        values += np.float32(intercept)
    return values


def read_maps(path: Path, space: str = "", count: int | None = None) -> tuple[Grid, Array]:
    """An image's grid and its volumes, or the first ``count``: float32 ``(volumes, grid.size)``."""
    with open_image(path) as (header, stream):
        grid = grid_of(header, space)
        values = np.empty((count or volume_count(header), grid.size), dtype=np.float32)
        for number, volume in enumerate(islice(stored_volumes(header, stream), count)):
            values[number] = volume.ravel()
        return grid, apply_scaling(header, values)


def iter_maps(path: Path) -> Iterator[Array]:
    """Each volume, float32 ``(grid.size,)``, of an image that may be too large to hold."""
    with open_image(path) as (header, stream):
        for volume in stored_volumes(header, stream):
            yield apply_scaling(header, volume.ravel().astype(np.float32))


def read_map(path: Path, space: str = "") -> tuple[Grid, Array]:
    """A single volume's grid and values, float32 ``(grid.size,)``."""
    with open_image(path) as (header, stream):
        if (n_volumes := volume_count(header)) > 1:
            raise DataError(f"{path} has {n_volumes} volumes where one is expected.")
        (volume,) = stored_volumes(header, stream)
        return grid_of(header, space), apply_scaling(header, volume.ravel().astype(np.float32))


def label_names(path: Path) -> dict[int, str]:
    """The names that a CIFTI label file gives its values; other images have none."""
    with open_image(path) as (header, _):
        return header.layout.labels if isinstance(header, CiftiHeader) else {}


def read_mask(path: Path, grid: Grid) -> Voxels:
    source, values = read_map(path)
    return Voxels(grid, np.flatnonzero(resample(values, source, grid, nearest=True) > 0))


def resample(values: Array, source: Grid, target: Grid, nearest: bool = False) -> Array:
    """Resample a flat map, linearly or by nearest neighbour. NaN is missing, in and out."""
    if source.matches(target):
        return values
    if source.grayordinates or target.grayordinates:
        return _match_grayordinates(values, source, target)
    from scipy.ndimage import affine_transform

    # Rounding makes a flip or a whole-voxel shift an exact copy.
    mapping = np.round(np.linalg.solve(source.affine, target.affine), 5)

    def transform(flat: Array) -> Array:
        volume = flat.reshape(source.shape, order="F").astype(np.float32)
        order = 0 if nearest else 1
        return affine_transform(
            volume, mapping, output_shape=target.shape, order=order, mode="grid-constant"
        ).ravel(order="F")

    finite = np.isfinite(values)
    weight = transform(finite)
    return np.where(weight > 0.5, transform(np.where(finite, values, 0)) / weight.clip(0.5), np.nan)


def _match_grayordinates(values: Array, source: Grid, target: Grid) -> Array:
    """Copy values to the target's grayordinates, with NaN at those that the source lacks."""
    if not (source.grayordinates and target.grayordinates):
        raise DataError("CIFTI and NIfTI images cannot be mixed. Check --space, and maps or atlas.")
    meshes: dict[str, int] = {}
    for structure in (*source.grayordinates.structures, *target.grayordinates.structures):
        if structure.mesh and meshes.setdefault(structure.name, structure.mesh) != structure.mesh:
            raise DataError(
                f"The CIFTI files are on different meshes, of {meshes[structure.name]:,} and "
                f"{structure.mesh:,} vertices. Give files of one density, such as den-91k."
            )
    source_keys, target_keys = (_grayordinate_keys(grid, list(meshes)) for grid in (source, target))
    order = np.argsort(source_keys)
    nearest = order.take(np.searchsorted(source_keys, target_keys, sorter=order), mode="clip")
    return np.where(source_keys[nearest] == target_keys, values[nearest], np.float32(np.nan))


def _grayordinate_keys(grid: Grid, surfaces: list[str]) -> Array:
    """A unique integer for each grayordinate: negative for a vertex, positive for a voxel."""
    layout = grid.grayordinates
    assert layout is not None
    surface = np.repeat(
        [surfaces.index(part.name) + 1 if part.mesh else 0 for part in layout.structures],
        [part.size for part in layout.structures],
    )
    millimetres = np.nan_to_num(Voxels(grid, np.arange(grid.size)).coordinates)
    voxel = (np.rint(10 * millimetres).astype(np.int64) + 2**15) @ [1, 2**16, 2**32]
    return np.where(layout.on_surface, -(surface << 32) - layout.places[:, 0], voxel)

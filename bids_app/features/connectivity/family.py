"""Denoised region time series, and the connectivity between regions."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.core.arrays import Array, gen_slices
from bids_app.core.columns import Edges, Grid
from bids_app.core.errors import DataError, ExpectedError, UsageError, join_names, match_name
from bids_app.core.findings import ResultTable
from bids_app.core.learning import Step
from bids_app.core.progress import log, track
from bids_app.core.restriction import RegionWeights
from bids_app.core.samples import Block
from bids_app.features.base import Family, Request, require_degrees_of_freedom
from bids_app.features.connectivity.imported import (
    Names,
    damaged_volumes,
    mean_displacement,
    read_region_names,
    require_same_regions,
    without_outliers,
)
from bids_app.features.connectivity.layout import (
    BIDS_MATRIX,
    is_matrix,
    read_by_region,
    with_matrix_layouts,
)
from bids_app.features.connectivity.matrices import require_invertible
from bids_app.features.connectivity.solver import Connectome, pooled_correlation, region_means
from bids_app.features.maps import ROWS_PER_TASK, prefer_combined, require_memory
from bids_app.features.regions import fit_region_series
from bids_app.inputs.atlases import (
    Atlas,
    OverlappingMaps,
    atlas_label,
    check_atlas,
    is_atlas_file,
    load_atlas,
)
from bids_app.inputs.bold import Bold, Sampling
from bids_app.inputs.discovery import Run
from bids_app.inputs.files import read_json
from bids_app.inputs.runs import CLEANING_SETTINGS, RunData
from bids_app.inputs.selection import choose_space
from bids_app.inputs.tables import read_numeric_table
from bids_app.models.covariates import present_regions, well_covered
from bids_app.outputs.names import Entities, sidecar_of, stem
from bids_app.outputs.store import FeatureStore, StoredFile
from bids_app.outputs.writer import Writer


class ConnectivityFamily(Family):
    name = "connectivity"
    block_kind = "covariance"
    screened = True
    standard = True
    depends_on = (*CLEANING_SETTINGS, "low_pass_hz", "task_response")

    @property
    def variant(self) -> Entities:
        return {"seg": atlas_label(self.settings.atlas)}

    def recorded_settings(self, space: str) -> dict[str, Any]:
        atlas = self._atlas(space)
        kind = " overlapping" if isinstance(atlas, OverlappingMaps) else ""
        return super().recorded_settings(space) | {"atlas": f"{atlas.label} {atlas.checksum}{kind}"}

    def _atlas(self, space: str) -> Atlas:
        return load_atlas(self.settings.atlas, space, self.settings.atlas_labels)

    def why_not_applicable(self, runs: Sequence[Run]) -> ExpectedError | None:
        return check_atlas(
            self.settings.atlas, (run.space for run in runs), self.settings.atlas_labels
        )

    def check(self, data: RunData) -> None:
        require_degrees_of_freedom(self.denoising(data), data)

    def sampling(self, data: RunData) -> Sampling:
        inside = _weights(self._atlas(data.grid.space), data.grid).voxel
        voxels = data.mask.subset(np.isin(data.mask.index, inside))
        if not len(voxels):
            raise DataError(f"No region of the atlas lies in {data.run.mask}. Check its space.")
        return Sampling(voxels)

    def extract(self, data: RunData, bold: Bold, writer: Writer) -> None:
        atlas, series = self._atlas(data.grid.space), bold.series[self.name]
        weights, size = _weights(atlas, data.grid), len(atlas.regions)
        sampled = series.values, series.mean, series.voxels.index
        if isinstance(atlas, OverlappingMaps):
            signals, coverage = fit_region_series(*sampled, weights, size)
        else:
            signals, coverage = region_means(*sampled, [v for v, _ in weights.by_region(size)])
        cleaned = self.denoising(data).residuals(signals)
        cleaned[~data.kept] = np.nan
        meaning = (
            "Each region's denoised signal, in percent of its mean. Censored volumes, and regions "
            "less than half covered, are n/a."
        )
        writer.about(
            {},
            SamplingFrequency=1 / data.repetition_time,
            RegionCoordinates=atlas.coordinates.round(1),
            **{"RegionNetworks": atlas.networks} if atlas.networks else {},
        ).table("timeseries", ResultTable(pd.DataFrame(cleaned, columns=atlas.regions), meaning))
        rows = {"region": atlas.regions, "coverage": coverage}
        writer.table("coverage", ResultTable(rows, "The share of each region's voxels with data."))

    def find(self, store: FeatureStore) -> list[StoredFile]:
        files = list(filter(_atlas_of, store.find(self.name, "table", suffix="timeseries")))
        files = files or list(filter(_atlas_of, store.find_foreign(BIDS_MATRIX)))
        # Once its runs are ignored, nothing would show that a file is their concatenation.
        return _without_concatenations(files) if self.settings.ignore_runs else files

    def select_files(self, files: Sequence[StoredFile]) -> list[StoredFile]:
        if self.design.conditions:
            raise UsageError("--decode needs a map of each condition, which connectivity lacks.")
        atlases = sorted({_atlas_of(file) for file in files})
        # Another tool's name for its one atlas need not be that of the atlas's file.
        only_places = is_atlas_file(self.settings.atlas) and not any(file.record for file in files)
        if self.settings.atlas and not (only_places and len(atlases) == 1):
            atlases = [match_name(atlas_label(self.settings.atlas), atlases, "atlas")]
        if len(atlases) > 1:
            raise UsageError(
                f"There are time series of {join_names(atlases)}. Choose with --atlas."
            )
        of_atlas = [file for file in files if _atlas_of(file) == atlases[0]]
        if any("space" in file.entities for file in of_atlas):
            of_atlas = choose_space(of_atlas, self.settings.space)
        chosen = prefer_combined(_without_concatenations(of_atlas), self.settings, by_run=True)
        return with_matrix_layouts(chosen, self.settings)

    def imported_runs(self, files: Sequence[StoredFile]) -> dict[str, dict[str, Any]]:
        files = [file for file in files if not file.record]
        motion = {file.run_name: mean_displacement(file) for file in files}
        if not any(motion.values()):
            return {}
        summaries: dict[str, dict[str, Any]] = {}
        for name, recorded in motion.items():
            fd, volumes = recorded or (None, None)
            summaries[name] = {"mean_fd": fd, "volumes": volumes, "minutes": None, "trials": {}}
        return summaries

    def load(self, request: Request) -> dict[str, Block]:
        by_row = request.files_by_row()
        headers = {
            file.path: file.layout.regions if file.layout else read_region_names(file.path)
            for file in chain(*by_row)
        }
        if request.saved_columns:
            edges = request.saved_columns[self.name]
            assert isinstance(edges, Edges)
            require_same_regions(headers, edges.regions, "the model")
        else:
            edges = _edges_of(request, headers)
        size = len(edges.regions)
        require_memory(request, self.name, size**2)
        values, volumes = np.empty((len(by_row), size, size), np.float32), np.empty(len(by_row))
        parts = list(gen_slices(len(by_row), ROWS_PER_TASK))
        loaded = request.workers.map(_correlations, (by_row, edges.regions), parts)
        for rows, part in zip(parts, track(loaded, len(parts), "Reading time series"), strict=True):
            values[rows], volumes[rows] = part
        if not request.saved_columns:
            _require_common_regions(present_regions(values)[request.rows["split"] == "cv"], request)
        per_row = {"volumes": volumes}
        if any(map(is_matrix, request.files)):
            per_row = {}
            if self.settings.connectivity_kind != "correlation":
                for matrix, files in zip(values, by_row, strict=True):
                    require_invertible(matrix, files[0].path)
        return {self.name: Block(self.name, values, edges, "covariance", per_row)}

    def steps(self, input_kind: str) -> list[Step]:
        return [Connectome(self.settings.connectivity_kind)] if input_kind == "matrix" else []


@lru_cache(maxsize=4)
def _weights(atlas: Atlas, grid: Grid) -> RegionWeights:
    """Each region's voxels. Cached, as a cohort's runs share a few grids."""
    return atlas.weights(grid)


def _atlas_of(file: StoredFile) -> str:
    """The parcellation; other tools tell an atlas's resolutions or denoisings apart by desc."""
    entities = file.entities
    name = entities.get("atlas", "") + entities.get("seg", "")
    return name and name + entities.get("desc", "")


def _without_concatenations(files: Sequence[StoredFile]) -> list[StoredFile]:
    """XCP-D also writes the runs concatenated, under their name less ``run`` and ``dir``."""

    def series_and_part(file: StoredFile) -> tuple[str, frozenset[tuple[str, str]]]:
        part = {key: file.entities[key] for key in ("run", "dir") if key in file.entities}
        return stem({**file.entities, "run": "", "dir": ""}), frozenset(part.items())

    parts = defaultdict(set)
    for series, part in map(series_and_part, files):
        parts[series].add(part)
    return [
        file
        for file, (series, part) in zip(files, map(series_and_part, files), strict=True)
        if file.record or not any(part < other for other in parts[series])
    ]


def _edges_of(request: Request, all_headers: Mapping[Path, Names]) -> Edges:
    """The regions of the training subjects, in the order of the first that has the most."""
    training = set(request.rows.loc[request.rows["split"] == "cv", "participant_id"])
    headers = {f.path: all_headers[f.path] for f in request.files if f.participant_id in training}
    counts = Counter(headers.values())
    usual = max(headers, key=lambda path: (counts[headers[path]], len(headers[path])))
    require_same_regions(all_headers, headers[usual], usual.name)
    path = max(headers, key=lambda path: len(headers[path]))
    sidecar = read_json(sidecar_of(path)) if sidecar_of(path).exists() else {}
    centres = np.array(sidecar.get("RegionCoordinates", np.nan), dtype=float)
    regions = tuple(dict.fromkeys(chain(headers[path], *headers.values())))
    located = centres.shape == (len(regions), 3) and np.isfinite(centres).all()
    networks = tuple(sidecar.get("RegionNetworks", ()))
    return Edges(
        regions, centres if located else None, networks if len(networks) == len(regions) else ()
    )


def _require_common_regions(present: Array, request: Request) -> None:
    """Refuse data with no common edge. ``present`` is boolean, ``(training rows, regions)``."""
    with_edges = present[present.sum(axis=1) > 1]
    counts = with_edges.sum(axis=0)
    if (well_covered(counts) & (2 * counts > len(with_edges))).sum() < 2:
        raise DataError(
            "No two regions have a signal in most training subjects, so there is no edge to "
            f"predict from. Check the columns of files such as {request.files[0].path}."
        )


def _correlations(
    shared: tuple[Sequence[Sequence[StoredFile]], Sequence[str]], rows: slice
) -> tuple[Array, Array]:
    by_row, regions = shared
    pooled = [_pooled(files, regions) for files in by_row[rows]]
    return np.array([r for r, _ in pooled], np.float32), np.array([n for _, n in pooled])


def _pooled(files: Sequence[StoredFile], regions: Sequence[str]) -> tuple[Array, int]:
    if any(map(is_matrix, files)):  # Their mean is what pooling series of equal length gives.
        return np.mean([read_by_region(file, regions) for file in files], axis=0), 0
    return pooled_correlation([_series(file, regions) for file in files])


def _series(file: StoredFile, regions: Sequence[str]) -> Array:
    """A run's series ``(volumes, regions)``. Columns go by name, so a lost region shifts none."""
    if file.layout:
        values = read_by_region(file, regions)
    else:
        values = read_numeric_table(file.path).reindex(columns=regions).to_numpy()
    if file.record:
        return values
    values = without_outliers(file, values)
    if (damaged := damaged_volumes(values)).any():
        numbers = join_names(np.flatnonzero(damaged) + 1)
        log.warning(
            f"{file.path.name}: censored as grossly off: volume {numbers} (counting from 1)."
        )
    return np.where(damaged[:, None], np.nan, values)

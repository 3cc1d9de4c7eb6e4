"""The tables of clusters and of their local peaks, with anatomical names."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bids_app.analyses.localisation.associations import Association
from bids_app.analyses.localisation.regions import region_columns
from bids_app.core.arrays import Array
from bids_app.core.columns import Voxels
from bids_app.inputs.anatomy import Anatomy
from bids_app.inputs.atlases import Atlas

MAX_CLUSTERS = 50
#: Local peaks are at least this far apart, as in SPM, and a cluster lists no more than so many.
PEAK_DISTANCE_MM, MAX_PEAKS = 8.0, 20
#: A cluster names the regions that hold this share of it, or this volume.
LEAST_SHARE, LEAST_MM3 = 0.05, 500


def find_clusters(
    tested: Association,
    height: Array,
    names: Anatomy | Atlas | None,
    further: Mapping[str, Array],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A map's clusters, the largest first, and their local peaks.

    Parameters
    ----------
    tested : Association
        Of voxels.
    height : array of shape (voxels,)
        Clusters are the face-connected voxels of one sign, and peak where it is furthest from 0.
    names : Anatomy, Atlas or None
    further : mapping of str to array of shape (voxels,)
        Further columns, which are read at each cluster's peak.
    """
    voxels = tested.columns
    assert isinstance(voxels, Voxels)
    places, regions, size = voxels.coordinates, _voxel_names(names, voxels), np.abs(height)
    numbers, is_peak = _label(voxels, height)
    volume = voxels.grid.spacing.prod()

    def describe(peak: int) -> dict[str, Any]:
        nearby = isinstance(names, Anatomy) and names.names_at(places[peak])[0]
        return {
            "region": nearby or regions[peak],
            **dict(zip("xyz", places[peak].round(1), strict=True)),
            "peak": tested.pattern[peak],
            "t": tested.t[peak],
            "p_fwe": tested.p_fwe[peak],
        }

    strongest_first = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]
    counts = Counter(numbers[strongest_first].tolist())
    clusters, peaks = [], list[dict[str, Any]]()
    for rank, (number, count) in enumerate(counts.most_common(MAX_CLUSTERS), 1):
        columns = strongest_first[numbers[strongest_first] == number]
        spanned = Counter(filter(None, regions[columns])).most_common()
        identity, top = {"contrast": tested.contrast, "cluster": rank}, describe(columns[0])
        top["region"] = top["region"] or (spanned[0][0] if spanned else "")
        least = min(LEAST_SHARE * count, LEAST_MM3 / volume)
        clusters.append(
            identity
            | {name: top[name] for name in ("region", *"xyz")}
            | {"size_mm3": round(count * volume, 1), "voxels": count}
            | {"sign": int(np.sign(height[columns[0]]))}
            | top
            | {"spans": "; ".join(f"{r} ({n / count:.0%})" for r, n in spanned if n >= least)}
            | {name: values[columns[0]] for name, values in further.items()}
        )
        by_region = {top["region"] or columns[0]: identity | top}
        is_peak[columns[0]] = True  # It may touch a corner of a higher cluster.
        for peak in list(_far_apart(columns[is_peak[columns]], places))[1:]:
            if len(by_region) < MAX_PEAKS and ((row := describe(peak))["region"] or not names):
                by_region.setdefault(row["region"] or peak, identity | row)
        peaks += by_region.values()
    return pd.DataFrame(clusters), pd.DataFrame(peaks)


def _voxel_names(source: Anatomy | Atlas | None, voxels: Voxels) -> Array:
    """The name of each voxel's region, or "" if it lies in none."""
    if isinstance(source, Anatomy):
        return source.names_of(voxels)
    names = np.full(len(voxels), "", dtype=object)
    for name, columns in region_columns(source, voxels).items() if source else ():
        names[columns] = name
    return names


def _label(voxels: Voxels, height: Array) -> tuple[Array, Array]:
    """Each voxel's cluster, or 0, and whether no neighbour of its sign is higher."""
    from scipy import ndimage

    numbers, is_peak = np.zeros(len(voxels), dtype=int), np.zeros(len(voxels), dtype=bool)
    for sign in (1, -1):
        volume = voxels.spread((sign * height).clip(0)).reshape(voxels.grid.shape, order="F")
        labelled, highest = ndimage.label(volume)[0], ndimage.maximum_filter(volume, 3) == volume
        labelled = labelled.ravel(order="F")[voxels.index]
        numbers += np.where(labelled > 0, labelled + numbers.max(), 0)
        is_peak |= (labelled > 0) & highest.ravel(order="F")[voxels.index]
    return numbers, is_peak


def _far_apart(peaks: Array, places: Array) -> Iterator[int]:
    """Of peaks in descending order, those that are not near a higher one."""
    while len(peaks):
        yield peaks[0]
        peaks = peaks[np.linalg.norm(places[peaks] - places[peaks[0]], axis=1) >= PEAK_DISTANCE_MM]

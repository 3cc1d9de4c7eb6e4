"""From a group's maps to a run's own amplitudes, time courses and maps."""

import numpy as np

from bids_app.core.arrays import Array, inner_products

#: A map's core is this share of its voxels, those with the highest values.
CORE_SHARE = 0.01
#: A run that covers less of a map's sum of squares has no value for it.
MIN_MAP_COVERAGE = 0.5


def z_scored(maps: Array) -> Array:
    centred = maps - maps.mean(axis=1, keepdims=True)
    return (centred / centred.std(axis=1, keepdims=True).clip(1e-30)).astype(np.float32)


class SpatialRegression:
    """Regresses images on maps ``(k, voxels)`` and a constant, within a ``mask``.

    Each map is scaled to a core of one, so a coefficient is the image's value at that core.
    ``cores`` is their height in the z-scored maps.
    """

    def __init__(self, maps: Array, mask: Array) -> None:
        inside = z_scored(maps.compress(mask, axis=1))
        count = max(1, round(CORE_SHARE * inside.shape[1]))
        self.cores = np.partition(inside, -count, axis=1)[:, -count:].mean(axis=1).clip(1e-30)
        self._mask = mask
        self._design = np.zeros((len(maps) + 1, len(mask)), np.float32)
        self._design[:-1, mask], self._design[-1] = inside / self.cores[:, None], mask
        self._normal = inner_products(self._design, self._design)

    def coefficients(self, images: Array, covered: Array) -> Array:
        """``(images, k)`` from images that are zero where they are not ``covered``.

        Only covered voxels are fitted, so a smaller field of view does not shrink the result.
        """
        lost = self._design[:, self._mask & ~covered]
        normal = self._normal - inner_products(lost, lost)
        fitted = (images @ self._design.T) @ np.linalg.pinv(normal, 1e-9, hermitian=True)
        seen = normal.diagonal() > MIN_MAP_COVERAGE * self._normal.diagonal()
        return np.where(seen, fitted, np.nan)[:, :-1]


def own_maps(courses: Array, images: Array) -> Array:
    """Regress each voxel of images ``(n, voxels)`` on courses ``(n, k)``; ``(k, voxels)``."""
    return np.linalg.pinv(np.nan_to_num(courses), 1e-6).astype(np.float32) @ images

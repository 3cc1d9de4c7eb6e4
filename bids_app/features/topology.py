"""What needs a voxel's neighbours: clustering, connected components and efficiency.

Links are computed again from the series for one block of voxels at a time, as the links of a
dense network would not fit in memory.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bids_app.core.arrays import Array, chunks, ratio
from bids_app.core.errors import DataError
from bids_app.features.network import Network

#: Nodes whose neighbours are found together. Nearby voxels share most of theirs.
BLOCK = 256
#: Global efficiency holds every link, and one word for each in every step of its search.
MAX_LINKS_FOR_EFFICIENCY = 50_000_000


@dataclass(frozen=True)
class Neighbourhood:
    """Some ``nodes``, the ``others`` that any of them is linked to, and ``links`` between those."""

    nodes: Array
    others: Array
    links: Array


def neighbourhoods(network: Network, degree: Array, touching: Array) -> Iterator[Neighbourhood]:
    """The links of every node that has any, in the order of the nodes."""
    members = [tile.start + np.flatnonzero(degree[tile]) for tile in network.tiles]
    for own, near in zip(members, touching, strict=True):
        for part in chunks(len(own), BLOCK):
            nodes, others, links = own[part], [], []
            units = network.units[nodes]
            for number in np.flatnonzero(near):
                tile = network.tiles[number]
                linked = network.linked(network.units[tile], units)
                if tile.start <= nodes[0] < tile.stop:
                    linked[nodes - tile.start, np.arange(len(nodes))] = False
                reached = np.flatnonzero(linked.any(axis=1))
                others.append(tile.start + reached)
                links.append(linked[reached])
            yield Neighbourhood(nodes, np.concatenate(others), np.vstack(links).T)


def topology(
    network: Network, degree: Array, touching: Array, measures: Collection[str]
) -> tuple[dict[str, Array], int]:
    """Those of ``clustering`` and the efficiencies that are asked for, and the giant's size."""
    if "global-efficiency" in measures and degree.sum() > 2 * MAX_LINKS_FOR_EFFICIENCY:
        raise DataError(
            f"The network has {degree.sum() // 2:,} links, and global efficiency takes at most "
            f"{MAX_LINKS_FOR_EFFICIENCY:,}. Raise --network-threshold, or smooth less."
        )
    local = {"clustering": _clustering, "local-efficiency": _local_efficiency}
    maps = {name: np.zeros(len(network)) for name in local if name in measures}
    component, counts, ends = np.arange(len(network)), np.zeros(len(network), int), []
    for around in neighbourhoods(network, degree, touching):
        component = _merged(component, around)
        for name, values in maps.items():
            values[around.nodes] = local[name](network, around)
        if "global-efficiency" in measures:
            counts[around.nodes] = around.links.sum(axis=1)
            ends.append(around.others[np.nonzero(around.links)[1]].astype(np.int32))
    if "global-efficiency" in measures:
        maps["global-efficiency"] = _global_efficiency(counts, ends, component)
    return maps, int(np.bincount(component).max())


def _merged(component: Array, around: Neighbourhood) -> Array:
    """Each node's component, once these links are known too."""
    own, other = component[around.nodes], component[around.others]
    rows, columns = np.nonzero(around.links.T & (other[:, None] != own))
    if not len(rows):
        return component
    joins = sparse.coo_array(
        (np.ones(len(rows), bool), (other[rows], own[columns])), (len(component),) * 2
    )
    return connected_components(joins, directed=False)[1][component]


def _clustering(network: Network, around: Neighbourhood) -> Array:
    parts = list(chunks(len(around.others), network.tile))
    links, triangles = around.links.T, np.zeros(len(around.nodes))
    units, single = network.units[around.others], links.astype(np.float32)
    for number, rows in enumerate(parts):
        for columns in parts[number:]:
            between = network.linked(units[rows], units[columns])
            between = np.triu(between, 1) if rows == columns else between
            if between.any():
                paths = between.astype(np.float32) @ single[columns]
                triangles += np.einsum("ij,ij->j", paths, single[rows])
    degree = links.sum(axis=0)
    return ratio(2 * triangles, degree * (degree - 1))


def _local_efficiency(network: Network, around: Neighbourhood) -> Array:
    values = np.zeros(len(around.nodes))
    for row, links in enumerate(around.links):
        units = network.units[around.others[links]]
        reached = network.linked(units, units)
        np.fill_diagonal(reached, True)
        step, known, length = reached.astype(np.float32), len(units), 1
        while new := np.count_nonzero(reached) - known:
            values[row] += new / length / (len(units) * (len(units) - 1))
            known, length = known + new, length + 1
            if known < reached.size:
                reached = reached.astype(np.float32) @ step > 0
    return values


def _global_efficiency(counts: Array, ends: list[Array], component: Array) -> Array:
    """Breadth-first search from 64 nodes at once, each with one bit of every node's word."""
    totals = np.zeros(len(counts))
    if not ends:
        return totals
    linked, neighbours = np.flatnonzero(counts), np.concatenate(ends)
    starts = (np.cumsum(counts) - counts)[linked]
    sources = linked[np.argsort(component[linked], kind="stable")]
    for part in chunks(len(sources), 64):
        seen = np.zeros(len(counts), np.uint64)
        seen[sources[part]] = np.uint64(1) << np.arange(part.stop - part.start, dtype=np.uint64)
        for length in range(1, len(linked)):
            new = np.bitwise_or.reduceat(seen.take(neighbours), starts) & ~seen[linked]
            if not new.any():
                break
            totals[linked] += np.bitwise_count(new) / length
            seen[linked] |= new
    return totals / (len(counts) - 1)

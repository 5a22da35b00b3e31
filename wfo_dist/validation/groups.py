"""Dealing instruments into groups."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.hashing import digest

_FEWEST_SHARED_SESSIONS = 20


def deal(strata: Mapping[str, str], arrivals: Mapping[str, int], count: int, seed: int) -> dict[str, int]:
    """Each symbol's group: the one with the fewest of its stratum so far, and then the fewest of all.

    Symbols are dealt in order of arrival, so that one which lists later moves no other.
    """
    sizes = [0] * count
    of_stratum: dict[str, list[int]] = defaultdict(lambda: [0] * count)
    groups = {}
    for symbol in sorted(strata, key=lambda symbol: (arrivals[symbol], strata[symbol], digest(seed, symbol))):
        alike = of_stratum[strata[symbol]]
        _, _, group = min(zip(alike, sizes, range(count), strict=True))
        groups[symbol] = group
        alike[group] += 1
        sizes[group] += 1
    return dict(sorted(groups.items()))


def correlation_clusters(changes: Floats, count: int) -> Ints:
    """At most `count` clusters of the rows of `changes[instrument, session]`, by average linkage.

    NaN is a missing session. Two instruments that share too few sessions count as unrelated.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(changes) < 2:
        return np.ones(len(changes), np.int64)
    known, values = np.isfinite(changes).astype(float), np.nan_to_num(changes, posinf=0, neginf=0)
    shared, sums = known @ known.T, values @ known.T
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = (values**2) @ known.T - sums**2 / shared
        correlation = (values @ values.T - sums * sums.T / shared) / np.sqrt(spread * spread.T)
    correlation[(shared < _FEWEST_SHARED_SESSIONS) | ~np.isfinite(correlation)] = 0
    distances = (1 - correlation[np.triu_indices(len(changes), 1)]).round(9).clip(0)
    return fcluster(linkage(distances, "average"), count, "maxclust")

"""Overlapping windows as merges of the stretches between their edges, so each session is read once."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from wfo_dist.arrays import Ints, Span


@dataclass(frozen=True, eq=False)
class Windows:
    """The first slots are the stretches between `edges`; `merges` fills the others in order."""

    starts: Ints
    ends: Ints
    edges: Ints
    merges: Ints
    lengths: Ints  # Of each slot, in sessions
    slot: Ints  # Of each window
    first_edge: Ints  # Of each window


@lru_cache(maxsize=64)
def plan_windows(spans: tuple[Span, ...]) -> Windows:
    """Plan windows given as (start, end) sessions, each at least one session long.

    A window is what precedes a pivot plus what follows it. Nearby windows pick the same round-numbered
    pivot and so share their merges. Differences of running sums would be simpler, but lose precision
    and cannot give a drawdown.
    """
    starts, ends = np.array(spans, np.int64).T.copy()
    edges = np.unique(spans)
    slots = {(stretch, stretch + 1): stretch for stretch in range(len(edges) - 1)}
    merges: list[tuple[int, int, int]] = []

    def merge(start: int, middle: int, end: int) -> None:
        if (start, end) not in slots:
            merges.append((len(slots), slots[start, middle], slots[middle, end]))
            slots[start, end] = len(slots)

    ranges = np.searchsorted(edges, spans).tolist()
    sharing = Counter(first for first, _ in ranges)
    few = max(2, len(ranges) // 8)  # More windows than this with one start are anchored there.
    reach: dict[tuple[int, int], int] = {}  # How far each pivot has been extended, forward and back.
    for first, last in ranges:
        coarsest = (first ^ last).bit_length() - 1
        pivot = first if sharing[first] > few else last >> coarsest << coarsest
        for end in range(reach.get((pivot, 1), pivot + 1) + 1, last + 1):
            merge(pivot, end - 1, end)
            reach[pivot, 1] = end
        for start in range(reach.get((pivot, -1), pivot - 1) - 1, first - 1, -1):
            merge(start, start + 1, pivot)
            reach[pivot, -1] = start
        merge(first, pivot, last)
    return Windows(
        starts,
        ends,
        edges,
        np.array(merges, np.int64).reshape(-1, 3),
        np.array([edges[end] - edges[start] for start, end in slots], np.int64),
        np.array([slots[first, last] for first, last in ranges], np.int64),
        np.array([first for first, _ in ranges], np.int64),
    )

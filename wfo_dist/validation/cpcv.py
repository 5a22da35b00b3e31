"""Combinatorial purged cross-validation, as positions.

Five groups of four, the second and fourth tested, with purge 1 and embargo 1
(`=` training, `-` purged, `e` embargoed, `T` test):

    = = = -  T T T T  - e = -  T T T T  - e = =
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

Span = tuple[int, int]


@dataclass(frozen=True)
class Split:
    """`tests` has a span for each of the groups in `tested`. Spans are in order, and their ends exclusive."""

    number: int
    tested: tuple[int, ...]
    tests: tuple[Span, ...]
    training: tuple[Span, ...]


def equal_groups(start: int, end: int, count: int) -> list[Span]:
    """Consecutive groups of one length. The last takes the remainder too."""
    length = (end - start) // count
    return list(pairwise([*(start + group * length for group in range(count)), end]))


def purged_splits(groups: Sequence[Span], test_groups: int, purge: int, embargo: int) -> list[Split]:
    """A split for each way of testing `test_groups` of the groups.

    Training labels reach forward into a test block and its labels reach out of it, so both sides are purged.
    """
    splits = []
    for number, tested in enumerate(combinations(range(len(groups)), test_groups)):
        tests = tuple(groups[group] for group in tested)
        starts = [groups[0][0], *(end + purge + embargo for _, end in tests)]
        ends = [*(start - purge for start, _ in tests), groups[-1][1]]
        training = clipped(zip(starts, ends, strict=True), (groups[0][0], groups[-1][1]))
        splits.append(Split(number, tested, tests, training))
    return splits


def paths(splits: Sequence[Split]) -> list[tuple[int, ...]]:
    """For each path, the number of the split that supplies each group. Path n has each group's nth test."""
    testers: dict[int, list[int]] = {}
    for split in splits:
        for group in split.tested:
            testers.setdefault(group, []).append(split.number)
    return list(zip(*(testers[group] for group in sorted(testers)), strict=True))


def clipped(spans: Iterable[Span], within: Span) -> tuple[Span, ...]:
    """What is left of the spans inside another."""
    parts = ((max(start, within[0]), min(end, within[1])) for start, end in spans)
    return tuple((start, end) for start, end in parts if start < end)

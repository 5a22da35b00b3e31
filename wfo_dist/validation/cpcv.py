"""Combinatorial purged cross-validation, as positions.

Five groups of four, the second and fourth tested, with purge 1 and embargo 1
(`=` training, `-` purged, `e` embargoed, `T` test):

    = = = -  T T T T  - e = -  T T T T  - e = =
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from wfo_dist.arrays import Days, Floats, Span
from wfo_dist.errors import StudyError
from wfo_dist.study.study import Study
from wfo_dist.validation.presence import warm_from
from wfo_dist.validation.split import Split, clipped, length
from wfo_dist.validation.splitter import Signals, Splitter, Tested

MAX_PATH_RETURNS = 250_000_000  # Paths times instruments times sessions: all are in memory at once.
_FEWEST_IN_A_GROUP, _MEASURED_INSTRUMENTS, _MOST_LAGS_SHOWN = 5, 4, 200
_FAINT = 0.1  # An autocorrelation that explains 1% of the variance


class PurgedSplitter(Splitter):
    """The purged splits, and then one that trains on every group for the sessions that follow them."""

    trains_on_past = False

    def split(self, study: Study, signals: Signals) -> list[Split]:
        panel, settings, start, end = self.panel, self.settings, self.warmup, self.before_holdout
        if end - start < _FEWEST_IN_A_GROUP * settings.group_count:
            raise StudyError(
                f"The history is too short for {settings.group_count} groups of {_FEWEST_IN_A_GROUP} sessions: it "
                f"has {end:,}, and validation.warmup takes {start:,}. Lower validation.groups, or give more data."
            )
        self._groups = equal_groups(start, end, settings.group_count)
        self._sessions = length(self._groups[:1])
        self._remembered, self._memory = self._longest_memory(signals)
        self._embargo = self._memory.sessions if settings.embargo is None else settings.embargo
        splits = purged_splits(self._groups, settings.tested_count, self.purge, self._embargo)
        if not all(split.train for split in splits) or self.purge >= end - start:
            raise StudyError(
                f"validation.purge = {self.purge} with an embargo of {self._embargo} leaves a split nothing to train "
                f"on, as groups have {self._sessions:,} sessions. Test fewer groups, set a shorter "
                "validation.embargo, or give more data."
            )
        final = Split(len(splits), ((start, end - self.purge),), ((end, len(panel.calendar)),))
        self.paths = [[*path, (final, final.testing)] for path in paths(splits)]
        if len(self.paths) * len(panel.members) * len(panel.calendar) > MAX_PATH_RETURNS:
            raise StudyError(
                f"{len(self.paths):,} paths of {len(panel.members):,} instruments make over {MAX_PATH_RETURNS:,} "
                "returns. Lower validation.groups or validation.test_groups."
            )
        self.held_out = {s.number: f"groups {', '.join(map(str, self._tested_groups(s)))}" for s in splits}
        self.notes.append(
            "Most splits train on later dates than they test, so this is no record of what could have been traded."
        )
        if self._embargo < self._memory.sessions or not self._memory.died_away:
            self.notes.append(
                f"Autocorrelation outlasts the embargo of {self._embargo:,} sessions, so some leakage may remain."
            )
        return [*splits, final]

    def own_splits(self, symbol: str) -> Sequence[Split]:
        """The splits that test an instrument while it is live, and leave it half a group to train on."""
        member = self.panel.members[symbol]
        if self.is_portfolio or len(member.own) <= self.warmup:
            return self.splits if self.is_portfolio else []
        life, own = (warm_from(member.own, self.warmup), int(member.own[-1]) + 1), []
        for split in self.splits:
            train = clipped(split.train, life)
            is_tested = any(member.live[start : max(end, start + 1)].any() for start, end in split.test)
            if is_tested and 2 * length(train) >= self._sessions:
                own.append(split if train == split.train else replace(split, train=train))
        return own if own and not own[0].is_pending else []

    def describe(self, tested: Tested) -> dict[str, Any]:
        memory, returns = self._memory, tested.path_returns
        step = -(-len(memory.autocorrelation) // _MOST_LAGS_SHOWN)
        train_scores, tests = defaultdict(list), defaultdict[int, dict[Span, int]](dict)
        for choice in (choice for own in tested.choices.values() for choice in own):
            if np.isfinite(choice.train_score):
                train_scores[choice.split.number].append(choice.train_score)
        for row, path in enumerate(self.paths):
            for split, span in path:
                tests[split.number][span] = row

        def test_score(split: Split) -> float:
            spans = [(tests[split.number][span], span) for span in split.test]
            parts = [returns[row, start - tested.first : end - tested.first] for row, (start, end) in spans]
            return tested.figures(np.concatenate(parts), spans)["objective"]

        splits = [
            {
                "fold": split.number,
                "tested": self._tested_groups(split),
                "training": self._dates(split.train),
                "train_score": np.mean(train_scores[split.number] or np.nan),
                "test_score": test_score(split),
            }
            for split in self.splits[:-1]
        ]
        embargo = {
            "sessions": self._embargo,
            "given": self.settings.embargo is not None,
            "measured": memory.sessions,
            "died_away": memory.died_away,
            "measured_on": self._remembered,
            "threshold": memory.threshold,
            "lags": np.arange(1, len(memory.autocorrelation) + 1, step),
            "autocorrelation": memory.autocorrelation[::step],
        }
        rows = [
            {
                "path": row,
                "splits": [split.number for split, _ in path[:-1]],
                **tested.performance(returns[row]),
            }
            for row, path in enumerate(self.paths)
        ]
        settings = {
            "groups": self._dates(self._groups),
            "test_groups": self.settings.tested_count,
            "purge": self.purge,
        }
        return {"cpcv": {**settings, "embargo": embargo, "splits": splits, "paths": rows}}

    def _longest_memory(self, signals: Signals) -> tuple[dict[str, Any], "SignalMemory"]:
        """Of the strategy's signals at session closes, on the instruments with the longest histories."""
        end, samples = self.before_holdout, defaultdict[tuple, list[Floats]](list)
        longest = sorted(self.panel.live_before(end), key=lambda member: -member.live[:end].sum())
        for member in longest[:_MEASURED_INSTRUMENTS]:
            bars = self.panel.seen(member, end)
            closes = np.flatnonzero(np.append(np.diff(bars.session).astype(bool), True))[self.warmup :]
            for cell, rows in signals(bars):
                samples[tuple(cell.items())].extend(rows[:, closes].astype(float))
        memories = ((dict(cell), measure_memory(own, self._sessions)) for cell, own in samples.items())
        return max(memories, key=lambda found: found[1].sessions)

    def _tested_groups(self, split: Split) -> list[int]:
        return [self._groups.index(test) for test in split.test]

    def _dates(self, spans: Sequence[Span]) -> list[Days]:
        return [self.panel.calendar[[start, end - 1]] for start, end in spans]


def equal_groups(start: int, end: int, count: int) -> list[Span]:
    """Consecutive groups of one length. The last takes the remainder too."""
    length = (end - start) // count
    return list(pairwise([*(start + group * length for group in range(count)), end]))


def purged_splits(groups: Sequence[Span], test_groups: int, purge: int, embargo: int) -> list[Split]:
    """A split for each way of testing `test_groups` of the groups.

    Training labels reach forward into a test group and its labels reach out of it, so both sides are purged.
    """
    splits = []
    for number, tested in enumerate(combinations(range(len(groups)), test_groups)):
        tests = tuple(groups[group] for group in tested)
        starts = [groups[0][0], *(end + purge + embargo for _, end in tests)]
        ends = [*(start - purge for start, _ in tests), groups[-1][1]]
        training = clipped(zip(starts, ends, strict=True), (groups[0][0], groups[-1][1]))
        splits.append(Split(number, training, tests))
    return splits


def paths(splits: Sequence[Split]) -> list[list[tuple[Split, Span]]]:
    """Path n goes through every group in order, and takes the nth of the splits that test it."""
    testers = defaultdict(list)
    for split in splits:
        for group in split.test:
            testers[group].append((split, group))
    return [list(path) for path in zip(*(testers[group] for group in sorted(testers)), strict=True)]


@dataclass(frozen=True, eq=False)
class SignalMemory:
    """`autocorrelation` starts at lag 1. It is above `threshold` for the first `sessions` lags."""

    sessions: int
    threshold: float
    autocorrelation: Floats

    @property
    def died_away(self) -> bool:
        return self.sessions < len(self.autocorrelation)


def measure_memory(samples: Sequence[Floats], longest: int) -> SignalMemory:
    """From samples of one series, such as a feature on several instruments, up to a lag of `longest`.

    Their autocorrelations are averaged by length. One that never varies says nothing.
    """
    total, count = np.zeros(longest), 0
    for sample in samples:
        known = np.isfinite(sample)
        if known.any() and np.ptp(sample[known]) > 0:
            centred = np.where(known, sample - sample[known].mean(), 0.0)
            size = 2 ** (len(sample) + longest).bit_length()
            covariance = np.fft.irfft(np.abs(np.fft.rfft(centred, size)) ** 2)
            total += known.sum() * covariance[1 : longest + 1] / covariance[0]
            count += int(known.sum())
    # Rounded, so that the last bits of a transform cannot move the embargo between machines.
    curve = (total / max(count, 1)).round(6)
    threshold = max(_FAINT, 2 / max(count, 4) ** 0.5)
    return SignalMemory(int(np.argmax(np.append(np.abs(curve) <= threshold, True))), threshold, curve)

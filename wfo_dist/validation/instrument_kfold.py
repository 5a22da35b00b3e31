"""Groups of instruments, each held out in turn.

With three groups (`=` training, `T` test), on the same dates or in each period of a walk forward:

    group    0 1 2
    fold 0   T = =
    fold 1   = T =
    fold 2   = = T
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wfo_dist.arrays import Floats, Ints
from wfo_dist.errors import StudyError, suggestion
from wfo_dist.hashing import digest
from wfo_dist.study.study import Study
from wfo_dist.validation.presence import Member
from wfo_dist.validation.rolling import walk_forward
from wfo_dist.validation.split import Choice, Split
from wfo_dist.validation.splitter import SESSIONS_TO_JUDGE_YEAR, Signals, Splitter, Tested

MAX_GROUPS = 100
_FEWEST_SHARED_SESSIONS = 20
_FURTHEST_FROM_COUNT = 4.0  # A group that barely traded in training must not be levered without limit.


class InstrumentSplitter(Splitter):
    """Split `period * groups + group` holds out that group in that period."""

    def split(self, study: Study, signals: Signals) -> list[Split]:
        panel, settings, count = self.panel, self.settings, self.settings.group_count
        self.trains_on_past = settings.walk is not None
        self._is_sum = study.execution.combine == "sum"
        self.portfolios = count if self._is_sum else 1  # Each group is then scaled up to a whole one.
        if self.trains_on_past:
            periods = walk_forward(panel.calendar, panel.coming, settings)
        else:
            periods = [Split(0, ((self.warmup, self.before_holdout),), ((self.warmup, len(panel.calendar)),))]
            self.notes.append(
                "Training and validation share the same dates, so correlated instruments pass luck from one to the "
                'other. Add validation.walk_forward = "rolling" to test on later dates too.'
            )
        self._strata, self._group_of = self._deal(study, known=periods[0].training[1])
        self._names = list(settings.named_groups) or list(map(str, range(count)))
        if study.selection.shared_peak and not self.trains_on_past:
            self.notes.append(
                "Every group helps to pick the shared peak, so none is wholly held out from that choice."
            )
        sides = [
            [
                tuple(s for s, own in self._group_of.items() if (own == group) == held)
                for held in (False, True)
            ]
            for group in range(count)
        ]
        splits = [
            Split(period.number * count + group, period.train, period.test, *sides[group])
            for period in periods
            for group in range(count)
        ]
        self.held_out = {
            split.number: f"instrument group {self._names[split.number % count]}" for split in splits
        }
        return splits

    def own_splits(self, symbol: str) -> Sequence[Split]:
        return self.splits[self._group_of[symbol] :: self.settings.group_count]

    @property
    def judged_sessions(self) -> int:
        return self.first_test if self.trains_on_past else SESSIONS_TO_JUDGE_YEAR

    def scale(self, choice: Choice) -> float:
        if not isinstance(rule := self.settings.scaling, str):
            return rule
        split, figures, ratio = choice.split, choice.train_figures, 1.0
        if self._is_sum:  # A mean of instruments has already allowed for their number.
            trained, held = (
                sum(bool(self.panel.members[symbol].live[slice(*split.training)].any()) for symbol in side)
                for side in (split.train_symbols, split.test_symbols)
            )
            ratio = max(trained, 1) / max(held, 1)
        if rule == "count" or not figures or not figures["held_out_volatility"] > 0:
            return ratio
        wanted = figures["volatility"] / figures["held_out_volatility"]
        return min(max(wanted, ratio / _FURTHEST_FROM_COUNT), ratio * _FURTHEST_FROM_COUNT)

    def describe(self, tested: Tested) -> dict[str, Any]:
        count, splits = self.settings.group_count, self.tested
        chosen = {choice.split.number: choice for own in tested.choices.values() for choice in own}
        returns = [tested.returns_of(split.test_symbols) for split in splits[:count]]
        peaks = [
            each
            for first in range(0, len(splits), count)
            for each in tested.peaks(splits[first : first + count])
        ]
        rows = []
        for split, own_peaks in zip(splits, peaks, strict=True):
            (period, group), choice = divmod(split.number, count), chosen.get(split.number) or Choice(split)
            own = returns[group][slice(*np.subtract(split.testing, tested.first))]
            validation = tested.figures(own, [(0, split.testing)], split.test_symbols)
            training = {name: (choice.train_figures or {}).get(name, np.nan) for name in validation}
            rows.append(
                {
                    "fold": split.number,
                    "period": period,
                    "group": group,
                    "parameters": choice.parameters,
                    "scale": self.scale(choice),
                    "training": training,
                    "validation": validation,
                    "change": {name: validation[name] - training[name] for name in validation},
                    **own_peaks,
                }
            )
        summary = {
            "same_dates": not self.trains_on_past,
            "groups": [split.test_symbols for split in splits[:count]],
            "names": self._names,
            "strata": {symbol: stratum for symbol, stratum in self._strata.items() if stratum},
            "folds": rows,
        }
        return {"instrument_kfold": summary}

    def _deal(self, study: Study, known: int) -> tuple[dict[str, str], dict[str, int]]:
        """Each symbol's stratum and group, from the sessions before `known`."""
        members, settings, count = self.panel.members, self.settings, self.settings.group_count
        usable = self.panel.live_before(known)
        if count > min(len(usable), MAX_GROUPS):
            raise StudyError(
                f"validation.groups = {count} is too many: the limit is {MAX_GROUPS}, and {len(usable):,} instruments "
                f"are past their warm-up by {self.panel.calendar[known - 1]}. Lower it, or give more instruments."
            )
        if named := settings.named_groups:
            group_of = _listed("group", named, members)
            for name in named.keys() - {group_of[member.symbol] for member in usable}:
                raise StudyError(
                    f"validation.groups: no instrument of {name} is in the data and past its warm-up by "
                    f"{self.panel.calendar[known - 1]}. Join it to another group."
                )
            return {}, {symbol: list(named).index(name) for symbol, name in sorted(group_of.items())}
        strata = (
            _listed("sector", settings.sectors, members) if settings.sectors else dict.fromkeys(members, "")
        )
        if settings.strata == "correlation":
            changes = np.array([self._changes(study, member, known) for member in usable])
            clusters = correlation_clusters(changes, -(-len(usable) // count))
            strata |= {member.symbol: f"cluster {n}" for member, n in zip(usable, clusters, strict=True)}
        arrivals = {symbol: 1 + member.arrival for symbol, member in members.items()}
        arrivals |= {member.symbol: 0 for member in usable}
        return strata, deal(strata, arrivals, count, study.search.seed)

    def _changes(self, study: Study, member: Member, end: int) -> Floats:
        """The close's change by session of the calendar: as a share of the price, where prices are values."""
        bars, close = self.panel.seen(member, end), np.full(end, np.nan)
        close[np.searchsorted(self.panel.calendar, bars.session)] = (bars.legs or (bars,))[0].columns["close"]
        are_values = study.data.adjustment != "difference" and np.nanmin(close) > 0
        return np.diff(np.log(close) if are_values else close)


def _listed(
    setting: str, lists: Mapping[str, Sequence[str]], members: Mapping[str, Member]
) -> dict[str, str]:
    """The name of the list that has each member."""
    found: dict[str, str] = {}
    for name, symbols in lists.items():
        for symbol in symbols:
            if found.setdefault(symbol, name) != name:
                raise StudyError(
                    f"validation.{setting}s has {symbol} in both {found[symbol]} and {name}. Keep one."
                )
    if missing := [symbol for symbol in members if symbol not in found]:
        spare = sorted(found.keys() - members.keys())
        hint = f" Of the symbols listed but not in the data: {suggestion(missing[0], spare)}" if spare else ""
        raise StudyError(
            f"validation.{setting}s has no {setting} for {', '.join(missing[:10])}. Give each one.{hint}"
        )
    return {symbol: found[symbol] for symbol in members}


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

"""Each instrument's share of the one account, session by session."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wfo_dist.arrays import Array, Bools, Days, Floats, Ints
from wfo_dist.errors import StudyError, suggestion
from wfo_dist.simulation.schedule import NEW_MEMBER, NEW_PERIOD, period_starts
from wfo_dist.study.execution import NEVER, ExecutionSettings


@dataclass(frozen=True, eq=False)
class AccountPlan:
    """Who shares the account, and when. Sessions are places in `calendar`."""

    settings: ExecutionSettings
    calendar: Days
    sessions_per_year: float
    symbols: Sequence[str]
    counted: Bools  # [instrument, session]: live, and joined
    origins: Sequence[
        int
    ]  # The first session of each of the study's instruments, whether it ever joins or not
    divisor: int = 1  # Of every share

    @property
    def is_lone(self) -> bool:
        """Whether the account is just that of the study's only instrument."""
        settings = self.settings
        is_weighted = settings.weights is not None and settings.combine == "sum"
        return len(self.origins) == 1 and not (
            settings.target_volatility or is_weighted or settings.max_positions
        )

    @cached_property
    def resizes(self) -> Array:
        """By session: the schedule's NEW_PERIOD and NEW_MEMBER. They hold for any subset of the instruments."""
        settings, period = self.settings, self.settings.resize_code(shared=True)
        flags = period_starts(self.calendar.view(np.int64), 0, period) * np.uint8(NEW_PERIOD)
        if period != settings.resize_code(shared=False) and not settings.target_volatility:
            # Until a second instrument has a bar, the data cut there would be a lone one's.
            flags[: sorted([*self.origins, len(flags)])[1]] = 0
        if period != NEVER and (settings.combine == "mean" or settings.weights):
            flags[1:][(self.counted[:, 1:] > self.counted[:, :-1]).any(axis=0)] |= NEW_MEMBER
        return flags

    def with_coming(self, days: Days, counts: Sequence[bool]) -> "AccountPlan":
        """One session longer, taken from the `days`, on which these instruments count."""
        counted = np.column_stack([self.counted, np.array(counts, bool)])
        return replace(self, calendar=days[: len(self.calendar) + 1], counted=counted)

    def holding_all(self) -> "AccountPlan":
        """For buy and hold, which has a place for every instrument."""
        return replace(self, settings=self.settings.model_copy(update={"max_positions": None}), divisor=1)

    def shares(self, members: Ints) -> tuple[Ints, Floats]:
        """Each instrument's group, and the share by [session, group] of one that is in it.

        A group is a symbol or a sector that has a weight, which its counted members split equally.
        """
        weights = self.settings.weights
        if places := self.settings.max_positions:
            return np.zeros(len(self.symbols), np.int64), np.full(
                (len(self.calendar), 1), 1 / (self.divisor * places)
            )
        if weights is None:
            count = np.maximum(self.counted[members].sum(axis=0, dtype=np.int32), 1)[:, None]
            return np.zeros(len(self.symbols), np.int64), 1 / (
                self.divisor * (count if self.settings.combine == "mean" else count**0)
            )
        numbers, group_of = (
            {name: number for number, name in enumerate(weights)},
            weight_groups(self.settings),
        )
        groups = np.array([numbers[group_of[symbol]] for symbol in self.symbols], np.int64)
        count = np.zeros((len(weights), len(self.calendar)), np.int32)
        for member in members.tolist():
            count[groups[member]] += self.counted[member]
        shares = (count > 0) * np.array(list(weights.values()))[:, None]
        if self.settings.combine == "mean":
            total = shares.sum(axis=0)
            np.divide(shares, total, out=shares, where=total > 0)
        shares /= self.divisor * np.maximum(count, 1)
        return groups, np.ascontiguousarray(shares.T)


def sectors_by_symbol(settings: ExecutionSettings) -> dict[str, str]:
    sector_of = dict[str, str]()
    for sector, symbols in (settings.sectors or {}).items():
        for symbol in symbols:
            if sector_of.setdefault(symbol, sector) != sector:
                raise StudyError(
                    f"execution.sectors has {symbol} in both {sector_of[symbol]} and {sector}. Keep one."
                )
    return sector_of


def weight_groups(settings: ExecutionSettings) -> dict[str, str]:
    """For each symbol that has a weight, the name that it is under: its own, else its sector's."""
    weights, sectors, sector_of = settings.weights or {}, settings.sectors or {}, sectors_by_symbol(settings)
    weighted = {symbol: sector for symbol, sector in sector_of.items() if sector in weights}
    return weighted | {name: name for name in weights if name not in sectors}


def check_weights(settings: ExecutionSettings, symbols: Collection[str], *, is_subset: bool = False) -> None:
    """Every instrument needs a weight. Unless the study takes a subset of the data, every weight needs one too."""
    if settings.weights is None:
        return
    sectors, groups = settings.sectors or {}, weight_groups(settings)
    for name in settings.weights:
        if name in symbols and name in sectors:
            raise StudyError(f"execution.weights.{name} is both a symbol and a sector. Rename the sector.")
        if name not in symbols and name not in sectors and not is_subset:
            hint = suggestion(name, [*symbols, *sectors])
            raise StudyError(
                f"execution.weights.{name}: no such symbol, and none of execution.sectors. {hint}"
            )
    if missing := sorted(set(symbols) - groups.keys()):
        raise StudyError(
            f"execution.weights has no weight for {', '.join(missing[:10])}. Give each one, or its sector in "
            "execution.sectors, a weight. It may be 0."
        )

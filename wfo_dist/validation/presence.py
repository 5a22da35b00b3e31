"""A study's calendar, and when each instrument takes part in it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wfo_dist.arrays import ONE_DAY, Bools, Days, Ints
from wfo_dist.data.clocks import DAY
from wfo_dist.data.dataset import InstrumentEntry
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StudyError
from wfo_dist.simulation.market import without_roll_gaps
from wfo_dist.store import Store

GRACE_SESSIONS = 5
_FEW_SESSIONS, _MANY_SESSIONS = 40, 250
_SPARSE_RUN = 8


@dataclass(frozen=True, eq=False)
class Member:
    """An instrument's place in the calendar. `live` and `listed` have an entry for the coming session too."""

    entry: InstrumentEntry
    own: Ints  # The sessions on which it has bars
    live: Bools
    listed: Bools | None  # In the study's universe, if it has one, and not being sold to leave it

    @property
    def symbol(self) -> str:
        return self.entry.symbol

    @property
    def origin(self) -> int:
        return int(self.own[0])

    @property
    def arrival(self) -> int:
        """The first session from which it is in the study: it has had a bar, and is in any universe."""
        if self.listed is None:
            return self.origin
        return self.origin + int(np.append(self.listed[self.origin :], True).argmax())

    @property
    def may_hold(self) -> Bools:
        """The sessions on which an order may leave it with a position."""
        return self.live if self.listed is None else self.live & self.listed


@dataclass(frozen=True, eq=False)
class Panel:
    """Instruments on one calendar, and the store that has their bars. A session is a position in `calendar`."""

    store: Store
    calendar: Days
    coming: np.datetime64  # The session expected after the last
    members: dict[str, Member]

    @classmethod
    def of(
        cls,
        store: Store,
        calendar: Days,
        coming: np.datetime64,
        entries: Iterable[InstrumentEntry],
        warmup: int,
        fills_at_close: bool,
    ) -> "Panel":
        """Entries that share their array of sessions share what follows from it."""
        days, members = np.append(calendar, coming), {}
        positions, places = np.arange(len(days)), dict[int, tuple[Ints, Bools]]()
        for entry in entries:
            sessions = entry.sessions
            if id(sessions) not in places:
                first = int(np.searchsorted(days, sessions[0]))
                own = positions[first : first + len(sessions)]
                if days[own[-1]] != sessions[-1]:
                    own = np.searchsorted(days.view(np.int64), sessions.view(np.int64))
                places[id(sessions)] = own, live_sessions(own, warmup, len(days))
            (own, live), listed = places[id(sessions)], None
            if entry.membership is not None:
                live, listed = within_universe(entry, days, own, live, warmup, fills_at_close)
            members[entry.symbol] = Member(entry, own, live, listed)
        return cls(store, calendar, coming, members)

    @cached_property
    def days(self) -> Days:
        """The calendar, then the coming session."""
        return np.append(self.calendar, self.coming)

    @property
    def shown_symbols(self) -> list[str]:
        """All that a result tells of: the instruments and their legs."""
        return sorted(set(self.members).union(*(member.entry.legs for member in self.members.values())))

    def oldest(self, count: int) -> list[Member]:
        return sorted(self.members.values(), key=lambda member: (member.origin, -len(member.own)))[:count]

    def live_before(self, end: int) -> list[Member]:
        return [member for member in self.members.values() if member.live[:end].any()]

    def bars_before(self, symbols: Iterable[str], end: int) -> float:
        """About how many bars these instruments have before a session."""
        members = (self.members[symbol] for symbol in symbols)
        return sum(each.entry.bars * int(np.searchsorted(each.own, end)) / len(each.own) for each in members)

    def last_day(self, member: Member, end: int) -> np.datetime64:
        """The last day before session `end` on which the member could have been held."""
        left = delisted_on(member.entry)
        return self.calendar[end - 1] if left is None else min(self.calendar[end - 1], left)

    def cut(self, member: Member, end: int, whole: Instrument) -> Instrument:
        bars = int(np.searchsorted(whole.session, self.last_day(member, end), "right"))
        return whole if bars == len(whole) else whole.take(slice(bars))

    def seen(self, member: Member, end: int) -> Instrument:
        """The member's bars before session `end`, as a strategy sees them."""
        return without_roll_gaps(self.cut(member, end, member.entry.load(self.store)))

    def delisting_return(self, member: Member, end: int) -> float | None:
        """The member's delisting return, if it has left before session `end`."""
        left = delisted_on(member.entry)
        return member.entry.delisting_return if left is not None and left <= self.calendar[end - 1] else None

    def bars_key(self, member: Member, end: int) -> tuple[Any, ...]:
        """Identifies the member's bars before session `end`, and its delisting if that is before it too."""
        entry, loss = member.entry.with_hashes(self.store), self.delisting_return(member, end)
        return (
            member.symbol,
            entry.fingerprint(self.calendar[end - 1]),
            loss is not None and (loss, str(entry.membership)),
        )


def live_sessions(own: Ints, warmup: int, sessions: int) -> Bools:
    """Whether an instrument is past its warm-up and has a bar on the session or one of the five before.

    `own` holds the calendar positions of the sessions on which it has bars.
    """
    live = np.zeros(sessions + GRACE_SESSIONS, bool)
    if len(own) >= warmup:
        live[own[0] : own[-1] + GRACE_SESSIONS + 1] = True
        for before in np.flatnonzero(np.diff(own) > GRACE_SESSIONS + 1).tolist():
            live[own[before] + GRACE_SESSIONS + 1 : own[before + 1]] = False
        live[: warm_from(own, warmup)] = False
    return live[:sessions]


def warm_from(own: Ints, warmup: int) -> int:
    """The first calendar session after an instrument's own warm-up."""
    return int(own[warmup - 1]) + 1 if warmup else int(own[0])


def sessions_per_year(calendar: Days) -> float:
    """The pace of the sessions. Where it has changed, that of the latest."""
    pace = _pace(calendar)
    # The fewer the sessions, the larger the change that they must show.
    for count, change in ((_MANY_SESSIONS, 1.05), (_FEW_SESSIONS, 1.5)):
        if not 1 / change < pace / (recent := _pace(calendar[-count:])) < change:
            pace = recent
    return pace


def refuse_change_of_pace(sessions: Days, per_year: float) -> None:
    """Interest and every yearly figure take one pace, so the sessions that are reported must keep it."""
    if len(sessions) < _FEW_SESSIONS or 0.9 < (pace := _pace(sessions)) / per_year < 1.1:
        return
    days = sessions.astype(np.int64)
    change = sessions[np.abs(days - np.linspace(days[0], days[-1], len(days))).argmax()]
    raise StudyError(
        f"The pace of the sessions changes around {change}. A year is taken as {per_year:g} of them, but from "
        f"{sessions[0]} they average {pace:g}. Keep to one pace with data.start, data.end or data.resample, or set "
        f"data.sessions_per_year = {pace:g} to use the average."
    )


def _pace(calendar: Days) -> float:
    """Sessions a year, as the customary figure where they come near one."""
    if len(calendar) < 2:
        return 252
    steps = np.diff(calendar).astype(np.int64)
    daily = np.mean(steps == 1) > 1 / 3 or (len(steps) < 5 and steps.min() < 5)
    by_weekday = np.sort(np.bincount(calendar.astype(np.int64) % 7, minlength=7))
    shares = by_weekday / by_weekday[-1]
    if daily and len(calendar) < 7:
        return 365 if np.count_nonzero(~np.is_busday(calendar)) > 1 else 252
    if daily and len(calendar) < _FEW_SESSIONS:
        return {7: 365, 6: 313}.get(int(np.count_nonzero(shares >= 0.5)), 252)  # By the days in its week
    beside = np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1]))
    holes = (steps > 7) & (steps > 4 * beside) & (beside > 0)  # Closures and lost stretches set no pace.
    # Nor do days missing here and there, unlike a run of weekly or monthly rows.
    run = np.ones(_SPARSE_RUN, np.int64)
    sparse = np.convolve(np.convolve(steps > 4, run, "valid") == _SPARSE_RUN, run)[: len(steps)] > 0
    if daily and steps[sparse].sum() < 0.05 * steps.sum():
        if shares[0] > 0.8:
            return 365
        if shares[1] < 0.2 < shares[2]:
            return 252
    rate = 365.25 / steps[~holes].mean()
    customary = min((365, 252, 52, 26, 24, 13, 12), key=lambda figure: abs(figure - rate))
    return customary if abs(rate / customary - 1) < 0.05 else float(round(rate, 2 if rate < 0.95 else 0))


def delisted_on(entry: InstrumentEntry) -> np.datetime64 | None:
    """The end date, if a delisting return goes with it and there is a price by then to apply it to."""
    if entry.membership and entry.delisting_return is not None:
        end = entry.membership[-1][1]
        return end if entry.sessions[0] <= end else None
    return None


def _not_within_a_bar(day: np.datetime64, entry: InstrumentEntry, coming: np.datetime64) -> np.datetime64:
    """A week or a month that is dated by its end may open before the day, and so must not act on it."""
    dates, size = np.append(entry.sessions, coming), entry.record.size
    if not 0 < (bar := int(dates.searchsorted(day))) < len(dates):
        return day
    opens = np.busday_offset(
        max(dates[bar - 1], dates[bar] - (size // DAY + 1) * ONE_DAY) + ONE_DAY, 0, "forward"
    )
    return dates[bar] + ONE_DAY if opens < day else day


def within_universe(
    entry: InstrumentEntry, days: Days, own: Ints, live: Bools, warmup: int, fills_at_close: bool
) -> tuple[Bools, Bools]:
    """The sessions on which a member is live, and those on which its orders may leave it with a position.

    It is live on the session that pays for its leaving. That is never before the end date, since only later
    data could tell that an earlier session was the last.
    """
    listed, sold, paying = np.zeros(len(days), bool), np.zeros(len(days), bool), []
    delisted = delisted_on(entry)
    priced = own if delisted is None else own[entry.sessions <= delisted]
    for joined, left in entry.membership or ():
        if entry.opens_earlier and not fills_at_close:
            joined = _not_within_a_bar(joined, entry, days[-1])
            left = (
                left
                if delisted is not None and left == delisted
                else _not_within_a_bar(left, entry, days[-1])
            )
        listed |= (days >= joined) & (days <= left)
        due = int(np.searchsorted(days, left))
        if delisted is not None and left == delisted:
            paying.append(due)
        elif entry.sessions[0] <= left:
            sold |= days == left
            paying += priced[priced >= due][:1].tolist()
    live, warm = live & listed, warm_from(own, warmup) if len(own) >= warmup else len(days)
    live[[session for session in paying if warm <= session < len(days) - 1]] = True
    return live, listed & ~sold

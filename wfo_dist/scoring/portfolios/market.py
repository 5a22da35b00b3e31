"""All of a study's instruments on one run of bars, loaded for a portfolio strategy and for its account."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary, WeakValueDictionary, proxy

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints, Span, Times
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StudyError
from wfo_dist.indicators.decorators import frozen
from wfo_dist.job import Job
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.sweep import Loader
from wfo_dist.simulation.portfolio.prices import Listing, Prices, lay_out
from wfo_dist.simulation.schedule import NEW_PERIOD, period_starts
from wfo_dist.simulation.shares import sectors_by_symbol
from wfo_dist.strategies.portfolios.market import UNMASKED_CLOSE, MarketData
from wfo_dist.study.execution import NEVER, RULES, ExecutionSettings
from wfo_dist.validation.presence import Member, Panel

MOST_VALUES = 10**8  # Bars times instruments. A table of them takes 800 MB.
BYTES_A_VALUE = 70  # The prices, the strategy's closes, and a few tables worked out from them
_latest: WeakKeyDictionary[Job, "LoadedMarket"] = WeakKeyDictionary()


class Timeline:
    """The bars of the instruments that list before session `end`. `seen` gives one's bars as a strategy sees them.

    Daily and longer bars are lined up by their sessions, and others by their times. If some are stamped at their
    start and some at their end, all go by their end.
    """

    def __init__(
        self, panel: Panel, settings: ExecutionSettings, end: int, seen: Callable[[Member], Instrument]
    ) -> None:
        self.panel, self.settings, self.end, self._seen = panel, settings, end, seen
        self.members = [member for _, member in sorted(panel.members.items()) if member.origin < end]
        self.is_daily = all(member.entry.bars == len(member.own) for member in panel.members.values())
        self._by_end = any(member.entry.record.end_stamped for member in panel.members.values())
        self.time, self.session = panel.calendar[:end].astype("M8[us]"), np.arange(end)
        for member in self.members[: 0 if self.is_daily else None]:
            self._add_times(seen(member), is_first=member is self.members[0])
        self.first_bar = np.searchsorted(self.session, np.arange(end + 1))  # Of each session
        live = (member.may_hold[:end] for member in self.members)
        self.first_live = min((int(own.argmax()) for own in live if own.any()), default=end)

    def places(self, instrument: Instrument) -> Ints:
        """Where its bars lie among the market's. One that stands for a delisting ends its session."""
        if not self.is_daily:
            ends = self.first_bar[np.searchsorted(self.panel.calendar, instrument.session) + 1] - 1
            return np.minimum(np.searchsorted(self.time, self._times(instrument)), ends)
        own = self.panel.members[instrument.symbol].own[: len(instrument)]
        if len(own) == len(instrument) and self.panel.calendar[own[-1]] == instrument.session[-1]:
            return own
        return np.searchsorted(self.panel.calendar, instrument.session)

    def bars(self, span: Span) -> slice:
        return slice(*self.first_bar[list(span)].tolist())

    def starts(self, sessions: Bools) -> Bools:
        """By bar: whether the next is the first of one of the sessions, the last of which is the coming one."""
        flags = np.zeros(len(self.time) + 1, bool)
        flags[self.first_bar[sessions[: self.end + 1]]] = True
        return flags[1:]

    def data(self, period: int, start: int) -> MarketData:
        """For an account that starts at session `start`, and rebalances by `period`."""
        periods = np.ones(len(self.time), bool)
        if period != NEVER:
            periods = self.starts(period_starts(self.panel.days.view(np.int64), 0, period))
        rebalances = periods.copy()
        rebalances[max(self.first_bar[start] - 1, 0)] = True
        return replace(self.whole, periods=periods, rebalances=rebalances)

    @cached_property
    def whole(self) -> MarketData:
        shape, members, panel = (len(self.members), len(self.time)), self.members, self.panel
        has_bar, live = np.zeros(shape, bool), np.empty(shape, bool)
        for member, own, held in zip(members, has_bar, live, strict=True):
            held[:] = member.may_hold[: self.end] if self.is_daily else member.may_hold[self.session]
            if self.is_daily:
                last = panel.calendar.searchsorted(panel.last_day(member, self.end), "right")
                own[member.own[: member.own.searchsorted(last)]] = True
            else:
                own[self.places(self._seen(member))] = True

        # Weak references, so that a table is freed as soon as nothing uses it.
        in_use, timeline = WeakValueDictionary[str, Floats](), proxy(self)

        def column(name: str) -> Floats:
            if (values := in_use.get(name)) is None:
                values = in_use[name] = timeline._column(has_bar, name)
            return frozen(values.T)

        kinds = {member.entry.record.names: member for member in members}
        every = np.ones(len(self.time), bool)
        return MarketData(
            symbols=tuple(member.symbol for member in members),
            time=self.time,
            session=panel.calendar[self.session],
            has_bar=has_bar.T,
            live=live.T,
            names={name for member in kinds.values() for name in self._seen(member).columns},
            column=column,
            periods=every,
            rebalances=every,
            sector_of=sectors_by_symbol(self.settings),
            known=panel.members.keys(),
        )

    def _column(self, has_bar: Bools, name: str) -> Floats:
        values, name = np.full(has_bar.shape, np.nan), "close" if name == UNMASKED_CLOSE else name
        for member, own, row in zip(self.members, has_bar, values, strict=True):
            if (found := self._seen(member).columns.get(name)) is not None:
                row[slice(None) if len(found) == len(row) else own] = found
        return values

    def _times(self, instrument: Instrument) -> Times:
        record = self.panel.members[instrument.symbol].entry.record
        is_moved = self._by_end and not record.end_stamped
        return instrument.time + np.timedelta64(record.size, "us") if is_moved else instrument.time

    def _add_times(self, instrument: Instrument, is_first: bool) -> None:
        time = own_time = self._times(instrument)
        session = np.searchsorted(self.panel.calendar, instrument.session)
        if not (is_first or np.array_equal(time, self.time)):
            time, firsts = np.unique(np.append(self.time, time), return_index=True)
            session = np.append(self.session, session)[firsts]
        elif not is_first:
            session = self.session
        own = self.panel.calendar[session[np.searchsorted(time, own_time)]]
        if (np.diff(session) < 0).any() or (own != instrument.session).any():
            raise StudyError(
                f"The sessions of {instrument.symbol} overlap those of the other instruments, and a portfolio has one "
                "run of bars. Give them all one data.timezone and data.session_start, or use daily bars."
            )
        refuse_too_many(len(time), len(self.members))
        self.time, self.session = time, session


class LoadedMarket(Timeline):
    """`load` may put other bars in place of a member's own."""

    def __init__(self, job: Job, end: int, load: Loader = LoadedInstrument) -> None:
        self.job, self._load = job, load
        super().__init__(job.panel, job.study.execution, end, lambda member: load(job, member, end).seen)

    @classmethod
    def of(cls, job: Job) -> "LoadedMarket":
        """With all the job's sessions. A process keeps the latest for as long as it has the job."""
        if job not in _latest:
            _latest.clear()
            _latest[job] = cls(proxy(job), len(job.calendar))
        return _latest[job]

    def release(self) -> None:
        """Let go of the tables, which take most of the memory. They are read again if they are wanted."""
        for name in ("prices", "whole"):
            vars(self).pop(name, None)

    @cached_property
    def prices(self) -> Prices:
        with_exits = any(map(self.job.uses_rule, RULES[: RULES.index("rebalance")]))
        return lay_out(self._listings(), len(self.members), self.session, self.settings, with_exits)

    def tradable(self, member: Member) -> LoadedInstrument:
        """Without the opens that come before the market's previous bar has closed, whose order they would fill."""
        loaded = self._load(self.job, member, self.end)
        if not self.is_daily:
            bars, places = loaded.instrument, self.places(loaded.instrument)
            follows_another = np.diff(places, prepend=-1) > 1
            size = np.timedelta64(member.entry.record.size, "us")
            early = follows_another & (self.time[places] - self.time[places - 1] < size)
            early[-1] &= not loaded.has_final_bar
            if early.any():
                loaded.instrument = replace(bars, fill_open=frozen(np.where(early, np.nan, bars.fill_open)))
        return loaded

    def orders(self, data: MarketData, period: int) -> tuple[Ints, Bools]:
        """The bars that may trade, and whether each does so even if no weight has changed."""
        signals = np.flatnonzero(data.rebalances)
        return signals + 1, np.ones(len(signals), bool) if period != NEVER else self._resizes[signals]

    @cached_property
    def _resizes(self) -> Bools:
        plan = self.job.account_plan([], np.empty((0, self.end), bool))
        return self.starts(plan.with_coming(self.panel.days, []).resizes & NEW_PERIOD != 0)

    def _column(self, has_bar: Bools, name: str) -> Floats:
        """Without rolls the account has the same closes, which saves loading every instrument again."""
        if name not in ("close", UNMASKED_CLOSE) or self.prices.roll_gap.size:
            return super()._column(has_bar, name)
        closes = self.prices.close.reshape(len(has_bar), -1)[:, : len(self.time)]
        return closes if name == UNMASKED_CLOSE else np.where(has_bar, closes, np.nan)

    def _listings(self) -> Iterator[Listing]:
        for member in self.members:
            loaded = self.tradable(member)
            barred = None if member.listed is None else ~member.listed
            yield Listing(loaded.market, self.places(loaded.instrument), barred)


def refuse_too_many(bars: int, instruments: int) -> None:
    if bars * instruments > MOST_VALUES:
        raise StudyError(
            f"A portfolio strategy sees all its bars at once, and {instruments:,} instruments by {bars:,} bars is over "
            f"the limit of {MOST_VALUES:,} values. Use data.symbols, data.start or data.resample to have fewer."
        )

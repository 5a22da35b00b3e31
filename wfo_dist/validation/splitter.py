"""What the rest of the engine may ask of a validation scheme."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from wfo_dist.arrays import Array, Days, Floats, Span
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StudyError
from wfo_dist.study.cells import Parameters
from wfo_dist.study.study import Study
from wfo_dist.validation.presence import Panel
from wfo_dist.validation.split import Choice, SelectionGroup, Split, length

# For some typical cells, what each computes on these bars by [row, bar]: a rule's targets or a model's feature.
Signals = Callable[[Instrument], Iterator[tuple[Parameters, Array]]]
Path = Sequence[tuple[Split, Span]]  # The split whose choice one account follows, in each span in turn

SESSIONS_TO_JUDGE_YEAR = 250


class Tested(Protocol):
    """What came of the splits, for a scheme to describe. Series start at the calendar's session `first`."""

    @property
    def first(self) -> int: ...

    @property
    def choices(self) -> Mapping[str, Sequence[Choice]]: ...

    @property
    def path_returns(self) -> Floats: ...

    def returns_of(self, symbols: Sequence[str]) -> Floats: ...

    def performance(self, returns: Floats) -> Mapping[str, Any]: ...

    def figures(
        self, returns: Floats, spans: Sequence[tuple[int, Span]], symbols: Sequence[str] | None = None
    ) -> dict[str, float]:
        """The objective, and the other figures that `Choice.train_figures` has. Each span comes with its path."""

    def peaks(self, splits: Sequence[Split]) -> list[dict[str, Any]]:
        """For each of some splits, its local maxima, and whether its choice lies on the others' hill."""


class Splitter(ABC):
    """Cuts a panel into `splits`, numbered from 0. A scheme need only define `split`."""

    trains_on_past = True  # Whether each test follows all of its training. Only then can a study pass.
    is_sequential = False  # Whether all instruments go through the same tests, back to back
    idle_reason = "Too short a history"  # For an instrument that takes no part
    has_surface = True  # Whether anything but the choices is wanted of the search
    portfolios = 1  # How many whole portfolios its instruments add up to. The series is their mean.

    def __init__(self, study: Study, panel: Panel, signals: Signals) -> None:
        self.settings, self.panel = study.validation, panel
        self.warmup, self.purge = self.settings.warmup or 0, self.settings.purge or 0
        self.is_portfolio = study.selection.scope == "portfolio"
        self.notes: list[str] = []
        self.held_out: dict[int, str] = {}  # What each split tests, where its dates do not say it all
        self.paths: list[Path] = []  # Where tests overlap, so that one account cannot follow them all
        self.events: dict[str, Days] = {}  # By symbol, if the splits follow dates from a file
        self.splits = self.split(study, signals)

    @abstractmethod
    def split(self, study: Study, signals: Signals) -> list[Split]:
        """Every split. The last may be pending: its choice is in force for the coming session."""

    def own_splits(self, symbol: str) -> Sequence[Split]:
        """The splits in which an instrument is tested, clipped to its own history."""
        return self.splits

    def scale(self, choice: Choice) -> float:
        """What the size is multiplied by when a choice is traded."""
        return 1.0

    def describe(self, tested: Tested) -> dict[str, Any]:
        """The scheme's own entries in the summary."""
        return {}

    def complete_until(self) -> int:
        """The session on which the latest test begins, if it is still under way, or else the coming one."""
        return self.splits[-1].test[0][0] if self.trains_on_past else len(self.panel.calendar)

    @property
    def first_test(self) -> int:
        return min(split.test[0][0] for split in self.splits)

    @property
    def judged_sessions(self) -> int:
        """How many of the first sessions the length of a year is judged from."""
        return SESSIONS_TO_JUDGE_YEAR

    @property
    def tested(self) -> list[Split]:
        return [split for split in self.splits if not split.is_pending]

    @property
    def before_holdout(self) -> int:
        """The sessions that may be trained on out of order: never a holdout, even once it is revealed."""
        start, calendar = self.settings.holdout_from, self.panel.calendar
        return int(np.searchsorted(calendar, np.datetime64(start))) if start else len(calendar)

    def joined(self, symbol: str) -> Sequence[Split]:
        """The splits that an instrument has joined, whether or not it is live in them."""
        own, live = self.own_splits(symbol), self.panel.members[symbol].live
        if not self.is_portfolio:
            return own
        if not live[first := int(np.argmax(live))]:
            return []
        has_pending = bool(own) and own[-1].is_pending
        if not (self.paths or has_pending):  # The last test then runs on into the coming session.
            first = min(first, len(self.panel.calendar) - 1)
        return [split for split in own if first < split.test[-1][1] or split.is_pending]

    @cached_property
    def groups(self) -> list[SelectionGroup]:
        """In symbol order, including those with too short a history to choose anything."""
        members = self.panel.members
        if self.is_portfolio:
            return [SelectionGroup(tuple(members), True, tuple(s for s in self.splits if length(s.train)))]
        return [SelectionGroup((symbol,), False, self._choosable(symbol)) for symbol in members]

    @property
    def choosing(self) -> list[SelectionGroup]:
        return [group for group in self.groups if group.splits]

    @cached_property
    def trial_labels(self) -> list[str]:
        return [label for group in self.groups for label in group.trial_labels()]

    def check(self) -> None:
        """Refuse a study in which no instrument would ever be tested."""
        members, settings = self.panel.members.values(), self.settings
        tested = any(not split.is_pending for group in self.groups for split in group.splits)
        if not tested or not any(member.live[:-1].any() for member in members):
            longest = max(members, key=lambda member: len(member.own))
            train = f"validation.train = {settings.train!r}" if settings.train else "half a group of training"
            raise StudyError(
                f"No instrument has the history for validation.warmup = {self.warmup} and {train} while it is "
                f"live. The longest, {longest.symbol}, has {len(longest.own):,} sessions. "
                "Shorten them, or give more data."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Tasks bring their own groups."""
        return {name: value for name, value in vars(self).items() if name != "groups"}

    def _choosable(self, symbol: str) -> tuple[Split, ...]:
        live = self.panel.members[symbol].live
        return tuple(
            split
            for split in self.own_splits(symbol)
            if (live[split.test[0][0]] or not self.trains_on_past) and split.train[0][0] < split.train[0][1]
        )


class NoSplits(Splitter):
    """For a backtest whose study has no folds, or too little data for one."""

    is_sequential = True

    def split(self, study: Study, signals: Signals) -> list[Split]:
        return []

"""The ledger of one store."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from uuid import uuid4

from wfo_dist.arrays import Days, Floats, Hashes
from wfo_dist.errors import InputError
from wfo_dist.ledger import frames, records, series, specifications, trials
from wfo_dist.ledger.hindsight import Hindsight, find_hindsight
from wfo_dist.ledger.holdouts import HoldoutLog
from wfo_dist.ledger.records import Record
from wfo_dist.ledger.series import Rivals, Shown
from wfo_dist.ledger.specifications import Entry, Specification
from wfo_dist.machine import without_collection
from wfo_dist.store import Store

_DECLARED = "ledger/declared/"
_MOST_DECLARED = 10**15


@dataclass(frozen=True)
class Counts:
    """`trials` includes the `declared` ones, which were made outside this store."""

    trials: int
    specifications: int
    declared: int = 0


class Ledger:
    """Immutable records named by their content: recording twice, or from two hosts at once, counts once."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.holdouts = HoldoutLog(store)
        self._counted = -1, 0  # The number of records of trials, and the trials in them

    def record_trials(self, family: Record, instruments: Sequence[str], cells: Hashes) -> None:
        """Count every cell on every instrument. `family` is the strategy's code, execution and inputs."""
        trials.record(self.store, family, instruments, cells)

    def record_specification(self, specification: Specification) -> None:
        """Call before every run, ahead of any result."""
        specifications.record(self.store, specification)

    def record_backtest(
        self,
        family: Record,
        symbols: Sequence[str],
        cells: Hashes,
        first_session: date,
        last_session: date,
        params: Record | None = None,
        execution: Record | None = None,
        held: Collection[str] | None = None,
    ) -> str:
        """Note which sessions a look in sample shows, since a later study may be picked from it.

        A sweep of many cells gives its `params`. Those, `execution` and `held` are as a specification has them.
        Returns the identity.
        """
        records.open_journal(self.store)
        period = first_session, last_session
        weighting = {
            name: value for name, value in (execution or {}).items() if name in ("weights", "sectors")
        }
        settings = {name: table for name, table in (("params", params), ("execution", weighting)) if table}
        return specifications.record_backtest(self.store, family, symbols, cells, period, settings, held)

    def record_series(self, identity: str, shown: Shown) -> str:
        """Keep what a specification or a backtest shows, before it is shown. Returns the series' name."""
        return series.record(self.store, identity, shown)

    def series(self, name: str) -> tuple[Days, Floats] | None:
        return series.read(self.store, name)

    def record_frame(self, frame: frames.Frame | None) -> None:
        if frame:
            frames.record(self.store, frame)

    def is_empty(self) -> bool:
        return not records.open_journal(self.store).copies

    def record_outcome(self, identity: str, outcome: Record) -> None:
        """`outcome` has `sharpe`, `verdict`, `sessions` and `last_session`."""
        specifications.record_outcome(self.store, identity, outcome)

    def declare(self, count: int, note: str = "") -> None:
        """Add trials that were made elsewhere. Each declaration adds to the last."""
        if not 1 <= count <= _MOST_DECLARED:
            raise InputError(f"Cannot declare {count} trials. Give a number from 1 to {_MOST_DECLARED:,}.")
        records.open_journal(self.store)
        records.append(self.store, _DECLARED + uuid4().hex, {"trials": count, "note": note})

    def counts(self) -> Counts:
        records.refresh(self.store, workers_too=True)
        declared = sum(declaration["trials"] for declaration in self.declarations())
        journal = records.open_journal(self.store)
        with journal.lock:
            entered, defined = (len(journal.under(kind)) for kind in (records.TRIALS, records.DEFINITIONS))
        if entered != self._counted[0]:
            self._counted = entered, sum(family["trials"] for family in self.families())
        return Counts(self._counted[1] + declared, defined, declared)

    def check(self) -> None:
        """Stop if a record is lost. Other methods leave this out in a large store, to save requests and time."""
        records.open_journal(self.store, listing=True)

    def families(self) -> list[Record]:
        return trials.tally(self.store)

    def declarations(self) -> list[Record]:
        return records.read_all(self.store, _DECLARED)

    def specifications(self) -> list[Entry]:
        return specifications.entries(self.store)

    def backtests(self) -> list[Entry]:
        return specifications.backtests(self.store)

    def outcomes(self) -> dict[str, Record]:
        return specifications.outcomes(self.store)

    @without_collection()
    def standing(
        self,
        identity: str,
        arrivals: Mapping[str, date] | None = None,
        holdout: tuple[date, date] | None = None,
    ) -> "Standing":
        """Where a recorded specification stands among the other looks, on all its sessions or on its holdout.

        `arrivals` is the day from which it can hold each symbol. By default it always could hold all of its own.
        """
        records.refresh(self.store)
        entries, shown = [*self.specifications(), *self.backtests()], series.by_identity(self.store)
        study = next(entry for entry in entries if entry.identity == identity)
        entries = series.connected(study, entries)
        period = holdout or (study.first_session, study.last_session)
        return Standing(
            entry=study,
            rivals=series.find_rivals(study, entries, shown, period, holdout is not None),
            hindsight=find_hindsight(
                study, entries, shown, arrivals or dict.fromkeys(study.symbols, date.min)
            ),
        )

    def holdout_notes(
        self, symbols: Iterable[str], first_session: date, last_session: date, identity: str | None = None
    ) -> list[str]:
        """What a result on these symbols and sessions must admit. `identity` is its specification's."""
        members, looks = frozenset(symbols), self.holdouts.looks()
        notes = [
            f"This includes {look.first_session} to {look.last_session}, a holdout that "
            f"{'this specification' if look.specification == identity else repr(look.name)} spent on "
            f"{look.recorded[:10]}."
            for look in looks
            if look.touches(members, first_session, last_session)
        ]
        exempt = {identity, *(look.specification for look in looks)}
        notes += [
            f"This includes the holdout from {entry.holdout_from} on, which {entry.name!r} has reserved."
            for entry in specifications.entries(self.store, only_with="holdout_from")
            if entry.holdout_from and entry.holdout_from <= last_session
            if entry.identity not in exempt and not entry.symbols.isdisjoint(members)
        ]
        return list(dict.fromkeys(notes))


@dataclass(frozen=True)
class Standing:
    """Except on a holdout, the sketches of the `rivals` include the study's own series, today's and earlier."""

    entry: Entry
    rivals: Rivals
    hindsight: list[Hindsight]

"""Specifications: what each one is, which sessions it has been shown, and how it came out."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Hashes
from wfo_dist.ledger import aliases, editions, records
from wfo_dist.ledger.identity import record_name
from wfo_dist.ledger.records import BACKTESTS, DEFINITIONS, OUTCOMES, SPANS, Record
from wfo_dist.store import Store


@dataclass(frozen=True, eq=False)
class Specification:
    """A study about to run. The sessions bound its out-of-sample period; `cells` is None if sampled."""

    identity: str
    name: str
    strategy: str
    code: str
    family: Record
    settings: Record
    symbols: Sequence[str]
    cells: Hashes | None
    first_session: date
    last_session: date
    reason: str | None = None
    holdout_from: date | None = None
    edition: editions.Edition | None = None  # Of its events, if it has any
    filled: Sequence[str] = ()  # The settings that the study left to their defaults
    aliases: Mapping[str, str] = field(default_factory=dict)  # To record with it
    held: Collection[str] | None = None  # The symbols that it can hold, if not all


class Span(NamedTuple):
    """Sessions whose results could be seen from the time `recorded` on."""

    first_session: date
    last_session: date
    recorded: str
    joined: Sequence[str] = ()  # Symbols that its definition lacks
    left_out: Sequence[str] | None = ()  # Those that it could not hold. Older definitions do not say.


@dataclass(eq=False, slots=True)
class Entry:
    """A specification as recorded, or a backtest, which has few of the settings. `cells` names a set."""

    identity: str
    name: str
    strategy: str
    code: str
    settings: Record
    symbols: frozenset[str]
    cells: str | None
    cell_count: int | None
    recorded: str
    spans: tuple[Span, ...]
    first_session: date
    last_session: date
    is_backtest: bool
    reason: str | None
    holdout_from: date | None
    first_symbols: frozenset[str]

    def is_same_rule(self, other: "Entry") -> bool:
        """An edit keeps a rule's name, and a new name keeps its code."""
        return self.code == other.code or self.strategy == other.strategy

    def shares_dates(self, other: "Entry") -> bool:
        return self.first_session <= other.last_session and other.first_session <= self.last_session

    def overlaps(self, other: "Entry") -> bool:
        """Whether the two share an instrument and a date."""
        return self.shares_dates(other) and not self.symbols.isdisjoint(other.symbols)


def record(store: Store, specification: Specification) -> None:
    """Define a specification once. After that, note only new sessions and changes in what it can hold."""
    identity, symbols = specification.identity, sorted(set(specification.symbols))
    period = _period(specification.first_session, specification.last_session)
    held = set(specification.held or symbols)
    if specification.edition:
        editions.record(store, specification.edition)
    key = DEFINITIONS + record_name(identity)
    if (definition := records.find(store, key)) is None:
        cells, holdout_from = specification.cells, specification.holdout_from
        labels = ("identity", "name", "strategy", "code", "family", "settings", "reason", "filled")
        definition = {label: getattr(specification, label) for label in labels} | period
        definition["left_out"] = sorted(set(symbols) - held)
        definition |= {"symbols": symbols, "holdout_from": holdout_from and _day(holdout_from)}
        if not records.append(store, key, definition, None if cells is None else records.distinct(cells)):
            definition = records.find(store, key) or definition
    aliases.record(store, specification.aliases)
    joined = sorted(set(symbols) - set(definition["symbols"]))
    left_out = sorted({*symbols, *definition["symbols"]} - held)
    changed = {"left_out": left_out} if left_out != definition.get("left_out", []) else {}
    if joined or changed or not period.items() <= definition.items():
        span = {"identity": identity, "joined": joined} | period | changed
        records.append(store, SPANS + record_name(span), span)


def record_backtest(
    store: Store,
    family: Record,
    symbols: Sequence[str],
    cells: Hashes,
    period: tuple[date, date],
    settings: Record,
    held: Collection[str] | None,
) -> str:
    backtest = {"family": family, "symbols": sorted(set(symbols))} | _period(*period)
    cells = records.distinct(cells)
    identity = record_name(backtest | records.describe_cells(cells))
    labels = {"name": "backtest", "strategy": family.get("strategy", ""), "code": family["code"]}
    labels |= {"settings": settings, "left_out": sorted(set(symbols).difference(held or symbols))}
    if "params" in settings:
        labels["name"] = "sweep"
    records.append(store, BACKTESTS + identity, backtest | labels | {"identity": identity}, cells)
    return identity


def record_outcome(store: Store, identity: str, outcome: Record) -> None:
    sharpe = outcome["sharpe"]
    plain = outcome | {"identity": identity, "last_session": _day(outcome["last_session"])}
    plain["sharpe"] = float(sharpe) if sharpe is not None and np.isfinite(sharpe) else None
    records.append(store, OUTCOMES + record_name(plain), plain)


def entries(store: Store, only_with: str = "identity") -> list[Entry]:
    """Every specification that has a value for that label, oldest first."""
    later = defaultdict(list)
    for span in records.read_all(store, SPANS):
        later[span["identity"]].append(span)
    wanted = (first for first in records.read_all(store, DEFINITIONS) if first.get(only_with))
    return [_entry(first, later.get(first["identity"], [])) for first in wanted]


def backtests(store: Store) -> list[Entry]:
    return [_entry(backtest, [], is_backtest=True) for backtest in records.read_all(store, BACKTESTS)]


def outcomes(store: Store) -> dict[str, Record]:
    """The outcome of each specification on its latest data."""
    ordered = sorted(records.read_all(store, OUTCOMES), key=lambda outcome: outcome["last_session"])
    return {outcome["identity"]: outcome for outcome in ordered}


def _entry(first: Record, later: list[Record], is_backtest: bool = False) -> Entry:
    day = date.fromisoformat
    spans = [
        Span(
            day(each["first_session"]),
            day(each["last_session"]),
            each["recorded"],
            each.get("joined", ()),
            each.get("left_out", first.get("left_out")),
        )
        for each in (first, *later)
    ]
    symbols, holdout_from = frozenset(first["symbols"]), first.get("holdout_from")
    return Entry(
        identity=first["identity"],
        name=first["name"],
        strategy=first["strategy"],
        code=first["code"],
        settings=first.get("settings", {}),
        symbols=symbols.union(*(span["joined"] for span in later)) if later else symbols,
        cells=first.get("cells"),
        cell_count=first.get("cell_count"),
        recorded=first["recorded"],
        spans=tuple(spans),
        first_session=min([span.first_session for span in spans]),
        last_session=max([span.last_session for span in spans]),
        is_backtest=is_backtest,
        reason=first.get("reason"),
        holdout_from=day(holdout_from) if holdout_from else None,
        first_symbols=symbols,
    )


def _period(first: date, last: date) -> Record:
    return {"first_session": _day(first), "last_session": _day(last)}


def _day(session: Any) -> str:
    return str(np.datetime64(session, "D"))

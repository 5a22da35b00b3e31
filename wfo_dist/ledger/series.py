"""The return series of every result that has been shown, and which of them are a study's rivals."""

import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from operator import le
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Days, Floats
from wfo_dist.ledger import records
from wfo_dist.ledger.identity import record_name
from wfo_dist.ledger.records import BULK, SERIES, Record
from wfo_dist.ledger.specifications import Entry
from wfo_dist.store import Store


@dataclass(frozen=True, eq=False)
class Shown:
    """A result's returns. The journal keeps only its `sketch`, which is all that a verdict needs of a rival.

    Results with the same `but_for_costs` differ in nothing but their `costs` and `further_costs`.
    `correlations` has the mean one between its "symbols" and between its "cells", where measured.
    """

    sessions: Days
    returns: Floats
    sketch: Array
    but_for_costs: str
    costs: Sequence[float]
    correlations: Mapping[str, float] = field(default_factory=dict)
    further_costs: Mapping[str, float] = field(default_factory=dict)


class Rivals(NamedTuple):
    """Other looks at results: the `sketches` of those with a series, and how many have none.

    `sharing` counts the other specifications with an instrument and a date in common.
    """

    sketches: Array
    without_series: int
    sharing: int


def record(store: Store, identity: str, shown: Shown) -> str:
    """Keep a series of that specification or backtest, once, and return its name.

    One that only adds sessions to the last, as a night's does, keeps just those and names the one that it `follows`.
    """
    days, returns = shown.sessions.astype("<M8[D]").view("<i8"), shown.returns.astype("<f4")
    name = record_name([identity, days, returns])
    follows, known = None, 0
    for earlier in [one for one in records.read_all(store, SERIES) if one["identity"] == identity][-1:]:
        count = int(shown.sessions.searchsorted(np.datetime64(earlier["last_session"]), "right"))
        if count < len(days) and earlier["name"] == record_name([identity, days[:count], returns[:count]]):
            follows, known = earlier["name"], count
    steps = zlib.compress(np.diff(days[known:], prepend=0).astype("<i4").tobytes())
    entry = {
        "name": name,
        "identity": identity,
        "first_session": str(shown.sessions[0]),
        "last_session": str(shown.sessions[-1]),
        "sketch": _text(shown.sketch.tobytes()),
        "but_for_costs": shown.but_for_costs,
        "costs": list(shown.costs),
        **({"further_costs": dict(shown.further_costs)} if shown.further_costs else {}),
        "correlations": dict(shown.correlations),
        BULK: {"sessions": _text(steps), "returns": _text(returns[known:].tobytes()), "follows": follows},
    }
    records.append(store, SERIES + name, entry)
    return name


def read(store: Store, name: str) -> tuple[Days, Floats] | None:
    """Its sessions and returns, in single precision. None if a repair could restore only its sketch."""
    days, returns, part = list[Array](), list[Array](), name or None
    while part:
        if not (bulk := (store.get_json(SERIES + part) or {}).get(BULK)):
            return None
        days.append(np.frombuffer(zlib.decompress(b64decode(bulk["sessions"])), "<i4").cumsum(dtype=np.int64))
        returns.append(np.frombuffer(b64decode(bulk["returns"]), "<f4"))
        part = bulk["follows"]
    return np.concatenate(days[::-1]).view("M8[D]"), np.concatenate(returns[::-1]).astype(float)


def by_identity(store: Store) -> dict[str, list[Record]]:
    """The series of each specification and backtest that has any, oldest first."""
    found = defaultdict(list)
    for series in records.read_all(store, SERIES):
        found[series["identity"]].append(series)
    return dict(found)


def sketches(series: Sequence[Record]) -> Array:
    rows = [b64decode(one["sketch"]) for one in series]
    return np.frombuffer(b"".join(rows), np.int8).reshape(len(rows), len(rows[0]) if rows else 0)


def connected(study: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """One line of research: all that a chain of shared instruments or shared rules leads to from the study."""
    holders = defaultdict(list)
    for ties in {_ties(entry) for entry in entries}:
        for tie in (*ties[0], *ties[1:]):
            holders[tie].append(ties)
    reached, waiting = {_ties(study)}, [_ties(study)]
    while waiting:
        symbols, *rule = waiting.pop()
        found = {ties for tie in (*symbols, *rule) for ties in holders.pop(tie, ())} - reached
        reached |= found
        waiting += found
    return [entry for entry in entries if _ties(entry) in reached]


def find_rivals(
    study: Entry,
    entries: Sequence[Entry],
    series: Mapping[str, list[Record]],
    period: tuple[date, date],
    is_holdout: bool,
) -> Rivals:
    """The looks that could have guided the choice of a study, or been chosen in its place, in that period.

    A study of the same rule on other dates was another chance to pass, so it counts too, except for a holdout.
    """
    first, last = map(str, period)
    found, without_series, sharing = [], 0, 0
    for entry in entries:
        if is_holdout and entry is study:
            continue
        any_dates = not is_holdout and not entry.is_backtest and entry.is_same_rule(study)
        overlaps = entry.first_session <= period[1] and period[0] <= entry.last_session
        if not (overlaps or any_dates):
            continue
        own = series.get(entry.identity, ())
        found += [s for s in own if any_dates or (s["first_session"] <= last and first <= s["last_session"])]
        if entry is not study:
            without_series += not own
            sharing += overlaps and not entry.is_backtest and not entry.symbols.isdisjoint(study.symbols)
    return Rivals(sketches(_without_dearer(found, study.identity)), without_series, sharing)


def _without_dearer(series: Sequence[Record], identity: str) -> list[Record]:
    """Higher costs can only hurt, so nobody would pick a result for having them."""
    cheapest: dict[str, list[list[float]]] = defaultdict(list)
    names, kept = sorted({name for one in series for name in one.get("further_costs", ())}), []

    def costs_of(one: Record) -> list[float]:
        further = {
            "maker_bps": one["costs"][0],
            **one.get("further_costs", {}),
        }  # By default it is `cost_bps`.
        return [*one["costs"], *(further.get(name, 0) for name in names)]

    for one in sorted(series, key=costs_of):
        twins, own = cheapest[one["but_for_costs"]], costs_of(one)
        is_dearer = any(costs != own and all(map(le, costs, own)) for costs in twins)
        if not is_dearer:
            twins.append(own)
        if not is_dearer or one["identity"] == identity:
            kept.append(one)
    return kept


def _ties(entry: Entry) -> tuple[frozenset[str], tuple[str], tuple[str, str]]:
    return entry.symbols, (entry.code,), ("named", entry.strategy)


def _text(content: bytes) -> str:
    return b64encode(content).decode()

"""The ledger as people read it: by strategy, with what changed from one specification to the next."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, cast

from wfo_dist.ledger.holdouts import Look
from wfo_dist.ledger.ledger import Ledger
from wfo_dist.ledger.records import Record
from wfo_dist.ledger.specifications import Entry
from wfo_dist.schemas import LedgerListing

_COLUMNS = (
    *("kind", "strategy", "name", "identity", "recorded", "trials", "symbols", "cells"),
    *("first_session", "last_session", "sessions", "sharpe", "verdict", "changes", "reason"),
)
# Settings that are only labels, or that `changes` reports in words of its own.
_UNCOMPARED = {"name", "data.path", "data.symbols", "validation.reason"}
_FORMULA_STARTS = ("=", "+", "-", "@")


def history(ledger: Ledger) -> LedgerListing:
    """Everything in the ledger, as plain JSON values."""
    ledger.check()
    counts, outcomes = ledger.counts(), ledger.outcomes()
    strategies: dict[str, Record] = defaultdict(lambda: {"trials": 0, "families": [], "specifications": []})
    for tallied in ledger.families():
        group = strategies[tallied["family"].get("strategy", "")]
        group["trials"] += tallied["trials"]
        group["families"].append(tallied)
    latest: dict[str, Entry] = {}
    for entry in ledger.specifications():
        row = _specification(entry, latest.get(entry.strategy), outcomes.get(entry.identity, {}))
        strategies[entry.strategy]["specifications"].append(row)
        latest[entry.strategy] = entry
    listing = {
        "trials": {"global": counts.trials, "declared": counts.declared},
        "specifications": {"global": counts.specifications},
        "strategies": [{"strategy": name, **group} for name, group in strategies.items()],
        "declarations": [
            {key: declaration[key] for key in ("trials", "note", "recorded")}
            for declaration in ledger.declarations()
        ],
        "holdout_looks": [_look(ledger, look) for look in ledger.holdouts.looks()],
    }
    return cast(LedgerListing, listing)


def changes(before: Entry, after: Entry) -> list[str]:
    """Each difference in a few words, such as `validation.scheme: rolling -> anchored`."""
    found = ["strategy code edited"] if before.code != after.code else []
    if before.symbols != after.symbols:
        added, dropped = len(after.symbols - before.symbols), len(before.symbols - after.symbols)
        found.append(f"symbols: {added} added, {dropped} dropped")
    old, new = dict(_flatten(before.settings)), dict(_flatten(after.settings))
    return found + [
        f"{key}: {_brief(old.get(key))} -> {_brief(new.get(key))}"
        for key in old | new
        if key not in _UNCOMPARED and old.get(key) != new.get(key)
    ]


def to_csv(listing: Mapping[str, Any]) -> str:
    """A `history` as a row per family of trials, specification, declaration and holdout look."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({key: inert(value) for key, value in row.items()} for row in _rows(listing))
    return text.getvalue()


def _specification(entry: Entry, previous: Entry | None, outcome: Record) -> Record:
    return {
        "identity": entry.identity,
        "name": entry.name,
        "recorded": entry.recorded,
        "symbols": len(entry.symbols),
        "cells": entry.cell_count,
        "first_session": str(entry.first_session),
        "last_session": str(entry.last_session),
        **{key: outcome.get(key) for key in ("sessions", "sharpe", "verdict")},
        "changes": changes(previous, entry) if previous else [],
        "reason": entry.reason,
    }


def _look(ledger: Ledger, look: Look) -> Record:
    """With its outcome, which stays readable here even if its study no longer runs."""
    summary = (ledger.holdouts.result(look) or {}).get("summary", {})
    figures = {key: summary.get("oos", {}).get(key) for key in ("sessions", "sharpe")}
    return look.describe() | figures | {"verdict": summary.get("verdict")}


def _rows(listing: Mapping[str, Any]) -> Iterator[Record]:
    for group in listing["strategies"]:
        named = {"strategy": group["strategy"]}
        for family in group["families"]:
            yield family | named | {"kind": "trials", "recorded": family["first"]}
        for row in group["specifications"]:
            yield row | named | {"kind": "specification", "changes": "; ".join(row["changes"])}
    for declaration in listing["declarations"]:
        yield declaration | {"kind": "declared", "reason": declaration["note"]}
    for look in listing["holdout_looks"]:
        yield look | {"kind": "holdout", "identity": look["specification"]}


def _flatten(settings: Record) -> Iterator[tuple[str, Any]]:
    for section, table in settings.items():
        if isinstance(table, dict):
            yield from ((f"{section}.{key}", value) for key, value in table.items())
        else:
            yield section, table


def _brief(value: Any) -> str:
    if isinstance(value, list) and len(value) > 8:
        return f"{len(value)} values from {_brief(value[0])} to {_brief(value[-1])}"
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def inert(value: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value

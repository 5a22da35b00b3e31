"""The symbols that a study holds and favours, and the first look that made the same choice among them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from wfo_dist.ledger.specifications import Entry, Span

_LATE = timedelta(days=92)  # How long after it arrives a symbol may reach the user's files
_ROUNDED = 1.05  # Weights that are scaled and then rounded are still the same.
_NOW = "~"  # Sorts after any time


class _Look(NamedTuple):
    entry: Entry
    span: Span
    held: frozenset[str]


class ChosenSymbols:
    """`arrivals` is the day from which the study can hold each symbol, or `date.max` if it is still to come."""

    def __init__(self, study: Entry, entries: Sequence[Entry], arrivals: Mapping[str, date]) -> None:
        self._study, self._entries, self._arrivals = study, entries, arrivals
        self.to_come = frozenset(symbol for symbol, day in arrivals.items() if day == date.max)
        self._held, self._weights = frozenset(arrivals) - self.to_come, _weights_of(study)
        self._dated: dict[tuple[frozenset[str], bool], str] = {}
        self.count = self.kept(self._held)

    def kept(self, symbols: frozenset[str]) -> int:
        """How many of them it holds. Under unlike weights, how many equal ones would be as concentrated."""
        weights = [self._weights.get(symbol, 0) for symbol in self._held & symbols] if self._weights else []
        if not (weights and all(weights)):  # Legs have no weights of their own.
            return len(self._held & symbols)
        return math.ceil(round(math.fsum(weights) ** 2 / math.fsum(weight**2 for weight in weights), 6))

    def since(self, symbols: frozenset[str], is_same_rule: bool) -> str:
        """When a look first chose among these symbols as the study does, apart from any that it gained on arrival."""
        if (key := (symbols, is_same_rule)) not in self._dated:
            held = self._held & symbols
            same = (
                look.span.recorded
                for look in self._looks.get(min(held), ())
                if not is_same_rule or look.entry.is_same_rule(self._study)
                if held <= look.entry.symbols and not held.isdisjoint(look.held)
                if all(self._arrivals[symbol] > look.span.last_session - _LATE for symbol in held - look.held)
            )
            self._dated[key] = next(same, _NOW)
        return self._dated[key]

    @cached_property
    def _looks(self) -> dict[str, list[_Look]]:
        """Those with its weights and only symbols that it holds, oldest first, by each symbol that they showed."""
        found: dict[Any, _Look] = {}
        by_symbol = defaultdict(list)
        for look in sorted(self._all_looks(), key=attrgetter("span.recorded")):
            if look.held <= self._held and self._has_same_weights(look):
                found.setdefault((look.held, look.entry.symbols, look.entry.is_same_rule(self._study)), look)
        for look in found.values():
            for symbol in look.entry.symbols:
                by_symbol[symbol].append(look)
        return by_symbol

    def _all_looks(self) -> Iterator[_Look]:
        for entry in self._entries:
            before: Any = None
            for span in entry.spans:
                if before != (before := (span.joined, span.left_out)):  # Most nights change neither.
                    shown = entry.first_symbols.union(span.joined) - self.to_come
                    yield _Look(entry, span, shown.difference(self._left_out(entry, span, shown)))

    def _left_out(self, entry: Entry, span: Span, shown: frozenset[str]) -> Sequence[str]:
        """Where a record does not say, its weights do, and the study's own events left out the same symbols."""
        if span.left_out is not None:
            return span.left_out
        editions = [
            each.settings.get("validation", {}).get("events_edition") for each in (entry, self._study)
        ]
        if editions[0] and editions[0] == editions[1]:
            return list(shown - self._held)
        return [symbol for symbol, weight in _weights_of(entry).items() if not weight]

    def _has_same_weights(self, look: _Look) -> bool:
        if self.count == len(self._held):
            return True
        theirs = _weights_of(look.entry)
        ratios = [
            theirs.get(symbol, 0) / self._weights[symbol] for symbol in look.held & self._weights.keys()
        ]
        return 0 < max(ratios, default=0) <= _ROUNDED * min(ratios)


def _weights_of(entry: Entry) -> dict[str, float]:
    """By symbol, its own weight or else its sector's. A sector's size is not a tilt towards any symbol."""
    execution = entry.settings.get("execution", {})
    weights, sectors = execution.get("weights") or {}, execution.get("sectors") or {}
    return {
        symbol: weights[name] for name in sectors if name in weights for symbol in sectors[name]
    } | weights

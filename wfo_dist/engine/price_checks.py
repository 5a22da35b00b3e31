"""Bad prices and columns that look ahead stop a study only if it would use them.

Doubtful prices mark sessions that a pass must not need.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.data.adjustments import TRADED_CLOSE
from wfo_dist.data.bad_prices import BadPrice, refusal
from wfo_dist.data.bars import ROLL_GAP
from wfo_dist.data.dataset import InstrumentEntry
from wfo_dist.data.instrument import Instrument
from wfo_dist.data.joining import leg_column
from wfo_dist.errors import DataError, StrategyError
from wfo_dist.job import LoadedStudy
from wfo_dist.models.definition import LoadedModel
from wfo_dist.models.inputs import Inputs
from wfo_dist.simulation.market import without_roll_gaps
from wfo_dist.store import Store
from wfo_dist.strategies import Evaluator
from wfo_dist.strategies.bars import PRICE_COLUMNS
from wfo_dist.strategies.foresight import leak_in
from wfo_dist.study.cells import Cells
from wfo_dist.study.execution import PRICE_EXITS

_VALUES_TRIED = 8  # Of each axis.
_INSTRUMENTS_TRIED = 8


def check_prices(
    loaded: LoadedStudy,
    store: Store,
    entries: Sequence[InstrumentEntry],
    found: Mapping[str, Sequence[BadPrice]],
) -> tuple[np.datetime64, ...]:
    """Refuse the bad prices that the account or the strategy would use, and give the doubtful sessions."""
    by_name = {entry.symbol: entry for entry in entries}

    read_from_market = cache(lambda: _read_from_market(loaded, store, entries))

    @cache
    def reads(name: str, symbol: str, column: str) -> bool:
        if loaded.is_portfolio_strategy:
            return column in read_from_market()
        return _strategy_reads(loaded, without_roll_gaps(by_name[name].load(store)), {column}, symbol)

    refused, doubtful = list[BadPrice](), list[np.datetime64]()
    for name, prices in found.items():
        sessions = by_name[name].sessions
        for price in prices:
            stops = price.certain and loaded.study.data.bad_prices != "accept"
            traded = not _traded_columns(loaded, price.symbol).isdisjoint(price.columns)
            if stops and (traded or any(reads(name, price.symbol, column) for column in price.columns)):
                refused.append(price)
            elif traded:  # A price that only moves a signal cannot make a false profit.
                at = int(sessions.searchsorted(np.datetime64(price.day, "D")))
                doubtful.extend(sessions[at : at + price.sessions_affected])
    if refused:
        raise refusal(refused, loaded.study.data)
    return tuple(sorted(set(doubtful)))


def _traded_columns(loaded: LoadedStudy, symbol: str) -> set[str]:
    """The prices that the account fills at, marks at or sizes by."""
    execution = loaded.study.execution
    if (
        loaded.gives_orders
        or execution.sizing == "atr"
        or execution.for_symbol(symbol).slippage
        or any(map(loaded.uses_rule, PRICE_EXITS))
    ):
        return {"open", "high", "low", "close"}
    return {"close"} if execution.fill == "next_close" else {"open", "close"}


def check_columns(loaded: LoadedStudy, store: Store, entries: Sequence[InstrumentEntry]) -> None:
    """Refuse an extra column of the bars that gives away later prices, if the strategy reads it.

    A mistake in preparing the data is made for every symbol alike, so a sample of them is enough.
    """
    data, alike = loaded.study.data, dict[tuple[str, ...], list[InstrumentEntry]]()
    trusted = {"", *PRICE_COLUMNS, ROLL_GAP, TRADED_CLOSE, *data.series, *data.known_at_close}
    for entry in sorted(entries, key=lambda entry: -entry.bars):
        if extra := tuple(name for name in entry.record.names if leg_column(name) not in trusted):
            alike.setdefault(extra, []).append(entry)
    for extra, group in alike.items():
        names = set(map(leg_column, extra))
        if loaded.is_portfolio_strategy:
            names &= _read_from_market(loaded, store, entries)
        else:
            longest = without_roll_gaps(group[0].load(store))
            if not _strategy_reads(loaded, longest, names):
                continue
            names = {name for name in names if len(names) == 1 or _strategy_reads(loaded, longest, {name})}
        for entry in group[:: -(-len(group) // _INSTRUMENTS_TRIED)] if names else ():
            instrument = without_roll_gaps(entry.load(store))
            for bars in instrument.legs or (instrument,):
                for name in sorted(names & bars.columns.keys()):
                    if leak := leak_in(bars.columns[name], bars.columns["close"]):
                        raise DataError(
                            f"{loaded.strategy.name} looks ahead: it reads the column {name!r} of {bars.symbol}, "
                            f"which {leak}. Compute it inside the strategy, from the bars. If each value really "
                            f'was known at its bar\'s close, set known_at_close = ["{name}"] under [data].'
                        )


def _read_from_market(loaded: LoadedStudy, store: Store, entries: Sequence[InstrumentEntry]) -> set[str]:
    from wfo_dist.engine.portfolio_study import probe_of

    model = max(entries, key=lambda entry: entry.bars).load(store)
    cells = _some_with_each_value(loaded.strategy_cells(loaded.typical_cells))
    return probe_of(loaded, entries, without_roll_gaps(model)).columns_read(cells)


def _strategy_reads(
    loaded: LoadedStudy, instrument: Instrument, names: set[str], symbol: str | None = None
) -> bool:
    """Whether the strategy fails, or answers otherwise, without those columns. This also sees into `bars.frame`.

    With a `symbol` they are that leg's prices, and a model's label counts. A label may read any other column.
    """

    def without(bars: Instrument) -> Instrument:
        its_own = symbol in (None, (bars.legs[0] if bars.legs else bars).symbol)
        columns = {name: values for name, values in bars.columns.items() if not (its_own and name in names)}
        return replace(bars, columns=columns, legs=tuple(map(without, bars.legs)))

    def answers(bars: Instrument) -> Iterator[Array]:
        return _answers(loaded, bars, cells, with_labels=symbol is not None)

    cells = _some_with_each_value(loaded.strategy_cells(loaded.typical_cells))
    try:
        pairs = zip(answers(instrument), answers(without(instrument)), strict=True)
        return not all(np.array_equal(one, other, equal_nan=True) for one, other in pairs)
    except StrategyError:
        for _ in answers(instrument):  # A strategy that fails anyway has its own message.
            pass
        return True


def _answers(loaded: LoadedStudy, instrument: Instrument, cells: Cells, with_labels: bool) -> Iterator[Array]:
    if isinstance(loaded.strategy, LoadedModel):
        inputs = Inputs(loaded.strategy, instrument)
        if with_labels:
            yield inputs.labels()
        yield from map(inputs.features, cells)
    else:
        yield from map(Evaluator(loaded.strategy, instrument, training=slice(None)).targets, cells)


def _some_with_each_value(cells: Cells) -> Cells:
    """A parameter may choose which prices a rule reads."""
    rows = {0, len(cells) - 1}
    for values, column in zip(cells.values, cells.positions.T, strict=True):
        firsts = np.unique(column, return_index=True)[1]
        step = 1 if isinstance(values[0], str) else -(-len(firsts) // _VALUES_TRIED)
        rows.update(firsts[::step].tolist())
    return cells.take(np.array(sorted(rows)))

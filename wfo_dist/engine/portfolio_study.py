"""What a portfolio strategy brings to a study: its limits, its warm-up and its scorer."""

from collections.abc import Iterator, Sequence

import numpy as np

from wfo_dist.arrays import Array, evenly_spaced
from wfo_dist.data.clocks import DAY
from wfo_dist.data.dataset import InstrumentEntry
from wfo_dist.data.instrument import Instrument
from wfo_dist.data.sessions import refuse_unlike_stamps, size_name
from wfo_dist.errors import StudyError
from wfo_dist.job import LoadedStudy
from wfo_dist.scoring.portfolios.market import LoadedMarket, Timeline, refuse_too_many
from wfo_dist.scoring.scorer import RuleScorer
from wfo_dist.simulation.fills import REBALANCE
from wfo_dist.simulation.shares import sectors_by_symbol
from wfo_dist.store import Store
from wfo_dist.strategies.portfolios.causality import check_portfolio
from wfo_dist.strategies.portfolios.cross_section import MOST_INSTRUMENTS
from wfo_dist.strategies.portfolios.evaluator import PortfolioEvaluator
from wfo_dist.strategies.portfolios.probe import Probe
from wfo_dist.study.cells import Cells, Parameters
from wfo_dist.validation.presence import Panel

_CHECKED_CELLS, _MEASURED_INSTRUMENTS = 4, 8
_HONOURED = {
    *(
        "cost_bps",
        "cost_per_unit",
        "slippage",
        "slippage_ticks",
        "borrow_rate",
        "multiplier",
        "tick",
        "instruments",
    ),
    *("maker_bps", "min_commission", "spread", "funding_rate", "funding_long", "funding_short"),
    *("fill", "risk_free", "sectors", "resize", "rebalance", "band", "size"),
    *("stop_loss", "take_profit", "trailing_stop", "atr_stop", "atr_bars", "max_bars", "flat_at_close"),
    *("target_volatility", "volatility_bars", "max_leverage"),
    *("capital", "whole_units", "lot", "volume_bars", "min_volume", "max_volume_share"),
}


def check_market(loaded: LoadedStudy, store: Store, entries: Sequence[InstrumentEntry]) -> None:
    """Refuse a market that is too large or has no one run of bars, and any setting that the account would ignore."""
    execution = loaded.study.execution
    changed = (
        name
        for name, value in execution
        if value != type(execution).model_fields[name].get_default(call_default_factory=True)
    )
    for name in sorted({*changed, *loaded.account_axes} - _HONOURED):
        raise StudyError(
            f"{name} is for a rule's account, and a portfolio strategy's has no such setting. Remove it."
        )
    if len(entries) > MOST_INSTRUMENTS:
        raise StudyError(
            f"The data has {len(entries):,} instruments, and a portfolio strategy's limit is {MOST_INSTRUMENTS:,}. "
            "Choose some with data.symbols or data.universe."
        )
    refuse_too_many(max(entry.bars for entry in entries), len(entries))
    sizes = {entry.record.size: entry.symbol for entry in entries if entry.record.size}
    if len(sizes) > 1:
        found = " and ".join(f"{symbol} has {size_name(size)}" for size, symbol in sorted(sizes.items())[:2])
        raise StudyError(
            f"A portfolio strategy needs bars of one size, or it would see a long bar's close beside a short bar that "
            f"ended earlier. Here {found}. Set data.resample."
        )
    data, intraday = loaded.study.data, [entry for entry in entries if 0 < entry.record.size < DAY]
    if not (data.timezone or data.calendar):
        _refuse_unlike_clocks(store, intraday)
    if not data.stamped:
        refuse_unlike_stamps({entry.symbol: entry.record.notes for entry in intraday})


def _refuse_unlike_clocks(store: Store, entries: Sequence[InstrumentEntry]) -> None:
    """Intraday bars are lined up by the wall clock, so those on a clock that is behind would show the future."""
    zoned = {entry.record.zoned: entry.symbol for entry in entries}
    if len(zoned) > 1:
        raise StudyError(
            f"A portfolio strategy needs one clock. The times of {zoned[True]} have a zone, and those of "
            f"{zoned[False]} have none. Set data.timezone, and data.file_timezone if the bare times are in another."
        )
    if True not in zoned:
        return
    days = np.unique(np.concatenate([entry.record.sessions for entry in entries]))
    offsets, set_by = np.zeros(len(days), np.int64), np.full(len(days), -1)
    for number, entry in enumerate(entries):
        bars = entry.record.load(store, entry.symbol)
        assert bars.utc is not None
        at, own = days.searchsorted(bars.sessions), bars.time[bars.starts] - bars.utc[bars.starts]
        is_new = set_by[at] < 0
        offsets[at[is_new]], set_by[at[is_new]] = own[is_new], number
        differs = offsets[at] != own
        # On one session alone, the clocks may have changed between two instruments' first bars.
        for day in at[1:][differs[1:] & differs[:-1]][:1]:
            raise StudyError(
                f"A portfolio strategy needs one clock. The times of {entries[set_by[day]].symbol} and "
                f'{entry.symbol} are in different zones. Set data.timezone, as in timezone = "UTC".'
            )


def probe_of(loaded: LoadedStudy, entries: Sequence[InstrumentEntry], model: Instrument) -> Probe:
    names = {name for entry in entries for name in entry.columns}
    symbols, sector_of = [entry.symbol for entry in entries], sectors_by_symbol(loaded.study.execution)
    return Probe(loaded.strategy, model, symbols, names, sector_of)


def signals(
    loaded: LoadedStudy, panel: Panel, cells: Cells, bars: Instrument
) -> Iterator[tuple[Parameters, Array]]:
    """The weights of the most held instruments on these bars, by [instrument, bar]."""
    end = int(np.searchsorted(panel.calendar, bars.session[-1], "right"))
    timeline = _timeline(loaded, panel, end)
    data, places = timeline.data(0, 0), timeline.places(bars)
    evaluator = PortfolioEvaluator(loaded.strategy, data)
    for cell, own in zip(cells, loaded.strategy_cells(cells), strict=True):
        weights = evaluator.table(own)
        most_held = np.argsort(-np.count_nonzero(weights, axis=0), kind="stable")[:_MEASURED_INSTRUMENTS]
        yield cell, weights[:, most_held][places].T


def _timeline(loaded: LoadedStudy, panel: Panel, end: int) -> Timeline:
    return Timeline(panel, loaded.study.execution, end, lambda member: panel.seen(member, end))


class PortfolioScorer(RuleScorer):
    def check_look_ahead(self) -> None:
        job, market = self.job, LoadedMarket.of(self.job)
        cells = job.typical_cells.take(evenly_spaced(len(job.typical_cells), _CHECKED_CELLS))
        data = market.data(int(job.account_params(cells)[0, REBALANCE]), market.first_live)
        training = market.bars(job.splitter.splits[0].training)
        check_portfolio(
            job.strategy, data, job.strategy_cells(cells), job.study.search.seed, training, share=0.5
        )

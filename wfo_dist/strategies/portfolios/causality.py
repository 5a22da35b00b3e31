"""Refuses a portfolio strategy whose weights depend on later bars, or on instruments that have not listed yet."""

import time
from collections.abc import Callable, Container, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, cycle, islice, zip_longest

import numpy as np

from wfo_dist.arrays import Bools, Floats
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError, some, unsettled_label
from wfo_dist.strategies.captured_data import CapturedData
from wfo_dist.strategies.definition import Strategy
from wfo_dist.strategies.portfolios.definition import Learner
from wfo_dist.strategies.portfolios.evaluator import PortfolioEvaluator
from wfo_dist.strategies.portfolios.market import MarketData
from wfo_dist.strategies.portfolios.tracing import Trace, traced
from wfo_dist.strategies.targets import name_bar
from wfo_dist.strategies.user_code.reading import may_fetch, refusing_fetches
from wfo_dist.study.cells import Cells, Parameters

RERUNS = 96  # Shared by the cells
FEWEST_RERUNS, _FEWEST_A_CELL = 12, 3
SECONDS = 1.0  # Past this, only the fewest reruns are made.
_TOLERANCE = 1e-9  # A sum or a matrix product rounds differently on data of another size.
_BARS_PAST_WARMUP = 64  # On which a trace is held to a plain call
_WIDE = 8  # A captured table with this many columns is taken to have one for each of some symbols.
_PRICES = ("open", "high", "low", "close")

Compute = Callable[[Strategy, MarketData, int], Floats]  # Of data that is real up to a bar


def check_portfolio(
    strategy: Strategy,
    data: MarketData,
    cells: Cells,
    seed: int,
    training: slice = slice(None),
    share: float = 1,
) -> None:
    """Raise StrategyError if a cell looks ahead or is not repeatable. It gets that `share` of the usual effort."""
    evaluator, distinct = (
        PortfolioEvaluator(strategy, data, training),
        {tuple(cell.items()) for cell in cells},
    )
    called = [
        dict(key) for key in sorted(distinct, key=repr) if not is_traced(strategy, dict(key), data.names)
    ]
    if len(called) < len(distinct):
        _check_trace(evaluator, next(cell for cell in cells if cell not in called))
    if not called:
        return
    captured = _captured(strategy, data)
    if isinstance(fit := strategy.declared.fit, Learner):
        _check_label(strategy, fit.horizon, data, captured, seed, share)
    fitted_until = training.indices(len(data))[1] * strategy.is_fitted
    for turn, cell in enumerate(called):

        def compute(strategy: Strategy, cut: MarketData, bar: int, cell: Parameters = cell) -> Floats:
            fresh = PortfolioEvaluator(strategy, cut, training)
            if bar + 1 < fitted_until:  # A fit may see all its window.
                fresh.fits = evaluator.fits
            return fresh.table(cell)

        check = Check(
            compute, strategy, data, evaluator.locate(cell), evaluator.table(cell), captured, fitted_until
        )
        check.run(seed, turn, share / len(called))


def check_seconds(call: float) -> float:
    """About how long a check takes, if a plain call takes this long. The mean rerun has half the bars."""
    return 2 * call + min(max(FEWEST_RERUNS * call, SECONDS), RERUNS * 0.75 * call)


def is_traced(strategy: Strategy, cell: Parameters, columns: Container[str] | None = None) -> bool:
    """And the same way twice."""
    trace = Trace(columns)
    result = traced(strategy, trace, cell)
    return result is not None and traced(strategy, trace, cell) is result


def _check_trace(evaluator: PortfolioEvaluator, cell: Parameters) -> None:
    """Traced steps cannot look ahead, if they are true to the function."""
    data = evaluator.data
    data = data.take(slice(int(data.live.any(axis=1).argmax()) + _BARS_PAST_WARMUP))
    short = PortfolioEvaluator(evaluator.strategy, data)
    called, (_, found) = short.table(cell)[data.rebalances], next(short.weights(Cells.of([cell])))
    replayed = np.zeros(called.shape)
    replayed[np.arange(len(called)).repeat(np.diff(found.bounds)), found.symbols] = found.weights
    if _differing(called, replayed).any():
        raise StrategyError(
            f"{evaluator.locate(cell)} gives two answers to the same bars. It must not test the type of the "
            "market's arrays, or keep state between calls."
        )


def _check_label(
    strategy: Strategy, horizon: int, data: MarketData, captured: CapturedData, seed: int, share: float
) -> None:
    """Moved later by its horizon, an honest label is causal."""

    def compute(strategy: Strategy, cut: MarketData, bar: int) -> Floats:
        fit, evaluator = strategy.declared.fit, PortfolioEvaluator(strategy, cut)
        assert isinstance(fit, Learner)
        return evaluator.run({}, fit.settled_labels, evaluator.market)

    if (whole := compute(strategy, data, len(data) - 1)).any():
        what = f"The label of {strategy.name}, read {horizon} bars later,"
        try:
            Check(compute, strategy, data, what, whole, captured, len(data)).run(seed, 0, share)
        except StrategyError as error:
            remedy = "Or make it NaN wherever it is not yet known, as one that uses a whole window must be."
            raise StrategyError(f"{unsettled_label(horizon, error)}\n{remedy}") from error


@dataclass(frozen=True)
class Check:
    """`whole` is what `compute` gives on all the data, by [bar, symbol].

    A fit has a column for every instrument, so none is removed from data that ends before `fitted_until`.
    """

    compute: Compute
    strategy: Strategy
    data: MarketData
    what: str
    whole: Floats
    captured: CapturedData
    fitted_until: int

    def run(self, seed: int, turn: int, share: float) -> None:
        random, deadline = np.random.default_rng([seed, turn]), time.monotonic() + share * SECONDS
        fewest, tried, failure = max(_FEWEST_A_CELL, round(share * FEWEST_RERUNS)), 0, None
        if not turn:
            with refusing_fetches() if may_fetch() else nullcontext():
                self._repeat()
        captured = self.captured
        for bar, jump in islice(self._cuts(random, turn), max(fewest, round(share * RERUNS))):
            if tried >= fewest and time.monotonic() > deadline:
                break
            strategy = captured.until(bar, jump) if captured.tables else self.strategy
            cuts = [_jumped(self.data, bar, random)] if jump else self._shortened(bar)
            for cut in cuts:  # One that names an instrument may fail without it. Then it is left in.
                try:
                    differs = self._differences(strategy, cut, bar)
                except StrategyError as error:  # Short or wild data may be more than an honest one can take.
                    failure = error
                    continue
                if differs.any():
                    self._repeat()
                    raise StrategyError(self._accusation(strategy, cut, bar, differs, captured.names))
                tried += not jump
                break
        if failure and not tried:
            raise StrategyError(
                f"{self.what} cannot be checked for look-ahead, since it fails without the last bars. It must work "
                f"from the bars it is given, however many. {failure}"
            )

    def _repeat(self) -> None:
        if (
            differs := _differing(self.whole, self.compute(self.strategy, self.data, len(self.data) - 1))
        ).any():
            raise StrategyError(
                f"{self.what} gives two answers to the same bars, at {self._name(differs.any(axis=1).argmax())}. It "
                "probably uses unseeded random numbers, the clock, or state kept between calls: make it depend on "
                "its arguments alone."
            )

    def _cuts(self, random: np.random.Generator, turn: int) -> Iterator[tuple[int, int]]:
        """The last bar to keep, and whether the later ones jump. Before listings, at changes, and anywhere."""
        data, last = self.data, len(self.data) - 1
        steps = self.whole
        changes, active = (
            np.append(True, (steps[1:] != steps[:-1]).any(axis=1))[:last],
            steps[:last].any(axis=1),
        )
        first = int(data.live.any(axis=1).argmax())
        listing = int(data.has_bar.argmax(axis=0).max())
        early = np.flatnonzero(np.asarray(active)[:listing])
        early = early[early >= self.fitted_until - 1]
        ending = np.flatnonzero((data.has_bar[:-1] > data.has_bar[1:]).any(axis=1))
        traded, anywhere = np.flatnonzero(changes & active & data.rebalances[:last]), np.arange(first, last)
        fit_ends = np.arange(last)[self.fitted_until - 1 : self.fitted_until]
        others = [np.flatnonzero(changes), ending, anywhere]  # Each cell starts with another.
        kinds = [traded, early, fit_ends, *others[turn % 3 :], *others[: turn % 3]]
        drawn = [random.permutation(bars[bars >= first]).tolist() for bars in kinds]
        bars = (bar for bar in chain.from_iterable(zip_longest(*drawn)) if bar is not None)
        for bar, jumps in zip(bars, cycle((False, True, False))):
            yield bar, 0
            if jumps:
                yield bar, 1

    def _shortened(self, bar: int) -> list[MarketData]:
        kept, listed = self.data.take(slice(bar + 1)), self.data.until(bar + 1)
        return [kept] if listed.symbols == kept.symbols or bar + 1 < self.fitted_until else [listed, kept]

    def _differences(self, strategy: Strategy, cut: MarketData, bar: int) -> Bools:
        """By [bar, symbol of the cut]."""
        whole = self.whole[: bar + 1]
        whole = (
            whole if cut.symbols == self.data.symbols else whole[:, np.isin(self.data.symbols, cut.symbols)]
        )
        return _differing(whole, self.compute(strategy, cut, bar)[: bar + 1])

    def _accusation(
        self, strategy: Strategy, cut: MarketData, bar: int, differs: Bools, captured: list[str]
    ) -> str:
        first, symbol = np.argwhere(differs)[0]
        start = f"{self.what} looks ahead: its value for {cut.symbols[symbol]} at {self._name(first)} differs once"
        later = sorted(set(self.data.symbols) - set(cut.symbols))
        if later and not self._differences(strategy, self.data.take(slice(bar + 1)), bar).any():
            return (
                f"{start} the instruments that list after {self._name(bar)} are removed: {some(later)}. Knowing that "
                "one will exist is knowing the future. Count instruments with market.total(market.live), not by "
                "market.symbols or an array's shape, and do not fill in the values of those that are not live."
            )
        cause = (
            "a negative shift, back-filling, or a total over the month. Use this bar and earlier ones only"
            if bar - first < 25
            else "normalising, ranking, fitting or dropping columns on the whole sample. Use a rolling window"
        )
        if self.captured.foresight:
            cause = (
                f"{some(captured)} foretells later returns so well that it must have been worked out from them. "
                "Compute it inside the strategy or, if it really was known in time, give it under [data.series]"
            )
        also = f", and the same rows of {some(captured)}," if captured else ""
        action = "removed" if len(cut) == bar + 1 else "changed"
        return f"{start} the bars after {self._name(bar)}{also} are {action}. Likely cause: {cause}."

    def _name(self, bar: int | np.integer) -> str:
        return name_bar(self.data, int(bar))  # type: ignore[arg-type]


def _jumped(data: MarketData, bar: int, random: np.random.Generator) -> MarketData:
    """Each instrument's later prices move far up or down, which sets off a peek that waits for a large move."""
    factors, others = 4.0 ** random.uniform(-1, 1, (2, len(data.symbols)))

    def column(name: str) -> Floats:
        values = data.column(name).copy(order="K")
        if name in _PRICES:
            values[bar + 1 :] *= factors
        else:  # They stay within their range, since they may be codes.
            values[bar + 1 :] = np.where(others > 1, np.fmax.reduce(values), np.fmin.reduce(values))
        return values

    return replace(data, column=cache(column))


def _captured(strategy: Strategy, data: MarketData) -> CapturedData:
    """Foresight is looked for in one instrument's returns. A table that has it for one symbol has it for all."""
    captured = CapturedData(strategy, _as_instrument(data))
    for table in captured.tables:
        if table.leads and len(table.numbers) >= min(len(data.symbols), _WIDE):
            table.leads = dict.fromkeys(table.numbers, max(table.leads.values()))
    return captured


def _as_instrument(data: MarketData) -> Instrument:
    """The one with most bars, on all the market's, to line up any data that the strategy has captured."""
    symbol = int(data.has_bar.sum(axis=0).argmax())
    own = np.flatnonzero(data.has_bar[:, symbol])
    close = data.column("close")[
        own[np.maximum(np.searchsorted(own, np.arange(len(data)), "right") - 1, 0)], symbol
    ]
    return Instrument(data.symbols[symbol], data.time, data.session, {"close": close}, close)


def _differing(expected: Floats, found: Floats) -> Bools:
    differs = expected != found
    if differs.any():
        scale = np.abs(expected).max()
        differs = ~np.isclose(found, expected, rtol=0, atol=_TOLERANCE * scale)
    return np.asarray(differs)

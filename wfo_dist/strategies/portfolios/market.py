"""The whole market, as a portfolio strategy sees it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wfo_dist.arrays import Array, Bools, Days, Floats, Times
from wfo_dist.errors import some, suggestion
from wfo_dist.indicators import realised_volatility
from wfo_dist.indicators.decorators import Series, frozen
from wfo_dist.indicators.memo import Memo, is_pandas
from wfo_dist.strategies.bars import PRICE_COLUMNS
from wfo_dist.strategies.portfolios.cross_section import CrossSection

if TYPE_CHECKING:
    import pandas as pd

MEMO_BYTES = 384 << 20
# A column that only the engine asks for: the closes, with anything at all where there is no bar. It needs no copy.
UNMASKED_CLOSE = "unmasked close"


@dataclass(frozen=True, eq=False)
class MarketData:
    """Tables are by [bar, symbol]. A column is read only when it is first wanted."""

    symbols: tuple[str, ...]
    time: Times
    session: Days
    has_bar: Bools
    live: Bools
    names: Collection[str]
    column: Callable[[str], Floats]
    periods: Bools  # By bar: whether the next one starts a period of `rebalance`. Without that, they all do
    rebalances: Bools  # Those, and the bar before an account's first
    sector_of: Mapping[str, str]
    known: Collection[str]  # The study's symbols, whether they have listed by the last bar or not

    def __len__(self) -> int:
        return len(self.time)

    def take(self, bars: slice, symbols: slice | Bools = slice(None)) -> "MarketData":
        symbols = slice(None) if isinstance(symbols, np.ndarray) and symbols.all() else symbols
        return replace(
            self,
            symbols=self.symbols
            if isinstance(symbols, slice)
            else tuple(np.array(self.symbols)[symbols].tolist()),
            column=lambda name: self.column(name)[bars, symbols],
            **{name: getattr(self, name)[bars] for name in ("time", "session", "periods", "rebalances")},
            **{name: getattr(self, name)[bars, symbols] for name in ("has_bar", "live")},
        )

    def until(self, end: int) -> "MarketData":
        """The bars before `end`, without the instruments that list later."""
        return self.take(slice(end), np.asarray(self.has_bar[:end].any(axis=0)))

    def memo(self) -> Memo:
        """Within it, indicators work down each column, on that instrument's own bars."""
        memo = Memo(len(self))
        memo.limit, memo.has_bar, memo.symbols = MEMO_BYTES, self.has_bar, self.symbols
        return memo

    def only(self, symbols: Collection[str]) -> Bools:
        for symbol in symbols:
            if symbol not in self.known:
                raise KeyError(f"there is no symbol {symbol!r}. {suggestion(str(symbol), self.known)}")
        return np.asarray(self.live & np.isin(self.symbols, list(symbols)))

    def aligned(self, frame: "pd.DataFrame") -> Array:
        """A DataFrame's values by [bar, symbol], with NaN for the symbols that it leaves out."""
        index, columns = frame.index.to_numpy(), frame.columns.tolist()
        if not np.array_equal(index, self.time if index.dtype.kind == "M" else np.arange(len(self))):
            raise ValueError(
                f"a DataFrame whose index is not the market's {len(self):,} bars. Keep that of market.frame(...), or "
                'use .reindex(market.time, method="ffill")'
            )
        if tuple(columns) != self.symbols and columns != list(range(len(self.symbols))):
            if unknown := [str(name) for name in columns if name not in self.known]:
                hint = suggestion(unknown[0], self.symbols)
                raise ValueError(
                    f"a DataFrame with unknown symbols: {some(unknown)}. {hint} Its columns must be in market.symbols"
                )
            if frame.columns.has_duplicates:
                twice = frame.columns[frame.columns.duplicated()][0]
                raise ValueError(f"a DataFrame with {twice} in two columns. Add them up, or keep one")
            frame = frame.reindex(columns=list(self.symbols))
        values = frame.to_numpy()
        return (
            values if values.dtype.kind in "biuf" else frame.to_numpy(object, na_value=np.nan).astype(float)
        )


class MarketBars(CrossSection):
    """Read-only arrays by [bar, symbol], with NaN where an instrument has no bar.

    `market["name"]` is any column or outside series, and `live` says which instruments may be held. `time`,
    `session` and `rebalances` are by bar. The last is true on the bars whose weights may be traded.
    """

    open: Floats
    high: Floats
    low: Floats
    close: Floats
    volume: Floats
    time: Times
    session: Days
    rebalances: Bools
    _data: MarketData
    _memo: Memo
    _columns: dict[str, Floats]

    def __init__(self, data: MarketData, memo: Memo) -> None:
        vars(self).update(
            {
                name: memo.own(frozen(getattr(data, name)))
                for name in ("time", "session", "live", "rebalances")
            },
            symbols=list(data.symbols),
            _sector_of=data.sector_of,
            _periods=data.periods,
            _data=data,
            _memo=memo,
            _columns={},
        )
        memo.own(self)

    def __len__(self) -> int:
        return len(self.time)

    def __contains__(self, name: str) -> bool:
        return name in self._data.names

    def __getitem__(self, name: str) -> Floats:
        if name not in self._data.names:
            raise KeyError(self._no_column(name))
        if name not in self._columns:
            self._columns[name] = self._memo.own(frozen(self._data.column(name)))
        return self._columns[name]

    def __getattr__(self, name: str) -> Floats:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._data.names:
            raise AttributeError(self._no_column(name))
        if name not in PRICE_COLUMNS:
            raise AttributeError(f"write market[{name!r}] for a column other than prices and volume")
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("the market is read-only: keep your own series in variables")

    def frame(self, values: str | Series = "close") -> "pd.DataFrame":
        """A column, or any array by [bar, symbol], with times and symbols. Changing it changes nothing else."""
        return self._labelled(np.array(self[values] if isinstance(values, str) else self.table(values)))

    def only(self, *symbols: str) -> Bools:
        """True for these instruments, while they are live."""
        return self._data.only(symbols)

    def inverse_volatility(self, held: Series, bars: int = 60) -> Series:
        """As `equal_weights`, but each size is in inverse proportion to the volatility of the last `bars` returns."""
        return self._by_risk(held, realised_volatility(self.close, bars))

    def table(self, values: Series) -> Array:
        if not (is_pandas(values) and values.ndim == 2):
            return super().table(values)
        try:
            return self._data.aligned(values)
        except ValueError as problem:
            raise ValueError(f"it was given {problem}") from None

    def _labelled(self, values: Array) -> Series:
        import pandas as pd

        index = pd.DatetimeIndex(self.time, name="time", copy=False)
        return pd.DataFrame(values, index, pd.Index(self._data.symbols, name="symbol"), copy=False)

    def _no_column(self, name: Any) -> str:
        if name in self._data.known:
            return f"{name} is a symbol, not a column. Use market.only({name!r}), or market.frame()[{name!r}]"
        offered = [*self._data.names, *(each for each in dir(self) if not each.startswith("_"))]
        return f"the market has no {name!r}. {suggestion(str(name), offered)}"

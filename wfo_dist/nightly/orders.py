"""The coming session's orders in shares or contracts. Nothing here sends them anywhere."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wfo_dist.data.dated import misspelling
from wfo_dist.engine.pipeline import Request, retry_on_cache_loss, run_job
from wfo_dist.errors import InputError, StudyError
from wfo_dist.nightly.history import FORMAT_VERSION, History
from wfo_dist.nightly.recording import describe_run, now
from wfo_dist.nightly.spans import lost_spans
from wfo_dist.nightly.withholding import REASONS, withheld, without
from wfo_dist.results.coming import Coming, Order
from wfo_dist.results.result import Result

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (  # The coming session's orders. A symbol's first row has its position and any market order.
    "symbol",  # The instrument.
    "session",  # The session that the orders are for.
    "as_of",  # The date of the last bar. Check it before you trade.
    "close",  # That bar's close, as traded.
    "weight",  # The position after the order, as a share of equity.
    "held",  # The shares or contracts held now. A short is negative.
    "hold",  # Those to hold once the market order has filled.
    "action",  # `buy` or `sell`.
    "quantity",  # The shares or contracts to trade.
    "type",  # `market`, `stop` or `limit`.
    "price",  # The price of a stop or limit order, as traded, on the study's `tick` if it has one.
    "purpose",  # `entry`, `add`, `reversal`, `exit`, `resize`, a new `target`, or a `difference` from `--positions`.
    "stop_loss",  # The position's stop. An entry's assumes a fill at `price`, or at the last close.
    "take_profit",  # The position's profit level, likewise.
    "exit_after_bars",  # Leave at the close of this bar, where 1 is the coming one.
    "flat_at_close",  # Whether to leave at the end of each session.
    "note",  # Why a symbol is withheld, is not in the study, or comes to less than one lot.
)
_Row = dict[str, Any]


@dataclass(frozen=True)
class Funds:
    """The real account. Without `equity` there are weights but no quantities."""

    equity: float | None = None
    positions: Mapping[str, float] | None = None  # By default, what the simulation holds
    lot: float | None = None  # By default the study's, or else 1

    def __post_init__(self) -> None:
        if self.equity is not None and not 0 < self.equity < math.inf:
            raise InputError(f"--equity is {self.equity}. Give the money in the account, above 0.")
        if self.lot is not None and not 0 < self.lot < math.inf:
            raise InputError(f"--lot is {self.lot}. Give the smallest quantity that can be traded, above 0.")
        if self.positions is not None and self.equity is None:
            raise InputError("--positions needs --equity, the money in the account.")


@dataclass(frozen=True, eq=False)
class OrderList:
    """The coming session's orders."""

    name: str  # The study's name.
    equity: float | None  # The money in the account.
    rows: list[_Row]  # A dict for each order, and one for each symbol that has no market order.
    withheld: list[str]  # The symbols that get no order because their data is incomplete.

    @cached_property
    def frame(self) -> "pd.DataFrame":
        """The rows as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=list(COLUMNS))

    @property
    def document(self) -> dict[str, Any]:
        """What `wfo orders --json` prints."""
        heading = {"format_version": FORMAT_VERSION, "name": self.name, "equity": self.equity}
        return heading | {"withheld": self.withheld, "orders": self.rows}

    def csv(self) -> str:
        """The rows as CSV text."""
        text = io.StringIO()
        writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in self.rows)
        return text.getvalue()


def orders_of_study(request: Request, funds: Funds, as_of: date | None) -> OrderList:
    """It adds nothing to the study's history, so the next night still reports whatever has changed."""

    def attempt(verify: bool) -> Result:
        job, holdout = request.job(verify), request.study.validation.holdout_from
        if holdout and job.calendar[-1].item() < holdout <= (as_of or date.today()):
            raise StudyError(
                f"The sessions from validation.holdout_from = {holdout} on are hidden or missing, so the orders "
                "would be for a day that has passed. Take the look with `wfo holdout` first."
            )
        if job.splitter.paths:
            raise StudyError(
                'validation.scheme = "cpcv" has many paths, so no one position. Use rolling folds.'
            )
        result = run_job(request, job, request.varied_jobs(verify))
        previous = History(request.store, request.study.name).latest()
        run = describe_run(job, result, previous, now(), as_of)
        return without(result, withheld(job, run | {"lost": lost_spans(job, previous, run)}, as_of))

    return order_list(retry_on_cache_loss(attempt), funds)


def order_list(result: Result, funds: Funds) -> OrderList:
    traded = [leg.symbol for legs in result.coming.values() for leg in legs]
    if problem := misspelling(funds.positions or {}, traded):
        raise InputError(f"The positions have {problem}")
    # A symbol may be a leg of several instruments. Whatever differs from their sum goes to the first.
    surplus, rows = Counter[str](), list[_Row]()
    if funds.positions is not None:
        surplus.update(funds.positions)
        for leg in (leg for legs in result.coming.values() for leg in legs):
            surplus[leg.symbol] -= _quantity(leg, leg.held, funds)  # type: ignore[assignment]
    for name, legs in result.coming.items():
        own = result.next[name]
        for leg in legs:
            dated = {"symbol": leg.symbol, "session": own["session"], "as_of": own["as_of"]}
            if own["target"] is None:
                rows.append(dated | {"note": f"Withheld: {REASONS[own.get('withheld', 'unfinished')]}."})
            else:
                rows += (dated | row for row in _rows(leg, surplus.pop(leg.symbol, 0), funds))
    for symbol, quantity in (funds.positions or {}).items():
        if quantity and symbol not in traded:
            rows.append({"symbol": symbol, "held": quantity, "note": "Not in the study, so left alone."})
    unknown = [name for name, own in result.next.items() if own["target"] is None]
    return OrderList(
        result.summary["name"], funds.equity, [dict.fromkeys(COLUMNS) | row for row in rows], unknown
    )


def _rows(leg: Coming, surplus: float, funds: Funds) -> Iterator[_Row]:
    """First the position and any market order, then the orders that rest, sized from that position."""
    held, hold = _quantity(leg, leg.held, funds) + surplus, _quantity(leg, leg.units, funds)
    at_market = [order for order in leg.orders if order.type == "market"]
    position = {"close": leg.close, "flat_at_close": leg.flat_at_close}
    position |= {"held": held, "hold": hold} if funds.equity else {}
    units = leg.capped(leg.units, funds.equity)
    are_old = all(leg.exits[name] == getattr(leg, name) for name in ("stop_loss", "take_profit"))
    levels = _levels(leg, leg.exits, leg.held if are_old else leg.units)
    row = position | {"weight": units * (leg.close or 0.0), **levels}
    if change := hold - held if funds.equity else units - leg.capped(leg.held):
        row |= _trade(change, funds) | {
            "type": "market",
            "purpose": at_market[-1].purpose if at_market else "difference",
        }
    yield row | _too_dear(leg.units, hold, funds)
    for order in leg.orders:
        if order.price is not None:
            yield position | _resting(leg, order, hold, funds)


def _resting(leg: Coming, order: Order, hold: float, funds: Funds) -> _Row:
    assert order.price is not None
    units = order.units + leg.units * (order.purpose == "add")
    after, buys = _quantity(leg, units, funds), units > leg.units
    return {
        "weight": leg.capped(units, funds.equity) * order.price,
        **_trade(after - hold if funds.equity else units - leg.units, funds),
        "action": "buy" if buys else "sell",
        "type": order.type,
        "price": _on_tick(leg, order.price, up=buys == (order.type == "stop")),
        "purpose": order.purpose,
        **_levels(leg, order._asdict(), units),
        **_too_dear(units, after, funds),
    }


def _quantity(leg: Coming, units: float, funds: Funds) -> float:
    """Rounded towards zero, as in the account."""
    if not (units and funds.equity):
        return 0.0
    lot, wanted = funds.lot or leg.lot, abs(leg.capped(units, funds.equity)) * funds.equity / leg.multiplier
    return _tidy(math.copysign(math.floor(wanted / lot * (1 + 1e-12)) * lot, units))


def _trade(change: float, funds: Funds) -> _Row:
    return {
        "action": "buy" if change > 0 else "sell",
        "quantity": _tidy(abs(change)) if funds.equity else None,
    }


def _levels(leg: Coming, exits: Mapping[str, Any], units: float) -> _Row:
    return {
        "stop_loss": _on_tick(leg, exits["stop_loss"], up=units < 0),
        "take_profit": _on_tick(leg, exits["take_profit"], up=units > 0),
        "exit_after_bars": exits["exit_after_bars"],
    }


def _too_dear(units: float, quantity: float, funds: Funds) -> _Row:
    is_too_dear = funds.equity and units and not quantity
    return {"note": "Less than one lot. For fractions, give --lot."} if is_too_dear else {}


def _on_tick(leg: Coming, price: float | None, up: bool) -> float | None:
    """The first price that can be traded at or beyond it."""
    if price is None or not leg.tick:
        return price and _tidy(price)
    return _tidy((math.ceil if up else math.floor)(round(price / leg.tick, 6)) * leg.tick)


def _tidy(number: float) -> float:
    return float(f"{number:.12g}") + 0.0


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return f"{value:.12g}" if isinstance(value, float) else value

"""The one account that several instruments share: one cash balance, one equity, and interest paid once.

An order is sized on the equity at the last close plus what its own instrument has made since. So within a session
the instruments do not wait for one another, and a pass over sessions needs only their orders and closes.
Every cell of a book has its own account, and they are kept side by side so that marking them is vectorised.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Ints
from wfo_dist.jit import inline, kernel, lean_kernel, tuple_setitem
from wfo_dist.simulation.account import FILLS, HELD, RUINS
from wfo_dist.simulation.costs import LONG, SHORT
from wfo_dist.simulation.fills import (
    DUST,
    LONG_FUNDED,
    LOW,
    RESIZE,
    SHORT_FUNDED,
    SIGNAL,
    FillLog,
    FillTerms,
    PerLeg,
    carry,
    differ,
    fill_order,
    funding_due,
    interest_on,
    is_in_range,
    is_sized,
    open_log,
    prices_at,
    read_order,
    rescaling,
    scaled,
    trade,
    worth,
)
from wfo_dist.simulation.market import BORROW, FIXED_SLIP, LOT, MIN_FEE, UNIT_FEE
from wfo_dist.simulation.order_book import OrderBook
from wfo_dist.simulation.places import admit
from wfo_dist.simulation.shares import AccountPlan
from wfo_dist.simulation.turns import TURN, write_turn

FEWEST_FOR_VOLATILITY = 20  # Sessions with a position, before `target_volatility` has a value
_U = np.uint64
_ABSENT, _NO_EDGES = np.empty((0, 0)), np.empty(0, np.int64)


class SharedPass(NamedTuple):
    """What a pass over the sessions is asked for, and what it finds. An array that is not wanted is empty."""

    members: Ints  # The instruments that take part
    skipped: Bools  # By order: `max_positions` left no place for it
    holdings: Ints  # [instrument, cell]: under `max_positions`, the number of what is held at the end
    group: Ints  # Of each instrument
    shares: Floats  # [session, group]
    scales: Floats  # [cell, session]: what `target_volatility` multiplies every weight by
    limited: int  # The sessions on which `max_leverage` held a cell's scale down
    max_leverage: float
    band: float
    start: int
    is_real: bool  # A ruin is final
    edges: Ints  # Ascending sessions, then one beyond them all
    counted: Bools  # [instrument, edge]: a position that is stuck in a halted instrument is not carried in
    returns: Floats  # [cell, session]
    tallies: Floats  # [cell, edge]: the fills and ruins before it, and the positions carried over it
    gross: Floats  # [cell, session]: the positions' largest values in the session, added up, over equity
    filled: (
        Floats  # By order: each leg's units and the cash it brought, over the last equity; then 1 for a fill
    )
    turns: Array  # By order, of dtype TURN. Kept whenever `filled` is
    log: FillLog  # Its bars are rows of the book
    interest: Floats  # By cell: all that the cash has earned, where a log is kept
    too_dear: Ints  # By instrument: the orders that could not afford one lot


class _Accounts(NamedTuple):
    """By cell, unless they say otherwise."""

    units: Floats  # [instrument, leg, cell]
    marks: Floats  # [leg, instrument]: the latest closes
    next_row: Ints  # By instrument
    last_share: Floats  # By instrument: at its previous bar
    cash: Floats
    equity: Floats  # At the last close
    scale: Floats  # What the money has been multiplied by, to keep it in range
    value: Floats  # Of the positions marked so far in this session
    fees: Floats  # For borrowing them
    largest: Floats  # Of the values that one instrument's position has had in this session
    fills: Floats
    ruins: Floats
    returns: Floats  # Of this session


def run_shared(
    plan: AccountPlan,
    book: OrderBook,
    edges: Ints = _NO_EDGES,
    *,
    members: Ints | None = None,
    start: int = 0,
    is_real: bool = False,
    with_parts: bool = False,
    with_log: bool = False,
) -> SharedPass:
    """Trade each cell of the book in one account, from equity 1 at session `start`.

    After a ruin a candidate starts again with equity 1, and takes up each position at its next order or resize.
    The bits of a cell's returns depend on no other cell and on no later session.
    """
    settings, (instruments, legs, _), rows = plan.settings, book.costs.shape, len(book.orders.tags)
    members = np.arange(instruments) if members is None else np.asarray(members, np.int64)
    shape, (group, shares) = (book.cells, len(plan.calendar)), plan.shares(members)
    skipped, holdings = np.empty(0, bool), np.zeros((instruments, book.cells), np.int64)
    if settings.max_positions:
        skipped, holdings = admit(book.orders, book.order_bounds, members, book.cells, settings.max_positions)
    asked = SharedPass(
        members=members,
        skipped=skipped,
        holdings=holdings,
        group=group,
        shares=shares,
        scales=_ABSENT,
        limited=0,
        max_leverage=float(settings.max_leverage),
        band=float(settings.band),
        start=int(start),
        is_real=False,
        edges=np.append(edges, np.iinfo(np.int64).max),
        counted=np.ascontiguousarray(plan.counted.take(edges, axis=1, mode="clip")),
        returns=np.zeros(shape),
        tallies=np.zeros((book.cells, len(edges), 3)),
        gross=_ABSENT,
        filled=_ABSENT,
        turns=np.empty(0, TURN),
        log=open_log(0),
        interest=np.zeros(book.cells),
        too_dear=np.zeros(instruments, np.int64),
    )
    if settings.target_volatility:
        unscaled, in_fractions = asked._replace(gross=np.zeros(shape)), book.costs.copy()
        in_fractions[..., [LOT, MIN_FEE]] = 0
        _run(book._replace(costs=in_fractions), unscaled)
        wanted = settings.target_volatility / plan.sessions_per_year**0.5
        scales, limited = volatility_scales(
            unscaled.returns, unscaled.gross, settings.volatility_bars, wanted, asked.max_leverage
        )
        asked = asked._replace(scales=scales, limited=limited, returns=np.zeros(shape))
    asked = asked._replace(
        is_real=is_real,
        interest=np.zeros(book.cells),
        filled=np.empty((rows, legs + 2)) if with_parts else _ABSENT,
        turns=np.zeros(rows * with_parts, TURN),
        log=open_log(2 * legs * rows + 1 if with_log else 0),
    )
    _run(book, asked)
    return asked


def parts_of(book: OrderBook, done: SharedPass) -> Iterator[tuple[Floats, Floats]]:
    """Each member's part of the `returns[cell, session]` beyond the interest, and of the tallies.

    The pass must have been run `with_parts`. Outside a ruin, the parts add up to the excess return. Each is
    overwritten by the next.
    """
    growth = np.ascontiguousarray(1 + done.returns.T)
    dilution, parts = np.divide(1, growth, out=growth, where=growth > 0), np.empty(growth.shape)
    for instrument in done.members.tolist():
        tallies = np.zeros(done.tallies.shape)
        _parts(book, done, instrument, dilution, (0.0,) * book.costs.shape[1], parts, tallies)
        yield parts.T, tallies


def _run(book: OrderBook, asked: SharedPass) -> None:
    instruments, legs, _ = book.costs.shape
    accounts = _Accounts(
        np.zeros((instruments, legs, book.cells)),
        np.zeros((legs, instruments)),
        book.order_bounds[:-1].copy(),
        np.zeros(instruments),
        *np.ones((3, book.cells)),
        *np.zeros((6, book.cells)),
    )
    uses = asked.log.rows, asked.scales, asked.gross, book.orders.numbers[:1, LOW:]
    extras = any(each.size for each in uses) or book.costs[..., [UNIT_FEE, FIXED_SLIP, MIN_FEE, LOT]].any()
    _run_sessions(book, asked, accounts, (0.0,) * legs, bool(extras))


@lean_kernel
def _run_sessions(
    book: OrderBook, asked: SharedPass, accounts: _Accounts, flat: PerLeg, extras: bool
) -> None:
    sessions, edge = asked.returns.shape[1], 0
    for session in range(asked.start, sessions):
        edge = _tally(asked, accounts, edge, session)
        for member in asked.members:
            if session >= book.first[member]:
                row = book.close_bounds[member] + session - book.first[member]
                has_bar = row < book.close_bounds[member + 1] and not np.isnan(book.closes[_U(row), 0])
                if has_bar:
                    if extras:
                        _fill_orders(book, asked, accounts, True, _U(member), session, flat)
                    else:
                        _fill_orders(book, asked, accounts, False, _U(member), session, flat)
                    for leg in range(len(flat)):
                        accounts.marks[leg, _U(member)] = book.closes[_U(row), leg]
                    if len(book.funding):
                        _pay_funding(book.funding[_U(row)], accounts.units[_U(member)], 1.0, accounts.cash)
                _mark(book, asked, accounts, _U(member), session, has_bar, flat)
        _close_session(book, asked, accounts, _U(session))
        if asked.is_real and accounts.ruins[0]:
            break
    _tally(asked, accounts, edge, sessions)


@inline
def _fill_orders(
    book: OrderBook,
    asked: SharedPass,
    accounts: _Accounts,
    extras: bool,
    member: Any,
    session: int,
    flat: PerLeg,
) -> None:
    """One instrument's orders of the session, for every cell. `extras` is as in `FillTerms`."""
    share = asked.shares[_U(session), _U(asked.group[member])]
    shrank, accounts.last_share[member] = share < accounts.last_share[member], share
    row, end, tags = _U(accounts.next_row[member]), _U(book.order_bounds[member + _U(1)]), book.orders.tags
    held, costs, marks = accounts.units[member], book.costs[member], prices_at(accounts.marks, member, flat)
    cell, cash = _U(book.cells), 0.0
    while row < end and tags[row].when == session:
        if len(asked.skipped) and asked.skipped[row]:
            row += _U(1)
            continue
        tag, entry = tags[row], (asked.log, int(np.int64(row)))
        was = prices_at(held, _U(tag.cell), flat)
        if tag.cell != cell:  # The other instruments count as cash, at their last closes.
            cell = _U(tag.cell)
            cash = accounts.equity[cell] - worth(0.0, was, marks)
        quote, amounts, most = read_order(book.orders, extras, row, flat)
        if extras and len(asked.scales) and is_sized(tag):
            amounts = _levered(amounts, quote.prices, asked.scales[cell, _U(session)], asked.max_leverage)
        amounts = scaled(amounts, share if is_sized(tag) else 1.0)
        terms = FillTerms(costs, asked.band, accounts.scale[cell], shrank, extras)
        # The close charges the whole session's funding on what is then held. Each fill corrects that for the past.
        free = cash - _funded(book, row, was) if extras else cash
        after, units, solvent = fill_order(terms, tag, quote, amounts, most, free, was, entry)
        if (
            not solvent
        ):  # It has lost all the equity by itself. The close will show whether the others make up.
            after, units = trade(terms, quote, free, was, flat, entry, SIGNAL if tag.legs else RESIZE), flat
        if len(asked.turns):
            turn = asked.turns[row]
            turn.session, turn.cell = session, cell
            write_turn(turn, quote.prices, (free, was), (after, units), accounts.equity[cell])
        after = after + _funded(book, row, units) if extras else after

        accounts.cash[cell] += after - cash
        is_fill = differ(units, was) & (tag.legs != 0)
        accounts.fills[cell] += is_fill
        for leg in range(len(flat)):
            held[leg, cell] = units[leg]
        if extras and len(asked.gross):
            accounts.largest[cell] = max(accounts.largest[cell], _gross(was, quote.prices))
        if len(asked.filled):
            for leg in range(len(flat)):
                asked.filled[row, leg] = units[leg] / accounts.equity[cell]
            asked.filled[row, len(flat)] = (after - cash) / accounts.equity[cell]
            asked.filled[row, len(flat) + 1] = is_fill
        if extras and costs[0, LOT] and solvent and is_sized(tag):
            asked.too_dear[member] += _bought_none(tag, amounts, most, units)
        cash, row = after, row + _U(1)
    accounts.next_row[member] = row


@inline
def _funded(book: OrderBook, row: Any, units: PerLeg) -> float:
    """What these units would have paid in an order's session, before its bar."""
    numbers, due = book.orders.numbers, 0.0
    for leg in range(len(units) if len(book.funding) else 0):
        due += funding_due(units[leg], numbers[row, LONG_FUNDED, leg], numbers[row, SHORT_FUNDED, leg])
    return due


@inline
def _pay_funding(funding: Floats, held: Floats, factor: float, money: Floats) -> None:
    """Charge each cell for a session's `funding[long or short, leg]` on `held[leg, cell]`."""
    for leg in range(len(held)):
        for cell in range(len(money)):
            money[cell] -= factor * funding_due(held[leg, cell], funding[LONG, leg], funding[SHORT, leg])


@inline
def _mark(
    book: OrderBook,
    asked: SharedPass,
    accounts: _Accounts,
    member: Any,
    session: int,
    has_bar: bool,
    flat: PerLeg,
) -> None:
    """Add one instrument's positions to the session's totals. No fee is due on a session without a bar."""
    held, costs, marks = accounts.units[member], book.costs[member], prices_at(accounts.marks, member, flat)
    for leg in range(len(flat)):
        units = held[leg]
        for cell in range(len(units)):
            accounts.value[cell] += units[cell] * marks[leg]
        if has_bar and costs[leg, BORROW]:
            for cell in range(len(units)):
                accounts.fees[cell] -= carry(costs, leg, units[cell] * marks[leg], 0.0)
    for cell in range(len(asked.gross)):
        largest = max(accounts.largest[cell], _gross(prices_at(held, cell, flat), marks))
        asked.gross[cell, _U(session)] += largest / accounts.equity[cell]
        accounts.largest[cell] = 0.0


@inline
def _close_session(book: OrderBook, asked: SharedPass, accounts: _Accounts, session: Any) -> None:
    """Pay the interest and write the returns. Each loop is short, so that it is vectorised."""
    cash, equity, value, fees, returns = (
        accounts.cash,
        accounts.equity,
        accounts.value,
        accounts.fees,
        accounts.returns,
    )
    if len(book.interest):
        rate = book.interest[session]
        for cell in range(len(cash)):
            earned = rate * (cash[cell] + (1 - book.financed) * value[cell])  # Futures are not paid for.
            cash[cell], asked.interest[cell] = cash[cell] + earned, asked.interest[cell] + earned
    for cell in range(len(cash)):
        cash[cell], fees[cell] = cash[cell] - fees[cell], 0.0
    is_usual = True
    for cell in range(len(cash)):
        closing = cash[cell] + value[cell]
        returns[cell], equity[cell], value[cell] = closing / equity[cell] - 1, closing, 0.0
    for cell in range(len(cash)):
        is_usual &= (returns[cell] > DUST - 1) & is_in_range(equity[cell])
    if not is_usual:
        _restart_or_rescale(asked, accounts)
    for cell in range(len(cash)):
        asked.returns[cell, session] = returns[cell]


@inline
def _restart_or_rescale(asked: SharedPass, accounts: _Accounts) -> None:
    for cell in range(len(accounts.cash)):
        factor = rescaling(accounts.equity[cell])
        if not accounts.returns[cell] > DUST - 1:
            accounts.returns[cell], accounts.ruins[cell] = -1.0, accounts.ruins[cell] + 1
            accounts.cash[cell] = accounts.equity[cell] = accounts.scale[cell] = 1.0
            _scale_units(accounts.units, cell, 0.0)
        elif factor != 1 and not len(asked.log.rows):
            for money in (accounts.cash, accounts.equity, accounts.scale):
                money[cell] *= factor
            _scale_units(accounts.units, cell, factor)


@inline
def _tally(asked: SharedPass, accounts: _Accounts, edge: int, session: int) -> int:
    """Record the state at every edge up to `session`. Returns the next edge."""
    while asked.edges[edge] <= session:
        for cell in range(len(accounts.cash)):
            tally = asked.tallies[cell, edge]
            tally[FILLS], tally[HELD], tally[RUINS] = accounts.fills[cell], 0, accounts.ruins[cell]
            for member in asked.members:
                tally[HELD] += _is_held(accounts.units[member], cell) & asked.counted[member, edge]
        edge += 1
    return edge


@inline
def _is_held(units: Floats, cell: int) -> bool:
    held = False
    for leg in range(len(units)):
        held |= units[leg, cell] != 0
    return held


@inline
def _scale_units(units: Floats, cell: int, factor: float) -> None:
    for member in range(len(units)):
        for leg in range(units.shape[1]):
            units[member, leg, cell] *= factor


@inline
def _gross(units: PerLeg, prices: PerLeg) -> float:
    total = 0.0
    for leg in range(len(units)):
        total += abs(units[leg] * prices[leg])
    return total


@inline
def _levered(per_equity: PerLeg, prices: PerLeg, scale: float, most: float) -> PerLeg:
    """Scaled by as much as leaves the legs' values together within `most` times equity."""
    gross = _gross(per_equity, prices)
    return scaled(per_equity, most / gross if gross * scale > most else scale)


@inline
def _bought_none(tag: Any, amounts: PerLeg, most: PerLeg, units: PerLeg) -> bool:
    none = False
    for leg in range(len(units)):
        none |= (tag.legs >> leg & 1 == 1) & (amounts[leg] != 0) & (most[leg] != 0) & (units[leg] == 0)
    return none


@kernel
def volatility_scales(
    returns: Floats, gross: Floats, window: int, volatility: float, most: float
) -> tuple[Floats, int]:
    """By [cell, session]: what gives the unscaled account that `volatility` a session, within `most` leverage.

    It is judged on the last `window` earlier sessions with a position, since a flat spell shows no risk.
    Also returns how often the leverage was the limit.
    """
    limited = 0
    scales = np.zeros((len(returns), returns.shape[1] + 1))  # The last is for the coming session.
    seen, sizes = np.empty(returns.shape[1]), np.empty(returns.shape[1])
    for cell in range(len(returns)):
        count, total, squares, peak, scale = 0, 0.0, 0.0, 0.0, 0.0
        for session in range(returns.shape[1]):
            scales[cell, session] = scale
            if not gross[cell, session]:
                continue
            seen[count], sizes[count] = returns[cell, session], gross[cell, session]
            total, squares, peak = total + seen[count], squares + seen[count] ** 2, max(peak, sizes[count])
            count += 1
            dropped, length = count - window - 1, min(count, window)
            if dropped >= 0:
                total, squares = total - seen[dropped], squares - seen[dropped] ** 2
                if sizes[dropped] == peak:
                    peak = 0.0
                    for kept in range(dropped + 1, count):
                        peak = max(peak, sizes[kept])
            if length >= min(FEWEST_FOR_VOLATILITY, window):
                variance = max(squares - total * total / length, 0.0) / (length - 1)
                scale = min(volatility / np.sqrt(variance), most / peak)
                limited += scale == most / peak
        scales[cell, -1] = scale
    return scales, limited


@kernel
def _parts(
    book: OrderBook,
    done: SharedPass,
    member: int,
    dilution: Floats,
    flat: PerLeg,
    parts: Floats,
    tallies: Floats,
) -> None:
    """`parts` and `dilution` are by [session, cell]. Units are over the last equity, as `filled` has them."""
    held, fills, legs = np.zeros((len(flat), book.cells)), np.zeros(book.cells), len(flat)
    row, marks, edge, tags = book.order_bounds[member], flat, 0, book.orders.tags
    for session in range(len(parts) + 1):
        while done.edges[edge] <= session:
            for cell in range(book.cells):
                tallies[cell, edge, FILLS], tallies[cell, edge, HELD] = (
                    fills[cell],
                    _is_held(held, cell) & done.counted[member, edge],
                )
            edge += 1
        if session == len(parts):
            break
        # What it makes in a session earns that session's interest, and what it holds does not, unless it is futures.
        rate = interest_on(book.interest, session)
        part, growth = parts[session], 1 + rate
        for cell in range(len(part)):
            part[cell] = -growth * worth(0.0, prices_at(held, cell, flat), marks)
        while row < book.order_bounds[member + 1] and tags[_U(row)].when == session:
            if len(done.skipped) and done.skipped[row]:
                row += 1
                continue
            cell, filled = tags[_U(row)].cell, done.filled[_U(row)]
            for leg in range(legs):
                held[leg, cell] = filled[leg]
            part[cell], fills[cell], row = (
                part[cell] + growth * filled[legs],
                fills[cell] + filled[legs + 1],
                row + 1,
            )
        place = book.close_bounds[member] + session - book.first[member]
        has_bar = session >= book.first[member] and place < book.close_bounds[member + 1]
        has_bar = has_bar and not np.isnan(book.closes[place, 0])
        if has_bar and len(book.funding):
            _pay_funding(book.funding[place], held, growth, part)
        for leg in range(legs):
            marks = tuple_setitem(marks, leg, book.closes[place, leg] if has_bar else marks[leg])
            units, price, diluted = held[leg], marks[leg], dilution[session]
            if has_bar and book.costs[member, leg, BORROW]:
                for cell in range(len(part)):
                    part[cell] += carry(book.costs[member], leg, units[cell] * price, 0.0)
            price *= 1 + rate * (1 - book.financed)
            for cell in range(len(part)):
                part[cell], units[cell] = part[cell] + units[cell] * price, units[cell] * diluted[cell]

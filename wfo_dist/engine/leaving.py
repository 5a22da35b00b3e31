"""Leaving a universe: by a sale, or by a delisting, which no order can avoid."""

from dataclasses import replace

import numpy as np

from wfo_dist.arrays import Array, Bools, Days, Ints
from wfo_dist.data.entry import Entry
from wfo_dist.data.instrument import Instrument
from wfo_dist.simulation.fills import CARRY
from wfo_dist.simulation.record import COST, REASON, Record
from wfo_dist.validation.presence import warm_from


def delisted_on(entry: Entry) -> np.datetime64 | None:
    """The end date, if a delisting return goes with it and there is a price by then to apply it to."""
    if entry.membership and entry.delisting_return is not None:
        end = entry.membership[-1][1]
        return end if entry.sessions[0] <= end else None
    return None


def within_universe(entry: Entry, days: Days, own: Ints, live: Bools, warmup: int) -> tuple[Bools, Bools]:
    """The sessions on which a member is live, and those on which its orders may leave it with a position.

    It is live on the session that pays for its leaving. That is never before the end date, since only later
    data could tell that an earlier session was the last.
    """
    listed, sold, paying = np.zeros(len(days), bool), np.zeros(len(days), bool), []
    delisted = delisted_on(entry)
    priced = own if delisted is None else own[entry.sessions <= delisted]
    for joined, left in entry.membership or ():
        listed |= (days >= joined) & (days <= left)
        due = int(np.searchsorted(days, left))
        if delisted is not None and left == delisted:
            paying.append(due)
        elif entry.sessions[0] <= left:
            sold |= days == left
            paying += priced[priced >= due][:1].tolist()
    live, warm = live & listed, warm_from(own, warmup) if len(own) >= warmup else len(days)
    live[[session for session in paying if warm <= session < len(days) - 1]] = True
    return live, listed & ~sold


def with_final_bar(instrument: Instrument, session: np.datetime64, delisting_return: float) -> Instrument:
    """One more bar, on which the only price is the delisted one."""
    price = instrument.columns["close"][-1] * (1 + delisting_return)
    final = dict.fromkeys(("open", "high", "low", "close"), price)
    return replace(
        instrument,
        time=np.append(instrument.time, instrument.time[-1] + (session - instrument.session[-1])),
        session=np.append(instrument.session, session),
        columns={
            name: np.append(values, final.get(name, 0.0)) for name, values in instrument.columns.items()
        },
        fill_open=np.append(instrument.fill_open, price),
    )


def without_last_order(by_bar: Array) -> Array:
    """A copy in which the last two bars repeat the one before, so that nothing is ordered for the final bar."""
    held = by_bar.copy()
    held[..., -2:] = by_bar[..., -3:-2] if by_bar.shape[-1] > 2 else 0
    return held


def carried_to_last_close(record: Record, closes: Array) -> Record:
    """Put the final bar's move in the carry row, so that the fills add up at the last close that the data has."""
    last, final = closes[-2:]
    fills, cost = record.fills, record.position[0] * (last - final)
    if len(fills) and fills[-1, REASON] == CARRY:
        fills, cost = fills[:-1], cost + fills[-1, COST]
    carry = [len(closes) - 1, 0, 0.0, last, cost, CARRY, record.position[0]]
    return replace(record, fills=np.vstack([fills, carry]))

"""Bars with the same moves in a random order, in which no rule can have an edge."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.data.instrument import Instrument

_PRICES = ("open", "high", "low", "close")


def shuffle_sessions(
    instruments: Sequence[Instrument], rng: np.random.Generator, keep_drift: bool = True
) -> list[Instrument]:
    """Give each bar the move of a bar from another session, and chain the prices anew.

    A move is a bar's open, high, low and close relative to the close before, with its volume. Each is used
    once, so the first and last closes stay, unless `keep_drift` is off: then the mean return is made 0. Times
    and all other columns stay in place. An intraday bar takes a move from the same place in another session,
    each bar from a different one, so that no pattern within the day survives.

    All instruments take their moves from the same times, where they have bars at both, and so stay
    correlated. Volatility does not cluster in the result. Masters (2018), "Testing and tuning market trading
    systems".
    """
    daily = all((each.session[1:] > each.session[:-1]).all() for each in instruments)
    stamps = [each.session if daily else each.time for each in instruments]
    times, firsts = np.unique(np.concatenate(stamps), return_index=True)
    sessions = np.maximum.accumulate(np.concatenate([each.session for each in instruments])[firsts])
    source = common_sources(sessions, rng)
    orders = (
        source[1:] - 1 if len(own) == len(times) else own_order(np.searchsorted(times, own), source, rng)
        for own in stamps
    )
    return [rechained(each, order, keep_drift) for each, order in zip(instruments, orders, strict=True)]


def common_sources(sessions: Array, rng: np.random.Generator) -> Ints:
    """For each of a market's bars, given their sessions: the bar at the same place in a session whose move it takes."""
    bars = np.arange(len(sessions))
    place_in_session = bars - np.maximum.accumulate(bars * np.append(True, sessions[1:] != sessions[:-1]))
    place_in_session[0] = -1  # The first bar has no move.
    if place_in_session.max() < 2**15:  # NumPy sorts these in linear time.
        place_in_session = place_in_session.astype(np.int16)
    drawn = rng.permutation(len(sessions))
    source = np.empty(len(sessions), np.int64)
    drawn_by_place = drawn[np.argsort(place_in_session[drawn], kind="stable")]
    source[np.argsort(place_in_session, kind="stable")] = drawn_by_place
    return source


def own_order(places: Ints, source: Ints, rng: np.random.Generator) -> Ints:
    """Whose move each bar after the first takes: the common source if it has a bar then, else a spare."""
    move_at = np.full(len(source), -1)
    move_at[places[1:]] = np.arange(len(places) - 1)
    order = move_at[source[places[1:]]]
    unused = np.ones(len(order), bool)
    unused[order[order >= 0]] = False
    order[order < 0] = rng.permutation(np.flatnonzero(unused))
    return order


def rechained(instrument: Instrument, order: Ints, keep_drift: bool) -> Instrument:
    if len(instrument) < 2:
        return instrument
    columns, bars = dict(instrument.columns), np.append(0, order + 1)
    close, gap = columns["close"], columns.get("roll_gap", np.zeros(len(instrument)))
    before = close[:-1] + gap[1:]
    # Back-adjusted futures reach zero, where only differences have a meaning.
    in_ratios = close.min() > 0 and before.min() > 0
    if in_ratios:
        drift = 1.0 if keep_drift else (close[1:] / before).mean()
        chained = close[0] * np.cumprod(np.append(1.0, (close[1:] / close[:-1])[order] / drift))
    else:
        drift = 0.0 if keep_drift else (close[1:] - before).mean()
        chained = close[0] + np.cumsum(np.append(0.0, np.diff(close)[order] - drift))

    def moved(prices: Floats) -> Floats:
        return _frozen(chained * (prices / close)[bars] if in_ratios else chained + (prices - close)[bars])

    columns |= {name: moved(columns[name]) for name in _PRICES if name in columns}
    if "volume" in columns:
        columns["volume"] = _frozen(columns["volume"][bars])
    if "roll_gap" in columns:
        scale = np.append(1.0, chained[:-1] / close[order]) if in_ratios else 1.0
        columns["roll_gap"] = _frozen(gap[bars] * scale)
    legs = tuple(rechained(leg, order, keep_drift) for leg in instrument.legs)
    return replace(instrument, columns=columns, fill_open=moved(instrument.fill_open), legs=legs)


def _frozen(values: Array) -> Array:
    values.flags.writeable = False
    return values

"""An outcome as the tables and documents that users keep."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Array, Days, Floats
from wfo_dist.arrow import column, taken
from wfo_dist.job import Job
from wfo_dist.results import round_trips
from wfo_dist.results.coming import Coming
from wfo_dist.results.outcome import Outcome
from wfo_dist.simulation import record
from wfo_dist.simulation.fills import REASONS
from wfo_dist.study.axes import Interval
from wfo_dist.validation.split import Choice

FORMAT_VERSION = 1
_INSTRUMENTS_AT_ONCE = 64  # Making a table takes several times its own memory.
# Those of next.json that say what to trade, and are null where that is withheld.
TRADING_FIELDS = ("target", "weight", "stop_loss", "take_profit", "exit_after_bars", "orders")


def rate_column(job: Job, sessions: Days) -> dict[str, Floats]:
    return {"risk_free": job.rates_on(sessions)} if job.has_dated_rates else {}


def oos_table(outcome: Outcome) -> pa.Table:
    columns = {"return": outcome.returns, "buy_and_hold": outcome.held, "turnover": outcome.turnover}
    columns |= {"instruments": outcome.counted.sum(axis=0)} | rate_column(outcome.job, outcome.sessions)
    net, gross = outcome.exposures
    return table({"session": outcome.sessions, **columns, "gross_exposure": gross, "net_exposure": net})


def folds_table(job: Job, outcome: Outcome) -> pa.Table:
    tested = {
        symbol: [choice for choice in choices if not choice.split.is_pending]
        for symbol, choices in outcome.selection.choices.items()
    }
    return _choices_table(job, tested)


def top_cells_table(job: Job, outcome: Outcome) -> pa.Table:
    """As the table of folds, with a row for each cell that was traded."""
    traded = {
        symbol: [choice for choice in choices if choice.is_traded]
        for symbol, choices in outcome.selection.choices.items()
    }
    ranks = [rank for own in traded.values() for choice in own for rank in range(1, len(choice.cells) + 1)]
    rows = _choices_table(
        job, {symbol: [one for choice in own for one in choice.singly()] for symbol, own in traded.items()}
    )
    kept = rows.select(["symbol", "fold", *job.axes, "train_score"])
    return kept.add_column(2, "top_rank", column(np.array(ranks, np.int64)))


def _choices_table(job: Job, tested: Mapping[str, Sequence[Choice]]) -> pa.Table:
    rows = list(chain.from_iterable(tested.values()))
    folds = [choice.split for choice in rows]

    edges = np.array([(*fold.training, *fold.testing) for fold in folds], np.int64).reshape(-1, 4)
    edges[:, 1::2] -= 1  # The dates shown are inclusive.
    dates = dict(
        zip(("train_start", "train_end", "test_start", "test_end"), job.calendar[edges.T], strict=True)
    )
    flat = np.array([choice.parameters is None for choice in rows], bool)
    parameters = {}
    for name, axis in job.axes.items():
        # Every value of the axis decides the type, so that it is the same whichever were chosen.
        kinds = [axis.low, axis.high] if isinstance(axis, Interval) else [*axis]
        values = [choice.parameters[name] if choice.parameters else kinds[0] for choice in rows]
        parameters[name] = column(np.array(values + kinds)[: len(rows)], missing=flat)
    scores = np.array([choice.train_score for choice in rows], float)
    symbols = taken(list(tested), np.repeat(np.arange(len(tested)), list(map(len, tested.values()))))
    if job.splitter.held_out:
        dates["held_out"] = np.array([job.splitter.held_out.get(fold.number, "") for fold in folds], str)
    return table(
        {
            "symbol": symbols,
            "fold": np.array([fold.number for fold in folds], np.int64),
            **dates,
            **parameters,
            "train_score": scores,
        }
    )


def surface_table(outcome: Outcome) -> pa.Table:
    surface = outcome.selection.surface()
    cells, folds = surface.cells, np.array(surface.folds, np.int64)
    copies, sizes = (len(folds), len(cells)) if surface.bounds is None else (1, np.diff(surface.bounds))
    parameters = {
        name: taken(values, np.tile(positions, copies))
        for name, values, positions in zip(cells.names, cells.values, cells.positions.T, strict=True)
    }
    scores = {"train_score": surface.scores.ravel(), "neighbourhood_score": surface.neighbourhood.ravel()}
    return table({"fold": np.repeat(folds, sizes), **parameters, **scores})


def trades_table(job: Job, outcome: Outcome) -> pa.Table:
    """For an instrument of several legs, `symbol` is the instrument and `leg` what was traded."""
    paths, places = len(outcome.shared), range(len(outcome.accounts))
    parts = [shared.parts[place] for place in places for shared in outcome.shared]
    owner, path = np.divmod(np.repeat(np.arange(len(parts)), [len(part.fills) for part in parts]), paths)

    def values(column: int) -> Floats:
        return np.concatenate([part.fills[:, column] for part in parts])

    columns = {  # Paths share the capital equally.
        "time": np.concatenate([part.times for part in parts]),
        "symbol": taken(list(outcome.plan.symbols), owner),
        "units": values(record.UNITS) / paths,
        "price": values(record.PRICE),
        "cost": values(record.COST) / paths,
        "reason": taken(REASONS, values(record.REASON)),
        "position": values(record.POSITION) / paths,
    }
    columns |= _leg_column(job, outcome, owner, values(record.LEG))
    return table(
        columns | ({"path": path} if job.splitter.paths and paths == len(job.splitter.paths) else {})
    )


def round_trips_table(job: Job, outcome: Outcome) -> pa.Table:
    """A row for each holding, or each leg's. With the interest, their profits add up to the account's."""
    paths, found, entries, exits, times = len(outcome.shared), [], [], [], []
    for place, by_path in enumerate(outcome.round_trips):
        for shared, own in zip(outcome.shared, by_path, strict=True):
            part, rows = shared.parts[place], own[:, [round_trips.ENTRY, round_trips.EXIT]].astype(int)
            found.append(own)
            entries.append(part.fills[rows[:, 0], record.PRICE])
            exits.append(part.fills.take(rows[:, 1], axis=0))
            times.append(part.times[rows])
    owner, path = np.divmod(np.repeat(np.arange(len(found)), list(map(len, found))), paths)
    trips, entry, last, time = map(np.concatenate, (found, entries, exits, times))
    is_open, units = trips[:, round_trips.EXIT] < 0, trips[:, round_trips.LARGEST]
    legs = _leg_column(job, outcome, owner, trips[:, round_trips.TRIP_LEG])
    has_no_fractions = np.full(len(trips), bool(legs) or job.study.data.adjustment == "difference")
    columns = {
        "symbol": taken(list(outcome.plan.symbols), owner),
        "entry_time": time[:, 0].copy(),
        "exit_time": column(time[:, 1].copy(), missing=is_open),
        "side": taken(("long", "short"), units < 0),
        "units": np.abs(units) / paths,
        "entry_price": entry,
        "exit_price": column(last[:, record.PRICE].copy(), missing=is_open),
        "reason": taken((*REASONS, "open"), np.where(is_open, len(REASONS), last[:, record.REASON])),
        "bars_held": trips[:, round_trips.BARS_HELD].astype(np.int64),
        "profit": trips[:, round_trips.PROFIT] / paths,
        "best_excursion": column(trips[:, round_trips.BEST].copy(), missing=has_no_fractions),
        "worst_excursion": column(trips[:, round_trips.WORST].copy(), missing=has_no_fractions),
    }
    return table(columns | legs | ({"path": path} if paths == len(job.splitter.paths) else {}))


def positions_table(job: Job, outcome: Outcome) -> pa.Table:
    """The weight at the close of whatever is held. Under several paths it is their mean."""
    places = np.arange(len(outcome.accounts))
    batches = np.array_split(places, -(-len(places) // _INSTRUMENTS_AT_ONCE))
    return pa.concat_tables([_positions(job, outcome, batch.tolist()) for batch in batches])


def _positions(job: Job, outcome: Outcome, places: list[int]) -> pa.Table:
    sessions, weights, owners, days = [], [], [], outcome.sessions.astype(np.int32)
    for place in places:
        each = [shared.weights(place)[:, outcome.first :] for shared in outcome.shared]
        held = np.mean(each, axis=0) if each[1:] else each[0]
        for leg, row in enumerate(held):
            is_held = row != 0
            sessions.append(days[is_held])
            weights.append(row[is_held])
            owners.append((place, leg))
    owner, legs = np.array(owners).T.repeat(list(map(len, weights)), axis=1)
    columns = {
        "session": column(np.concatenate(sessions), kind=pa.date32()),
        "symbol": taken(list(outcome.plan.symbols), owner),
        "weight": np.concatenate(weights),
    }
    return table(columns | _leg_column(job, outcome, owner, legs))


def _leg_column(job: Job, outcome: Outcome, owner: Array, leg: Array) -> dict[str, pa.Array]:
    """Empty unless the study has legs."""
    legs = [job.members[symbol].entry.legs for symbol in outcome.plan.symbols]
    if not any(legs):
        return {}
    return {
        "leg": taken([name for own in legs for name in own], np.cumsum([0, *map(len, legs)])[owner] + leg)
    }


def paths_table(outcome: Outcome) -> pa.Table:
    paths, sessions = outcome.path_returns.shape
    columns = {"path": np.repeat(np.arange(paths), sessions), "session": np.tile(outcome.sessions, paths)}
    return table(columns | {"return": outcome.path_returns.ravel()})


def next_document(job: Job, outcome: Outcome) -> dict[str, Any]:
    """By symbol. One that is not live has a target of 0, and one whose session is unfinished has none."""
    document = {}
    for symbol, member in job.members.items():
        choices, legs = outcome.selection.choices.get(symbol), member.entry.legs
        parameters = choices[-1].parameters if choices and member.live[-1] else None
        each = [_next_of_leg(own) for own in outcome.coming[symbol]]
        due = {
            name: {leg: own[name] for leg, own in zip(legs, each, strict=True)} for name in each[0] if legs
        }
        document[symbol] = {
            "parameters": parameters,
            **(dict.fromkeys(each[0]) if member.entry.unfinished else due or each[0]),
            "as_of": str(member.entry.sessions[-1]),
            "session": str(job.panel.coming),
            "format_version": FORMAT_VERSION,
        }
        if job.study.selection.top > 1:
            document[symbol]["top_cells"] = choices[-1].cells if choices and member.live[-1] else []
        if choices and choices[-1].scale != 1:
            document[symbol]["scale"] = choices[-1].scale
    return document


def _next_of_leg(coming: Coming) -> dict[str, Any]:
    """The levels are those of the position that is left once the market orders have filled."""
    close = coming.close or 0.0
    orders = [
        {
            "weight": coming.capped(order.units) * (close if order.price is None else order.price),
            **order._asdict(),
        }
        for order in coming.orders
    ]
    return {
        "target": coming.target,
        "weight": coming.capped(coming.units) * close,
        **coming.exits,
        "orders": [{name: value for name, value in order.items() if name != "units"} for order in orders],
    }


def table(columns: Mapping[str, Any]) -> pa.Table:
    arrays = [values if isinstance(values, pa.Array) else column(values) for values in columns.values()]
    metadata = {"wfo_dist.format_version": str(FORMAT_VERSION)}
    return pa.Table.from_arrays(arrays, names=list(columns), metadata=metadata)

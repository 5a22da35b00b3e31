"""A whole study: scores, a choice per fold, the out-of-sample accounts and their merged series."""

import math
from bisect import bisect_left
from typing import NamedTuple

from tests.plain.account import simulate
from tests.plain.choice import axes_of, cells_of, choose
from tests.plain.folds import folds_of, shifted
from tests.plain.market import bars_of, calendar_of
from tests.plain.objectives import OBJECTIVES, mean

EXITS = ("stop_loss", "take_profit")


class Outcome(NamedTuple):
    oos: dict
    folds: list
    accounts: dict


def orders_of(rule, frame, cell, execution):
    """What each bar acts on: the target of the bar before, and the cell's exits."""
    targets = rule(frame, **{name: value for name, value in cell.items() if name not in EXITS})
    exits = execution | cell
    return [(0.0 if math.isnan(target) else float(target), exits) for target in [0, *targets][:-1]]


class Member:
    """An instrument of the study, with the account of every cell."""

    def __init__(self, frame, calendar, study, rule, cells, per_year):
        self.bars = bars_of(frame, calendar)
        self.sessions = sorted({bar.session for bar in self.bars})
        warmup = study["validation"]["warmup"]
        self.warm_from = self.sessions[warmup] if warmup < len(self.sessions) else len(calendar)
        recent = {session + later for session in self.sessions for later in range(6)}
        self.live = {session for session in recent if session >= self.warm_from}
        execution = study["execution"]
        self.orders = {place: orders_of(rule, frame, cell, execution) for place, cell in cells.items()}
        self.records = {
            place: simulate(self.bars, orders, execution, per_year) for place, orders in self.orders.items()
        }

    def has_history(self, session, calendar, validation):
        train = validation["train"]
        if isinstance(train, int):
            return bisect_left(self.sessions, session) >= validation["warmup"] + train
        return self.warm_from < session and shifted(calendar[self.warm_from], (1, train)) <= calendar[session]

    def fills(self, place, window):
        record = self.records[place]
        first = max(window.start, self.warm_from)
        if first not in window or self.live.isdisjoint(window):
            return 0
        earlier = bisect_left(self.sessions, first)
        carried = earlier > 0 and record.holding[self.sessions[earlier - 1]]
        return carried + sum(record.fill_counts.get(session, 0) for session in range(first, window.stop))


def mean_return(records, session):
    """Over the (member, record, first session) triples that have joined and are live."""
    returns = [
        record.returns.get(session, 0.0)
        for member, record, first in records
        if session >= first and session in member.live
    ]
    return mean(returns) if returns else 0.0


def train(members, window, study, axes, cells, per_year):
    """The cell that these instruments choose together, and its score."""
    selection = study.get("selection", {})
    objective = OBJECTIVES[selection.get("objective", "sharpe")]
    scores, fills = {}, {}
    for place in cells:
        records = [(member, member.records[place], member.warm_from) for member in members]
        ruined = any(at in window and at >= first for _, record, first in records for at in record.ruins)
        returns = [mean_return(records, session) for session in window]
        risk_free = study["execution"].get("risk_free", 0)
        scores[place] = None if ruined else objective(returns, per_year, risk_free)
        fills[place] = sum(member.fills(place, window) for member in members)
    winner = choose(scores, fills, axes, selection)
    return winner, scores.get(winner)


def walk_forward(study, frames, rule, per_year=252):
    """`rule(frame, **parameters)` gives the targets. Sessions are the dates of the frames' times."""
    calendar = calendar_of(frames)
    axes = axes_of(study["params"])
    cells = cells_of(axes, study.get("search", {}).get("where", "True"))
    folds = folds_of(calendar, study["validation"])
    members = {name: Member(frames[name], calendar, study, rule, cells, per_year) for name in sorted(frames)}
    portfolio = study.get("selection", {}).get("scope") == "portfolio"
    if portfolio:
        shared = [train(members.values(), fold.train, study, axes, cells, per_year) for fold in folds]

    rows, accounts, joined = [], {}, []
    for symbol, member in members.items():
        followed = {}
        for number, (window, test) in enumerate(folds):
            if portfolio and member.warm_from < test.stop:
                place, score = shared[number]
            elif not portfolio and member.has_history(test.start, calendar, study["validation"]):
                window = range(max(window.start, member.warm_from), window.stop)
                live = test.start in member.live
                place, score = train([member], window, study, axes, cells, per_year) if live else (None, None)
            else:
                continue
            followed |= {session: place for session in test if session >= member.warm_from}
            dates = (calendar[session] for session in (window[0], window[-1], test[0], test[-1]))
            rows.append(
                {"symbol": symbol, "fold": number}
                | dict(zip(("train_start", "train_end", "test_start", "test_end"), dates, strict=True))
                | cells.get(place, dict.fromkeys(axes))
                | {"train_score": score}
            )
        if followed:
            orders = [order_at(member, bar, followed) for bar in member.bars]
            accounts[symbol] = simulate(member.bars, orders, study["execution"], per_year, restart=False)
            joined.append((member, accounts[symbol], min(followed)))

    tested = range(folds[0].test.start, len(calendar))
    return Outcome({calendar[session]: mean_return(joined, session) for session in tested}, rows, accounts)


def order_at(member, bar, followed):
    if bar.session not in followed:
        return None
    place = followed[bar.session]
    return (0.0, {}) if place is None else member.orders[place][bar.number]

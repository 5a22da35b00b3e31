"""A whole study: scores, a choice per fold, and the out-of-sample account."""

from functools import cached_property
from typing import NamedTuple

from tests.plain.account import simulate
from tests.plain.choice import axes_of, cells_of, choose, neighbourhood_score
from tests.plain.costs import with_dated_rates, yearly_rate
from tests.plain.folds import folds_of
from tests.plain.market import calendar_of
from tests.plain.members import Member
from tests.plain.objectives import OBJECTIVES
from tests.plain.shared_account import share
from tests.plain.trades import TRADE_OBJECTIVES, trades_in

DATES = ("train_start", "train_end", "test_start", "test_end")


class Outcome(NamedTuple):
    """`surfaces` has, by fold, each chooser's own and neighbourhood score of every cell."""

    oos: dict
    folds: list
    accounts: dict
    surfaces: dict
    times: dict
    shared: object


def mean_orders(cells):
    """Each bar's mean target for each leg, under the rules that the cells share."""
    return [
        ([sum(sorted(leg)) / len(cells) for leg in zip(*(row for row, _ in bar), strict=True)], bar[0][1])
        for bar in zip(*cells, strict=True)
    ]


class WalkForward:
    """`rule(*legs, **parameters)` gives the targets. Sessions are the dates of the frames' times."""

    def __init__(self, study, frames, rule, per_year=252):
        self.calendar = calendar_of(frames.values())
        study = with_dated_rates(study, self.calendar)
        self.study, self.selection, self.per_year = study, study.get("selection", {}), per_year
        self.axes = axes_of(study["params"])
        self.cells = cells_of(self.axes, study.get("search", {}).get("where", "True"))
        groups = study.get("data", {}).get("legs") or {symbol: [symbol] for symbol in frames}
        self.members, self.surfaces, self.top = {}, {}, {}
        for symbol, names in sorted(groups.items()):
            member = Member(symbol, {name: frames[name] for name in names}, self.calendar, study, per_year)
            self.members[symbol] = member
            for place, cell in self.cells.items():
                member.try_cell(place, cell, rule)

    def share(self, taking_part, start=0, **options):
        """`taking_part` has each member's orders, and the sessions on which it counts."""
        return share(list(self.members.values()), taking_part, start, **options)

    @cached_property
    def portfolios(self):
        members = self.members.values()
        return {
            place: self.share(
                {member: (member.once_live(place), member.live) for member in members}, restart=True
            )
            for place in self.cells
        }

    def without_excluded(self, window):
        """The unbroken runs of a window's sessions that are neither excluded nor purged before a period that is."""
        validation, runs = self.study["validation"], []
        for session in window:
            ahead = self.calendar[session : session + validation.get("purge", 0) + 1]
            if not any(
                first <= day <= last for first, last in validation.get("exclude", ()) for day in ahead
            ):
                start = runs.pop().start if runs and runs[-1].stop == session else session
                runs.append(range(start, session + 1))
        return runs

    def train(self, number, window, member=None):
        """The cell that a member chooses, or else that all choose together, and its score."""
        name, least = self.selection.get("objective", "sharpe"), self.selection.get("min_trades", 0)
        scores, fills, spans = {}, {}, self.without_excluded(window)
        window = [session for span in spans for session in span]
        for place in self.cells:
            record = member.records[place] if member else self.portfolios[place]
            returns = [record.returns.get(session, 0.0) for session in window]
            risk_free = [yearly_rate(self.study["execution"], session) for session in window]
            counted = spans if least or name not in OBJECTIVES else []
            trades = [trade for span in counted for trade in self.trades(record, span, member)]
            if min(returns) <= -1:
                scores[place] = None
            elif name in OBJECTIVES:
                scores[place] = OBJECTIVES[name](returns, self.per_year, risk_free)
            else:
                scores[place] = name(returns, trades) if callable(name) else TRADE_OBJECTIVES[name](trades)
            fills[place] = sum(
                member.fills(place, span) if member else record.fills_within(span) for span in spans
            )
            fills[place] = fills[place] if len(trades) >= least else -1
        self.surfaces.setdefault(number, []).append(
            [(score, neighbourhood_score(place, scores, self.axes)) for place, score in scores.items()]
        )
        winner = choose(scores, fills, self.axes, self.selection)
        top = [winner]
        while top[-1] is not None and len(top) < self.selection.get("top", 1):
            top.append(choose(scores, fills, self.axes, self.selection, top))
        top = tuple(place for place in top if place is not None)
        for each in [member] if member else self.members.values():
            self.top[each.symbol, number] = top
            if len(top) > 1:
                each.orders[top] = mean_orders([each.orders[place] for place in top])
        return winner, scores.get(winner)

    def trades(self, record, window, member=None):
        """Their returns, in the order of their entries' sessions and then of the symbols."""
        if min(record.returns.get(session, 0.0) for session in window) <= -1:
            return []
        if member:
            rates = {at: yearly_rate(self.study["execution"], at) / self.per_year for at in record.returns}
            excess = {at: change - rates[at] for at, change in record.returns.items()}
            found = trades_in(window, record.orders, record.returns, lambda session: excess.get(session, 0.0))
        else:
            found = []
            for symbol, own in record.accounts.items():
                found += trades_in(
                    window, own.orders, record.returns, lambda at, s=symbol: record.made[s, at]
                )
        return [change for _, change in sorted(found, key=lambda trade: trade[0])]

    def choices(self, folds):
        """(symbol, fold number, training window, cell's place, score) for every fold that a symbol has joined."""
        for number, (window, test) in enumerate(folds):
            if self.selection.get("scope") == "portfolio":
                choice = self.train(number, window)
                for symbol, member in self.members.items():
                    if min(member.live, default=test.stop) < test.stop:
                        yield symbol, number, window, *choice
                continue
            for symbol, member in self.members.items():
                if member.has_history(test.start):
                    own = range(max(window.start, member.warm_from), window.stop)
                    live = test.start in member.live
                    yield (
                        symbol,
                        number,
                        own,
                        *(self.train(number, own, member) if live else (None, None)),
                    )

    def run(self):
        folds = folds_of(self.calendar, self.study["validation"])
        rows, followed = [], {}
        for symbol, number, window, place, score in self.choices(folds):
            test, first_live = folds[number].test, min(self.members[symbol].live, default=0)
            top = self.top.get((symbol, number), ())
            followed.setdefault(symbol, {}).update(
                {session: top if len(top) > 1 else place for session in test if session >= first_live}
            )
            dates = (self.calendar[session] for session in (window[0], window[-1], test[0], test[-1]))
            rows.append(
                {"symbol": symbol, "fold": number, "train_score": score}
                | dict(zip(DATES, dates, strict=True))
                | self.cells.get(place, dict.fromkeys(self.axes))
            )
        members, first = (
            {self.members[symbol]: places for symbol, places in followed.items()},
            folds[0].test.start,
        )
        taking_part = {
            member: (member.followed(places), member.live & set(places)) for member, places in members.items()
        }
        shared, execution = self.share(taking_part, first), self.study["execution"]
        record, accounts = shared, shared.accounts
        if (
            len(self.members) == 1
            and not {"target_volatility", "weights", "max_positions"} & execution.keys()
        ):
            ((member, (orders, _)),) = taking_part.items()
            record = simulate(member.venue, orders, restart=False)
            accounts = {member.symbol: record}
        oos = {day: record.returns.get(at, 0.0) for at, day in enumerate(self.calendar) if at >= first}
        times = {symbol: member.times() for symbol, member in self.members.items()}
        return Outcome(oos, rows, accounts, self.surfaces, times, shared)

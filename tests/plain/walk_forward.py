"""A whole study: scores, a choice per fold, the out-of-sample accounts and their merged series."""

from typing import NamedTuple

from tests.plain.choice import axes_of, cells_of, choose, neighbourhood_score
from tests.plain.folds import folds_of
from tests.plain.market import calendar_of
from tests.plain.members import Member
from tests.plain.objectives import OBJECTIVES

DATES = ("train_start", "train_end", "test_start", "test_end")


class Outcome(NamedTuple):
    """`surfaces` has, by fold, each chooser's own and neighbourhood score of every cell."""

    oos: dict
    folds: list
    accounts: dict
    surfaces: dict
    times: dict


class WalkForward:
    """`rule(*legs, **parameters)` gives the targets. Sessions are the dates of the frames' times."""

    def __init__(self, study, frames, rule, per_year=252):
        self.study, self.selection, self.per_year = study, study.get("selection", {}), per_year
        self.calendar = calendar_of(frames.values())
        self.axes = axes_of(study["params"])
        self.cells = cells_of(self.axes, study.get("search", {}).get("where", "True"))
        groups = study.get("data", {}).get("legs") or {symbol: [symbol] for symbol in frames}
        self.members, self.surfaces = {}, {}
        for symbol, names in sorted(groups.items()):
            member = Member(symbol, {name: frames[name] for name in names}, self.calendar, study, per_year)
            self.members[symbol] = member
            for place, cell in self.cells.items():
                member.try_cell(place, cell, rule)

    def combined(self, accounts, sessions):
        """Each account is a record and the sessions on which it counts."""
        for session in sessions:
            returns = [record.returns.get(session, 0.0) for record, counted in accounts if session in counted]
            summed = self.study["execution"].get("combine") == "sum"
            yield max(sum(returns), -1.0) if summed else sum(returns) / (len(returns) or 1)

    def train(self, number, window, counted):
        """The cell that these members choose together, and its score. Each counts on the given sessions."""
        objective = OBJECTIVES[self.selection.get("objective", "sharpe")]
        counted = {member: set(window).intersection(sessions) for member, sessions in counted.items()}
        scores, fills = {}, {}
        for place in self.cells:
            accounts = [(member.records[place], sessions) for member, sessions in counted.items()]
            returns = list(self.combined(accounts, window))
            ruined = min(returns) <= -1 or any(record.ruins & sessions for record, sessions in accounts)
            risk_free = self.study["execution"].get("risk_free", 0)
            scores[place] = None if ruined else objective(returns, self.per_year, risk_free)
            fills[place] = sum(member.fills(place, window, sessions) for member, sessions in counted.items())
        self.surfaces.setdefault(number, []).append(
            [(score, neighbourhood_score(place, scores, self.axes)) for place, score in scores.items()]
        )
        winner = choose(scores, fills, self.axes, self.selection)
        return winner, scores.get(winner)

    def choices(self, folds):
        """(symbol, fold number, training window, cell's place, score) for every fold that a symbol has joined."""
        for number, (window, test) in enumerate(folds):
            if self.selection.get("scope") == "portfolio":
                choice = self.train(number, window, {member: member.live for member in self.members.values()})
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
                        *(self.train(number, own, {member: own}) if live else (None, None)),
                    )

    def run(self):
        folds = folds_of(self.calendar, self.study["validation"])
        rows, followed = [], {}
        for symbol, number, window, place, score in self.choices(folds):
            test, first_live = folds[number].test, min(self.members[symbol].live, default=0)
            followed.setdefault(symbol, {}).update(
                {session: place for session in test if session >= first_live}
            )
            dates = (self.calendar[session] for session in (window[0], window[-1], test[0], test[-1]))
            rows.append(
                {"symbol": symbol, "fold": number, "train_score": score}
                | dict(zip(DATES, dates, strict=True))
                | self.cells.get(place, dict.fromkeys(self.axes))
            )
        accounts = {symbol: self.members[symbol].follow(places) for symbol, places in followed.items()}
        counted = [
            (accounts[symbol], self.members[symbol].live & set(places)) for symbol, places in followed.items()
        ]
        first = folds[0].test.start
        oos = dict(
            zip(self.calendar[first:], self.combined(counted, range(first, len(self.calendar))), strict=True)
        )
        times = {symbol: member.times() for symbol, member in self.members.items()}
        return Outcome(oos, rows, accounts, self.surfaces, times)

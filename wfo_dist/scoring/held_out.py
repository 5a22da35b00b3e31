"""Scoring cells on the account of all groups but one. Each instrument's orders are listed once, for every split."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from wfo_dist.arrays import Floats, Ints, Span
from wfo_dist.scoring.scoresheet import Scoresheet, figures
from wfo_dist.scoring.sweep import Scores, Sweep
from wfo_dist.simulation.shared_account import run_shared
from wfo_dist.study.cells import Cells


class HeldOutSweep(Sweep):
    """For splits that each hold out one of some disjoint groups of instruments, and train on all the rest."""

    def _score(self, cells: Cells, periods: Sequence[Span]) -> Scores:
        windows = list(dict.fromkeys(split.training for split in self.splits))
        sheets = {held_out: Scoresheet(self.scoring, windows, len(cells)) for held_out in self._sides}
        whole = Scoresheet(self.scoring, windows[:1], len(cells), periods)
        accounts: list[tuple[Scoresheet, Ints | None]] = [
            (sheets[key], self._sides[key][0]) for key in sheets
        ]
        if periods:
            accounts.append((whole, None))
        for some, book in self.books(cells, windows[0]):
            for sheet, members in accounts:
                sheet.add_book(some.start, self.plan, book, members)
            del book  # Before the next is made.
        row_of = {window: row for row, window in enumerate(windows)}
        places = [(sheets[split.test_symbols], row_of[split.training]) for split in self.splits]
        scores = np.array([sheet.scores[row] for sheet, row in places])
        return Scores(scores, np.array([sheet.eligible[row] for sheet, row in places]), whole.moments)

    def _training_returns(
        self, cells: Cells, rows: dict[int, int]
    ) -> dict[int, tuple[Floats, dict[str, float] | None]]:
        """The figures are the training account's, with the held-out group's volatility before any scaling."""
        found: dict[int, tuple[Floats, dict[str, float] | None]] = {}
        for some, book in self.books(cells, self.splits[min(rows)].training):
            for held_out, sides in self._sides.items():
                others, own = (run_shared(self.plan, book, members=side).returns for side in sides)
                for index, row in rows.items():
                    if self.splits[index].test_symbols == held_out and some.start <= row < some.stop:
                        place = row - some.start, slice(*self.splits[index].training)
                        scoring = self.scoring.at(place[1])
                        tested = {"held_out_volatility": figures(scoring, own[place])["volatility"]}
                        found[index] = others[place].copy(), figures(scoring, others[place]) | tested
        return found

    def _accounts(self, splits: list[int]) -> list[tuple[Ints | None, list[int]]]:
        return [
            (others, own)
            for held_out, (others, _) in self._sides.items()
            if (own := [index for index in splits if self.splits[index].test_symbols == held_out])
        ]

    @cached_property
    def _sides(self) -> dict[tuple[str, ...], tuple[Ints, Ints]]:
        """For each group that is held out, the places among the members of the others, and of its own."""
        groups = dict.fromkeys(split.test_symbols for split in self.splits)
        inside = {group: np.isin(self.plan.symbols, group) for group in groups}
        return {group: (np.flatnonzero(~own), np.flatnonzero(own)) for group, own in inside.items()}

"""The folds of many pairs of training and test lengths as one set, so that one search serves them all."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from wfo_dist.study.study import Study
from wfo_dist.validation.rolling import RollingSplitter
from wfo_dist.validation.split import Choice, Split
from wfo_dist.validation.splitter import Signals, Splitter


class MatrixSplitter(Splitter):
    """Folds that train on one window and start testing together are one split, with the longest of their tests."""

    has_surface = False

    def __init__(self, study: Study, entries: Sequence[RollingSplitter]) -> None:
        self._entries = entries
        super().__init__(study, entries[0].panel, lambda _: iter(()))
        del self._entries

    def split(self, study: Study, signals: Signals) -> list[Split]:
        splits: list[Split] = []
        self._by_train: list[RollingSplitter] = []
        self._folds: list[list[Split]] = [
            [] for _ in self._entries
        ]  # Each entry's, numbered as the splits are
        for train in dict.fromkeys(entry.settings.train for entry in self._entries):
            row = {place: entry for place, entry in enumerate(self._entries) if entry.settings.train == train}
            folds = sorted(
                (fold for entry in row.values() for fold in entry.tested), key=lambda fold: fold.test
            )
            longest = {(fold.train, fold.testing[0]): fold for fold in folds}
            merged = {
                key: replace(fold, number=n) for n, (key, fold) in enumerate(longest.items(), len(splits))
            }
            for place, entry in row.items():
                self._folds[place] = [
                    replace(fold, number=merged[fold.train, fold.testing[0]].number) for fold in entry.tested
                ]
            # When an instrument joins depends on the training length alone.
            self._by_train.append(copy(next(iter(row.values()))))
            self._by_train[-1].splits = list(merged.values())
            splits += merged.values()
        return splits

    def own_splits(self, symbol: str) -> Sequence[Split]:
        return [split for row in self._by_train for split in row.own_splits(symbol)]

    def by_entry(self, choices: Sequence[Choice]) -> list[list[Choice]]:
        """One instrument's choices as each entry follows them. They keep the numbers of the merged splits."""
        made = {choice.split.number: choice for choice in choices}
        return [
            [_tested_as(made[fold.number], fold) for fold in folds if fold.number in made]
            for folds in self._folds
        ]


def _tested_as(choice: Choice, fold: Split) -> Choice:
    if choice.split.test == fold.test:
        return choice
    split = fold if fold.train == choice.split.train else replace(fold, train=choice.split.train)
    return Choice(
        split,
        choice.parameters,
        choice.train_score,
        choice.train_return,
        None,
        choice.others,
        targets=choice.targets,
    )

"""What every scheme is made of: splits, the groups that choose on them, and their choices.

A session is a position in the study's calendar, and the end of a span is exclusive.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from wfo_dist.arrays import Array, Ints, Span
from wfo_dist.ledger import portfolio_label
from wfo_dist.study.cells import Parameters


@dataclass(frozen=True, slots=True)
class Split:
    """The sessions and symbols that one choice is made on, and those on which it is then tested.

    Results call it a fold. Spans are in order, and without symbols it is about its whole group.
    """

    number: int
    train: tuple[Span, ...]
    test: tuple[Span, ...] = ()
    train_symbols: tuple[str, ...] = ()
    test_symbols: tuple[str, ...] = ()

    @property
    def training(self) -> Span:
        """From its first training session to its last. A test may lie between them."""
        return self.train[0][0], self.train[-1][1]

    @property
    def testing(self) -> Span:
        return self.test[0][0], self.test[-1][1]

    @property
    def is_pending(self) -> bool:
        """Whether its test starts on the coming session, and so is still empty."""
        return self.test[0][0] == self.test[-1][1]

    @property
    def earlier_tests(self) -> tuple[Span, ...]:
        """The tests that training follows, from which a position could be carried into it."""
        return tuple(test for test in self.test if test[0] < self.train[-1][0])


@dataclass(frozen=True, eq=False)
class SelectionGroup:
    """The instruments that share each choice: one by itself, or a portfolio. It chooses on its `splits`."""

    symbols: tuple[str, ...]
    is_portfolio: bool
    splits: tuple[Split, ...] = ()

    @cached_property
    def label(self) -> str:
        return portfolio_label(self.symbols) if self.is_portfolio else self.symbols[0]

    @property
    def name(self) -> str:
        """For people to read. `label` also tells one portfolio from another."""
        return "portfolio" if self.is_portfolio else self.symbols[0]

    @cached_property
    def training(self) -> Span:
        """From its first training session to its last."""
        return min(s.train[0][0] for s in self.splits), max(s.train[-1][1] for s in self.splits)

    def trained_on(self, split: Split) -> "SelectionGroup":
        """Only the instruments that one split trains on, with only that split."""
        alone = replace(split, train_symbols=(), test_symbols=())
        return SelectionGroup(split.train_symbols or self.symbols, self.is_portfolio, (alone,))

    def unsplit(self) -> "SelectionGroup":
        """With all its training sessions as one split."""
        return replace(self, splits=(Split(0, (self.training,)),))

    def trial_labels(self) -> list[str]:
        """What the ledger counts its cells on: each set of instruments that it trains on."""
        portfolios = dict.fromkeys(split.train_symbols for split in self.splits if split.train_symbols)
        return [portfolio_label(symbols) for symbols in portfolios] or [self.label]


@dataclass(eq=False, slots=True)  # Not frozen, since a study makes tens of thousands and that is slower.
class Choice:
    """What an instrument trades in one split's test. Without `parameters` it stays flat."""

    split: Split
    parameters: Parameters | None = None
    train_score: float = np.nan
    train_return: float = np.nan  # Over the whole training window
    train_figures: Mapping[str, float] | None = None  # Where the test is on other instruments
    # Under `selection.top`, the next best cells with their scores. The mean of all their targets is traded.
    others: Sequence[tuple[Parameters, float]] = ()
    scale: float = field(default=1.0, kw_only=True)  # Multiplies the size
    # A model's targets, as runs that each start at a bar. A rule's are computed when it is traded.
    targets: Sequence[tuple[int, Array]] | None = field(default=None, kw_only=True)

    @property
    def cells(self) -> list[Parameters]:
        """All that it trades, best first."""
        return [] if self.parameters is None else [self.parameters, *(cell for cell, _ in self.others)]

    def singly(self) -> list["Choice"]:
        """A choice for each cell that it trades."""
        if not self.others:
            return [self]
        scored = [(self.parameters, self.train_score), *self.others]
        return [replace(self, parameters=cell, train_score=score, others=()) for cell, score in scored]

    @property
    def is_traded(self) -> bool:
        return self.parameters is not None and not self.split.is_pending


def clipped(spans: Iterable[Span], within: Span) -> tuple[Span, ...]:
    """What is left of the spans inside another."""
    parts = ((max(start, within[0]), min(end, within[1])) for start, end in spans)
    return tuple((start, end) for start, end in parts if start < end)


def sessions_in(spans: Sequence[Span]) -> Ints:
    """End to end."""
    return np.concatenate([np.arange(*span) for span in spans])


def length(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)

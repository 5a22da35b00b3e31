"""What a search needs of a kind of strategy, and how a rule gives it. `models/` has the other kind."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from wfo_dist.arrays import Array, Bools, Floats, Hashes, evenly_spaced
from wfo_dist.data.instrument import Instrument
from wfo_dist.hashing import digest
from wfo_dist.job import Job, LoadedStudy, identity
from wfo_dist.ledger.identity import family_identity
from wfo_dist.scoring.cost import CostModel, measure_sweep
from wfo_dist.scoring.held_out import HeldOutSweep
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.objectives import Scoring
from wfo_dist.scoring.purged.sweep import PurgedSweep
from wfo_dist.scoring.sweep import Loader, Sweep
from wfo_dist.simulation.market import build_market
from wfo_dist.simulation.resting import one_cell, sides_held
from wfo_dist.strategies import Evaluator
from wfo_dist.study.cells import Cells, Parameters
from wfo_dist.validation.split import SelectionGroup, Split

_CHECKED_CELLS, _CHECKED_INSTRUMENTS, _RERUNS = 6, 2, 512

Evaluate = Callable[[Cells], tuple[Floats, Bools]]  # Each cell's score, and whether it may be chosen


@dataclass(frozen=True, eq=False)
class Tried:
    """One split's search. The first `sampled` points are the search's own, in order, and neighbours follow up to
    `used`. Any others were evaluated under another budget, and are kept so that they need not be again."""

    points: Floats
    scores: Floats
    eligible: Bools
    neighbourhood: Floats
    sampled: int
    used: int
    chosen: int | None  # A row of `points`
    parameters: Parameters | None
    # Whatever else the scorer keeps of the split: in JSON's types, and as arrays.
    details: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)


class Find(Protocol):
    def __call__(self, evaluate: Evaluate, earlier: Tried | None = None) -> Tried:
        """Search one split. `earlier` is a search of it under any budget: it saves time and changes nothing."""


class Scorer(ABC):
    """Scores a job's cells on its splits."""

    forecasts_tests = False  # Whether the search of a split also holds forecasts, and so depends on its test

    def __init__(self, job: Job) -> None:
        self.job = job

    @staticmethod
    @abstractmethod
    def signals(loaded: LoadedStudy, cells: Cells, bars: Instrument) -> Iterator[tuple[Parameters, Array]]:
        """Each series that these cells compute from the bars, by [row, bar], with what it is the series of."""

    @abstractmethod
    def check_look_ahead(self) -> None:
        """Check a few cells before anything is counted. The chosen ones are checked again later."""

    @abstractmethod
    def measure(self, group: SelectionGroup, batches: Sequence[Cells], seconds: float) -> CostModel:
        """The cost of searching one split at a time, from scoring these cells for about that long."""

    @abstractmethod
    def bars(self, group: SelectionGroup, split: Split) -> float:
        """What the cost of searching a split is in proportion to."""

    @abstractmethod
    def search(self, group: SelectionGroup, split: Split, find: Find, earlier: Tried | None) -> Tried:
        """Call `find` with a way to score cells on the split."""

    def split_key(self, group: SelectionGroup, split: Split) -> str:
        """Identifies the bars and dates that the search of a split depends on."""
        return identity.group_key(self.job, group.trained_on(split))

    def key(self) -> str:
        """Identifies all that a score depends on but the cell and the split."""
        return identity.scoring_key(self.job)

    def cell_key(self, cells: Cells) -> Hashes:
        """Identifies each cell, as far as its score depends on it."""
        return identity.cell_identities(self.job, cells)

    def trials(self, cells: Cells) -> Hashes:
        """What the ledger counts when these cells are scored."""
        return identity.cell_identities(self.job, cells)

    @cached_property
    def trial_family(self) -> str:
        """Identifies all that makes a cell a trial but its values and its instrument."""
        return digest(
            family_identity(identity.family(self.job)), self.trials(self.job.typical_cells.take(slice(1)))
        )

    def specified(self, search: str) -> object:
        """The search's part of the specification, with any settings of the scorer's own."""
        return search

    def groups(self) -> list[SelectionGroup]:
        """Those that have something to choose, with the splits on which they can."""
        return self.job.splitter.choosing


class RuleScorer(Scorer):
    """A rule's score is the objective of its account's returns in training."""

    @staticmethod
    def signals(loaded: LoadedStudy, cells: Cells, bars: Instrument) -> Iterator[tuple[Parameters, Array]]:
        tiles = Evaluator(loaded.strategy, bars, training=slice(0)).tiles(loaded.strategy_cells(cells))
        if loaded.gives_orders:  # What lasts is the position. These bars have no gaps at rolls.
            columns = {name: values for name, values in bars.columns.items() if name != "roll_gap"}
            execution, sessions = loaded.study.execution.without_funding(), np.unique(bars.session)
            market = build_market(
                replace(bars, columns=columns), sessions, execution, 1, with_atr=True, with_orders=True
            )
            tiles = (
                np.sign(sides_held(market, one_cell(market, tile[0]), params[None]))
                for tile, params in zip(tiles, loaded.account_params(cells), strict=True)
            )
        return zip(cells, (legs for tile in tiles for legs in tile), strict=True)

    def check_look_ahead(self) -> None:
        job, training = self.job, self.job.splitter.splits[0].training
        cells = job.typical_cells.take(evenly_spaced(len(job.typical_cells), _CHECKED_CELLS))
        for member in job.panel.oldest(_CHECKED_INSTRUMENTS):
            if (instrument := LoadedInstrument(job, member, len(job.calendar))).can_trade(training):
                instrument.check_causality(cells, training, _RERUNS)

    def measure(self, group: SelectionGroup, batches: Sequence[Cells], seconds: float) -> CostModel:
        """On one instrument's middle split, or on the whole market's for a portfolio strategy."""
        if self.job.is_portfolio_strategy:
            middle = group.trained_on(group.splits[len(group.splits) // 2])
            cell = measure_sweep(self.job, middle, batches[-1], seconds, open_sweep).cell
            return CostModel(0.0, cell, cell * (1 + len(group.splits)))
        member = max(
            (self.job.members[symbol] for symbol in group.symbols), key=lambda each: int(each.live.sum())
        )
        splits = [split for split in group.splits if member.live[: split.training[1]].any()]
        middle = group.trained_on(splits[len(splits) // 2] if splits else group.splits[-1])
        sweep = open_sweep(self.job, SelectionGroup((member.symbol,), group.is_portfolio, middle.splits))
        sweep.score(batches[-1].take(slice(-1, None)))  # Loads the kernels.
        started, scored = time.process_time(), 0
        for batch in batches:
            scored += len(sweep.score(batch).scores[0])
            if time.process_time() - started > seconds:
                break
        bars = max(self.job.panel.bars_before([member.symbol], sweep.end), 1)
        cell = (time.process_time() - started) / scored / bars
        return CostModel(0.0, cell, cell * (1 + len(group.splits)))

    def bars(self, group: SelectionGroup, split: Split) -> float:
        return self.job.panel.bars_before(split.train_symbols or group.symbols, split.training[1])

    def search(self, group: SelectionGroup, split: Split, find: Find, earlier: Tried | None) -> Tried:
        return find(evaluation(open_sweep(self.job, group.trained_on(split))), earlier)


def sweep_type(job: Job, splits: Sequence[Split]) -> type[Sweep]:
    """The way to score splits follows from their shape, so a new scheme needs none of its own."""
    if job.is_portfolio_strategy:
        from wfo_dist.scoring.portfolios.sweep import (
            PortfolioSweep,
        )  # Only when wanted, so that a rule starts sooner.

        return PortfolioSweep
    if any(split.test_symbols for split in splits):
        return HeldOutSweep
    return PurgedSweep if any(len(split.train) > 1 or split.earlier_tests for split in splits) else Sweep


def open_sweep(
    job: Job, group: SelectionGroup, load: Loader = LoadedInstrument, scoring: Scoring | None = None
) -> Sweep:
    return sweep_type(job, group.splits)(job, group, load, scoring)


def evaluation(sweep: Sweep) -> Evaluate:
    """For a sweep of one split."""

    def evaluate(cells: Cells) -> tuple[Floats, Bools]:
        if not sweep.members:  # None of a portfolio is live yet.
            return no_scores(cells)
        found = sweep.score(cells)
        return found.scores[0], found.eligible[0]

    return evaluate


def no_scores(cells: Cells) -> tuple[Floats, Bools]:
    return np.full(len(cells), np.nan), np.zeros(len(cells), bool)

"""How a search is cut into stages, and what comes of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.execution.stages import Capacity, Stage
from wfo_dist.job import Job
from wfo_dist.scoring.cost import CostModel
from wfo_dist.scoring.scorer import Scorer
from wfo_dist.search.search import Search
from wfo_dist.study.cells import Cells
from wfo_dist.validation.split import Choice, SelectionGroup


@dataclass(frozen=True, eq=False)
class Surface:
    """Scores by [fold, cell], averaged over the instruments that have one.

    With `bounds`, each fold has cells of its own: scores are by cell, and fold `i` has `bounds[i]` to the next.
    """

    folds: Sequence[int]
    cells: Cells
    scores: Floats
    neighbourhood: Floats
    bounds: Ints | None = None

    def by_fold(self) -> Iterator[tuple[int, Cells, Floats, Floats]]:
        """Each fold's number, cells, scores and neighbourhood scores."""
        for row, fold in enumerate(self.folds):
            if self.bounds is None:
                yield fold, self.cells, self.scores[row], self.neighbourhood[row]
            else:
                own = slice(*self.bounds[row : row + 2])
                yield fold, self.cells.take(own), self.scores[own], self.neighbourhood[own]


@dataclass(frozen=True, eq=False)
class Review:
    """What a sampler or a model adds to a result."""

    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, dict[str, Array]] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Selection:
    """`choices` has, for each symbol, a choice for every split that it has joined."""

    choices: dict[str, list[Choice]]
    surface: Callable[[], Surface]  # Read from the store when wanted
    trials: int
    sweeps: dict[str, dict[str, Any]] = field(default_factory=dict)  # `summarise_sweep`, by group
    review: Review = field(default_factory=Review)
    addresses: dict[str, Any] = field(default_factory=dict)  # Of instruments' own stored scores, by symbol


@dataclass(frozen=True)
class Estimate:
    """A search beyond its time. A unit of work is a group, a split and a block of cells."""

    cells: int
    trials: int
    units: int
    units_stored: int
    peak_bytes: int  # In a worker, beyond the engine itself
    requests: int
    bytes_written: int
    comparing_seconds: float = 0.0  # For the evidence to trade some cells again, in one task
    notes: tuple[str, ...] = ()


class Schedule(ABC):
    """The work of a search and a scorer. Only `run` writes anything."""

    def __init__(self, search: Search, scorer: Scorer) -> None:
        self.job, self.search, self.scorer = search.job, search, scorer
        self.groups = scorer.groups()
        self.cost = CostModel()

    @abstractmethod
    def survey(self, probe_seconds: float) -> None:
        """Look in the store and, if any work is missing, time the strategy for about that long. Call it first."""

    @abstractmethod
    def stages(self, capacity: Capacity) -> list[Stage]: ...

    @abstractmethod
    def estimate(self, capacity: Capacity) -> Estimate: ...

    @abstractmethod
    def run(self, runner: BudgetedRunner) -> Selection: ...


def choices_by_symbol(
    job: Job, picks: Mapping[SelectionGroup, Sequence[Sequence[Any]]]
) -> dict[str, list[Choice]]:
    """Each instrument's choice for every split that it has joined: its group's `Pick`, or flat."""
    splitter, made = job.splitter, dict[str, dict[int, Sequence[Any]]]()
    for group, own in picks.items():
        by_number = {
            split.number: pick for split, pick in zip(group.splits, own, strict=True) if pick[0] is not None
        }
        made |= dict.fromkeys(group.symbols, by_number)
    scales: dict[int, float] = {}  # Only a split that holds instruments out can have one.
    choices = {}
    for symbol in sorted(job.members):
        picked = made.get(symbol, {})
        choices[symbol] = [Choice(split, *picked.get(split.number, ())) for split in splitter.joined(symbol)]
        for choice in choices[symbol] if splitter.held_out else ():
            if (number := choice.split.number) not in scales:
                scales[number] = splitter.scale(choice)
            choice.scale = scales[number]
    return choices

"""What every way of choosing (a grid, a sampler, a model; any scheme) gives the rest of the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.ledger import Ledger, Specification
from wfo_dist.study.cells import Cells, Parameters
from wfo_dist.validation.folds import Fold

if TYPE_CHECKING:
    from wfo_dist.engine.dispatcher import Dispatcher
    from wfo_dist.engine.outcome import Outcome


@dataclass(frozen=True, eq=False)
class Choice:
    """What an instrument trades in one fold's test window. Without `parameters` it stays flat."""

    fold: Fold
    parameters: Parameters | None = None
    train_score: float = np.nan
    train_return: float = np.nan  # Over the whole training window


@dataclass(frozen=True, eq=False)
class Surface:
    """Scores by [fold, cell], averaged over the instruments that have one."""

    folds: Sequence[int]
    cells: Cells
    scores: Floats
    neighbourhood: Floats


@dataclass(frozen=True, eq=False)
class Selection:
    """`choices` has, for each symbol, a choice for every fold that it has joined."""

    choices: dict[str, list[Choice]]
    surface: Callable[[], Surface]  # Read from the store when wanted
    sweeps: dict[str, dict[str, Any]] = field(default_factory=dict)  # `summarise_sweep`, by subject
    details: dict[str, Any] = field(default_factory=dict)  # Further entries for the summary


@dataclass(frozen=True)
class Work:
    """What is still to do, given what the store holds. A unit is a subject, a fold and a block of cells."""

    folds: Sequence[Fold]
    cells: int
    trials: int
    units: int
    units_stored: int = 0
    tasks: int = 0
    seconds: float = 0.0  # CPU time
    serial_seconds: float = 0.0  # The part of it that more workers cannot shorten
    peak_bytes: int = 0  # In a worker, beyond the engine itself
    requests: int = 0
    bytes_written: int = 0
    notes: tuple[str, ...] = ()


class Procedure(Protocol):
    def plan(self, workers: int, probe_seconds: float) -> Work:
        """Look in the store, and time the strategy for about `probe_seconds`. Records and writes nothing."""

    def specification(self) -> Specification: ...

    def record_trials(self, ledger: Ledger) -> None:
        """Called before `run`."""

    def run(self, dispatcher: "Dispatcher") -> "Outcome":
        """Called after `plan`."""

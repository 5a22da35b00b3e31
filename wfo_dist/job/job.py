"""A study with its code, and then with its data too. `engine/prepare.py` builds each whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from wfo_dist.arrays import Bools, Days, Floats
from wfo_dist.data.dataset import Suspect
from wfo_dist.ledger import Frame
from wfo_dist.parameters.grid import Grid
from wfo_dist.parameters.space import Space, spanning_points
from wfo_dist.simulation.fills import account_params_of
from wfo_dist.simulation.shares import AccountPlan, weight_groups
from wfo_dist.store import Store
from wfo_dist.strategies import Strategy
from wfo_dist.strategies.portfolios.definition import is_portfolio
from wfo_dist.study.axes import Axis
from wfo_dist.study.cells import Cells
from wfo_dist.study.costs import CashRate
from wfo_dist.study.execution import RULES
from wfo_dist.study.study import Study
from wfo_dist.validation.presence import Member, Panel
from wfo_dist.validation.splitter import Splitter


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedStudy:
    """A study, its strategy and the cells of its parameters: all that is known without the data."""

    study: Study
    strategy: Strategy
    axes: dict[str, Axis]
    gives_orders: bool = False  # The strategy returns Orders in place of targets

    def __getstate__(self) -> dict[str, Any]:
        """A worker builds a large grid faster than it could receive it."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def grid(self) -> Grid:
        return Grid.build(self.axes, self.study.search.where)

    @cached_property
    def space(self) -> Space:
        """What a sampler searches in place of a grid."""
        return Space(self.axes, self.study.search.where)

    @cached_property
    def typical_cells(self) -> Cells:
        """The grid, or some cells that span a sampler's space."""
        return (
            self.space.cells(spanning_points(self.space)) if self.study.search.is_sampled else self.grid.cells
        )

    @cached_property
    def account_axes(self) -> tuple[str, ...]:
        """The parameters that belong to the account and not to the strategy: exits and the size."""
        return tuple(name for name in self.axes if name in RULES and name not in self.strategy.parameters)

    @cached_property
    def is_portfolio_strategy(self) -> bool:
        return is_portfolio(self.strategy)

    def strategy_cells(self, cells: Cells) -> Cells:
        kept = [axis for axis, name in enumerate(cells.names) if name not in self.account_axes]
        if len(kept) == len(cells.names):
            return cells
        names, values = (tuple(column[axis] for axis in kept) for column in (cells.names, cells.values))
        return Cells(names, values, np.ascontiguousarray(cells.positions[:, kept]))  # type: ignore[arg-type]

    def account_params(self, cells: Cells) -> Floats:
        """Each cell's exits, rebalancing and size, as the account reads them."""
        return account_params_of(self.study.execution, cells, self.account_axes)

    def uses_rule(self, name: str) -> bool:
        return name in self.account_axes or bool(getattr(self.study.execution, name))


@dataclass(frozen=True, eq=False, kw_only=True)
class Job(LoadedStudy):
    """`study` has its defaults filled in, and names its code rather than holding it."""

    defaults: dict[str, Any]  # What was filled in, by "table.name"
    objective: Any  # The name of a built-in, or an `OwnObjective`
    objective_code: str
    strategy_code: str  # As the ledger knows it
    sessions_per_year: float
    rates: Floats  # The risk-free return of each session, and of the coming one
    panel: Panel
    splitter: Splitter
    bar_size: str
    notes: tuple[str, ...]
    suspects: tuple[Suspect, ...]
    doubtful: tuple[np.datetime64, ...]  # Sessions whose returns rest on a doubtful price
    to_come: frozenset[str] = frozenset()  # Symbols that arrive only after the last session
    frame: Frame | None = None  # If the bars are an unnamed DataFrame
    # Settings, by name, that were added to a recorded study only because it was refused without them
    remedies: dict[str, Any] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        return self.panel.store

    @property
    def calendar(self) -> Days:
        return self.panel.calendar

    @property
    def members(self) -> dict[str, Member]:
        return self.panel.members

    def ledger_name(self, symbol: str) -> str:
        return self.frame.label if self.frame and symbol == self.frame.symbol else symbol

    @property
    def ledger_symbols(self) -> list[str]:
        """All that a result tells of, as the ledger calls them."""
        return [self.ledger_name(symbol) for symbol in self.panel.shown_symbols]

    @property
    def arrivals(self) -> dict[str, date]:
        """The day from which it can hold each symbol, by its ledger's name. `date.max` is after the last session.

        A weight of 0, or having no event, leaves one out.
        """
        execution, events, days = self.study.execution, self.splitter.events, self.panel.days
        weights, groups, found = execution.weights, weight_groups(execution), dict[str, date]()
        for symbol, member in self.members.items():
            if (not weights or weights[groups[symbol]]) and (not events or len(events[symbol])):
                day = days[min(member.arrival, len(days) - 1)]
                day = (max(day, events[symbol][0]) if events else day).item()
                for name in map(self.ledger_name, (symbol, *member.entry.legs)):
                    found[name] = min(day, found.get(name, day))
        return dict.fromkeys(self.to_come, date.max) | found

    @property
    def sizes_together(self) -> bool:
        """Whether each instrument's position depends on the others' bars."""
        execution = self.study.execution
        return bool(self.is_portfolio_strategy or execution.max_positions or execution.target_volatility)

    @property
    def has_dated_rates(self) -> bool:
        return isinstance(self.study.execution.risk_free, CashRate)

    def rates_on(self, sessions: Days) -> Floats:
        return self.rates[self.calendar.searchsorted(sessions)]

    @cached_property
    def kept(self) -> dict[Any, Any]:
        """What one task leaves for the next in the same process."""
        return {}

    def account_plan(self, symbols: Sequence[str], counted: Bools, divisor: int = 1) -> AccountPlan:
        """For one account of these instruments, which count on the sessions of `counted[instrument, session]`."""
        calendar, origins = self.calendar[: counted.shape[1]], [each.origin for each in self.members.values()]
        return AccountPlan(
            self.study.execution, calendar, self.sessions_per_year, symbols, counted, origins, divisor
        )

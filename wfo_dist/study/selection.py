"""The `[selection]` table: how a fold chooses among its candidates."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, field_validator

from wfo_dist.errors import suggestion
from wfo_dist.study.section import Section

OBJECTIVES = ("sharpe", "sortino", "total_return", "calmar", "robust_mar", "return_over_avg_drawdown")
TRADE_OBJECTIVES = ("profit_factor", "sqn")  # These score trades, and not session returns


def break_even(objective: object) -> float:
    """The score of a cell that neither gains nor loses."""
    return 1.0 if objective == "profit_factor" else 0.0


def is_own_objective(objective: object) -> bool:
    """Whether it is a user's function, or names one."""
    return callable(objective) or ":" in str(objective)


class SelectionSettings(Section):
    objective: Any = "sharpe"
    """The training score: `"sharpe"`, `"sortino"`, `"total_return"`, `"calmar"`, `"return_over_avg_drawdown"`,
    `"robust_mar"`, `"profit_factor"`, `"sqn"`, or your own function as `"file.py:name"`."""
    pick: Literal["neighbourhood", "best"] = "neighbourhood"
    """`"neighbourhood"` takes the cell with the highest mean score among itself and its neighbours. `"best"`
    takes the highest score."""
    top: int = Field(default=1, ge=1, le=1000)
    """How many of the best cells each fold trades. The account follows the mean of their targets."""
    scope: Literal["instrument", "portfolio"] = "instrument"
    """Whether each instrument chooses its own cell, or all share one. Portfolio strategies and
    `instrument_kfold` always share one."""
    shared_peak: bool = False
    """Under `instrument_kfold`, make every fold choose near the same peak of the training scores."""
    min_fills: NonNegativeInt = 1
    """The fills that a cell needs in the training window before it can be chosen."""
    min_trades: NonNegativeInt = 0
    """The trades that a cell must enter in the training window before it can be chosen."""
    max_drawdown: float | None = Field(default=None, gt=0, le=1)
    """The deepest training drawdown that a chosen cell may have, as a fraction."""

    @field_validator("objective")
    @classmethod
    def _known(cls, objective: Any) -> str | Callable[..., float]:
        names = OBJECTIVES + TRADE_OBJECTIVES
        if is_own_objective(objective) or objective in names:
            return objective
        raise ValueError(f'{suggestion(str(objective), names)} Your own is written "file.py:name"')

"""The features of the account, and which of them a market or a cell uses.

Each shortcut lists those that it supports. A setting that is missing from the table here counts as OTHER, which none
supports, so it goes to the reference account until someone says otherwise.
"""

from collections.abc import Iterable
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from wfo_dist.arrays import Bools, Floats
from wfo_dist.study.costs import FUNDING
from wfo_dist.study.execution import PRICE_EXITS, RULES, ExecutionSettings


class Feature(IntEnum):
    EXTRA_COSTS = auto()  # Beyond a rate on the value traded
    INTEREST = auto()
    INTEREST_ON_FUTURES = auto()
    BORROWING = auto()
    FUNDING = auto()
    MAKER_FEES = auto()
    MINIMUM_FEES = auto()
    PRICE_EXITS = auto()
    TIME_EXITS = auto()
    FLAT_AT_CLOSE = auto()
    REENTRY = auto()
    ORDERS = auto()  # The rule gives Orders in place of targets
    SIZE = auto()
    RISK_SIZING = auto()
    VOLUME_LIMITS = auto()
    WHOLE_UNITS = auto()
    RESIZING = auto()
    REBALANCING = auto()
    ROLLS = auto()
    ROLLS_WITHIN_SESSIONS = auto()
    ROLLS_THAT_DELAY_FILLS = auto()  # No order can have the close before a roll
    LEGS = auto()
    INTRADAY = auto()
    BARS_BEYOND_CALENDAR = auto()
    OTHER = auto()


# None marks a setting that every simulator honours, or that does nothing without another.
_FEATURE_OF: dict[str, Feature | None] = {
    **dict.fromkeys(("cost_bps", "fill", "instruments", "multiplier", "tick", "capital", "lot", "band")),
    **dict.fromkeys(
        ("combine", "weights", "sectors", "target_volatility", "max_positions")
    ),  # Only the shared account has these.
    "resize": None,  # Its default depends on the sizing, so the market says whether it is RESIZING.
    **dict.fromkeys(("atr_bars", "volatility_bars", "volume_bars", "max_leverage")),
    **dict.fromkeys(("cost_per_unit", "slippage", "slippage_ticks", "spread"), Feature.EXTRA_COSTS),
    **dict.fromkeys(PRICE_EXITS, Feature.PRICE_EXITS),
    **dict.fromkeys(("min_volume", "max_volume_share"), Feature.VOLUME_LIMITS),
    "risk_free": Feature.INTEREST,
    "borrow_rate": Feature.BORROWING,
    **dict.fromkeys(FUNDING, Feature.FUNDING),
    "maker_bps": Feature.MAKER_FEES,
    "min_commission": Feature.MINIMUM_FEES,
    "max_bars": Feature.TIME_EXITS,
    "flat_at_close": Feature.FLAT_AT_CLOSE,
    "reentry": Feature.REENTRY,
    "max_adds": Feature.ORDERS,
    "size": Feature.SIZE,
    "sizing": Feature.RISK_SIZING,
    "whole_units": Feature.WHOLE_UNITS,
    "rebalance": Feature.REBALANCING,
}


class Shortcut(NamedTuple):
    """A faster way to the reference account's returns."""

    supports: frozenset[Feature]

    def covers(self, market_features: int, account_params: Floats) -> Bools:
        """For each cell, whether it and the market use only what is supported."""
        covered = np.full(len(account_params), not market_features & ~as_bits(self.supports))
        for column, name in enumerate(RULES):
            if _FEATURE_OF.get(name, Feature.OTHER) not in self.supports:
                covered &= account_params[:, column] == (1 if name == "size" else 0)
        return covered


def features_of(settings: ExecutionSettings) -> set[Feature]:
    """Those of the settings that all cells share."""
    fields = type(settings).model_fields
    used = (
        name for name, value in vars(settings).items() if value != fields[name].default and name not in RULES
    )
    return set(filter(None, (_FEATURE_OF.get(name, Feature.OTHER) for name in used)))


def as_bits(features: Iterable[Feature]) -> int:
    """Kernels take no sets."""
    return sum(1 << feature for feature in set(features))
